//! `sb-edge`: the HTTP front. It holds no secrets and no state, and decides nothing: each request
//! goes to the core with its caller's own credential.
#![expect(clippy::result_large_err, reason = "a refusal is a response, which is returned either way")]

mod accounts;
mod approve;
mod body;
mod bridge;
mod context;
mod delivery;
mod dialer;
mod healthz;
mod inherit;
mod join;
mod mcp;
mod oauth;
mod openapi;
mod os;
mod page;
mod peer;
#[cfg(test)]
mod properties;
mod respond;
mod rest;
mod router;
mod server;
mod settings;
mod slots;
mod tls;
mod whole;

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::Parser;
#[cfg(any(test, fuzzing))]
pub use oauth::fuzzing;
use switchboard_process::{
    home::{Listener, Scheme, Sockets},
    lifeline,
    lifeline::ServiceManager,
};
use switchboard_proto::{link::Link, v1::EdgeStatus};
use tokio_util::sync::CancellationToken;

/// Requests go to the core in batches this small, so that it works on one while the edge reads the next.
const CONNECTIONS_PER_TURN: usize = 8;
/// For TLS handshakes and for parsing long bodies.
const WORKER_THREADS: usize = 2 * tls::HANDSHAKE_THREADS;

/// Switchboard's edge: serves MCP and REST over HTTP, and passes each request to the core.
///
/// It listens on SB_LISTEN and SB_TLS_LISTEN, or on the sockets that it inherits. `sb up` runs it
/// with the core.
#[derive(Parser)]
#[command(name = "sb-edge", version)]
struct Args {
    /// Stop when standard input closes, as it does when `sb up` dies
    #[arg(long)]
    supervised: bool,
    /// Try each forbidden act on scratch targets, first free and then caged, and exit
    #[arg(long)]
    check_sandbox: bool,
    /// Print the check's report as JSON
    #[arg(long, requires = "check_sandbox")]
    json: bool,
    #[command(flatten)]
    sandbox: os::SandboxOptions,
}

/// State that all requests share.
struct Edge {
    link: Link,
    settings: settings::SettingsWatcher,
    slots: slots::ConnectionSlots,
    accounts: accounts::MemoryAccounts,
    stopping: CancellationToken,
}

pub fn main() -> ExitCode {
    let outcome = match std::env::args_os().next().unwrap_or_default() {
        name if name == dialer::NAME => dialer::main(),
        name if name == os::TARGET_NAME => os::run_target(),
        _ => match Args::parse() {
            args if args.check_sandbox => os::check_sandbox(args.sandbox, args.json),
            args => run(&args),
        },
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sb-edge: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Opens all that the edge will ever need, enters the sandbox, and only then serves.
fn run(args: &Args) -> Result<()> {
    let sockets = Sockets::locate()?;
    inherit::reexec_with_clean_environment(&sockets)?;
    let mut listeners = inherit::listeners()?;
    if listeners.is_empty() {
        let from_core = settings::ask_before_listening(&sockets.edge)?;
        listeners =
            Listener::bind_all(|name| settings::variable(&from_core, name)).map_err(|why| anyhow!(why))?;
    }
    let urls = listeners.iter().map(Listener::url).collect::<Result<Vec<_>, _>>()?;
    if listeners.iter().any(|listener| listener.scheme == Scheme::Https) {
        tls::seed_randomness()?;
    }
    let (dialer, manager) = (dialer::Dialer::start(&sockets.edge)?, ServiceManager::connect());
    let slots = slots::ConnectionSlots::within_file_limit();
    // One thread serves more calls than several that hand them to each other. It is this one: a
    // runtime of this kind starts no other until it is given work.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_io_events_per_tick(CONNECTIONS_PER_TURN)
        .max_blocking_threads(WORKER_THREADS)
        .enable_all()
        .build()?;

    let sandbox = os::enter_sandbox(args.sandbox);
    if !sandbox.is_on {
        eprintln!("sb-edge: the cage is off ({})", sandbox.description);
    }

    let outcome = runtime.block_on(async {
        let stop_requested = lifeline::stop_requested(args.supervised)?;
        let (link, dialing) = dialer.into_link()?;
        urls.iter().for_each(|url| server::announce(url));
        let own =
            EdgeStatus { pid: std::process::id(), urls, caged: sandbox.is_on, cage: sandbox.description };
        let settings = settings::SettingsWatcher::follow(link.clone(), own).await;
        manager.ready();
        let mut has_lost_dialer = false;
        let stop = async {
            tokio::select! { _ = stop_requested => {}, _ = dialing => has_lost_dialer = true }
            manager.stopping();
            if args.supervised {
                lifeline::make_way();
            }
        };
        let edge =
            Edge { link, settings, slots, accounts: Default::default(), stopping: CancellationToken::new() };
        server::serve(edge, listeners, stop).await?;
        if has_lost_dialer {
            bail!("{} ended, and without it the next core cannot be reached", dialer::NAME);
        }
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}
