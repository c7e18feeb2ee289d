//! What agents have used, summed from the audit log.

pub mod recent;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use switchboard_proto::v1::{AgentUsage, CallTotals, ToolUsage, audited_call::Outcome};

/// An agent chooses the names that it is refused, so tools past this many share one row.
const MAX_TOOLS_PER_AGENT: usize = 2000;
const OTHER_TOOLS: (&str, &str) = ("-", "(other)");

#[derive(Deserialize)]
struct Line {
    ts: Timestamp,
    agent: String,
    #[serde(default)]
    server: String,
    tool: Option<String>,
    ms: Option<f64>,
    #[serde(default)]
    ok: bool,
    #[serde(default)]
    denied: bool,
    #[serde(default)]
    bytes: u64,
    sent: Option<u64>,
    code: Option<String>,
}

fn outcome_of(ok: bool, denied: bool, code: Option<&str>) -> Outcome {
    match (ok, denied) {
        (true, _) => Outcome::Ok,
        (_, true) => Outcome::Denied,
        _ if code == Some(switchboard_proto::ErrorCode::Pending.name()) => Outcome::Waiting,
        _ => Outcome::Failed,
    }
}

fn count(totals: &mut CallTotals, outcome: Outcome, calls: u64) {
    totals.calls += calls;
    match outcome {
        Outcome::Ok => {}
        Outcome::Failed => totals.errors += calls,
        Outcome::Denied => totals.denied += calls,
        Outcome::Waiting => totals.waiting += calls,
    }
}

#[derive(Default)]
struct Sum {
    totals: CallTotals,
    /// Calls by their milliseconds, to two figures, so that memory does not grow with the log.
    latencies: BTreeMap<u64, u64>,
}

impl Sum {
    fn add(&mut self, line: &Line) {
        let totals = &mut self.totals;

        totals.bytes = totals.bytes.saturating_add(line.bytes);
        totals.sent_bytes = totals.sent_bytes.saturating_add(line.sent.unwrap_or(line.bytes));
        self.add_call(outcome_of(line.ok, line.denied, line.code.as_deref()), line.ms.map(|ms| ms as u64));
    }

    fn add_call(&mut self, outcome: Outcome, ms: Option<u64>) {
        count(&mut self.totals, outcome, 1);
        if let Some(ms) = ms.filter(|_| matches!(outcome, Outcome::Ok | Outcome::Failed)) {
            self.totals.max_ms = self.totals.max_ms.max(ms);
            let step = 10u64.pow(ms.checked_ilog10().unwrap_or(0).saturating_sub(1));
            *self.latencies.entry(ms - ms % step).or_default() += 1;
        }
    }

    fn percentile(&self, percent: u64) -> u64 {
        let (rank, mut seen) = ((self.latencies.values().sum::<u64>() * percent).div_ceil(100), 0);
        let reaches_rank = |(_, count): &(&u64, &u64)| {
            seen += **count;
            seen >= rank
        };
        self.latencies.iter().find(reaches_rank).map_or(0, |(ms, _)| *ms)
    }

    fn finish(&self) -> Option<CallTotals> {
        Some(CallTotals { p50_ms: self.percentile(50), p95_ms: self.percentile(95), ..self.totals })
    }
}

type ByTool = BTreeMap<(String, String), Sum>;

/// Tool calls by agent, and by connector and tool.
#[derive(Default)]
pub struct Tally(BTreeMap<String, (Sum, ByTool)>);

impl Tally {
    /// Counts audit lines, and says whether all were from before `until`: a busy log has no end.
    pub fn add(&mut self, lines: &[String], until: Timestamp) -> bool {
        for mut line in lines.iter().filter_map(|line| serde_json::from_str::<Line>(line).ok()) {
            let Some(tool) = line.tool.take() else { continue };
            let (all, tools) = self.0.entry(line.agent.clone()).or_default();
            let mut key = (line.server.clone(), tool);
            if tools.len() >= MAX_TOOLS_PER_AGENT && !tools.contains_key(&key) {
                key = (OTHER_TOOLS.0.into(), OTHER_TOOLS.1.into());
            }
            all.add(&line);
            tools.entry(key).or_default().add(&line);
        }
        let last = lines.last().and_then(|line| serde_json::from_str::<Line>(line).ok());
        last.is_none_or(|line| line.ts <= until)
    }

    /// A row for each agent that has called, and for each of `others`.
    pub fn rows(mut self, others: impl Iterator<Item = String>) -> Vec<AgentUsage> {
        others.for_each(|agent| _ = self.0.entry(agent).or_default());
        let row = |(agent, (all, tools)): (String, (Sum, ByTool))| {
            let mut tools: Vec<_> = tools
                .into_iter()
                .map(|((connector, tool), sum)| ToolUsage { connector, tool, totals: sum.finish() })
                .collect();
            tools.sort_by_key(|tool| std::cmp::Reverse(tool.totals.map(|totals| totals.calls)));
            AgentUsage { agent, totals: all.finish(), tools, ..AgentUsage::default() }
        };
        self.0.into_iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(tool: &str, ms: u64) -> String {
        json!({"ts": "2026-01-01T00:00:00Z", "agent": "a", "server": "c", "tool": tool, "ms": ms, "ok": true})
            .to_string()
    }

    #[test]
    fn percentiles_are_right_to_two_figures() {
        let mut tally = Tally::default();
        let lines: Vec<_> = (1..=100).map(|number| line("t", number * 13)).collect();
        assert!(tally.add(&lines, Timestamp::MAX) && !tally.add(&lines, Timestamp::UNIX_EPOCH));
        let totals = tally.0["a"].0.finish().unwrap();
        assert_eq!((totals.calls, totals.p50_ms, totals.p95_ms, totals.max_ms), (200, 650, 1200, 1300));
    }

    #[test]
    fn endless_names_share_a_row() {
        let mut tally = Tally::default();
        let lines: Vec<_> = (0..MAX_TOOLS_PER_AGENT + 5).map(|number| line(&number.to_string(), 1)).collect();
        tally.add(&lines, Timestamp::MAX);
        let tools = &tally.0["a"].1;
        assert_eq!(
            (tools.len(), tools[&("-".into(), "(other)".into())].totals.calls),
            (MAX_TOOLS_PER_AGENT + 1, 5)
        );
    }
}
