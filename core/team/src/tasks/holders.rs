//! Which of the clients that share a key holds a claim.

use switchboard_store::rusqlite::{Connection, OptionalExtension, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub agent: String,
    /// Empty for a client without a session.
    pub id: String,
    /// The caller's `claim_token`, or empty.
    pub token: String,
}

impl Holder {
    /// Whether `caller` is the one who took something in this window. A token that is given decides.
    pub fn admits(&self, caller: &Self) -> bool {
        let by_token = !caller.token.is_empty() || (!self.token.is_empty() && caller.id.is_empty());
        self.agent == caller.agent && if by_token { self.token == caller.token } else { self.id == caller.id }
    }
}

pub fn of(db: &Connection, task: &str) -> Result<Option<Holder>> {
    let mut query = db.prepare_cached("SELECT agent, window, token FROM task_windows WHERE task_id = ?")?;
    query
        .query_row([task], |row| Ok(Holder { agent: row.get(0)?, id: row.get(1)?, token: row.get(2)? }))
        .optional()
}

/// The task's reservations go with its claim.
pub fn hold(db: &Connection, task: &str, window: &Holder) -> Result<()> {
    for sql in [
        "INSERT OR REPLACE INTO task_windows VALUES (?1, ?2, ?3, ?4)",
        "UPDATE task_reservations SET agent = ?2, window = ?3, token = ?4 WHERE task_id = ?1",
    ] {
        db.prepare_cached(sql)?.execute((task, &window.agent, &window.id, &window.token))?;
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
