//! The tool calls of a sliding span of time, summed in steps.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    path::Path,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use switchboard_proto::v1::{AuditedCall, CallTimeline, TimelineRequest};

use super::{Line, Sum};
use crate::{Cursor, Filter, read_audit};

const STEPS: i64 = 60;
const LATEST_LINES: usize = 100;
const KEPT_TIMELINES: usize = 8;
/// After this long, a timeline is reported as far as it has been read.
const READING_TIME: Duration = Duration::from_secs(1);

/// The timelines that were asked for, each with its place in the audit log, the last one used first.
#[derive(Default)]
pub struct Timelines(VecDeque<(TimelineRequest, Timeline, Cursor)>);

impl Timelines {
    /// Reads only what the log in `dir` has gained since the same request was last made. Blocks.
    pub fn report(&mut self, dir: &Path, request: TimelineRequest) -> io::Result<CallTimeline> {
        let known = self.0.iter().position(|(known, ..)| *known == request).and_then(|at| self.0.remove(at));
        let (request, mut timeline, mut cursor) = known
            .unwrap_or_else(|| (request.clone(), Timeline::new(request.span_seconds), Cursor::default()));
        let filter = Filter {
            since: timeline.start(Timestamp::now()),
            agent: request.agent.clone(),
            connector: request.connector.clone(),
            ..Filter::default()
        };
        let (began, mut partial) = (Instant::now(), true);
        while partial && began.elapsed() < READING_TIME {
            let lines = read_audit(dir, &filter, &mut cursor)?;
            partial = !lines.is_empty();
            timeline.add(lines);
        }
        let report = CallTimeline { partial, ..timeline.report(Timestamp::now()) };
        self.0.truncate(KEPT_TIMELINES - 1);
        self.0.push_front((request, timeline, cursor));
        Ok(report)
    }
}

struct Timeline {
    step_seconds: i64,
    /// By the step's number since 1970.
    sums: BTreeMap<i64, Sum>,
    latest: Latest,
    latest_failed: Latest,
}

/// Audit lines with their steps, newest first.
#[derive(Default)]
struct Latest(VecDeque<(i64, String)>);

impl Latest {
    fn push(&mut self, step: i64, line: String) {
        self.0.truncate(LATEST_LINES - 1);
        self.0.push_front((step, line));
    }

    fn since(&self, first: i64) -> Vec<AuditedCall> {
        let lines = self.0.iter().filter(|(step, _)| *step >= first);
        lines.filter_map(|(_, line)| serde_json::from_str(line).ok()).collect()
    }
}

impl Sum {
    fn absorb(&mut self, other: &Self) {
        let (ours, theirs) = (&mut self.totals, other.totals);
        ours.calls += theirs.calls;
        ours.errors += theirs.errors;
        ours.denied += theirs.denied;
        ours.max_ms = ours.max_ms.max(theirs.max_ms);
        ours.bytes = ours.bytes.saturating_add(theirs.bytes);
        ours.sent_bytes = ours.sent_bytes.saturating_add(theirs.sent_bytes);
        other.latencies.iter().for_each(|(ms, count)| *self.latencies.entry(*ms).or_default() += count);
    }
}

impl Timeline {
    fn new(span_seconds: u32) -> Self {
        Self {
            step_seconds: (i64::from(span_seconds) / STEPS).max(1),
            sums: BTreeMap::new(),
            latest: Latest::default(),
            latest_failed: Latest::default(),
        }
    }

    fn first_step(&self, now: Timestamp) -> i64 {
        now.as_second() / self.step_seconds - STEPS + 1
    }

    /// No earlier call counts.
    fn start(&self, now: Timestamp) -> Timestamp {
        Timestamp::from_second(self.first_step(now) * self.step_seconds).unwrap_or_default()
    }

    fn add(&mut self, lines: Vec<String>) {
        for text in lines {
            let Ok(line @ Line { tool: Some(_), .. }) = serde_json::from_str::<Line>(&text) else { continue };
            let step = line.ts.as_second() / self.step_seconds;
            self.sums.entry(step).or_default().add(&line);
            if !line.ok {
                self.latest_failed.push(step, text.clone());
            }
            self.latest.push(step, text);
        }
    }

    /// Also forgets the steps that have slid out of the span.
    fn report(&mut self, now: Timestamp) -> CallTimeline {
        let first = self.first_step(now);
        self.sums = self.sums.split_off(&first);
        let mut whole = Sum::default();
        self.sums.values().for_each(|sum| whole.absorb(sum));
        let totals_of = |step| self.sums.get(&step).and_then(Sum::finish).unwrap_or_default();
        CallTimeline {
            steps: (first..first + STEPS).map(totals_of).collect(),
            start: self.start(now).into(),
            step_seconds: self.step_seconds as u32,
            totals: whole.finish(),
            latest: self.latest.since(first),
            latest_failed: self.latest_failed.since(first),
            partial: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn calls_fall_into_their_steps_and_slide_out() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let line = |second, tool: Option<&str>, ms: u64, ok: bool| {
            json!({ "ts": at(second), "agent": "a", "tool": tool, "ms": ms, "ok": ok }).to_string()
        };
        let mut timeline = Timeline::new(600);
        timeline.add(vec![line(6000, Some("t"), 90, false), line(6001, None, 1, true), "torn".into()]);
        timeline.add(vec![line(6590, Some("t"), 7, true); 150]);

        let report = timeline.report(at(6599));
        assert_eq!(
            (report.start.get().as_second(), report.steps[0].errors, report.steps[59].calls),
            (6000, 1, 150)
        );
        let totals = report.totals.unwrap();
        assert_eq!((totals.calls, totals.p95_ms, totals.max_ms), (151, 7, 90));
        assert_eq!((report.latest.len(), report.latest_failed.len()), (LATEST_LINES, 1));

        let later = timeline.report(at(6600));
        assert_eq!((later.totals.unwrap().calls, later.latest_failed.len()), (150, 0));
    }
}
