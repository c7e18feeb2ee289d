//! Search by meaning. One task owns the helper: it starts it when there is work, gives queries
//! their turn between batches of rows, and ends it when idle. Without it, every search is by words.

mod helper;
mod tables;
mod vectors;
mod worker;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use switchboard_process::text::clip;
use switchboard_store::{Error, Store, rusqlite};
pub use tables::Collection;
use tables::Digest;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use vectors::Cache;
pub use vectors::Probe;

/// Of one collection. At 384 dimensions they take about 110 MB while the helper runs.
pub const MAX_ROWS: usize = 250_000;
/// Of those that are in no table.
const MAX_TEXTS: usize = 20_000;
const MAX_TEXT_CHARS: usize = 1000;
const QUEUED_REQUESTS: usize = 64;

/// What a caller needs a vector for, which decides how long it waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Search,
    /// For remarks on a write that has been made.
    Advice,
}

impl Purpose {
    fn timeout(self) -> Duration {
        Duration::from_millis(if self == Self::Search { 5000 } else { 800 })
    }
}

enum Request {
    Probe {
        text: String,
        purpose: Purpose,
        reply: oneshot::Sender<Probe>,
    },
    /// Reads the model's folder again, and indexes what waits.
    Reload(oneshot::Sender<()>),
    /// Texts have been added to `wanted`.
    Index,
}

#[derive(Clone, Default)]
pub struct State {
    /// The installed model's name.
    pub model: Option<String>,
    /// Why the helper last failed, until it works again.
    pub failure: Option<String>,
    pub helper_pid: Option<u32>,
    /// Why the helper has no sandbox.
    pub unconfined: Option<String>,
    busy_since: Option<Instant>,
}

pub struct Status {
    pub state: State,
    /// By collection.
    pub vectors: Vec<(String, usize)>,
    pub waiting: usize,
}

pub struct Settings {
    pub folder: PathBuf,
    pub collections: Vec<Collection>,
    /// How long the helper may be idle.
    pub idle_time: Box<dyn Fn() -> Duration + Send + Sync>,
    /// An ephemeral core indexes only for a search, or after a reload.
    pub indexes_unasked: bool,
}

#[derive(Clone)]
pub struct Meaning(Arc<Shared>);

struct Shared {
    store: Store,
    requests: mpsc::Sender<Request>,
    /// Until [`Meaning::start`] takes it.
    inbox: Mutex<Option<mpsc::Receiver<Request>>>,
    /// It also changes after each batch.
    state: watch::Sender<State>,
    cache: Mutex<Arc<Cache>>,
    /// Texts outside any table that wait for a vector.
    wanted: Mutex<IndexMap<Digest, String>>,
}

impl Meaning {
    /// It has no model until it is started.
    pub fn new(store: Store) -> Self {
        let (requests, inbox) = mpsc::channel(QUEUED_REQUESTS);
        let (state, cache, wanted) = Default::default();
        Self(Arc::new(Shared { store, requests, inbox: Mutex::new(Some(inbox)), state, cache, wanted }))
    }

    pub async fn start(&self, settings: Settings) {
        let inbox = self.0.inbox.lock().take();
        if let Some(inbox) = inbox {
            let mut worker = worker::Worker::new(Arc::downgrade(&self.0), settings);
            worker.load_model().await;
            tokio::spawn(worker.run(inbox, self.0.store.commits()));
        }
    }

    /// Returns once the model that is in its folder now is the one in use.
    pub async fn reload(&self) {
        let (reply, done) = oneshot::channel();
        if self.0.requests.send(Request::Reload(reply)).await.is_ok() {
            let _ = done.await;
        }
    }

    pub fn has_model(&self) -> bool {
        self.0.state.borrow().model.is_some()
    }

    /// What to tell a caller whose search got no vector although there is a model, lest it trust a miss.
    pub fn caveat(&self, is_by_meaning: bool) -> Option<&'static str> {
        (self.has_model() && !is_by_meaning)
            .then_some("(searched by words only, since the model did not answer)")
    }

    /// Drops the vectors that are in memory, after a purge.
    pub fn forget(&self) {
        *self.0.cache.lock() = Arc::default();
    }

    /// `None` if there is no model, or no answer in time.
    pub async fn probe(&self, text: &str, purpose: Purpose) -> Option<Probe> {
        // It has already kept one caller waiting in vain.
        let is_stuck =
            self.0.state.borrow().busy_since.is_some_and(|since| since.elapsed() > purpose.timeout() * 3 / 4);
        // Half of the queue is kept for searches.
        let is_crowded = purpose == Purpose::Advice && self.0.requests.capacity() < QUEUED_REQUESTS / 2;
        if !self.has_model() || is_stuck || is_crowded {
            return None;
        }
        let (reply, probe) = oneshot::channel();
        self.0
            .requests
            .try_send(Request::Probe { text: clip(text, MAX_TEXT_CHARS).to_owned(), purpose, reply })
            .ok()?;
        timeout(purpose.timeout(), probe).await.ok()?.ok()
    }

    /// The vectors that these texts have so far. The others are made in the background.
    pub async fn prepare(&self, texts: Arc<[String]>) -> Result<Vec<Option<Vec<i8>>>, Error> {
        let shared = self.0.clone();
        let looking = self.0.store.read(move |db| {
            let look_up = |text: &String| {
                let text = clip(text, MAX_TEXT_CHARS);
                let digest = Sha256::digest(text).into();
                let (vector, mut wanted) = (tables::of_text(db, &digest)?, shared.wanted.lock());
                if vector.is_none() && wanted.len() < MAX_TEXTS {
                    wanted.insert(digest, text.to_owned());
                }
                Ok(vector)
            };
            Ok::<Vec<_>, Error>(texts.iter().map(look_up).collect::<rusqlite::Result<_>>()?)
        });
        let vectors = looking.await?;
        if vectors.contains(&None) {
            let _ = self.0.requests.try_send(Request::Index);
        }
        Ok(vectors)
    }

    /// How near each text is to the query. `None` unless all have their vectors in time.
    pub async fn similarities(&self, query: &str, texts: Arc<[String]>) -> Option<Vec<f64>> {
        let comparing = async {
            let (probe, mut state) = (self.probe(query, Purpose::Search).await?, self.0.state.subscribe());
            loop {
                let vectors = self.prepare(texts.clone()).await.ok()?;
                if let Some(similarities) =
                    vectors.iter().map(|vector| Some(probe.similarity(vector.as_ref()?))).collect()
                {
                    return Some(similarities);
                }
                let is_over = |state: &State| {
                    state.failure.is_some() || state.model.is_none() || self.0.wanted.lock().is_empty()
                };
                let state = state.wait_for(is_over).await.ok()?.clone();
                (state.failure.is_none() && state.model.is_some()).then_some(())?;
            }
        };
        timeout(Purpose::Search.timeout(), comparing).await.ok()?
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let texts = self.0.wanted.lock().len();
        let read = self
            .0
            .store
            .read(|db| Ok::<_, Error>((tables::counts(db)?, tables::waiting(db, i64::MAX as usize)?)));
        let (vectors, rows) = read.await?;
        Ok(Status { state: self.0.state.borrow().clone(), vectors, waiting: rows + texts })
    }
}
