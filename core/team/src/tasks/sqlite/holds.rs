//! The claims and reservations of sessions, as the keeper sees and changes them.

use super::{Result, Transaction};
use crate::tasks::holders::{self, Holder, RESUMED};

/// A claim, or a reservation that belongs to no task.
pub struct Hold {
    pub holder: Holder,
    pub task: Option<String>,
    /// In seconds, as is `expires`. A reservation has neither.
    pub ttl: i64,
    pub expires: i64,
}

pub enum Step {
    Renew {
        task: String,
        until: i64,
    },
    /// The session of this name takes over all that the holder has.
    Resume(Holder, String),
    Free(Hold),
}

impl Transaction<'_> {
    /// Of one agent, or of all.
    pub fn holds(&self, agent: Option<&str>) -> Result<Vec<Hold>> {
        let sql = "
            SELECT agent, window, token, session, folder, task_id, ttl, claim_expires
            FROM task_windows CROSS JOIN tasks ON id = task_id
            WHERE session != '' AND claim_expires NOT NULL AND coalesce(agent = ?1, true)
            UNION
            SELECT agent, window, token, session, folder, NULL, 0, 0 FROM task_reservations
            WHERE session != '' AND task_id IS NULL AND expires > ?2 AND coalesce(agent = ?1, true)";
        self.rows(sql, (agent, self.now), |row| {
            Ok(Hold {
                holder: holders::read(row)?,
                task: row.get(5)?,
                ttl: row.get(6)?,
                expires: row.get(7)?,
            })
        })
    }

    /// With or without a session.
    pub fn has_leases(&self) -> Result<bool> {
        Ok(self.exists("SELECT 1 FROM tasks WHERE claim_expires NOT NULL", [])?
            || self.exists("SELECT 1 FROM task_reservations WHERE expires > ?", [self.now])?)
    }

    /// Moves the end of each lease that ran at `since` by the time that has passed.
    pub(super) fn postpone_leases(&self, since: i64) -> Result<()> {
        let shift = (since, self.now - since);
        self.execute("UPDATE tasks SET claim_expires = claim_expires + ?2 WHERE claim_expires > ?1", shift)?;
        self.execute("UPDATE task_reservations SET expires = expires + ?2 WHERE expires > ?1", shift)
    }

    /// It was decided on an earlier reading, so it leaves alone what has changed hands since.
    pub fn take_step(&self, step: Step) -> Result<()> {
        match step {
            Step::Renew { task, until } => self.execute(
                "UPDATE tasks SET claim_expires = ?2 WHERE id = ?1 AND claim_expires < ?2",
                (task, until),
            ),
            Step::Resume(Holder { agent, id, session, .. }, heir) => {
                for table in ["task_windows", "task_reservations"] {
                    let sql = format!(
                        "UPDATE {table} SET window = ?, session = ? WHERE (agent, window, session) = (?, ?, ?)"
                    );
                    self.execute(&sql, (RESUMED, &heir, &agent, &id, &session))?;
                }
                let sql =
                    "UPDATE task_watchers SET session = ? WHERE role = 'holder' AND (agent, session) = (?, ?)
                               AND task_id IN (SELECT task_id FROM task_windows)";
                self.execute(sql, (&heir, &agent, &session))
            }
            Step::Free(Hold { holder, task: Some(id), .. }) => match self.load(&id)? {
                Some(mut task) if holders::of(self.db, &id)? == Some(holder) => {
                    self.lapse(&mut task, "the session that held it has ended")
                }
                _ => Ok(()),
            },
            Step::Free(Hold { holder, .. }) => self.execute(
                "DELETE FROM task_reservations WHERE task_id IS NULL AND (agent, session) = (?, ?)",
                (holder.agent, holder.session),
            ),
        }
    }
}
