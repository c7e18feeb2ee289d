//! The status machine.

use serde_json::{Value, json};
use switchboard_model::random::unused_id;
use switchboard_process::text::clip;
use switchboard_store::rusqlite::params;

use super::{Result, Transaction, queries::without_nulls, rows::time};
use crate::tasks::{
    arguments::{Action, Block, Change, Complete, Create, Edit, Park, Start},
    holders, rules,
    rules::{Actor, Claiming},
    task::{Status, Task},
};

impl Transaction<'_> {
    pub fn change(&self, actor: &Actor, change: Change) -> Result<Value> {
        let (target, action) = match change {
            Change::Create(create) => return self.create(actor, create),
            Change::Start(start) => return self.start(actor, start),
            Change::Of(target, action) => (target, action),
        };
        let mut task = self.target(&actor.scope, &target)?;
        let held_in = holders::of(self.db, &task.id)?;
        rules::check(&action, &task, held_in.as_ref(), actor)?;
        let agent = actor.name();
        match action {
            Action::Claim(claim) => {
                let claiming = Claiming::of(&task, held_in.as_ref(), actor);
                self.claim(&mut task, actor, claim.ttl_minutes, claiming)?;
                return Ok(json!({ "task": task, "note": claiming.note() }));
            }
            Action::Comment(comment) => {
                self.comment(&task, agent, &comment.body)?;
                self.log(&task, "commented", Some(agent), Value::Null)?;
                return Ok(json!({ "ok": true, "id": task.id }));
            }
            Action::Heartbeat(heartbeat) => {
                task.claim_expires = time(self.now + 60 * heartbeat.ttl_minutes);
                if let Some(note) = heartbeat.note {
                    self.comment(&task, agent, &format!("[progress] {note}"))?;
                }
                self.log(&task, "heartbeat", Some(agent), Value::Null)?;
            }
            Action::Release(release) => {
                self.give_back(&mut task)?;
                self.comment(&task, agent, &format!("[released] {}", release.reason))?;
                self.log(&task, "released", Some(agent), json!({ "reason": release.reason }))?;
            }
            Action::Unpark(unpark) => {
                task.edited_by(agent);
                self.unpark(&mut task, Some(agent))?;
                let reason = unpark.reason.unwrap_or_default();
                self.comment(&task, agent, format!("[unparked] {reason}").trim_end())?;
            }
            Action::Complete(complete) => self.complete(&mut task, agent, complete)?,
            Action::Block(block) => self.block(&mut task, agent, block)?,
            Action::Edit(edit) => self.edit(&mut task, actor, edit)?,
            Action::Park(park) => self.park(&mut task, agent, park)?,
        }
        self.save(&task)?;
        if task.status == Status::Done {
            self.free_children(&task)?;
        }
        Ok(json!({ "task": task.short() }))
    }

    fn create(&self, actor: &Actor, mut create: Create) -> Result<Value> {
        if let Some(first) = self.first_with_key(actor, &mut create)? {
            return Ok(json!({ "task": first }));
        }
        create.assignee = create.assignee.map(|name| actor.lane(&name)).transpose()?;
        let task = self.insert(actor, create)?;
        self.save(&task)?;
        Ok(json!({ "task": task }))
    }

    fn start(&self, actor: &Actor, start: Start) -> Result<Value> {
        let Start { board, title, body, branch, idempotency_key, ttl_minutes } = start;
        let assignee = Some(actor.name().to_owned());
        let mut create =
            Create { board, title, body, assignee, branch, idempotency_key, ..Create::default() };
        if let Some(first) = self.first_with_key(actor, &mut create)? {
            return Ok(rules::started_before(&first, holders::of(self.db, &first.id)?.as_ref(), actor));
        }
        let mut task = self.insert(actor, create)?;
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

    /// The task is yet to be saved.
    fn insert(&self, actor: &Actor, create: Create) -> Result<Task> {
        let Create { board, title, body, assignee, priority, parents, branch, idempotency_key } = create;
        let (id, created_by, created_at) = (self.unused_id()?, Some(actor.name().to_owned()), time(self.now));
        let mut task = Task {
            id,
            board,
            title,
            body,
            assignee,
            priority,
            branch,
            created_by,
            created_at,
            ..Task::default()
        };
        self.execute(
            "INSERT INTO tasks (id, board, status, title, created_by, created_at, branch_name, idempotency_key)
             VALUES (?, ?, 'triage', '', ?, ?, ?, ?)",
            params![task.id, task.board, task.created_by, self.now, task.branch, idempotency_key],
        )?;
        self.set_parents(&mut task, parents)?;
        self.gate(&mut task)?;
        let mut payload = json!({ "status": task.status, "assignee": task.assignee });
        if !task.parents.is_empty() {
            payload["parents"] = json!(task.parents);
        }
        self.log(&task, "created", Some(actor.name()), payload)?;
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

    /// Gives the task the status that its lane and parents call for.
    pub(super) fn gate(&self, task: &mut Task) -> Result<()> {
        let waits =
            "SELECT 1 FROM task_parents JOIN tasks ON id = parent_id WHERE task_id = ? AND status != 'done'";
        task.status = match task.assignee {
            None => Status::Triage,
            Some(_) if !task.parents.is_empty() && self.exists(waits, [&task.id])? => Status::Todo,
            Some(_) => Status::Ready,
        };
        Ok(())
    }

    fn complete(&self, task: &mut Task, agent: &str, complete: Complete) -> Result<()> {
        self.end_claim(task)?;
        (task.status, task.completed_at) = (Status::Done, time(self.now));
        (task.result, task.summary) = (Some(complete.result), complete.summary);
        task.metadata = complete.metadata.map(Value::Object);
        self.log(task, "completed", Some(agent), Value::Null)
    }

    fn free_children(&self, parent: &Task) -> Result<()> {
        let sql = "SELECT id FROM task_parents CROSS JOIN tasks ON id = task_id WHERE parent_id = ? AND status = 'todo'";
        for mut child in self.select(sql, [&parent.id])? {
            self.gate(&mut child)?;
            if child.status != Status::Todo {
                self.save(&child)?;
                self.log(&child, "unblocked", None, json!({ "parent": parent.id }))?;
            }
        }
        Ok(())
    }

    fn block(&self, task: &mut Task, agent: &str, block: Block) -> Result<()> {
        let kind = json!(block.kind);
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
        if reroutes && matches!(task.status, Status::Triage | Status::Todo | Status::Ready) {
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
