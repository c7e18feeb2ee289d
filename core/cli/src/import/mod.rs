//! `sb import`. It reads clients' files and never writes them; `sb client add` does that.

pub mod approval;
pub mod folder;
mod folder_env;
mod layers;
mod links;
pub mod plan;
pub mod projects;
mod report;
pub mod scan;
mod scope;
pub mod server;
pub mod text;
pub mod translate;
pub mod variables;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::ValueEnum;
use indexmap::IndexSet;
use plan::Plan;
pub use report::Report;
use scan::Entry;
use switchboard_process::{output, output::Output, say};
use switchboard_proto::{
    admin::AdminConnection,
    v1::{ConnectorStatus, Empty},
};

use crate::{
    client::{Client, Consent, Files, Folders, spinner},
    talk,
};

/// How long to watch new connectors start. A first `npx` may take longer, and goes on without us.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const START_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Read these instead of every client's usual files
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let folders = Folders::locate()?;
    let (entries, problems) = find(&args.files, &folders)?;
    problems.iter().for_each(|problem| output::warn(&format!("{problem}. This file is skipped.")));
    let planned =
        Report::of(Plan::make(&AdminConnection::any().await?, &entries, &folders, true).await?, &problems);
    if !output.json {
        planned.print_plan(&folders);
    }
    if planned.changes_nothing() {
        return output.report(&planned, |_| match entries.is_empty() {
            true => say!("No MCP servers were found. Name a file, or add one with `sb connect add`."),
            false => say!("Nothing new to import."),
        });
    } else if !args.consent.is_given(output).await? {
        return output.report(&planned, |_| {});
    }

    let core = AdminConnection::any().await?;
    let saving = spinner("Saving");
    let mut report = Report::of(Plan::make(&core, &entries, &folders, false).await?, &problems);
    report.applied = true;
    drop(saving);
    for queue in report.talk_queues.iter_mut().filter(|queue| queue.folder.is_dir()) {
        queue.imported = Some(take_mail(&core, &queue.folder).await?);
    }
    if core.is_running {
        let is_new = |name: &str| report.connectors.iter().any(|it| it.new && it.name == name);
        for status in started(&core, is_new).await? {
            report
                .connectors
                .iter_mut()
                .filter(|it| it.name == status.name)
                .for_each(|it| it.error = status.error.clone());
        }
    }
    output.report(&report, |report| print_outcome(report, &folders))
}

/// A file that was named must be readable; one that was only found is reported and skipped.
fn find(files: &[PathBuf], folders: &Folders) -> Result<(Vec<Entry>, Vec<String>)> {
    let (mut entries, mut problems) = (Vec::new(), Vec::new());
    for file in files.iter().collect::<IndexSet<_>>() {
        entries.extend(scan::of_file(file, folders)?);
    }
    let clients = Client::value_variants().iter().filter(|_| files.is_empty());
    for client in clients {
        match Files::of(*client, folders).and_then(|files| scan::of_client(*client, &files, folders)) {
            Ok(found) => {
                entries.extend(found.entries);
                problems.extend(found.problems);
            }
            Err(problem) => problems.push(format!("{problem:#}")),
        }
    }
    Ok((entries, problems))
}

/// Copies an MCP Talk queue into the built-in, and returns how many messages were new.
pub async fn take_mail(core: &AdminConnection, queue: &Path) -> Result<u64> {
    let copying = spinner("Copying MCP Talk's mail");
    let imported = talk::queue::import(core, queue).await?;
    drop(copying);
    imported.skipped.iter().for_each(|bad| output::warn(&format!("skipped {}: {}", bad.file, bad.error)));
    Ok(imported.imported as u64)
}

/// The states of these connectors, once none is starting or the wait is over.
pub async fn started(
    core: &AdminConnection,
    is_watched: impl Fn(&str) -> bool,
) -> Result<Vec<ConnectorStatus>> {
    let (began, _progress) = (Instant::now(), spinner("Starting the new connectors"));
    loop {
        let mut connectors = core.admin().status(Empty {}).await?.into_inner().connectors;
        connectors.retain(|status| is_watched(&status.name));
        if connectors.iter().all(|status| status.state != "starting") || began.elapsed() > START_TIMEOUT {
            return Ok(connectors);
        }
        tokio::time::sleep(START_POLL).await;
    }
}

fn print_outcome(report: &Report, folders: &Folders) {
    say!("Added {} connector(s) to {}.", report.new_connectors(), folders.show(&report.connections_file));
    for queue in &report.talk_queues {
        queue
            .imported
            .iter()
            .for_each(|count| say!("Took {count} new message(s) from {}.", folders.show(&queue.folder)));
    }
    for connector in &report.connectors {
        connector
            .error
            .iter()
            .for_each(|error| say!("! {} is not up: {error}. See `sb status`.", connector.name));
    }
    let sources = report.connectors.iter().flat_map(|connector| &connector.sources);
    let sources = sources.chain(report.talk_queues.iter().flat_map(|queue| &queue.sources));
    let clients: IndexSet<&str> = sources.filter_map(|source| source.client).collect();
    if !clients.is_empty() {
        say!("Your clients are unchanged. Next:");
    }
    clients.iter().for_each(|client| say!("  sb client add {client}"));
}
