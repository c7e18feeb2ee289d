//! The limits that both ends of a socket must agree on.

use std::time::Duration;

/// The largest request an agent may send.
pub const MAX_REQUEST_BYTES: usize = 20 << 20;
/// The most messages in one JSON-RPC batch.
pub const MAX_BATCH: usize = 100;
/// The longest JSON-RPC id or method, so that an envelope always fits one frame.
pub const MAX_NAME_BYTES: usize = 1024;
/// A longer body crosses the shared stream in pieces of this size, so that small calls can pass it.
pub const CHUNK_BYTES: usize = 128 << 10;
/// The largest frame on the shared stream: a chunk, and the headers that came with it.
pub const MAX_FRAME_BYTES: usize = 2 * CHUNK_BYTES;
/// Notifications waiting for one slow reader. Later ones are dropped; the result never is.
pub const MAX_QUEUED_NOTIFICATIONS: usize = 1024;
/// JSON longer than this is parsed off the serving thread.
pub const HEAVY_JSON_BYTES: usize = 256 << 10;
/// How long a new request waits for the next core.
pub const HOLD_FOR_CORE: Duration = Duration::from_secs(10);
/// How long a stopping process lets running calls finish.
pub const DRAIN: Duration = Duration::from_secs(5);
/// HTTP/2 flow-control window on the sockets.
pub const WINDOW_BYTES: u32 = 1 << 20;
