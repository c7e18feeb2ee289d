//! `sb directory` and `sb notes`.

use anyhow::{Result, ensure};
use serde_json::Value;
use switchboard_process::output;
use switchboard_proto::{
    admin::AdminApi,
    v1::{Empty, RefreshReport},
};

#[derive(clap::Subcommand)]
pub enum DirectoryCommand {
    /// Read the sources of directory.yaml now, and print a report as JSON
    Refresh,
    /// Print the report of the last refresh
    Status,
}

#[derive(clap::Subcommand)]
pub enum NotesCommand {
    /// Read the notes folder now, and print a report as JSON
    Refresh,
    /// Print the report of the last refresh
    Status,
}

pub async fn directory(command: DirectoryCommand) -> Result<()> {
    let mut core = AdminApi::any().await?.knowledge();
    print_report(match command {
        DirectoryCommand::Refresh => core.refresh_directory(Empty {}).await?.into_inner(),
        DirectoryCommand::Status => core.last_directory_refresh(Empty {}).await?.into_inner(),
    })
}

pub async fn notes(command: NotesCommand) -> Result<()> {
    let mut core = AdminApi::any().await?.knowledge();
    print_report(match command {
        NotesCommand::Refresh => core.refresh_notes(Empty {}).await?.into_inner(),
        NotesCommand::Status => core.last_notes_refresh(Empty {}).await?.into_inner(),
    })
}

/// Fails if anything could not be read.
fn print_report(report: RefreshReport) -> Result<()> {
    output::write_json(&report.json);
    let report: Value = report.json.parse()?;
    let errors = report["errors"].as_object().into_iter().flatten();
    let errors: Vec<_> =
        errors.map(|(what, why)| format!("{what}: {}", why.as_str().unwrap_or_default())).collect();
    let errors = errors.join("\n  ");
    ensure!(errors.is_empty(), "these could not be read, and keep their old rows:\n  {errors}");
    Ok(())
}
