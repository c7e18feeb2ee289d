//! `sb connect`, `sb reload` and `sb restart`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use switchboard_clients::{
    client::Client,
    import::{Reader, Server, Text, WORKSPACE, folder, plan},
    progress::spinner,
};
use switchboard_process::output::{self, Output};
use switchboard_proto::{
    admin::AdminApi,
    v1::{AddConnectorsRequest, ConnectorCandidate, ConnectorName, ConnectorTrial, Empty},
};

use crate::table::{self, Gap, Left};

#[derive(Subcommand)]
pub enum Command {
    /// List the connectors of connections.yaml, with variables unexpanded
    List,
    /// Try a server, show its tools, and add it
    Add(AddArgs),
    /// Stop a connector, and drop it from connections.yaml
    Remove { name: String },
}

#[derive(clap::Args)]
pub struct AddArgs {
    name: String,
    /// A remote server
    #[arg(required_unless_present = "command", conflicts_with_all = ["command", "env", "cwd"])]
    url: Option<String>,
    /// A variable for the command; a secret goes to the env file
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the URL; a secret goes to the env file
    #[arg(long, short = 'H', value_name = "NAME: VALUE", conflicts_with = "command")]
    header: Vec<String>,
    /// Where the command runs: by default your home, or here if it has a relative path
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// Add it even if it fails
    #[arg(long)]
    force: bool,
    /// The program and its arguments
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::List => list(output).await,
        Command::Add(args) => add(args, output).await,
        Command::Remove { name } => remove(name, output).await,
    }
}

impl AddArgs {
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
}

async fn add(args: AddArgs, output: Output) -> Result<()> {
    let (name, candidate, core) = (&args.name, args.candidate()?, AdminApi::any().await?);
    let trying = spinner(&format!("Trying {name}"));
    let ConnectorTrial { tools, error, stderr, warnings, needs_sign_in } =
        core.setup().try_connector(candidate.clone()).await?.into_inner();
    drop(trying);
    // Signing in needs the connector to be there already.

    if let Some(error) = error.as_ref().filter(|_| !args.force && !needs_sign_in) {
        let said: String = stderr.iter().map(|line| format!("\n  | {line}")).collect();
        bail!("{name} was not added: {error}{said}\nTo add it all the same, pass --force.");
    }
    let request = AddConnectorsRequest { candidates: vec![candidate], ..Default::default() };
    let saved = core.setup().add_connectors(request).await?.into_inner();
    let placement = saved.placements.first().context("the core did not answer")?;
    ensure!(placement.problem.is_none(), "{}", placement.problem());

    let unset = placement.unset.iter().map(|variable| {
        format!("{variable} is not set. Add it to {}, then run `sb reload`.", saved.env_file)
    });
    warnings.into_iter().chain(unset).for_each(|warning| output::warn(&warning));
    let listed: Vec<_> =
        tools.iter().map(|tool| json!({ "name": tool.name, "description": tool.description })).collect();
    let definition = plan::definition(placement);
    let report = json!({ "name": name, "definition": definition, "secrets": placement.new_secrets, "tools": listed, "error": error });
    output.report(&report, |_| {
        for tool in &tools {
            table::row(&[Gap, Gap, Left(32)], &[&tool.name, &table::summary(&tool.description)]);
        }
        match &error {
            None => say!("Added {name}, with {} tool(s).", tools.len()),
            Some(error) => say!("Added {name}, but it is not up: {error}"),
        }
        definition["cwd"].as_str().iter().for_each(|cwd| say!("It runs in {cwd}."));
        if !placement.new_secrets.is_empty() {
            say!("Saved in {}: {}", saved.env_file, placement.new_secrets.join(", "));
        }
        say!("To let an agent use it: sb agent grant AGENT --grant {name}");
    })
}

async fn remove(name: String, output: Output) -> Result<()> {
    let core = AdminApi::any().await?;
    let stopping = spinner(&format!("Stopping {name}"));
    let warnings =
        core.setup().remove_connector(ConnectorName { name: name.clone() }).await?.into_inner().warnings;
    drop(stopping);
    warnings.iter().for_each(|warning| output::warn(warning));
    let report = json!({ "name": name, "removed": true, "warnings": warnings });
    output.report(&report, |_| say!("{name} removed."))
}

async fn list(output: Output) -> Result<()> {
    let connectors = AdminApi::any().await?.admin().list_connectors(Empty {}).await?.into_inner().connectors;
    output.report(&connectors, |connectors| {
        for connector in connectors {
            let words = connector.command.iter().chain(&connector.url).chain(&connector.args);
            let words = words.map(String::as_str).collect::<Vec<_>>().join(" ");
            let note = if connector.serialize { "  [serialized]" } else { "" };
            table::marked_row(table::mark(connector.enabled), &connector.name, 22, &(words + note));
        }
        if connectors.is_empty() {
            eprintln!("No connectors yet. Add one with `sb connect add`, or your clients' with `sb import`.");
        }
    })
}

pub async fn reload(output: Output) -> Result<()> {
    let report = AdminApi::running().await?.admin().reload(Empty {}).await?.into_inner();
    output.report(&report, |report| {
        report.warnings.iter().for_each(|warning| output::warn(warning));
        for (what, names) in
            [("started", &report.started), ("restarted", &report.restarted), ("stopped", &report.stopped)]
        {
            if !names.is_empty() {
                say!("{what}: {}", names.join(", "));
            }
        }
        say!("In force: {} connector(s), {} agent(s).", report.connectors, report.agents);
    })?;
    ensure!(report.errors.is_empty(), "{}", report.errors.join("\n"));
    Ok(())
}

pub async fn restart(name: String, output: Output) -> Result<()> {
    let core = AdminApi::running().await?;
    let status = core.admin().restart_connector(ConnectorName { name }).await?.into_inner();
    output.report(&status, |status| say!("{} restarted.", status.name))
}
