//! An agent's whole tool list: the connectors' tools, then our own.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use bytes::Bytes;
use switchboard_audit::usage::Tally;
use switchboard_config::agents::{self, ToolListing};
use switchboard_model::{
    Services,
    catalog::{EntryForm, Naming},
    identity::{Agent, Caller, Credential, Origin, Via},
};
use switchboard_proto::{
    json::{self, Object},
    v1::{AgentUsage, ListWeight},
};

use crate::{
    catalog::{View, apps},
    own,
};

/// The entries of `tools/list`.
pub fn tool_entries(services: &Services, view: &View, is_stateless: bool) -> Vec<Bytes> {
    let with_apps = view.combined_apps();
    let visibility = |connector: &str| {
        (!with_apps.is_empty() && !with_apps.contains(connector)).then_some(apps::FOR_MODELS)
    };
    let theirs = view.listed_tools().map(|(catalog, tool)| {
        // A tool that is for apps alone must not become the model's.
        let visibility = visibility(&catalog.connector).filter(|_| tool.app.is_for_models);
        view.entry(catalog, tool, EntryForm { visibility, ..view.form(catalog, tool, is_stateless) })
    });
    let for_apps = view.app_tools().into_iter().map(|(catalog, tool)| {
        let (naming, visibility) = (Naming::Real, Some(apps::FOR_APPS));
        view.entry(catalog, tool, EntryForm { naming, visibility, ..view.form(catalog, tool, is_stateless) })
    });
    let ours = own::definitions(services, view, view.only.as_deref()).into_iter();
    let ours = ours.map(|entry| apps::with_visibility(entry, visibility("")).to_bytes());
    theirs.chain(for_apps).chain(ours).collect()
}

/// Feeds `hasher` whatever [`tool_entries`] depends on, without making them.
pub fn hash_tool_entries(services: &Services, view: &View, hasher: &mut impl Hasher) {
    view.listed_tools()
        .chain(view.app_tools())
        .for_each(|(catalog, tool)| (&catalog.connector, tool.digest).hash(hasher));
    view.agent.settings.compact.hash(hasher);
    json::array(own::definitions(services, view, view.only.as_deref()).iter().map(Object::to_bytes))
        .hash(hasher);
}

/// A row for each agent that has called or is enabled, or for `only` that one, with what its list
/// weighs. Its cost grows with the lists.
pub fn usage(services: &Services, tally: Tally, only: Option<&str>) -> Vec<AgentUsage> {
    let registry = services.policy().registry.clone();
    let enabled = registry.agents().map(|agent| agent.name.clone());
    let mut rows = tally.rows(enabled.filter(|name| only.is_none_or(|only| only == name)));
    for row in &mut rows {
        let agent = registry.get(&row.agent).filter(|agent| !agent.is_operator);
        row.list = agent.map(|agent| weigh(services, agent.clone()));
        row.full_list = agent.map(|agent| weigh(services, without_savings(agent)));
    }
    rows
}

fn weigh(services: &Services, agent: Arc<Agent>) -> ListWeight {
    let view = View::now(services, &Caller::new(agent, Credential::Operator, Origin::local(Via::Mcp)), None);
    let entries = tool_entries(services, &view, true);
    ListWeight { tools: entries.len() as u64, bytes: json::array(entries).len() as u64 }
}

fn without_savings(agent: &Agent) -> Arc<Agent> {
    let settings = agents::Agent {
        compact: false,
        max_result_kb: 0.0,
        tools: ToolListing::All,
        ..agent.settings.clone()
    };
    Arc::new(Agent::new(&agent.name, settings))
}
