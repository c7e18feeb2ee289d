//! Why a lane starts nothing now: it is paused, full, or at the end of its day's allowance.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use switchboard_process::text::clip;

use crate::{
    config::{Config, Lane},
    state::{State, write_atomically},
};

/// After this a paused lane tries one task, which costs nothing if the cause is still there.
pub const PAUSE: Duration = Duration::from_secs(30 * 60);

/// A file beside the state, so that `sb lanes resume` need not wait for the runner's lock.
pub struct Pause(PathBuf);

impl Pause {
    pub fn of(config: &Config, lane: &str) -> Self {
        let name: String = lane.chars().map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
        Self(config.state_path.with_file_name(format!("lane_runner.{name}.paused")))
    }

    /// Whether no run has gone well since it began. It may have run out.
    pub fn is_unresolved(&self) -> bool {
        self.0.exists()
    }

    /// False if it has been paused since its last good run already.
    pub fn begin(&self, why: &str) -> Result<bool> {
        let is_first = !self.is_unresolved();
        write_atomically(&self.0, why.as_bytes()).map(|()| is_first)
    }

    /// Says whether there was one.
    pub fn end(&self) -> bool {
        fs::remove_file(&self.0).is_ok()
    }

    pub fn reason(&self) -> Option<String> {
        let age = SystemTime::now().duration_since(fs::metadata(&self.0).ok()?.modified().ok()?).ok()?;
        fs::read_to_string(&self.0).ok().filter(|_| age < PAUSE)
    }
}

/// `None` if the lane may start a run.
pub fn why_not(config: &Config, state: &State, lane: &Lane) -> Option<String> {
    let running = state.cards.values().filter(|card| card.lane == lane.name).count();
    let (runs, spent) = (state.runs_today(&lane.name), state.spent_today(&lane.name));
    if let Some(why) = Pause::of(config, &lane.name).reason() {
        Some(format!("paused, since {}", clip(&why, 500)))
    } else if let Some(budget) = lane.daily_budget_usd.filter(|budget| spent.cost_usd >= *budget) {
        Some(format!("it has spent ${:.2} today, and daily_budget_usd is {budget}", spent.cost_usd))
    } else if let Some(budget) = lane.daily_budget_tokens.filter(|budget| spent.tokens >= *budget) {
        Some(format!("it has used {} tokens today, and daily_budget_tokens is {budget}", spent.tokens))
    } else if runs >= lane.daily_cap {
        Some(format!("it has started {runs} runs today, and daily_cap is {}", lane.daily_cap))
    } else {
        (running >= lane.concurrency)
            .then(|| format!("{running} running, and concurrency is {}", lane.concurrency))
    }
}
