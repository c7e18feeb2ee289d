//! Finding the candidates among a table's rows.
//!
//! FTS5 only finds candidates, a bounded number for each term, in the order of their rank. They are
//! checked and scored by us: its own `bm25()` reads every match, which is slow for a common word,
//! and counts rows that the caller may not see.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use switchboard_store::{
    Error, Store,
    rusqlite::{Connection, OptionalExtension, Result, params},
};

use crate::{
    Filter,
    meaning::Probe,
    query::{Query, Term},
    relevance::{Candidates, Found},
    text::{self, HEAD_WORD, WORD, searched, tag_token, word_token},
};

/// The terms of a query share this many candidates.
pub(crate) const CANDIDATES: usize = 300;
/// The fewest and the most that one term gets.
const CANDIDATES_PER_TERM: (usize, usize) = (30, 200);
/// In one transaction.
const RENEWED_ROWS: usize = 100;
/// A row id in the index is the row's rank, and then this many bits of its id.
const ID_BITS: u32 = 40;

pub struct Index {
    /// Its name among the vectors, as the schema's triggers have it. Its FTS5 table is `<name>_fts`.
    pub name: &'static str,
    /// A query for the ids of the rows that are searched, as `id`.
    pub rows: &'static str,
    /// What a match counts for in each of a row's fields.
    pub weights: [f64; 3],
    /// Its rows are of people and things, so `Will` and `McKay` are names, and no filler or identifier.
    pub has_names: bool,
}

/// A row of a table that has an index.
pub trait Searchable: Sized {
    const INDEX: Index;

    fn load(db: &Connection, id: i64) -> Result<Self>;
    /// Its title, its keys and the rest.
    fn fields(&self) -> [Cow<'_, str>; 3];
    /// What its vector is made from.
    fn sentence(&self) -> String;

    /// What a [`Filter`] can ask about.
    fn tags(&self) -> Vec<String>;
    /// When a term has too many matches, those of the highest rank are kept, and then the newest.
    fn rank(&self) -> u16;

    fn tokens(&self) -> String {
        let mut tokens = String::new();
        for (position, field) in self.fields().iter().enumerate() {
            let folded = searched(field);
            text::push_grams(&folded, &mut tokens);
            let marks: &[char] = if position < 2 { &[WORD, HEAD_WORD] } else { &[WORD] };
            for word in text::words(&folded) {
                let stem = text::stem(word);
                tokens.extend(marks.iter().map(|mark| word_token(*mark, &stem) + " "));
            }
        }
        tokens.extend(self.tags().iter().map(|tag| tag_token(tag) + " "));
        tokens
    }
}

impl Index {
    /// The ids of the best-ranked rows that have all of `tokens`.
    fn candidates(
        &self,
        db: &Connection,
        tokens: &[String],
        filter: &Filter,
        most: usize,
    ) -> Result<Vec<i64>> {
        let expression = filter.expression(tokens);
        let sql =
            format!("SELECT rowid FROM {0}_fts WHERE {0}_fts MATCH ? ORDER BY rowid DESC LIMIT ?", self.name);
        let id = |row_id: i64| row_id & ((1 << ID_BITS) - 1);
        db.prepare_cached(&sql)?.query_map(params![expression, most], |row| row.get(0).map(id))?.collect()
    }
}

/// Changes to an index. FTS5 writes a segment whenever row ids go backwards, so they are sorted first.
#[derive(Default)]
pub struct Changes {
    removed: BTreeSet<i64>,
    added: BTreeMap<i64, String>,
}

impl Changes {
    pub fn remove(&mut self, id: i64, rank: u16) {
        self.added.remove(&row_id(id, rank));
        self.removed.insert(row_id(id, rank));
    }

    pub fn add(&mut self, id: i64, rank: u16, tokens: String) {
        self.added.insert(row_id(id, rank), tokens);
    }

