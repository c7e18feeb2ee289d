//! `sb console`.

use anyhow::Result;
use futures::StreamExt;
use serde_json::json;
use switchboard_console::{Console, PAGES};
use switchboard_lanes::Source;
use switchboard_process::output::{self, Output};
use switchboard_proto::admin::AdminApi;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::{lanes::clients, login::open_browser};

const MAX_TYPED_BYTES: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Open the link in your browser; other users of this machine may see it in `ps`
    #[arg(long)]
    open: bool,
    /// The page to begin on
    #[arg(long, value_parser = PAGES)]
    page: Option<String>,
    /// End two minutes after the last tab is closed
    #[arg(long)]
    until_closed: bool,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    AdminApi::running().await?;
    let (console, serve) =
        Console::bind(args.port.unwrap_or_default(), Source { file: None, clients }).await?;
    let print_link = || {
        let url = console.new_link(args.page.as_deref());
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

    tokio::select! {
        ended = futures::future::try_join(serve, more_links) => ended.map(drop),
        () = console.closed(), if args.until_closed => Ok(()),
    }
}

fn is_in_background() -> bool {
    rustix::termios::tcgetpgrp(std::io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}
