//! `sb approvals`, `sb approve` and `sb deny`.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::value::RawValue;
use switchboard_process::output::Output;
use switchboard_proto::{
    Timestamp,
    admin::AdminApi,
    admin_inbox::ItemDetail,
    json,
    v1::{HeldCall, InboxDecision, inbox_item::Kind},
};

#[derive(clap::Args)]
pub struct Approve {
    id: String,
    /// Also stop asking about this agent and tool for a while: 30m, 1h
    #[arg(long = "for", value_name = "TIME", value_parser = crate::duration::parse)]
    span: Option<Duration>,
}

#[derive(clap::Args)]
pub struct Deny {
    id: String,
    /// What the agent is told
    #[arg(long)]
    reason: Option<String>,
}

#[derive(Serialize)]
pub struct Shown {
    id: String,
    agent: String,
    connector: String,
    tool: String,
    arguments: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace: Option<String>,
    since: Timestamp,
    expires: Timestamp,
}

pub fn shown(call: HeldCall) -> Result<Shown> {
    let HeldCall { id, agent, connector, tool, arguments_json, since, expires, workspace, .. } = call;
    let arguments = RawValue::from_string(arguments_json)?;
    Ok(Shown { id, agent, connector, tool, arguments, workspace, since, expires })
}

pub async fn list(output: Output) -> Result<()> {
    let calls = AdminApi::any().await?.waiting::<HeldCall>().await?;
    let calls = calls.into_iter().map(shown).collect::<Result<Vec<_>>>()?;
    output.list(&calls, "(no call is waiting)", describe)
}

pub fn describe(call: &Shown) {
    let Shown { id, agent, connector, tool, since, .. } = call;
    say!("{id}  {agent} asks to call {connector}/{tool}  (since {since})");
    call.workspace.iter().for_each(|folder| say!("    in {folder}"));
    json::indented(call.arguments.get()).lines().for_each(|line| say!("    {line}"));
}

pub async fn approve(Approve { id, span }: Approve, output: Output) -> Result<()> {
    let for_seconds = span.unwrap_or_default().as_secs();
    decide(InboxDecision { for_seconds, ..InboxDecision::of(Kind::Call, id, true) }, output).await
}

pub async fn deny(Deny { id, reason }: Deny, output: Output) -> Result<()> {
    let reason = reason.unwrap_or_default();
    decide(InboxDecision { reason, ..InboxDecision::of(Kind::Call, id, false) }, output).await
}

async fn decide(request: InboxDecision, output: Output) -> Result<()> {
    let call = HeldCall::of(AdminApi::running().await?.decide(request.clone()).await?).unwrap_or_default();
    output.report(&shown(call)?, |call| {
        let verb = if request.approve { "Approved" } else { "Denied" };
        say!("{verb}: {}, {}/{}.", call.agent, call.connector, call.tool);
        if request.for_seconds > 0 {
            let span = humantime::format_duration(Duration::from_secs(request.for_seconds));
            say!("It will not be asked about this tool again for {span}, or until the core restarts.");
        }
    })
}
