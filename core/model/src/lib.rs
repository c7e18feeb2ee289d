//! The words that the core thinks in. A [`Caller`](identity::Caller) makes a [`Call`](call::Call), the
//! [`Policy`](policy::Policy) turns it into a [`Permit`](policy::Permit), and a
//! [`Connector`](connector::Connector) takes the permit. Whatever goes wrong is an [`Error`].

pub mod access;
pub mod call;
pub mod catalog;
pub mod changes;
pub mod connector;
pub mod connectors;
pub mod delivery;
pub mod destinations;
mod error;
pub mod events;
pub mod identity;
pub mod in_flight;
pub mod inbox;
pub mod instance_key;
pub mod marks;
pub mod mcp;
pub mod policy;

pub mod sessions;
pub mod throttle;
pub mod time;
pub mod web;
pub mod workspace;

use std::sync::Arc;

pub use error::Error;
pub use switchboard_process::random;
pub use switchboard_proto::ErrorCode;
use switchboard_search::meaning::Meaning;
use switchboard_secrets::Redactor;
use switchboard_store::Store;

/// What the gateway, the connectors, the built-ins and the authorization server share.
#[derive(Clone)]
pub struct Services {
    pub store: Store,
    /// Every credential that the core knows.
    pub redactor: Redactor,
    pub changes: changes::Changes,
    pub access: Arc<access::Access>,
    pub connectors: Arc<connectors::Connectors>,
    pub sessions: Arc<sessions::Sessions>,
    pub marks: Arc<marks::Marks>,
    pub meaning: Meaning,
}

impl Services {
    /// With no agents and no connectors yet.
    pub async fn load(store: Store) -> Result<Self, switchboard_store::Error> {
        let changes = changes::Changes::default();
        let connectors = Arc::new(connectors::Connectors::new(changes.clone()));
        let sessions = Arc::new(sessions::Sessions::load(&store, changes.clone()).await?);
        Ok(Self {
            redactor: Redactor::default(),
            access: Arc::new(access::Access::new(changes.clone(), connectors.clone())),
            marks: Arc::new(marks::Marks::load(&store, sessions.clone()).await?),
            connectors,
            sessions,
            meaning: Meaning::new(store.clone()),
            changes,
            store,
        })
    }

    /// The policy that is in force.
    pub fn policy(&self) -> Arc<policy::Policy> {
        self.access.policy()
    }
}
