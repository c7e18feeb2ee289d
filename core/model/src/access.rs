//! The policy that is in force, and what follows when it changes.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::RwLock;

use crate::{
    changes::Changes,
    connectors::Connectors,
    identity::{AccessToken, Agent, AgentRegistry},
    in_flight::InFlight,
    policy::{DelegatedGrant, Policy},
};

const EXPIRY_CHECK: Duration = Duration::from_secs(60);

type Observer = Box<dyn Fn(&Policy) + Send + Sync>;

/// Every change is in force on return, also for calls and streams that are already open.
pub struct Access {
    pub in_flight: InFlight,
    policy: RwLock<Arc<Policy>>,
    observers: RwLock<Vec<Observer>>,
    changes: Changes,
}

impl Access {
    pub(crate) fn new(changes: Changes, connectors: Arc<Connectors>) -> Self {
        Self {
            in_flight: InFlight::default(),
            policy: RwLock::new(Arc::new(Policy::new(connectors))),
            observers: RwLock::default(),
            changes,
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.read().clone()
    }

    /// `observer` runs whenever somebody may have lost access, before the change returns.
    pub fn on_change(&self, observer: impl Fn(&Policy) + Send + Sync + 'static) {
        self.observers.write().push(Box::new(observer));
    }

    pub fn set_agents(&self, registry: AgentRegistry) {
        self.change_policy(|policy| policy.registry = Arc::new(registry.succeeding(&policy.registry)));
    }

    pub fn add_lane_key(&self, digest: [u8; 32], agent: Arc<Agent>) {
        self.change_policy(|policy| _ = Arc::make_mut(&mut policy.registry).lane_keys.insert(digest, agent));
    }

    /// It stays if it has been added again since.
    pub fn end_lane_key(&self, digest: [u8; 32], agent: &Arc<Agent>) {
        self.change_policy(|policy| {
            let keys = &mut Arc::make_mut(&mut policy.registry).lane_keys;
            keys.retain(|known, holder| *known != digest || !Arc::ptr_eq(holder, agent));
        });
    }

    /// Replaces them all.
    pub fn set_delegated_grants(&self, grants: Vec<DelegatedGrant>) {
        self.change_policy(|policy| policy.set_delegated_grants(grants));
    }

    pub fn change_access_tokens(&self, added: Vec<([u8; 32], AccessToken)>, removed: &[[u8; 32]]) {
        let policy = self.policy();
        let mut tokens = policy.registry.access_tokens.write();
        tokens.extend(added);
        let gone = removed.iter().filter_map(|digest| tokens.remove(digest)).count();
        drop(tokens);
        if gone > 0 {
            self.enforce(&policy);
        }
    }

    fn change_policy(&self, change: impl FnOnce(&mut Policy)) {
        change(Arc::make_mut(&mut self.policy.write()));
        self.enforce(&self.policy());
        self.changes.lists_may_differ();
    }

    fn enforce(&self, policy: &Policy) {
        self.in_flight.reauthorize(policy);
        self.observers.read().iter().for_each(|observer| observer(policy));
    }

    /// Ends each agent's open calls and streams when it expires.
    pub async fn watch_expiries(&self) -> ! {
        let mut changes = self.changes.watch_lists();
        loop {
            let now = Timestamp::now();
            let expiries = self
                .policy()
                .registry
                .agents()
                .filter_map(|agent| agent.settings.expires)
                .collect::<Vec<_>>();
            let next = expiries.into_iter().filter(|expires| *expires > now).min();
            // A timer stands still while the machine sleeps, so none is set for long.
            let wait =
                next.map_or(Duration::MAX, |next| next.duration_since(now).unsigned_abs().min(EXPIRY_CHECK));
            let _ = tokio::time::timeout(wait, changes.changed()).await;
            if next.is_some_and(|next| next <= Timestamp::now()) {
                self.change_policy(|_| {});
            }
        }
    }

    /// Ends the streams whose access tokens have expired, and says when the next token will.
    pub fn end_expired_streams(&self) -> Option<Timestamp> {
        let (policy, now) = (self.policy(), Timestamp::now());
        self.in_flight.reauthorize(&policy);
        let tokens = policy.registry.access_tokens.read();
        tokens.values().map(|token| token.expires).filter(|expires| *expires > now).min()
    }
}
