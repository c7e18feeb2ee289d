use std::sync::Arc;

use switchboard_config::{agents::Agents, env::Env};
use switchboard_gateway::Gateway;

pub struct Authority;

impl Authority {
    pub async fn start(
        _gateway: Arc<Gateway>,
        _env: tokio::sync::watch::Receiver<Env>,
        _is_brief: bool,
    ) -> Result<Arc<Self>, switchboard_store::Error> {
        Ok(Arc::new(Self))
    }

    /// Called once `after` is in force; at the first load, `before` is empty. Returns how many tokens that revoked.
    pub async fn agents_changed(&self, _before: &Agents, _after: &Agents) -> u32 {
        0
    }
}
