//! Signing in to remote servers, and keeping those sign-ins alive.

mod attempt;
mod client;
mod discovery;
mod grant;
mod login;
mod storage;

use std::{collections::HashMap, sync::Arc};

pub use attempt::{LoginError, SignInLink};
pub(super) use grant::Grant;
pub use login::Login;
use parking_lot::Mutex;
use switchboard_audit::notices::Notices;
use switchboard_model::Services;
use switchboard_store::Error;

/// Each connector's sign-in. They outlive reloads, so that a token is never refreshed twice at once.
#[derive(Clone)]
pub struct Logins {
    services: Services,
    notices: Notices,
    by_connector: Arc<Mutex<HashMap<String, Arc<Login>>>>,
}

impl Logins {
    pub async fn load(services: &Services, notices: &Notices) -> Result<Self, Error> {
        let stored = storage::load::<Grant>(&services.store, storage::GRANTS).await?.into_iter();
        let logins =
            stored.map(|(name, grant)| (name.clone(), Login::new(&name, services, notices, Some(grant))));
        Ok(Self {
            services: services.clone(),
            notices: notices.clone(),
            by_connector: Arc::new(Mutex::new(logins.collect())),
        })
    }

    /// The sign-in of a connector that exists, which may be an empty one.
    pub fn of(&self, connector: &str) -> Arc<Login> {
        let empty = || Login::new(connector, &self.services, &self.notices, None);
        self.by_connector.lock().entry(connector.to_owned()).or_insert_with(empty).clone()
    }

    pub fn find(&self, connector: &str) -> Option<Arc<Login>> {
        self.by_connector.lock().get(connector).cloned()
    }
}
