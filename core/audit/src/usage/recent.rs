//! An index of the latest calls, so that any filter is answered without reading the log again.
//! It is kept only while somebody looks.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    path::Path,
    time::{Duration, Instant},
};

use indexmap::{Equivalent, IndexSet};
use jiff::Timestamp;
use serde::Deserialize;
use switchboard_proto::v1::{
    AuditedCall, CallGroup, CallTimeline, CallTotals, TimelineRequest, audited_call::Outcome,
};

use super::{OTHER_TOOLS, Sum, count, outcome_of};
use crate::{Cursor, read};

const STEPS: i64 = 60;
/// 48 MB. Past it, the oldest are not counted.
const MAX_ROWS: usize = 2_000_000;
/// A caller chooses the names that it is refused. Past this, new kinds lose their tool and their error.
const MAX_KIND_BYTES: usize = 16 << 20;
/// After this long, the calls are reported as far as they have been read.
const READING_TIME: Duration = Duration::from_secs(1);
const KEPT_UNUSED: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
struct Line<'a> {
    ts: Timestamp,
    #[serde(borrow)]
    agent: Cow<'a, str>,
    #[serde(borrow, default)]
    server: Cow<'a, str>,
    #[serde(borrow, default)]
    method: Cow<'a, str>,
    #[serde(borrow, default)]
    tool: Cow<'a, str>,
    #[serde(borrow, default)]
    project: Cow<'a, str>,
    #[serde(borrow, default)]
    error: Cow<'a, str>,
    #[serde(borrow, default)]
    code: Cow<'a, str>,
    ms: Option<f64>,
    #[serde(default)]
    ok: bool,
    #[serde(default)]
    denied: bool,
}

/// What calls are searched by: agent, connector, tool, project and error.
#[derive(PartialEq, Eq, Hash)]
struct Kind<Text>([Text; 5], Outcome);

impl Equivalent<Kind<String>> for Kind<&str> {
    fn equivalent(&self, known: &Kind<String>) -> bool {
        self.1 == known.1 && known.0 == self.0
    }
}

struct Row {
    offset: u64,
    second: u32,
    /// `u32::MAX` if it has none.
    ms: u32,
    kind: u32,
    file: u32,
}

#[derive(Default)]
pub struct RecentCalls {
    /// In the log's order.
    rows: VecDeque<Row>,
    kinds: IndexSet<Kind<String>>,
    kind_bytes: usize,
    files: Vec<String>,
    cursor: Cursor,
    /// No earlier line has been read.
    since: Option<Timestamp>,
    /// The time of the last row that had to make room.
    dropped_until: u32,
    last_used: Option<Instant>,
}

impl RecentCalls {
    pub fn sweep(&mut self) {
        if self.last_used.is_some_and(|used| used.elapsed() > KEPT_UNUSED) {
            *self = Self::default();
        }
    }

    /// Reads only what the log in `dir` has gained, unless the span is longer than any before. Blocks.
    pub fn report(
        &mut self,
        dir: &Path,
        request: &TimelineRequest,
        now: Timestamp,
    ) -> io::Result<CallTimeline> {
        let step_seconds = (i64::from(request.span_seconds) / STEPS).max(1);
        let start = Timestamp::from_second((now.as_second() / step_seconds - STEPS + 1) * step_seconds)
            .unwrap_or_default();
        if self.since.is_none_or(|since| since > start) {
            *self = Self { since: Some(start), ..Self::default() };
        }
        let (began, since, mut cursor) = (Instant::now(), self.since.unwrap_or(start), self.cursor.clone());
        let is_whole = read::scan(dir, since, &mut cursor, |file, offset, line| {
            self.add(file, offset, line, since);
            began.elapsed() < READING_TIME
        });
        (self.cursor, self.last_used) = (cursor, Some(began));
        let dropped = Timestamp::from_second(self.dropped_until.into()).ok().filter(|until| *until >= start);
        let timeline = self.select(dir, request, start.as_second(), step_seconds);
        Ok(CallTimeline {
            partial: !is_whole?,
            start: start.into(),
            step_seconds: step_seconds as u32,
            counted_since: dropped.map(Into::into),
            ..timeline
        })
    }

