//! `sb-edge`: the HTTP front. It holds no secrets and no state, and decides nothing: each request
//! goes to the core with its caller's own credential.

mod body;
mod healthz;
mod mcp;
mod oauth;
mod openapi;
mod page;
mod peer;
mod respond;
mod rest;
mod router;
mod server;
mod settings;
mod visit;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Parser;
use switchboard_proto::{
    home::{self, Sockets},
    lifeline,
    link::Link,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// Requests go to the core in batches this small, so that it works on one while the edge reads the next.
const CONNECTIONS_PER_TURN: usize = 8;

/// Switchboard's edge: serves MCP and REST over HTTP, and passes each request to the core.
///
/// It listens on SB_LISTEN, or on the sockets that it inherits. `sb up` runs it with the core.
#[derive(Parser)]
#[command(name = "sb-edge", version)]
struct Args {
    /// Stop when standard input closes, as it does when `sb up` dies
    #[arg(long)]
    supervised: bool,
}

/// What every request needs.
struct Edge {
    link: Link,
    settings: settings::Current,
    stopping: CancellationToken,
}

pub fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sb-edge: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<()> {
    let mut passed = listenfd::ListenFd::from_env();
    let inherited = (0..passed.len()).filter_map(|index| passed.take_tcp_listener(index).transpose());
    let inherited: Vec<_> = inherited.collect::<Result<_, _>>()?;
    let link = Link::to_socket(Sockets::locate()?.edge);

    // One thread serves more calls than several that hand them to each other.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.max_io_events_per_tick(CONNECTIONS_PER_TURN).enable_all().build()?.block_on(async {
        let stop_requested = lifeline::stop_requested(args.supervised)?;
        let adopt = |listener: std::net::TcpListener| {
            listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))
        };
        let listeners = match inherited.is_empty() {
            true => home::bind(&settings::listen_address(&link).await).await.map_err(|why| anyhow!(why))?,
            false => inherited.into_iter().map(adopt).collect::<Result<_, _>>()?,
        };
        let addresses = listeners
            .iter()
            .map(|listener| Ok(listener.local_addr()?.to_string()))
            .collect::<Result<Vec<_>>>()?;
        addresses.iter().for_each(|address| server::announce(address));
        let settings = settings::Current::follow(link.clone(), addresses);
        server::serve(Edge { link, settings, stopping: CancellationToken::new() }, listeners, stop_requested)
            .await;
        Ok(())
    })
}
