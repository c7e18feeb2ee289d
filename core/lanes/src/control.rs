//! What the operator does beside a runner: `status`, `log`, `cancel` and `resume`. They go by its files.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use switchboard_process::{
    output::{self, Output},
    say,
    text::printable_lines,
};

use crate::{
    Source,
    config::{Config, Lane},
    limits::{self, Pause},
    state::{self, State},
    transcript::Transcript,
    worker,
};

/// Each pass looks at a skipped task again, for as long as it is ready.
const SKIPPED_LATELY_SECONDS: f64 = 300.0;
const LOG_END_BYTES: u64 = 4 << 20;
const POLL: Duration = Duration::from_millis(100);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct LaneStatus {
    lane: String,
    /// Why it starts nothing now.
    held_back: Option<String>,
    is_paused: bool,
    runs_today: u32,
    cost_usd_today: f64,
    tokens_today: u64,
    running: Vec<Running>,
}

#[derive(Serialize)]
struct Running {
    task: String,
    title: String,
    started: Timestamp,
    worktree: Option<String>,
}

#[derive(Serialize)]
pub struct Status {
    runner: bool,
    lanes: Vec<LaneStatus>,
    /// Why, by task.
    skipped: BTreeMap<String, String>,
    #[serde(skip)]
    warnings: Vec<String>,
}

pub fn read_status(source: &Source) -> Result<Status> {
    let config = source.load()?;
    let state = State::load(&config.state_path)?;
    let of_lane = |lane: Lane| {
        let cards = state.cards.values().filter(|card| card.lane == lane.name && card.pid.is_some());
        let running = cards.map(|card| Running {
            task: card.card.clone(),
            title: card.title.clone(),
            started: Timestamp::from_second(card.started as i64).unwrap_or_default(),
            worktree: card.worktree.as_ref().map(|worktree| worktree.path.clone()),
        });
        let spent = state.spent_today(&lane.name);
        LaneStatus {
            held_back: limits::why_not(&config, &state, &lane),
            is_paused: Pause::of(&config, &lane.name).reason().is_some(),
            runs_today: state.runs_today(&lane.name),
            cost_usd_today: spent.cost_usd,
            tokens_today: spent.tokens,
            running: running.collect(),
            lane: lane.name,
        }
    };
    let lanes: Vec<_> = config.enabled_lanes().into_iter().map(of_lane).collect();
    let skipped = state
        .skipped
        .iter()
        .filter(|(_, skip)| skip.at.as_f64() > Some(state::now() - SKIPPED_LATELY_SECONDS));
    let skipped = skipped.map(|(task, skip)| (task.clone(), skip.reason.clone())).collect();
    Ok(Status { runner: state::is_locked(&config.state_path), lanes, skipped, warnings: config.warnings() })
}

/// Returns what tells whether the runner's state or a running worker's log has changed.
pub fn activity(source: &Source) -> Result<impl Fn() -> String + use<>> {
    let path = source.load()?.state_path;
    Ok(move || {
        let logs = State::load(&path).unwrap_or_default().cards.into_values().map(|card| card.log_file);
        let saved: Vec<_> = logs
            .chain([path.clone()])
            .map(|file| file.metadata().and_then(|found| found.modified()).ok())
            .collect();
        format!("{saved:?} {}", state::is_locked(&path))
    })
}

pub fn status(source: &Source, output: Output) -> Result<()> {
    let status = read_status(source)?;
    status.warnings.iter().for_each(|warning| output::warn(warning));
    output.report(&status, |Status { runner: has_runner, lanes, skipped, .. }| {
        say!(
            "{}",
            if *has_runner {
                "A runner is running."
            } else {
                "No runner is running. Start one with `sb lanes watch`."
            }
        );
        for LaneStatus { lane, held_back, runs_today, cost_usd_today, tokens_today, running, .. } in lanes {
            let cost = if *cost_usd_today > 0.0 { format!(", ${cost_usd_today:.2}") } else { String::new() };
            let held_back =
                held_back.as_ref().map(|why| format!("; starts nothing: {why}")).unwrap_or_default();
            say!("{lane}: today {runs_today} runs, {tokens_today} tokens{cost}{held_back}");
            running.iter().for_each(|run| say!("  {}  since {}  {}", run.task, run.started, run.title));
        }
        skipped.iter().for_each(|(task, reason)| say!("skipped {task}: {reason}"));
    })
}

