//! The thread that owns the writing connection. Jobs that arrive together share one commit, and
//! so one sync, each inside its own savepoint.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    thread::{self, JoinHandle},
};

use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use crate::Error;

const QUEUED_WRITES: usize = 4096;
const WRITES_PER_COMMIT: usize = 256;

trait Job: Send {
    /// Does the work, and says whether to keep it.
    fn run(&mut self, db: &Connection) -> bool;
    fn finish(self: Box<Self>, commit: Result<(), Error>);
}

struct Write<F, T, E> {
    work: Option<F>,
    outcome: Option<Result<T, E>>,
    reply: oneshot::Sender<Result<T, E>>,
}

impl<F, T, E> Job for Write<F, T, E>
where
    F: FnOnce(&Connection) -> Result<T, E> + Send,
    T: Send,
    E: From<Error> + Send,
{
    fn run(&mut self, db: &Connection) -> bool {
        self.outcome = self.work.take().and_then(|work| catch_unwind(AssertUnwindSafe(|| work(db))).ok());
        matches!(self.outcome, Some(Ok(_)))
    }

    fn finish(self: Box<Self>, commit: Result<(), Error>) {
        let Self { outcome, reply, .. } = *self;
        let outcome = commit.and_then(|()| outcome.ok_or(Error::Interrupted));
        let _ = reply.send(outcome.unwrap_or_else(|error| Err(error.into())));
    }
}

type Queue = mpsc::Sender<Box<dyn Job>>;

pub(crate) struct Writer(Option<(Queue, JoinHandle<()>)>);

impl Writer {
    pub(crate) fn start(db: Connection) -> io::Result<Self> {
        let (queue, mut jobs) = mpsc::channel::<Box<dyn Job>>(QUEUED_WRITES);
        let thread = thread::Builder::new().name("sb-store".into()).spawn(move || {
            let mut group = Vec::new();
            while jobs.blocking_recv_many(&mut group, WRITES_PER_COMMIT) > 0 {
                let commit = commit(&db, &mut group).map_err(Error::from);
                group.drain(..).for_each(|job| job.finish(commit.clone()));
            }
        })?;
        Ok(Self(Some((queue, thread))))
    }

    pub(crate) async fn run<T, E>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        let (queue, _) = self.0.as_ref().ok_or(Error::Interrupted)?;
        queue
            .try_send(Box::new(Write { work: Some(work), outcome: None, reply }))
            .map_err(|_| Error::Busy)?;
        outcome.await.map_err(|_| Error::Interrupted)?
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.0.take() {
            drop(queue);
            // A job may hold the last handle to the store.
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

/// A full disk can make SQLite undo the whole transaction, which fails the whole group.
fn commit(db: &Connection, group: &mut [Box<dyn Job>]) -> rusqlite::Result<()> {
    let transaction = rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate)?;
    for job in group {
        db.prepare_cached("SAVEPOINT job")?.execute([])?;
        let keep = job.run(db);
        if db.is_autocommit() {
            let full = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_FULL);
            return Err(rusqlite::Error::SqliteFailure(full, Some("the disk is full or failing".into())));
        }
        if !keep {
            db.prepare_cached("ROLLBACK TO job")?.execute([])?;
        }
        db.prepare_cached("RELEASE job")?.execute([])?;
    }
    transaction.commit()
}
