//! Answering a request, and following it.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use switchboard_model::{
    Error,
    ErrorCode::{Conflict, InvalidArguments, NotAllowed},
};
use switchboard_proto::v1::{
    ArpRequest,
    arp_card::Kind,
    arp_request::{Status, Type},
};
use switchboard_store::rusqlite::params;

use super::{
    Result, Session, cards,
    grants::{self, GrantOffer},
    requests::{self, MAX_BODY_CHARS},
    session::{parsed, require, vet},
};

const ANSWERS: [Status; 3] = [Status::Fulfilled, Status::Declined, Status::NeedsInfo];
const FOLLOW_UP: &str = "follow_up";
/// Past this, a request can only be declined.
const MAX_RESPONSES: u64 = 40;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Response {
    pub request_id: String,
    #[schemars(extend("enum" = ANSWERS))]
    pub status: String,
    /// The answer. To lend a tool: {connector, tool, scope?: arguments it must have, expires_days?: 1 to 30}.
    pub payload: Option<Map<String, Value>>,
    /// Required to decline.
    pub reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct FollowUp {
    pub request_id: String,
    pub body: String,
}

/// A request that was never delivered does not exist for its recipient.
fn visible(session: &Session, id: &str) -> Result<ArpRequest> {
    let request =
        requests::find(session, id)?.filter(|request| request.delivered || request.to != session.actor);
    request.ok_or_else(|| error!(NotFound, "no such request"))
}

fn store(session: &Session, id: &str, status: &str, payload: &Value, reason: Option<&str>) -> Result<()> {
    let earlier = session.count("SELECT count(*) FROM arp_responses WHERE request_id = ?", [id])?;
    require(NotAllowed, earlier < MAX_RESPONSES || status == Status::Declined.to_string(), || {
        format!("this request has had {MAX_RESPONSES} responses, and can only be declined. Make a new one.")
    })?;
    let sql = "INSERT INTO arp_responses (request_id, status, payload, reason, responded_by, created_at)
               VALUES (?, ?, ?, ?, ?, ?)";
    let payload = (!payload.is_null()).then(|| payload.to_string());
    session.execute(sql, params![id, status, payload, reason, session.actor, session.now()]).map(drop)
}

/// Returns the request's new status.
pub(super) fn respond(session: &Session, response: Response) -> Result<Status> {
    let Response { request_id: id, status, payload, reason } = response;
    let status = ANSWERS.into_iter().find(|answer| answer.to_string() == status);
    let status = status
        .ok_or_else(|| Error::invalid_arguments(r#""status" must be fulfilled, declined or needs_info"#))?;
    let (request, payload) = (visible(session, &id)?, json!(payload));
    require(NotAllowed, request.to == session.actor, || {
        format!("only {:?} may respond to this request", request.to)
    })?;
    let is_open = [Status::Pending, Status::NeedsInfo, Status::AwaitingOperator].contains(&request.status());
    require(Conflict, is_open, || format!("this request is already {}", request.status()))?;
    let has_reason = reason.as_ref().is_some_and(|reason| !reason.trim().is_empty());
    require(InvalidArguments, has_reason || status != Status::Declined, || {
        r#""reason" is required to decline"#.into()
    })?;
    vet("payload", &payload, MAX_BODY_CHARS)?;
    vet("reason", &json!(reason), MAX_BODY_CHARS)?;
    let lends = status == Status::Fulfilled && request.r#type() == Type::ToolAccess;
    let offer = lends.then(|| GrantOffer::read(&payload)).transpose()?;
    if let Some(GrantOffer { connector, tool, .. }) = &offer {
        require(NotAllowed, grants::can_lend(session, &request.to, connector, tool), || {
            format!("you cannot lend {connector}/{tool}: you can't call it under your own grants")
        })?;
    }

    store(session, &id, &status.to_string(), &payload, reason.as_deref())?;
    session.record("responded", requests::about(&request), json!({ "status": status }))?;
    let now = if lends { Status::AwaitingOperator } else { status };
    // This closes the card of an earlier offer, so a card's number always means the same terms.
    requests::set_status(session, &request, now)?;
    if let Some(offer) = offer {
        let (parties, summary) = ([Some(&*request.from), Some(&*request.to)], offer.summary(&request));
        cards::open(session, Kind::ToolAccess, &id, parties, &summary, json!(offer))?;
    }
    Ok(now)
}

pub(super) fn follow_up(session: &Session, FollowUp { request_id: id, body }: FollowUp) -> Result<Status> {
    let request = visible(session, &id)?;
    require(NotAllowed, request.from == session.actor, || "not your request".into())?;
    require(Conflict, request.status() == Status::NeedsInfo, || {
        format!("this request is {}, not needs_info", request.status())
    })?;
    require(InvalidArguments, !body.trim().is_empty(), || r#""body" is required"#.into())?;
    vet("body", &json!(body), MAX_BODY_CHARS)?;
    store(session, &id, FOLLOW_UP, &Value::Null, Some(&body))?;
    session.record("followed_up", requests::about(&request), Value::Null)?;
    requests::set_status(session, &request, Status::Pending)?;
    Ok(Status::Pending)
}

/// What the sender has added since it made the request.
pub(super) fn follow_ups(session: &Session, id: &str) -> Result<Vec<String>> {
    let sql = "SELECT reason FROM arp_responses WHERE request_id = ? AND status = ? ORDER BY id";
    session.all(sql, [id, FOLLOW_UP], |row| row.get(0))
}

pub(super) fn status(session: &Session, id: &str) -> Result<Value> {
    let request = visible(session, id)?;
    let is_party = [&request.from, &request.to].contains(&&session.actor);
    require(NotAllowed, is_party || session.is_operator(&session.actor), || "not your request".into())?;
    let sql = "SELECT status, payload, reason, responded_by, created_at FROM arp_responses WHERE request_id = ? ORDER BY id";
    let responses = session.all(sql, [id], |row| {
        let (status, payload, reason, by, at): (
            String,
            Option<String>,
            Option<String>,
            Option<String>,
            String,
        ) = row.try_into()?;
        let mut response = json!({ "status": status });
        if payload.is_some() {
            response["payload"] = parsed(payload.as_deref());
        }
        (response["reason"], response["responded_by"], response["created_at"]) =
            (json!(reason), json!(by), json!(at));
        Ok(response)
    })?;
    let mut result = json!({ "status": request.status(), "responses": responses });
    if let Some(grant) = grants::made_for(session, id)? {
        result["grant"] = json!({
            "grant_id": grant.grant_id,
            "connector": grant.connector,
            "tool": grant.tool,
            "scope": parsed(grant.scope_json.as_deref()),
            "expires_at": grant.expires_at,
            "revoked_at": grant.revoked_at,
            "live": grant.live,
        });
    }
    Ok(result)
}
