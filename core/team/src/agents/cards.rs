//! What the operator is asked to decide. A card is decided once, and only while it still applies.

use serde_json::Value;
use switchboard_model::{
    Error, ErrorCode,
    ErrorCode::{Conflict, NotAllowed},
};
use switchboard_proto::v1::{ArpCard, ArpGrant, ArpRequest, arp_card::Kind, arp_request::Status};
use switchboard_store::rusqlite::{self, Row, params};

use super::{
    Result, Session,
    audit::About,
    grants::{self, GrantOffer},
    pairs::{APPROVED, AWAITING_OPERATOR, DECLINED, Pair},
    requests,
    session::{parsed, require, time, typed},
};

/// As the partial index `arp_open_cards` has it.
const IS_OPEN: &str = "decided_at IS NULL AND kind != 'notify'";
const SELECT: &str = "SELECT id, kind, ref_id, summary, detail, created_at, decision FROM arp_cards";

/// What a card is about, as it stands now.
enum Subject<'a> {
    Pair(&'a str, &'a str),
    Request(ArpRequest),
    DelegatedGrant(ArpRequest, GrantOffer),
    Renewal(ArpGrant),
}

fn read(row: &Row) -> rusqlite::Result<(ArpCard, Option<String>)> {
    let (id, kind, ref_id, summary, detail_json, created_at, decision) = row.try_into()?;
    let (kind, created_at) = (typed::<Kind, _>(kind), time(created_at));
    Ok((ArpCard { id, kind, ref_id, summary, detail_json, created_at }, decision))
}

pub(super) fn open(
    session: &Session,
    kind: Kind,
    ref_id: &str,
    [a, b]: [Option<&str>; 2],
    summary: &str,
    detail: Value,
) -> Result<()> {
    close_about(session, ref_id)?;
    let sql = "INSERT INTO arp_cards (kind, ref_id, agent_a, agent_b, summary, detail, created_at) VALUES (?, ?, ?, ?, ?, ?, ?)";
    session
        .execute(sql, params![kind.to_string(), ref_id, a, b, summary, detail.to_string(), session.now()])?;
    session.notify(&format!("{summary} To approve: sb arp approve {}", session.db.last_insert_rowid()));
    Ok(())
}

pub(super) fn close_about(session: &Session, ref_id: &str) -> Result<()> {
    let sql =
        format!("UPDATE arp_cards SET decided_at = ?, decision = 'closed' WHERE ref_id = ? AND {IS_OPEN}");
    session.execute(&sql, [&session.now(), ref_id]).map(drop)
}

/// Closes the cards that have nothing left to decide, and returns the others, oldest first.
pub(super) fn still_open(session: &Session) -> Result<Vec<ArpCard>> {
    let mut open = Vec::new();
    let sql = format!("{SELECT} INDEXED BY arp_open_cards WHERE {IS_OPEN} ORDER BY id");
    for (card, _) in session.all(&sql, [], read)? {
        match subject(session, &card)? {
            Some(_) => open.push(card),
            None => close_about(session, &card.ref_id)?,
        }
    }
    Ok(open)
}

fn subject<'a>(session: &Session, card: &'a ArpCard) -> Result<Option<Subject<'a>>> {
    let waiting = |delivered| -> Result<_> {
        let request = requests::find(session, &card.ref_id)?;
        Ok(request
            .filter(|request| request.status() == Status::AwaitingOperator && request.delivered == delivered))
    };
    Ok(match card.kind() {
        Kind::Pair => {
            let (a, b) = card.ref_id.split_once('|').unwrap_or_default();
            (Pair::of(a, b).status(session)?.as_deref() == Some(AWAITING_OPERATOR))
                .then_some(Subject::Pair(a, b))
        }
        Kind::Request => waiting(false)?.map(Subject::Request),
        Kind::ToolAccess => {
            let offer = GrantOffer::read(&parsed(card.detail_json.as_deref())).ok();
            waiting(true)?.zip(offer).map(|(request, offer)| Subject::DelegatedGrant(request, offer))
        }
        Kind::Renewal => grants::find(session, &card.ref_id)?
            .filter(|grant| grant.revoked_at.is_none() && grant.expires_at.get() > session.time)
            .map(Subject::Renewal),
        Kind::Notify => None,
    })
}

