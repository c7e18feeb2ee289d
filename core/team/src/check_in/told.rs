//! What each session has been told.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use switchboard_store::rusqlite::{Connection, OptionalExtension, Result, params};

use crate::tasks::news;

/// Past this, an agent's longest unused session is forgotten, and told everything if it returns.
const MAX_SESSIONS: u32 = 256;

/// The version of each item, by its id.
pub(super) type Versions = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Told {
    pub rules: Versions,
    pub own_claims: Versions,
    pub others_claims: Versions,
    pub remarks: Versions,
    pub requests: Versions,
    /// The number of the last message told, for each project and session that has unread mail.
    pub mailboxes: BTreeMap<String, u64>,
    /// How much was unread in other projects and sessions.
    pub mail_elsewhere: u64,
}

/// What one check-in did to what its session knows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Change {
    pub(super) agent: String,
    pub(super) session: String,
    pub(super) before: Told,
    pub(super) after: Told,
    #[serde(default)]
    pub(super) task_news: Vec<news::Item>,
}

impl Change {
    /// Takes back this change alone: later check-ins may have arrived, or been taken back already.
    pub fn undo(self, db: &Connection) -> Result<()> {
        let Self { agent, session, mut before, mut after, task_news } = self;
        task_news.iter().try_for_each(|item| news::post(db, item))?;
        let (revision, mut now) = load(db, &agent, &session)?;
        for ((now, before), after) in now.lists().into_iter().zip(before.lists()).zip(after.lists()) {
            now.retain(|id, _| before.get(id) == after.get(id));
            now.extend(
                std::mem::take(before).into_iter().filter(|(id, version)| after.get(id) != Some(version)),
            );
        }
        for (place, number) in &mut now.mailboxes {
            if before.mailboxes.get(place) != after.mailboxes.get(place) {
                *number = before.mailboxes.get(place).map_or(0, |earlier| *earlier.min(number));
            }
        }
        now.mail_elsewhere = now.mail_elsewhere.min(before.mail_elsewhere);
        save(db, &agent, &session, revision, &now).map(drop)
    }
}

impl Told {
    fn lists(&mut self) -> [&mut Versions; 5] {
        [
            &mut self.rules,
            &mut self.own_claims,
            &mut self.others_claims,
            &mut self.remarks,
            &mut self.requests,
        ]
    }
}

/// With the revision to give [`save`].
pub(super) fn load(db: &Connection, agent: &str, session: &str) -> Result<(u64, Told)> {
    let mut query =
        db.prepare_cached("SELECT revision, told FROM check_in_sessions WHERE agent = ? AND session = ?")?;
    let found: Option<(u64, String)> = query.query_row([agent, session], |row| row.try_into()).optional()?;
    let (revision, told) = found.unwrap_or_default();
    Ok((revision, serde_json::from_str(&told).unwrap_or_default()))
}

/// False, with nothing saved, if another check-in has been saved since `revision` was read.
pub(super) fn save(db: &Connection, agent: &str, session: &str, revision: u64, told: &Told) -> Result<bool> {
    if load(db, agent, session)?.0 != revision {
        return Ok(false);
    }
    db.prepare_cached("REPLACE INTO check_in_sessions (agent, session, told) VALUES (?, ?, ?)")?
        .execute([agent, session, &json!(told).to_string()])?;
    db.prepare_cached(
        "DELETE FROM check_in_sessions WHERE revision IN
            (SELECT revision FROM check_in_sessions WHERE agent = ? ORDER BY revision DESC LIMIT -1 OFFSET ?)",
    )?
    .execute(params![agent, MAX_SESSIONS])?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_of_two_racing_saves_wins_and_one_agents_sessions_cannot_crowd_out_anothers() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(include_str!("../../../store/schema/check_in.sql")).unwrap();
        let told = Told { mail_elsewhere: 7, ..Told::default() };
        assert!(save(&db, "b", "s", 0, &told).unwrap());
        assert!(!save(&db, "b", "s", 0, &Told::default()).unwrap());

        (0..=MAX_SESSIONS).for_each(|n| assert!(save(&db, "a", &n.to_string(), 0, &told).unwrap()));

        let mail = |agent, session| load(&db, agent, session).unwrap().1.mail_elsewhere;
        assert_eq!([mail("a", "0"), mail("a", "1"), mail("b", "s")], [0, 7, 7]);
    }
}
