//! Tools that one agent has lent another.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};
use switchboard_model::{
    Error,
    ErrorCode::{InvalidArguments, NotAllowed},
    policy::DelegatedGrant,
    time::iso_time,
};
use switchboard_proto::v1::{ArpGrant, ArpRequest, arp_card::Kind};
use switchboard_store::{
    Revocations, Revoked,
    rusqlite::{Params, params},
};

use super::{
    Result, Session,
    audit::About,
    cards,
    session::{new_id, parsed, require, time},
};
use crate::arguments::number;

const DEFAULT_DAYS: f64 = 7.0;
const MAX_DAYS: i64 = 30;
/// The operator is offered a renewal this long before the end.
const REMINDER_HOURS: i64 = 48;
/// Short enough that a notice shows all of the terms.
const MAX_SCOPE_CHARS: usize = 1000;
const MAX_NAME_CHARS: usize = 200;

/// The terms on which a lender offers a tool.
#[derive(Serialize)]
pub(super) struct GrantOffer {
    pub connector: String,
    pub tool: String,
    scope: Option<Map<String, Value>>,
    expires_days: i64,
}

impl GrantOffer {
    pub fn read(payload: &Value) -> Result<Self> {
        let name = |key| payload[key].as_str().filter(|name: &&str| !name.is_empty());
        let (connector, tool) = name("connector").zip(name("tool")).ok_or_else(|| {
            Error::invalid_arguments("to lend a tool, payload.connector and payload.tool are required")
        })?;
        let is_exact = |name: &str| !name.contains('*') && name.chars().count() <= MAX_NAME_CHARS;
        require(InvalidArguments, is_exact(connector) && is_exact(tool), || {
            "payload.connector and payload.tool must name one tool, without *".into()
        })?;
        let scope = &payload["scope"];
        require(
            InvalidArguments,
            (scope.is_null() || scope.is_object()) && scope.to_string().chars().count() <= MAX_SCOPE_CHARS,
            || format!("payload.scope must be an object of at most {MAX_SCOPE_CHARS} characters"),
        )?;
        let days = number(&payload["expires_days"]);
        require(InvalidArguments, days.is_some() || payload["expires_days"].is_null(), || {
            "payload.expires_days must be a number".into()
        })?;
        Ok(Self {
            connector: connector.to_owned(),
            tool: tool.to_owned(),
            scope: scope.as_object().cloned(),
            expires_days: (days.unwrap_or(DEFAULT_DAYS).round() as i64).clamp(1, MAX_DAYS),
        })
    }

    pub fn summary(&self, ArpRequest { from, to, .. }: &ArpRequest) -> String {
        let Self { connector, tool, scope, expires_days } = self;
        let scope = scope.as_ref().filter(|scope| !scope.is_empty());
        let scope = scope.map_or("with any arguments".into(), |scope| format!("only with {}", json!(scope)));
        format!("{to:?} offers {connector}/{tool} to {from:?} for {expires_days} day(s), {scope}.")
    }
}

/// What is borrowed cannot be lent on.
pub(super) fn can_lend(session: &Session, lender: &str, connector: &str, tool: &str) -> bool {
    session.policy.registry.get(lender).is_some_and(|lender| session.policy.holds(lender, connector, tool))
}

pub(super) fn select(session: &Session, condition: &str, params: impl Params) -> Result<Vec<ArpGrant>> {
    session.all(&format!("SELECT * FROM arp_grants WHERE {condition}"), params, |row| {
        let mut grant = ArpGrant {
            grant_id: row.get("grant_id")?,
            agent_id: row.get("agent_id")?,
            lender: row.get("lender")?,
            connector: row.get("connector")?,
            tool: row.get("tool")?,
            scope_json: row.get("scope")?,
            expires_at: time(row.get("expires_at")?),
            revoked_at: row.get::<_, Option<_>>("revoked_at")?.map(time),
            source_request_id: row.get("source_request_id")?,
            live: false,
        };
        grant.live = grant.revoked_at.is_none()
            && grant.expires_at.get() > session.time
            && can_lend(session, &grant.lender, &grant.connector, &grant.tool);
        Ok(grant)
    })
}

pub(super) fn find(session: &Session, id: &str) -> Result<Option<ArpGrant>> {
    Ok(select(session, "grant_id = ?", [id])?.pop())
}

pub(super) fn made_for(session: &Session, request: &str) -> Result<Option<ArpGrant>> {
    Ok(select(session, "source_request_id = ? ORDER BY rowid", [request])?.pop())
}

/// Those neither revoked nor expired, whatever their lenders hold just now.
pub(super) fn running(session: &Session) -> Result<Vec<ArpGrant>> {
    select(session, "revoked_at IS NULL AND expires_at > ?", [session.now()])
}

pub(super) fn delegated_grants(session: &Session) -> Result<Vec<DelegatedGrant>> {
    let delegated = |grant: ArpGrant| {
        // A scope that cannot be read must not become no scope.
        let scope: Option<Map<_, _>> =
            serde_json::from_str(grant.scope_json.as_deref().unwrap_or("null")).ok()?;
        let ArpGrant { agent_id: borrower, lender, connector, tool, expires_at, .. } = grant;
        let (scope, expires) = (scope.unwrap_or_default(), expires_at.get());
        Some(DelegatedGrant { borrower, lender, connector, tool, scope, expires })
    };
    Ok(running(session)?.into_iter().filter_map(delegated).collect())
}

