//! From one combined entry that replaced a client's servers, to an entry for each.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexSet;
use serde_json::Value;
use switchboard_proto::{admin::AdminApi, v1::AgentInfo};

use super::{
    changes::Changes,
    record::{Moved, Record},
};
use crate::{
    client::{ENTRY, Entry},
    files::{Document, Folders, git, read_text},
    import::{Outcome, Plan, WORKSPACE, plan},
};

/// Where clients keep rules that name tools, in their own folder or a project's.
const RULE_FILES: [&str; 6] = [
    "settings.json",
    "config.toml",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".gemini/settings.json",
    ".codex/config.toml",
];
const RULE_FOLDERS: [&str; 4] = ["agents", "policies", ".claude/agents", ".gemini/policies"];

pub struct Conversion {
    /// The connectors that the agent was granted in place of its entries.
    pub granted: IndexSet<String>,
    /// Those entries, each with its connector.
    pub moved: Vec<Moved>,
    agents: Vec<AgentInfo>,
}

impl Conversion {
    /// Lets the entries that are no longer on disk adopt one of the agent's connectors.
    pub async fn of(
        core: &AdminApi,
        entries: &mut [Entry],
        connectors: &[String],
        folders: &Folders,
    ) -> Result<Self> {
        let mut recovered = Vec::new();
        for entry in entries {
            if entry.find_in(&Document::read(&entry.file)?.root).is_none() {
                entry.adoptable = connectors.to_vec();
                recovered.push(Entry { left: None, ..entry.clone() });
            }
        }
        let agents = core.agents().await?;
        let mut conversion = Self { granted: IndexSet::new(), moved: Vec::new(), agents };
        for (entry, outcome) in Plan::make(core, &recovered, folders, true).await?.entries {
            let Outcome::Connector(placement, translation) = outcome else { continue };
            conversion.moved.push(Moved::of(&entry, &placement.name, translation.secrets_in(&placement)));
            conversion.granted.extend(placement.superseded);
            conversion.granted.extend((!placement.is_new).then_some(placement.name));
        }
        Ok(conversion)
    }

    /// Names the other agents that have a connector everywhere now, and will have it only in a project.
    pub fn losses(&self, own_agent: &str, plan: &Plan, folders: &Folders) -> IndexSet<String> {
        let loss = |(_, outcome): &(Entry, Outcome)| {
            let Outcome::Connector(placement, _) = outcome else { return None };
            let (name, definition) = (&placement.name, plan::definition(placement));
            let projects = definition["projects"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let projects: Vec<String> = projects.map(|project| folders.show(project.as_ref())).collect();
            let needs_project = !projects.is_empty()
                || definition["isolate"] == "workspace" && definition["needs_workspace"] != false
                || placement.definition_json.contains(WORKSPACE);
            let others = self.agents.iter().filter(|it| it.name != own_agent && it.connectors.contains(name));
            let others: Vec<&str> = others.map(|agent| agent.name.as_str()).collect();
            let scope = if projects.is_empty() { "a project".into() } else { projects.join(", ") };
            (placement.is_changed && self.granted.contains(name) && needs_project && !others.is_empty()).then(|| {
                format!(
                    "{name} is also granted to {}, and will be offered only in {scope}. A caller over HTTP keeps it by adding `?project=NAME` to its address; `sb projects` has the names.",
                    others.join(", ")
                )
            })
        };
        plan.entries.iter().filter_map(loss).collect()
    }

    /// What the user should know before agreeing.
    pub fn warnings(
        &self,
        record: &Record,
        changes: &Changes,
        workspaces: &[PathBuf],
        folders: &Folders,
    ) -> Vec<String> {
        let edited: IndexSet<&PathBuf> = record.steps.iter().map(|step| &step.file).collect();
        let committed = edited.into_iter().filter(|file| git::is_committed(file, folders)).map(|file| {
            format!(
                "{} was committed as the earlier move left it, so it stays. Any server that it lost still comes through `{ENTRY}`.",
                folders.show(file)
            )
        });
        let own = changes.client.folder(folders);
        let rule_files: IndexSet<PathBuf> =
            [&own].into_iter().chain(workspaces).flat_map(|it| rule_files(it)).collect();
        let with_rules = rule_files.into_iter().filter_map(|file| {
            let text = read_text(&file).ok()??;
            let is_named = |connector: &&String| {
                let leads = [&format!("{ENTRY}_"), &format!("{ENTRY}__"), "*_", "*__", "tools.", "\"", "'"];
 leads.iter().any(|lead| text.contains(&format!("{lead}{connector}__")))
            };
            let connector = self.granted.iter().find(is_named).filter(|_| text.contains(ENTRY))?;
            Some(format!(
                "{} may have rules for {connector}__TOOL of the server `{ENTRY}`. They stop applying: name the tool's own server again.",
                folders.show(&file)
            ))
        });
        committed.chain(with_rules).collect()
    }
}

fn rule_files(folder: &Path) -> Vec<PathBuf> {
    let listed = RULE_FOLDERS.iter().filter_map(|name| std::fs::read_dir(folder.join(name)).ok()).flatten();
    RULE_FILES.iter().map(|name| folder.join(name)).chain(listed.flatten().map(|file| file.path())).collect()
}
