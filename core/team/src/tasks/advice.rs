//! What the tools add by searching: the same work beside a new task, and notes beside one that is taken.

use serde_json::Value;
use switchboard_model::{Error, identity::Caller};
use switchboard_search::meaning::Purpose;

use super::{
    Tasks,
    arguments::{Find, Query},
    engine::Engine,
    rules::Actor,
    sqlite::TaskText,
    task::Task,
};
use crate::{memory, scope::Scope};

fn sentence(task: &Task) -> String {
    TaskText::sentence_of(&task.title, task.body.as_deref().unwrap_or_default())
}

impl Tasks {
    pub(super) async fn find(&self, actor: Actor, find: Find) -> Result<Value, Error> {
        let Engine::Sqlite(sqlite) = &self.engine else {
            return self.engine.query(actor, Query::Find(find)).await;
        };
        let probe = self.context.meaning().probe(&find.query, Purpose::Search).await;
        let caveat = self.context.meaning().caveat(probe.is_some());
        let mut found =
            sqlite.read(move |transaction| transaction.find(&actor.scope, &find, probe.as_ref())).await?;
        caveat.into_iter().for_each(|caveat| found["hint"] = caveat.into());
        Ok(found)
    }

    /// For the answer of a tool that has done its work, so nothing here fails it.
    pub(super) async fn advise(&self, tool: &str, caller: &Caller, answer: &mut Value) {
        let (is_new, is_taken) =
            (matches!(tool, "create" | "start"), matches!(tool, "start" | "claim" | "next"));
        let task = (is_new || is_taken).then(|| serde_json::from_value::<Task>(answer["task"].clone()).ok());
        let Some(task) = task.flatten() else { return };
        let similar = async { if is_new { self.similar(caller, &task).await } else { Vec::new() } };
        let notes = async { if is_taken { self.notes(caller, &task).await } else { Vec::new() } };
        let (similar, notes) = tokio::join!(similar, notes);
        if !similar.is_empty() {
            answer["similar"] = similar.into();
            answer["hint"] =
                "The open tasks in similar may be the same work. If one is, cancel yours.".into();
        }
        if !notes.is_empty() {
            answer["notes"] = notes.into();
        }
    }

    /// The caller's scope, as if it worked in the task's project.
    async fn scope_of(&self, caller: &Caller, task: &Task) -> Scope {
        let mut scope = Scope::of(self.context.sessions(), caller);
        let project = self.locate(task.id.clone()).await.ok().and_then(|location| location.project);
        if let Some(project) = project.filter(|project| scope.allows(project)) {
            scope.shown = Some(vec![project]);
        }
        scope
    }

    async fn similar(&self, caller: &Caller, task: &Task) -> Vec<Value> {
        let may_look = self.context.holds_built_in(&caller.agent, "tasks", &["find", "list"]);
        let (Engine::Sqlite(sqlite), true) = (&self.engine, may_look) else { return Vec::new() };
        let (scope, id) = (self.scope_of(caller, task).await, task.id.clone());
        let probe = self.context.meaning().probe(&sentence(task), Purpose::Advice).await;
        sqlite
            .read(move |transaction| transaction.similar_to(&scope, &id, probe.as_ref()))
            .await
            .unwrap_or_default()
    }

    async fn notes(&self, caller: &Caller, task: &Task) -> Vec<String> {
        let scope = self.scope_of(caller, task).await;
        memory::notes_for_task(
            &self.context,
            caller.agent.clone(),
            scope,
            task.title.clone(),
            &sentence(task),
        )
        .await
    }

    /// For the check-in of a lane's run, which is given its task and takes none.
    pub(crate) async fn notes_for_run(&self, caller: &Caller) -> Vec<String> {
        let (Engine::Sqlite(sqlite), Some(id)) = (&self.engine, caller.agent.task().map(str::to_owned))
        else {
            return Vec::new();
        };
        match sqlite.read(move |transaction| transaction.existing(&id)).await {
            Ok(task) => self.notes(caller, &task).await,
            Err(_) => Vec::new(),
        }
    }
}
