//! Entries that are like a new note, and notes that bear on a task.

use std::collections::HashSet;

use switchboard_search::{Likeness, Query, Searchable, fold, meaning::Probe, one_line, search};
use switchboard_store::rusqlite::{Connection, Result, params};

use super::{
    access::{READABLE, Reader},
    entry::{Entry, FACT, RULE},
};

const DUPLICATE_SIMILARITY: f64 = 0.6;
/// A search by words misses a title that is spelt differently, so the newest entries are compared too.
const RECENT_ENTRIES: usize = 200;
const RELATED_NOTES: usize = 2;
const NOTES_FOR_A_TASK: usize = 3;

/// A title's letters and digits, folded. One that has none is kept whole.
pub fn normal_title(title: &str) -> String {
    let folded = fold(title);
    let words = one_line(&folded.replace(|c: char| !c.is_alphanumeric(), " "));
    if words.is_empty() { folded } else { words }
}

/// What two titles must share to be the same one. Letter case and the punctuation of a sentence do
/// not count. Other symbols do: `C++` is not `C#`.
pub fn title_key(title: &str) -> String {
    let folded = fold(title);
    let words = folded.split_whitespace().map(|word| {
        let word = word
            .trim_start_matches(['"', '\'', '(', '`'])
            .trim_end_matches(['"', '\'', ')', '`', '.', ',', ':', ';', '!', '?']);
        let is_compound = word.split('-').all(|part| part.starts_with(char::is_alphabetic) || word == "-");
        if is_compound { word.replace('-', " ") } else { word.to_owned() }
    });
    Some(one_line(&words.collect::<Vec<_>>().join(" "))).filter(|key| !key.is_empty()).unwrap_or(folded)
}

fn trigrams(title: &str) -> HashSet<[char; 3]> {
    let letters: Vec<char> = format!(" {} ", title_key(title)).chars().collect();
    letters.array_windows().copied().collect()
}

/// The Jaccard index.
fn similarity(a: &HashSet<[char; 3]>, b: &HashSet<[char; 3]>) -> f64 {
    let shared = a.intersection(b).count();
    shared as f64 / (a.len() + b.len() - shared).max(1) as f64
}

/// The reader's unretired note with this title.
pub fn same_title(db: &Connection, reader: &Reader, title: &str) -> Result<Option<Entry>> {
    let clauses = format!("WHERE kind != 'fact' AND norm_title = ?4 AND NOT retired AND {READABLE}");
    Ok(Entry::select(
        db,
        &clauses,
        params![reader.clearance(), reader.needle(), reader.projects(), normal_title(title)],
    )?
    .into_iter()
    .find(|note| title_key(&note.title) == title_key(title)))
}

pub struct Similar {
    pub duplicate: Option<Entry>,
    pub related: Vec<Entry>,
}

pub fn similar(db: &Connection, reader: &Reader, title: &str) -> Result<Similar> {
    let mut filter = reader.filter();
    filter.exclude(&format!("kind:{FACT}"));
    let mut hits = search::<Entry>(db, &Query::new(&Entry::INDEX, title), &filter, None)?.hits;
    hits.retain(|hit| reader.may_read(&hit.row));
    hits.sort_by(|a, b| b.score.total_cmp(&a.score));
    let newest = format!("WHERE id > (SELECT max(id) FROM memory_entries) - {RECENT_ENTRIES}");
    let mut recent = Entry::select(db, &newest, [])?;
    recent.retain(|entry| !entry.is_fact() && !entry.is_retired && reader.is_shown(entry));

    let own = trigrams(title);
    let candidates = hits.iter().map(|hit| &hit.row).chain(&recent);
    let most_similar = candidates
        .map(|note| (similarity(&own, &trigrams(&note.title)), note))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    Ok(Similar {
        duplicate: most_similar
            .filter(|(similarity, _)| *similarity >= DUPLICATE_SIMILARITY)
            .map(|(_, note)| note.clone()),
        related: hits.into_iter().take(RELATED_NOTES).map(|hit| hit.row).collect(),
    })
}

/// The other entries that are about the same thing as this note, whose sentence `probe` is of.
pub fn same_subject(db: &Connection, reader: &Reader, note: &Entry, probe: &Probe) -> Result<Vec<Entry>> {
    let mut found =
        search::<Entry>(db, &Query::new(&Entry::INDEX, &note.title), &reader.filter(), Some(probe))?;
    found.hits.retain(|hit| hit.row.id != note.id && reader.may_read(&hit.row));
    Ok(found.like(Likeness::SameSubject, RELATED_NOTES))
}

/// Not rules, which the check-in brings.
pub fn bearing_on(
    db: &Connection,
    reader: &Reader,
    title: &str,
    probe: Option<&Probe>,
    is_heard: impl Fn(&Entry) -> bool,
) -> Result<Vec<Entry>> {
    let mut filter = reader.filter();
    [FACT, RULE].iter().for_each(|kind| filter.exclude(&format!("kind:{kind}")));
    let mut found = search::<Entry>(db, &Query::new(&Entry::INDEX, title), &filter, probe)?;
    found.hits.retain(|hit| reader.may_read(&hit.row) && is_heard(&hit.row));
    Ok(found.like(Likeness::BearsOn, NOTES_FOR_A_TASK))
}
