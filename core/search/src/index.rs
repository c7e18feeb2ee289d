//! The text search of memory, lookup and notes.
//!
//! FTS5 only finds candidates, a bounded number for each term, in the order of their rank. They are
//! checked and scored here: its own `bm25()` reads every match, which is slow for a common word,
//! and counts rows that the caller may not see.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use switchboard_store::rusqlite::{Connection, Result, params};

use crate::{
    LENGTH_EFFECT, SATURATION,
    query::{Query, Term},
    text::{self, HEAD_WORD, WORD, fold, tag_token},
};

/// The terms of a query share this many candidates.
pub(crate) const CANDIDATES: usize = 300;
/// The fewest and the most that one term gets.
const CANDIDATES_PER_TERM: (usize, usize) = (30, 200);
/// A row id in the index is the row's rank, and then this many bits of its id.
const ID_BITS: u32 = 40;

/// Rarity is reckoned as if there were this many rows, so that it owes nothing to hidden ones.
const NOMINAL_ROWS: f64 = 1000.0;
/// What a match inside a word is worth, beside a whole word.
const PART_OF_WORD: f64 = 0.6;

pub struct Index {
    pub table: &'static str,
    /// What a match counts for in each of a row's fields.
    pub weights: [f64; 3],
    /// Whether English words match by their stem, instead of as substrings.
    pub stems: bool,
}

/// A row of a table that has an index.
pub trait Searchable: Sized {
    const INDEX: Index;

    fn load(db: &Connection, id: i64) -> Result<Self>;
    /// Its title, its keys and the rest.
    fn fields(&self) -> [Cow<'_, str>; 3];
    /// What a [`Filter`] can ask about.
    fn tags(&self) -> Vec<String>;
    /// When a term has too many matches, those of the highest rank are kept, and then the newest.
    fn rank(&self) -> u16;

    fn tokens(&self) -> String {
        let mut tokens = String::new();
        for (position, field) in self.fields().iter().enumerate() {
            let folded = fold(field);
            text::push_grams(&folded, &mut tokens);
            let marks: &[char] = if position < 2 { &[WORD, HEAD_WORD] } else { &[WORD] };
            for word in text::words(&folded) {
                tokens.extend(marks.iter().map(|mark| Self::INDEX.word(*mark, word) + " "));
            }
        }
        tokens.extend(self.tags().iter().map(|tag| tag_token(tag) + " "));
        tokens
    }
}

impl Index {
    pub(crate) fn word(&self, mark: char, word: &str) -> String {
        text::word_token(mark, &if self.stems { text::stem(word) } else { word.into() })
    }

    /// The ids of the best-ranked rows that have all of `tokens`.
    fn candidates(
        &self,
        db: &Connection,
        tokens: &[String],
        filter: &Filter,
        most: usize,
    ) -> Result<Vec<i64>> {
        let all: Vec<&str> = tokens.iter().chain(&filter.required).map(String::as_str).collect();
        let expression = format!("({}){}", all.join(" AND "), filter.exclusions);
        let sql = format!("SELECT rowid FROM {0} WHERE {0} MATCH ? ORDER BY rowid DESC LIMIT ?", self.table);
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

    pub fn apply(self, db: &Connection, Index { table, .. }: &Index) -> Result<()> {
        let mut delete = db.prepare_cached(&format!("DELETE FROM {table} WHERE rowid = ?"))?;
        self.removed.iter().try_for_each(|row_id| delete.execute([row_id]).map(drop))?;
        let mut insert = db.prepare_cached(&format!("INSERT INTO {table} (rowid, tokens) VALUES (?, ?)"))?;
        self.added.into_iter().try_for_each(|row| insert.execute(row).map(drop))
    }
}

fn row_id(id: i64, rank: u16) -> i64 {
    i64::from(rank) << ID_BITS | id
}

/// Which rows take part. It applies inside the index, so a row left out displaces no other.
#[derive(Clone, Default)]
pub struct Filter {
    required: Vec<String>,
    exclusions: String,
}

impl Filter {
    pub fn require(&mut self, tag: &str) {
        self.required.push(tag_token(tag));
    }

    pub fn exclude(&mut self, tag: &str) {
        self.exclusions += &format!(" NOT {}", tag_token(tag));
    }

    pub fn exclude_unless(&mut self, tag: &str, exceptions: impl IntoIterator<Item = String>) {
        let exceptions: String =
            exceptions.into_iter().map(|tag| format!(" NOT {}", tag_token(&tag))).collect();
        self.exclusions += &format!(" NOT ({}{exceptions})", tag_token(tag));
    }
}

pub struct Hit<T> {
    pub id: i64,
    pub row: T,
    /// BM25; higher is better.
    pub score: f64,
    pub has_every_term: bool,
}

pub struct Found<T> {
    /// By id.
    pub hits: Vec<Hit<T>>,
    /// False if a term had more matches than were looked at.
    pub is_complete: bool,
}

/// The best-ranked rows with `tag`.
pub fn tagged<T: Searchable>(db: &Connection, tag: &str, filter: &Filter, most: usize) -> Result<Vec<T>> {
    T::INDEX.candidates(db, &[tag_token(tag)], filter, most)?.into_iter().map(|id| T::load(db, id)).collect()
}

/// The rows that have any term of `query`.
pub fn search<T: Searchable>(db: &Connection, query: &Query, filter: &Filter) -> Result<Found<T>> {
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
    let as_words =
        |terms: &[&Term], mark| terms.iter().flat_map(|term| term.word_tokens(index, mark)).collect();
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
    Ok(Found { hits: score(query, &counts, rows), is_complete: common.is_empty() })
}

/// Drops the rows that have a term's tokens but not the term.
fn score<T: Searchable>(query: &Query, counts: &[usize], rows: Vec<(i64, T)>) -> Vec<Hit<T>> {
    let folded: Vec<_> = rows.iter().map(|(_, row)| row.fields().map(|field| fold(&field))).collect();
    let length = |fields: &[String; 3]| fields.iter().map(String::len).sum::<usize>() as f64;
    let usual_length = (folded.iter().map(length).sum::<f64>() / rows.len() as f64).max(1.0);
    let hit = |((id, row), fields): ((i64, T), &[String; 3])| {
        let damping = SATURATION * (1.0 - LENGTH_EFFECT + LENGTH_EFFECT * length(fields) / usual_length);
        let worth = |term: &Term, matching_rows: usize, part_of_word: f64| {
            let (mut frequency, mut share) = (0.0, part_of_word);
            for (field, weight) in fields.iter().zip(T::INDEX.weights) {
                for occurrence in term.occurrences(field) {
                    frequency += weight;
                    share = if occurrence.is_whole_word { 1.0 } else { share };
                }
            }
            let rarity = (NOMINAL_ROWS / (matching_rows as f64 + 0.5)).ln_1p();
            share * rarity * frequency * (SATURATION + 1.0) / (frequency + damping)
        };
        let parts: Vec<f64> =
            query.terms.iter().zip(counts).map(|(term, &count)| worth(term, count, PART_OF_WORD)).collect();
        let score: f64 = parts.iter().sum();
        (score > 0.0).then(|| Hit {
            id,
            row,
            score: score + query.minor.iter().map(|term| worth(term, CANDIDATES, 0.0)).sum::<f64>(),
            has_every_term: parts.iter().all(|part| *part > 0.0),
        })
    };
    rows.into_iter().zip(&folded).filter_map(hit).collect()
}