    fn add(&mut self, file: &str, offset: u64, text: &[u8], since: Timestamp) {
        let Ok(line) = serde_json::from_slice::<Line>(text) else { return };
        if line.ts < since || line.tool.is_empty() && !line.denied {
            return;
        }
        let tool = if line.tool.is_empty() { &line.method } else { &line.tool };
        let outcome = outcome_of(line.ok, line.denied, Some(&line.code));
        let mut kind =
            Kind([&line.agent, &line.server, tool, &line.project, &line.error].map(|text| &**text), outcome);
        if self.kind_bytes > MAX_KIND_BYTES && !self.kinds.contains(&kind) {
            kind = Kind([&line.agent, OTHER_TOOLS.0, OTHER_TOOLS.1, "", ""], outcome);
        }
        let kind = self.kinds.get_index_of(&kind).unwrap_or_else(|| {
            self.kind_bytes += size_of::<Kind<String>>() + kind.0.map(str::len).iter().sum::<usize>();
            self.kinds.insert_full(Kind(kind.0.map(str::to_owned), outcome)).0
        });
        if self.files.last().is_none_or(|last| last != file) {
            self.files.push(file.to_owned());
        }
        if self.rows.len() == MAX_ROWS {
            self.dropped_until = self.rows.pop_front().map_or(0, |oldest| oldest.second);
        }
        let (second, ms) = (line.ts.as_second() as u32, line.ms.map_or(u32::MAX, |ms| ms as u32));
        self.rows.push_back(Row { offset, second, ms, kind: kind as u32, file: self.files.len() as u32 - 1 });
    }

    fn select(&self, dir: &Path, request: &TimelineRequest, start: i64, step_seconds: i64) -> CallTimeline {
        let paging = request.paging.clone().unwrap_or_default();
        let (words, fits) = (paging.search(), |wanted: &str, name: &str| wanted.is_empty() || wanted == name);
        // For each kind: whether it counts, and whether it is listed.
        let chosen = self.kinds.iter().map(|Kind(texts @ [agent, connector, tool, project, _], outcome)| {
            let counts = fits(&request.agent, agent)
                && fits(&request.connector, connector)
                && fits(&request.tool, tool)
                && fits(&paging.project, project)
                && words.are_in(&texts.each_ref().map(String::as_str));
            (counts, counts && fits(&request.outcome, &outcome.to_string()))
        });
        let chosen: Vec<(bool, bool)> = chosen.collect();
        let (mut steps, mut by_kind) =
            (Vec::from_iter((0..STEPS).map(|_| Sum::default())), vec![0; chosen.len()]);
        let listed = self.rows.iter().rev().filter(|row| {
            let (kind, after) = (row.kind as usize, i64::from(row.second) - start);
            let Some(step) = steps.get_mut((after / step_seconds) as usize).filter(|_| after >= 0) else {
                return false;
            };
            by_kind[kind] += 1;
            if chosen[kind].0 {
                step.add_call(self.kinds[kind].1, (row.ms != u32::MAX).then_some(row.ms.into()));
            }
            chosen[kind].1
        });
        let (page, total_calls) = paging.take(listed);

        let (mut groups, mut agents, mut connectors) =
            (BTreeMap::<_, CallTotals>::new(), BTreeSet::new(), BTreeSet::new());
        for (index, Kind([agent, connector, tool, ..], outcome)) in
            self.kinds.iter().enumerate().filter(|(index, _)| by_kind[*index] > 0)
        {
            agents.insert(agent);
            connectors.insert(connector);
            if chosen[index].0 {
                count(groups.entry([agent, connector, tool]).or_default(), *outcome, by_kind[index]);
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, totals)| std::cmp::Reverse((totals.errors + totals.denied, totals.calls)));
        let (groups, total_groups) = request.group_paging.clone().unwrap_or_default().take(groups);
        let group = |(names, totals): ([&String; 3], CallTotals)| {
            let [agent, connector, tool] = names.map(String::clone);
            CallGroup { agent, connector, tool, totals: Some(totals) }
        };
        CallTimeline {
            steps: steps.iter().filter_map(Sum::finish).collect(),
            totals: steps.iter().fold(Sum::default(), Sum::with).finish(),
            calls: page.into_iter().map(|row| self.call(dir, row)).collect(),
            groups: groups.into_iter().map(group).collect(),
            agents: agents.into_iter().cloned().collect(),
            connectors: connectors.into_iter().cloned().collect(),
            total_calls,
            total_groups,
            ..CallTimeline::default()
        }
    }

