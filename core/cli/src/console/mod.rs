//! `sb console`: the operator's page, served on loopback by this process.

mod actions;
mod assets;
mod keys;
mod server;
mod views;

use std::{net::Ipv4Addr, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use keys::Keys;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::{
    core::Core,
    login::open_browser,
    output::{self, Output},
};

const MAX_TYPED_BYTES: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Open the link in your browser; other users of this machine may see it in `ps`
    #[arg(long)]
    open: bool,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    Core::running().await?;
    let port = args.port.unwrap_or_default();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
    let (port, keys) = (listener.local_addr()?.port(), Arc::new(Mutex::new(Keys::default())));

    let print_link = || {
        // A fragment is in no request, so nothing that only fetches the link can use it up.
        let url = format!("http://127.0.0.1:{port}/#link={}", keys.lock().new_link(Instant::now())?);
        match output.json {
            true => output::write_json(&json!({ "url": url }).to_string()),
            false => say!("{url}"),
        }
        eprintln!("This link works once, within 10 minutes. Enter makes another; Ctrl-C ends the console.");
        anyhow::Ok(url)
    };
    let url = print_link()?;
    if args.open {
        open_browser(&url);
    }
    let more_links = async {
        let mut lines = FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(MAX_TYPED_BYTES));
        // A background job that reads its terminal is stopped.
        while !is_in_background() && lines.next().await.is_some_and(|line| line.is_ok()) {
            print_link()?;
        }
        anyhow::Ok(())
    };
    let serve = async { Ok(axum::serve(listener, server::router(port, keys.clone())).await?) };
    tokio::try_join!(serve, more_links).map(drop)
}

fn is_in_background() -> bool {
    rustix::termios::tcgetpgrp(std::io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}
