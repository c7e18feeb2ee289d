//! Reading `config/` and making it so. Each file is applied whole or not at all, and apart from
//! the other, so that a mistake among the connectors cannot hold up a revocation.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexMap;
use switchboard_config::{
    ConfigError,
    agents::Agents,
    connections::{BUILT_IN, Connections, OVERRIDABLE_BUILT_IN},
    yaml,
};
use switchboard_connectors::Server;
use switchboard_model::{connector::Connector, identity::AgentRegistry};
use switchboard_proto::v1::ReloadResponse;

use crate::core::{Core, Loaded};
use crate::{blocking, pending::text_of};

impl Core {
    pub async fn read_connections(&self) -> Result<Connections, ConfigError> {
        let (path, process) = (self.layout.connections_file(), self.process_env.clone());
        let (layout, in_use) = (self.layout.clone(), self.loaded.lock().connections.env_files_found.clone());
        self.require_connections_file().await?;
        blocking(move || {
            let read = Connections::load(&path, &process)?;
            require_env_files(&read, &in_use).map(|()| layout.add_all_sandbox_paths(read))
        })
        .await
    }

    pub async fn require_connections_file(&self) -> Result<(), ConfigError> {
        let (path, is_in_use) =
            (self.layout.connections_file(), !self.loaded.lock().connections.declared.is_empty());
        blocking(move || require_file(&path, is_in_use, "connections")).await
    }

    pub async fn read_agents(&self) -> Result<Agents, ConfigError> {
        let (path, operator) = (self.layout.agents_file(), self.operator_name());
        let is_in_use = !self.loaded.lock().agents.entries.is_empty();
        let reading = blocking(move || {
            require_file(&path, is_in_use, "agents").and_then(|()| Agents::load(&path, &operator))
        });
        reading.await.map(|agents| self.without_revoked(agents))
    }

    /// Applies both files for the first time. A core that is to serve does not start on a bad one.
    pub async fn load(&self) -> anyhow::Result<()> {
        let _configuring = self.configuring.lock().await;
        let connections = self.read_connections().await;
        if let Ok(connections) = &connections {
            self.env.send_replace(connections.env.clone());
        }
        let agents = self.read_agents().await;
        if let Some(problem) =
            connections.as_ref().err().or(agents.as_ref().err()).filter(|_| !self.is_ephemeral())
        {
            return Err(problem.clone().into());
        }
        self.apply_connections(connections, &mut ReloadResponse::default()).await;
        self.notices.resume(&self.services().store, self.is_ephemeral()).await?;
        self.apply_agents(agents).await;
        if !self.is_ephemeral() {
            let (errors, warnings) = self.loaded.lock().problems();
            errors
                .iter()
                .chain(&warnings)
                .for_each(|text| tracing::info!(event = "config_warning", error = text));
        }
        Ok(())
    }

    /// Returns once the processes of removed and changed connectors are gone.
    pub async fn reload(&self) -> ReloadResponse {
        let mut report = ReloadResponse::default();
        let configuring = self.configuring.lock().await;
        if self.stopping.is_cancelled() {
            report.errors.push("the core is stopping".into());
            return report;
        }
        let replaced = self.apply_connections(self.read_connections().await, &mut report).await;
        self.apply_agents(self.read_agents().await).await;
        {
            let loaded = self.loaded.lock();
            (report.errors, report.warnings) = loaded.problems();
            (report.connectors, report.agents) =
                (loaded.servers.len() as u32, loaded.agents.entries.len() as u32);
        }
        if report.errors.is_empty() {
            tracing::info!(event = "reloaded", connectors = report.connectors, agents = report.agents);
        } else {
            tracing::info!(event = "reload_failed", error = report.errors.join("\n"));
            self.notices.send_about(
                "connectors",
                "Part of the configuration was refused. See `sb status`.",
                None,
            );
        }
        drop(configuring);

        futures::future::join_all(replaced.iter().map(|server| server.stopped())).await;
        self.loaded
            .lock()
            .retiring
            .retain(|_, server| !replaced.iter().any(|stopped| Arc::ptr_eq(stopped, server)));
        report
    }

