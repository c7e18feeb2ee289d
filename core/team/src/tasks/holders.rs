//! Which of the clients that share a key holds a claim.

use switchboard_store::rusqlite::{Connection, OptionalExtension, Result, Row};

/// In place of a window that has gone: any window of the holder's session.
pub const RESUMED: &str = "resumed";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holder {
    pub agent: String,
    /// Empty for a client without a session.
    pub id: String,
    /// The caller's `claim_token`, or empty.
    pub token: String,
    /// The session's name and the folder in which it started. Empty without one.
    pub session: String,
    pub folder: String,
}

impl Holder {
    /// Whether `caller` is the one who took something in this window. A token that is given decides.
    pub fn admits(&self, caller: &Self) -> bool {
        let by_token = !caller.token.is_empty() || (!self.token.is_empty() && caller.id.is_empty());
        let is_same_window = self.id == caller.id || (self.id == RESUMED && self.session == caller.session);
        self.agent == caller.agent && if by_token { self.token == caller.token } else { is_same_window }
    }
}

/// From a row that begins with its five columns.
pub fn read(row: &Row) -> Result<Holder> {
    let text = |column: usize| row.get(column);
    Ok(Holder { agent: text(0)?, id: text(1)?, token: text(2)?, session: text(3)?, folder: text(4)? })
}

pub fn of(db: &Connection, task: &str) -> Result<Option<Holder>> {
    let sql = "SELECT agent, window, token, session, folder FROM task_windows WHERE task_id = ?";
    db.prepare_cached(sql)?.query_row([task], read).optional()
}

/// The task's reservations go with its claim.
pub fn hold(db: &Connection, task: &str, window: &Holder) -> Result<()> {
    for sql in [
        "INSERT INTO task_windows (task_id, agent, window, token, session, folder) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT DO UPDATE SET (agent, window, token, session, folder) = (?2, ?3, ?4, ?5, ?6)",
        "UPDATE task_reservations SET (agent, window, token, session, folder) = (?2, ?3, ?4, ?5, ?6) WHERE task_id = ?1",
    ] {
        db.prepare_cached(sql)?.execute((task, &window.agent, &window.id, &window.token, &window.session, &window.folder))?;
    }
    Ok(())
}

/// Ends the task's reservations too.
pub fn let_go(db: &Connection, task: &str) -> Result<()> {
    for sql in
        ["DELETE FROM task_windows WHERE task_id = ?", "DELETE FROM task_reservations WHERE task_id = ?"]
    {
        db.prepare_cached(sql)?.execute([task])?;
    }
    Ok(())
}

/// The tasks that have a window or a reservation.
pub fn tasks(db: &Connection) -> Result<Vec<String>> {
    let sql =
        "SELECT task_id FROM task_windows UNION SELECT task_id FROM task_reservations WHERE task_id NOT NULL";
    db.prepare_cached(sql)?.query_map([], |row| row.get(0))?.collect()
}
