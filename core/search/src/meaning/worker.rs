//! The task that owns the helper.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use switchboard_process::embedding::Manifest;
use switchboard_store::Error;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep_until,
};

use super::{
    Probe, Purpose, QUEUED_REQUESTS, Request, Settings, Shared, State,
    helper::Helper,
    tables::{self, Job, Target},
};

/// Texts at a time. A query waits for one batch, so they are small while queries come.
const BATCH: usize = 32;
const BATCH_BESIDE_QUERIES: usize = 8;
const QUERIES_LAST: Duration = Duration::from_secs(10);
/// A search first lets this many rows be indexed, so that it finds what has just been written.
const FRESH_ROWS: usize = 200;
/// Writes come in bursts.
const SETTLING: Duration = Duration::from_millis(200);
/// After a failure. It doubles with each further one, up to ten minutes.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(600);
const TRIM_EVERY: usize = 5000;

pub(super) struct Worker {
    /// The task ends with its last user, so that the database closes.
    shared: Weak<Shared>,
    settings: Settings,
    /// The model whose vectors the database has.
    model: Option<Manifest>,
    helper: Option<Helper>,
    last_use: Instant,
    last_query: Option<Instant>,
    may_have_work: bool,
    /// Until when the writes that have come may settle.
    settled: Instant,
    /// When the helper may be started again, and how long the next failure would put that off.
    retry: Option<(Instant, Duration)>,
    stored: usize,
}

impl Worker {
    pub fn new(shared: Weak<Shared>, settings: Settings) -> Self {
        let (model, helper, last_query, retry, stored) = Default::default();
        Self {
            shared,
            settings,
            model,
            helper,
            last_use: Instant::now(),
            last_query,
            may_have_work: true,
            settled: Instant::now(),
            retry,
            stored,
        }
    }

    fn shared(&self) -> Result<Arc<Shared>> {
        self.shared.upgrade().context("the core is stopping")
    }