pub(super) fn about(grant: &ArpGrant) -> About<'_> {
    let (request, id) = (grant.source_request_id.as_deref(), Some(&*grant.grant_id));
    About { request, grant: id, ..About::pair(&grant.lender, &grant.agent_id) }
}

/// Returns the grant's id. Its clock starts now.
pub(super) fn mint(session: &Session, request: &ArpRequest, offer: &GrantOffer) -> Result<String> {
    let (GrantOffer { connector, tool, scope, expires_days }, ArpRequest { request_id, from, to, .. }) =
        (offer, request);
    let (id, expires_at) = (new_id("grt"), session.hours_from_now(expires_days * 24));
    let sql =
        "INSERT INTO arp_grants (grant_id, agent_id, lender, connector, tool, scope, created_at, expires_at,
                   created_by, source_request_id) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let (scope_json, now) = (scope.as_ref().map(|scope| json!(scope).to_string()), session.now());
    session.execute(
        sql,
        params![id, from, to, connector, tool, scope_json, now, expires_at, session.actor, request_id],
    )?;
    let about = About { request: Some(request_id), grant: Some(&id), ..About::pair(to, from) };
    let detail = json!({ "connector": connector, "tool": tool, "scope": scope, "expires_at": expires_at });
    session.record("grant_minted", about, detail)?;
    session.loans_changed();
    Ok(id)
}

pub(super) fn renew(session: &Session, grant: &ArpGrant) -> Result<()> {
    let expires_at = session.hours_from_now(MAX_DAYS * 24);
    let sql = "UPDATE arp_grants SET expires_at = ?, renew_notified_at = NULL WHERE grant_id = ?";
    session.execute(sql, [&expires_at, &grant.grant_id])?;
    session.loans_changed();
    session.record("grant_renewed", about(grant), json!({ "expires_at": expires_at }))
}

/// For the borrower, the lender or the operator.
pub(super) fn revoke_by_id(session: &Session, id: &str) -> Result<()> {
    let grant = find(session, id)?.ok_or_else(|| error!(NotFound, "no such grant"))?;
    let is_party = [&grant.agent_id, &grant.lender].contains(&&session.actor);
    require(NotAllowed, is_party || session.is_operator(&session.actor), || {
        "you are not involved in this grant".into()
    })?;
    if grant.revoked_at.is_some() { Ok(()) } else { revoke(session, &grant) }
}

pub(super) fn revoke(session: &Session, grant: &ArpGrant) -> Result<()> {
    let sql = "UPDATE arp_grants SET revoked_at = ?, revoked_by = ? WHERE grant_id = ?";
    session.execute(sql, [&session.now(), &session.actor, &grant.grant_id])?;
    cards::close_about(session, &grant.grant_id)?;
    session.loans_changed();
    let detail = json!({ "connector": grant.connector, "tool": grant.tool, "agent_id": grant.agent_id });
    session.record("grant_revoked", about(grant), detail)
}

/// Revokes again those that a restore or a failed commit has brought back.
pub(super) fn revoke_recorded(session: &Session, revocations: &Revocations) -> Result<()> {
    let is_revoked = |grant: &&ArpGrant| revocations.contains(Revoked::DelegatedGrant(&grant.grant_id));
    running(session)?.iter().filter(is_revoked).try_for_each(|grant| revoke(session, grant))
}

/// Notes the revoked ones outside the database, and says whether any was new there.
pub(super) fn record_revoked(session: &Session, revocations: &Revocations) -> Result<bool> {
    let mut revoked = select(session, "revoked_at IS NOT NULL AND expires_at > ?", [session.now()])?;
    revoked.retain(|grant| !revocations.contains(Revoked::DelegatedGrant(&grant.grant_id)));
    // If only this fails, the commit still revokes it.
    revoked.iter().for_each(|grant| drop(revocations.record(Revoked::DelegatedGrant(&grant.grant_id))));
    Ok(!revoked.is_empty())
}

/// Asks the operator, once, about each grant that is about to end.
pub(super) fn offer_renewals(session: &Session) -> Result<()> {
    let ending = "revoked_at IS NULL AND expires_at > ? AND expires_at < ? AND renew_notified_at IS NULL";
    let ending = select(session, ending, [session.now(), session.hours_from_now(REMINDER_HOURS)])?;
    for grant in ending.iter().filter(|grant| grant.live) {
        let ArpGrant { grant_id, agent_id, lender, connector, tool, expires_at, .. } = grant;
        session.execute(
            "UPDATE arp_grants SET renew_notified_at = ? WHERE grant_id = ?",
            [&session.now(), grant_id],
        )?;
        let summary = format!(
            "The loan of {connector}/{tool} from {lender:?} to {agent_id:?} ends at {expires_at}. \
             Renew it for {MAX_DAYS} days?"
        );
        let detail = json!({
            "grant_id": grant_id, "agent_id": agent_id, "connector": connector, "tool": tool,
            "current_expiry": expires_at, "scope": parsed(grant.scope_json.as_deref()),
        });
        cards::open(session, Kind::Renewal, grant_id, [Some(agent_id), None], &summary, detail)?;
    }
    Ok(())
}

/// Policy refuses a lapsed delegated grant by itself, but only a change of delegated grants tells clients to list again.
pub(super) fn notice_lapses(session: &Session, since: Timestamp) -> Result<()> {
    let lapsed = "revoked_at IS NULL AND expires_at BETWEEN ? AND ?";
    if !select(session, lapsed, [iso_time(since), session.now()])?.is_empty() {
        session.loans_changed();
    }
    Ok(())
}
