//! Making a request, and getting it to its recipient.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use switchboard_model::{
    Error,
    ErrorCode::{InvalidArguments, NotAllowed, NotFound},
    time::iso_time,
};
use switchboard_process::text::clip;
use switchboard_proto::v1::{
    ArpRequest, ContactPolicy,
    arp_card::Kind,
    arp_request::{Status, Type},
};
use switchboard_store::rusqlite::{self, Connection, Row, params};

use super::{
    Result, Session,
    audit::About,
    cards,
    pairs::{self, Pair},
    profiles,
    session::{new_id, require, time, typed, vet},
};

/// As the partial index `arp_open` has it.
pub(super) const IS_OPEN: &str = "status IN ('pending', 'awaiting_operator', 'needs_info')";

const TYPES: [Type; 3] = [Type::Info, Type::Task, Type::ToolAccess];

pub(super) const DEFAULT_PER_HOUR: u64 = 600;
/// One sender's requests that wait for the operator.
const MAX_HELD: u64 = 50;
/// One sender's requests in an hour of which the operator is merely told.
const MAX_NOTICES_PER_HOUR: u64 = 20;
pub(super) const MAX_BODY_CHARS: usize = 32_000;
const MAX_LINE_CHARS: usize = 500;
const MAX_REFS_CHARS: usize = 8000;
const NOTICE_SUBJECT_CHARS: usize = 120;

pub(super) const SELECT: &str = "SELECT request_id, from_agent, to_agent, type, subject, body, context_refs, needed_by, \
     expires_at, status, arrival IS NOT NULL, created_at FROM arp_requests";

pub(super) fn read(row: &Row) -> rusqlite::Result<ArpRequest> {
    Ok(ArpRequest {
        request_id: row.get(0)?,
        from: row.get(1)?,
        to: row.get(2)?,
        r#type: typed::<Type, _>(row.get(3)?),
        subject: row.get(4)?,
        body: row.get(5)?,
        context_refs_json: row.get(6)?,
        needed_by: row.get(7)?,
        expires_at: row.get(8)?,
        status: typed::<Status, _>(row.get(9)?),
        delivered: row.get(10)?,
        created_at: time(row.get(11)?),
    })
}

pub(super) fn about(request: &ArpRequest) -> About<'_> {
    About { request: Some(&request.request_id), ..About::pair(&request.from, &request.to) }
}

pub(super) fn find(session: &Session, id: &str) -> Result<Option<ArpRequest>> {
    session.first(&format!("{SELECT} WHERE request_id = ?"), [id], read)
}

/// An ISO time or date; without a zone it is UTC.
pub fn deadline(text: &str) -> Option<Timestamp> {
    text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?)).ok()
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("required" = ["to", "type", "subject"]))]
pub(super) struct Draft {
    /// An agent's id.
    pub to: Option<String>,
    /// info asks a question, task asks for work, tool_access asks to borrow a tool.
    #[schemars(extend("enum" = TYPES))]
    pub r#type: Option<String>,
    pub subject: Option<String>,
    pub body: Option<String>,
    /// Links, paths or task ids.
    pub context_refs: Option<Vec<String>>,
    pub needed_by: Option<String>,
    /// An ISO time after which it is void.
    pub expires_at: Option<String>,
    /// Repeating a request with the same key makes no second one.
    pub idempotency_key: Option<String>,
}

