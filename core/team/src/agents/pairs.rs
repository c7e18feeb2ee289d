//! Whether two agents may send each other requests. One approval covers both directions.

use serde_json::{Value, json};
use switchboard_proto::v1::{arp_card::Kind, arp_request::Status};
use switchboard_store::rusqlite::params;

use super::{Result, Session, audit::About, cards, requests, session::SYSTEM};

pub(super) const AWAITING_OPERATOR: &str = "awaiting_operator";
pub(super) const APPROVED: &str = "approved";
pub(super) const DECLINED: &str = "declined";
pub(super) const WITHDRAWN: &str = "withdrawn";

pub(super) struct Pair<'a>(&'a str, &'a str);

impl<'a> Pair<'a> {
    pub fn of(one: &'a str, other: &'a str) -> Self {
        Self(one.min(other), one.max(other))
    }

    fn key(&self) -> String {
        format!("{}|{}", self.0, self.1)
    }

    /// `None` if the operator has yet to be asked.
    pub fn status(&self, session: &Session) -> Result<Option<String>> {
        let sql = "SELECT status FROM arp_pairs WHERE agent_a = ? AND agent_b = ? AND status != ?";
        session.first(sql, [self.0, self.1, WITHDRAWN], |row| row.get(0))
    }

    pub fn ask_operator(&self, session: &Session) -> Result<()> {
        let Self(a, b) = *self;
        let sql = "REPLACE INTO arp_pairs (agent_a, agent_b, status, created_at) VALUES (?, ?, ?, ?)";
        session.execute(sql, [a, b, AWAITING_OPERATOR, &session.now()])?;
        session.record_as(SYSTEM, "pair_created", About::pair(a, b), Value::Null)?;
        let summary = format!("New pair: may {a:?} and {b:?} send each other requests?");
        cards::open(
            session,
            Kind::Pair,
            &self.key(),
            [Some(a), Some(b)],
            &summary,
            json!({ "agent_a": a, "agent_b": b }),
        )
    }

    /// Sets the status, and lets through or declines what was held for it.
    pub fn settle(&self, session: &Session, status: &str) -> Result<()> {
        let Self(a, b) = *self;
        let sql = "UPDATE arp_pairs SET status = ?, decided_at = ?, decided_by = ? WHERE agent_a = ? AND agent_b = ?";
        session.execute(sql, params![status, session.now(), session.actor, a, b])?;
        session.record(&format!("pair_{status}"), About::pair(a, b), Value::Null)?;
        cards::close_about(session, &self.key())?;
        for request in requests::held_between(session, a, b)? {
            match status {
                APPROVED => requests::pass_on(session, &request).map(drop)?,
                _ => requests::set_status(session, &request, Status::Declined)?,
            }
        }
        Ok(())
    }
}
