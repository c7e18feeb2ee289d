//! Moving in from the original's `arp.sqlite`.

use switchboard_model::time::iso_time;
use switchboard_store::rusqlite::{Connection, Result, params};
use switchboard_team::agents::deadline;

use crate::copy_rows;

/// Each kind of row: its table here, its columns here, and the query that gives them there.
const COPIES: [(&str, &str, &str); 7] = [
    (
        "profiles",
        "arp_profiles (agent_id, display_name, operator, capabilities, contact_policy, note, last_seen, created_at,
            updated_at)",
        "SELECT agent_id, display_name, operator, capabilities, contact_policy, note, last_seen, created_at, updated_at
         FROM profiles",
    ),
    (
        "pairs",
        "arp_pairs (agent_a, agent_b, status, created_at, decided_at, decided_by)",
        "SELECT agent_a, agent_b, status, created_at, decided_at, decided_by FROM pairs",
    ),
    // A request reaches its recipient only if its pair was approved. One to a declined pair waited for ever.
    (
        "requests",
        "arp_requests (request_id, from_agent, to_agent, type, subject, body, context_refs, needed_by, expires_at,
            idempotency_key, status, arrival, created_at, updated_at)",
        "SELECT request_id, from_agent, to_agent, type, coalesce(subject, ''), coalesce(body, ''), context_refs,
            needed_by, expires_at, idempotency_key,
            iif(p.status = 'declined' AND r.status = 'awaiting_operator', 'declined', r.status),
            iif(p.status = 'approved', row_number() OVER (ORDER BY r.created_at, r.rowid), NULL),
            r.created_at, updated_at
         FROM requests r LEFT JOIN pairs p ON agent_a = min(from_agent, to_agent) AND agent_b = max(from_agent, to_agent)
         ORDER BY r.created_at, r.rowid",
    ),
    (
        "responses",
        "arp_responses (request_id, status, payload, reason, responded_by, created_at)",
        "SELECT request_id, status, payload, reason, responded_by, created_at FROM responses ORDER BY id",
    ),
    (
        "grants",
        "arp_grants (grant_id, agent_id, lender, connector, tool, scope, created_at, expires_at, created_by,
            source_request_id, revoked_at, revoked_by, renew_notified_at)",
        "SELECT grant_id, agent_id, coalesce(r.to_agent, ''), connector, tool, scope, g.created_at, g.expires_at,
            created_by, source_request_id, revoked_at, revoked_by, renew_notified_at
         FROM grants g LEFT JOIN requests r ON r.request_id = source_request_id ORDER BY g.rowid",
    ),
    // Cards keep their numbers, which are in notices that the operator may still act on.
    (
        "approvals",
        "arp_cards (id, kind, ref_id, agent_a, agent_b, summary, detail, created_at, decided_at, decision)",
        "SELECT id, kind, ref_id, agent_a, agent_b, coalesce(summary, ''), detail, created_at, decided_at, decision
         FROM pending_approvals",
    ),
    (
        "audit entries",
        "arp_audit (ts, actor, event, from_agent, to_agent, request_id, grant_id, detail)",
        "SELECT ts, actor, event, from_agent, to_agent, request_id, grant_id, detail FROM audit ORDER BY id",
    ),
];

/// Copies every row, within the caller's transaction, and returns how many of each kind.
pub fn import(db: &Connection, original: &Connection) -> Result<Vec<(&'static str, usize)>> {
    let counts = COPIES.iter().map(|(kind, into, query)| Ok((*kind, copy(db, into, original, query)?)));
    let counts = counts.collect::<Result<_>>()?;
    // The original took any text for an expiry. What is no time never expires.
    let mut expiring = db.prepare("SELECT seq, expires_at FROM arp_requests WHERE expires_at IS NOT NULL")?;
    let expiring: Vec<(u64, String)> =
        expiring.query_map([], |row| row.try_into())?.collect::<Result<_>>()?;
    let mut update = db.prepare("UPDATE arp_requests SET deadline = ? WHERE seq = ?")?;
    for (seq, text) in expiring {
        update.execute(params![deadline(&text).map(iso_time), seq])?;
    }
    Ok(counts)
}

fn copy(db: &Connection, into: &str, original: &Connection, query: &str) -> Result<usize> {
    let places = vec!["?"; original.prepare(query)?.column_count()].join(", ");
    copy_rows(original, query, db, &format!("INSERT INTO {into} VALUES ({places})"))
}
