//! Searching tasks. They have no text index, since any substring may be asked for.

use std::borrow::Cow;

use serde_json::{Value, json};
use switchboard_search::{Filter, Found, Index, Likeness, Query, Searchable, meaning::Probe, scan};
use switchboard_store::rusqlite::{self, Connection, Row};

use super::{Result, Transaction, queries::without_nulls};
use crate::{
    scope::Scope,
    tasks::{arguments::Find, task::OPEN},
};

const MAX_MATCHES: usize = 25;
const MAX_SIMILAR: usize = 3;
/// A new task's title is compared with those of this many before it.
const RECENT_TASKS: i64 = 300;
const ON_A_BOARD: &str = "on-a-board";
const COLUMNS: &str = "number, id, board, status, title, coalesce(body, ''), coalesce(result, '')";
const TITLE_COLUMNS: &str = "number, id, board, status, title, '', ''";

/// What is searched of a task.
pub struct TaskText {
    id: String,
    board: String,
    status: String,
    title: String,
    body: String,
    result: String,
}

impl TaskText {
    fn from_row(row: &Row) -> rusqlite::Result<(i64, Self)> {
        let (number, id, board, status, title, body, result) = row.try_into()?;
        Ok((number, Self { id, board, status, title, body, result }))
    }

    pub fn sentence_of(title: &str, body: &str) -> String {
        format!("{title}. {body}")
    }
}

impl Searchable for TaskText {
    const INDEX: Index = Index {
        name: "tasks",
        rows: "SELECT number AS id FROM tasks",
        weights: [3.0, 1.0, 1.0],
        has_names: false,
    };

    fn load(db: &Connection, number: i64) -> rusqlite::Result<Self> {
        Ok(db
            .prepare_cached(&format!("SELECT {COLUMNS} FROM tasks WHERE number = ?"))?
            .query_row([number], Self::from_row)?
            .1)
    }

    fn fields(&self) -> [Cow<'_, str>; 3] {
        [&self.title, &self.body, &self.result].map(Cow::from)
    }

    fn sentence(&self) -> String {
        Self::sentence_of(&self.title, &self.body)
    }

    /// Its status changes too often to be among them.
    fn tags(&self) -> Vec<String> {
        vec![ON_A_BOARD.to_owned(), format!("on:{}", self.board)]
    }

    fn rank(&self) -> u16 {
        0
    }
}

impl Transaction<'_> {
    /// With `after`, only the titles of the tasks after that number are read for their words, since a write waits.
    fn search(
        &self,
        scope: &Scope,
        words: &str,
        statuses: &[&str],
        after: Option<i64>,
        probe: Option<&Probe>,
    ) -> Result<(Found<TaskText>, usize)> {
        let (boards, mut filter) = (self.searched_boards(scope, None)?, Filter::default());
        filter.exclude_unless(ON_A_BOARD, boards.iter().map(|board| format!("on:{board}")));
        let (columns, index) = match after {
            Some(_) => (TITLE_COLUMNS, "NOT INDEXED"),
            None => (COLUMNS, "INDEXED BY tasks_by_status"),
        };
        let mut select = self.db.prepare_cached(&format!(
            "SELECT {columns} FROM tasks {index} WHERE number > ? AND status IN (SELECT value FROM json_each(?))
                 AND board IN (SELECT value FROM json_each(?))"
        ))?;
        let rows =
            select.query_map((after.unwrap_or(0), json!(statuses), json!(boards)), TaskText::from_row)?;
        let is_wanted = |task: &TaskText| statuses.contains(&task.status.as_str());
        Ok(scan(self.db, &Query::new(&TaskText::INDEX, words), rows, (&filter, is_wanted), probe)?)
    }

    pub fn find(&self, scope: &Scope, find: &Find, probe: Option<&Probe>) -> Result<Value> {
        let closed = ["done", "archived", "cancelled"].into_iter().filter(|_| find.include_done);
        let (found, by_words) =
            self.search(scope, &find.query, &Vec::from_iter(OPEN.into_iter().chain(closed)), None, probe)?;
        let mut hits = found.hits;
        hits.retain(|hit| hit.has_half_of_the_terms || (found.by_meaning && hit.is_like(Likeness::BearsOn)));
        hits.sort_by_key(|hit| !hit.row.title.eq_ignore_ascii_case(&find.query));
        let exact =
            self.load(&find.query)?.filter(|task| self.has_board(scope, &task.board).unwrap_or(false));
        let total = by_words + hits.iter().filter(|hit| !hit.has_half_of_the_terms).count();
        let others = hits
            .iter()
            .filter(|hit| hit.row.id != find.query)
            .filter_map(|hit| self.load(&hit.row.id).transpose());
        let tasks = exact.map(Ok).into_iter().chain(others).take(MAX_MATCHES);
        let matches = tasks.map(|task| Ok(task?.short())).collect::<Result<Value>>()?;
        Ok(without_nulls(json!({ "matches": matches, "total": (total > MAX_MATCHES).then_some(total) })))
    }

    /// The open tasks that may be the same work as this new one. Its parents are not.
    pub fn similar_to(&self, scope: &Scope, id: &str, probe: Option<&Probe>) -> Result<Vec<Value>> {
        let task = self.existing(id)?;
        let number: i64 = self
            .rows("SELECT number FROM tasks WHERE id = ?", [id], |row| row.get(0))?
            .pop()
            .unwrap_or_default();
        let (mut found, _) = self.search(scope, &task.title, &OPEN, Some(number - RECENT_TASKS), probe)?;
        found.hits.retain(|hit| hit.row.id != id && !task.parents.contains(&hit.row.id));
        let short = |other: TaskText| json!({ "id": other.id, "title": other.title, "status": other.status });
        Ok(found.like(Likeness::SameSubject, MAX_SIMILAR).into_iter().map(short).collect())
    }
}
