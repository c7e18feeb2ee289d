//! Telling the operator. A notice that fails is tried again, also by the next core.

mod backlog;
mod channel;
mod desktop;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use channel::{Channel, DeliveryError};
use desktop::FIRST_PAGE;
pub use desktop::has_desktop;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use switchboard_config::env::Env;
use switchboard_process::text::clip;
use switchboard_store::Store;
use tokio::{
    sync::{Notify, OnceCell, OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};

/// Discord, the strictest of the usual receivers, takes 2,000 characters with the link.
const MAX_CHARS: usize = 1700;
/// Of the notices that are not delivered yet. Past it, a new one goes to the log only.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// What a notice counts for beside its text and its link.
const OVERHEAD_BYTES: usize = 2 << 10;
const MAX_SENDING: usize = 32;
/// The pause after a failure doubles from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// A notice that is this late says when it is from.
const LATE_AFTER: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone)]
pub struct Notices(Arc<Shared>);

struct Shared {
    channel: Mutex<Channel>,
    client: OnceCell<reqwest::Client>,
    store: OnceLock<Store>,
    room: Arc<Semaphore>,
    sending: Semaphore,
    /// How many notices have not finished their first try.
    untried: watch::Sender<usize>,
    /// Ends every pause.
    retry_now: Notify,
    health: Mutex<Health>,
}

/// What `sb doctor` reports.
#[derive(Clone, Default)]
pub struct Health {
    /// Why the last try failed, if it did.
    pub error: Option<String>,
    /// How many notices wait for another try.
    pub waiting: usize,
    /// How many were given up since the last test that got through.
    pub dropped: usize,
}

impl Health {
    /// It is kept while any notice waits, since that one may be failing for a reason of its own.
    fn forget_error(&mut self) {
        self.error.take_if(|_| self.waiting == 0);
    }
}

struct Notice {
    text: String,
    link: Option<String>,
    /// Where in the console it is dealt with.
    page: &'static str,
    since: Timestamp,
    /// Its row, once it has failed.
    stored: Option<i64>,
}

impl Notice {
    fn new(text: &str, link: Option<String>) -> Self {
        let shown = clip(text, MAX_CHARS);
        let rest = if shown.len() < text.len() { "… (the event log has the rest)" } else { "" };
        Self { text: format!("{shown}{rest}"), link, page: FIRST_PAGE, since: Timestamp::now(), stored: None }
    }

    fn age(&self) -> SignedDuration {
        Timestamp::now().duration_since(self.since)
    }
}

impl Default for Notices {
    fn default() -> Self {
        Self(Arc::new(Shared {
            channel: Mutex::default(),
            client: OnceCell::new(),
            store: OnceLock::new(),
            room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
            sending: Semaphore::new(MAX_SENDING),
            untried: watch::Sender::new(0),
            retry_now: Notify::new(),
            health: Mutex::default(),
        }))
    }
}

impl Notices {
    /// Chooses the channel. On an error, which is a warning for the operator, it is the log.
    pub fn configure(&self, env: &Env) -> Result<(), String> {
        let channel = Channel::from_env(env);
        let chosen = channel.clone().unwrap_or_default();
        if std::mem::replace(&mut *self.0.channel.lock(), chosen.clone()) != chosen {
            self.0.health.lock().forget_error();
        }
        self.0.retry_now.notify_waiters();
        channel.map(drop).map_err(|why| format!("{why}, so notices go to the log only"))
    }

    /// Takes over what earlier cores could not deliver. Called once, when the channel has been chosen.
    /// An ephemeral core only counts them.
    pub async fn resume(&self, store: &Store, is_ephemeral: bool) -> Result<(), switchboard_store::Error> {
        let _ = self.0.store.set(store.clone());
        for backlog::Stored { id, text, since, error } in backlog::load(store).await? {
            let (notices, notice) =
                (self.clone(), Notice { text, link: None, page: FIRST_PAGE, since, stored: Some(id) });
            let Some(room) = self.reserve(&notice) else {
                backlog::remove(store, id).await?;
                continue;
            };
            let mut health = self.0.health.lock();
            (health.error, health.waiting) = (Some(error), health.waiting + 1);
            if is_ephemeral {
                room.forget();
            } else {
                tokio::spawn(async move { notices.retry(notice, None, room).await });
            }
        }
        Ok(())
    }

    /// Sends in the background. `url` may be a secret link, so it is never logged or stored.
    pub fn send(&self, text: impl Into<String>, url: Option<String>) {
        self.send_about(FIRST_PAGE, text, url);
    }

