//! The status machine.

use serde_json::{Value, json};
use switchboard_model::{marks::items, random::unused_id};
use switchboard_process::text::clip;
use switchboard_store::rusqlite::params;

use super::{Result, Transaction, queries::without_nulls, rows::time};
use crate::tasks::{
    arguments::{Action, Block, Change, Create, Edit, Park, Start},
    holders,
    news::{Kind, Role},
    rules,
    rules::{Actor, Claiming},
    task::{Question, Status, Task},
};

impl Transaction<'_> {
    pub fn change(&self, actor: &Actor, change: Change) -> Result<Value> {
        let (target, action) = match change {
            Change::Create(create) => return self.create(actor, create),
            Change::Start(start) => return self.start(actor, start),
            Change::Of(target, action) => (target, action),
        };
        let mut task = self.target(&actor.scope, &target)?;
        if target.seen_version.is_some() && target.seen_version != Some(self.version(&task.id)?) {
            return Err(error!(Conflict, "{} has changed since you saw it, so nothing was done.", task.id));
        }
        let held_in = holders::of(self.db, &task.id)?;
        rules::check(&action, &task, held_in.as_ref(), actor)?;
        items::stamp(self.db, &task.id, actor.mark.as_ref().filter(|_| action.leaves_words()))?;
        let (agent, was_done) = (actor.name(), task.status == Status::Done);
        match action {
            Action::Claim(claim) => {
                let claiming = Claiming::of(&task, held_in.as_ref(), actor);
                self.claim(&mut task, actor, claim.ttl_minutes, claiming)?;
                return Ok(json!({ "task": task, "note": claiming.note() }));
            }
            Action::Comment(comment) => {
                self.comment(&task, agent, &comment.body)?;
                self.announce(&task, Kind::Commented, Some(actor), &comment.body)?;
                self.log(&task, "commented", Some(agent), Value::Null)?;
                return Ok(json!({ "ok": true, "id": task.id }));
            }
            Action::Heartbeat(heartbeat) => {
                self.extend(&mut task, heartbeat.ttl_minutes)?;
                if let Some(note) = heartbeat.note {
                    self.comment(&task, agent, &format!("[progress] {note}"))?;
                }
                self.log(&task, "heartbeat", Some(agent), Value::Null)?;
            }
            Action::Release(release) => {
                if task.status == Status::Running {
                    self.announce_lost(&task, Some(actor), &release.reason)?;
                }
                self.announce(&task, Kind::Released, Some(actor), &release.reason)?;
                self.give_back(&mut task)?;
                self.comment(&task, agent, &format!("[released] {}", release.reason))?;
                self.log(&task, "released", Some(agent), json!({ "reason": release.reason }))?;
            }
            Action::Unpark(unpark) => self.resume(&mut task, actor, "unparked", unpark.reason)?,
            Action::Answer(answer) => self.resume(&mut task, actor, "answered", Some(answer.answer))?,
            Action::Review(review) => self.review(&mut task, actor, review)?,
            Action::Cancel(cancel) => self.cancel(&mut task, actor, &cancel.reason)?,
            Action::Reopen(reopen) => self.reopen(&mut task, actor, reopen.reason)?,
            Action::Complete(complete) => self.complete(&mut task, actor, complete)?,
            Action::Block(block) => self.block(&mut task, actor, block)?,
            Action::Edit(edit) => self.edit(&mut task, actor, edit)?,
            Action::Park(park) => self.park(&mut task, agent, park)?,
        }
        self.save(&task)?;
        if was_done != (task.status == Status::Done) {
            self.gate_children(&task)?;
        }
        let stranded = if task.status == Status::Cancelled { self.waiting_for(&task)? } else { Vec::new() };
        let warning = (!stranded.is_empty()).then(|| {
            format!("These still wait for it: {}. Edit their parents, or cancel them.", stranded.join(", "))
        });
        Ok(without_nulls(json!({ "task": task.short(), "warning": warning })))
    }

    fn create(&self, actor: &Actor, mut create: Create) -> Result<Value> {
        if let Some(first) = self.first_with_key(actor, &mut create)? {
            return Ok(json!({ "task": first }));
        }
        create.assignee = create.assignee.map(|name| actor.lane(&name)).transpose()?;
        Ok(json!({ "task": self.file(actor, create)? }))
    }

    fn start(&self, actor: &Actor, start: Start) -> Result<Value> {
        let Start { board, title, body, branch, idempotency_key, ttl_minutes } = start;
        let assignee = Some(actor.name().to_owned());
        let mut create =
            Create { board, title, body, assignee, branch, idempotency_key, ..Create::default() };
        if let Some(first) = self.first_with_key(actor, &mut create)? {
            return Ok(rules::started_before(&first, holders::of(self.db, &first.id)?.as_ref(), actor));
        }
        let mut task = self.file(actor, create)?;
        self.claim(&mut task, actor, ttl_minutes, Claiming::Fresh)?;
        Ok(json!({ "task": task }))
    }

    /// Also settles the board.
    fn first_with_key(&self, actor: &Actor, create: &mut Create) -> Result<Option<Task>> {
        if create.board.is_empty() {
            create.board = self.default_board(&actor.scope, &create.parents)?;
        }
        self.require_board(&actor.scope, &create.board)?;
        let Some(key) = &create.idempotency_key else { return Ok(None) };
        Ok(self
            .select("SELECT id FROM tasks WHERE board = ? AND idempotency_key = ?", (&create.board, key))?
            .pop())
    }

    fn file(&self, actor: &Actor, create: Create) -> Result<Task> {
        let Create {
            board,
            title,
            body,
            assignee,
            priority,
            parents,
            branch,
            reviewer,
            repeat,
            idempotency_key,
        } = create;
        let reviewer = reviewer.map(|name| actor.reviewer(&name)).transpose()?;
        let created_by = Some(actor.name().to_owned());
        let task = Task {
            board,
            title,
            body,
            assignee,
            priority,
            branch,
            created_by,
            reviewer,
            repeat,
            ..Task::default()
        };
        let task = self.insert(task, parents, idempotency_key)?;
        items::stamp(self.db, &task.id, actor.mark.as_ref())?;
        self.watch(&task, Role::Creator, actor)?;
        Ok(task)
    }

    /// Gives it an id and a status.
    pub(super) fn insert(
        &self,
        task: Task,
        parents: Vec<String>,
        idempotency_key: Option<String>,
    ) -> Result<Task> {
        let mut task = Task { id: self.unused_id()?, created_at: time(self.now), ..task };
        self.execute(
            "INSERT INTO tasks (id, board, status, title, created_by, created_at, branch_name, idempotency_key, copy_of)
             VALUES (?, ?, 'triage', '', ?, ?, ?, ?, ?)",
            params![task.id, task.board, task.created_by, self.now, task.branch, idempotency_key, task.copy_of],
        )?;
        self.set_parents(&mut task, parents)?;
        self.gate(&mut task)?;
        self.save(&task)?;
        let mut payload = json!({ "status": task.status, "assignee": task.assignee });
        if !task.parents.is_empty() {
            payload["parents"] = json!(task.parents);
        }
        self.log(&task, "created", task.created_by.as_deref(), payload)?;
        Ok(task)
    }

    fn unused_id(&self) -> Result<String> {
        unused_id::<4, _>("t_", |id| self.exists("SELECT 1 FROM tasks WHERE id = ?", [id]))
    }

    fn set_parents(&self, task: &mut Task, mut parents: Vec<String>) -> Result<()> {
        parents.sort();
        parents.dedup();
        self.execute("DELETE FROM task_parents WHERE task_id = ?", [&task.id])?;
        for parent in &parents {
            if !self.exists("SELECT 1 FROM tasks WHERE id = ? AND board = ?", (parent, &task.board))? {
                let (parent, board) = (clip(parent, 100), &task.board);
                return Err(error!(NotFound, "unknown parent task {parent} on board '{board}'"));
            }
            self.execute("INSERT INTO task_parents VALUES (?, ?)", (&task.id, parent))?;
        }
        task.parents = parents;
        Ok(())
    }

    fn refuse_cycle(&self, task: &Task) -> Result<()> {
        let sql = "
            WITH RECURSIVE waiting (id) AS (
                SELECT ?1 UNION SELECT task_id FROM task_parents JOIN waiting ON parent_id = id
            )
            SELECT id FROM waiting JOIN task_parents ON task_id = ?1 AND parent_id = id LIMIT 1";
        match self.rows(sql, [&task.id], |row| row.get::<_, String>(0))?.pop() {
            None => Ok(()),
            Some(parent) => Err(error!(
                Conflict,
                "cannot edit {0}: parent {parent} would make a cycle, since it waits for {0}", task.id
            )),
        }
    }

    /// Gives the task the status that its schedule, lane and parents call for.
    pub(super) fn gate(&self, task: &mut Task) -> Result<()> {
        let waits =
            "SELECT 1 FROM task_parents JOIN tasks ON id = parent_id WHERE task_id = ? AND status != 'done'";
        task.parked_until = task.repeat.as_deref().map(|schedule| self.next_time(schedule)).transpose()?;
        task.status = match task.assignee {
            _ if task.repeat.is_some() => Status::Scheduled,
            None => Status::Triage,
            Some(_) if !task.parents.is_empty() && self.exists(waits, [&task.id])? => Status::Todo,
            Some(_) => Status::Ready,
        };
        Ok(())
    }

    /// What is said on bringing back a blocked task answers its question.
    fn resume(&self, task: &mut Task, actor: &Actor, label: &str, words: Option<String>) -> Result<()> {
        let (agent, text) = (actor.name(), words.as_deref().unwrap_or_default());
        self.comment(task, agent, format!("[{label}] {text}").trim_end())?;
        if task.status == Status::Blocked {
            self.announce(task, Kind::Answered, Some(actor), text)?;
            if words.is_some() {
                let open = task.question.take().filter(|question| question.answer.is_none());
                let reason = || Question {
                    text: task.block_reason.clone().unwrap_or_default(),
                    ..Question::default()
                };
                let asked = open.unwrap_or_else(reason);
                task.question =
                    Some(Question { answer: words, answered_by: Some(agent.to_owned()), ..asked });
            }
        }
        task.edited_by(agent);
        self.unpark(task, Some(agent))
    }

    fn block(&self, task: &mut Task, actor: &Actor, block: Block) -> Result<()> {
        let (kind, agent) = (json!(block.kind), actor.name());
        self.announce(task, Kind::Blocked, Some(actor), &block.reason)?;
        if block.kind.is_question() {
            task.question = Some(Question {
                text: block.reason.clone(),
                asked_by: agent.to_owned(),
                ..Question::default()
            });
            self.notify_operator(task, actor, "has a question for you");
        }
        self.end_claim(task)?;
        self.comment(task, agent, &format!("[blocked] {}", block.reason))?;
        task.status = Status::Blocked;
        (task.block_kind, task.block_reason) = (kind.as_str().map(str::to_owned), Some(block.reason));
        self.log(task, "blocked", Some(agent), json!({ "kind": kind }))
    }

    fn edit(&self, task: &mut Task, actor: &Actor, edit: Edit) -> Result<()> {
        let (fields, before) = (edit.fields(), task.status);
        let replaced = without_nulls(json!({
            "title": edit.title.as_ref().map(|_| &task.title),
            "body": edit.body.as_ref().and(task.body.as_ref()),
        }));
        let reroutes = edit.assignee.is_some() || edit.parents.is_some();
        let was_recurring = task.repeat.is_some() && task.parked_reason.is_none();
        let reschedules = edit.repeat.is_some();
        if let Some(schedule) = edit.repeat.clone() {
            task.repeat =
                (!schedule.is_empty()).then(|| self.next_time(&schedule).map(|_| schedule)).transpose()?;
        }
        if let Some(name) = &edit.reviewer {
            task.reviewer = (!name.is_empty()).then(|| actor.reviewer(name)).transpose()?;
            self.ask_for_review(task, actor);
        }
        task.body = Some(edit.applied_to(task.body.as_deref())).filter(|body| !body.is_empty());
        task.priority = edit.priority.unwrap_or(task.priority);
        if let Some(title) = edit.title {
            task.title = title;
        }
        if let Some(name) = edit.assignee {
            task.assignee = (!name.is_empty()).then(|| actor.lane(&name)).transpose()?;
        }
        if let Some(parents) = edit.parents {
            self.set_parents(task, parents)?;
            self.refuse_cycle(task)?;
        }
        let is_waiting = matches!(task.status, Status::Triage | Status::Todo | Status::Ready);
        if (reroutes && is_waiting) || (reschedules && (is_waiting || was_recurring)) {
            self.gate(task)?;
        }
        if fields != ["priority"] {
            task.edited_by(actor.name());
        }
        let mut payload = json!({ "fields": fields });
        if replaced != json!({}) {
            payload["before"] = replaced;
        }
        if task.status != before {
            payload["status"] = json!(task.status);
        }
        self.comment(task, actor.name(), &format!("[edited] {}", fields.join(", ")))?;
        self.announce(task, Kind::Edited, Some(actor), &fields.join(", "))?;
        self.log(task, "edited", Some(actor.name()), payload)
    }

    fn park(&self, task: &mut Task, agent: &str, park: Park) -> Result<()> {
        let (reason, payload) = match &park.until {
            Some(day) => (format!("until {day}: {}", park.reason), json!({ "until": day })),
            None => (park.reason, json!({})),
        };
        // A date unparks it, and would so bring back a task that was blocked.
        if park.until.is_some() {
            task.edited_by(agent);
        }
        self.comment(task, agent, &format!("[parked] {reason}"))?;
        (task.status, task.block_kind, task.block_reason) = (Status::Scheduled, None, None);
        (task.parked_reason, task.parked_until) = (Some(reason), park.wakes);
        self.log(task, "parked", Some(agent), payload)
    }

    pub(super) fn unpark(&self, task: &mut Task, agent: Option<&str>) -> Result<()> {
        (task.block_kind, task.block_reason, task.parked_reason, task.parked_until) =
            (None, None, None, None);
        task.started_at = None;
        self.gate(task)?;
        self.log(task, "unparked", agent, Value::Null)
    }
}
