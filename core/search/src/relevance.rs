//! Scoring candidates by their words, mixing in their meaning, and telling an answer from a stranger.
//!
//! The numbers here were set on `tests/fixtures/search/tuning.json`.

use std::collections::{HashMap, HashSet};

use switchboard_store::rusqlite::{Connection, Result};

use crate::{
    Filter, LENGTH_EFFECT, Query, SATURATION, Searchable, meaning::Probe, query::Term, text::searched,
};

/// Rarity is reckoned as if there were this many rows, so that it owes nothing to hidden ones.
const NOMINAL_ROWS: f64 = 1000.0;
/// As many rows as a common word has, for a term that only improves a score.
const COMMON: usize = 300;
/// What the best possible BM25 score adds to a similarity.
const WEIGHT_OF_WORDS: f64 = 0.3;
const EVERY_TERM_BONUS: f64 = 0.1;
/// Unless some row is this relevant, nothing answers the query.
const LEAST_ANSWER: f64 = 0.29;
/// Beside the best row, one with less than this share of its relevance is a stranger.
const LEAST_SHARE_OF_BEST: f64 = 0.55;
const MOST_OF_THE_WORDS: f64 = 0.6;
/// A row that has no vector counts as this similar if it has every term.
const SIMILARITY_OF_WORDS: f64 = 0.6;
/// Rows that join the candidates for their meaning alone.
const NEAREST: usize = 40;
/// How many near rows are looked at to find that many.
const MAX_VISITED: usize = 2000;

/// How near a row must be to another text.
#[derive(Clone, Copy)]
pub enum Likeness {
    /// It is about the same thing, and so says the same or the opposite.
    SameSubject,
    /// It may matter to somebody who works on that.
    BearsOn,
}

pub struct Hit<T> {
    pub id: i64,
    pub row: T,
    /// BM25; higher is better.
    pub score: f64,
    pub has_every_term: bool,
    pub has_half_of_the_terms: bool,
    /// The share of the query's terms that it has, by their rarity.
    coverage: f64,
    /// From about 0 for unrelated texts to 1. `None` without a model, or until it has its vector.
    similarity: Option<f64>,
    /// Words and meaning together.
    pub relevance: f64,
}

impl<T> Hit<T> {
    pub fn is_like(&self, likeness: Likeness) -> bool {
        let (least_similarity, least_coverage) = match likeness {
            Likeness::SameSubject => (0.48, MOST_OF_THE_WORDS),
            Likeness::BearsOn => (0.35, 0.3),
        };
        self.similarity.map_or(self.coverage >= least_coverage, |similarity| similarity >= least_similarity)
    }
}

pub struct Found<T> {
    /// The most relevant first, and then the newest.
    pub hits: Vec<Hit<T>>,
    /// False if a term had more matches than were looked at.
    pub is_complete: bool,
    pub by_meaning: bool,
}

impl<T> Found<T> {
    /// Without a model, any shared word has to do.
    pub fn without_strangers(mut self) -> Self {
        let best = self.hits.first().map_or(0.0, |best| best.relevance);
        let is_answer = |hit: &Hit<T>| best >= LEAST_ANSWER && hit.relevance >= LEAST_SHARE_OF_BEST * best;
        self.hits.retain(|hit| {
            !self.by_meaning || hit.has_every_term || hit.coverage >= MOST_OF_THE_WORDS || is_answer(hit)
        });
        self
    }

    /// The first few.
    pub fn like(self, likeness: Likeness, most: usize) -> Vec<T> {
        self.hits.into_iter().filter(|hit| hit.is_like(likeness)).take(most).map(|hit| hit.row).collect()
    }
}

/// `words` is a BM25 score, as a share of the best possible.
pub(crate) fn mix(similarity: f64, words: f64) -> f64 {
    similarity + WEIGHT_OF_WORDS * words
}

/// The rows that may have a term.
pub(crate) struct Candidates<T> {
    pub rows: Vec<(i64, T)>,
    /// How many rows have each term.
    pub counts: Vec<usize>,
    pub is_complete: bool,
}

