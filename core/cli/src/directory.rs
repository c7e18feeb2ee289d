//! `sb directory`.

use anyhow::{Result, ensure};
use serde_json::Value;
use switchboard_proto::v1::{Empty, RefreshReport};

use crate::{
    memory::knowledge,
    output::{self, Output},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read the sources of directory.yaml now, and print a report as JSON
    Refresh,
    /// Print the report of the last refresh
    Status,
}

pub async fn run(command: Command, _output: Output) -> Result<()> {
    let mut core = knowledge().await?;
    let report = match command {
        Command::Refresh => core.refresh_directory(Empty {}).await?,
        Command::Status => core.last_directory_refresh(Empty {}).await?,
    };
    print_report(report.get_ref())
}

/// Fails if anything could not be read.
pub fn print_report(report: &RefreshReport) -> Result<()> {
    output::write_json(&report.json);
    let report: Value = report.json.parse()?;
    let errors = report["errors"].as_object().into_iter().flatten();
    let errors: Vec<_> =
        errors.map(|(what, why)| format!("{what}: {}", why.as_str().unwrap_or_default())).collect();
    ensure!(
        errors.is_empty(),
        "these could not be read, and keep their old rows:\n  {}",
        errors.join("\n  ")
    );
    Ok(())
}
