//! `sb log`.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use switchboard_process::{
    output::{self, Output},
    text::clip,
};
use switchboard_proto::{
    admin::{AdminApi, stop_ephemeral},
    v1::ReadAuditRequest,
};

use crate::table::{self, Left};

const RECONNECT: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only this agent's calls
    agent: Option<String>,
    /// How far back: 30s, 15m, 2h, 7d
    #[arg(long, default_value = "24h", value_parser = crate::duration::parse)]
    since: Duration,
    /// Only calls to this connector
    #[arg(long, value_name = "CONNECTOR")]
    server: Option<String>,
    /// Only calls made in this project
    #[arg(long)]
    project: Option<String>,
    /// Only this session's calls
    #[arg(long)]
    session: Option<String>,
    /// Keep printing new calls; with --json, one object to a line
    #[arg(long, short)]
    follow: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    ts: String,
    agent: String,
    session: Option<String>,
    project: Option<String>,
    server: String,
    method: String,
    tool: Option<String>,
    subject: Option<String>,
    ms: Option<f64>,
    ok: bool,
    denied: bool,
    error: Option<String>,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let (began, mut printed) = (Instant::now(), 0);
    let mut print = |json: &str| {
        match (output.json, args.follow) {
            (true, true) => output::write_json(json),
            (true, false) => output::write_json(&format!("{}{json}", if printed == 0 { '[' } else { ',' })),
            (false, _) => describe(&serde_json::from_str(json).unwrap_or_default()),
        }
        printed += 1;
    };
    let mut request = ReadAuditRequest {
        agent: args.agent.unwrap_or_default(),
        connector: args.server.unwrap_or_default(),
        project: args.project.unwrap_or_default(),
        session: args.session.unwrap_or_default(),
        ..ReadAuditRequest::default()
    };
    let mut core = AdminApi::any().await?;
    loop {
        request.since_seconds = args.since.as_secs().saturating_add(began.elapsed().as_secs());
        request.follow = args.follow && core.is_running;
        let outcome = read(&core, &mut request, &mut print).await;
        // A broken connection is a restart to wait out; the core's own refusal is not.
        if !args.follow || outcome.as_ref().is_err_and(|status| std::error::Error::source(status).is_none()) {
            outcome?;
            break;
        }
        stop_ephemeral().await;
        core = loop {
            tokio::time::sleep(RECONNECT).await;
            if let Some(core) = AdminApi::find().await? {
                break core;
            }
        };
    }
    if output.json {
        output::write_json(if printed == 0 { "[]" } else { "]" });
    }
    Ok(())
}

/// Leaves the request's cursor after the last line printed.
async fn read(
    core: &AdminApi,
    request: &mut ReadAuditRequest,
    print: &mut impl FnMut(&str),
) -> Result<(), tonic::Status> {
    let mut batches = core.admin().read_audit(request.clone()).await?.into_inner();
    while let Some(batch) = batches.message().await? {
        batch.lines.iter().for_each(|line| print(line));
        request.cursor = batch.cursor;
    }
    Ok(())
}

fn describe(line: &Line) {
    let outcome = match (line.denied, line.ok) {
        (true, _) => "DENY",
        (_, true) => "ok ",
        _ => "ERR",
    };
    let time = clip(&line.ts, "2026-01-01T00:00:00".len()).replace('T', " ");
    let took = line.ms.map(|ms| format!(" {ms}ms")).unwrap_or_default();
    let error = line.error.as_ref().map(|error| format!(" — {error}")).unwrap_or_default();
    let places: Vec<&str> =
        [&line.project, &line.session].into_iter().flatten().map(String::as_str).collect();
    let place = if places.is_empty() { String::new() } else { format!(" [{}]", places.join(" ")) };
    let subject = line.subject.as_ref().map(|subject| format!(" {subject}")).unwrap_or_default();
    let tool = line.tool.as_ref().unwrap_or(&line.method);
    let call = format!("{}/{tool}{subject}{took}{place}{error}", line.server);
    table::row(&[Left(0), Left(0), Left(16)], &[&time, &outcome, &line.agent, &call]);
}
