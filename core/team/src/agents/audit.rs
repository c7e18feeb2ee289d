//! The record of every request, answer, decision and delegated grant.

use serde_json::Value;
use switchboard_proto::v1::ArpAuditEntry;
use switchboard_store::rusqlite::{self, Row, params};

use super::{Result, Session, session::time};

pub(super) const DEFAULT_ENTRIES: u32 = 100;
pub(super) const MAX_ENTRIES: u32 = 1000;

/// What an event is about. Both `from` and `to` can read its entry.
#[derive(Clone, Copy, Default)]
pub(super) struct About<'a> {
    pub from: Option<&'a str>,
    pub to: Option<&'a str>,
    pub request: Option<&'a str>,
    pub grant: Option<&'a str>,
}

impl<'a> About<'a> {
    pub fn pair(from: &'a str, to: &'a str) -> Self {
        Self { from: Some(from), to: Some(to), ..Self::default() }
    }
}

impl Session<'_> {
    pub fn record(&self, event: &str, about: About, detail: Value) -> Result<()> {
        self.record_as(&self.actor, event, about, detail)
    }

    pub fn record_as(&self, actor: &str, event: &str, about: About, detail: Value) -> Result<()> {
        let detail = (!detail.is_null()).then(|| detail.to_string());
        let sql =
            "INSERT INTO arp_audit (ts, actor, event, from_agent, to_agent, request_id, grant_id, detail)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        let About { from, to, request, grant } = about;
        self.execute(sql, params![self.now(), actor, event, from, to, request, grant, detail]).map(drop)
    }
}

fn entry(row: &Row) -> rusqlite::Result<ArpAuditEntry> {
    let (id, ts, actor, event, from_agent, to_agent, request_id, grant_id, detail_json) = row.try_into()?;
    let ts = time(ts);
    Ok(ArpAuditEntry { id, ts, actor, event, from_agent, to_agent, request_id, grant_id, detail_json })
}

/// The newest entries in which the actor has a part. The operator has a part in all.
pub(super) fn newest(session: &Session, limit: u32) -> Result<Vec<ArpAuditEntry>> {
    if session.is_operator(&session.actor) {
        return session.all("SELECT * FROM arp_audit ORDER BY id DESC LIMIT ?", [limit], entry);
    }
    let sql = "SELECT * FROM arp_audit WHERE actor = ?1
               UNION SELECT * FROM arp_audit WHERE from_agent = ?1
               UNION SELECT * FROM arp_audit WHERE to_agent = ?1 ORDER BY id DESC LIMIT ?2";
    session.all(sql, params![session.actor, limit], entry)
}
