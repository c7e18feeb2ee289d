//! The operator's page, served on loopback. It reaches the core by the admin API.

mod actions;
mod assets;
mod keys;
mod server;
mod views;

use std::{net::Ipv4Addr, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use keys::Keys;
use parking_lot::Mutex;
use tokio::net::TcpListener;

pub struct Console {
    port: u16,
    keys: Arc<Mutex<Keys>>,
}

impl Console {
    /// Listens on 127.0.0.1; port 0 is a free one. The returned future serves the page.
    pub async fn bind(port: u16) -> Result<(Self, impl Future<Output = Result<()>>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let console = Self { port: listener.local_addr()?.port(), keys: Arc::default() };
        let router = server::router(console.port, console.keys.clone());
        Ok((console, async { Ok(axum::serve(listener, router).await?) }))
    }

    /// A one-time link. Its secret is in the fragment, which is never sent, so a prefetch cannot use it up.
    pub fn new_link(&self) -> String {
        format!("http://127.0.0.1:{}/#link={}", self.port, self.keys.lock().new_link(Instant::now()))
    }
}
