//! The runner's events, on its output and in its log file.

use std::{fs, io::Write, path::PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use switchboard_process::{
    output::{self, Output},
    say,
    text::printable,
};

use crate::state::open_private;

/// Past this, the log becomes `<name>.1`.
const MAX_LOG_BYTES: u64 = 5 << 20;

#[derive(Serialize)]
struct Entry {
    event: &'static str,
    task: String,
    lane: String,
    detail: String,
}

#[derive(Default)]
pub struct Journal {
    log: Option<PathBuf>,
    output: Output,
    is_watching: bool,
    /// For the one JSON list of a single pass.
    entries: Vec<Entry>,
    problems: Vec<String>,
    /// Those of the pass before, which are not reported again.
    known_problems: Vec<String>,
}

impl Journal {
    pub fn new(log: Option<PathBuf>, output: Output, is_watching: bool) -> Self {
        Self { log, output, is_watching, ..Self::default() }
    }

    pub fn record(&mut self, event: &'static str, task: &str, lane: &str, detail: &str) {
        let line = format!("{event} {task} ({lane}): {detail}");
        self.append(&line);
        let entry = Entry { event, task: task.into(), lane: lane.into(), detail: detail.into() };
        match (self.output.json, self.is_watching) {
            (false, _) => say!("{line}"),
            (true, true) => output::write_json(&serde_json::json!(entry).to_string()),
            (true, false) => self.entries.push(entry),
        }
    }

    pub fn record_problem(&mut self, text: String) {
        if self.problems.contains(&text) {
            return;
        } else if !self.known_problems.contains(&text) {
            self.append(&text);
            if self.is_watching {
                output::warn(&text);
            }
        }
        self.problems.push(text);
    }

    /// Says whether the pass had a problem.
    pub fn end_pass(&mut self) -> bool {
        self.known_problems = std::mem::take(&mut self.problems);
        !self.known_problems.is_empty()
    }

    /// Ends a single pass, and returns its problems.
    pub fn finish(self) -> Result<Vec<String>> {
        self.output.report(&self.entries, |_| {})?;
        Ok(self.problems)
    }

    fn append(&self, line: &str) {
        let Some(path) = &self.log else { return };
        if fs::metadata(path).is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
            let _ = fs::rename(path, path.with_added_extension("1"));
        }
        let line = format!("{:.0} {}\n", Timestamp::now(), printable(line));
        if let Err(error) = open_private(path).and_then(|mut log| Ok(log.write_all(line.as_bytes())?)) {
            output::warn(&format!("{error:#}"));
        }
    }
}
