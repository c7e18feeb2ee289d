//! The operator's page, served on loopback. It reaches the core by the admin API.

mod actions;
mod assets;
mod branches;
mod diff;
mod inbox;
mod keys;
mod outcomes;
mod server;
mod views;
mod watch;

use std::{net::Ipv4Addr, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use server::Shared;
use switchboard_lanes::Source;
use tokio::net::TcpListener;

pub const PAGES: [&str; 10] =
    ["overview", "inbox", "team", "tasks", "lanes", "mail", "memory", "connectors", "access", "calls"];

pub struct Console {
    port: u16,
    shared: Arc<Shared>,
}

impl Console {
    /// Listens on 127.0.0.1; port 0 is a free one. The returned future serves the page.
    pub async fn bind(port: u16, lanes: Source) -> Result<(Self, impl Future<Output = Result<()>>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let console = Self { port: listener.local_addr()?.port(), shared: Arc::new(Shared::new(lanes)) };
        let router = server::router(console.port, console.shared.clone());
        Ok((console, async { Ok(axum::serve(listener, router).await?) }))
    }

    /// A one-time link. Its secret is in the fragment, which is never sent, so a prefetch cannot use it up.
    pub fn new_link(&self, page: Option<&str>) -> String {
        let (secret, page) =
            (self.shared.keys.lock().new_link(Instant::now()), page.map(|page| format!("/{page}")));
        format!("http://127.0.0.1:{}/#link={secret}{}", self.port, page.unwrap_or_default())
    }

    /// Returns when no page has been open for a while.
    pub async fn closed(&self) {
        self.shared.watchers.gone().await;
    }
}