fn open_log(config: &Config, id: &str) -> Result<File> {
    ensure!(!id.contains('/'), "{id} is no task's id");
    let path = config.runs_dir.join(format!("{id}.log"));
    File::open(&path).with_context(|| format!("no run of {id} has left a log at {}", path.display()))
}

/// The end of a task's latest log, as people read it, and whether that is all of it.
pub fn end_of_log(source: &Source, id: &str) -> Result<(String, bool)> {
    let (mut file, mut bytes, mut transcript) =
        (open_log(&source.load()?, id)?, Vec::new(), Transcript::default());
    let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_END_BYTES)))?;
    file.take(LOG_END_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes)
        .lines()
        .skip(usize::from(start > 0))
        .map(|line| transcript.read(line))
        .collect();
    Ok((text, start == 0))
}

/// With `follow`, it goes on until the run ends.
pub async fn log(source: &Source, id: &str, follow: bool, raw: bool) -> Result<()> {
    let config = source.load()?;
    let file = open_log(&config, id)?;
    let card = State::load(&config.state_path)?.cards.remove(id).filter(|card| follow && card.pid.is_some());
    let (mut reader, mut line, mut transcript) = (BufReader::new(file), Vec::new(), Transcript::default());
    loop {
        // Asked first, so that nothing is written between the last read and the end.
        let has_ended = card.as_ref().is_none_or(|card| worker::exit(card).is_some());
        while reader.read_until(b'\n', &mut line)? > 0 || (has_ended && !line.is_empty()) {
            if line.ends_with(b"\n") || has_ended {
                let text = String::from_utf8_lossy(&line).trim_end_matches('\n').to_owned();
                let shown = if raw { text + "\n" } else { transcript.read(&text) };
                output::write(&(printable_lines(&shown) + if shown.ends_with('\n') { "\n" } else { "" }));
                line.clear();
            }
        }
        if has_ended {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}

/// With `started`, only the run that began then.
pub async fn stop_run(source: &Source, id: &str, started: Option<Timestamp>) -> Result<()> {
    let card = State::load(&source.load()?.state_path)?.cards.remove(id);
    let is_meant =
        card.as_ref().zip(started).is_none_or(|(card, started)| card.started as i64 == started.as_second());
    ensure!(is_meant, "that run has ended, and another has begun. Nothing was stopped.");
    let card = card.filter(worker::cancel);
    let card = card.with_context(|| format!("no worker is running {id}. See `sb lanes status`."))?;
    let ended = async {
        while worker::exit(&card).is_none() {
            tokio::time::sleep(POLL).await;
        }
    };
    if tokio::time::timeout(CANCEL_TIMEOUT, ended).await.is_err() {
        worker::kill(&card);
    }
    Ok(())
}

pub async fn cancel(source: &Source, id: &str, output: Output) -> Result<()> {
    stop_run(source, id, None).await?;
    output.report(&json!({ "task": id }), |_| {
        say!("Stopped the run. The runner's next pass blocks {id}, and what was done stays.");
        say!("`sb tasks unpark {id}` runs it again, and `sb tasks cancel {id}` closes it.");
    })
}

pub fn end_pause(source: &Source, lane: &str) -> Result<()> {
    let config = source.load()?;
    let lanes: Vec<String> = config.enabled_lanes().into_iter().map(|lane| lane.name).collect();
    ensure!(lanes.iter().any(|known| known == lane), "no lane {lane} is enabled. See `sb lanes status`.");
    if !Pause::of(&config, lane).end() {
        bail!("the lane {lane} is not paused. See `sb lanes status`.");
    }
    Ok(())
}

pub fn resume(source: &Source, lane: &str, output: Output) -> Result<()> {
    end_pause(source, lane)?;
    output.report(&json!({ "lane": lane }), |_| say!("The lane {lane} goes on."))
}
