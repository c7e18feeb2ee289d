//! BM25F over documents that are in memory. The statistics come from the given documents alone, so
//! a ranking tells nothing of others.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use switchboard_process::text::clip;

use crate::{LENGTH_EFFECT, SATURATION, relevance::mix, text::terms, thesaurus};

/// What a term counts for in each field: name, group, description, details.
const WEIGHTS: [f64; 4] = [3.0, 1.0, 1.0, 0.4];
/// What a related word counts for, or a longer one that begins with the query's.
const INEXACT: f64 = 0.5;
/// Unless some document is this near, none is found by meaning alone. It is lower than for other
/// searches: a tool that is not wanted costs less than one that is missed.
const LEAST_ANSWER: f64 = 0.2;
const LEAST_SIMILARITY: f64 = 0.1;
const MIN_PREFIX_BYTES: usize = 4;
/// The rest of a longer query or field is not read.
const MAX_QUERY_CHARS: usize = 1000;
const MAX_QUERY_TERMS: usize = 64;
const MAX_FIELD_CHARS: usize = 4000;

/// One document's terms, each with its count in each field.
#[derive(Debug)]
pub struct Document {
    counts: BTreeMap<String, [u16; 4]>,
    lengths: [f64; 4],
}

impl Document {
    /// The fields are in the order of `WEIGHTS`.
    pub fn new(fields: [&str; 4]) -> Self {
        let mut fields = fields.map(|text| terms(clip(text, MAX_FIELD_CHARS)));
        // A title mostly repeats the name.
        fields[0].sort();
        fields[0].dedup();
        let mut counts = BTreeMap::<String, [u16; 4]>::new();
        for (field, terms) in fields.iter().enumerate() {
            terms.iter().for_each(|term| counts.entry(term.clone()).or_default()[field] += 1);
        }
        Self { counts, lengths: fields.map(|terms| terms.len() as f64) }
    }

    /// From 0 to 1: how much it is about a term with these counts.
    fn strength(&self, counts: &[u16; 4], usual_lengths: &[f64; 4]) -> f64 {
        let in_field = |field: usize| {
            let length = 1.0 - LENGTH_EFFECT + LENGTH_EFFECT * self.lengths[field] / usual_lengths[field];
            WEIGHTS[field] * f64::from(counts[field]) / length
        };
        let frequency: f64 = (0..WEIGHTS.len()).map(in_field).sum();
        frequency / (SATURATION + frequency)
    }

    fn longer_than(&self, term: &str) -> Option<&[u16; 4]> {
        let after = (std::ops::Bound::Excluded(term), std::ops::Bound::Unbounded);
        let (next, counts) = self.counts.range::<str, _>(after).next()?;
        (term.len() >= MIN_PREFIX_BYTES && next.starts_with(term)).then_some(counts)
    }
}

/// Each document's score; 0 if it shares no word with the query, and is not near it in meaning either.
pub fn scores(documents: &[&Document], query: &str, similarities: Option<&[f64]>) -> Vec<f64> {
    let by_words = word_scores(documents, query);
    let Some(similarities) = similarities else { return by_words };
    let is_answered = similarities.iter().any(|similarity| *similarity >= LEAST_ANSWER);
    let mixed = |(words, similarity): (f64, &f64)| match words > 0.0
        || (is_answered && *similarity >= LEAST_SIMILARITY)
    {
        true => mix(similarity.max(0.0), words),
        false => 0.0,
    };
    by_words.into_iter().zip(similarities).map(mixed).collect()
}

/// As shares of the best possible.
fn word_scores(documents: &[&Document], query: &str) -> Vec<f64> {
    let total = documents.len() as f64;
    let usual_lengths = std::array::from_fn(|field| {
        (documents.iter().map(|document| document.lengths[field]).sum::<f64>() / total).max(1.0)
    });
    // One form of a word: its strength in each document, and how rare it is.
    let form = |counts: Vec<Option<&[u16; 4]>>| {
        let holders = counts.iter().flatten().count() as f64;
        let strengths = documents
            .iter()
            .zip(counts)
            .map(|(document, counts)| counts.map_or(0.0, |counts| document.strength(counts, &usual_lengths)));
        (strengths.collect::<Vec<_>>(), (1.0 + (total - holders + 0.5) / (holders + 0.5)).ln())
    };
    let exactly = |term: &str| form(documents.iter().map(|document| document.counts.get(term)).collect());
    let (mut scores, mut best_possible) = (vec![0.0; documents.len()], f64::MIN_POSITIVE);
    for term in
        IndexSet::<String>::from_iter(terms(clip(query, MAX_QUERY_CHARS))).iter().take(MAX_QUERY_TERMS)
    {
        let (strengths, rarity) = exactly(term);
        best_possible += rarity;
        let mut best: Vec<f64> = strengths.iter().map(|strength| strength * rarity).collect();
        let longer = form(documents.iter().map(|document| document.longer_than(term)).collect());
        for (strengths, own_rarity) in
            thesaurus::related(term).iter().map(|other| exactly(other)).chain([longer])
        {
            // A rare stand-in for a common word must not outweigh the word.
            let weight = INEXACT * own_rarity.min(rarity);
            best.iter_mut().zip(strengths).for_each(|(best, strength)| *best = best.max(strength * weight));
        }
        scores.iter_mut().zip(best).for_each(|(score, best)| *score += best);
    }
    scores.into_iter().map(|score| score / best_possible).collect()
}