    fn report(&self, change: impl FnOnce(&mut State)) {
        if let Some(shared) = self.shared.upgrade() {
            shared.state.send_modify(change);
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Request>, mut commits: watch::Receiver<()>) {
        let mut requests = Vec::new();
        loop {
            let indexes = self.model.is_some() && self.settings.indexes_unasked;
            let next_batch = self.retry.map_or(self.settled, |(at, _)| at);
            let idle_end = self.last_use + (self.settings.idle_time)();
            let (is_running, helper) = (self.helper.is_some(), &mut self.helper);
            tokio::select! {
                biased;
                count = inbox.recv_many(&mut requests, QUEUED_REQUESTS) => match count {
                    0 => return,
                    _ => self.serve(std::mem::take(&mut requests)).await,
                },
                () = async { if next_batch > Instant::now() { sleep_until(next_batch.into()).await } }, if indexes && self.may_have_work => {
                    let is_queried = self.last_query.is_some_and(|last| last.elapsed() < QUERIES_LAST);
                    let outcome = self.index(if is_queried { BATCH_BESIDE_QUERIES } else { BATCH }).await;
                    self.note(outcome);
                }
                () = async { if let Some(helper) = helper { helper.ended().await } }, if is_running => {
                    self.note(Err(anyhow::anyhow!("sb-embed has ended")));
                }
                () = sleep_until(idle_end.into()), if is_running => self.rest(),
                Ok(()) = commits.changed(), if indexes && !self.may_have_work => {
                    (self.may_have_work, self.settled) = (true, Instant::now() + SETTLING);
                }
            }
        }
    }

    async fn serve(&mut self, requests: Vec<Request>) {
        let mut probes = Vec::new();
        for request in requests {
            match request {
                Request::Probe { text, purpose, reply } => probes.push((text, purpose, reply)),
                Request::Index => (self.may_have_work, self.settings.indexes_unasked) = (true, true),
                Request::Reload(done) => {
                    (self.retry, self.settings.indexes_unasked) = (None, true);
                    self.load_model().await;
                    let _ = done.send(());
                }
            }
        }
        probes.retain(|(.., reply)| !reply.is_closed());
        if !probes.is_empty() && self.model.is_some() && self.retry.is_none_or(|(at, _)| at <= Instant::now())
        {
            self.last_query = Some(Instant::now());
            let outcome = self.answer(probes).await;
            self.note(outcome);
        }
    }

    async fn answer(&mut self, probes: Vec<(String, Purpose, oneshot::Sender<Probe>)>) -> Result<()> {
        let waiting =
            self.shared()?.store.read(|db| Ok::<_, Error>(tables::waiting(db, FRESH_ROWS + 1)?)).await?;
        let is_searched = probes.iter().any(|(_, purpose, _)| *purpose == Purpose::Search);
        let (batches, size) = match is_searched && waiting <= FRESH_ROWS {
            true => (waiting.div_ceil(BATCH), BATCH),
            // The newest, among which a duplicate is likeliest.
            false => (usize::from(waiting > 0 && !is_searched), BATCH_BESIDE_QUERIES),
        };
        // On a full disk no vector can be stored, and those that there are still serve.
        for _ in 0..batches {
            match self.index(size).await {
                Err(error) if error.is::<Error>() => break,
                indexed => indexed?,
            }
        }
        let texts: Vec<&str> = probes.iter().map(|(text, ..)| text.as_str()).collect();
        let (vectors, baseline) = self.embed(&texts).await?;
        let cache = self.shared()?.cache.lock().clone();
        for ((.., reply), vector) in probes.into_iter().zip(vectors) {
            let _ = reply.send(Probe { vector, baseline, cache: cache.clone() });
        }
        Ok(())
    }

    /// One batch, of rows or else of other texts.
    async fn index(&mut self, most: usize) -> Result<()> {
        let (store, collections) = (self.shared()?.store.clone(), self.settings.collections.clone());
        let listed = collections.clone();
        let mut jobs = store.read(move |db| Ok::<_, Error>(tables::next_jobs(db, &listed, most)?)).await?;
        let texts = self
            .shared()?
            .wanted
            .lock()
            .iter()
            .rev()
            .take(most.max(jobs.len() + 1) - jobs.len())
            .map(|(digest, text)| (*digest, text.clone()))
            .collect::<Vec<_>>();
        jobs.extend(
            texts.iter().map(|(digest, text)| Job { text: text.clone(), target: Target::Text(*digest) }),
        );
        if jobs.is_empty() {
            self.may_have_work = false;
            return Ok(());
        }
        let (vectors, _) = self.embed(&Vec::from_iter(jobs.iter().map(|job| job.text.as_str()))).await?;
        let trims = (self.stored + jobs.len()) / TRIM_EVERY > self.stored / TRIM_EVERY;
        self.stored += jobs.len();
        let storing = store.write(move |db| {
            jobs.iter().zip(&vectors).try_for_each(|(job, vector)| tables::store(db, &job.target, vector))?;
            if trims {
                tables::trim(db, &collections)?;
            }
            Ok::<_, Error>(())
        });
        storing.await?;
        let shared = self.shared()?;
        texts.iter().for_each(|(digest, _)| _ = shared.wanted.lock().swap_remove(digest));
        shared.state.send_modify(|_| {});
        Ok(())
    }

    /// With the model's baseline.
    async fn embed(&mut self, texts: &[&str]) -> Result<(Vec<Vec<i8>>, f32)> {
        self.report(|state| state.busy_since = Some(Instant::now()));
        let mut helper = match self.helper.take() {
            Some(helper) => helper,
            None => Helper::start(&self.settings.folder).await?,
        };
        self.report(|state| {
            state.helper_pid = helper.pid();
            state.unconfined.clone_from(&helper.ready.unconfined);
        });
        let vectors = helper.embed(texts).await?;
        self.report(|state| (state.failure, state.busy_since) = (None, None));
        (self.last_use, self.retry) = (Instant::now(), None);
        Ok((vectors, self.helper.insert(helper).ready.baseline))
    }

    fn note(&mut self, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        let (why, pause) = (format!("{error:#}"), self.retry.map_or(FIRST_RETRY, |(_, pause)| pause));
        tracing::info!(event = "embedding_failed", error = why);
        if error.is::<Error>() {
            // The helper is well, and only the indexing has to wait for the next write that succeeds.
            self.may_have_work = false;
        } else {
            self.retry = Some((Instant::now() + pause, LAST_RETRY.min(2 * pause)));
            self.rest();
        }
        self.report(|state| state.failure = Some(why));
    }

    fn rest(&mut self) {
        self.helper = None;
        self.report(|state| (state.helper_pid, state.busy_since) = (None, None));
        self.shared().iter().for_each(|shared| *shared.cache.lock() = Arc::default());
    }

    pub async fn load_model(&mut self) {
        let outcome = self.change_model().await;
        let name = self.model.as_ref().map(|model| model.name.clone());
        self.report(|state| (state.model, state.failure) = (name, None));
        self.note(outcome);
    }

    async fn change_model(&mut self) -> Result<()> {
        let (before, folder) = (self.model.take(), &self.settings.folder);
        let installed = Manifest::read(folder)
            .with_context(|| format!("cannot read the model in {}", folder.display()))?;
        if installed != before {
            self.rest();
        }
        let (shared, id) = (self.shared()?, installed.as_ref().map(|model| model.id.clone()));
        if shared.store.read(|db| Ok::<_, Error>(tables::model(db)?)).await? != id {
            let collections = self.settings.collections.clone();
            shared
                .store
                .write(move |db| Ok::<_, Error>(tables::change_model(db, id.as_deref(), &collections)?))
                .await?;
        }
        if installed.is_none() {
            shared.wanted.lock().clear();
        }
        (self.model, self.may_have_work) = (installed, true);
        Ok(())
    }
}
