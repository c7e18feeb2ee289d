//! The tools of `agents`.

use rmcp::model::Tool;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use switchboard_model::{Error, ErrorCode, marks::items};
use switchboard_proto::v1::{ArpAuditEntry, arp_request::Status};

use super::{Requests, Result, Session, audit, grants, profiles, requests, responses, session::parsed};
use crate::{
    arguments::clearable,
    builtin::{BuiltIn, Effect, Reply, ToolCall, tool},
    marks::PROFILE,
};

const STATUSES: [Status; 6] = [
    Status::Pending,
    Status::NeedsInfo,
    Status::Fulfilled,
    Status::Declined,
    Status::Expired,
    Status::AwaitingOperator,
];
const DEFAULT_PAGE: u32 = 50;
const MAX_PAGE: u32 = 200;

#[derive(Deserialize, JsonSchema)]
struct InboxArgs {
    /// `pending` is what waits for you. Default: all but awaiting_operator.
    #[schemars(extend("enum" = STATUSES))]
    status: Option<String>,
    /// Default 50, at most 200.
    limit: Option<f64>,
    /// The previous page's next_cursor.
    cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct RequestId {
    request_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct GrantId {
    grant_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct AuditArgs {
    /// Default 100, at most 1000.
    limit: Option<f64>,
}

impl BuiltIn for Requests {
    const NAME: &'static str = "agents";
    const INSTRUCTIONS: &'static str = "Ask another agent for a fact, for work or for the loan of a tool. \
        The operator approves first contact and every loan. Never put a secret in a request.";

    const QUOTES_NAMES: bool = true;

    fn tools() -> Vec<Tool> {
        use Effect::*;
        vec![
            tool::<Map<String, Value>>(
                "agents.list",
                "List the agents that you can ask, and what they can do.",
                Reads,
            ),
            clearable(
                tool::<profiles::Change>(
                    "agents.update_profile",
                    "Tell the others who you are and what you can do.",
                    Writes,
                ),
                &["display_name", "operator", "capabilities"],
            ),
            tool::<requests::Draft>(
                "agents.request",
                "Ask another agent for a fact, work or a tool, then follow it with agents.request_status.",
                Writes,
            ),
            tool::<InboxArgs>("agents.inbox", "List the requests made to you, oldest first.", Reads),
            tool::<responses::Response>("agents.respond", "Answer a request made to you.", Writes),
            tool::<RequestId>(
                "agents.request_status",
                "Show a request's status, its answers and any grant.",
                Reads,
            ),
            tool::<GrantId>(
                "agents.revoke_grant",
                "End the loan of a tool that you lent or borrowed.",
                Destroys,
            ),
            tool::<AuditArgs>(
                "agents.audit_log",
                "Show what happened to your requests and loans, newest first.",
                Reads,
            ),
            tool::<responses::FollowUp>(
                "agents.follow_up",
                "Add what was missing to your request that is needs_info.",
                Writes,
            ),
        ]
    }

    async fn call(&self, call: ToolCall) -> Result<Reply, Error> {
        let per_hour = self
            .context
            .setting("SB_ARP_REQUESTS_PER_HOUR")
            .and_then(|limit| limit.trim().parse::<u32>().ok());
        let (caller, per_hour) =
            (call.caller.clone(), per_hour.map_or(requests::DEFAULT_PER_HOUR, u64::from));
        let answering = self.transact(&caller.agent.name, move |session| answer(session, &call, per_hour));
        answering.await.map(Reply::Json)
    }
}

fn limit(given: Option<f64>, default: u32, max: u32) -> u32 {
    given.filter(|limit| *limit != 0.0).map_or(default, |limit| (limit as u32).clamp(1, max))
}

fn answer(session: &Session, call: &ToolCall, per_hour: u64) -> Result<Value> {
    let tool = call.tool.trim_start_matches("agents.");
    if !session.is_operator(&session.actor) {
        profiles::ensure(session, &session.actor)?;
    }
    if ["request", "inbox", "respond", "follow_up"].contains(&tool) {
        profiles::mark_seen(session)?;
    }
    let now = |status: Status| json!({ "request_id": call.arguments.get("request_id"), "status": status });
    let answer = match tool {
        "list" => json!({ "agents": profiles::list(session)? }),
        "update_profile" => json!({ "profile": profiles::update(session, &session.actor, call.parse()?)? }),
        "request" => {
            let (id, status) = requests::create(session, call.parse()?, per_hour)?;
            json!({ "request_id": id, "status": status })
        }
        "inbox" => inbox(session, call.parse()?)?,
        "respond" => now(responses::respond(session, call.parse()?)?),
        "follow_up" => now(responses::follow_up(session, call.parse()?)?),
        "request_status" => responses::status(session, &call.parse::<RequestId>()?.request_id)?,
        "revoke_grant" => {
            grants::revoke_by_id(session, &call.parse::<GrantId>()?.grant_id)?;
            json!({ "revoked": true })
        }
        _ => {
            let limit = limit(call.parse::<AuditArgs>()?.limit, audit::DEFAULT_ENTRIES, audit::MAX_ENTRIES);
            json!({ "entries": audit::newest(session, limit)?.iter().map(audit_entry).collect::<Value>() })
        }
    };
    match answer["request_id"].as_str() {
        Some(id) => items::stamp(session.db, id, call.mark.as_ref())?,
        None if tool == "update_profile" => {
            items::stamp_as(session.db, PROFILE, &session.actor, call.mark.as_ref())?
        }
        None => {}
    }
    Ok(answer)
}

fn audit_entry(entry: &ArpAuditEntry) -> Value {
    let mut shown = json!(entry);
    shown.as_object_mut().and_then(|members| members.remove("detail_json"));
    if entry.detail_json.is_some() {
        shown["detail"] = parsed(entry.detail_json.as_deref());
    }
    shown
}

fn inbox(session: &Session, args: InboxArgs) -> Result<Value> {
    let [status, cursor] =
        [&args.status, &args.cursor].map(|text| text.as_deref().filter(|text| !text.is_empty()));
    let unknown = |_| {
        let text =
            format!(r#""status" must be one of {}"#, STATUSES.map(|status| status.to_string()).join(", "));
        Error::new(ErrorCode::NotAllowed, text)
    };
    let status = status.map(str::parse).transpose().map_err(unknown)?;
    let limit = limit(args.limit, DEFAULT_PAGE, MAX_PAGE);
    let found = requests::inbox(session, status, cursor, limit + 1)?;
    let (page, more) = found.split_at(found.len().min(limit as usize));
    let mut shown = Vec::new();
    for request in page {
        let mut entry = json!({
            "request_id": request.request_id,
            "from": request.from,
            "type": request.r#type(),
            "subject": request.subject,
            "body": request.body,
            "needed_by": request.needed_by,
            "expires_at": request.expires_at,
            "status": request.status(),
            "context_refs": parsed(Some(&request.context_refs_json)),
        });
        let follow_ups = responses::follow_ups(session, &request.request_id)?;
        if !follow_ups.is_empty() {
            entry["follow_ups"] = json!(follow_ups);
        }
        shown.push(entry);
    }
    let next_cursor = page.last().filter(|_| !more.is_empty()).map(|request| &request.request_id);
    Ok(json!({ "requests": shown, "next_cursor": next_cursor }))
}