/// Returns the card, and the id of the grant that this makes or renews.
pub(super) fn decide(session: &Session, id: u64, approve: bool) -> Result<(ArpCard, Option<String>)> {
    let found = session.first(&format!("{SELECT} WHERE id = ?"), [id.min(i64::MAX as u64)], read)?;
    let (card, decision) =
        found.ok_or_else(|| error!(NotFound, "no such approval: #{id}. See `sb arp list`."))?;
    let stale = || {
        let text = format!(
            "approval #{id} no longer applies: what it asked has ended or changed. See `sb arp list`."
        );
        Error::new(ErrorCode::Conflict, text)
    };
    match decision.as_deref() {
        None => require(Conflict, card.kind() != Kind::Notify, || {
            format!("#{id} is a notice, with nothing to decide")
        })?,
        Some("closed") => return Err(stale()),
        Some(decision) => {
            return Err(error!(Conflict, "approval #{id} is already {decision}"));
        }
    }
    let subject = subject(session, &card)?.ok_or_else(stale)?;
    let sql = "UPDATE arp_cards SET decided_at = ?, decision = ? WHERE id = ?";
    session.execute(sql, params![session.now(), if approve { "approved" } else { "denied" }, id])?;
    let grant_id = if approve { allow(session, subject)? } else { deny(session, subject).map(|()| None)? };
    Ok((card, grant_id))
}

/// Returns the id of the grant that this makes or renews.
fn allow(session: &Session, subject: Subject) -> Result<Option<String>> {
    let are_agents = |names: [&str; 2]| {
        let absent = names.into_iter().find(|name| session.policy.registry.get(name).is_none());
        absent.map_or(Ok(()), |name| {
            Err(error!(Conflict, "{name:?} is not an enabled agent. Enable it, or deny this."))
        })
    };
    let can_lend = |lender: &str, connector: &str, tool: &str| {
        require(NotAllowed, grants::can_lend(session, lender, connector, tool), || {
            format!("{lender:?} can't call {connector}/{tool} any more, so it cannot lend it")
        })
    };
    match subject {
        Subject::Pair(a, b) => {
            are_agents([a, b])?;
            Pair::of(a, b).settle(session, APPROVED).map(|()| None)
        }
        Subject::Request(request) => {
            are_agents([&request.from, &request.to])?;
            requests::put_in_inbox(session, &request)?;
            session.record("request_approved", requests::about(&request), Value::Null).map(|()| None)
        }
        Subject::DelegatedGrant(request, offer) => {
            are_agents([&request.from, &request.to])?;
            can_lend(&request.to, &offer.connector, &offer.tool)?;
            requests::set_status(session, &request, Status::Fulfilled)?;
            grants::mint(session, &request, &offer).map(Some)
        }
        Subject::Renewal(grant) => {
            are_agents([&grant.agent_id, &grant.lender])?;
            can_lend(&grant.lender, &grant.connector, &grant.tool)?;
            grants::renew(session, &grant).map(|()| Some(grant.grant_id))
        }
    }
}

fn deny(session: &Session, subject: Subject) -> Result<()> {
    match subject {
        Subject::Pair(a, b) => Pair::of(a, b).settle(session, DECLINED),
        Subject::Request(request) => {
            requests::set_status(session, &request, Status::Declined)?;
            session.record("request_declined", requests::about(&request), Value::Null)
        }
        Subject::DelegatedGrant(request, _) => {
            requests::set_status(session, &request, Status::Declined)?;
            let about =
                About { request: Some(&request.request_id), ..About::pair(&request.to, &request.from) };
            session.record("grant_denied", about, Value::Null)
        }
        Subject::Renewal(grant) => {
            session.record("grant_renewal_declined", grants::about(&grant), Value::Null)
        }
    }
}
