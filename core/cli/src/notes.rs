//! `sb notes`.

use anyhow::Result;
use switchboard_proto::v1::Empty;

use crate::{directory::print_report, memory::knowledge, output::Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read the notes folder now, and print a report as JSON
    Refresh,
    /// Print the report of the last refresh
    Status,
}

pub async fn run(command: Command, _output: Output) -> Result<()> {
    let mut core = knowledge().await?;
    let report = match command {
        Command::Refresh => core.refresh_notes(Empty {}).await?,
        Command::Status => core.last_notes_refresh(Empty {}).await?,
    };
    print_report(report.get_ref())
}
