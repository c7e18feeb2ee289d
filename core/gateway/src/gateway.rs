//! What the pipeline's stages keep between calls.

use std::{sync::Arc, time::Duration};

use switchboard_audit::{Audit, notices::Notices};
use switchboard_model::{Services, identity::AgentRegistry, policy::Policy, throttle::Throttle};

use crate::{
    accounts::Accounts,
    approvals::{Approvals, Standing},
    capture::Captures,
    rates::Rates,
    shape::Shaper,
};

/// Failed authentications that one source may have in a minute.
const GUESSES_PER_MINUTE: u32 = 60;

pub struct Gateway {
    pub services: Services,
    pub audit: Audit,
    pub accounts: Accounts,
    pub approvals: Arc<Approvals>,
    pub captures: Captures,
    pub shaper: Arc<Shaper>,
    pub(crate) rates: Rates,
    pub(crate) guesses: Throttle,
}

impl Gateway {
    pub async fn load(
        services: Services,
        audit: Audit,
        notices: Notices,
    ) -> Result<Arc<Self>, switchboard_store::Error> {
        let approvals = Arc::new(Approvals::new(notices, Standing::load(&services.store).await?));
        let observer = approvals.clone();
        services.access.on_change(move |policy| observer.withdraw_unauthorized(policy));
        Ok(Arc::new(Self {
            shaper: Arc::new(Shaper::new(services.clone())),
            accounts: Accounts::default(),
            captures: Captures::default(),
            rates: Rates::default(),
            guesses: Throttle::new(GUESSES_PER_MINUTE, Duration::from_secs(60)),
            services,
            audit,
            approvals,
        }))
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.services.policy()
    }

    /// Also forgets what is kept for agents that are gone: a later agent of the same name is another.
    pub fn set_agents(&self, registry: AgentRegistry) {
        self.services.access.set_agents(registry);
        self.forget_absent_agents();
    }

    pub fn forget_absent_agents(&self) {
        let policy = self.policy();
        let is_known = |agent: &str| policy.registry.caller_named(agent).is_some();
        self.services.connectors.all().values().for_each(|connector| connector.retain_agents(&is_known));
        self.services.sessions.retain_agents(&is_known);
        self.services.marks.retain_runs(&is_known);
        self.shaper.retain_agents(&is_known);
        self.approvals.retain_agents(&is_known);
        self.rates.retain_agents(&is_known);
        self.accounts.retain_agents(&is_known);
    }

    /// Forgets what has expired. For a timer.
    pub fn sweep(&self) {
        self.services.sessions.sweep();
        self.services.marks.sweep();
        self.shaper.sweep();
        self.captures.sweep();
        self.approvals.sweep(&self.policy());
        self.audit.sweep();
    }
}
