//! An entry's changes.

use serde_json::Value;
use switchboard_config::agents::Clearance;
use switchboard_model::Error;
use switchboard_proto::v1::MemoryChange;
use switchboard_search::one_line;
use switchboard_store::rusqlite::{Connection, Result, params};

use super::access::{Audience, Reader, stored_level};

/// Newest first.
pub fn changes(db: &Connection, reference: &str, most: usize) -> Result<Vec<MemoryChange>> {
    let sql =
        "SELECT ts, action, author, why, snapshot FROM memory_history WHERE ref = ? ORDER BY id DESC LIMIT ?";
    let mut statement = db.prepare_cached(sql)?;
    let changes = statement.query_map(params![reference, most], |row| {
        let (ts, action, by, why, snapshot) = row.try_into()?;
        Ok(MemoryChange { ts, action, by, why, snapshot })
    })?;
    changes.collect()
}

/// The reader must be cleared for the entry as it is now, and for each change, as it was before and after.
pub fn for_agent(db: &Connection, reader: &Reader, reference: &str, most: usize) -> Result<String, Error> {
    let entry = reader.entry(db, reference)?;
    let field = if entry.is_fact() { "value" } else { "title" };
    let (mut lines, mut may_read_after, mut has_been_gated) = (Vec::new(), true, entry.is_gated());
    for MemoryChange { ts, action, by, why, snapshot } in changes(db, &entry.reference, most + 1)? {
        if lines.len() == most {
            lines.push("[older changes are not shown: raise limit]".to_owned());
            break;
        }
        let before = snapshot.map(|json| serde_json::from_str::<Value>(&json).unwrap_or_default());
        let text = |name| before.as_ref().and_then(|row| row[name].as_str()).unwrap_or_default();
        let level = before.as_ref().map_or(Clearance::Public, |_| stored_level(text("sensitivity")));
        let may_read_before = reader.admits(level, &Audience::of(text("applies_to")));
        has_been_gated |= level >= Clearance::Restricted;

        let line = format!("{ts} {action} by {by}: {}", one_line(&why));
        lines.push(match &before {
            _ if !(may_read_before && may_read_after) => {
                format!("{ts} {action} [redacted: above your clearance]")
            }
            None => line,
            Some(_) if has_been_gated && entry.is_fact() => {
                format!("{line} · value was: [not shown: restricted]")
            }
            Some(_) => format!("{line} · {field} was: {}", one_line(text(field))),
        });
        may_read_after = may_read_before;
        // Anything older belongs to a purged entry that had the same key.
        if action == "insert" {
            break;
        }
    }
    Ok(if lines.is_empty() { format!("No history for {}.", entry.reference) } else { lines.join("\n") })
}
