//! The thread that owns the writing connection. Jobs that arrive together share one commit, and
//! so one sync, each inside its own savepoint.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use crate::{BUSY_TIMEOUT, Error, health::Health};

const QUEUED_WRITES: usize = 4096;
const WRITES_PER_COMMIT: usize = 256;
/// Readers that overlap keep SQLite from starting its log again. Past this size the writer waits for them.
const MAX_LOG_BYTES: u64 = 16 << 20;
const READERS_WAIT: Duration = Duration::from_secs(1);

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

enum Work {
    Write(Box<dyn Job>),
    /// Runs outside any transaction.
    Maintenance(Box<dyn FnOnce(&Connection) + Send>),
}

type Queue = mpsc::Sender<Work>;

pub(crate) struct Writer(Option<(Queue, JoinHandle<()>)>);

impl Writer {
    pub(crate) fn start(db: Connection, health: Arc<Health>) -> io::Result<Self> {
        let (queue, work) = mpsc::channel(QUEUED_WRITES);
        let thread =
            thread::Builder::new().name("sb-store".into()).spawn(move || serve(&db, &health, work))?;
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
            .try_send(Work::Write(Box::new(Write { work: Some(work), outcome: None, reply })))
            .map_err(|_| Error::Busy)?;
        outcome.await.map_err(|_| Error::Interrupted)?
    }

    pub(crate) async fn between_commits<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, outcome) = oneshot::channel();
        let (queue, _) = self.0.as_ref().ok_or(Error::Interrupted)?;
        let task = Work::Maintenance(Box::new(move |db| drop(reply.send(task(db)))));
        queue.send(task).await.map_err(|_| Error::Interrupted)?;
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

fn serve(db: &Connection, health: &Health, mut queue: mpsc::Receiver<Work>) {
    let (mut arrived, mut log_limit) = (Vec::new(), MAX_LOG_BYTES);
    while queue.blocking_recv_many(&mut arrived, WRITES_PER_COMMIT) > 0 {
        let (mut group, mut maintenance) = (Vec::new(), Vec::new());
        for work in arrived.drain(..) {
            match work {
                Work::Write(job) => group.push(job),
                Work::Maintenance(task) => maintenance.push(task),
            }
        }
        let usable = health.before_write().map_err(Error::from);
        let committed = match group.is_empty() {
            true => Ok(()),
            false => usable.and_then(|()| Ok(commit(db, &mut group)?)),
        };
        let log_bytes = health.after_write(db);
        group.into_iter().for_each(|job| job.finish(committed.clone()));
        if log_bytes > log_limit {
            // A long reader, such as a backup, must not cost every commit a wait.
            let is_empty = empty_log(db, READERS_WAIT).unwrap_or(false);
            log_limit = MAX_LOG_BYTES + if is_empty { 0 } else { log_bytes };
            health.after_write(db);
        } else if log_bytes < MAX_LOG_BYTES {
            log_limit = MAX_LOG_BYTES;
        }
        for task in maintenance {
            task(db);
            health.after_write(db);
        }
    }
}

pub(crate) fn empty_log(db: &Connection, wait: Duration) -> rusqlite::Result<bool> {
    db.busy_timeout(wait)?;
    let is_busy = db.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    db.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!is_busy?)
}

/// A full disk can make SQLite undo the whole transaction, which fails the whole group.
fn commit(db: &Connection, group: &mut [Box<dyn Job>]) -> rusqlite::Result<()> {
    let transaction = rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate)?;
    let changes = db.total_changes();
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
    if db.total_changes() != changes {
        db.prepare_cached("UPDATE commits SET count = count + 1")?.execute([])?;
    }
    transaction.commit()
}
