//! `sb import`.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexSet;
use switchboard_clients::{
    client::{Client, Entry},
    files::Folders,
    import::{ImportReport, Plan, scan, started, take_mail},
    moving::overlay,
    progress::spinner,
};
use switchboard_process::output::{self, Output};
use switchboard_proto::admin::AdminApi;

use crate::{consent::Consent, plans};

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
        ImportReport::of(Plan::make(&AdminApi::any().await?, &entries, &folders, true).await?, &problems);
    if !output.json {
        plans::import_plan(&planned, &folders);
    }
    if planned.changes_nothing() {
        return output.report(&planned, |_| match entries.is_empty() {
            true => say!("No MCP servers were found. Name a file, or add one with `sb connect add`."),
            false => say!("Nothing new to import."),
        });
    } else if !args.consent.is_given(output).await? {
        return output.report(&planned, |_| {});
    }

    let core = AdminApi::any().await?;
    let saving = spinner("Saving");
    let mut report = ImportReport::of(Plan::make(&core, &entries, &folders, false).await?, &problems);
    report.applied = true;
    drop(saving);
    for queue in report.talk_queues.iter_mut().filter(|queue| queue.folder.is_dir()) {
        queue.imported = Some(take_mail(&core, &queue.folder).await?);
    }
    if core.is_running {
        let is_new = |name: &str| report.connectors.iter().any(|it| it.new && it.name == name);
        for status in started(&core, is_new).await? {
            for connector in report.connectors.iter_mut().filter(|it| it.name == status.name) {
                connector.error = status.error.clone();
            }
        }
    }
    output.report(&report, |report| plans::import_outcome(report, &folders))
}

/// A file that was named must be readable; one that was only found is reported and skipped.
fn find(files: &[PathBuf], folders: &Folders) -> Result<(Vec<Entry>, Vec<String>)> {
    let (mut entries, mut problems) = (Vec::new(), Vec::new());
    for file in files.iter().collect::<IndexSet<_>>() {
        entries.extend(scan::of_file(file, folders)?);
    }
    for client in Client::all().filter(|_| files.is_empty()) {
        match overlay::of_client(client, folders).and_then(|files| scan::of_client(client, &files, folders)) {
            Ok(found) => {
                entries.extend(found.entries);
                problems.extend(found.problems);
            }
            Err(problem) => problems.push(format!("{problem:#}")),
        }
    }
    Ok((entries, problems))
}
