//! `sb-core`: the process that owns the connectors, the secrets and the state.

mod access;
mod agents;
mod backups;
mod connections;
mod core;
mod database;
mod doctor;
mod edges;
mod error;
mod grpc;
mod inbox;
mod joins;
mod layout;
mod lock;
mod metrics;
mod namesakes;
mod os;
mod pending;
mod reload;
mod run;
mod sandbox_paths;
mod search;
mod status;
mod tls;
mod traces;
mod upkeep;
mod watch;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use switchboard_connectors::keeper;
use switchboard_process::{lifeline, text::printable_lines};

/// Switchboard's core: runs the connectors and serves gRPC on Unix sockets.
///
/// It is configured by the SB_* variables and by config/ in the home. `sb up` runs it with the edge.
#[derive(Parser)]
#[command(name = "sb-core", version)]
struct Args {
    /// Stop when standard input closes, as it does when `sb up` dies
    #[arg(long)]
    supervised: bool,
    /// Serve one `sb` command on the socket that is standard input, and start no connector
    #[arg(long, hide = true)]
    ephemeral: bool,
    /// Make this backup the database, for `sb restore`
    #[arg(long, hide = true)]
    restore: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == keeper::NAME) {
        return keeper::main();
    }
    let args = Args::parse();
    os::forbid_dumps();
    // One thread serves more calls than several that hand them to each other; heavy work leaves it.
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(
            |runtime| {
                let outcome = runtime.block_on(async {
                    match &args.restore {
                        Some(backup) => backups::restore(backup).await,
                        None if args.ephemeral => run::ephemeral().await,
                        None => run::serve(args.supervised).await,
                    }
                });
                runtime.shutdown_timeout(std::time::Duration::from_secs(1));
                outcome
            },
        );
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if args.ephemeral && error.is::<lock::HomeInUseError>() => {
            ExitCode::from(lifeline::EXIT_HOME_IN_USE)
        }
        Err(error) => {
            eprintln!("sb-core: {}", printable_lines(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// Runs file work off the serving thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    switchboard_proto::json::off_thread_if_heavy(usize::MAX, work).await
}
