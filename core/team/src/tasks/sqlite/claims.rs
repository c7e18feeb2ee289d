//! Claims: taking them, and their end.

use serde_json::{Value, json};

use super::{Result, Transaction, rows::time};
use crate::tasks::{
    arguments::{Next, Reserve, Target},
    holders,
    news::Role,
    reservations, rules,
    rules::{Actor, Claiming},
    task::{Status, Task},
};

pub(super) const LAPSED: &str = "SELECT id FROM tasks WHERE claim_expires <= ?";
pub(super) const WOKEN: &str = "SELECT id FROM tasks WHERE parked_until <= ?";

// One seek for each lane and board: a single query over several would sort all their ready tasks.
pub(super) const BEST_ON_BOARD: &str = "
    SELECT priority, created_at, number, id FROM tasks INDEXED BY tasks_ready_by_board
    WHERE status = 'ready' AND assignee = ?1 AND board = ?2
    ORDER BY priority DESC, created_at, number LIMIT 1";

impl Transaction<'_> {
    pub fn take(&self, actor: &Actor, lanes: &[String], next: &Next) -> Result<Option<Task>> {
        let mut heads: Vec<(i64, i64, i64, String)> = Vec::new();
        for board in self.searched_boards(&actor.scope, next.board.as_deref())? {
            for lane in lanes {
                heads.extend(
                    self.rows(BEST_ON_BOARD, [lane, &board], |row| <(i64, i64, i64, String)>::try_from(row))?,
                );
            }
        }
        let best = heads.into_iter().min_by_key(|&(priority, time, number, _)| (!priority, time, number));
        let Some(mut task) = best.map(|(.., id)| self.load(&id)).transpose()?.flatten() else {
            return Ok(None);
        };
        self.claim(&mut task, actor, next.ttl_minutes, Claiming::Fresh)?;
        Ok(Some(task))
    }

    pub(super) fn claim(
        &self,
        task: &mut Task,
        actor: &Actor,
        minutes: i64,
        claiming: Claiming,
    ) -> Result<()> {
        let payload = match claiming {
            // A claim that was held by the whole key becomes this window's.
            Claiming::Repeat if holders::of(self.db, &task.id)?.is_none() => {
                return Ok(holders::hold(self.db, &task.id, &actor.window)?);
            }
            Claiming::Repeat => return Ok(()),
            Claiming::TakeOver => {
                self.announce_lost(task, Some(actor), "another window has taken it over")?;
                json!({ "ttl_minutes": minutes, "take_over": true })
            }
            // Its reviewer's, so that no second one begins.
            Claiming::Fresh if task.status == Status::Review => json!({ "ttl_minutes": minutes }),
            Claiming::Fresh => {
                (task.status, task.started_at) = (Status::Running, time(self.now));
                json!({ "ttl_minutes": minutes })
            }
        };
        task.claimed_by = Some(actor.lock());
        holders::hold(self.db, &task.id, &actor.window)?;
        self.extend(task, minutes)?;
        if task.status == Status::Running {
            self.watch(task, Role::Holder, actor)?;
        }
        self.save(task)?;
        self.log(task, "claimed", Some(actor.name()), payload)
    }

    /// From now, and from each later call or hook of the holder's session.
    pub(super) fn extend(&self, task: &mut Task, minutes: i64) -> Result<()> {
        task.claim_expires = time(self.now + 60 * minutes);
        self.effects.borrow_mut().has_claimed = true;
        self.execute("UPDATE task_windows SET ttl = ? WHERE task_id = ?", (60 * minutes, &task.id))
    }

    /// Ends a claim that its holder has let go of without a word.
    pub(super) fn lapse(&self, task: &mut Task, why: &str) -> Result<()> {
        self.log(task, "claim_expired", task.claimed_by.as_deref(), Value::Null)?;
        if task.status == Status::Running {
            self.announce_lost(task, None, why)?;
        }
        self.give_back(task)?;
        self.save(task)
    }

    pub(super) fn end_claim(&self, task: &mut Task) -> Result<()> {
        (task.claimed_by, task.claim_expires) = (None, None);
        Ok(holders::let_go(self.db, &task.id)?)
    }

    /// Ends a claim with nothing done. A task in review stays there.
    pub(super) fn give_back(&self, task: &mut Task) -> Result<()> {
        if task.status == Status::Running {
            task.started_at = None;
            self.gate(task)?;
        }
        self.end_claim(task)
    }

    pub(super) fn needs_sweep(&self) -> Result<bool> {
        Ok(self.exists(LAPSED, [self.now])? || self.exists(WOKEN, [self.now])?)
    }

    pub(super) fn sweep(&self) -> Result<()> {
        for mut task in self.select(LAPSED, [self.now])? {
            self.lapse(&mut task, "it lapsed")?;
        }
        for mut task in self.select(WOKEN, [self.now])? {
            match task.repeat.is_some() && task.parked_reason.is_none() {
                true => self.recur(&mut task)?,
                false => self.unpark(&mut task, None)?,
            }
            self.save(&task)?;
        }
        Ok(())
    }

    pub fn reserve(&self, actor: &Actor, request: Reserve) -> Result<Value> {
        if let Some(id) = &request.task {
            let task =
                self.target(&actor.scope, &Target { id: id.clone(), board: None, seen_version: None })?;
            rules::check_reserve(&task, holders::of(self.db, id)?.as_ref(), actor)?;
        }
        self.effects.borrow_mut().has_claimed = true;
        reservations::add(self.db, actor, request, self.now)
    }
}
