//! A client's agent: it may use the team's tools and the servers that the client had, and no more.

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Value, json};
use switchboard_process::{home::Sockets, output};
use switchboard_proto::{
    admin::{AdminApi, setting},
    v1::{AgentInfo, ChangeAgentRequest, Empty, GrantList, change_agent_request::Change},
};

use super::record::Record;
use crate::{client::Client, files::write_text};

#[derive(Clone, Default, Serialize)]
pub struct Access {
    pub name: String,
    pub new: bool,
    pub lane: &'static str,
    /// `None` if that is its name, or another agent's.
    pub alias: Option<&'static str>,
    /// What this run adds, by connector.
    pub grants: IndexMap<String, [&'static str; 1]>,
    /// Always empty: the client still applies its own lists of tools.
    deny: IndexMap<String, Vec<String>>,
    /// The connectors that it was granted for entries which now run otherwise.
    pub withdrawn: Vec<String>,
    /// The connectors that its combined entry leaves out.
    own_entries: IndexSet<String>,
    #[serde(skip)]
    existing: AgentInfo,
}

impl Access {
    /// The agent that an earlier run made, or a new one. Anyone else's is never taken over.
    pub async fn choose(
        core: &AdminApi,
        client: Client,
        asked: Option<String>,
        record: &Record,
    ) -> Result<Self> {
        let (title, undo) = (client.title(), format!("Run `sb client remove {}` first", client.name()));
        if let Some((made, socket)) = &record.agent {
            let there = socket.display();
            ensure!(*socket == Sockets::locate()?.admin, "{title} uses the Switchboard at {there}. {undo}.");
            ensure!(asked.as_ref().is_none_or(|asked| asked == made), "{title} is the agent {made}. {undo}.");
        }
        let made = record.agent.clone().map(|(made, _)| made);
        let name = made.or(asked).unwrap_or_else(|| client.name().to_owned());
        let agents = core.agents().await?;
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

            own_entries: record.connectors.clone(),
            name,
            lane,
            ..Self::default()
        })
    }

    /// The connectors that it may use now.
    pub fn connectors(&self) -> &[String] {
        &self.existing.connectors
    }

    /// An existing grant is kept, since the operator may have edited it.
    pub fn grant(&mut self, connector: &str) {
        if !self.existing.connectors.iter().any(|reached| reached == connector) {
            self.grants.insert(connector.to_owned(), ["*"]);
        }
    }

    /// Grants a connector that the client reaches by an entry of its own.
    pub fn grant_entry(&mut self, connector: &str) {
        self.grant(connector);
        self.own_entries.insert(connector.to_owned());
    }

    pub fn withdraw(&mut self, connector: &str) {
        let is_named = self.existing.grants.iter().any(|grant| grant.split(':').next() == Some(connector));
        if is_named && !self.own_entries.contains(connector) {
            self.withdrawn.push(connector.to_owned());
        }
    }

    /// Makes or changes the agent, and leaves a key that works in the record's folder.
    pub async fn save(&self, core: &AdminApi, record: &mut Record) -> Result<()> {
        let granted = self.grants.keys().map(|name| setting(&["grants", name], json!("*")));
        let withdrawn = self.withdrawn.iter().map(|name| setting(&["grants", name], Value::Null));
        let mut settings: Vec<_> = granted.chain(withdrawn).collect();
        if !self.own_entries.is_empty() {
            settings.push(setting(&["own_entries"], json!(self.own_entries)));
        }
        let change = if self.new {
            settings.push(setting(&["lanes"], json!([self.lane])));
            settings.push(setting(&["tools"], json!("common")));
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
        record.connectors = self.own_entries.clone();
        record.agent = Some((self.name.clone(), Sockets::locate()?.admin));
        record.save()?;
        response.key.map_or(Ok(()), |key| write_text(&record.key_file(), &format!("{key}\n")))
    }
}
