//! `sb inbox`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use switchboard_process::{
    output::{self, Output},
    text::clip,
};
use switchboard_proto::{
    admin::AdminApi,
    v1::{
        InboxDecision, InboxFilter, InboxItem,
        inbox_item::{Detail, Kind},
    },
};

use crate::{
    approvals, changes, oauth,
    table::{self, Gap, Left},
};

const SUMMARY_CHARS: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show one item whole: a call's arguments, a tool's diff
    Show { id: String },
    /// Approve items
    Approve {
        #[arg(required = true)]
        ids: Vec<String>,
        /// For calls: also stop asking about this agent and tool for a while: 30m, 1h
        #[arg(long = "for", value_name = "TIME", value_parser = crate::duration::parse)]
        span: Option<Duration>,
    },
    /// Deny items
    Deny {
        #[arg(required = true)]
        ids: Vec<String>,
        /// For calls: what the agent is told
        #[arg(long)]
        reason: Option<String>,
    },
}

#[derive(Serialize)]
struct Shown<'a> {
    id: &'a str,
    kind: Kind,
    summary: &'a str,
    /// As text, so that big numbers in a call's arguments survive.
    detail: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grant_id: &'a Option<String>,
}

fn shown(item: &InboxItem) -> Result<Shown<'_>> {
    let detail = match &item.detail {
        Some(Detail::Call(call)) => to_raw_value(&approvals::shown(call.clone())?),
        Some(Detail::SignIn(request)) => to_raw_value(request),
        Some(Detail::Request(card)) => to_raw_value(card),
        Some(Detail::ToolChange(change)) => to_raw_value(change),
        None => to_raw_value(&()),
    }?;
    Ok(Shown { id: &item.id, kind: item.kind(), summary: &item.summary, detail, grant_id: &item.grant_id })
}

fn report(output: Output, items: &[InboxItem], for_people: impl FnOnce()) -> Result<()> {
    output.report(&items.iter().map(shown).collect::<Result<Vec<_>>>()?, |_| for_people())
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let core = AdminApi::any().await?;
    let waiting = core.inbox().list(InboxFilter::default()).await?.into_inner();
    waiting.errors.iter().for_each(|error| output::warn(&format!("some items cannot be read: {error}")));
    let find = |id: &String| {
        let found =
            waiting.items.iter().find(|item| item.id.eq_ignore_ascii_case(id.trim_start_matches('#')));
        found.with_context(|| format!("nothing waits under the id {id}. See `sb inbox`."))
    };
    let (ids, decision) = match args.command {
        None => return report(output, &waiting.items, || list(&waiting.items)),
        Some(Command::Show { id }) => return show(&core, find(&id)?, output).await,
        Some(Command::Approve { ids, span }) => (
            ids,
            InboxDecision {
                approve: true,
                for_seconds: span.unwrap_or_default().as_secs(),
                ..Default::default()
            },
        ),
        Some(Command::Deny { ids, reason }) => {
            (ids, InboxDecision { reason: reason.unwrap_or_default(), ..Default::default() })
        }
    };
    // Whatever can be known to fail does so before anything is decided.
    let mut chosen = ids.iter().map(find).collect::<Result<Vec<_>>>()?;
    let mut seen = std::collections::HashSet::new();
    chosen.retain(|item| seen.insert(&item.id));
    let is_for_calls = decision.for_seconds > 0 || !decision.reason.is_empty();
    ensure!(
        !is_for_calls || chosen.iter().all(|item| item.kind() == Kind::Call),
        "--for and --reason are for held calls alone. Nothing was decided."
    );
    // A tool change cannot be denied, so it is tried first.
    chosen.sort_by_key(|item| !decision.approve && item.kind() != Kind::ToolChange);
    let mut decided = Vec::new();
    for InboxItem { kind, id, summary, .. } in chosen {
        match core.decide(InboxDecision { kind: *kind, ids: vec![id.clone()], ..decision.clone() }).await {
            Ok(item) => decided.push(item),
            // Those before it stay decided.
            Err(error) => return report(output, &decided, || ()).and(Err(error.into())),
        }
        if !output.json {
            say!(
                "{} {id}: {}",
                if decision.approve { "Approved" } else { "Denied" },
                clip(summary, SUMMARY_CHARS)
            );
        }
    }
    report(output, &decided, || ())
}

fn list(items: &[InboxItem]) {
    let width = items.iter().map(|item| item.id.len()).max().unwrap_or_default();
    for item in items {
        table::row(
            &[Left(width), Gap, Left(11), Gap],
            &[&item.id, &item.kind(), &clip(&item.summary, SUMMARY_CHARS)],
        );
    }
    match items.is_empty() {
        true => say!("(nothing waits for you)"),
        false => {
            say!("Read one with `sb inbox show ID`. Decide with `sb inbox approve ID` or `sb inbox deny ID`.")
        }
    }
}

async fn show(core: &AdminApi, item: &InboxItem, output: Output) -> Result<()> {
    match item.detail.clone().filter(|_| !output.json) {
        Some(Detail::Call(call)) => approvals::describe(&approvals::shown(call)?),
        Some(Detail::SignIn(request)) => oauth::show_pending(&request),
        Some(Detail::ToolChange(change)) => changes::describe(&change),
        Some(Detail::Request(card)) => {
            say!("{}  {}", card.id, card.summary);
            let requests =
                core.arp().list_requests(switchboard_proto::v1::Empty {}).await?.into_inner().requests;
            let request = requests.iter().find(|request| request.request_id == card.ref_id);
            request.iter().flat_map(|request| request.body.lines()).for_each(|line| say!("    {line}"));
        }
        None => output.report(&shown(item)?, |_| ())?,
    }
    Ok(())
}
