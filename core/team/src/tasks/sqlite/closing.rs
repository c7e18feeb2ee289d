//! How a task ends: done at once or after a review, or cancelled; and how it comes back.

use serde_json::{Value, json};

use super::{Result, Transaction, rows::time};
use crate::tasks::{
    arguments::{Complete, Review, Verdict},
    news::Kind,
    rules::Actor,
    task::{OPERATOR, SentBack, Status, Task},
};

impl Transaction<'_> {
    /// A reviewer that the task has already stands.
    pub(super) fn complete(&self, task: &mut Task, actor: &Actor, complete: Complete) -> Result<()> {
        let asked = complete.reviewer.map(|name| actor.reviewer(&name)).transpose()?;
        let skips_review = actor.is_operator() && asked.is_none();
        self.end_claim(task)?;
        (task.result, task.summary) = (Some(complete.result), complete.summary);
        task.metadata = complete.metadata.map(Value::Object);
        task.reviewer = task.reviewer.take().or(asked);
        let words = task.summary.clone().or(task.result.clone()).unwrap_or_default();
        if task.reviewer.is_none() || skips_review {
            return self.finish(task, actor, &words);
        }
        (task.status, task.submitted_by) = (Status::Review, Some(actor.name().to_owned()));
        self.ask_for_review(task, actor);
        self.announce(task, Kind::Submitted, Some(actor), &words)?;
        self.log(task, "submitted", Some(actor.name()), json!({ "reviewer": task.reviewer }))
    }

    pub(super) fn ask_for_review(&self, task: &Task, actor: &Actor) {
        if task.status == Status::Review && task.reviewer.as_deref() == Some(OPERATOR) {
            self.notify_operator(task, actor, "waits for your review");
        }
    }

    fn finish(&self, task: &mut Task, actor: &Actor, words: &str) -> Result<()> {
        (task.status, task.completed_at) = (Status::Done, time(self.now));
        (task.question, task.sent_back) = (None, None);
        self.announce(task, Kind::Completed, Some(actor), words)?;
        self.log(task, "completed", Some(actor.name()), Value::Null)
    }

    pub(super) fn review(&self, task: &mut Task, actor: &Actor, review: Review) -> Result<()> {
        let comment = review.comment.unwrap_or_default();
        self.end_claim(task)?;
        match review.verdict {
            Verdict::Accept => {
                self.comment(task, actor.name(), format!("[accepted] {comment}").trim_end())?;
                if task.worktree.is_some() {
                    self.notify_operator(task, actor, "is accepted, and its branch can be merged");
                }
                self.finish(task, actor, &comment)
            }
            Verdict::SendBack => {
                self.comment(task, actor.name(), &format!("[sent back] {comment}"))?;
                self.announce(task, Kind::SentBack, Some(actor), &comment)?;
                self.work_again(task, actor, comment)?;
                self.log(task, "sent_back", Some(actor.name()), Value::Null)
            }
        }
    }

    /// The comment steers whoever takes the task next, so it counts as an edit.
    fn work_again(&self, task: &mut Task, actor: &Actor, comment: String) -> Result<()> {
        task.edited_by(actor.name());
        task.sent_back = Some(SentBack { comment, by: actor.name().to_owned() });
        (task.started_at, task.completed_at) = (None, None);
        self.gate(task)
    }

    pub(super) fn cancel(&self, task: &mut Task, actor: &Actor, reason: &str) -> Result<()> {
        self.end_claim(task)?;
        (task.status, task.completed_at) = (Status::Cancelled, time(self.now));
        (task.block_kind, task.block_reason, task.parked_reason, task.parked_until) =
            (None, None, None, None);
        self.comment(task, actor.name(), &format!("[cancelled] {reason}"))?;
        self.announce(task, Kind::Cancelled, Some(actor), reason)?;
        self.log(task, "cancelled", Some(actor.name()), Value::Null)
    }

    pub(super) fn reopen(&self, task: &mut Task, actor: &Actor, reason: String) -> Result<()> {
        self.comment(task, actor.name(), &format!("[reopened] {reason}"))?;
        self.announce(task, Kind::Reopened, Some(actor), &reason)?;
        self.work_again(task, actor, reason)?;
        self.log(task, "reopened", Some(actor.name()), Value::Null)
    }

    /// After the parent has been saved as done, or as open again.
    pub(super) fn gate_children(&self, parent: &Task) -> Result<()> {
        let sql = "SELECT id FROM task_parents CROSS JOIN tasks ON id = task_id
                   WHERE parent_id = ? AND status IN ('todo', 'ready')";
        for mut child in self.select(sql, [&parent.id])? {
            let before = child.status;
            self.gate(&mut child)?;
            if child.status != before {
                self.save(&child)?;
                let kind = if child.status == Status::Todo { "waiting" } else { "unblocked" };
                self.log(&child, kind, None, json!({ "parent": parent.id }))?;
            }
        }
        Ok(())
    }

    /// The tasks that can never become ready while this one is cancelled.
    pub(super) fn waiting_for(&self, parent: &Task) -> Result<Vec<String>> {
        let sql = "SELECT id FROM task_parents CROSS JOIN tasks ON id = task_id WHERE parent_id = ? AND status = 'todo'";
        self.rows(sql, [&parent.id], |row| row.get(0))
    }
}
