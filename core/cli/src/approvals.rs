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
    v1::{Condition, HeldCall, InboxDecision, Mark, StandingApproval, inbox_item::Kind},
};

use crate::{guard, standing};

pub const NOT_AWAITED: &str =
    "Its agent has stopped waiting, so it runs only if the agent resumes it within an hour.";

#[derive(clap::Args)]
pub struct Approve {
    id: String,
    #[command(flatten)]
    terms: Terms,
}

/// How long, and for what, an approval of a call stands.
#[derive(clap::Args)]
pub struct Terms {
    /// For calls: also stop asking about this agent and tool for a while: 30m, 1h
    #[arg(long = "for", value_name = "TIME", value_parser = crate::duration::parse)]
    span: Option<Duration>,
    /// For calls: stop asking until `sb standing end`
    #[arg(long, conflicts_with = "span")]
    always: bool,
    /// For calls: stop asking only while this argument, such as `to`, is what it is now. Implies --always, without --for
    #[arg(long, value_name = "ARGUMENT")]
    when: Vec<String>,
}

impl Terms {
    pub fn approval(self) -> InboxDecision {
        let always = self.always || self.span.is_none() && !self.when.is_empty();
        InboxDecision {
            approve: true,
            for_seconds: self.span.unwrap_or_default().as_secs(),
            always,
            when: self.when,
            ..Default::default()
        }
    }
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
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mark: Option<Mark>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    destinations: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    standing: Option<StandingApproval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    left_out: Option<String>,
}

pub fn shown(call: HeldCall) -> Result<Shown> {
    let HeldCall {
        id,
        agent,
        connector,
        tool,
        arguments_json,
        since,
        expires,
        workspace,
        session,
        mark,
        destinations,
        standing,
        left_out,
        ..
    } = call;
    let arguments = RawValue::from_string(arguments_json)?;
    Ok(Shown {
        id,
        agent,
        connector,
        tool,
        arguments,
        workspace,
        since,
        expires,
        session,
        mark,
        destinations,
        standing,
        left_out,
    })
}

pub async fn list(output: Output) -> Result<()> {
    let calls = AdminApi::any().await?.waiting::<HeldCall>().await?;
    let calls = calls.into_iter().map(shown).collect::<Result<Vec<_>>>()?;
    output.list(&calls, "(no call is waiting)", describe)
}

pub fn describe(call: &Shown) {
    let Shown { id, agent, connector, tool, since, .. } = call;
    let agent = call.session.as_ref().unwrap_or(agent);
    say!("{id}  {agent} asks to call {connector}/{tool}  (since {since})");
    call.workspace.iter().for_each(|folder| say!("    in {folder}"));
    json::indented(call.arguments.get()).lines().for_each(|line| say!("    {line}"));
    if let Some(mark) = &call.mark {
        say!("    Held by the guard. This untrusted content may have asked for it:");
        guard::describe(mark);
    }
    // The names are the agent's, and this line may be pasted into a shell.
    let is_plain = |name: &str| {
        name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    let flags: String = call
        .destinations
        .iter()
        .filter(|it| is_plain(&it.argument))
        .map(|it| format!(" --when {}", it.argument))
        .collect();
    if let Some(other) = &call.left_out {
        say!("    No approval of its destination would cover this call, since it also names {other}");
    } else if !flags.is_empty() {
        say!(
            "    To approve this destination for good, whatever the other arguments say: sb approve {id}{flags}"
        );
    }
}

pub async fn approve(Approve { id, terms }: Approve, output: Output) -> Result<()> {
    decide(InboxDecision { kind: Kind::Call.into(), ids: vec![id], ..terms.approval() }, output).await
}

pub async fn deny(Deny { id, reason }: Deny, output: Output) -> Result<()> {
    let reason = reason.unwrap_or_default();
    decide(InboxDecision { reason, ..InboxDecision::of(Kind::Call, id, false) }, output).await
}

async fn decide(request: InboxDecision, output: Output) -> Result<()> {
    let call = HeldCall::of(AdminApi::running().await?.decide(request.clone()).await?).unwrap_or_default();
    let is_awaited = call.is_awaited;
    output.report(&shown(call)?, |call| {
        let verb = if request.approve { "Approved" } else { "Denied" };
        say!("{verb}: {}, {}/{}.", call.agent, call.connector, call.tool);
        if request.approve && !is_awaited {
            say!("{NOT_AWAITED}");
        }
        call.standing.iter().for_each(standing::describe);
    })
}
