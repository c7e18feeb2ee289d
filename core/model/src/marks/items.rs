//! The marks of what marked sessions have written, found again by the ids in a reply.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use switchboard_proto::v1::{Mark, Marked, Paging};
use switchboard_store::rusqlite::{Connection, Params, Result};

/// Longer than any id.
const MAX_WORD_BYTES: usize = 256;

/// Whatever in `text` could be an id, in lower case.
pub fn words(text: &str) -> impl Iterator<Item = String> {
    let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c));
    let words =
        parts.map(|word| word.trim_matches('.')).filter(|word| (1..=MAX_WORD_BYTES).contains(&word.len()));
    words.map(str::to_ascii_lowercase)
}

fn select(db: &Connection, clauses: &str, parameters: impl Params) -> Result<Vec<(String, Mark)>> {
    let mut query = db.prepare_cached(&format!("SELECT item, mark FROM item_marks {clauses}"))?;
    let rows = query.query_map(parameters, |row| {
        Ok((row.get(0)?, serde_json::from_value(row.get::<_, Value>(1)?).unwrap_or_default()))
    })?;
    rows.collect()
}

/// For the transaction that stores the item's words. An unmarked writer leaves its mark as it is.
pub fn stamp(db: &Connection, id: &str, mark: Option<&Mark>) -> Result<()> {
    stamp_as(db, "", id, mark)
}

/// As [`stamp`], for words that are shown under no id of their own. `prefix` says what they are to `name`.
pub fn stamp_as(db: &Connection, prefix: &str, name: &str, mark: Option<&Mark>) -> Result<()> {
    let Some(mark) = mark else { return Ok(()) };
    for item in words(name).map(|word| format!("{prefix}{word}")) {
        let mut merged = select(db, "WHERE item = ?", [&item])?.pop().unwrap_or_default().1;
        merged.merge(mark.clone().without_arguments());
        db.prepare_cached("REPLACE INTO item_marks VALUES (?, ?, unixepoch())")?
            .execute((item, json!(merged)))?;
    }
    Ok(())
}

/// The marked ones among `items`, with their marks.
pub fn find(db: &Connection, items: &BTreeSet<String>) -> Result<Vec<(String, Mark)>> {
    select(db, "WHERE item IN (SELECT value FROM json_each(?))", [json!(items)])
}

/// What somebody has read who is shown these items.
pub fn passed_on(db: &Connection, items: &BTreeSet<String>) -> Result<Option<Mark>> {
    let mut all: Option<Mark> = None;
    for (item, mut mark) in find(db, items)? {
        mark.reads.iter_mut().for_each(|read| read.via = Some(item.clone()));
        all.get_or_insert_default().merge(mark);
    }
    Ok(all)
}

/// Says whether it was marked.
pub fn clear(db: &Connection, item: &str) -> Result<bool> {
    Ok(db.prepare_cached("DELETE FROM item_marks WHERE item = lower(?)")?.execute([item])? > 0)
}

/// As [`clear`], with all that [`stamp_as`] has stored for the name.
pub(super) fn clear_with_parts(db: &Connection, name: &str) -> Result<bool> {
    Ok(db.execute(
        "DELETE FROM item_marks WHERE lower(?) IN (item, substr(item, instr(item, ':') + 1))",
        [name],
    )? > 0)
}

/// The newest first, and how many match.
pub(super) fn search(db: &Connection, paging: &Paging) -> Result<(Vec<Marked>, u32)> {
    let (words, mut found) = (paging.search(), Vec::new());
    let mut query =
        db.prepare_cached("SELECT item, iif(?, mark, '') FROM item_marks ORDER BY marked_at DESC, item")?;
    for row in query.query_map([!words.is_empty()], |row| row.try_into())? {
        let (item, mark): (String, String) = row?;
        found.extend(words.are_in(&[&item, &mark]).then_some(item));
    }
    let (page, total) = paging.take(found);
    let marked = |name: String| {
        Ok(Marked {
            mark: select(db, "WHERE item = ?", [&name])?.pop().map(|found| found.1),
            name,
            is_guarded: false,
        })
    };
    Ok((page.into_iter().map(marked).collect::<Result<_>>()?, total))
}
