//! `sb lanes`.

use std::path::PathBuf;

use anyhow::Result;
use switchboard_lanes::{Mode, worker};
use switchboard_process::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make one pass, for a timer: report on workers, and start at most one task in each lane
    Run {
        #[command(flatten)]
        source: Source,
        /// Say what would be started or skipped, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Keep running, and start each task as soon as it is ready
    Watch(Source),
    #[command(hide = true)]
    Worker(worker::Args),
}

#[derive(clap::Args)]
pub struct Source {
    /// The runner's JSON file; by default the home's config/lane_runner.json, if there is one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let (source, mode) = match command {
        Command::Worker(args) => return worker::supervise(args).await,
        Command::Run { source, dry_run } => (source, if dry_run { Mode::DryRun } else { Mode::Once }),
        Command::Watch(source) => (source, Mode::Watch),
    };
    switchboard_lanes::run(source.config, mode, output).await
}
