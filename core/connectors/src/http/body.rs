//! Reading responses, whole or event by event, within the limit on a message. The limit counts
//! bytes after decompression.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use reqwest::{Response, header::CONTENT_TYPE};
use sse_stream::{Sse, SseByteStream};
use switchboard_proto::limits::CHUNK_BYTES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::{HttpError, HttpResult};

/// Room for an event's framing, and for what came in one read with its end.
const FRAMING_BYTES: usize = 1 << 20;
/// How long a stream has to end after its answer, so that its connection can be used again.
const END_WAIT: Duration = Duration::from_secs(1);

fn too_long(limit: usize) -> HttpError {
    HttpError::Interrupted(format!("its message is over the limit of {} MiB (`max_message_mb`)", limit >> 20))
}

/// Permission to read a long message. Only a few of a server's are read at once, and the rest wait in the
/// network instead of in memory.
pub(crate) struct ReadSlot {
    slots: Arc<Semaphore>,
    taken: Mutex<Option<OwnedSemaphorePermit>>,
    /// Bytes read of the current message.
    read: AtomicUsize,
}

impl ReadSlot {
    pub(crate) fn new(slots: Arc<Semaphore>) -> Self {
        Self { slots, taken: Mutex::default(), read: AtomicUsize::new(0) }
    }

    /// Counts a chunk, and waits for a slot if the message has become long.
    async fn count(&self, bytes: usize) {
        if self.read.fetch_add(bytes, Relaxed) + bytes > CHUNK_BYTES && self.taken.lock().is_none() {
            let permit = self.slots.clone().acquire_owned().await.ok();
            *self.taken.lock() = permit;
        }
    }
}

pub(crate) async fn whole(
    mut response: Response,
    limit: usize,
    slot: Option<&ReadSlot>,
) -> HttpResult<Bytes> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Err(too_long(limit));
        }
        body.extend_from_slice(&chunk);
        if let Some(slot) = slot {
            slot.count(chunk.len()).await;
        }
        // A compressed body may need no further reads, and would otherwise never yield the thread.
        tokio::task::consume_budget().await;
    }
    Ok(body.into())
}

pub(crate) fn is_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/event-stream"))
}

pub(crate) struct Events {
    stream: BoxStream<'static, Result<Sse, sse_stream::Error>>,

    slot: Arc<ReadSlot>,
    limit: usize,
}

impl Events {
    pub(crate) fn new(response: Response, limit: usize, slot: ReadSlot) -> Self {
        let slot = Arc::new(slot);
        let chunks = stream::unfold((response, slot.clone()), move |(mut response, slot)| async move {
            let chunk = response.chunk().await.transpose()?;
            tokio::task::consume_budget().await;
            slot.count(chunk.as_ref().map_or(0, Bytes::len)).await;
            (slot.read.load(Relaxed) <= limit + FRAMING_BYTES).then_some((chunk, (response, slot)))
        });
        Self { stream: SseByteStream::new(chunks).boxed(), slot, limit }
    }

    /// `None` when the stream ends or breaks. An error is one that reading it again would repeat.
    pub(crate) async fn next(&mut self) -> HttpResult<Option<Sse>> {
        // The last event has been delivered.
        self.slot.taken.lock().take();
        // Events come from a buffer, which would otherwise let a flood keep the thread.
        tokio::task::consume_budget().await;
        let event = self.stream.next().await;
        let read = self.slot.read.swap(0, Relaxed);
        match event {
            Some(Ok(event)) if event.data.as_ref().map_or(0, String::len) <= self.limit => Ok(Some(event)),
            Some(Ok(_)) => Err(too_long(self.limit)),
            _ if read > self.limit + FRAMING_BYTES => Err(too_long(self.limit)),
            None | Some(Err(sse_stream::Error::Body(_))) => Ok(None),
            Some(Err(_)) => Err(HttpError::Interrupted("its event stream is not valid".into())),
        }
    }

    pub(crate) fn finish(self) {
        self.slot.taken.lock().take();
        tokio::spawn(tokio::time::timeout(END_WAIT, self.stream.count()));
    }
}
