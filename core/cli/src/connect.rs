//! `sb connect`, `sb reload` and `sb restart`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use switchboard_clients::{
    import::{
        plan,
        typed::{Added, NewServer},
    },
    progress::spinner,
};
use switchboard_process::output::{self, Output};
use switchboard_proto::{
    admin::{AdminApi, stop_ephemeral},
    v1::{
        ConnectorName, ConnectorTrial, Empty, LogRequest, ReloadResponse, SetEnabledRequest, UpdateReport,
        UpdateRequest,
    },
};

use crate::{
    location,
    table::{self, Gap, Left},
};

const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// List the connectors of connections.yaml, with variables unexpanded
    List,
    /// Try a server, show its tools, and add it
    Add(NewServer),
    /// Stop a connector, and keep its entry, its sign-in and its grants
    Disable { name: String },
    /// Start a connector that was disabled
    Enable { name: String },
    /// Pin an npx or uvx package to a version, if that works, and show how its tools differ
    Update {
        name: String,
        /// This version, instead of the latest
        #[arg(long, value_name = "VERSION")]
        to: Option<String>,
        /// Try it and show the difference, but change nothing
        #[arg(long)]
        dry_run: bool,
        /// Update it although a tool that an agent has a rule for is gone, and may have a new name
        #[arg(long)]
        force: bool,
    },
    /// Show what a server has written to standard error, and follow it on a terminal
    Logs {
        name: String,
        /// How many of the earlier lines
        #[arg(long, short = 'n', default_value_t = 100)]
        lines: u32,
        /// Follow it into a pipe or a file too
        #[arg(long, short)]
        follow: bool,
        /// Do not follow it
        #[arg(long, conflicts_with = "follow")]
        no_follow: bool,
    },
    /// Stop a connector, and drop it from connections.yaml
    Remove { name: String },
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::List => list(output).await,
        Command::Add(args) => add(args, output).await,
        Command::Disable { name } => set_enabled(name, false, output).await,
        Command::Enable { name } => set_enabled(name, true, output).await,
        Command::Update { name, to, dry_run, force } => {
            update(
                UpdateRequest { name, version: to, dry_run, force, workspace: location::current_folder() },
                output,
            )
            .await
        }
        Command::Logs { name, lines, follow, no_follow } => {
            let follow = follow || !no_follow && std::io::IsTerminal::is_terminal(&std::io::stdout());
            logs(LogRequest { name, lines, ..LogRequest::default() }, follow, output).await
        }
        Command::Remove { name } => remove(name, output).await,
    }
}

async fn add(args: NewServer, output: Output) -> Result<()> {
    let (name, core) = (&args.name, AdminApi::any().await?);
    let trying = spinner(&format!("Trying {name}"));
    let Added { trial: ConnectorTrial { tools, error, warnings, .. }, placement, env_file } =
        args.add(&core).await?;
    drop(trying);
    warnings.iter().for_each(|warning| output::warn(warning));
    let listed: Vec<_> =
        tools.iter().map(|tool| json!({ "name": tool.name, "description": tool.description })).collect();
    let definition = plan::definition(&placement);
    let report = json!({ "name": name, "definition": definition, "secrets": placement.new_secrets, "tools": listed, "error": error, "granted_to": args.agents });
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
            say!("Saved in {env_file}: {}", placement.new_secrets.join(", "));
        }
        match args.agents.is_empty() {
            true => say!("To let an agent use it: sb agent grant AGENT --grant {name}"),
            false => say!("Granted to {}.", args.agents.join(", ")),
        }
    })
}

async fn set_enabled(name: String, enabled: bool, output: Output) -> Result<()> {
    let (core, request) = (AdminApi::any().await?, SetEnabledRequest { name: name.clone(), enabled });
    let report = core.upkeep().set_enabled(request).await?.into_inner();
    report.errors.iter().for_each(|error| output::warn(error));
    let started = if enabled && core.is_running {
        switchboard_clients::import::started(&core, |other| other == name).await?
    } else {
        Vec::new()
    };
    let error = started.into_iter().find_map(|status| status.error);
    output.report(&json!({ "name": name, "enabled": enabled, "error": error }), |_| match &error {
        Some(error) => say!("{name} enabled, but it is not up: {error}. See `sb connect logs {name}`."),
        None => say!("{name} {}.", if enabled { "enabled" } else { "disabled" }),
    })
}

async fn update(request: UpdateRequest, output: Output) -> Result<()> {
    let (core, name, is_dry) = (AdminApi::any().await?, request.name.clone(), request.dry_run);
    let trying = spinner(&format!("Trying the new version of {name}"));
    let report = core.upkeep().update_connector(request).await?.into_inner();
    drop(trying);
    let UpdateReport { from, to, applied, added, removed, changed, error, stderr, lapsing } = &report;
    output.report(&report, |_| {
        added.iter().for_each(|tool| say!("+ {tool}"));
        removed.iter().for_each(|tool| say!("- {tool}"));
        for (tool, diff) in changed {
            say!("~ {tool}");
            diff.lines().for_each(|line| say!("    {line}"));
        }
        let tools =
            format!("{} tool(s) added, {} removed, {} changed", added.len(), removed.len(), changed.len());
        match (error, applied) {
            (Some(_), _) => {}
            _ if from == to => say!("{name} is at {to} already."),
            (None, true) => say!("{name} now runs {to}, instead of {from}: {tools}."),
            (None, false) => say!("{to} works: {tools}. Nothing was changed."),
        }
        if *applied && added.len() + changed.len() > 0 {
            say!("`sb changes` has the new and changed ones. Agents can call them now, unless `on_change` is `hold`.");
        }
    })?;
    if let Some(error) = error {
        let said: String = stderr.iter().map(|line| format!("\n  | {line}")).collect();
        bail!("{to} does not work, so {name} stays at {from}: {error}{said}");
    }
    if !lapsing.is_empty() {
        let text = format!("{to} may have renamed tools that you have limited: {}.", lapsing.join("; "));
        ensure!(
            *applied || is_dry,
            "{text}\nAdd the rules that you want with `sb agent set`, then run this with --force."
        );
        output::warn(&text);
    }
    Ok(())
}

async fn logs(mut request: LogRequest, follow: bool, output: Output) -> Result<()> {
    let mut read = AdminApi::any().await?.upkeep().read_log(request.clone()).await?.into_inner();
    if !follow {
        return output
            .list(&read.lines, &format!("({} has written nothing)", request.name), |line| say!("{line}"));
    }
    stop_ephemeral().await;
    loop {
        for line in read.lines.drain(..) {
            if output.json { output::write_json(&json!(line).to_string()) } else { say!("{line}") }
        }
        request.cursor.clone_from(&read.cursor);
        tokio::time::sleep(FOLLOW_PAUSE).await;
        // A core that restarts is waited out.
        if let Some(core) = AdminApi::find().await?
            && let Ok(more) = core.upkeep().read_log(request.clone()).await
        {
            read = more.into_inner();
        }
    }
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

pub fn describe_reload(report: &ReloadResponse) {
    for (what, names) in
        [("started", &report.started), ("restarted", &report.restarted), ("stopped", &report.stopped)]
    {
        if !names.is_empty() {
            say!("{what}: {}", names.join(", "));
        }
    }
}

pub async fn reload(output: Output) -> Result<()> {
    let report = AdminApi::running().await?.admin().reload(Empty {}).await?.into_inner();
    output.report(&report, |report| {
        report.warnings.iter().for_each(|warning| output::warn(warning));
        describe_reload(report);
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