impl<T: Searchable> Candidates<T> {
    /// `gather` finds them, while the vectors are compared.
    pub fn rank(
        gather: impl FnOnce() -> Result<Self>,
        db: &Connection,
        query: &Query,
        filter: &Filter,
        probe: Option<&Probe>,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Result<Found<T>> {
        let (nearest, mut candidates) = match probe {
            Some(probe) => probe.nearest(db, (T::INDEX.name, filter, MAX_VISITED), gather)?,
            None => (Vec::new(), gather()?),
        };
        let known: HashSet<i64> = candidates.rows.iter().map(|(id, _)| *id).collect();
        let (mut similarities, mut near) = (HashMap::new(), HashSet::new());
        if let Some(probe) = probe {
            for id in &known {
                similarities
                    .extend(probe.similarity_of(db, T::INDEX.name, *id)?.map(|similarity| (*id, similarity)));
            }
        }
        for neighbour in nearest {
            if near.len() == NEAREST {
                break;
            } else if !neighbour.is_current(db)? {
                continue;
            }
            if !known.contains(&neighbour.id) {
                let row = T::load(db, neighbour.id)?;
                if !is_wanted(&row) {
                    continue;
                }
                candidates.rows.push((neighbour.id, row));
            }
            near.insert(neighbour.id);
            similarities.insert(neighbour.id, neighbour.similarity);
        }
        let is_complete = candidates.is_complete;
        let mut hits = candidates.score(query, &similarities);
        // The rest have a term's tokens, but not the term.
        hits.retain(|hit| hit.score > 0.0 || hit.has_every_term || near.contains(&hit.id));
        hits.sort_by(|a, b| b.relevance.total_cmp(&a.relevance).then(b.id.cmp(&a.id)));
        Ok(Found { hits, is_complete, by_meaning: probe.is_some() })
    }

    fn score(self, query: &Query, similarities: &HashMap<i64, f64>) -> Vec<Hit<T>> {
        let folded: Vec<_> =
            self.rows.iter().map(|(_, row)| row.fields().map(|field| searched(&field))).collect();
        let length = |fields: &[String; 3]| fields.iter().map(String::len).sum::<usize>() as f64;
        let usual_length = (folded.iter().map(length).sum::<f64>() / folded.len() as f64).max(1.0);
        let rarity = |matching_rows: usize| (NOMINAL_ROWS / (matching_rows as f64 + 0.5)).ln_1p();
        let whole_query = self.counts.iter().map(|count| rarity(*count)).sum::<f64>().max(f64::MIN_POSITIVE);
        let hit = |((id, row), fields): ((i64, T), &[String; 3])| {
            let damping = SATURATION * (1.0 - LENGTH_EFFECT + LENGTH_EFFECT * length(fields) / usual_length);
            // What its best occurrence is worth, by the term's rarity, and its BM25 score.
            let weigh = |term: &Term, matching_rows: usize, needs_whole_word: bool| {
                let (mut frequency, mut worth) = (0.0, 0.0_f64);
                for (field, weight) in fields.iter().zip(T::INDEX.weights) {
                    for occurrence in
                        term.occurrences(field).filter(|found| !needs_whole_word || found.is_whole_word())
                    {
                        (frequency, worth) = (frequency + weight, worth.max(occurrence.worth));
                    }
                }
                let worth = worth * rarity(matching_rows);
                (worth, worth * frequency * (SATURATION + 1.0) / (frequency + damping))
            };
            let parts: Vec<_> = query
                .terms
                .iter()
                .zip(&self.counts)
                .map(|(term, count)| weigh(term, *count, false))
                .collect();
            let found = parts.iter().filter(|(worth, _)| *worth > 0.0).count();
            let minor = query.minor.iter().filter(|_| found > 0).map(|term| weigh(term, COMMON, true).1);
            let score: f64 = parts.iter().map(|(_, score)| *score).chain(minor).sum();
            // Roberts is not Robert.
            let is_spelt_out = |term: &Term| fields.iter().any(|field| term.is_spelt_out_in(field));
            let has_each = found > 0
                && found == parts.len()
                && (!T::INDEX.has_names || query.terms.iter().all(is_spelt_out));
            let has_every_term = has_each || query.is_phrase_in(fields);
            let is_meant = |term: &Term| fields.iter().any(|field| term.is_meant_in(field));
            let counts = has_every_term || T::INDEX.has_names || query.terms.iter().any(is_meant);
            let (score, found, parts) = if counts { (score, found, parts) } else { Default::default() };
            let (coverage, similarity) = (
                parts.iter().map(|(worth, _)| worth).sum::<f64>() / whole_query,
                similarities.get(&id).copied(),
            );
            let words = score / (SATURATION + 1.0) / whole_query;
            let relevance = mix(similarity.unwrap_or(SIMILARITY_OF_WORDS * coverage), words);
            Hit {
                relevance: relevance + if has_every_term { EVERY_TERM_BONUS } else { 0.0 },
                has_half_of_the_terms: has_every_term || query.is_half(found),
                id,
                row,
                score,
                has_every_term,
                coverage,
                similarity,
            }
        };
        self.rows.into_iter().zip(&folded).map(hit).collect()
    }
}