    /// Returns the servers that have been told to stop.
    async fn apply_connections(
        &self,
        read: Result<Connections, ConfigError>,
        report: &mut ReloadResponse,
    ) -> Vec<Arc<Server>> {
        self.loaded.lock().connections_error = read.as_ref().err().map(ConfigError::to_string);
        let mut replaced = Vec::new();
        if let Ok(connections) = read {
            self.loaded.lock().hidden = Some(self.services().redactor.register(connections.secrets.clone()));
            let zone = self.gateway.shaper.set_time_zone(connections.env.get("SB_TZ")).err();
            let warnings = self.notices.configure(&connections.env).err().into_iter().chain(zone).collect();
            self.env.send_replace(connections.env.clone());
            let (mut running, retiring) = {
                let loaded = self.loaded.lock();
                (loaded.servers.clone(), loaded.retiring.clone())
            };
            // Known from now on, so that its connectors follow if its folder is moved.
            for folder in connections
                .connectors
                .values()
                .flat_map(|connector| &connector.projects)
                .flat_map(|projects| projects.folders())
            {
                let _ = self.services().sessions.around(folder).await;
            }
            let mut servers = IndexMap::new();
            for (name, definition) in &connections.connectors {
                let old = running.shift_remove(name);
                let server = match old {
                    Some(old) if old.settings() == definition => old,
                    _ => {
                        if old.is_some() { &mut report.restarted } else { &mut report.started }
                            .push(name.clone());
                        replaced.extend(old.clone());
                        let predecessor = old.or_else(|| retiring.get(name).cloned());
                        Server::start(name, definition.clone(), self.connector_context.clone(), predecessor)
                            .await
                    }
                };
                servers.insert(name.clone(), server);
            }
            for (name, server) in &running {
                tracing::info!(event = "backend_removed", server = name);
                report.stopped.push(name.clone());
                replaced.push(server.clone());
            }
            let is_declared = |name: &str| {
                self.team.connectors.contains_key(name)
                    || connections.declared.iter().any(|entry| entry.name == name)
            };
            self.gateway.approvals.standing.retain_connectors(is_declared);
            let text = text_of(&self.layout.connections_file()).await;
            let mut loaded = self.loaded.lock();
            loaded.retiring.extend(running);
            loaded.connections_text = text;
            (loaded.connections, loaded.servers, loaded.settings_warnings) = (connections, servers, warnings);
        }
        self.configure_edges().await;
        self.publish_connectors();
        replaced.iter().for_each(|server| server.stop(false));
        replaced
    }

    fn publish_connectors(&self) {
        let loaded = self.loaded.lock();
        let servers =
            loaded.servers.iter().map(|(name, server)| (name.clone(), server.clone() as Arc<dyn Connector>));
        let mut connectors = self.team.connectors.clone();
        connectors.retain(|name, _| !loaded.servers.contains_key(name));
        connectors.extend(servers);
        self.services().connectors.replace(connectors);
    }

    /// Returns how many OAuth tokens the change revoked.
    pub async fn apply_agents(&self, read: Result<Agents, ConfigError>) -> u32 {
        self.loaded.lock().agents_error = read.as_ref().err().map(ConfigError::to_string);
        let Ok(after) = read else { return 0 };
        let after = self.part_namesakes(after).await;
        let text = text_of(&self.layout.agents_file()).await;
        self.loaded.lock().agents_text = text;
        let before = std::mem::replace(&mut self.loaded.lock().agents, after.clone());
        self.gateway.set_agents(AgentRegistry::new(&after, &self.operator_name()));
        self.team.agents.agents_changed(&before, &after).await;
        self.authority.agents_changed(&before, &after).await
    }
}

impl Loaded {
    /// What was refused at the last reading, and what was only remarked on.
    pub fn problems(&self) -> (Vec<String>, Vec<String>) {
        let files = self.connections_error.iter().chain(&self.agents_error);
        let files = files.map(|error| format!("{error} (the last good version of this file stays in force)"));
        let agents = self.agents.entries.values().filter_map(|entry| Some(entry.as_ref().err()?.to_string()));
        let warnings =
            self.connections.warnings.iter().chain(&self.agents.warnings).map(ConfigError::to_string);
        (
            files.chain(agents).chain(self.edge_errors.clone()).collect(),
            warnings.chain(self.idle_guards()).chain(self.settings_warnings.clone()).collect(),
        )
    }

    /// A misspelt connector in a grant shows soon enough. In `deny`, `ask` or `require` it never would.
    fn idle_guards(&self) -> Vec<String> {
        let declared = self.connections.declared.iter().map(|entry| entry.name.as_str());
        let names: Vec<&str> = declared.chain(BUILT_IN).chain([OVERRIDABLE_BUILT_IN]).collect();
        let mut warnings = Vec::new();
        for (name, agent) in
            self.agents.entries.iter().filter_map(|(name, entry)| Some((name, entry.as_ref().ok()?)))
        {
            let rules = agent.require.iter().map(|rule| ("require", &rule.covered));
            for (key, patterns) in [("deny", &agent.deny), ("ask", &agent.ask)].into_iter().chain(rules) {
                let idle = |pattern| {
                    format!(
                        "agents.yaml: agents.{name}.{key}: no connector is named {pattern}, so this does nothing"
                    )
                };
                warnings.extend(patterns.unmatched(&names).map(idle));
                let misspelt = |class| {
                    format!(
                        "agents.yaml: agents.{name}.{key}: {class} is neither @read nor @write, so this does nothing"
                    )
                };
                warnings.extend(patterns.unknown_classes().map(misspelt));
            }
        }
        warnings
    }
}

/// A file that is being moved, or that a full disk has cut to nothing, does not ask for all that it held to end.
fn require_file(path: &Path, is_in_use: bool, key: &str) -> Result<(), ConfigError> {
    let state = match yaml::read_text(path)? {
        None if is_in_use => "missing",
        Some(text) if is_in_use && text.trim().is_empty() => "empty",
        _ => return Ok(()),
    };
    Err(ConfigError::new(
        path,
        None,
        format_args!("it is {state}. Put it back, or write `{key}: {{}}` in it to have none."),
    ))
}

pub fn require_env_files(read: &Connections, in_use: &[PathBuf]) -> Result<(), ConfigError> {
    let is_lost = |file: &&PathBuf| read.env_files.contains(file) && !read.env_files_found.contains(file);
    match in_use.iter().find(is_lost) {
        Some(file) => {
            Err(ConfigError::new(file, None, "it is missing. Put it back, or take it out of `env_files`."))
        }
        None => Ok(()),
    }
}
