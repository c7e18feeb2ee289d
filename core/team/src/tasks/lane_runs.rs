//! The lane runner's side of tasks, which it reaches as the operator.

use std::sync::Arc;

use switchboard_config::{agents, grants::Patterns, projects::Projects};
use switchboard_model::{
    Error, ErrorCode,
    identity::{Agent, Caller, Credential, LaneRole, Origin, Via},
};
use switchboard_process::lane_run::RUNNER;
use switchboard_proto::{
    limits::MAX_DIFF_BYTES,
    v1::{BranchSettlement, RunRecord, TaskLocation, lane_key},
};

use super::{Tasks, engine::Engine};
use crate::{marks::Shown, secrets::without_secrets};

const RUN_GRANTS: [&str; 4] = [
    "tasks:check_in,show,boards,comment",
    "memory:recall,get_fact,get_note,profile,topics",
    "lookup:lookup",
    "notes:search_notes,read_note",
];

fn run_name(task: &str) -> String {
    format!("run:{task}")
}

impl Tasks {
    pub async fn locate(&self, id: String) -> Result<TaskLocation, Error> {
        let Engine::Sqlite(sqlite) = &self.engine else { return Ok(TaskLocation::default()) };
        let project = sqlite.read(move |transaction| transaction.project_of_task(&id)).await?;
        let known = project.as_deref().and_then(|name| self.context.sessions().projects.named(name));
        Ok(TaskLocation { project, root: known.map(|known| known.root.display().to_string()) })
    }

    /// Who a lane key stands for.
    pub async fn lane_agent(&self, run: Option<lane_key::Run>) -> Result<Arc<Agent>, Error> {
        let patterns = |grants: &[String]| Patterns::parse(grants).map_err(Error::invalid_arguments);
        let Some(run) = run else {
            let settings = agents::Agent { grants: patterns(&["tasks".into()])?, ..Default::default() };
            return Ok(Arc::new(Agent { lane_role: Some(LaneRole::Runner), ..Agent::new(RUNNER, settings) }));
        };
        let policy = self.context.policy();
        let own = match policy.registry.get(&run.agent) {
            Some(agent) => agent.settings.clone(),
            None if run.agent.is_empty() => Default::default(),
            None => return Err(error!(NotAllowed, "the lane's agent {} is revoked, or refused", run.agent)),
        };
        let is_built_in =
            |grant: &&&str| self.context.is_built_in(grant.split(':').next().unwrap_or_default());
        let grants = RUN_GRANTS.iter().filter(is_built_in).map(|grant| grant.to_string()).chain(run.grants);
        let project = self.locate(run.id.clone()).await?.project;
        let settings = agents::Agent {
            grants: patterns(&Vec::from_iter(grants))?,
            projects: Some(Projects::parse(Vec::from_iter(project)).map_err(Error::invalid_arguments)?),
            lanes: Some(Vec::new()),
            guard: true,
            deny: own.deny,
            ask: own.ask,
            require: own.require,
            rate: own.rate,
            memory_clearance: own.memory_clearance,
            ..Default::default()
        };
        let name = run_name(&run.id);
        // Its prompt is the task, and its worktree builds on the parents'.
        let mut shown = Shown::default();
        shown.add_text(&run.id);
        if let Engine::Sqlite(sqlite) = &self.engine {
            let (name, id) = (name.clone(), run.id.clone());
            let watching = sqlite.write(move |transaction| {
                transaction.watch_run(&id, &name).and_then(|()| transaction.existing(&id))
            });
            watching.await?.parents.iter().for_each(|parent| shown.add_text(parent));
        }
        let role = LaneRole::Run {
            task: run.id,
            agent: run.agent,
            trusted: (!run.trusts_all).then_some(run.trusted),
        };
        let agent = Arc::new(Agent { lane_role: Some(role), ..Agent::new(name, settings) });
        let caller = Caller::new(agent.clone(), Credential::Operator, Origin::local(Via::Admin));
        // Saved only later: a saved mark is dropped whenever another key goes, unless its run has a key by then.
        if let Some(mark) = shown.mark_for(&self.context, &caller, "tasks", "show").await {
            self.context.services.marks.add(&caller, mark);
        }
        Ok(agent)
    }

    /// Every agent that can show the task reads this, so what may be a secret is left out.
    pub async fn record_run(&self, mut record: RunRecord) -> Result<(), Error> {
        let Engine::Sqlite(sqlite) = &self.engine else { return Ok(()) };
        if record.diff().len() > MAX_DIFF_BYTES {
            return Err(Error::new(ErrorCode::TooLarge, "the diff is over the limit of 256 KiB"));
        }
        let redactor = self.context.services.redactor.clone();
        let scrubbing = tokio::task::spawn_blocking(move || {
            let refused = record.run.iter_mut().flat_map(|run| &mut run.refused);
            for text in refused.chain(&mut record.diff) {
                *text = without_secrets(&redactor.text(std::mem::take(text)));
            }
            record
        });
        let record = scrubbing.await.map_err(|_| Error::panicked())?;
        let agent = run_name(&record.id);
        sqlite.write(move |transaction| transaction.record_run(record, &agent)).await
    }

    pub async fn settle_branch(&self, settlement: BranchSettlement) -> Result<(), Error> {
        let operator = self.context.policy().registry.operator().name.clone();
        let settle = move |transaction: &super::sqlite::Transaction| {
            transaction.settle_branch(&settlement.id, settlement.state(), &operator).map(drop)
        };
        self.engine.own("worktrees of lanes")?.write(settle).await
    }
}
