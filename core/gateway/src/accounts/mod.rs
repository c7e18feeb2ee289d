//! The memory that each agent ties up in the core. Past its limits an agent is refused more
//! requests, and its unread replies wait on disk. No other agent notices.

mod spool;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::Mutex;
use spool::{Spool, Spooled};
use switchboard_model::{Error, ErrorCode};
use switchboard_proto::{
    budget::{self, Budget, Hold},
    limits::{CLIENT_LIMIT, MAX_BUILT_IN_VALUES, UNASKED_BYTES},
};

/// What an open request takes beside its own bytes: its task, its queues and its audit line.
pub const REQUEST_BYTES: usize = 16 << 10;
/// What one JSON value can take once it has been parsed.
const VALUE_BYTES: usize = 256;
const MAX_UNREAD_BYTES: usize = 32 << 20;
const MAX_NOTIFICATION_BYTES: usize = 16 << 20;
/// What a queued notification takes beside its body.
const NOTIFICATION_BYTES: usize = 512;
/// For the replies of typed gRPC calls, which have to be built whole.
const MAX_SENDING_BYTES: usize = 48 << 20;
/// Each stream has buffers of its own.
pub const MAX_STREAMS: usize = 1024;

#[derive(Default)]
pub struct Accounts {
    by_agent: Mutex<HashMap<String, Arc<Account>>>,
    spool_dir: OnceLock<PathBuf>,
}

pub struct Account {
    /// Open requests, and short replies that have not left.
    pub requests: Budget,
    unread: Budget,
    notifications: Budget,
    sending: Budget,
    streams: Budget,
    spool: Spool,
}

/// The body of a message that waits for its reader.
pub enum Waiting {
    InMemory(Bytes),
    OnDisk(Spooled),
}

#[derive(Debug, thiserror::Error)]
#[error("the call ran, but its result was dropped: earlier replies to this agent are still unread, and {0}")]
pub struct UnreadError(#[from] io::Error);

impl From<UnreadError> for Error {
    fn from(error: UnreadError) -> Self {
        Self::new(ErrorCode::ResultDropped, error)
    }
}

impl Accounts {
    /// Where unread replies go. Without this, it is the system's temporary folder.
    pub fn spool_in(&self, dir: &Path) {
        let _ = self.spool_dir.set(dir.to_owned());
    }

    pub fn of(&self, agent: &str) -> Arc<Account> {
        let mut accounts = self.by_agent.lock();
        if let Some(account) = accounts.get(agent) {
            return account.clone();
        }
        let (requests, unread, notifications, sending, streams) = Default::default();
        let spool = Spool::new(self.spool_dir.get().cloned().unwrap_or_else(std::env::temp_dir));
        let account = Account { requests, unread, notifications, sending, streams, spool };
        accounts.entry(agent.to_owned()).or_insert(Arc::new(account)).clone()
    }

    pub(crate) fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        self.by_agent.lock().retain(|agent, _| is_known(agent));
    }
}

impl Account {
    pub fn admit_stream(&self) -> Option<Hold> {
        self.streams.try_hold(1, MAX_STREAMS)
    }

    /// Room for the values of a request, in case they are parsed and kept throughout its call.
    pub fn admit_values(&self, values: usize) -> Option<Hold> {
        self.requests.admit(values.min(MAX_BUILT_IN_VALUES) * VALUE_BYTES)
    }

    /// A counted copy. A slice would keep the whole buffer alive that it was read into.
    pub fn keep_short(&self, body: &[u8]) -> Bytes {
        budget::attach(body.to_vec(), self.requests.hold(body.len()))
    }

    /// `None` if too many are unread.
    pub fn keep_notification(&self, body: &[u8]) -> Option<Bytes> {
        let hold = self.notifications.try_hold(body.len() + NOTIFICATION_BYTES, MAX_NOTIFICATION_BYTES)?;
        Some(budget::attach(body.to_vec(), hold))
    }

    /// Keeps a result or a question until its reader is ready.
    pub async fn keep(&self, body: Bytes) -> Result<Waiting, UnreadError> {
        if body.len() <= UNASKED_BYTES {
            return Ok(Waiting::InMemory(self.keep_short(&body)));
        }
        // A server's next message waits until one that is over the clients' limit has left memory.
        let limit = if body.len() > CLIENT_LIMIT + UNASKED_BYTES { 0 } else { MAX_UNREAD_BYTES };
        match self.unread.try_hold(body.len(), limit) {
            Some(hold) => Ok(Waiting::InMemory(budget::attach(body, hold))),
            None => match self.spool.write(body.clone()).await {
                Ok(spooled) => Ok(Waiting::OnDisk(spooled)),
                // With nothing else unread, a full disk is no reason to lose it.
                Err(_) if self.unread.used() == 0 => Ok(Waiting::InMemory(self.unread.count(body))),
                Err(error) => Err(error.into()),
            },
        }
    }

    /// Waits for room to build a reply that takes `copies` times the size of `body`.
    pub async fn take_turn(&self, body: Bytes, copies: usize) -> Result<(Bytes, Hold), UnreadError> {
        let size = copies * body.len();
        if body.len() <= UNASKED_BYTES {
            return Ok((body, self.requests.hold(size)));
        } else if self.sending.used() < MAX_SENDING_BYTES {
            return Ok((body, self.sending.hold(size)));
        }
        let waiting = self.keep(body).await?;
        let hold = self.sending.hold_when_below(size, MAX_SENDING_BYTES).await;
        Ok((waiting.read(0, waiting.size()).await?, hold))
    }
}

impl Waiting {
    pub fn size(&self) -> usize {
        match self {
            Self::InMemory(body) => body.len(),
            Self::OnDisk(spooled) => spooled.size(),
        }
    }

    pub async fn read(&self, from: usize, length: usize) -> io::Result<Bytes> {
        match self {
            Self::InMemory(body) => Ok(body.slice(from..from + length)),
            Self::OnDisk(spooled) => spooled.read(from, length).await,
        }
    }
}
