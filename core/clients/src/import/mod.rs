//! Turning clients' entries into connectors. It reads clients' files and never writes them.

pub mod folder;
mod links;
pub mod plan;
mod report;
pub mod scan;
mod scope;
mod server;
pub mod talk_queue;
mod text;
mod translate;
pub mod typed;
pub mod variables;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
pub use plan::{Outcome, Plan, Source};
pub use report::{Connector, ImportReport};
pub use server::Server;
use switchboard_process::output;
use switchboard_proto::{admin::AdminApi, v1::ConnectorStatus};
pub use text::{Reader, Text, WORKSPACE};

use crate::progress::spinner;

/// How long to watch new connectors start. A first `npx` may take longer, and goes on without us.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const START_POLL: Duration = Duration::from_millis(100);

/// Copies an MCP Talk queue into the built-in, and returns how many messages were new.
pub async fn take_mail(core: &AdminApi, queue: &Path) -> Result<u64> {
    let copying = spinner("Copying MCP Talk's mail");
    let imported = talk_queue::import(core, queue).await?;
    drop(copying);
    imported.skipped.iter().for_each(|bad| output::warn(&format!("skipped {}: {}", bad.file, bad.error)));
    Ok(imported.imported as u64)
}

/// The states of these connectors, once none is starting or the wait is over.
pub async fn started(core: &AdminApi, is_watched: impl Fn(&str) -> bool) -> Result<Vec<ConnectorStatus>> {
    let (began, _progress) = (Instant::now(), spinner("Starting the new connectors"));
    loop {
        let mut connectors = core.status().await?.connectors;
        connectors.retain(|status| is_watched(&status.name));
        if connectors.iter().all(|status| status.state != "starting") || began.elapsed() > START_TIMEOUT {
            return Ok(connectors);
        }
        tokio::time::sleep(START_POLL).await;
    }
}