    /// The same, for what is dealt with on this page of the console.
    pub fn send_about(&self, page: &'static str, text: impl Into<String>, url: Option<String>) {
        let (notices, text) = (self.clone(), text.into());
        tracing::info!(event = "operator_notify", text);
        let mut notice = Notice { page, ..Notice::new(&text, url) };
        let Some(room) = self.reserve(&notice) else { return };
        self.0.untried.send_modify(|untried| *untried += 1);
        tokio::spawn(async move {
            let failure = notices.deliver(&notice).await.err();
            if let Some(DeliveryError { reason, .. }) = &failure {
                notices.0.health.lock().waiting += 1;
                if let Some(store) = notices.0.store.get() {
                    // Without its row, it is still tried for as long as this core runs.
                    notice.stored =
                        backlog::add(store, notice.text.clone(), notice.since, reason.clone()).await.ok();
                }
                tracing::info!(event = "notify_failed", error = reason);
            }
            notices.0.untried.send_modify(|untried| *untried -= 1);
            if failure.is_some() {
                notices.retry(notice, failure, room).await;
            }
        });
    }

    /// Sends now and once, and names the channel that took it.
    pub async fn send_and_wait(&self, text: &str) -> Result<&'static str, String> {
        tracing::info!(event = "operator_notify", text);
        let channel = self.deliver(&Notice::new(text, None)).await.map_err(|error| error.reason)?;
        self.0.health.lock().dropped = 0;
        self.0.retry_now.notify_waiters();
        Ok(channel)
    }

    /// Waits until every notice has been delivered, or has failed and been stored.
    pub async fn settle(&self) {
        let _ = self.0.untried.subscribe().wait_for(|untried| *untried == 0).await;
    }

    pub fn channel_name(&self) -> &'static str {
        self.0.channel.lock().name()
    }

    pub fn health(&self) -> Health {
        self.0.health.lock().clone()
    }

    fn reserve(&self, notice: &Notice) -> Option<OwnedSemaphorePermit> {
        let bytes = OVERHEAD_BYTES + notice.text.len() + notice.link.as_ref().map_or(0, String::len);
        let room = self.0.room.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
        room.inspect_err(|_| self.give_up("1 MiB of notices is waiting")).ok()
    }

    fn give_up(&self, why: &str) {
        self.0.health.lock().dropped += 1;
        tracing::info!(event = "notify_dropped", error = why);
    }

    async fn retry(&self, notice: Notice, mut failure: Option<DeliveryError>, _room: OwnedSemaphorePermit) {
        let mut pause = PAUSES.0;
        loop {
            if let Some(failure) = &failure {
                let asked = failure.retry_after.unwrap_or_default();
                let _ = timeout(pause.max(asked).min(PAUSES.1), self.0.retry_now.notified()).await;
                pause = PAUSES.1.min(2 * pause);
            }
            failure = self.deliver(&notice).await.err();
            match &failure {
                None => break,
                Some(failure) if notice.age() > GIVE_UP_AFTER => break self.give_up(&failure.reason),
                Some(_) => {}
            }
        }
        if let Some((store, id)) = self.0.store.get().zip(notice.stored) {
            // If this fails, the next core sends it a second time.
            let _ = backlog::remove(store, id).await;
        }
        let mut health = self.0.health.lock();
        health.waiting -= 1;
        if failure.is_none() {
            health.forget_error();
        }
    }

    async fn deliver(&self, notice: &Notice) -> Result<&'static str, DeliveryError> {
        let _slot = self.0.sending.acquire().await;
        let channel = self.0.channel.lock().clone();
        let from = (notice.age() > LATE_AFTER)
            .then(|| notice.since.strftime("Delayed since %-d %b, %H:%M UTC: ").to_string());
        let text = from.unwrap_or_default() + &notice.text;
        let outcome = channel.deliver(&self.0.client, &text, notice.link.as_deref(), notice.page).await;
        match &outcome {
            Err(error) => self.0.health.lock().error = Some(error.reason.clone()),
            Ok(()) => self.0.health.lock().forget_error(),
        }
        outcome.map(|()| channel.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn notices_past_the_limit_in_bytes_are_counted_as_dropped() {
        let dir = tempfile::tempdir().unwrap();
        let notices = Notices::default();
        *notices.0.channel.lock() = Channel::File(dir.path().join("missing/notices").display().to_string());

        (0..300).for_each(|_| notices.send("é".repeat(1024), None));
        notices.settle().await;

        let Health { error, waiting, dropped } = notices.health();
        assert_eq!((waiting, dropped), (256, 44));
        assert!(error.unwrap().contains("missing/notices"));
    }
}
