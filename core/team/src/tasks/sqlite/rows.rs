//! Tasks to and from their rows.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use switchboard_store::rusqlite::{self, OptionalExtension, Params, Row, params};

use super::{Result, Transaction};
use crate::{
    scope::Scope,
    tasks::{
        arguments::Target,
        task::{Status, Task},
    },
};

pub(super) const LOAD: &str = "
    SELECT id, board, title, status, assignee, priority, created_by, created_at, claim_lock, claim_expires,
           branch_name, body, result, started_at, completed_at, workspace_path, block_kind, block_reason,
           scheduled_reason, parked_until, summary, metadata, editors,
           (SELECT json_group_array(parent_id) FROM task_parents WHERE task_id = id),
           reviewer, submitted_by, repeat, copy_of, question, sent_back,
           (SELECT worktree FROM task_worktrees WHERE task_id = id)
    FROM tasks WHERE id = ?";

pub(super) fn time(seconds: i64) -> Option<Timestamp> {
    Timestamp::from_second(seconds).ok()
}

fn from_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<Option<T>> {
    Ok(row.get::<_, Option<Value>>(column)?.and_then(|json| serde_json::from_value(json).ok()))
}

fn read_task(row: &Row) -> rusqlite::Result<Task> {
    let time = |column: usize| row.get::<_, Option<i64>>(column).map(|seconds| seconds.and_then(time));
    let names = |column: usize| row.get(column).map(|list| serde_json::from_value(list).unwrap_or_default());
    let metadata: Option<String> = row.get(21)?;
    Ok(Task {
        id: row.get(0)?,
        board: row.get(1)?,
        title: row.get(2)?,
        status: row.get::<_, String>(3)?.parse::<Status>().unwrap_or_default(),
        assignee: row.get(4)?,
        priority: row.get(5)?,
        created_by: row.get(6)?,
        created_at: time(7)?,
        claimed_by: row.get(8)?,
        claim_expires: time(9)?,
        branch: row.get(10)?,
        body: row.get(11)?,
        result: row.get(12)?,
        started_at: time(13)?,
        completed_at: time(14)?,
        workspace_path: row.get(15)?,
        block_kind: row.get(16)?,
        block_reason: row.get(17)?,
        parked_reason: row.get(18)?,
        parked_until: time(19)?,
        summary: row.get(20)?,
        metadata: metadata.map(|text| serde_json::from_str(&text).unwrap_or(Value::String(text))),
        editors: names(22)?,
        parents: names(23)?,
        reviewer: row.get(24)?,
        submitted_by: row.get(25)?,
        repeat: row.get(26)?,
        copy_of: row.get(27)?,
        question: from_json(row, 28)?,
        sent_back: from_json(row, 29)?,
        worktree: from_json(row, 30)?,
    })
}

impl Transaction<'_> {
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.db.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    pub(super) fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.db.prepare_cached(sql)?.exists(params)?)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }

    pub(super) fn load(&self, id: &str) -> Result<Option<Task>> {
        Ok(self.db.prepare_cached(LOAD)?.query_row([id], read_task).optional()?)
    }

    /// The tasks whose ids `sql` selects, in its order.
    pub fn select(&self, sql: &str, params: impl Params) -> Result<Vec<Task>> {
        let ids: Vec<String> = self.rows(sql, params, |row| row.get(0))?;
        ids.iter().filter_map(|id| self.load(id).transpose()).collect()
    }

    pub(super) fn target(&self, scope: &Scope, target: &Target) -> Result<Task> {
        target.board.as_deref().map(|board| self.require_board(scope, board)).transpose()?;
        match self.load(&target.id)? {
            Some(task)
                if self.has_board(scope, &task.board)? && target.board.iter().all(|on| *on == task.board) =>
            {
                Ok(task)
            }
            _ => Err(error!(NotFound, "no task {}", target.id)),
        }
    }

    /// Writes back all that can change, but the parents.
    pub(super) fn save(&self, task: &Task) -> Result<()> {
        let seconds = |time: Option<Timestamp>| time.map(Timestamp::as_second);
        // A runner has to act on each of these.
        self.effects.borrow_mut().has_readied |=
            matches!(task.status, Status::Ready | Status::Review | Status::Cancelled);
        self.execute(
            "UPDATE tasks SET title = ?, status = ?, assignee = ?, priority = ?, claim_lock = ?,
                 claim_expires = ?, body = ?, result = ?, started_at = ?, completed_at = ?, block_kind = ?,
                 block_reason = ?, scheduled_reason = ?, parked_until = ?, summary = ?, metadata = ?, editors = ?,
                 reviewer = ?, submitted_by = ?, repeat = ?, question = ?, sent_back = ?
             WHERE id = ?",
            params![
                task.title,
                task.status.to_string(),
                task.assignee,
                task.priority,
                task.claimed_by,
                seconds(task.claim_expires),
                task.body,
                task.result,
                seconds(task.started_at),
                seconds(task.completed_at),
                task.block_kind,
                task.block_reason,
                task.parked_reason,
                seconds(task.parked_until),
                task.summary,
                task.metadata.as_ref().map(Value::to_string),
                json!(task.editors).to_string(),
task.reviewer,
task.submitted_by,
task.repeat,
task.question.as_ref().map(|question| json!(question)),
task.sent_back.as_ref().map(|sent_back| json!(sent_back)),
                task.id,
            ],
        )
    }

    pub(super) fn log(&self, task: &Task, kind: &str, agent: Option<&str>, payload: Value) -> Result<()> {
        self.execute(
            "INSERT INTO task_events (task_id, kind, agent, ts, payload) VALUES (?, ?, ?, ?, ?)",
            (&task.id, kind, agent, self.now, (!payload.is_null()).then(|| payload.to_string())),
        )
    }

    pub(super) fn comment(&self, task: &Task, author: &str, body: &str) -> Result<()> {
        let sql = "INSERT INTO task_comments (task_id, author, created_at, body) VALUES (?, ?, ?, ?)";
        self.execute(sql, (&task.id, author, self.now, body))
    }
}
