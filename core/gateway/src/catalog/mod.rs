//! What connectors offer, and what of it each agent may see.

pub(crate) mod apps;
mod compact;
mod listing;
mod names;
pub mod ranking;
mod resources;

use std::{sync::Arc, time::Duration};

pub use names::{YIELDING, own_name, resolve_tool, split_name};
pub use resources::{listed_resources, route_resource};
use switchboard_model::{
    Error, ErrorCode, Services,
    catalog::{Catalog, List, Tool},
    connector::Connector,
    identity::{Agent, Caller, Via},
    policy::Policy,
};
use tokio::time::{Instant, timeout_at};

/// How long a list waits for a connector that is starting, once it has another's tools to show.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// A connector that has been starting for this long is not waited for at all.
const SLOW_START: Duration = Duration::from_secs(8);

/// The connectors that one caller reaches, at one moment.
pub struct View {
    pub policy: Arc<Policy>,
    pub agent: Arc<Agent>,
    pub caller: Caller,
    pub catalogs: Vec<Arc<Catalog>>,
    /// In order, these and the last catalogs of failing connectors, which keep their URIs.
    claimants: Vec<Arc<Catalog>>,
    /// The one connector that was asked for; `None` where all are combined.
    pub only: Option<String>,
}

fn reached(
    services: &Services,
    policy: &Policy,
    caller: &Caller,
    only: Option<&str>,
) -> Vec<Arc<dyn Connector>> {
    let connectors = services.connectors.all();
    let reached = connectors.iter().filter(|(name, connector)| {
        only.is_none_or(|only| only == *name)
            && policy.reaches(&caller.agent, name)
            && check_offered(caller, name, &***connector).is_ok()
    });
    reached.map(|(_, connector)| connector.clone()).collect()
}

impl View {
    /// What is known now of one connector, or of all.
    pub fn now(services: &Services, caller: &Caller, only: Option<&str>) -> Self {
        let policy = services.policy();
        let (mut catalogs, mut claimants) = (Vec::new(), Vec::new());
        for connector in reached(services, &policy, caller, only) {
            let catalog = connector.catalog(caller);
            claimants.extend(catalog.clone().or_else(|| connector.last_catalog(caller)));
            catalogs.extend(catalog);
        }
        Self {
            policy,
            agent: caller.agent.clone(),
            caller: caller.clone(),
            catalogs,
            claimants,
            only: only.map(str::to_owned),
        }
    }

    /// As [`Self::now`], after a short wait for connectors that have only just been started for
    /// the first time: some clients list once and never again.
    pub async fn settled(services: &Services, caller: &Caller, only: Option<&str>) -> Self {
        let mut changes = services.changes.watch_lists();
        let soon = Instant::now() + SHORT_WAIT;
        loop {
            let view = Self::now(services, caller, only);
            let reached = reached(services, &view.policy, caller, only);
            let learning =
                reached.iter().filter_map(|connector| SLOW_START.checked_sub(connector.learn(caller)?));
            let Some(timeout) = learning.max() else { return view };
            let has_a_server = view.catalogs.iter().any(|catalog| !catalog.is_built_in);
            let deadline =
                if has_a_server { soon.min(Instant::now() + timeout) } else { Instant::now() + timeout };
            if timeout_at(deadline, changes.changed()).await.is_err() {
                return view;
            }
        }
    }

    /// As [`Self::settled`], with one of the lists brought up to date.
    pub async fn current(
        services: &Services,
        caller: &Caller,
        only: Option<&str>,
        list: List,
    ) -> Result<Self, Error> {
        let settled = Self::settled(services, caller, only).await;
        let connectors: Vec<_> = settled
            .catalogs
            .iter()
            .filter_map(|catalog| services.connectors.get(&catalog.connector).ok())
            .collect();
        futures::future::join_all(connectors.iter().map(|connector| connector.freshen(caller, list))).await;
        // The wait may have seen a grant or the key go.
        let agent =
            caller.renewed(&services.policy().registry).cloned().ok_or_else(Error::unauthenticated)?;
        Ok(Self::now(services, &caller.with_agent(agent), only))
    }

    /// The tools that the agent may use.
    pub fn tools(&self) -> impl Iterator<Item = (&Catalog, &Tool)> {
        let all =
            self.catalogs.iter().flat_map(|catalog| catalog.tools.iter().map(move |tool| (&**catalog, tool)));
        all.filter(|(catalog, tool)| self.policy.may_use(&self.agent, &catalog.connector, &tool.name))
    }

    /// The offers whose resources and prompts the agent may use.
    pub fn unrestricted(&self) -> impl Iterator<Item = &Catalog> + Clone {
        self.catalogs
            .iter()
            .map(|catalog| &**catalog)
            .filter(|catalog| Policy::is_unrestricted(&self.agent, &catalog.connector))
    }
}

/// Whether a granted connector is for this caller, where it works and the way it has come in.
pub fn check_offered(caller: &Caller, name: &str, connector: &dyn Connector) -> Result<(), Error> {
    let is_combined = caller.origin.endpoint.is_none() && matches!(caller.origin.via, Via::Stdio | Via::Mcp);
    // Under another name, its tools would get past the client's own rules.
    let has_entry = (is_combined && caller.agent.has_entry_for(name))
        .then_some("has an entry of its own in this client; call its tools there");
    let why = has_entry.or_else(|| connector.withheld_from(caller));
    why.map_or(Ok(()), |why| Err(Error::new(ErrorCode::NotOffered, format_args!("connector {name} {why}"))))
}
