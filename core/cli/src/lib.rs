//! `sb`: the command line. It parses arguments and prints results; the core and the other crates do the work.

#[macro_use]
extern crate switchboard_process;

mod agent;
mod agent_settings;
mod approvals;
mod arp;
mod backup;
mod capture;
mod changes;
mod check_in;
mod client;
mod connect;
mod consent;
mod console;

mod doctor;
mod duration;

mod guard;
mod help;
mod import;
mod inbox;
mod join;
mod lanes;
mod launch;
mod launch_env;
mod location;
mod log;
mod login;
mod memory;

mod model;
mod oauth;
mod plans;
mod protection;
mod refresh;
mod review;
mod secret;
mod service;
mod sessions;
mod setup;
mod snippet;
mod standing;
mod status;
mod stdio;
mod table;
mod talk;
mod tasks;
mod tools;
mod up;
mod upstream;
mod usage;
mod wake;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use switchboard_process::{
    output::{self, Output},
    text::printable_lines,
};
use switchboard_proto::admin::{explain_error, stop_ephemeral};

/// Switchboard runs each MCP server once and shares it among your agents.
#[derive(Parser)]
#[command(name = "sb", version)]
struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Move your clients and their servers in, and start Switchboard
    Setup(setup::Args),
    /// Set this machine's clients up to use the Switchboard on another
    Join(join::Args),
    /// Run the core and the edge, and restart either if it dies
    Up(up::Args),
    /// Stop Switchboard, and wait until it has gone
    Down,
    /// Show each connector's state, and whether the files differ from what runs
    Status,
    /// List the open windows of your clients, and where each works
    Sessions,
    /// List the projects in which clients have worked
    Projects,
    /// Watch and steer everything in your browser
    Console(console::Args),
    /// Look for mistakes and risks in the set-up, and say how to fix each
    Doctor,
    /// Apply the files in config/, restarting only the connectors that changed
    Reload,
    /// Restart one connector, after its running calls
    Restart { connector: String },
    /// Manage agents, their keys and their grants
    #[command(subcommand)]
    Agent(agent::Command),
    /// Add, update, disable and remove servers, and read their logs
    #[command(subcommand)]
    Connect(connect::Command),
    /// Set, list and remove the variables that servers need
    #[command(subcommand)]
    Secret(secret::Command),
    /// Keep calls' arguments and results for a while, to look at and to replay
    #[command(subcommand)]
    Capture(capture::Command),
    /// Move the MCP servers of your clients' configurations into Switchboard
    Import(import::Args),
    /// Point a client at Switchboard, or undo that
    #[command(subcommand)]
    Client(client::Command),
    /// List tools
    Tools(tools::ListArgs),
    /// Call a tool as the operator
    Call(tools::CallArgs),
    /// Say what would happen to an agent's call, and by which rule
    Explain(tools::ExplainArgs),
    /// List and decide all that waits for you
    Inbox(inbox::Args),
    /// List the calls that wait for your approval
    Approvals,
    /// Let a held call run
    Approve(approvals::Approve),
    /// Refuse a held call
    Deny(approvals::Deny),
    /// List, add and end the approvals that stand for later calls
    Standing(standing::Args),
    /// List the sessions that have read untrusted content, or clear a mark
    Marks(guard::Args),
    /// Show the tools that are new or changed, or accept them
    Changes(changes::Args),
    /// Copy the database, into data/backups/ or to a new file. Safe while running
    Backup { file: Option<PathBuf> },
    /// Make a backup the database. Stop Switchboard first
    Restore { file: PathBuf },
    /// Write the team's data as JSON Lines, to standard output or a new file
    Export { file: Option<PathBuf> },
    /// Show the audit log
    Log(log::Args),
    /// Show calls, errors, latency and bytes, and what each agent's tool list weighs
    Usage(usage::Args),
    /// Print a client configuration for an agent
    Snippet(snippet::Args),
    /// Be an MCP server on standard input and output, for a client on this machine
    Stdio(stdio::Args),
    /// Sign in to a remote connector that uses OAuth
    Login(login::Args),
    /// See the task boards, answer questions and review results
    Tasks(tasks::Args),
    /// Run headless agents on ready tasks
    Lanes(lanes::Args),
    /// Print an agent's check-in, for a client's hooks
    CheckIn(check_in::Args),
    /// Send and read mail as the operator
    #[command(subcommand)]
    Talk(talk::Command),
    /// Read and correct the shared memory
    #[command(subcommand)]
    Memory(memory::Command),
    /// Install the local model with which search finds by meaning
    #[command(subcommand)]
    Model(model::Command),
    /// Manage the directory behind `lookup`
    #[command(subcommand)]
    Directory(refresh::DirectoryCommand),
    /// Manage the index behind `notes`
    #[command(subcommand)]
    Notes(refresh::NotesCommand),
    /// Decide agents' requests to each other
    #[command(subcommand)]
    Arp(arp::Command),
    /// Approve, list and end OAuth sign-ins
    #[command(subcommand)]
    Oauth(oauth::Command),
    /// Run Switchboard under systemd
    #[command(subcommand)]
    Service(service::Command),
    /// Send yourself a notice, to try SB_NOTIFY
    Notify {
        #[arg(default_value = "This is a test notice from Switchboard.")]
        text: String,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let cli = match help::grouped(Cli::command())
        .try_get_matches()
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    match block_on(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sb: {}", printable_lines(&explain_error(&error)));
            ExitCode::FAILURE
        }
    }
}

