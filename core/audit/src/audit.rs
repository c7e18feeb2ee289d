//! One line for each call, written before its reply, with no argument or result values.
//! No call is sent unless its line is sure of a place.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io::{self, IoSlice},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    task::Poll,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use switchboard_model::identity::Origin;
use switchboard_process::text::clip;
use tokio::sync::watch;

use crate::{
    Counts,
    daily::DailyFile,
    journal::{Entry, Journal},
    line::{Line, MAX_NAME_CHARS},
    notices::Notices,
    traces::Traces,
};

pub(super) const PREFIX: &str = "audit";
/// Lines of refusals and of the operator's actions that wait while the log cannot be written.
const MAX_UNWRITTEN: usize = 10_000;
const LINES_PER_WRITE: usize = 256;

#[derive(Clone)]
pub struct Audit(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    state: Mutex<State>,
    notices: Notices,
    written: watch::Sender<()>,
    traces: OnceLock<Traces>,
}

struct State {
    file: DailyFile,
    journal: Journal,
    unwritten: VecDeque<(Vec<u8>, Option<Entry>)>,
    failure: Option<String>,
    counts: Counts,
}

impl State {
    fn catch_up(&mut self, now: Timestamp) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let lines = self.unwritten.iter().take(LINES_PER_WRITE).map(|(text, _)| IoSlice::new(text));
            let written = self.file.append(now, &lines.collect::<Vec<_>>())?;
            self.unwritten
                .drain(..written)
                .flat_map(|(_, entry)| entry)
                .for_each(|entry| self.journal.leave(entry));
        }
        Ok(())
    }
}

/// A line that is written when this is dropped.
pub struct QueuedLine {
    audit: Audit,
    /// Other calls are running, which may end in this turn of the event loop.
    has_company: bool,
}

impl QueuedLine {
    /// Lets the tasks that are ready go first, so that calls that end together share one write.
    pub async fn write_with_others(mut self) {
        // tokio's `yield_now` would also wait for the next round of input.
        let turn = poll_fn(|task| match std::mem::take(&mut self.has_company) {
            true => {
                task.waker().wake_by_ref();
                Poll::Pending
            }
            false => Poll::Ready(()),
        });
        turn.await;
    }
}

impl Drop for QueuedLine {
    fn drop(&mut self) {
        self.audit.flush();
    }
}

impl Audit {
    /// Writes the lines that a killed core owed. Only for the process that holds the home.
    pub fn open_dir(dir: &Path, notices: Notices) -> Self {
        let (journal, owed) = Journal::open(dir);
        let unwritten = owed.into_iter().map(|(text, entry)| (text, Some(entry))).collect();
        let state = State {
            file: DailyFile::new(dir, PREFIX),
            journal,
            unwritten,
            failure: None,
            counts: Counts::default(),
        };
        let written = watch::Sender::new(());
        let audit = Self(Arc::new(Shared {
            dir: dir.to_owned(),
            state: Mutex::new(state),
            notices,
            written,
            traces: OnceLock::new(),
        }));
        audit.sweep();
        audit
    }

    /// From now on each call also gets a span. Only the first has an effect.
    pub fn trace_with(&self, traces: Traces) {
        let _ = self.0.traces.set(traces);
    }

    pub fn traces(&self) -> Option<&Traces> {
        self.0.traces.get()
    }

    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// Changes whenever a line is written.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.0.written.subscribe()
    }

    pub fn counts(&self) -> Counts {
        self.0.state.lock().counts.clone()
    }

    /// Why calls are being refused, if they are.
    pub fn failure(&self) -> Option<String> {
        self.0.state.lock().failure.clone()
    }

    /// Writes what is waiting, and forgets the calls that have ended.
    pub fn sweep(&self) {
        let (state, now) = (&mut *self.0.state.lock(), Timestamp::now());
        if state.failure.is_some() || !state.unwritten.is_empty() {
            let outcome = state.file.make_room(now).and_then(|()| state.catch_up(now));
            state.failure = self.note_failure(state.failure.take(), outcome).err();
        }
        state.journal.tidy();
    }

    /// Records a request whose credential was missing or wrong.
    pub fn unauthenticated(&self, origin: &Origin, request: &str) {
        let line = Line {
            agent: "?",
            server: clip(origin.endpoint.as_deref().unwrap_or("-"), MAX_NAME_CHARS),
            method: clip(request, MAX_NAME_CHARS),
            via: origin.via_name(),
            ip: origin.address.as_deref(),
            denied: true,
            error: Some("invalid or missing token"),
            code: Some(switchboard_model::ErrorCode::Unauthenticated.name()),
            ..Line::default()
        };
        self.clone().queue(line, None);
    }

    /// Notes a call that is about to be sent. `None` if it must not be.
    pub(super) fn reserve(&self, line: Line) -> Option<Entry> {
        let (state, now) = (&mut *self.0.state.lock(), Timestamp::now());
        let entry = state.file.make_room(now).and_then(|()| state.catch_up(now));
        let entry =
            self.note_failure(state.failure.take(), entry.and_then(|()| state.journal.enter(now, line)));
        entry.map_err(|failure| state.failure = Some(failure)).ok()
    }

    pub(super) fn queue(self, line: Line, entry: Option<Entry>) -> QueuedLine {
        let now = Timestamp::now();
        let text = Line { id: entry.map(|entry| entry.id), ..line }.encode(now);
        let mut state = self.0.state.lock();
        state.counts.add(&line, entry.is_some());
        if entry.is_some() || state.unwritten.len() < MAX_UNWRITTEN {
            state.unwritten.push_back((text, entry));
        }
        let has_company = state.journal.running() > 1;
        drop(state);
        QueuedLine { audit: self, has_company }
    }

    fn flush(&self) {
        let state = &mut *self.0.state.lock();
        // Only a reservation or a sweep ends a failure: a short line may fit where a call's would not.
        if let Err(error) = state.catch_up(Timestamp::now()) {
            state.failure = self.note_failure::<()>(state.failure.take(), Err(error)).err();
        }
        let _ = self.0.written.send(());
    }

    /// The operator is told when a failure begins.
    fn note_failure<T>(&self, known: Option<String>, outcome: io::Result<T>) -> Result<T, String> {
        outcome.map_err(|error| {
            known.unwrap_or_else(|| {
                let dir = self.0.dir.display();
                let text = format!(
                    "The audit log in {dir} cannot be written: {error}. Calls are refused until it can."
                );
                self.0.notices.send(text.clone(), None);
                text
            })
        })
    }
}
