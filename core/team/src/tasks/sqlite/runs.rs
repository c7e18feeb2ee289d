//! What the lane runner reports of a task: its runs, its worktree and its diff.

use serde_json::{Value, json};
use switchboard_proto::v1::{RunRecord, task_worktree::State};

use super::{Result, Transaction};
use crate::tasks::{
    news::{self, Role, Watcher},
    task::Task,
};

const SHOWN_RUNS: usize = 20;

impl Transaction<'_> {
    pub fn existing(&self, id: &str) -> Result<Task> {
        self.load(id)?.ok_or_else(|| error!(NotFound, "no task {id}"))
    }

    pub fn project_of_task(&self, id: &str) -> Result<Option<String>> {
        self.project_of(&self.existing(id)?)
    }

    pub fn watch_run(&self, id: &str, agent: &str) -> Result<()> {
        let watcher = Watcher { agent: agent.to_owned(), project: String::new(), session: String::new() };
        Ok(news::watch(self.db, id, Role::Run, &watcher)?)
    }

    pub fn record_run(&self, RunRecord { id, run, worktree, diff }: RunRecord, agent: &str) -> Result<()> {
        self.existing(&id)?;
        if let Some(run) = run {
            let sql = "INSERT INTO task_runs VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET run = ?3";
            self.execute(sql, (&id, &run.id, json!(run)))?;
            if run.ended.is_some() {
                news::unwatch(self.db, &id, Role::Run)?;
                self.execute("DELETE FROM task_news WHERE agent = ?", [agent])?;
                self.execute("DELETE FROM check_in_sessions WHERE agent = ?", [agent])?;
            }
        }
        let sql = "INSERT INTO task_worktrees VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET worktree = ?2, diff = coalesce(?3, diff)";
        worktree.map_or(Ok(()), |worktree| self.execute(sql, (&id, json!(worktree), diff)))
    }

    pub fn settle_branch(&self, id: &str, state: State, by: &str) -> Result<Task> {
        let sql = "UPDATE task_worktrees SET worktree = json_set(worktree, '$.state', ?) WHERE task_id = ?";
        self.execute(sql, (state.to_string(), id))?;
        let task = self.existing(id)?;
        self.log(&task, &format!("branch_{state}"), Some(by), Value::Null)?;
        Ok(task)
    }

    /// The latest, oldest first.
    pub(super) fn runs(&self, task: &Task) -> Result<Vec<Value>> {
        let sql = "SELECT run FROM task_runs WHERE task_id = ? ORDER BY rowid DESC LIMIT ?";
        let runs = self.rows(sql, (&task.id, SHOWN_RUNS), |row| row.get(0))?;
        Ok(runs.into_iter().rev().map(super::queries::without_nulls).collect())
    }

    pub(super) fn diff(&self, task: &Task) -> Result<Option<String>> {
        let sql = "SELECT diff FROM task_worktrees WHERE task_id = ?";
        Ok(self.rows(sql, [&task.id], |row| row.get(0))?.pop().flatten())
    }
}