impl Draft {
    fn into_request(self, session: &Session) -> Result<ArpRequest> {
        let (from, to) = (session.actor.clone(), self.to.unwrap_or_default());
        require(InvalidArguments, !to.is_empty(), || r#""to" is required"#.into())?;
        let unknown = |_| error!(InvalidArguments, r#""type" must be info, task or tool_access"#);
        let r#type: Type = self.r#type.unwrap_or_default().parse().map_err(unknown)?;
        require(NotAllowed, to != from, || "you cannot request yourself".into())?;
        let registry = &session.policy.registry;
        require(NotFound, registry.get(&to).is_some(), || {
            let known: Vec<_> =
                registry.agents().chain([registry.operator()]).map(|agent| &*agent.name).collect();
            format!("unknown agent {:?}. Known agents: {}", clip(&to, 100), known.join(", "))
        })?;
        let context_refs = json!(self.context_refs.unwrap_or_default());
        vet("subject", &json!(self.subject), MAX_LINE_CHARS)?;
        vet("body", &json!(self.body), MAX_BODY_CHARS)?;
        vet("context_refs", &context_refs, MAX_REFS_CHARS)?;
        vet("needed_by", &json!(self.needed_by), MAX_LINE_CHARS)?;
        vet("expires_at", &json!(self.expires_at), MAX_LINE_CHARS)?;
        vet("idempotency_key", &json!(self.idempotency_key), MAX_LINE_CHARS)?;
        Ok(ArpRequest {
            request_id: new_id("req"),
            from,
            to,
            r#type: r#type.into(),
            subject: self.subject.unwrap_or_default(),
            body: self.body.unwrap_or_default(),
            context_refs_json: context_refs.to_string(),
            needed_by: self.needed_by,
            expires_at: self.expires_at.filter(|time| !time.is_empty()),
            status: Status::AwaitingOperator.into(),
            delivered: false,
            created_at: session.time.into(),
        })
    }
}

/// Returns the request's id and status.
pub(super) fn create(session: &Session, draft: Draft, per_hour: u64) -> Result<(String, Status)> {
    let key = draft.idempotency_key.clone().filter(|key| !key.is_empty());
    let request = draft.into_request(session)?;
    let ArpRequest { from, to, .. } = &request;
    let sql = "SELECT request_id, status FROM arp_requests WHERE from_agent = ? AND to_agent = ? AND idempotency_key = ?";
    if let Some((id, status)) = session.first(sql, params![from, to, key], |row| row.try_into())? {
        return Ok((id, typed::<Status, _>(status)));
    }
    let not_a_time = || r#""expires_at" must be a time such as 2026-10-01T12:00:00Z"#.to_owned();
    let deadline = request
        .expires_at
        .as_deref()
        .map(|text| deadline(text).ok_or_else(|| Error::invalid_arguments(not_a_time())))
        .transpose()?;
    require(NotAllowed, per_hour == 0 || sent_this_hour(session, from, per_hour)? < per_hour, || {
        format!("rate limit: you have made {per_hour} requests in the last hour. Try again later.")
    })?;
    let pair = Pair::of(from, to);
    let pair_status = pair.status(session)?;
    require(NotAllowed, pair_status.as_deref() != Some(pairs::DECLINED), || {
        format!("the operator has declined requests between {from:?} and {to:?}")
    })?;

    insert(session, &request, deadline, key)?;
    let is_open_door =
        request.r#type() == Type::Info && profiles::policy_in_force(session, to)? == ContactPolicy::InfoAuto;
    let status = if deadline.is_some_and(|deadline| deadline <= session.time) {
        set_status(session, &request, Status::Expired)?;
        Status::Expired
    } else if session.is_operator(from) || session.is_operator(to) {
        deliver(session, &request)?
    } else if is_open_door || pair_status.as_deref() == Some(pairs::APPROVED) {
        pass_on(session, &request)?
    } else {
        if pair_status.is_none() {
            pair.ask_operator(session)?;
        }
        Status::AwaitingOperator
    };
    let held = "SELECT count(*) FROM arp_requests WHERE from_agent = ? AND status = ? AND arrival IS NULL";
    require(
        NotAllowed,
        session.count(held, [from, &Status::AwaitingOperator.to_string()])? <= MAX_HELD,
        || format!("rate limit: {MAX_HELD} of your requests already wait for the operator"),
    )?;
    session.record(
        "request_created",
        about(&request),
        json!({ "type": request.r#type(), "status": status }),
    )?;
    Ok((request.request_id, status))
}

/// Counts no further than `at_most`.
fn sent_this_hour(session: &Session, sender: &str, at_most: u64) -> Result<u64> {
    let sql =
        "SELECT count(*) FROM (SELECT 1 FROM arp_requests WHERE from_agent = ? AND created_at > ? LIMIT ?)";
    session.count(sql, params![sender, session.hours_from_now(-1), at_most])
}

fn insert(
    session: &Session,
    request: &ArpRequest,
    deadline: Option<Timestamp>,
    key: Option<String>,
) -> Result<()> {
    let sql = "INSERT INTO arp_requests (request_id, from_agent, to_agent, type, subject, body, context_refs, needed_by,
                   expires_at, deadline, idempotency_key, status, created_at, updated_at)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?13)";
    let ArpRequest { request_id: id, from, to, subject, body, needed_by, expires_at, .. } = request;
    let (r#type, status) = (request.r#type().to_string(), request.status().to_string());
    let (refs, deadline, now) = (&request.context_refs_json, deadline.map(iso_time), session.now());
    let values =
        params![id, from, to, r#type, subject, body, refs, needed_by, expires_at, deadline, key, status, now];
    session.execute(sql, values).map(drop)
}

fn describe(request: &ArpRequest) -> String {
    let (ArpRequest { from, to, subject, .. }, r#type) = (request, request.r#type());
    format!("{type} from {from:?} to {to:?}: {:?}", clip(subject, NOTICE_SUBJECT_CHARS))
}

/// Takes a request whose pair may talk to its recipient, or to the operator first. Returns its status.
pub(super) fn pass_on(session: &Session, request: &ArpRequest) -> Result<Status> {
    let ArpRequest { request_id, from, to, subject, .. } = request;
    if profiles::policy_in_force(session, to)? != ContactPolicy::ApprovalRequired {
        return deliver(session, request);
    }
    let summary = format!("Deliver this request? {}", describe(request));
    let detail = json!({ "request_id": request_id, "type": request.r#type(), "subject": subject });
    cards::open(session, Kind::Request, request_id, [Some(from), Some(to)], &summary, detail)?;
    Ok(Status::AwaitingOperator)
}

fn deliver(session: &Session, request: &ArpRequest) -> Result<Status> {
    put_in_inbox(session, request)?;
    let ArpRequest { from, to, .. } = request;
    let is_news = session.is_operator(to) || (request.r#type() != Type::Info && !session.is_operator(from));
    let delivered = "SELECT count(*) FROM (SELECT 1 FROM arp_requests
        WHERE from_agent = ?1 AND created_at > ?2 AND arrival IS NOT NULL AND (type != 'info' OR to_agent = ?3)
        LIMIT ?4 + 1)";
    let operator = &session.policy.registry.operator().name;
    let values = params![from, session.hours_from_now(-1), operator, MAX_NOTICES_PER_HOUR];
    if is_news && session.count(delivered, values)? <= MAX_NOTICES_PER_HOUR {
        session.notify(&format!("Notice: {}", describe(request)));
    }
    Ok(Status::Pending)
}

pub(super) fn put_in_inbox(session: &Session, request: &ArpRequest) -> Result<()> {
    let sql = "UPDATE arp_requests SET arrival = (SELECT coalesce(max(arrival), 0) + 1 FROM arp_requests WHERE to_agent = ?)
               WHERE request_id = ?";
    session.execute(sql, [&request.to, &request.request_id])?;
    set_status(session, request, Status::Pending)
}

/// Any change of status leaves nothing to decide on the request's card.
pub(super) fn set_status(session: &Session, request: &ArpRequest, status: Status) -> Result<()> {
    let sql = "UPDATE arp_requests SET status = ?, updated_at = ? WHERE request_id = ?";
    session.execute(sql, [&status.to_string(), &session.now(), &request.request_id])?;
    cards::close_about(session, &request.request_id)
}

pub(super) fn held_between(session: &Session, a: &str, b: &str) -> Result<Vec<ArpRequest>> {
    let sql = format!(
        "{SELECT} WHERE from_agent IN (?1, ?2) AND to_agent IN (?1, ?2) AND status = ?3 AND arrival IS NULL ORDER BY seq"
    );
    session.all(&sql, [a, b, &Status::AwaitingOperator.to_string()], read)
}

/// The actor's delivered requests after `cursor`, in order of arrival.
pub(super) fn inbox(
    session: &Session,
    status: Option<Status>,
    cursor: Option<&str>,
    limit: u32,
) -> Result<Vec<ArpRequest>> {
    let sql =
        "SELECT arrival FROM arp_requests WHERE request_id = ? AND to_agent = ? AND arrival IS NOT NULL";
    let after: u64 = match cursor {
        None => 0,
        Some(id) => session
            .first(sql, [id, &session.actor], |row| row.get(0))?
            .ok_or_else(|| Error::invalid_arguments(r#""cursor": no such request in your inbox"#))?,
    };
    let (test, status) = status.map_or(("!=", Status::AwaitingOperator), |status| ("=", status));
    let sql =
        format!("{SELECT} WHERE to_agent = ? AND status {test} ? AND arrival > ? ORDER BY arrival LIMIT ?");
    session.all(&sql, params![session.actor, status.to_string(), after, limit], read)
}

/// The newest requests that wait for this agent, each with when it last changed: those that it
/// is to answer, then its own whose recipient needs to know more. Their bodies are left out.
pub(crate) fn waiting_for(
    db: &Connection,
    agent: &str,
    limit: usize,
) -> rusqlite::Result<Vec<(ArpRequest, String)>> {
    let mut found = Vec::new();
    for sql in waiting_queries() {
        let mut query = db.prepare_cached(&sql)?;
        let rows = query.query_map(params![agent, iso_time(Timestamp::now()), limit], |row| {
            Ok((read(row)?, row.get(12)?))
        });
        found.extend(rows?.collect::<rusqlite::Result<Vec<_>>>()?);
    }
    Ok(found)
}

pub(super) fn waiting_queries() -> [String; 2] {
    let select = SELECT.replace(" FROM", ", updated_at FROM").replace("body, context_refs", "'', ''");
    let waits = [("to_agent", Status::Pending, "arrival"), ("from_agent", Status::NeedsInfo, "seq")];
    waits.map(|(party, status, order)| {
        format!(
            "{select} WHERE {party} = ?1 AND status = '{status}' AND coalesce(deadline > ?2, true) \
             ORDER BY {order} DESC LIMIT ?3"
        )
    })
}
