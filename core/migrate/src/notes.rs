//! Moving in from the original's `notes.sqlite`.

use serde_json::json;
use switchboard_search::Mirrored;
use switchboard_store::rusqlite::{Connection, OptionalExtension, Result};
use switchboard_team::{
    notes::{Note, Notes},
    refresh::{Refreshed, save_report},
};

/// Copies every row, in the caller's transaction, and returns the counts. Credentials that the
/// original let through are withheld.
pub fn import(db: &Connection, original: &Connection) -> Result<Vec<(&'static str, usize)>> {
    let sql = "SELECT name, host, '', type, CAST(mtime AS INTEGER), description, body FROM notes";
    let mut notes: Vec<Note> =
        original.prepare(sql)?.query_map([], Note::from_row)?.collect::<Result<_>>()?;
    let (count, withheld) = (notes.len(), notes.iter_mut().map(Note::redact).sum::<usize>());
    Note::insert_all(db, notes)?;

    let meta = |key: &str| {
        let value =
            original.query_row("SELECT value FROM meta WHERE key = ?", [key], |row| row.get::<_, String>(0));
        value.optional().map(Option::unwrap_or_default)
    };
    let number = |key| meta(key).map(|text| text.parse::<usize>().unwrap_or(0));
    let report = json!({
        "at": meta("built_at")?,
        "entries": count,
        "withheld_lines": number("withheld")? + withheld,
        "skipped_files": number("skipped")?,
    });
    save_report(db, Notes::COMMAND, &report)?;
    Ok(vec![("indexed notes", count)])
}
