//! The grid of agents and tools, and changes to one cell of it.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexMap;
use serde_json::Value;
use switchboard_config::{access, edit, grants::ToolRef};
use switchboard_model::{
    Error,
    catalog::Catalog,
    connector::Connector,
    identity::Agent,
    policy::{Policy, ToolAccess},
};
use switchboard_process::text::clip;
use switchboard_proto::v1::{
    AccessGrid, AccessRequest, AgentColumn, ConnectorRows, SetAccessRequest, SetAccessResponse, ToolRow,
    agent_column::State,
    tool_row::{Access, Presence},
};

use crate::{
    agents::copies_left_out,
    blocking,
    core::Core,
    error::{not_found, refused},
};

const DESCRIPTION_CHARS: usize = 300;

/// A name in a rule counts as a tool only while the server's own are not known.
fn counted(tools: &[ToolRow]) -> impl Iterator<Item = &ToolRow> {
    let is_seen = |tool: &ToolRow| tool.presence() != Presence::Unseen;
    let are_known = tools.iter().any(is_seen);
    tools.iter().filter(move |tool| !are_known || is_seen(tool))
}

/// What the cells are worked out from.
struct Rules {
    policy: Arc<Policy>,
    /// Those that are revoked too. One whose entry has a mistake has nothing.
    agents: Vec<Agent>,
    /// Agent, connector and tool of each standing approval that holds for any arguments.
    lifted: HashSet<[String; 3]>,
}

impl Rules {
    fn access(&self, agent: &Agent, connector: &str, tool: &str) -> Access {
        match self.policy.tool_access(agent, connector, tool) {
            ToolAccess::NotGranted => Access::None,
            ToolAccess::Denied => Access::Deny,
            ToolAccess::Delegated => Access::Loan,
            ToolAccess::Ask if self.lifted.contains(&[&agent.name, connector, tool].map(str::to_owned)) => {
                Access::Standing
            }
            ToolAccess::Ask => Access::Ask,
            ToolAccess::Rule => Access::Rule,
            ToolAccess::Allow => Access::Allow,
        }
    }

    fn usable(&self, agent: &Agent, connector: &str, tools: &[ToolRow]) -> u32 {
        counted(tools).filter(|tool| self.policy.may_use(agent, connector, &tool.name)).count() as u32
    }
}

impl Core {
    fn rules(&self) -> Rules {
        let (policy, entries) = (self.gateway.policy(), self.loaded.lock().agents.entries.clone());
        let standing =
            self.gateway.approvals.standing.list(&policy).into_iter().filter(|it| it.when.is_empty());
        Rules {
            agents: entries
                .into_iter()
                .map(|(name, entry)| Agent::new(name, entry.unwrap_or_default()))
                .collect(),
            lifted: standing.map(|it| [it.agent, it.connector, it.tool]).collect(),
            policy,
        }
    }

    /// Without their `access`. Each isolated process has a list of its own.
    fn tool_rows(&self, rules: &Rules, name: &str, connector: &dyn Connector) -> Vec<ToolRow> {
        let mut rows = IndexMap::new();
        let mut add = |tool: &str, description: &str, presence: Presence| {
            let row = || ToolRow {
                name: tool.to_owned(),
                description: clip(description, DESCRIPTION_CHARS).into(),
                presence: presence.into(),
                access: Vec::new(),
            };
            rows.entry(tool.to_owned()).or_insert_with(row);
        };
        let server = self.loaded.lock().servers.get(name).cloned();
        let with_held: Vec<Arc<Catalog>> =
            server.map(|server| server.unreviewed_catalogs()).unwrap_or_default();
        for (catalogs, presence) in [(connector.catalogs(), Presence::Listed), (with_held, Presence::Held)] {
            catalogs
                .iter()
                .flat_map(|catalog| &catalog.tools)
                .for_each(|tool| add(&tool.name, &tool.description(), presence));
        }
        let lists = rules
            .agents
            .iter()
            .flat_map(|agent| agent.settings.grants.entries().chain(agent.settings.deny.entries()));
        for (_, tools) in lists.filter(|(named, _)| *named == name) {
            let named = tools
                .as_array()
                .map_or(std::slice::from_ref(&tools), Vec::as_slice)
                .iter()
                .filter_map(Value::as_str);
            named
                .filter(|tool| !tool.contains('*') && !tool.starts_with('@'))
                .for_each(|tool| add(tool, "", Presence::Unseen));
        }
        rows.into_values().collect()
    }

