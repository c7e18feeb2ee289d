//! The one SQLite database: a writer thread that commits in groups, and a few readers.
//! No call into SQLite runs on an async thread.

pub mod backup;
pub mod clock;
mod format;
mod health;
mod revocations;
pub mod salvage;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use format::{FORMAT, in_memory};
pub use health::FileError;
use health::Health;
use parking_lot::Mutex;
pub use revocations::{Revocations, Revoked};
pub use rusqlite;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::{Semaphore, watch};
use writer::Writer;

const READERS: usize = 4;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "{path} has format {found}, and this Switchboard knows formats up to {FORMAT}. \
         It was left untouched: upgrade Switchboard, or restore an older backup."
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{0} is missing or empty")]
    Lost(PathBuf),
    #[error(transparent)]
    File(FileError),
    #[error("cannot open {path}: {error}")]
    Sqlite { path: PathBuf, error: rusqlite::Error },
    #[error("cannot open {path}: {error}")]
    Io { path: PathBuf, error: std::io::Error },
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Sqlite(Arc<rusqlite::Error>),
    #[error("the database cannot be used: {0}. Nothing was stored; see `sb doctor`")]
    File(FileError),
    #[error("too many writes are waiting for the database; nothing was stored, so try again")]
    Busy,
    #[error("a long read, such as a backup, keeps the database's log from being emptied")]
    InUse,
    #[error("the database work was cut short")]
    Interrupted,
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        Self::File(error)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(Arc::new(error))
    }
}

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    path: PathBuf,
    idle_readers: Mutex<Vec<Connection>>,
    reader_slots: Arc<Semaphore>,
    health: Arc<Health>,
    revocations: Revocations,
    commits: watch::Sender<()>,
    // Last, so that the writer closes last and checkpoints the log.
    writer: Writer,
}

impl Store {
    /// Opens the database, creating or migrating it. Blocks.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Self::start(path, format::open(path, format::MIGRATIONS, true)?)
    }

    /// As [`Self::open`], but a missing or empty database is an error.
    pub fn open_existing(path: &Path) -> Result<Self, OpenError> {
        Self::start(path, format::open(path, format::MIGRATIONS, false)?)
    }

    fn start(path: &Path, db: Connection) -> Result<Self, OpenError> {
        let (health, revoked) = (Arc::new(Health::new(path, &db)), path.with_file_name("revoked"));
        Ok(Self(Arc::new(Shared {
            path: path.to_owned(),
            idle_readers: Mutex::default(),
            commits: watch::Sender::default(),
            reader_slots: Arc::new(Semaphore::new(READERS)),
            revocations: Revocations::open(revoked.clone())
                .map_err(|error| OpenError::Io { path: revoked, error })?,
            writer: Writer::start(db, health.clone())
                .map_err(|error| OpenError::Io { path: path.to_owned(), error })?,
            health,
        })))
    }

    pub fn revocations(&self) -> &Revocations {
        &self.0.revocations
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Runs `job` as one transaction, undone if it fails. `Ok` means that it is on disk.
    pub async fn write<T, E>(
        &self,
        job: impl FnOnce(&Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let counted = move |db: &Connection| {
            let before = db.total_changes();
            job(db).map(|value| (value, db.total_changes() != before))
        };
        let (value, has_changed) = self.0.writer.run(counted).await?;
        if has_changed {
            self.0.commits.send_replace(());
        }
        Ok(value)
    }

    /// Changes after each write that changed a row, and whose caller has waited for it.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.0.commits.subscribe()
    }

    /// Runs `job` on one snapshot of the database, beside the writer.
    pub async fn read<T, E>(
        &self,
        job: impl FnOnce(&Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let slot = self.0.reader_slots.clone().acquire_owned().await.map_err(|_| Error::Interrupted)?;
        let shared = self.0.clone();
        let reading = tokio::task::spawn_blocking(move || {
            shared.health.require_present().map_err(Error::from)?;
            let idle = shared.idle_readers.lock().pop();
            let mut reader = idle.map_or_else(|| open_reader(&shared.path), Ok).map_err(Error::from)?;
            let outcome = job(&*reader.transaction().map_err(Error::from)?);
            shared.idle_readers.lock().push(reader);
            drop(slot);
            outcome
        });
        reading.await.map_err(|_| Error::Interrupted)?
    }

    /// Moves all of the log into the database, and empties it. False if a reader prevented that.
    pub async fn checkpoint(&self) -> Result<bool, Error> {
        self.0.writer.between_commits(|db| Ok(writer::empty_log(db, BUSY_TIMEOUT)?)).await
    }

    /// Rewrites the database and empties its log, so that neither holds anything that was deleted.
    pub async fn vacuum(&self) -> Result<(), Error> {
        self.0.writer.between_commits(|db| Ok(db.execute_batch("VACUUM")?)).await?;
        if self.checkpoint().await? { Ok(()) } else { Err(Error::InUse) }
    }

    /// From now on, a write is in the database's own file before it is acknowledged.
    pub async fn write_through(&self) -> Result<(), Error> {
        self.0.writer.between_commits(|db| Ok(db.pragma_update(None, "wal_autocheckpoint", 1)?)).await
    }

    /// What is wrong with the files, as far as that is known without reading them.
    pub fn file_error(&self) -> Option<FileError> {
        self.0.health.cached_status().err()
    }

    /// Checks whether another process has changed the files, then checkpoints the log.
    pub async fn inspect(&self) -> Result<(), Error> {
        let health = self.0.health.clone();
        let task = move |db: &Connection| {
            health.before_write()?;
            Ok(db.query_one("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?)
        };
        self.0.writer.between_commits(task).await
    }

    /// Reads every page. After it has found damage, nothing more is written. Blocks.
    pub fn check(&self) -> Result<(), FileError> {
        self.0.health.check()
    }

    /// Copies the database through the writer, which can still read a deleted file.
    pub async fn rescue(&self, to: PathBuf) -> Result<(), backup::Error> {
        let task = move |db: &Connection| {
            let copy = backup::snapshot_of(db, to.parent().unwrap_or(&to));
            Ok(copy.and_then(|copy| Ok(backup::keep(copy, &to)?)))
        };
        self.0.writer.between_commits(task).await.map_err(std::io::Error::other)?
    }
}

/// Never creates the file.
fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    Ok(connection)
}

fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    let reader = connect(path)?;
    reader.pragma_update(None, "query_only", true)?;
    Ok(reader)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failed_write_is_undone_and_its_neighbours_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir.path().join("db")).unwrap();
        store.write(|db| Ok::<_, Error>(db.execute_batch("CREATE TABLE t (n)")?)).await.unwrap();

        let writes = (0..50).map(|n| {
            store.write(move |db| {
                db.execute("INSERT INTO t VALUES (?)", [n])?;
                assert!(n != 7, "a job that panics");
                if n % 2 == 0 { Ok(()) } else { Err(Error::Busy) }
            })
        });
        let outcomes = futures::future::join_all(writes).await;

        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 25);
        let stored = store.read(|db| {
            Ok::<(u32, u32), Error>(
                db.query_row("SELECT count(*), sum(n % 2) FROM t", [], |row| row.try_into())?,
            )
        });
        assert_eq!(stored.await.unwrap(), (25, 0));
    }
}
