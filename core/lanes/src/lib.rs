//! The lane runner: headless agents on ready tasks. It is a process of its own, so that the workers
//! run as its user and the core starts no program for them.

mod api;
mod clients;
mod config;
pub mod control;
mod eligibility;
mod git;
mod journal;
mod key;
mod launch;
mod limits;
mod local;
pub mod merge;
mod outcome;
mod placement;
mod prompt;
mod receipt;
mod reconcile;
pub mod review;
mod state;
pub mod supervisor;
mod transcript;
mod worker;
mod worktree;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use api::{Api, ApiError};
pub use config::AddedClient;
use config::Config;
use journal::Journal;
use serde_json::json;
use state::State;
use switchboard_process::output::{self, Output};

const WAIT_SECONDS: u64 = 20;
const WORKER_POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub enum Mode {
    Once,
    DryRun,
    Watch,
}

/// Where a runner's settings come from.
pub struct Source {
    /// Its config, if not the usual one.
    pub file: Option<PathBuf>,
    pub clients: fn() -> Result<Vec<AddedClient>>,
}

impl Source {
    /// From now on, a file that goes missing is a mistake, and not a return to the defaults.
    fn pin(&mut self) {
        self.file = self.file.take().or_else(Config::usual_file);
    }

    /// The config's warnings, or its mistake.
    pub fn check(&self) -> Result<Vec<String>> {
        Ok(self.load()?.warnings())
    }

    fn load(&self) -> Result<Config> {
        Config::load(self.file.clone().or_else(Config::usual_file).as_deref(), (self.clients)()?)
    }
}

struct Runner {
    config: Config,
    api: Api,
    state: State,
    journal: Journal,
    is_dry: bool,
}

pub async fn run(mut source: Source, mode: Mode, output: Output) -> Result<()> {
    let (is_dry, is_watching) = (mode == Mode::DryRun, mode == Mode::Watch);
    source.pin();
    let config = source.load()?;
    if config.enabled && config.enabled_lanes().is_empty() {
        output::warn("no lane is enabled. `sb client add claude-code`, `codex` or `gemini` adds one.");
    }
    config.warnings().iter().for_each(|warning| output::warn(warning));
    let _lock = match (!is_dry).then(|| state::lock(&config.state_path)).transpose()? {
        Some(None) if is_watching => bail!("another runner is using {}", config.state_path.display()),
        Some(None) => return output.report(&json!([]), |_| {}),
        lock => lock,
    };
    let journal = Journal::new((!is_dry).then(|| config.log_path.clone()), output, is_watching);
    let mut runner =
        Runner { api: Api::new(&config)?, state: State::load(&config.state_path)?, journal, config, is_dry };
    if is_watching {
        let lanes: Vec<String> = runner.config.enabled_lanes().into_iter().map(|lane| lane.name).collect();
        if !lanes.is_empty() {
            eprintln!("Watching for tasks in the lanes {}.", lanes.join(", "));
        }
        return runner.watch(source).await;
    }
    let outcome = runner.pass().await;
    let problems = runner.journal.finish()?;
    outcome?;
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}

impl Runner {
    /// Says whether it started anything. Only a fatal error is returned.
    async fn pass(&mut self) -> Result<bool> {
        for card in self.state.cards.clone().into_values().filter(|_| !self.is_dry).collect::<Vec<_>>() {
            let outcome = self.reconcile(card).await;
            self.log_if_transient(outcome)?;
        }
        self.config.operator = self.api.operator().await;
        let mut has_started = false;
        for lane in self.config.enabled_lanes() {
            let outcome = self.start_one(&lane).await;
            has_started |= self.log_if_transient(outcome)?.unwrap_or_default();
        }
        self.save()?;
        Ok(has_started)
    }

    /// Logs a failed API call, which the next pass tries again. A refused key and other errors are fatal.
    fn log_if_transient<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.downcast_ref().is_some_and(|error| !matches!(error, &ApiError::BadKey)) => {
                self.journal.record_problem(error.to_string());
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn save(&mut self) -> Result<()> {
        if self.is_dry { Ok(()) } else { self.state.save(&self.config.state_path) }
    }

    async fn watch(mut self, mut source: Source) -> Result<()> {
        // Taken before each pass, so that nothing that becomes ready during one is missed.
        let mut cursor = None;
        loop {
            let wait =
                json!({ "status": "running", "limit": 1, "wait_seconds": WAIT_SECONDS, "cursor": cursor });
            let woken = tokio::select! {
                listed = self.api.call("list", wait) => listed.map(|listed| listed["cursor"].as_i64()),
                () = self.any_local_change() => Ok(cursor),
            };
            cursor = self.log_if_transient(woken.map_err(Into::into))?.flatten();
            source.pin();
            self.reload(&source);
            while self.pass().await? {}
            if self.journal.end_pass() || cursor.is_none() {
                cursor = None;
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// A worker has ended, or a lane has been resumed.
    async fn any_local_change(&self) {
        let lanes = self.config.enabled_lanes();
        let held_back =
            || lanes.iter().filter(|lane| limits::why_not(&self.config, &self.state, lane).is_some()).count();
        let before = held_back();
        while self.state.cards.values().all(|card| worker::exit(card).is_none())
            && (before == 0 || held_back() == before)
        {
            tokio::time::sleep(WORKER_POLL).await;
        }
    }

    /// So that `"enabled": false` and a changed rule act without a restart.
    fn reload(&mut self, source: &Source) {
        match source.load() {
            Ok(config) => self.config.update_rules(config),
            Err(error) => {
                self.journal.record_problem(format!("{error:#}. The last good version stays in force."))
            }
        }
    }
}
