//! Unread mail that no session has been told of, and that may wake one.

use switchboard_store::rusqlite::{Connection, Result};

use super::reader::Reader;
use crate::wake::Source;

/// Some, for one project and session. Empty means any.
pub(crate) struct Waking {
    pub project: String,
    pub session: String,
    pub source: Source,
}

pub(super) fn let_wake(db: &Connection, message: u64, source: Source) -> Result<()> {
    let sql = "UPDATE talk_deliveries SET wakes = ? WHERE message = ?";
    db.prepare_cached(sql)?.execute((Source::to_sql(Some(source)), message)).map(drop)
}

pub(crate) fn waking(db: &Connection, reader: &Reader, least: Source) -> Result<Vec<Waking>> {
    let mut query = db.prepare_cached(
        "SELECT b.project, b.session, (
             SELECT max(wakes) FROM talk_deliveries d INDEXED BY talk_waking
             WHERE (d.reader, d.project, d.session) = (?1, b.project, b.session) AND wakes > 0 AND acked IS NULL
         ) FROM (SELECT DISTINCT project, session FROM talk_mailboxes WHERE reader = ?1) b",
    )?;
    let mut found = Vec::new();
    for row in query.query_map([&reader.name], |row| row.try_into())? {
        let (project, session, highest): (String, String, Option<i64>) = row?;
        let source = highest
            .and_then(Source::from_sql)
            .filter(|source| *source >= least && reader.takes(&project, &session));
        found.extend(source.map(|source| Waking { project, session, source }));
    }
    Ok(found)
}

pub(crate) fn stop_waking(db: &Connection, reader: &str, mail: &[Waking]) -> Result<()> {
    let mut update = db.prepare_cached(
        "UPDATE talk_deliveries INDEXED BY talk_waking SET wakes = 0
         WHERE (reader, project, session) = (?, ?, ?) AND wakes > 0 AND acked IS NULL",
    )?;
    mail.iter().try_for_each(|mail| update.execute([reader, &mail.project, &mail.session]).map(drop))
}

/// For the copies that a check-in has told of, by their numbers.
pub(crate) fn mark_told(db: &Connection, copies: &[u64]) -> Result<()> {
    let mut update = db.prepare_cached("UPDATE talk_deliveries SET wakes = 0 WHERE id = ? AND wakes > 0")?;
    copies.iter().try_for_each(|copy| update.execute([copy]).map(drop))
}
