//! Moving in from the original's `directory.sqlite`.

use serde_json::{Value, json};
use switchboard_search::Mirrored;
use switchboard_store::rusqlite::{Connection, Result};
use switchboard_team::{
    lookup::{Entry, Lookup},
    refresh::{Refreshed, save_report},
};

/// Copies every row, in the caller's transaction, and returns the counts.
pub fn import(db: &Connection, original: &Connection) -> Result<Vec<(&'static str, usize)>> {
    let mut statement = original.prepare(
        "SELECT source, kind, coalesce(ref, ''), entries.title, coalesce(keys, ''), entries.line, coalesce(weight, 0.0)
         FROM entries LEFT JOIN entries_fts ON entries_fts.rowid = id ORDER BY id",
    )?;
    // The original keeps an entry's keys only in its index, after the ref.
    let without_ref = |entry: Entry| {
        let keys = entry.keys.strip_prefix(&entry.reference).unwrap_or(&entry.keys).trim().to_owned();
        Entry { keys, ..entry }
    };
    let entries: Vec<_> =
        statement.query_map([], |row| Entry::from_row(row).map(without_ref))?.collect::<Result<_>>()?;
    let count = entries.len();
    Entry::insert_all(db, entries)?;

    let mut report = json!({});
    for row in
        original.prepare("SELECT key, coalesce(value, '') FROM meta")?.query_map([], |row| row.try_into())?
    {
        let (key, value): (String, String) = row?;
        report[key.replace("built_at", "at")] = value.parse().unwrap_or(Value::String(value));
    }
    save_report(db, Lookup::COMMAND, &report)?;
    Ok(vec![("directory entries", count)])
}