    pub fn apply(self, db: &Connection, Index { name, .. }: &Index) -> Result<()> {
        let mut delete = db.prepare_cached(&format!("DELETE FROM {name}_fts WHERE rowid = ?"))?;
        self.removed.iter().try_for_each(|row_id| delete.execute([row_id]).map(drop))?;
        let mut insert =
            db.prepare_cached(&format!("INSERT INTO {name}_fts (rowid, tokens) VALUES (?, ?)"))?;
        self.added.into_iter().try_for_each(|row| insert.execute(row).map(drop))
    }
}

fn row_id(id: i64, rank: u16) -> i64 {
    i64::from(rank) << ID_BITS | id
}

/// The best-ranked rows with `tag`.
pub fn tagged<T: Searchable>(db: &Connection, tag: &str, filter: &Filter, most: usize) -> Result<Vec<T>> {
    T::INDEX.candidates(db, &[tag_token(tag)], filter, most)?.into_iter().map(|id| T::load(db, id)).collect()
}

/// The rows that have any term of `query` and, with a probe, those nearest to it in meaning.
pub fn search<T: Searchable>(
    db: &Connection,
    query: &Query,
    filter: &Filter,
    probe: Option<&Probe>,
) -> Result<Found<T>> {
    Candidates::rank(|| from_index(db, query, filter), db, query, filter, probe, |_| true)
}

fn from_index<T: Searchable>(db: &Connection, query: &Query, filter: &Filter) -> Result<Candidates<T>> {
    let index = &T::INDEX;
    let most = (CANDIDATES / query.terms.len().max(1)).clamp(CANDIDATES_PER_TERM.0, CANDIDATES_PER_TERM.1);
    let mut ids = BTreeSet::new();
    let mut gather = |tokens: Vec<String>| {
        let found = index.candidates(db, &tokens, filter, most)?;
        ids.extend(found.iter().copied());
        Result::Ok(found.len())
    };
    let counts = query.terms.iter().map(|term| gather(term.tokens())).collect::<Result<Vec<_>>>()?;

    // Every row with a rare term is in hand. Of the rest, the best have the common terms together.
    let common: Vec<&Term> =
        query.terms.iter().zip(&counts).filter(|(_, count)| **count == most).map(|(term, _)| term).collect();
    let as_words = |terms: &[&Term], mark| terms.iter().flat_map(|term| term.word_tokens(mark)).collect();
    if !common.is_empty() {
        let together = gather(as_words(&common, WORD))?;
        if together == most {
            gather(as_words(&common, HEAD_WORD))?;
            if !query.minor.is_empty() {
                gather(as_words(&common.iter().copied().chain(&query.minor).collect::<Vec<_>>(), WORD))?;
            }
        } else if together == 0 && common.len() > 1 {
            gather(common.iter().flat_map(|term| term.tokens()).collect())?;
        }
    }
    let rows = ids.into_iter().map(|id| Ok((id, T::load(db, id)?))).collect::<Result<_>>()?;
    let counts: Vec<_> = counts.iter().map(|&count| if count == most { CANDIDATES } else { count }).collect();
    Ok(Candidates { rows, counts, is_complete: common.is_empty() })
}

/// As [`search`], by reading all of `rows`, newest first. They and the rows that pass both `filter`
/// and `is_wanted` must be the same ones. Also counts those that have half of the terms.
pub fn scan<T: Searchable>(
    db: &Connection,
    query: &Query,
    rows: impl Iterator<Item = Result<(i64, T)>>,
    (filter, is_wanted): (&Filter, impl Fn(&T) -> bool),
    probe: Option<&Probe>,
) -> Result<(Found<T>, usize)> {
    let (mut counts, mut best, mut total) = (vec![0; query.terms.len()], BTreeMap::new(), 0);
    for row in rows {
        let (id, row) = row?;
        let fields = row.fields().map(|field| searched(&field));
        let mut found = 0;
        for (term, count) in query.terms.iter().zip(&mut counts) {
            let is_there = usize::from(fields.iter().any(|field| term.occurrences(field).next().is_some()));
            (found, *count) = (found + is_there, (*count + is_there).min(CANDIDATES));
        }
        if query.is_phrase_in(&fields) {
            found = query.terms.len() + 1;
        }
        total += usize::from(query.is_half(found));
        if found > 0 {
            best.insert((found, id), row);
        }
        if best.len() > CANDIDATES {
            best.pop_first();
        }
    }
    let (is_complete, rows) =
        (best.len() < CANDIDATES, best.into_iter().map(|((_, id), row)| (id, row)).collect());
    Ok((
        Candidates::rank(
            || Ok(Candidates { rows, counts, is_complete }),
            db,
            query,
            filter,
            probe,
            is_wanted,
        )?,
        total,
    ))
}

/// Brings tokens of an earlier format up to date, a few rows at a time. They serve meanwhile, without stems.
pub async fn renew_tokens<T: Searchable>(store: Store) -> Result<(), Error> {
    let Index { name, rows, .. } = T::INDEX;
    let progress = move |db: &Connection| {
        db.query_row("SELECT after FROM search_outdated WHERE collection = ?", [name], |row| {
            row.get::<_, i64>(0)
        })
        .optional()
    };
    while let Some(after) = store.read(move |db| Ok::<_, Error>(progress(db)?)).await? {
        let renewing = store.write(move |db| {
            let mut next = db.prepare_cached(&format!(
                "SELECT id FROM ({rows}) WHERE id > ? ORDER BY id LIMIT {RENEWED_ROWS}"
            ))?;
            let ids = next.query_map([after], |row| row.get(0))?.collect::<Result<Vec<i64>>>()?;
            let mut changes = Changes::default();
            for id in &ids {
                let row = T::load(db, *id)?;
                changes.remove(*id, row.rank());
                changes.add(*id, row.rank(), row.tokens());
            }
            changes.apply(db, &T::INDEX)?;
            Ok::<_, Error>(match ids.last() {
                Some(last) => {
                    db.execute("UPDATE search_outdated SET after = ? WHERE collection = ?", (last, name))?
                }
                None => db.execute("DELETE FROM search_outdated WHERE collection = ?", [name])?,
            })
        });
        renewing.await?;
    }
    Ok(())
}
