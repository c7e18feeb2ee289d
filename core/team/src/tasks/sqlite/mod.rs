//! Tasks in our own database. Each call is one transaction, which first ends what has lapsed.

mod announcing;
mod boards;
mod changes;
mod claims;
mod closing;
mod columns;
mod finding;
mod holds;
mod queries;
mod recurring;
mod rows;
mod runs;
mod show;
#[cfg(test)]
pub(super) mod tests;

use std::{cell::RefCell, sync::Arc, time::Duration};

pub use finding::TaskText;
pub use holds::{Hold, Step};
use jiff::{Timestamp, tz::TimeZone};
use switchboard_model::{
    Error,
    throttle::{Source, Throttle},
};
use switchboard_store::rusqlite::Connection;
use tokio::sync::{Mutex, watch};

use crate::Context;

type Result<T> = std::result::Result<T, Error>;

/// The keeper reads the clock every second, so a longer gap is time in which the machine slept.
const LONGEST_GAP_SECONDS: i64 = 3;
const NOTICES_PER_MINUTE: u32 = 6;

#[derive(Clone)]
pub struct Sqlite {
    pub context: Context,
    readied: watch::Sender<i64>,
    /// False only while nothing is claimed or reserved.
    pub may_have_leases: watch::Sender<bool>,
    /// In Unix seconds.
    last_reading: Arc<Mutex<i64>>,
    notices: Arc<Throttle>,
}

/// The tables inside one transaction, at one moment.
pub struct Transaction<'a> {
    db: &'a Connection,
    /// Unix seconds.
    now: i64,
    zone: TimeZone,
    effects: RefCell<Effects>,
}

/// Who must be told of a transaction.
#[derive(Default)]
struct Effects {
    has_readied: bool,
    has_claimed: bool,
    may_wake: bool,
    notice: Option<String>,
}

impl<'a> Transaction<'a> {
    fn open(db: &'a Connection, now: i64, zone: TimeZone) -> Self {
        Self { db, now, zone, effects: RefCell::default() }
    }
}

impl Sqlite {
    pub fn new(context: Context, readied: watch::Sender<i64>) -> Self {
        Self {
            context,
            readied,
            may_have_leases: watch::Sender::new(true),
            last_reading: Arc::new(Mutex::new(Timestamp::now().as_second())),
            notices: Arc::new(Throttle::new(NOTICES_PER_MINUTE, Duration::from_secs(60))),
        }
    }

    /// The time, once the leases have been given back any that the machine slept through.
    async fn now(&self) -> Result<i64> {
        let mut last = self.last_reading.clone().lock_owned().await;
        let (since, now) = (*last, Timestamp::now().as_second());
        if now - since <= LONGEST_GAP_SECONDS || !*self.may_have_leases.borrow() {
            *last = now;
            return Ok(now);
        }
        let store = self.context.store().clone();
        let postponing = async move {
            store.write(move |db| Transaction::open(db, now, TimeZone::UTC).postpone_leases(since)).await?;
            *last = now;
            Ok(now)
        };
        super::engine::to_its_end(postponing).await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (now, zone) = (self.now().await?, self.context.zone());
        let (readied, may_have_leases) = (self.readied.clone(), self.may_have_leases.clone());
        let write = self.context.store().write(move |db| {
            let transaction = Transaction::open(db, now, zone);
            transaction.sweep()?;
            let (outcome, effects) = (job(&transaction)?, transaction.effects.take());
            // Told here, since the caller may be gone by the commit. Whoever wakes looks through
            // the writer, and so after it.
            if effects.has_readied {
                readied.send_modify(|count| *count += 1);
            }
            if effects.has_claimed {
                may_have_leases.send_replace(true);
            }
            Ok::<_, Error>((outcome, effects))
        });
        let (outcome, effects) = write.await?;
        if effects.may_wake {
            self.context.bell.ring();
        }
        if let Some(notice) = effects.notice.filter(|_| self.notices.take(Source::of(None)).is_ok()) {
            self.context.notices.send_about("inbox", notice, None);
        }
        Ok(outcome)
    }

    /// Troubles the writer only if something has lapsed.
    pub async fn read<T: Send + 'static>(
        &self,
        job: impl Fn(&Transaction) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        // On a full disk nothing can be written, and the tasks must still be readable.
        let now = self.now().await.unwrap_or_else(|_| Timestamp::now().as_second());
        let (job, zone) = (Arc::new(job), self.context.zone());
        let (first, first_zone) = (job.clone(), zone.clone());
        let if_current = self.context.store().read(move |db| {
            let transaction = Transaction::open(db, now, first_zone);
            if transaction.needs_sweep()? { Ok(None) } else { first(&transaction).map(Some) }
        });
        if let Some(found) = if_current.await? {
            return Ok(found);
        }
        let _ = self.write(|_| Ok(())).await;
        self.context.store().read(move |db| job(&Transaction::open(db, now, zone))).await
    }

    /// Decided in the writer, so that no claim comes between the look and the rest.
    pub async fn rest_if_idle(&self) -> Result<()> {
        if self.read(|transaction| transaction.has_leases()).await? {
            return Ok(());
        }
        let may_have_leases = self.may_have_leases.clone();
        self.write(move |transaction| Ok(_ = may_have_leases.send_replace(transaction.has_leases()?))).await
    }
}
