//! What the runner remembers between passes.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchboard_process::files::{cannot_write, create_private_dir, write_private};
use switchboard_proto::v1::{RunRecord, TaskRun, TaskWorktree};

use crate::transcript::Usage;

const KEPT_DAYS: usize = 14;
const KEPT_RUNS: usize = 200;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct State {
    /// The tasks that are claimed and not yet reported on.
    pub cards: BTreeMap<String, Card>,
    /// Only so that each reason is commented once; the tasks are judged anew in every pass.
    pub skipped: BTreeMap<String, Skip>,
    /// By local date and lane.
    runs: BTreeMap<String, BTreeMap<String, u32>>,
    /// By local date and lane.
    spent: BTreeMap<String, BTreeMap<String, Spent>>,
    /// For each task whose last run the model's service cut short: how often that may have been the task's doing.
    pub interrupted: BTreeMap<String, u32>,
    history: Vec<Value>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Spent {
    pub cost_usd: f64,
    pub tokens: u64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Card {
    pub lane: String,
    /// The task's id.
    pub card: String,
    pub board: String,
    pub title: String,
    pub claim_token: Option<String>,
    /// `None` until the worker has been started.
    pub pid: Option<u32>,
    /// With `boot`, tells the worker from a later process with its pid.
    pub pid_start: Value,
    pub boot: Option<String>,
    pub log_file: PathBuf,
    pub exit_file: PathBuf,
    /// Unix seconds.
    pub started: f64,
    /// Set if the task is in the Switchboard of this machine, which then keeps a record of the run.
    pub run_id: Option<String>,
    pub worktree: Option<TaskWorktree>,
    /// The worker judges another's result.
    pub is_review: bool,
    /// If this review fails the work too, the operator gets it.
    pub is_last_review: bool,
    pub may_omit_receipt: bool,
    /// Of the worktree, as a review begins.
    pub fingerprint: Option<String>,
    /// The task goes to review even without a worktree.
    pub has_reviewer: bool,
    /// What was left of the lane's daily budget.
    pub budget_usd: Option<f64>,
    /// When this process last extended the claim.
    #[serde(skip)]
    pub renewed: f64,
}

#[derive(Deserialize, Serialize)]
pub struct Skip {
    pub reason: String,
    /// When it was last seen, in Unix seconds.
    pub at: Value,
}

pub fn now() -> f64 {
    Timestamp::now().as_duration().as_secs_f64()
}

fn today() -> String {
    ZonedDateTime::now().date().to_string()
}

impl Card {
    /// `arguments`, with those that name this task and this run's claim on it.
    pub fn with_claim(&self, mut arguments: Value) -> Value {
        (arguments["id"], arguments["board"]) = (json!(self.card), json!(self.board));
        arguments["claim_token"] = json!(self.claim_token);
        arguments
    }

    pub fn prompt_file(&self) -> PathBuf {
        self.log_file.with_extension("prompt.txt")
    }

    pub fn key_file(&self) -> PathBuf {
        self.log_file.with_extension("key")
    }

    /// The record of the run as it begins.
    pub fn record(&self) -> Option<RunRecord> {
        let started = Timestamp::from_second(self.started as i64).unwrap_or_default().into();
        let (lane, log) = (self.lane.clone(), self.log_file.display().to_string());
        let run = TaskRun { id: self.run_id.clone()?, lane, started, log, ..TaskRun::default() };
        Some(RunRecord { id: self.card.clone(), run: Some(run), worktree: self.worktree.clone(), diff: None })
    }
}

impl State {
    /// A damaged file must not read as empty: that would forget running workers and the day's count.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        serde_json::from_slice(&bytes).with_context(|| {
            format!("{} is damaged. Mend it, or remove it once no worker is running", path.display())
        })
    }

    pub fn save(&mut self, path: &Path) -> Result<()> {
        let oldest = now() - (KEPT_DAYS * 86_400) as f64;
        self.skipped.retain(|_, skip| skip.at.as_f64().is_none_or(|at| at > oldest));
        while self.runs.len() > KEPT_DAYS {
            self.runs.pop_first();
        }
        while self.spent.len() > KEPT_DAYS {
            self.spent.pop_first();
        }
        self.history.drain(..self.history.len().saturating_sub(KEPT_RUNS));
        write_atomically(path, &serde_json::to_vec_pretty(self)?)
    }

    pub fn runs_today(&self, lane: &str) -> u32 {
        self.runs.get(&today()).and_then(|lanes| lanes.get(lane)).copied().unwrap_or_default()
    }

    pub fn count_run(&mut self, lane: &str) {
        *self.runs.entry(today()).or_default().entry(lane.to_owned()).or_default() += 1;
    }

    /// For a run in which the model never got to work.
    pub fn uncount_run(&mut self, lane: &str) {
        let count = self.runs.get_mut(&today()).and_then(|lanes| lanes.get_mut(lane));
        count.into_iter().for_each(|count| *count = count.saturating_sub(1));
    }

    pub fn spent_today(&self, lane: &str) -> Spent {
        self.spent.get(&today()).and_then(|lanes| lanes.get(lane)).copied().unwrap_or_default()
    }

    pub fn close(&mut self, card: &Card, outcome: &str, usage: Usage) {
        let spent = self.spent.entry(today()).or_default().entry(card.lane.clone()).or_default();
        spent.cost_usd += usage.cost_usd.unwrap_or_default();
        spent.tokens = spent.tokens.saturating_add(usage.tokens());
        self.cards.remove(&card.card);
        let mut entry = json!(card);
        (entry["outcome"], entry["ended"]) = (outcome.into(), now().into());
        self.history.push(entry);
    }
}

/// `None` if another runner has it. It lasts as long as the file is open.
pub fn lock(state_path: &Path) -> Result<Option<File>> {
    let file = open_private(&state_path.with_file_name("lane_runner.lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock lane_runner.lock"),
    }
}

/// By the kernel's list, since trying the lock could turn a runner away.
pub fn is_locked(state_path: &Path) -> bool {
    let Ok(file) = state_path.with_file_name("lane_runner.lock").metadata() else { return false };
    let inode = format!(":{} ", file.ino());
    fs::read_to_string("/proc/locks")
        .is_ok_and(|locks| locks.lines().any(|lock| lock.contains("FLOCK") && lock.contains(&inode)))
}

fn create_parent(path: &Path) -> std::io::Result<()> {
    create_private_dir(path.parent().unwrap_or(path))
}

/// Opens a file for appending, and makes it and its folder for this user alone.
pub fn open_private(path: &Path) -> Result<File> {
    let opened =
        create_parent(path).and_then(|()| File::options().create(true).append(true).mode(0o600).open(path));
    opened.with_context(|| cannot_write(path))
}

/// Replaces a file in one step, for this user alone.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    create_parent(path).and_then(|()| write_private(path, bytes)).with_context(|| cannot_write(path))
}
