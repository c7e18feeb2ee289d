//! What time, and changes to `agents.yaml`, bring about.

use serde_json::Value;
use switchboard_proto::v1::arp_request::Status;

use super::{
    Result, Session, cards, grants,
    pairs::{APPROVED, Pair, WITHDRAWN},
    requests::{self, IS_OPEN, SELECT},
    session::SYSTEM,
};

/// Runs before every call, so that no request is used past its time.
pub(super) fn expire_requests(session: &Session) -> Result<()> {
    let sql = format!("{SELECT} INDEXED BY arp_open WHERE {IS_OPEN} AND deadline <= ?");
    for request in session.all(&sql, [session.now()], requests::read)? {
        requests::set_status(session, &request, Status::Expired)?;
        session.record_as(SYSTEM, "request_expired", requests::about(&request), Value::Null)?;
    }
    Ok(())
}

pub(super) fn sweep(session: &Session) -> Result<()> {
    grants::offer_renewals(session)?;
    cards::still_open(session).map(drop)
}

/// Ends the grants, approved pairs and delivered requests of every other agent, so that a new
/// agent of the same name inherits none. What waits for the operator is left to the operator.
pub(super) fn forget_all_but(session: &Session, kept: &[String]) -> Result<()> {
    let is_gone = |name: &String| !kept.contains(name) && !session.is_operator(name);
    for grant in
        grants::running(session)?.iter().filter(|grant| is_gone(&grant.agent_id) || is_gone(&grant.lender))
    {
        grants::revoke(session, grant)?;
    }
    let sql = "SELECT agent_a, agent_b FROM arp_pairs WHERE status = ?";
    let pairs: Vec<(String, String)> = session.all(sql, [APPROVED], |row| row.try_into())?;
    for (a, b) in pairs.iter().filter(|(a, b)| is_gone(a) || is_gone(b)) {
        Pair::of(a, b).settle(session, WITHDRAWN)?;
    }
    let sql = format!(
        "{SELECT} INDEXED BY arp_open WHERE {IS_OPEN} AND arrival IS NOT NULL
         AND NOT (from_agent IN (SELECT value FROM json_each(?1)) AND to_agent IN (SELECT value FROM json_each(?1)))"
    );
    let present: Value =
        kept.iter().chain([&session.policy.registry.operator().name]).map(String::as_str).collect();
    for request in session.all(&sql, [present.to_string()], requests::read)? {
        requests::set_status(session, &request, Status::Declined)?;
        session.record("request_withdrawn", requests::about(&request), Value::Null)?;
    }
    Ok(())
}
