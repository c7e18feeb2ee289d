//! `sb status` and `sb notify`.

use anyhow::Result;
use serde_json::json;
use switchboard_process::output::Output;
use switchboard_proto::{
    admin::AdminApi,
    v1::{ConnectorStatus, NotifyRequest, StatusResponse},
};

use crate::table;

/// Lines of stderr and warnings shown for a connector that is up. `--json` has all that are kept.
const LINES_WHEN_UP: usize = 3;

pub async fn show(output: Output) -> Result<()> {
    output.report(&AdminApi::running().await?.status().await?, |status| {
        status.connectors.iter().for_each(connector);
        say!("");
        let StatusResponse { pid, version, home, agents, .. } = status;
        say!("Core pid {pid}, version {version}, home {home}, {agents} agent(s).");
        match status.urls.is_empty() {
            true => say!("No edge is attached, so there is no HTTP."),
            false => say!("Serving {}/mcp", status.urls.join("/mcp, ")),
        }
        for edge in &status.edges {
            say!("Edge pid {}, cage {} ({}).", edge.pid, if edge.caged { "on" } else { "OFF" }, edge.cage);
        }
        for file in &status.changed_files {
            say!("! {file} differs from what runs. Apply it with `sb reload`.");
        }
        status.problems.iter().for_each(|problem| say!("! {problem}"));
    })
}

fn connector(status: &ConnectorStatus) {
    let pid = status.pid.map_or("-".to_owned(), |pid| pid.to_string());
    let mut more = format!(" tools={}", status.tools);
    if !status.processes.is_empty() {
        more += &format!(" memory={:.1}MB", status.memory_bytes as f64 / 1e6);
    }
    if status.processes.len() > 1 {
        more += &format!(" processes={}", status.processes.len());
    }
    if !status.up {
        let state = if status.state == "idle" { "idle: the next call starts it" } else { &status.state };
        more += &format!(" ({state})");
    }
    let dot = if status.up { '●' } else { '○' };
    let counts = format!("pid={pid} restarts={} inflight={}{more}", status.restarts, status.inflight);
    table::marked_row(dot, &status.name, 22, &counts);

    for process in &status.processes {
        let whose = [process.session.as_ref().or(process.agent.as_ref()), process.workspace.as_ref()];
        let whose: Vec<&str> = whose.into_iter().flatten().map(String::as_str).collect();
        if !whose.is_empty() {
            say!("    pid={} {}", process.pid, whose.join(" "));
        }
    }
    status.error.iter().chain(&status.failures).for_each(|error| say!("    {error}"));
    status.warnings.iter().take(LINES_WHEN_UP).for_each(|warning| say!("    ! {warning}"));
    if status.warnings.len() > LINES_WHEN_UP {
        say!("    ! and {} more: see `sb status --json`", status.warnings.len() - LINES_WHEN_UP);
    }
    let hidden = if status.error.is_some() { 0 } else { status.stderr.len().saturating_sub(LINES_WHEN_UP) };
    status.stderr[hidden..].iter().for_each(|line| say!("    | {line}"));
}

pub async fn notify(text: String, output: Output) -> Result<()> {
    let channel = AdminApi::any().await?.admin().notify(NotifyRequest { text }).await?.into_inner().channel;
    output.report(&json!({ "channel": channel }), |_| say!("Sent by {channel}."))
}
