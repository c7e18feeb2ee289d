//! Ranking tools for a query: BM25F over each tool's name, description and parameters.
//! The statistics come from the agent's own tools alone, so a ranking tells nothing of others.

mod words;

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde_json::Value;
use switchboard_process::text::clip;
use words::terms;

use crate::catalog::{Offer, Tool, View};

/// BM25's usual `k1` and `b`.
const SATURATION: f32 = 1.2;
const LENGTH_EFFECT: f32 = 0.75;
/// What a term counts for in each field: name and title, connector, description, parameters.
const WEIGHTS: [f32; 4] = [3.0, 1.0, 1.0, 0.4];
/// What a related word counts for, or a longer one that begins with the query's.
const INEXACT: f32 = 0.5;
const MIN_PREFIX_BYTES: usize = 4;
/// The rest of a longer query or field is not read.
const MAX_QUERY_CHARS: usize = 1000;
const MAX_QUERY_TERMS: usize = 64;
const MAX_FIELD_CHARS: usize = 4000;

/// One tool's terms, each with its count in each field.
#[derive(Debug)]
pub(crate) struct Index {
    counts: BTreeMap<String, [u16; 4]>,
    lengths: [f32; 4],
}

impl Index {
    fn new(connector: &str, tool: &Tool) -> Self {
        let title = tool
            .definition
            .string("title")
            .or_else(|| tool.definition.object("annotations")?.string("title"));
        let mut parameters = String::new();
        gather(&tool.definition.read("inputSchema").unwrap_or_default(), &mut parameters);
        let mut fields = [
            format!("{} {}", tool.name, title.unwrap_or_default()),
            connector.to_owned(),
            tool.description(),
            parameters,
        ]
        .map(|text| terms(clip(&text, MAX_FIELD_CHARS)));
        // A title mostly repeats the name.
        fields[0].sort();
        fields[0].dedup();
        let mut counts = BTreeMap::<String, [u16; 4]>::new();
        for (field, terms) in fields.iter().enumerate() {
            terms.iter().for_each(|term| counts.entry(term.clone()).or_default()[field] += 1);
        }
        Self { counts, lengths: fields.map(|terms| terms.len() as f32) }
    }

    /// From 0 to 1: how much the tool is about a term with these counts.
    fn strength(&self, counts: &[u16; 4], usual_lengths: &[f32; 4]) -> f32 {
        let in_field = |field: usize| {
            let length = 1.0 - LENGTH_EFFECT + LENGTH_EFFECT * self.lengths[field] / usual_lengths[field];
            WEIGHTS[field] * f32::from(counts[field]) / length
        };
        let frequency: f32 = (0..WEIGHTS.len()).map(in_field).sum();
        frequency / (SATURATION + frequency)
    }

    fn longer_than(&self, term: &str) -> Option<&[u16; 4]> {
        let after = (std::ops::Bound::Excluded(term), std::ops::Bound::Unbounded);
        let (next, counts) = self.counts.range::<str, _>(after).next()?;
        (term.len() >= MIN_PREFIX_BYTES && next.starts_with(term)).then_some(counts)
    }
}

/// The names, descriptions and choices of a schema's parameters.
fn gather(schema: &Value, text: &mut String) {
    let choices = schema["enum"].as_array().into_iter().flatten();
    choices
        .chain([&schema["description"]])
        .filter_map(Value::as_str)
        .for_each(|part| text.extend([part, " "]));
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        text.extend([name, " "]);
        gather(property, text);
    }
    schema.get("items").into_iter().for_each(|items| gather(items, text));
}

/// The tools that share something with the query, best first; equals stay in the list's order.
pub(crate) fn best<'a>(view: &'a View, query: &str, limit: usize) -> Vec<(&'a Offer, &'a Tool)> {
    let query = clip(query.trim(), MAX_QUERY_CHARS);
    let tools: Vec<_> = view.tools().collect();
    let indexes: Vec<&Index> = tools
        .iter()
        .map(|(offer, tool)| tool.index.get_or_init(|| Index::new(&offer.connector, tool)))
        .collect();
    let named = |tool: &Tool| {
        [&tool.name, &tool.listed_alone, &tool.listed_combined]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(query))
    };
    let mut ranked: Vec<_> = scores(&indexes, query)
        .into_iter()
        .zip(tools)
        .map(|(score, found)| (if named(found.1) { f32::MAX } else { score }, found))
        .filter(|(score, _)| *score > 0.0)
        .collect();
    ranked.sort_by(|left, right| right.0.total_cmp(&left.0));
    ranked.into_iter().take(limit).map(|(_, found)| found).collect()
}

fn scores(indexes: &[&Index], query: &str) -> Vec<f32> {
    let total = indexes.len() as f32;
    let usual_lengths = std::array::from_fn(|field| {
        (indexes.iter().map(|index| index.lengths[field]).sum::<f32>() / total).max(1.0)
    });
    // One form of a word: its strength in each tool, and how rare it is.
    let form = |counts: Vec<Option<&[u16; 4]>>| {
        let holders = counts.iter().flatten().count() as f32;
        let strengths = indexes
            .iter()
            .zip(counts)
            .map(|(index, counts)| counts.map_or(0.0, |counts| index.strength(counts, &usual_lengths)));
        (strengths.collect::<Vec<_>>(), (1.0 + (total - holders + 0.5) / (holders + 0.5)).ln())
    };
    let exactly = |term: &str| form(indexes.iter().map(|index| index.counts.get(term)).collect());
    let mut scores = vec![0.0; indexes.len()];
    for term in IndexSet::<String>::from_iter(terms(query)).iter().take(MAX_QUERY_TERMS) {
        let (strengths, rarity) = exactly(term);
        let mut best: Vec<f32> = strengths.iter().map(|strength| strength * rarity).collect();
        let longer = form(indexes.iter().map(|index| index.longer_than(term)).collect());
        for (strengths, own_rarity) in words::related(term).iter().map(|other| exactly(other)).chain([longer])
        {
            // A rare stand-in for a common word must not outweigh the word.
            let weight = INEXACT * own_rarity.min(rarity);
            best.iter_mut().zip(strengths).for_each(|(best, strength)| *best = best.max(strength * weight));
        }
        scores.iter_mut().zip(best).for_each(|(score, best)| *score += best);
    }
    scores
}