    fn agent_columns(&self) -> Vec<AgentColumn> {
        let entries = self.loaded.lock().agents.entries.clone();
        let columns = entries.into_iter().map(|(name, entry)| {
            let state = match &entry {
                Err(_) => State::Broken,
                Ok(agent) if !agent.enabled => State::Revoked,
                Ok(agent) if agent.has_expired() => State::Expired,
                Ok(_) => State::Active,
            };
            let guard = entry.as_ref().is_ok_and(|agent| agent.guard);
            AgentColumn {
                name,
                state: state.into(),
                guard,
                problem: entry.err().map(|problem| problem.to_string()),
            }
        });
        columns.collect()
    }

    /// Its cost grows with agents times tools.
    pub async fn access_grid(self: Arc<Self>, request: AccessRequest) -> AccessGrid {
        let (agents, rules) = {
            let _configuring = self.configuring.lock().await;
            (self.agent_columns(), self.rules())
        };
        blocking(move || {
            let paging = request.paging.unwrap_or_default();
            let (words, mut connectors, mut wanted) = (paging.search(), Vec::new(), Vec::new());
            for (name, connector) in self.services().connectors.all().iter() {
                let tools = self.tool_rows(&rules, name, &**connector);
                connectors.push(ConnectorRows {
                    name: name.clone(),
                    builtin: connector.is_built_in(),
                    total: counted(&tools).count() as u32,
                    usable: rules.agents.iter().map(|agent| rules.usable(agent, name, &tools)).collect(),
                    has_all: rules.agents.iter().map(|agent| Policy::is_unrestricted(agent, name)).collect(),
                    tools: Vec::new(),
                });
                if *name == request.connector || request.connector.is_empty() && !words.is_empty() {
                    let found = tools
                        .into_iter()
                        .filter(|tool| words.are_in(&[&format!("{name}/{}", tool.name), &tool.description]));
                    wanted.extend(found.map(|tool| (connectors.len() - 1, tool)));
                }
            }
            let (page, total) = paging.take(wanted);
            for (index, mut tool) in page {
                tool.access = rules
                    .agents
                    .iter()
                    .map(|agent| rules.access(agent, &connectors[index].name, &tool.name).into())
                    .collect();
                connectors[index].tools.push(tool);
            }
            AccessGrid { agents, connectors, total }
        })
        .await
    }

    pub async fn set_access(&self, request: SetAccessRequest) -> Result<SetAccessResponse, Error> {
        let SetAccessRequest { agent: name, connector, tool, allow, seen } = request;
        let _configuring = self.configuring.lock().await;
        let (server, rules) = (self.services().connectors.get(&connector).map_err(refused)?, self.rules());
        let file = self.read_agents().await.map_err(refused)?;
        let entry =
            file.entries.get(&name).ok_or_else(|| not_found("no such agent. See `sb agent list`."))?;
        let (agent, rows) = (entry.as_ref().map_err(refused)?, self.tool_rows(&rules, &connector, &*server));
        let now = rules.agents.iter().find(|agent| agent.name == name).map(|agent| match &tool {
            Some(tool) => rules.access(agent, &connector, tool).to_string(),
            None => rules.usable(agent, &connector, &rows).to_string(),
        });
        if seen.is_some() && seen != now {
            return Err(refused(format!(
                "what {name} has of {connector} has changed since you saw it, so nothing was done"
            )));
        }
        let edits = {
            let tests: Vec<_> = rows.iter().map(|row| || server.hints(&row.name).is_read_only).collect();
            let known: Vec<_> = rows
                .iter()
                .zip(&tests)
                .map(|(row, is_read_only)| ToolRef { name: &row.name, is_read_only })
                .collect();
            match &tool {
                Some(tool) => rules.policy.with_tool(&connector, tool, |tool| {
                    access::edits(&name, agent, &connector, Some(tool), allow, &known)
                }),
                None => access::edits(&name, agent, &connector, None, allow, &[]),
            }
        };
        let (edits, path) = (edits.map_err(refused)?, self.layout.agents_file());
        blocking(move || edit::edit_file(&path, &edits)).await.map_err(refused)?;
        let edited = self.read_agents().await.map_err(refused)?;
        let copies = copies_left_out(&edited, &name);
        self.apply_agents(Ok(edited)).await;
        if allow {
            let opens_later_tools = tool.is_some()
                && agent.deny.covers_all_of(&connector)
                && agent.grants.covers_all_of(&connector);
            let warning = format!(
                "the others are now denied by name, so a pattern in its grants gives {name} any tool that {connector} gains."
            );
            return Ok(SetAccessResponse { warning: opens_later_tools.then_some(warning).or(copies) });
        }
        for grant in self.team.agents.list_grants(name).await? {
            let is_named =
                grant.connector == connector && tool.as_ref().is_none_or(|tool| *tool == grant.tool);
            if is_named && grant.live {
                self.team.agents.revoke_grant(grant.grant_id).await?;
            }
        }
        Ok(SetAccessResponse { warning: copies })
    }
}
