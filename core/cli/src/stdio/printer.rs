//! Writes the lines for the client, and confirms each reply once it is written.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use switchboard_process::memory;
use switchboard_proto::{limits::CHUNK_BYTES, link::Receipts};
use tokio::{io::AsyncWriteExt, sync::mpsc, time::timeout};
use tokio_util::task::TaskTracker;

use super::streams::Writer;

pub(super) const QUEUED_LINES: usize = 256;
/// How long after a long line its memory is given back, unless another line comes.
const AT_REST: Duration = Duration::from_secs(3);

/// A line in parts, so that a long body need not be copied.
pub(super) type Line = (Vec<Bytes>, Option<Receipts>);

pub(super) async fn print_all(mut stdout: Writer, mut lines: mpsc::Receiver<Line>) -> Result<()> {
    let (mut queued, confirming, mut has_grown) = (Vec::new(), TaskTracker::new(), false);
    loop {
        let next = lines.recv_many(&mut queued, QUEUED_LINES);
        match if has_grown { timeout(AT_REST, next).await } else { Ok(next.await) } {
            Ok(0) => break,
            Ok(_) => {}
            Err(_) => {
                memory::trim_heap();
                has_grown = false;
                continue;
            }
        }
        let (parts, receipts): (Vec<_>, Vec<_>) = queued.drain(..).unzip();
        let parts = parts.into_iter().flatten().collect::<Vec<Bytes>>();
        for short_or_one in parts.chunk_by(|one, next| one.len().max(next.len()) < CHUNK_BYTES) {
            let joined = if let [only] = short_or_one { only.clone() } else { short_or_one.concat().into() };
            has_grown |= joined.len() >= CHUNK_BYTES;
            stdout.write_all(&joined).await.context("the client has gone")?;
        }
        stdout.flush().await.context("the client has gone")?;
        for receipts in receipts.into_iter().flatten().filter(|receipts| !receipts.is_empty()) {
            confirming.spawn(receipts.confirm());
        }
    }
    confirming.close();
    confirming.wait().await;
    Ok(())
}