fn block_on(cli: Cli) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(run(cli));
    runtime.block_on(stop_ephemeral());
    // A read of standard input cannot be interrupted, so it is not waited for.
    runtime.shutdown_background();
    outcome
}

async fn run(cli: Cli) -> Result<()> {
    let output = Output { json: cli.json };
    let Some(command) = cli.command else {
        output::write(&help::grouped(Cli::command()).render_help().to_string());
        return Ok(());
    };
    if let Some(joined) = join::without_a_home()? {
        match command {
            Command::Join(_) | Command::Stdio(_) | Command::CheckIn(_) | Command::Completions { .. } => {}
            Command::Status | Command::Doctor => return join::status(&joined, output).await,
            _ => anyhow::bail!(
                "this machine uses the Switchboard at {joined}, and has none of its own. Run this command there. To have one here as well, set SB_HOME; to leave, run `sb join --undo`."
            ),
        }
    }
    match command {
        Command::Join(args) => join::run(args, output).await,
        Command::Secret(command) => secret::run(command, output).await,
        Command::Capture(command) => capture::run(command, output).await,
        Command::Setup(args) => setup::run(args, output).await,
        Command::Up(args) => up::run(args, output).await,
        Command::Down => launch::down::run(output).await,
        Command::Status => status::show(output).await,
        Command::Sessions => sessions::sessions(output).await,
        Command::Projects => sessions::projects(output).await,
        Command::Console(args) => console::run(args, output).await,
        Command::Doctor => doctor::run(output).await,
        Command::Reload => connect::reload(output).await,
        Command::Restart { connector } => connect::restart(connector, output).await,
        Command::Agent(command) => agent::run(command, output).await,
        Command::Connect(command) => connect::run(command, output).await,
        Command::Import(args) => import::run(args, output).await,
        Command::Client(command) => client::run(command, output).await,
        Command::Usage(args) => usage::run(args, output).await,
        Command::Tools(args) => tools::list(args, output).await,
        Command::Call(args) => tools::call(args, output).await,
        Command::Explain(args) => tools::explain(args, output).await,
        Command::Inbox(args) => inbox::run(args, output).await,
        Command::Approvals => approvals::list(output).await,
        Command::Approve(args) => approvals::approve(args, output).await,
        Command::Deny(args) => approvals::deny(args, output).await,
        Command::Standing(args) => standing::run(args, output).await,
        Command::Marks(args) => guard::run(args, output).await,
        Command::Changes(args) => changes::run(args, output).await,
        Command::Backup { file } => backup::back_up(file, output).await,
        Command::Restore { file } => backup::restore(file, output).await,
        Command::Export { file } => backup::export(file, output).await,
        Command::Log(args) => log::run(args, output).await,
        Command::Snippet(args) => snippet::run(args).await,
        Command::Stdio(args) => stdio::run(args).await,
        Command::Login(args) => login::run(args, output).await,
        Command::Tasks(args) => tasks::run(args, output).await,
        Command::Lanes(args) => lanes::run(args, output).await,
        Command::CheckIn(args) => check_in::run(args, output).await,
        Command::Talk(command) => talk::run(command, output).await,
        Command::Memory(command) => memory::run(command, output).await,
        Command::Model(command) => model::run(command, output).await,
        Command::Directory(command) => refresh::directory(command).await,
        Command::Notes(command) => refresh::notes(command).await,
        Command::Arp(command) => arp::run(command, output).await,
        Command::Oauth(command) => oauth::run(command, output).await,
        Command::Service(command) => service::run(command, output).await,
        Command::Notify { text } => status::notify(text, output).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sb", &mut script);
            output::write(&String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}
