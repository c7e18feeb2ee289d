//! The messages for a server's standard input. Each stays in our queue until the server is ready
//! for it, since what is in the pipe cannot be taken back.

use std::{
    collections::VecDeque,
    io,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use switchboard_model::connector::ConnectorError;
use switchboard_proto::v1::Message;
use tokio::{
    net::unix::pipe,
    sync::Notify,
    time::{Instant, sleep},
};

const MAX_QUEUED_MESSAGES: usize = 8192;
/// For all agents together. Each has a lower limit of its own.
const MAX_QUEUED_BYTES: usize = 256 << 20;
const BATCH_BYTES: usize = 64 << 10;
/// Nothing more is written while a request has been unread in the pipe for this long.
const STALLED_AFTER: Duration = Duration::from_millis(50);
const STALLED_POLL: Duration = Duration::from_millis(20);

pub(super) struct Input {
    /// The writer owns it, so that ending the writer closes it.
    pipe: Weak<pipe::Sender>,
    state: Mutex<State>,
    queued: Notify,
}

#[derive(Default)]
struct State {
    /// Each with its id, if it is a request.
    queue: VecDeque<(Option<u64>, Message)>,
    queued_bytes: usize,
    written: u64,
    /// The requests that may still be in the pipe.
    unread: VecDeque<Written>,
}

struct Written {
    id: u64,
    offset: u64,
    at: Instant,
}

impl Input {
    pub(super) fn new(pipe: &Arc<pipe::Sender>) -> Self {
        Self { pipe: Arc::downgrade(pipe), state: Mutex::default(), queued: Notify::new() }
    }

    pub(super) fn push(&self, id: Option<u64>, message: Message) -> Result<(), ConnectorError> {
        let mut state = self.state.lock();
        if state.queued_bytes > MAX_QUEUED_BYTES || state.queue.len() >= MAX_QUEUED_MESSAGES {
            return Err(ConnectorError::NotSent("it is not reading its input".into()));
        }
        state.queued_bytes += message.body.len();
        state.queue.push_back((id, message));
        self.queued.notify_one();
        Ok(())
    }

    pub(super) fn pipe_name(&self) -> Option<PathBuf> {
        crate::os::name_of(&*self.pipe.upgrade()?)
    }

    pub(super) fn withdraw(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        let index = state.queue.iter().position(|(queued, _)| *queued == Some(id));
        index.and_then(|index| state.remove(index)).is_some()
    }

    pub(super) fn has_read(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        self.pipe.upgrade().iter().for_each(|pipe| state.forget_read(pipe));
        state.unread.iter().all(|written| written.id != id)
            && state.queue.iter().all(|(queued, _)| *queued != Some(id))
    }

    /// Returns only if the pipe breaks.
    pub(super) async fn write_to(&self, pipe: &pipe::Sender) -> io::Result<()> {
        loop {
            while self.state.lock().queue.is_empty() {
                self.queued.notified().await;
            }
            while self.state.lock().is_stalled(pipe) {
                sleep(STALLED_POLL).await;
            }
            pipe.writable().await?;
            let mut rest = unless_full(self.state.lock().write_some(pipe))?;
            while !rest.is_empty() {
                pipe.writable().await?;
                let written = unless_full(pipe.try_write(&rest))?;
                rest.advance(written);
                self.state.lock().written += written as u64;
            }
        }
    }
}

fn unless_full<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(
        |error| if error.kind() == io::ErrorKind::WouldBlock { Ok(T::default()) } else { Err(error) },
    )
}

impl State {
    fn remove(&mut self, index: usize) -> Option<Option<u64>> {
        let (id, message) = self.queue.remove(index)?;
        self.queued_bytes -= message.body.len();
        Some(id)
    }

    fn forget_read(&mut self, pipe: &pipe::Sender) {
        let read = self.written.saturating_sub(rustix::io::ioctl_fionread(pipe).unwrap_or(0));
        let count = self.unread.partition_point(|written| written.offset < read);
        self.unread.drain(..count);
    }

    fn is_stalled(&mut self, pipe: &pipe::Sender) -> bool {
        let is_old =
            |state: &Self| state.unread.front().is_some_and(|oldest| oldest.at.elapsed() > STALLED_AFTER);
        if is_old(self) {
            self.forget_read(pipe);
        }
        is_old(self)
    }

    /// Writes queued messages to the pipe in one call. A message leaves the queue only if at least part of
    /// it was written. Returns the unwritten rest of the last such message.
    fn write_some(&mut self, pipe: &pipe::Sender) -> io::Result<Bytes> {
        let (mut batch, mut ends) = (Vec::new(), Vec::new());
        for (_, message) in &self.queue {
            if !batch.is_empty() && batch.len() + message.body.len() > BATCH_BYTES {
                break;
            }
            message.write(&mut batch);
            batch.push(b'\n');
            ends.push(batch.len());
        }
        let (written, at, mut start) = (pipe.try_write(&batch)?, Instant::now(), 0);
        for end in ends {
            if start < written {
                let (id, offset) = (self.remove(0).flatten(), self.written + start as u64);
                self.unread.extend(id.map(|id| Written { id, offset, at }));
                start = end;
            }
        }
        self.written += written as u64;
        Ok(Bytes::from(batch).slice(written..start))
    }
}