    /// If its file has been deleted, it is what the index has.
    fn call(&self, dir: &Path, row: &Row) -> AuditedCall {
        let (file, Kind([agent, server, tool, ..], outcome)) =
            (&self.files[row.file as usize], &self.kinds[row.kind as usize]);
        let line =
            read::line_at(dir, file, row.offset).ok().and_then(|line| serde_json::from_slice(&line).ok());
        let ts = Timestamp::from_second(row.second.into()).unwrap_or_default().into();
        let mut call = line.unwrap_or_else(|| AuditedCall {
            ts,
            agent: agent.clone(),
            server: server.clone(),
            ..AuditedCall::default()
        });
        if call.tool.is_empty() {
            call.tool.clone_from(tool);
        }
        AuditedCall { outcome: (*outcome).into(), key: format!("{file}@{}", row.offset), ..call }
    }
}

impl Sum {
    fn with(mut self, other: &Self) -> Self {
        let (ours, theirs) = (&mut self.totals, other.totals);
        ours.calls += theirs.calls;
        ours.errors += theirs.errors;
        ours.denied += theirs.denied;
        ours.waiting += theirs.waiting;
        ours.max_ms = ours.max_ms.max(theirs.max_ms);
        other.latencies.iter().for_each(|(ms, count)| *self.latencies.entry(*ms).or_default() += count);
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use switchboard_proto::v1::Paging;

    use super::*;

    #[test]
    fn calls_are_summed_by_step_and_by_tool_and_slide_out_of_the_span() {
        let (dir, at) = (tempfile::tempdir().unwrap(), |second| Timestamp::from_second(second).unwrap());
        let line = |second, mut line: serde_json::Value| {
            (line["ts"], line["agent"], line["server"]) = (json!(at(second)), json!("a"), json!("s"));
            format!("{line}\n")
        };
        let lines = [
            line(6000, json!({ "tool": "slow", "ms": 90, "ok": false })),
            line(6001, json!({ "method": "tools/list", "ms": 1, "ok": true })),
            line(6002, json!({ "method": "POST /mcp", "ok": false, "denied": true })),
            line(6003, json!({ "tool": "held", "ms": 45_000, "ok": false, "code": "pending" })),
            line(6590, json!({ "tool": "quick", "ms": 7, "ok": true })).repeat(150),
        ];
        std::fs::write(dir.path().join("audit-1970-01-01.jsonl"), lines.concat()).unwrap();
        let (mut index, request) =
            (RecentCalls::default(), TimelineRequest { span_seconds: 600, ..Default::default() });

        let report = index.report(dir.path(), &request, at(6599)).unwrap();
        let CallTotals { calls, errors, denied, waiting, p50_ms, max_ms, .. } = report.totals.unwrap();
        assert_eq!([calls, errors, denied, waiting, p50_ms, max_ms], [153, 1, 1, 1, 7, 90]);
        assert_eq!([report.steps[0].calls, report.steps[59].calls], [3, 150]);
        assert_eq!(
            Vec::from_iter(report.groups.iter().map(|group| &*group.tool)),
            ["POST /mcp", "slow", "quick", "held"]
        );
        let last_page =
            TimelineRequest { paging: Some(Paging { offset: 150, ..Default::default() }), ..request.clone() };
        let calls = index.report(dir.path(), &last_page, at(6599)).unwrap().calls;
        assert_eq!(
            Vec::from_iter(calls.iter().map(AuditedCall::outcome)),
            [Outcome::Waiting, Outcome::Denied, Outcome::Failed]
        );

        let later = index.report(dir.path(), &request, at(6600)).unwrap();
        assert_eq!((later.total_calls, later.steps[58].calls), (150, 150));
        let longer = TimelineRequest { span_seconds: 3600, outcome: "failed".into(), ..request };
        assert_eq!(index.report(dir.path(), &longer, at(6600)).unwrap().total_calls, 1);
    }
}
