//! What has happened to a task, kept for its creator and its holder until they are told.
//! It is drawn from the task's history, which `show` has whole.

use serde::{Deserialize, Serialize};
use serde_json::json;
use switchboard_process::text::clip;
use switchboard_store::rusqlite::{Connection, Result, Row, params};

use crate::{talk::Reader, wake::Source};

/// An agent's latest items. One that never checks in would otherwise gather them for ever.
const MAX_PER_AGENT: usize = 1000;
/// More than a check-in quotes, so that it can tell when there is more.
const WORDS_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Commented,
    Edited,
    Answered,
    Released,
    /// The reader's own claim has ended.
    Lost,
    Blocked,
    Submitted,
    Completed,
    SentBack,
    Cancelled,
    Reopened,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Creator,
    Holder,
    /// The worker that a lane has started for it.
    Run,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Creator => "creator",
            Self::Holder => "holder",
            Self::Run => "run",
        }
    }

    pub fn hears(self, kind: Kind) -> bool {
        match self {
            Self::Creator => kind != Kind::Lost,
            Self::Holder => kind != Kind::Released,
            Self::Run => matches!(kind, Kind::Commented | Kind::Edited),
        }
    }

    pub fn waits_for(self, kind: Kind) -> bool {
        match self {
            Self::Creator => matches!(kind, Kind::Submitted | Kind::Completed),
            Self::Holder => matches!(kind, Kind::Answered | Kind::SentBack),
            Self::Run => false,
        }
    }
}

/// An agent, and where it was. The project and the session may be empty.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Watcher {
    pub agent: String,
    pub project: String,
    pub session: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Item {
    pub id: i64,
    pub to: Watcher,
    pub task: String,
    pub title: String,
    pub kind: Kind,
    /// Empty if nobody did it, as when a claim lapses.
    pub actor: String,
    pub words: String,
    #[serde(skip)]
    pub wakes: Option<Source>,
}

pub fn watch(db: &Connection, task: &str, role: Role, watcher: &Watcher) -> Result<()> {
    let row = (task, role.name(), &watcher.agent, &watcher.project, &watcher.session);
    db.prepare_cached("REPLACE INTO task_watchers VALUES (?, ?, ?, ?, ?)")?.execute(row).map(drop)
}

pub fn unwatch(db: &Connection, task: &str, role: Role) -> Result<()> {
    let sql = "DELETE FROM task_watchers WHERE task_id = ? AND role = ?";
    db.prepare_cached(sql)?.execute([task, role.name()]).map(drop)
}

pub fn watchers(db: &Connection, task: &str) -> Result<Vec<(Role, Watcher)>> {
    let mut query = db
        .prepare_cached("SELECT agent, project, session FROM task_watchers WHERE task_id = ? AND role = ?")?;
    let mut found = Vec::new();
    for role in [Role::Holder, Role::Run, Role::Creator] {
        for watcher in query.query_map([task, role.name()], read_watcher)? {
            found.push((role, watcher?));
        }
    }
    Ok(found)
}

fn read_watcher(row: &Row) -> Result<Watcher> {
    Ok(Watcher { agent: row.get(0)?, project: row.get(1)?, session: row.get(2)? })
}

/// An item with the id 0 gets a new one.
pub fn post(db: &Connection, item: &Item) -> Result<()> {
    let Item { id, to, task, kind, actor, words, wakes, .. } = item;
    let (kind, words) = (json!(kind), clip(words, WORDS_CHARS));
    db.prepare_cached("REPLACE INTO task_news VALUES (nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
        params![
            id,
            to.agent,
            to.project,
            to.session,
            task,
            kind.as_str(),
            actor,
            Source::to_sql(*wakes),
            words
        ],
    )?;
    let sql = "DELETE FROM task_news WHERE agent = ?1
                   AND id <= (SELECT id FROM task_news WHERE agent = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
    db.prepare_cached(sql)?.execute((&to.agent, MAX_PER_AGENT)).map(drop)
}

/// Oldest first. As with mail, what was for a session that has ended falls to its project's others.
pub fn untold(db: &Connection, reader: &Reader) -> Result<Vec<Item>> {
    let mut query = db.prepare_cached(
        "SELECT agent, project, session, task_news.id, task_id, title, kind, actor, words, wakes
         FROM task_news CROSS JOIN tasks ON tasks.id = task_id WHERE agent = ? ORDER BY task_news.id",
    )?;
    let (mut rows, mut items) = (query.query([&reader.name])?, Vec::new());
    while let Some(row) = rows.next()? {
        let (to, kind) = (read_watcher(row)?, serde_json::from_value(json!(row.get::<_, String>(6)?)));
        if let (true, Ok(kind)) = (reader.takes(&to.project, &to.session), kind) {
            items.push(Item {
                id: row.get(3)?,
                task: row.get(4)?,
                title: row.get(5)?,
                actor: row.get(7)?,
                words: row.get(8)?,
                wakes: Source::from_sql(row.get(9)?),
                to,
                kind,
            });
        }
    }
    Ok(items)
}

pub fn mark_told(db: &Connection, items: &[Item]) -> Result<()> {
    let mut delete = db.prepare_cached("DELETE FROM task_news WHERE id = ?")?;
    items.iter().try_for_each(|item| delete.execute([item.id]).map(drop))
}

pub fn stop_waking(db: &Connection, items: &[Item]) -> Result<()> {
    let mut update = db.prepare_cached("UPDATE task_news SET wakes = 0 WHERE id = ?")?;
    items.iter().try_for_each(|item| update.execute([item.id]).map(drop))
}
