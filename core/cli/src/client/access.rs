//! A client's agent: it may use the team's tools and what the client could, and no more.

use std::path::Path;

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Value, json};
use switchboard_proto::{
    home::Sockets,
    v1::{AgentInfo, ChangeAgentRequest, Empty, GrantList, Setting, change_agent_request::Change},
};

use super::{Client, Document, Folders, document::write_text, record::Record};
use crate::{core::Core, import::scan::Entry, output};

#[derive(Serialize)]
pub struct Access {
    pub name: String,
    pub new: bool,
    pub lane: &'static str,
    /// `None` if that is its name, or another agent's.
    pub alias: Option<&'static str>,
    /// What this run adds, by connector.
    grants: IndexMap<String, Vec<String>>,
    deny: IndexMap<String, IndexSet<String>>,
    #[serde(skip)]
    existing: AgentInfo,
}

impl Access {
    /// The agent that an earlier run made, or a new one. Anyone else's is never taken over.
    pub async fn choose(core: &Core, client: Client, asked: Option<String>, record: &Record) -> Result<Self> {
        let (title, undo) = (client.title(), format!("Run `sb client remove {}` first", client.name()));
        if let Some((made, socket)) = &record.agent {
            let there = socket.display();
            ensure!(*socket == Sockets::locate()?.admin, "{title} uses the Switchboard at {there}. {undo}.");
            ensure!(asked.as_ref().is_none_or(|asked| asked == made), "{title} is the agent {made}. {undo}.");
        }
        let made = record.agent.clone().map(|(made, _)| made);
        let name = made.or(asked).unwrap_or_else(|| client.name().to_owned());
        let agents = core.admin().list_agents(Empty {}).await?.into_inner().agents;
        let named = |name: &str| agents.iter().find(|agent| agent.name == name).cloned();
        let (existing, lane) = (named(&name), client.short_name());
        ensure!(
            existing.is_none() || record.agent.is_some(),
            "an agent named {name} exists, and its key is not known here. Choose another name with --agent."
        );
        Ok(Self {
            alias: (name != lane && named(lane).is_none()).then_some(lane),
            new: existing.is_none(),
            existing: existing.unwrap_or_default(),
            grants: IndexMap::new(),
            deny: IndexMap::new(),
            name,
            lane,
        })
    }

    /// `None` is every tool. Lists are united, and beat that. A grant that the operator may have edited stands.
    pub fn grant(&mut self, connector: &str, tools: Option<Vec<String>>) {
        if !self.existing.connectors.iter().any(|reached| reached == connector) {
            let granted = self.grants.entry(connector.to_owned()).or_insert_with(|| vec!["*".into()]);
            if let Some(tools) = tools {
                *granted = granted
                    .drain(..)
                    .filter(|tool| tool != "*")
                    .chain(tools)
                    .collect::<IndexSet<_>>()
                    .into_iter()
                    .collect();
            }
        }
    }

    pub fn deny(&mut self, connector: &str, tools: Vec<String>) {
        let earlier = self.existing.deny.iter().map(|word| word.split_once(':').unwrap_or((word, "*")));
        let earlier =
            earlier.filter(|(denied, _)| *denied == connector).flat_map(|(_, tools)| tools.split(','));
        if !tools.is_empty() {
            self.deny
                .entry(connector.to_owned())
                .or_default()
                .extend(earlier.map(str::to_owned).chain(tools));
        }
    }

    /// Each entry of `grants:` and `deny:` that is to be written.
    fn rules(&self) -> impl Iterator<Item = (&'static str, &String, Vec<&str>)> {
        let grants = self
            .grants
            .iter()
            .map(|(name, tools)| ("grants", name, tools.iter().map(String::as_str).collect()));
        grants.chain(
            self.deny.iter().map(|(name, tools)| ("deny", name, tools.iter().map(String::as_str).collect())),
        )
    }

    pub fn print(&self) {
        match (self.new, self.alias) {
            (true, Some(alias)) => {
                say!("+ agent {}, in the lane {}, with the alias {alias}", self.name, self.lane)
            }
            (true, None) => say!("+ agent {}, in the lane {}", self.name, self.lane),
            (false, _) => say!("= agent {}", self.name),
        }
        for (kind, label) in [("grants", "granted"), ("deny", "denied")] {
            let rules = self.rules().filter(|rule| rule.0 == kind);
            let words =
                rules.map(
                    |(_, name, tools)| {
                        if tools == ["*"] { name.clone() } else { format!("{name}:{}", tools.join(",")) }
                    },
                );
            let words: Vec<String> = words.collect();
            if !words.is_empty() {
                say!("    {label} {}", words.join(" "));
            }
        }
    }

    /// Makes or changes the agent, and leaves a key that works in the record's folder.
    pub async fn save(&self, core: &Core, record: &mut Record) -> Result<()> {
        let setting = |keys: &[&str], value: Value| Setting {
            patterns: Vec::new(),
            keys: keys.iter().map(|key| (*key).to_owned()).collect(),
            json: value.to_string(),
        };
        let as_written = |tools: Vec<&str>| if tools == ["*"] { json!("*") } else { json!(tools) };
        let mut settings: Vec<_> =
            self.rules().map(|(kind, name, tools)| setting(&[kind, name], as_written(tools))).collect();
        let change = if self.new {
            settings.push(setting(&["lanes"], json!([self.lane])));
            settings.extend(self.alias.map(|alias| setting(&["aliases"], json!([alias]))));
            Change::Add(GrantList::default())
        } else if record.key_file().exists() {
            Change::Set(Empty {})
        } else {
            Change::Rotate(Empty {})
        };
        // Before the agent is made, this shows that its key will have somewhere to go.
        record.save()?;
        let request = ChangeAgentRequest { name: self.name.clone(), change: Some(change), settings };
        let response = core.admin().change_agent(request).await?.into_inner();
        response.warnings.iter().for_each(|warning| output::warn(warning));
        record.agent = Some((self.name.clone(), Sockets::locate()?.admin));
        record.save()?;
        response.key.map_or(Ok(()), |key| write_text(&record.key_file(), &format!("{key}\n")))
    }
}

/// The tools of this server in Claude Code's `permissions.deny`. Those rules name the server, and would stop matching.
pub fn refused_tools(entry: &Entry, folders: &Folders) -> Result<Vec<String>> {
    if entry.client != Some(Client::ClaudeCode) {
        return Ok(Vec::new());
    }
    // The grant holds in every project, so a server that all of them have takes the rules of each.
    let known = Document::read(&entry.file)?.root;
    let known = known["projects"].as_object().into_iter().flat_map(|projects| projects.keys()).map(Path::new);
    let projects: Vec<&Path> = match &entry.project {
        Some(project) => vec![project],
        None => known.chain([folders.current.as_path()]).collect(),
    };
    let in_project = |project: &&Path| {
        ["settings.json", "settings.local.json"].map(|file| project.join(".claude").join(file))
    };
    let own = Client::ClaudeCode.folder(folders).join("settings.json");
    let files = [own].into_iter().chain(projects.iter().flat_map(in_project));
    let server =
        format!("mcp__{}", entry.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"));
    let tool = |rule: &Value| match rule.as_str()?.strip_prefix(&server)? {
        "" => Some("*".to_owned()),
        rest => rest.strip_prefix("__").map(str::to_owned),
    };
    let mut tools = Vec::new();
    for file in files {
        let root = Document::read(&file)?.root;
        tools.extend(root["permissions"]["deny"].as_array().into_iter().flatten().filter_map(tool));
    }
    Ok(tools)
}
