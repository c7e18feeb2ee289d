//! Moving in from the original's `memory.sqlite`.

use switchboard_store::rusqlite::{Connection, Result, Row};
use switchboard_team::memory::{Entry, FACT, Ledger, stored_level};

use crate::copy_rows;

/// Copies every row, in the caller's transaction, and returns the counts.
pub fn import(db: &Connection, original: &Connection) -> Result<Vec<(&'static str, usize)>> {
    let entries = |sql: &str, read: fn(&Row) -> Result<Entry>| {
        Ledger::with(db, |ledger| {
            let mut statement = original.prepare(sql)?;
            statement.query_map([], read)?.try_fold(0, |count, entry| ledger.add(entry?).map(|_| count + 1))
        })
    };
    let log = |select, insert| copy_rows(original, select, db, insert);
    let facts = entries("SELECT * FROM facts ORDER BY rowid", fact)?;
    let notes = entries("SELECT * FROM notes ORDER BY rowid", note)?;
    let changes = log(
        "SELECT ts, ref_id, action, coalesce(by, ''), coalesce(why, ''), snapshot FROM history ORDER BY id",
        "INSERT INTO memory_history (ts, ref, action, author, why, snapshot) VALUES (?, ?, ?, ?, ?, ?)",
    )?;
    let reads = log(
        "SELECT ts, agent, key, coalesce(reason, '') FROM access ORDER BY id",
        "INSERT INTO memory_access (ts, agent, ref, reason) VALUES (?, ?, ?, ?)",
    )?;
    Ok(vec![("facts", facts), ("memory notes", notes), ("memory changes", changes), ("logged reads", reads)])
}

fn text(row: &Row, column: &str) -> Result<String> {
    row.get::<_, Option<String>>(column).map(Option::unwrap_or_default)
}

/// The columns that facts and notes have in common.
fn entry(row: &Row, reference: &str, kind: &str) -> Result<Entry> {
    Ok(Entry {
        level: stored_level(&text(row, "sensitivity")?),
        is_verified: row.get("verified")?,
        flag: row.get("flag")?,
        version: row.get("version")?,
        ..Entry::blank(&text(row, reference)?, kind, &text(row, "updated_by")?, &text(row, "updated_at")?)
    })
}

fn fact(row: &Row) -> Result<Entry> {
    Ok(Entry {
        entity: row.get("entity")?,
        title: text(row, "label")?,
        body: row.get("value")?,
        note: row.get("note")?,
        source: row.get("source")?,
        flagged_by: row.get("flagged_by")?,
        ..entry(row, "key", FACT)?
    })
}

fn note(row: &Row) -> Result<Entry> {
    Ok(Entry {
        title: row.get("title")?,
        body: row.get("body")?,
        topics: row.get("topics")?,
        applies_to: row.get("applies_to")?,
        is_retired: text(row, "status")? == "retired",
        created_by: row.get("created_by")?,
        created_at: row.get("created_at")?,
        ..entry(row, "id", &text(row, "kind")?)?
    })
}
