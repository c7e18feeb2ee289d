//! `sb arp`: deciding agents' requests to each other.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde_json::{Value, json};
use switchboard_process::output::{self, Output};
use switchboard_proto::{
    admin::{AdminApi, explain},
    admin_inbox::ItemDetail,
    v1::*,
};

use crate::table::{self, Gap, Left};

const POLICIES: [&str; 3] = ["info-auto", "notify-operator", "approval-required"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what waits for your decision, and the open requests
    List,
    /// Approve one of the numbered approvals
    Approve {
        #[arg(value_parser = number)]
        number: u64,
    },
    /// Deny one of the numbered approvals
    Deny {
        #[arg(value_parser = number)]
        number: u64,
    },
    /// Show borrowed tools
    Grants {
        /// Only this borrower's
        agent: Option<String>,
    },
    /// End the delegated grant of a tool
    Revoke { grant_id: String },
    /// Take back your decision on two agents, so that their next request asks you again
    Unpair { agent: String, other: String },
    /// Show what has happened, newest first
    Audit {
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Change an agent's profile
    Profile {
        agent: String,
        #[arg(long, value_name = "NAME")]
        display: Option<String>,
        /// Who runs it
        #[arg(long, value_name = "NAME")]
        operator: Option<String>,
        #[arg(long, value_name = "A,B")]
        capabilities: Option<String>,
        #[arg(long, value_parser = PossibleValuesParser::new(POLICIES).try_map(|name| name.parse::<ContactPolicy>()))]
        policy: Option<ContactPolicy>,
    },
}

/// As `sb arp list` prints it, or bare.
fn number(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.trim_start_matches('#').parse()
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let core = AdminApi::any().await?;
    let mut client = core.arp();
    match command {
        Command::List => {
            let requests = client.list_requests(Empty {}).await?.into_inner().requests;
            report(output, &Open { approvals: core.waiting().await?, requests }, print_open)
        }
        Command::Approve { number } => decide(&core, number, true).await,
        Command::Deny { number } => decide(&core, number, false).await,
        Command::Grants { agent } => {
            let grants = client.list_grants(ArpGrantFilter { agent: agent.unwrap_or_default() }).await?;
            report(output, &grants.get_ref().grants[..], print_grants)
        }
        Command::Revoke { grant_id } => {
            client.revoke_grant(ArpGrantId { grant_id }).await?;
            print_line(json!({ "revoked": true }))
        }
        Command::Unpair { agent, other } => {
            client.reset_pair(ArpPair { agent_a: agent, agent_b: other }).await?;
            print_line(json!({ "ok": true }))
        }
        Command::Audit { limit } => {
            let audit = client.list_audit(ArpAuditFilter { limit }).await?;
            report(output, &audit.get_ref().entries[..], print_audit)
        }
        Command::Profile { agent, display, operator, capabilities, policy } => {
            let split = |list: String| {
                let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
                ArpCapabilities { names: names.map(Into::into).collect() }
            };
            let change = ArpProfileChange {
                agent_id: agent,
                display_name: display,
                operator,
                capabilities: capabilities.map(split),
                contact_policy: policy.map(Into::into),
            };
            print_line(json!({ "profile": client.set_profile(change).await?.into_inner() }))
        }
    }
}

fn print_line(value: Value) -> Result<()> {
    output::write_json(&value.to_string());
    Ok(())
}

async fn decide(core: &AdminApi, number: u64, approve: bool) -> Result<()> {
    match core.decide(InboxDecision::of(inbox_item::Kind::Request, number, approve)).await {
        Ok(item) => {
            let mut line = json!({ "ok": true, "kind": ArpCard::of(item.clone()).map(|card| card.kind()) });
            item.grant_id.into_iter().for_each(|id| line["grant_id"] = id.into());
            print_line(line)
        }
        Err(status) => {
            print_line(json!({ "ok": false, "error": explain(&status) }))?;
            Err(status.into())
        }
    }
}

fn report<T: Serialize + ?Sized>(output: Output, value: &T, for_people: fn(&T)) -> Result<()> {
    output.report(&with_json_opened(serde_json::to_value(value)?), |_| for_people(value))
}

/// Turns each `"x_json": "<text>"` into `"x": <value>`.
fn with_json_opened(value: Value) -> Value {
    let member = |(key, value): (String, Value)| match key.strip_suffix("_json") {
        Some(key) => {
            (key.to_owned(), serde_json::from_str(value.as_str().unwrap_or("null")).unwrap_or(value))
        }
        None => (key, with_json_opened(value)),
    };
    match value {
        Value::Array(items) => items.into_iter().map(with_json_opened).collect(),
        Value::Object(members) => members.into_iter().map(member).collect(),
        other => other,
    }
}

#[derive(Serialize)]
struct Open {
    approvals: Vec<ArpCard>,
    requests: Vec<ArpRequest>,
}

fn print_open(Open { approvals, requests }: &Open) {
    say!("Pending approvals ({}):", approvals.len());
    for card in approvals {
        say!("  #{} [{}] {}", card.id, card.kind(), card.summary);
    }
    say!("Open requests ({}):", requests.len());
    for request @ ArpRequest { request_id, from, to, subject, .. } in requests {
        let (r#type, status) = (request.r#type(), request.status());
        say!("  {request_id}  {from} -> {to}  {type}  {status}  \"{subject}\"");
    }
}

fn print_grants(grants: &[ArpGrant]) {
    for grant @ ArpGrant { grant_id, agent_id, connector, tool, expires_at, .. } in grants {
        let mark = if grant.live { '●' } else { '○' };
        let scope = grant.scope_json.as_ref().map(|scope| format!(" scope={scope}")).unwrap_or_default();
        let date = expires_at.get().strftime("%F");
        let revoked = if grant.revoked_at.is_some() { "  REVOKED" } else { "" };
        say!("{mark} {grant_id}  {agent_id} -> {connector}/{tool}{scope}  expires={date}{revoked}");
    }
    if grants.is_empty() {
        say!("(no grants)");
    }
}

fn print_audit(entries: &[ArpAuditEntry]) {
    for entry in entries {
        let to = entry.to_agent.as_ref().map(|to| format!(" -> {to}")).unwrap_or_default();
        let (ts, actor, event, from) = (&entry.ts, entry.actor(), &entry.event, entry.from_agent());
        let rest = format!("{from}{to} {} {}", entry.request_id(), entry.grant_id());
        say!("{}", table::line(&[Left(0), Gap, Left(14), Left(20)], &[ts, &actor, event, &rest]).trim_end());
    }
    if entries.is_empty() {
        say!("(no entries)");
    }
}
