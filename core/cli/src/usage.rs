//! `sb usage`.

use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use switchboard_process::output::Output;
use switchboard_proto::{
    admin::AdminApi,
    v1::{AgentUsage, CallTotals, UsageRequest},
};

use crate::table;

/// The usual rule of thumb. Each model's tokenizer differs.
const BYTES_PER_TOKEN: u64 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Only this agent
    #[arg(long)]
    agent: Option<String>,
    /// Only calls made in this project
    #[arg(long)]
    project: Option<String>,
    /// Only this session's calls
    #[arg(long)]
    session: Option<String>,
    /// How far back: 30s, 15m, 2h, 7d
    #[arg(long, default_value = "24h", value_parser = crate::duration::parse)]
    since: Duration,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let request = UsageRequest {
        since_seconds: args.since.as_secs(),
        agent: args.agent.unwrap_or_default(),
        project: args.project.unwrap_or_default(),
        session: args.session.unwrap_or_default(),
    };
    let mut client = AdminApi::any().await?.usage();
    output.report(&client.report_usage(request).await?.into_inner().agents, |agents| {
        if agents.is_empty() {
            return eprintln!("{}", crate::agent::NO_AGENTS);
        }
        calls(agents, args.since);
        lists(agents);
    })
}

fn calls(agents: &[AgentUsage], since: Duration) {
    let mut rows = Vec::new();
    for agent in agents.iter().filter(|agent| !agent.tools.is_empty()) {
        rows.push(call_row(agent.agent.clone(), agent.totals));
        for used in &agent.tools {
            rows.push(call_row(format!("  {}/{}", used.connector, used.tool), used.totals));
        }
    }
    if rows.is_empty() {
        return say!("No calls in the last {}.", humantime::format_duration(since));
    }
    table::figures(["AGENT, TOOL", "CALLS", "ERRORS", "DENIED", "P50 MS", "P95 MS", "RESULTS", "SENT"], rows);
}

fn call_row(name: String, totals: Option<CallTotals>) -> [String; 8] {
    let totals = totals.unwrap_or_default();
    let [calls, errors, denied, p50, p95] =
        [totals.calls, totals.errors, totals.denied, totals.p50_ms, totals.p95_ms]
            .map(|count| count.to_string());
    [name, calls, errors, denied, p50, p95, size(totals.bytes), size(totals.sent_bytes)]
}

fn lists(agents: &[AgentUsage]) {
    let row = |agent: &AgentUsage| {
        let (list, full) = agent.list.zip(agent.full_list)?;
        let [listed, tokens, usable] =
            [list.tools, list.bytes / BYTES_PER_TOKEN, full.tools].map(|n| n.to_string());
        Some([agent.agent.clone(), listed, size(list.bytes), tokens, usable, size(full.bytes)])
    };
    let rows: Vec<_> = agents.iter().filter_map(row).collect();
    if !rows.is_empty() {
        say!("");
        table::figures(["TOOL LIST OF", "LISTED", "SIZE", "~TOKENS", "GRANTED", "FULL SIZE"], rows);
    }
}

fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}
