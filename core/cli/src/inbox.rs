//! `sb inbox`.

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
        InboxDecision, InboxFilter, InboxItem, RuleProposal,
        inbox_item::{Detail, Kind},
    },
};

use crate::{
    approvals, changes, guard, oauth, review, standing,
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
    /// Show one item whole: a call's arguments, a tool's diff, a task's result
    Show { id: String },
    /// Answer a task's question
    Answer { id: String, answer: String },
    /// Approve items: a review is accepted, and a branch merged
    Approve {
        #[arg(required = true)]
        ids: Vec<String>,
        #[command(flatten)]
        terms: approvals::Terms,
    },
    /// Deny items: a review is sent back, and a branch left unmerged
    Deny {
        #[arg(required = true)]
        ids: Vec<String>,
        /// For calls and reviews: what the agent is told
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
        Some(Detail::Question(task) | Detail::Review(task) | Detail::Merge(task)) => to_raw_value(task),
        Some(Detail::Fact(proposal)) => to_raw_value(proposal),
        Some(Detail::Rule(proposal)) => to_raw_value(proposal),
        Some(Detail::Join(proposal)) => to_raw_value(proposal),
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
        Some(Command::Approve { ids, terms }) => (ids, terms.approval()),
        Some(Command::Answer { id, answer }) => {
            ensure!(find(&id)?.kind() == Kind::Question, "{id} is no question. See `sb inbox show {id}`.");
            (vec![id], InboxDecision { approve: true, reason: answer, ..Default::default() })
        }
        Some(Command::Deny { ids, reason }) => {
            (ids, InboxDecision { reason: reason.unwrap_or_default(), ..Default::default() })
        }
    };
    // Whatever can be known to fail does so before anything is decided.
    let mut chosen = ids.iter().map(find).collect::<Result<Vec<_>>>()?;
    let mut seen = std::collections::HashSet::new();
    chosen.retain(|item| seen.insert(&item.id));
    let all_are = |kinds: &[Kind]| chosen.iter().all(|item| kinds.contains(&item.kind()));
    ensure!(
        (decision.for_seconds == 0 && !decision.always || all_are(&[Kind::Call]))
            && (decision.reason.is_empty() || all_are(&[Kind::Call, Kind::Review, Kind::Question])),
        "--for, --always and --when are for held calls alone, and --reason for calls and reviews. Nothing was decided."
    );
    for item in chosen.iter().filter(|_| decision.reason.is_empty()) {
        let id = &item.id;
        ensure!(
            item.kind() != Kind::Question,
            "{id} is a question: run `sb inbox answer {id} TEXT`, or `sb tasks cancel {id}`. Nothing was decided."
        );
        ensure!(
            decision.approve || item.kind() != Kind::Review,
            "say with --reason what must change in {id}. Nothing was decided."
        );
    }
    // A tool change cannot be denied, so it is tried first.
    chosen.sort_by_key(|item| !decision.approve && item.kind() != Kind::ToolChange);
    let mut decided = Vec::new();
    for item @ InboxItem { id, summary, .. } in chosen {
        match decide(item, &decision, output).await {
            Ok(item) => decided.push(item),
            // Those before it stay decided.
            Err(error) => return report(output, &decided, || ()).and(Err(error)),
        }
        let verb = match (item.kind(), decision.approve) {
            (Kind::Review | Kind::Merge, true) => continue,
            (Kind::Question, _) => "Answered",
            (Kind::Review, false) => "Sent back",
            (Kind::Merge, false) => "Left unmerged",
            (_, true) => "Approved",
            (_, false) => "Denied",
        };
        if !output.json {
            say!("{verb} {id}: {}", clip(summary, SUMMARY_CHARS));
            if let Some(Detail::Call(call)) = decided.last().and_then(|item| item.detail.as_ref()) {
                call.standing.iter().for_each(standing::describe);
                if decision.approve && !call.is_awaited {
                    say!("{}", approvals::NOT_AWAITED);
                }
            }
        }
    }
    report(output, &decided, || ())
}

/// Git runs here, as the operator, and not in the core.
async fn decide(item: &InboxItem, decision: &InboxDecision, output: Output) -> Result<InboxItem> {
    match item.kind() {
        Kind::Review if decision.approve => {
            review::accept(&item.id, None, Default::default(), output).await?
        }
        Kind::Merge if decision.approve => review::merge(&item.id, None, output).await?,
        _ => {
            let decision = InboxDecision { kind: item.kind, ids: vec![item.id.clone()], ..decision.clone() };
            return Ok(AdminApi::any().await?.decide(decision).await?);
        }
    };
    Ok(item.clone())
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
    if items.iter().any(|item| item.kind() == Kind::Question) {
        say!("Answer a question with `sb inbox answer ID TEXT`.");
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
        Some(Detail::Question(_) | Detail::Review(_) | Detail::Merge(_)) => {
            review::describe(&item.id).await?
        }
        Some(Detail::Fact(fact)) => {
            say!("{}  {} proposes {} ({})", fact.id, fact.agent, fact.key, fact.sensitivity);
            let parts = [
                ("value", Some(&fact.value)),
                ("instead of", fact.current_value.as_ref()),
                ("label", fact.label.as_ref()),
                ("note", fact.note.as_ref()),
                ("source", Some(&fact.source)),
                ("why", Some(&fact.why)),
            ];
            parts
                .into_iter()
                .for_each(|(name, text)| text.into_iter().for_each(|text| say!("    {name}: {text}")));
        }
        Some(Detail::Rule(proposal)) => describe_rule(&proposal),
        Some(Detail::Join(proposal)) => crate::join::describe(&proposal),
        None => output.report(&shown(item)?, |_| ())?,
    }
    Ok(())
}

fn describe_rule(proposal: &RuleProposal) {
    let RuleProposal { id, agent, applies_to, sensitivity, why, .. } = proposal;
    let what = proposal
        .rule
        .as_ref()
        .map_or("a house rule".into(), |rule| format!("a change to the house rule {rule}"));
    say!("{id}  {agent} proposes {what} ({sensitivity}, for {applies_to})");
    for (label, text) in [("now", &proposal.current), ("proposed", &proposal.proposed)] {
        let Some(text) = text else { continue };
        let place = if text.project.is_empty() { "every project" } else { &text.project };
        say!("    {label}, in {place}: {}", text.title);
        text.body.lines().for_each(|line| say!("      | {line}"));
        [("topics", &*text.topics), ("flagged", text.flag())]
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .for_each(|(name, text)| say!("      {name}: {text}"));
    }
    if !why.is_empty() {
        say!("    why: {why}");
    }
    match &proposal.mark {
        Some(mark) => {
            say!("    It waits because its author had read untrusted content:");
            guard::describe(mark);
        }
        None => say!("    It waits because it came through the edge."),
    }
}
