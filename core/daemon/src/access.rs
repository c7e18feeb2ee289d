//! The grid of agents and tools, and changes to one cell of it.

use indexmap::IndexMap;
use switchboard_config::{access, edit};
use switchboard_model::{
    Error,
    policy::{Policy, ToolAccess},
};
use switchboard_process::text::clip;
use switchboard_proto::v1::{
    AccessGrid, AgentColumn, ConnectorRows, SetAccessRequest, ToolRow, agent_column::State, tool_row::Access,
};

use crate::{
    blocking,
    core::Core,
    error::{not_found, refused},
};

const DESCRIPTION_CHARS: usize = 300;

impl Core {
    /// Its cost grows with agents times tools.
    pub fn access_grid(&self) -> AccessGrid {
        let (policy, entries) = (self.gateway.policy(), self.loaded.lock().agents.entries.clone());
        let agents = entries.iter().map(|(name, entry)| {
            let state = match entry {
                Err(_) => State::Broken,
                Ok(agent) if !agent.enabled => State::Revoked,
                Ok(agent) if agent.has_expired() => State::Expired,
                Ok(_) => State::Active,
            };
            let problem = entry.as_ref().err().map(ToString::to_string);
            AgentColumn { name: name.clone(), state: state.into(), problem }
        });
        let connectors = self.services().connectors.all();
        let connectors = connectors.iter().map(|(name, connector)| {
            // Each isolated process has a list of its own.
            let catalogs = connector.catalogs();
            let tools: IndexMap<_, _> = catalogs
                .iter()
                .flat_map(|catalog| catalog.tools.iter())
                .map(|tool| (&tool.name, tool))
                .collect();
            let rows = tools.values().map(|tool| {
                let description = tool.definition.string("description").unwrap_or_default();
                ToolRow {
                    name: tool.name.clone(),
                    description: clip(&description, DESCRIPTION_CHARS).into(),
                    access: entries
                        .keys()
                        .map(|agent| access(&policy, agent, name, &tool.name).into())
                        .collect(),
                }
            });
            let builtin = catalogs.iter().any(|catalog| catalog.is_built_in);
            ConnectorRows { name: name.clone(), builtin, tools: rows.collect() }
        });
        AccessGrid { agents: agents.collect(), connectors: connectors.collect() }
    }

    pub async fn set_access(&self, request: SetAccessRequest) -> Result<(), Error> {
        let SetAccessRequest { agent: name, connector, tool, allow } = request;
        let _configuring = self.configuring.lock().await;
        self.services().connectors.get(&connector).map_err(refused)?;
        let file = self.read_agents().await.map_err(refused)?;
        let entry =
            file.entries.get(&name).ok_or_else(|| not_found("no such agent. See `sb agent list`."))?;
        let agent = entry.as_ref().map_err(refused)?;
        let edits = match &tool {
            Some(tool) => self.gateway.policy().with_tool(&connector, tool, |tool| {
                access::edits(&name, agent, &connector, Some(tool), allow)
            }),
            None => access::edits(&name, agent, &connector, None, allow),
        };
        let edits = edits.map_err(refused)?;
        let path = self.layout.agents_file();
        blocking(move || edit::edit_file(&path, &edits)).await.map_err(refused)?;
        self.apply_agents(Ok(self.read_agents().await.map_err(refused)?)).await;
        if allow {
            return Ok(());
        }

        for grant in self.team.agents.list_grants(name).await? {
            let is_named =
                grant.connector == connector && tool.as_ref().is_none_or(|tool| *tool == grant.tool);
            if is_named && grant.live {
                self.team.agents.revoke_grant(grant.grant_id).await?;
            }
        }
        Ok(())
    }
}

fn access(policy: &Policy, agent: &str, connector: &str, tool: &str) -> Access {
    match policy.registry.get(agent).map(|agent| policy.tool_access(agent, connector, tool)) {
        None | Some(ToolAccess::NotGranted) => Access::None,
        Some(ToolAccess::Denied) => Access::Deny,
        Some(ToolAccess::Delegated) => Access::Loan,
        Some(ToolAccess::Ask) => Access::Ask,
        Some(ToolAccess::Rule) => Access::Rule,
        Some(ToolAccess::Allow) => Access::Allow,
    }
}
