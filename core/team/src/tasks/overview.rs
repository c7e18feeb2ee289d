//! What a check-in tells of tasks.

use switchboard_gateway::identity::Caller;
use switchboard_store::rusqlite;

use super::Tasks;
use crate::builtin::Refusal;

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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overview {
    /// At most 20, from any of the agent's windows.
    pub mine: Vec<Claim>,
    /// At most 20.
    pub others: Vec<Claim>,
    /// Ready tasks in the agent's lanes, counted up to 100.
    pub ready: u32,
}

impl Tasks {
    pub async fn overview(&self, caller: &Caller) -> Result<Overview, Refusal> {
        let name = caller.agent.name.clone();
        let read = self.context.store().read(move |db| {
            let mut query = db.prepare_cached(
                "SELECT id, title, coalesce(assignee, ''), replace(claim_lock, 'switchboard/', ''),
                        strftime('%Y-%m-%dT%H:%M:%SZ', claim_expires, 'unixepoch')
                 FROM tasks WHERE claim_expires > unixepoch() LIMIT 20",
            )?;
            let claims = query.query_map([], |row| {
                let (id, title, lane, holder, expires) = row.try_into()?;
                Ok(Claim { id, title, lane, holder, expires })
            })?;
            let claims = claims.collect::<rusqlite::Result<Vec<_>>>()?;
            let (mine, others) = claims.into_iter().partition(|claim| claim.holder == name);
            let ready = "SELECT count(*) FROM (SELECT 1 FROM tasks WHERE status = 'ready' LIMIT 100)";
            Ok(Overview { mine, others, ready: db.query_row(ready, [], |row| row.get(0))? })
        });
        read.await
    }
}
