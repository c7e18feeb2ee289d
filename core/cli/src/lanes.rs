//! `sb lanes`.

use std::path::PathBuf;

use anyhow::Result;
use switchboard_clients::{files::Folders, moving::added_agents};
use switchboard_lanes::{AddedClient, Mode, Source, control, supervisor};
use switchboard_process::output::Output;
use switchboard_proto::v1::{Check, Finding, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// The runner's JSON file; by default the home's config/lane_runner.json, if there is one
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Keep running, and start each task as soon as it is ready
    Watch,
    /// Make one pass, for a timer: report on workers, and start at most one task in each lane
    Run {
        /// Say what would be started or skipped, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show what each lane is running, what it has spent today, and why it starts nothing
    Status,
    /// Show the log of a task's latest run
    Log {
        id: String,
        /// Go on until the run ends
        #[arg(long, short)]
        follow: bool,
        /// As the worker wrote it, with every tool's result
        #[arg(long)]
        raw: bool,
    },
    /// Stop a task's run; what it has done stays
    Cancel { id: String },
    /// Let a paused lane go on now
    Resume { lane: String },
    #[command(hide = true)]
    Worker(Box<supervisor::Args>),
}

pub fn clients() -> Result<Vec<AddedClient>> {
    let added = added_agents(&Folders::locate()?)?.into_iter();
    Ok(added.map(|(client, agent)| AddedClient { agent, lane: client.short_name().to_owned() }).collect())
}

/// For `sb doctor`. `None` if nothing is wrong with the runner's config.
pub fn check() -> Option<Check> {
    let (level, texts) = match (Source { file: None, clients: || Ok(clients().unwrap_or_default()) }).check()
    {
        Ok(warnings) => (Verdict::Warning, warnings),
        Err(error) => (Verdict::Problem, vec![format!("{error:#}")]),
    };
    let finding =
        |text| Finding { level: level.into(), text, fix: "Correct config/lane_runner.json.".into() };
    let findings: Vec<_> = texts.into_iter().map(finding).collect();
    (!findings.is_empty()).then(|| Check {
        name: "lanes".into(),
        result: level.into(),
        summary: String::new(),
        findings,
    })
}

pub async fn run(Args { config, command }: Args, output: Output) -> Result<()> {
    let source = Source { file: config, clients };
    match command {
        Command::Watch => switchboard_lanes::run(source, Mode::Watch, output).await,
        Command::Run { dry_run } => {
            switchboard_lanes::run(source, if dry_run { Mode::DryRun } else { Mode::Once }, output).await
        }
        Command::Status => control::status(&source, output),
        Command::Log { id, follow, raw } => control::log(&source, &id, follow, raw).await,
        Command::Cancel { id } => control::cancel(&source, &id, output).await,
        Command::Resume { lane } => control::resume(&source, &lane, output),
        Command::Worker(args) => supervisor::supervise(*args).await,
    }
}
