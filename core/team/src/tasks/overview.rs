//! What a check-in tells of tasks.

use switchboard_model::{Error, identity::Caller};

use super::{Tasks, engine::Engine, task::Task};

pub(crate) const MAX_CLAIMS: usize = 20;
pub(super) const MAX_READY: u32 = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub id: String,
    pub title: String,
    /// Empty if the task has none.
    pub lane: String,
    /// An agent's name.
    pub holder: String,
    /// As `2026-10-01T12:00:00Z`.
    pub expires: Option<String>,
    /// Neither its id nor its title is to be told.
    pub is_withheld: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overview {
    /// At most 20, from any of the agent's windows.
    pub mine: Vec<Claim>,
    /// At most 20.
    pub others: Vec<Claim>,
    /// Ready tasks in the agent's lanes, counted up to 100.
    pub ready: u32,
    /// Those that wait for a review by its lanes.
    pub reviews: u32,
}

impl From<Task> for Claim {
    fn from(task: Task) -> Self {
        Self {
            holder: task.holder().or(task.claimed_by.as_deref()).unwrap_or_default().to_owned(),
            expires: task.claim_expires.map(|time| time.to_string()),
            lane: task.assignee.unwrap_or_default(),
            id: task.id,
            title: task.title,
            is_withheld: false,
        }
    }
}

impl Tasks {
    /// Leaves out what the agent's grants would not let it find with the other tools.
    pub async fn overview(&self, caller: &Caller) -> Result<Overview, Error> {
        let actor = self.actor(caller);
        let mut overview = match &self.engine {
            Engine::Sqlite(sqlite) => sqlite.read(move |transaction| transaction.overview(&actor)).await?,
            Engine::Hermes(hermes) => hermes.overview(&actor).await?,
        };
        let policy = self.context.policy();
        let may_use = |tool| policy.may_use(&caller.agent, "tasks", tool);
        if !may_use("active") && !may_use("list") {
            overview.others.clear();
        }
        if !may_use("next") && !may_use("list") {
            (overview.ready, overview.reviews) = (0, 0);
        }
        Ok(overview)
    }
}
