//! Tasks in our own database. Each call is one transaction, which first ends what has lapsed.

mod boards;
mod changes;
mod claims;
mod queries;
mod rows;
mod show;
#[cfg(test)]
pub(super) mod tests;

use std::{cell::Cell, sync::Arc};

use jiff::Timestamp;
use switchboard_model::Error;
use switchboard_store::{Store, rusqlite::Connection};
use tokio::sync::watch;

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Sqlite {
    pub store: Store,
    pub readied: watch::Sender<i64>,
}

/// The tables inside one transaction, at one moment.
pub struct Transaction<'a> {
    db: &'a Connection,
    /// Unix seconds.
    now: i64,
    has_readied: Cell<bool>,
}

impl<'a> Transaction<'a> {
    fn open(db: &'a Connection) -> Self {
        Self { db, now: Timestamp::now().as_second(), has_readied: Cell::new(false) }
    }
}

impl Sqlite {
    pub async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let readied = self.readied.clone();
        let write = self.store.write(move |db| {
            let transaction = Transaction::open(db);
            transaction.sweep()?;
            let outcome = job(&transaction)?;
            // Told here, since the caller may be gone by the commit. Whoever wakes looks through
            // the writer, and so after it.
            if transaction.has_readied.get() {
                readied.send_modify(|count| *count += 1);
            }
            Ok(outcome)
        });
        write.await
    }

    /// Troubles the writer only if something has lapsed.
    pub async fn read<T: Send + 'static>(
        &self,
        job: impl Fn(&Transaction) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let job = Arc::new(job);
        let first = job.clone();
        let if_current = self.store.read(move |db| {
            let transaction = Transaction::open(db);
            if transaction.needs_sweep()? { Ok(None) } else { first(&transaction).map(Some) }
        });
        if let Some(found) = if_current.await? {
            return Ok(found);
        }
        // On a full disk the sweep fails, and the tasks must still be readable.
        let _ = self.write(|_| Ok(())).await;
        self.store.read(move |db| job(&Transaction::open(db))).await
    }
}
