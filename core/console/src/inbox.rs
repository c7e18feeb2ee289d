//! The inbox's items, made ready for the page.

use std::mem::take;

use anyhow::Result;
use serde_json::{Value, json};
use switchboard_proto::{
    admin::AdminApi,
    readable,
    v1::{
        ArpRequest, Empty, InboxItem, InboxPage, InboxSearch, RuleProposal,
        inbox_item::{Detail, Kind},
        rule_proposal,
    },
};

use crate::diff::Diff;

/// Of each argument.
pub const MAX_SHOWN_CHARS: usize = 100_000;

/// As on the memory page, which shows such a text only for a line in the audit log.
fn is_covered(sensitivity: &str) -> bool {
    !matches!(sensitivity, "public" | "internal")
}

fn rule(mut rule: RuleProposal) -> Value {
    if is_covered(&rule.sensitivity) {
        (rule.proposed, rule.current) = (None, None);
    }
    let whole = |text: &rule_proposal::Text| format!("{}\n{}", text.title, text.body);
    let diff = rule
        .current
        .as_ref()
        .zip(rule.proposed.as_ref())
        .map(|(old, new)| Diff::between(&whole(old), &whole(new)));
    json!({ "rule": rule, "diff": diff })
}

fn shown(item: InboxItem, requests: &[ArpRequest]) -> Option<Value> {
    let kind = item.kind().to_string();
    let mut shown = match item.detail? {
        Detail::Call(mut call) => {
            // Read here, as text: a browser's parser would round big numbers and drop repeated keys.
            let arguments = readable::arguments(&take(&mut call.arguments_json), MAX_SHOWN_CHARS);
            json!({ "call": call, "arguments": arguments })
        }
        Detail::SignIn(request) => json!({ "request": request }),
        Detail::Join(join) => json!({ "join": join }),
        Detail::Request(card) => {
            let request = requests.iter().find(|request| request.request_id == card.ref_id);
            json!({ "card": card, "body": request.map(|request| &request.body) })
        }
        Detail::ToolChange(mut change) => {
            let diff = Diff::of_unified(&take(&mut change.diff));
            json!({ "change": change, "diff": diff })
        }
        Detail::Question(task) | Detail::Review(task) | Detail::Merge(task) => json!({ "task": task }),
        Detail::Fact(mut fact) => {
            if is_covered(&fact.sensitivity) {
                (fact.value, fact.note) = (String::new(), None);
                fact.current_value.iter_mut().for_each(String::clear);
            }
            json!({ "fact": fact })
        }
        Detail::Rule(proposal) => rule(proposal),
    };
    (shown["kind"], shown["id"]) = (kind.into(), item.id.into());
    Some(shown)
}

pub async fn search(core: &AdminApi, request: InboxSearch) -> Result<Value> {
    let InboxPage { items, total, errors, .. } = core.console().search_inbox(request).await?.into_inner();
    let requests = match items.iter().any(|item| item.kind() == Kind::Request) {
        true => core.arp().list_requests(Empty {}).await?.into_inner().requests,
        false => Vec::new(),
    };
    let items: Vec<_> = items.into_iter().filter_map(|item| shown(item, &requests)).collect();
    Ok(json!({ "items": items, "total": total, "errors": errors }))
}
