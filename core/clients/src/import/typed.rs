//! Adding a server that the operator has typed in.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use switchboard_proto::{
    admin::AdminApi,
    v1::{
        AddConnectorsRequest, ChangeAgentRequest, ConnectorCandidate, ConnectorPlacement, ConnectorTrial,
        GrantList, change_agent_request::Change,
    },
};

use super::{Reader, Server, Text, WORKSPACE, folder};
use crate::client::Client;

#[derive(clap::Args, Default)]
pub struct NewServer {
    pub name: String,
    /// A remote server
    #[arg(required_unless_present = "command", conflicts_with_all = ["command", "env", "cwd"])]
    pub url: Option<String>,
    /// A variable for the command; a secret goes to the env file
    #[arg(long, short, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// A header for the URL; a secret goes to the env file
    #[arg(long, short = 'H', value_name = "NAME: VALUE", conflicts_with = "command")]
    pub header: Vec<String>,
    /// Where the command runs: by default your home, or here if it has a relative path
    #[arg(long, value_name = "FOLDER")]
    pub cwd: Option<PathBuf>,
    /// Grant it to these agents
    #[arg(long = "for", value_name = "AGENT", num_args = 1.., value_delimiter = ',')]
    pub agents: Vec<String>,
    /// Add it even if it fails
    #[arg(long)]
    pub force: bool,
    /// The program and its arguments
    #[arg(last = true)]
    pub command: Vec<String>,
}

pub struct Added {
    /// Its warnings are those of the whole addition.
    pub trial: ConnectorTrial,
    pub placement: ConnectorPlacement,
    pub env_file: String,
}

impl NewServer {
    fn candidate(&self) -> Result<ConnectorCandidate> {
        let here = std::env::current_dir()?;
        // Claude Code's placeholders are those of connections.yaml.
        let mut reader = Reader { client: Some(Client::ClaudeCode), ..Reader::default() };
        let mut server = Server::default();
        if let Some(url) = &self.url {
            let is_address = url.contains("://") || url.starts_with("${");
            let name = &self.name;
            ensure!(
                is_address,
                "{url} is not a URL. A command goes after `--`: sb connect add {name} -- {url}"
            );
            server.url = Some(reader.read(url)?);
        }
        if let Some((command, args)) = self.command.split_first() {
            server.command = Some(reader.read(command)?);
            server.args = args.iter().map(|arg| reader.read(arg)).collect::<Result<_>>()?;
        }
        for variable in &self.env {
            let (name, value) = variable.split_once('=').context("--env takes NAME=VALUE")?;
            server.env.insert(name.to_owned(), reader.read(value)?);
        }
        for header in &self.header {
            let (name, value) = header.split_once(':').context("--header takes 'NAME: VALUE'")?;
            server.headers.insert(name.trim().to_owned(), reader.read(value.trim())?);
        }
        let cwd = self.cwd.as_ref().map(std::path::absolute).transpose()?;
        let cwd = cwd.or_else(|| folder::dependence(&server, &here).map(|_| here.clone()));
        server.cwd = cwd.map(|cwd| Text::plain(cwd.to_string_lossy()));
        let mut candidate = server.candidate(vec![self.name.clone()]);
        // It is added for this one folder.
        let quoted = json!(here.to_string_lossy()).to_string();
        let name = json!(here.file_name().unwrap_or_default().to_string_lossy()).to_string();
        for (placeholder, quoted) in [(WORKSPACE, quoted), ("${workspaceFolderBasename}", name)] {
            candidate.definition_json =
                candidate.definition_json.replace(placeholder, &quoted[1..quoted.len() - 1]);
        }
        Ok(ConnectorCandidate { is_named_exactly: true, ..candidate })
    }

    /// Tries it, adds it and grants it.
    pub async fn add(&self, core: &AdminApi) -> Result<Added> {
        let (name, candidate) = (&self.name, self.candidate()?);
        let known = if self.agents.is_empty() { Vec::new() } else { core.agents().await? };
        for agent in &self.agents {
            let found = known.iter().find(|known| known.name == *agent);
            let found = found.with_context(|| {
                format!("unknown agent {agent}, so {name} was not added. See `sb agent list`.")
            })?;
            ensure!(found.problem.is_none(), "{name} was not added: {}", found.problem());
        }
        let mut trial = core.setup().try_connector(candidate.clone()).await?.into_inner();
        // Signing in needs the connector to be there already.
        if let Some(error) = trial.error.as_ref().filter(|_| !self.force && !trial.needs_sign_in) {
            let said: String = trial.stderr.iter().map(|line| format!("\n  | {line}")).collect();
            bail!(
                "{name} was not added: {error}{said}\nTo add it all the same, pass --force to `sb connect add`."
            );
        }
        let request = AddConnectorsRequest { candidates: vec![candidate], ..Default::default() };
        let mut saved = core.setup().add_connectors(request).await?.into_inner();
        let placement = saved.placements.pop().context("the core did not answer")?;
        ensure!(placement.problem.is_none(), "{}", placement.problem());
        trial.warnings.extend(
            placement
                .unset
                .iter()
                .map(|variable| format!("{variable} is not set. Run `sb secret set {variable}`.")),
        );
        for agent in &self.agents {
            let change = Some(Change::Grant(GrantList { grants: vec![name.clone()] }));
            let granted = core
                .admin()
                .change_agent(ChangeAgentRequest { name: agent.clone(), change, settings: Vec::new() })
                .await;
            let granted = granted.map_err(|status| {
                anyhow::anyhow!("{name} was added, but not granted to {agent}: {}", status.message())
            })?;
            trial.warnings.extend(granted.into_inner().warnings);
        }
        Ok(Added { trial, placement, env_file: saved.env_file })
    }
}
