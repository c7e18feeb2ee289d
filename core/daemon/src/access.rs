//! The grid of agents and tools, and changes to one cell of it.

use indexmap::IndexMap;
use serde_json::Value;
use switchboard_config::{
    agents::Agent,
    edit::{self, Edit},
    grants::Patterns,
};
use switchboard_model::policy::{Policy, ToolAccess};
use switchboard_process::text::clip;
use switchboard_proto::v1::{AccessGrid, AgentColumn, ConnectorRows, SetAccessRequest, ToolRow};
use tonic::Status;

use crate::{core::Core, reload::blocking};

const DESCRIPTION_CHARS: usize = 300;
const EVERY_TOOL: &str = "*";

impl Core {
    /// Its cost grows with agents times tools.
    pub fn access_grid(&self) -> AccessGrid {
        let (policy, entries) = (self.gateway.policy(), self.loaded.lock().agents.entries.clone());
        let agents = entries.iter().map(|(name, entry)| {
            let state = match entry {
                Err(_) => "broken",
                Ok(agent) if !agent.enabled => "revoked",
                Ok(agent) if agent.has_expired() => "expired",
                Ok(_) => "active",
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

    pub async fn set_access(&self, request: SetAccessRequest) -> Result<(), Status> {
        let refused = |why: &dyn ToString| Status::failed_precondition(clip(&why.to_string(), 1000));
        let _configuring = self.configuring.lock().await;
        self.services().connectors.get(&request.connector).map_err(|error| refused(&error))?;
        let file = self.read_agents().await.map_err(|problem| refused(&problem))?;
        let entry = file.entries.get(&request.agent);
        let entry = entry.ok_or_else(|| Status::not_found("no such agent. See `sb agent list`."))?;
        let agent = entry.as_ref().map_err(|problem| refused(problem))?;
        let (path, edits) = (self.layout.agents_file(), edits(agent, &request).map_err(|why| refused(&why))?);
        blocking(move || edit::edit_file(&path, &edits)).await.map_err(|problem| refused(&problem))?;
        self.apply_agents(Ok(self.read_agents().await.map_err(|problem| refused(&problem))?)).await;
        if request.allow {
            return Ok(());
        }

        let SetAccessRequest { agent, connector, tool, .. } = request;
        for grant in self.team.agents.list_grants(agent).await.map_err(|error| refused(&error))? {
            let is_named =
                grant.connector == connector && tool.as_ref().is_none_or(|tool| *tool == grant.tool);
            if is_named && grant.live {
                self.team.agents.revoke_grant(grant.grant_id).await.map_err(|error| refused(&error))?;
            }
        }
        Ok(())
    }
}

fn access(policy: &Policy, agent: &str, connector: &str, tool: &str) -> &'static str {
    match policy.registry.get(agent).map(|agent| policy.tool_access(agent, connector, tool)) {
        None | Some(ToolAccess::NotGranted) => "none",
        Some(ToolAccess::Denied) => "deny",
        Some(ToolAccess::Delegated) => "loan",
        Some(ToolAccess::Ask) => "ask",
        Some(ToolAccess::Rule) => "rule",
        Some(ToolAccess::Allow) => "allow",
    }
}

/// `grants:` or `deny:`, parted into the entry that names one connector exactly, and the others.
struct List<'a> {
    written: &'a Patterns,
    connector: &'a str,
    tools: Vec<String>,
}

impl<'a> List<'a> {
    fn of(written: &'a Patterns, connector: &'a str) -> Self {
        Self { written, connector, tools: Self::written_tools(written, connector) }
    }

    fn written_tools(written: &Patterns, connector: &str) -> Vec<String> {
        let entry = written.entries().find(|(name, _)| *name == connector);
        match entry.map(|(_, tools)| tools) {
            Some(Value::String(tool)) => vec![tool],
            list => list.and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default(),
        }
    }

    fn add(&mut self, tool: &str) {
        self.tools.retain(|_| tool != EVERY_TOOL);
        self.tools.push(tool.to_owned());
    }

    fn remove(&mut self, tool: &str) {
        self.tools.retain(|listed| listed != tool);
    }

    /// The whole list as it would be saved.
    fn edited(&self) -> Result<Patterns, String> {
        let mut entries: serde_json::Map<_, _> =
            self.written.entries().map(|(connector, tools)| (connector.to_owned(), tools)).collect();
        entries.insert(self.connector.to_owned(), self.tools.clone().into());
        serde_json::from_value(entries.into()).map_err(|error| error.to_string())
    }

    fn edit(self, agent: &str, key: &str) -> Option<Edit> {
        let keys = ["agents", agent, key, self.connector];
        match &self.tools[..] {
            tools if tools == Self::written_tools(self.written, self.connector) => None,
            [] => Some(Edit::remove(&keys)),
            [only] if only == EVERY_TOOL => Some(Edit::set(&keys, EVERY_TOOL)),
            tools => Some(Edit::set(&keys, tools)),
        }
    }
}

/// Changes only the entries that name this very connector, so no other tool's access changes.
/// What a pattern grants is taken away with a deny; what a pattern denies stays denied.
fn edits(agent: &Agent, request: &SetAccessRequest) -> Result<Vec<Edit>, String> {
    let connector = request.connector.as_str();
    // A server chooses its tools' names, and one named `*` must not stand for all.
    if request.tool.as_ref().is_some_and(|tool| tool.is_empty() || tool.contains(['*', ','])) {
        return Err("a name that is empty, or has `*` or `,`, cannot be granted or revoked by itself".into());
    }
    let tool = request.tool.as_deref().unwrap_or(EVERY_TOOL);
    let (mut grants, mut deny) = (List::of(&agent.grants, connector), List::of(&agent.deny, connector));
    if request.allow {
        deny.remove(tool);
        if let Some(pattern) = deny.edited()?.matching(connector, tool) {
            return Err(format!("`deny: {pattern}` beats every grant. Change it in agents.yaml first."));
        } else if !agent.grants.covers(connector, tool) {
            grants.add(tool);
        }
    } else {
        grants.tools.retain(|listed| tool != EVERY_TOOL && listed != tool);
        let left = grants.edited()?;
        let is_left =
            if tool == EVERY_TOOL { left.covers_some_of(connector) } else { left.covers(connector, tool) };
        if is_left && !agent.deny.covers(connector, tool) {
            // Beside the denies that are there, which must outlive this one.
            deny.tools.push(tool.to_owned());
        }
    }
    let edits = [grants.edit(&request.agent, "grants"), deny.edit(&request.agent, "deny")];
    Ok(edits.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use switchboard_config::{agents::Agents, yaml::Document};

    use super::*;

    /// The grants and denies of an agent after these changes to connector `c`; `""` is all of it.
    fn after(entry: &str, changes: &[(&str, bool)]) -> Result<String, String> {
        let (path, mut text) = (Path::new("agents.yaml"), format!("agents:\n  a: {entry}\n"));
        let read = |text: &str| {
            Agents::read(&Document::parse(path, text).unwrap(), "").unwrap().entries["a"].clone().unwrap()
        };
        for &(tool, allow) in changes {
            let tool = (!tool.is_empty()).then(|| tool.to_owned());
            let request = SetAccessRequest { agent: "a".into(), connector: "c".into(), tool, allow };
            text = edit::edit_text(path, &text, &edits(&read(&text), &request)?).unwrap();
        }
        let agent = read(&text);
        Ok(format!("{} / {}", agent.grants.to_words().join(" "), agent.deny.to_words().join(" ")))
    }

    #[test]
    fn a_change_touches_what_it_names_and_no_more() {
        for (entry, changes, expected) in [
            ("{grants: {c: [x]}}", &[("y", true)][..], "c:x,y / "),
            ("{grants: {c: [x, y], d: [x]}}", &[("x", false)], "c:y d:x / "),
            ("{grants: {c: '*'}}", &[("x", false)], "c / c:x"),
            ("{grants: {c: '*'}}", &[("x", false), ("x", true)], "c / "),
            ("{grants: {c: [x]}, deny: {c: [y]}}", &[("", true)], "c / c:y"),
            ("{grants: {c: [x], d: [x]}}", &[("", false)], "d:x / "),
            ("{grants: {'*': '*'}}", &[("", false)], "* / c"),
            ("{grants: {'*': '*'}, deny: {c: [y]}}", &[("", false), ("", true)], "* / c:y"),
        ] {
            assert_eq!(after(entry, changes).as_deref(), Ok(expected), "{entry} {changes:?}");
        }
    }

    #[test]
    fn a_denying_pattern_and_a_name_that_is_a_pattern_are_refused() {
        assert!(after("{deny: {c: [x*]}}", &[("xy", true)]).unwrap_err().contains("deny: c:x*"));
        assert!(after("{deny: {'*': [x]}}", &[("x", true)]).is_err());
        assert!(after("{grants: {c: [x]}}", &[("*", true)]).is_err());
    }
}
