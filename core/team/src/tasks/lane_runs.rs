//! The lane runner's side of tasks, which it reaches as the operator.

use std::sync::Arc;

use switchboard_config::{agents, grants::Patterns, projects::Projects};
use switchboard_model::{
    Error, ErrorCode,
    identity::{Agent, LaneRole},
};
use switchboard_proto::{
    limits::MAX_DIFF_BYTES,
    v1::{BranchSettlement, RunRecord, TaskLocation, lane_key},
};

use super::{Tasks, engine::Engine, tidy::without_secrets};

/// No name in `agents.yaml` that `sb agent add` wrote has a colon.
const RUNNER: &str = "lane:runner";
const RUN_PREFIX: &str = "run:";
const RUN_GRANTS: [&str; 4] = [
    "tasks:check_in,show,boards,comment",
    "memory:recall,get_fact,get_note,profile,topics",
    "lookup:lookup",
    "notes:search_notes,read_note",
];

fn run_name(task: &str) -> String {
    format!("{RUN_PREFIX}{task}")
}

/// The task that this agent is the run of.
pub(super) fn task_of(agent: &Agent) -> Option<String> {
    agent.name.strip_prefix(RUN_PREFIX).filter(|_| agent.is_lane_run()).map(str::to_owned)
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
            deny: own.deny,
            ask: own.ask,
            require: own.require,
            rate: own.rate,
            memory_clearance: own.memory_clearance,
            ..Default::default()
        };
        let name = run_name(&run.id);
        if let Engine::Sqlite(sqlite) = &self.engine {
            let name = name.clone();
            sqlite.write(move |transaction| transaction.watch_run(&run.id, &name)).await?;
        }
        let trusted = (!run.trusts_all).then_some(run.trusted);
        Ok(Arc::new(Agent { lane_role: Some(LaneRole::Run { trusted }), ..Agent::new(name, settings) }))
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
