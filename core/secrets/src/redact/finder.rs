//! Finding known credentials.
//!
//! A credential may be escaped in many ways, and again inside JSON text inside JSON. So the text
//! is unescaped, one level after another, and the plain values are looked for in each.

use std::{collections::HashMap, ops::Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use super::context;
use crate::{
    escapes, formats,
    secret::{Scope, Secret},
};

/// How many times over a credential may be escaped.
pub(super) const MAX_LEVELS: usize = 4;
/// A DFA is faster, but takes up to 1 kB for each byte of its patterns.
const MAX_DFA_PATTERN_BYTES: usize = 1 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Replacement<'a> {
    /// The marker with this name.
    Marker(&'a str),
    /// The base64 of as many asterisks, from this place in a group of four characters.
    Mask(usize),
}

pub(super) type Found<'a> = (Range<usize>, Replacement<'a>);

struct Pattern {
    text: String,
    /// Every name that it was found under. The first is shown.
    names: Vec<String>,
    reach: Scope,
    base64_phase: Option<usize>,
}

struct Patterns {
    automaton: AhoCorasick,
    patterns: Vec<Pattern>,
}

/// Patterns that need a look at their surroundings are kept apart, so that one that is turned
/// down cannot hide a shorter one at the same place.
#[derive(Default)]
pub(super) struct Finder(Vec<Patterns>);

impl Finder {
    pub(super) fn new<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Self {
        let (mut patterns, mut places) = (Vec::<Pattern>::new(), HashMap::new());
        for secret in secrets {
            let plain = secret.forms().into_iter().map(|(text, reach)| (text, reach, None));
            let encoded = in_base64(secret).map(|(text, phase)| (text, Scope::Anywhere, Some(phase)));
            for (text, reach, base64_phase) in plain.chain(encoded) {
                let place = *places.entry(text.clone()).or_insert(patterns.len());
                if place == patterns.len() {
                    patterns.push(Pattern { text, names: Vec::new(), reach, base64_phase });
                }
                let pattern = &mut patterns[place];
                pattern.reach = pattern.reach.max(reach);
                if !pattern.names.iter().any(|name| name == secret.name()) {
                    pattern.names.push(secret.name().to_owned());
                }
            }
        }
        let (anywhere, bounded) = patterns.into_iter().partition(|pattern| pattern.reach == Scope::Anywhere);
        Self([anywhere, bounded].into_iter().filter_map(Patterns::new).collect())
    }

    /// Matches are unordered, and may overlap.
    pub(super) fn find(&self, text: &[u8], is_json: bool) -> Vec<Found<'_>> {
        let escaped = if self.0.is_empty() { None } else { self.find_escaped(text, MAX_LEVELS) };
        let mut found = match escaped {
            // JSON is searched only after decoding, since a match in the raw bytes could split an escape.
            Some(found) if is_json => found,
            escaped => [escaped.unwrap_or_default(), self.find_plain(text)].concat(),
        };
        found.extend(formats::agent_keys(text).map(|range| (range, Replacement::Marker(super::AGENT_KEY))));
        found
    }

    fn find_plain(&self, text: &[u8]) -> Vec<Found<'_>> {
        self.0.iter().flat_map(|patterns| patterns.find(text)).collect()
    }

    /// Credentials that show once `text` is unescaped, up to `levels` times. `None` if it has no escape.
    fn find_escaped(&self, text: &[u8], levels: usize) -> Option<Vec<Found<'_>>> {
        let plain = (levels > 0).then(|| escapes::unescape(text))??;
        let mut found = self.find_plain(&plain);
        found.extend(self.find_escaped(&plain, levels - 1).unwrap_or_default());
        escapes::map_back(text, found.iter_mut().flat_map(|(range, _)| [&mut range.start, &mut range.end]));
        Some(found)
    }
}

impl Patterns {
    fn new(patterns: Vec<Pattern>) -> Option<Self> {
        let bytes: usize = patterns.iter().map(|pattern| pattern.text.len()).sum();
        let kind = (bytes > MAX_DFA_PATTERN_BYTES).then_some(AhoCorasickKind::ContiguousNFA);
        let build = || {
            let mut builder = AhoCorasick::builder();
            builder.match_kind(MatchKind::LeftmostLongest).kind(kind);
            let built = builder.build(patterns.iter().map(|pattern| &pattern.text));
            built.expect("credentials are far below the automaton's limit of 2 GiB")
        };
        let automaton = (bytes > 0).then(build)?;
        Some(Self { automaton, patterns })
    }

    fn find(&self, text: &[u8]) -> Vec<Found<'_>> {
        let (mut all, mut from) = (Vec::<Found>::new(), 0);
        while let Some(found) = self.automaton.find(Input::new(text).range(from..)) {
            let (pattern, range) = (&self.patterns[found.pattern().as_usize()], found.range());
            from = range.start + 1;
            let counts = match pattern.reach {
                Scope::Anywhere => true,
                Scope::WholeWord => context::is_whole_word(text, &range),
                Scope::InContext => {
                    context::is_whole_word(text, &range)
                        && context::is_credential(text, &range, &pattern.names)
                }
            };
            let replacement =
                pattern.base64_phase.map_or(Replacement::Marker(&pattern.names[0]), Replacement::Mask);
            match all.last_mut() {
                _ if !counts => {}
                Some((last, same)) if *same == replacement && range.start < last.end => {
                    last.end = last.end.max(range.end);
                }
                _ => all.push((range, replacement)),
            }
        }
        all
    }
}

/// The base64 characters that depend only on the value, for each of its three possible alignments.
/// A file comes as base64, and so does the token of `Authorization: Basic`.
fn in_base64(secret: &Secret) -> impl Iterator<Item = (String, usize)> {
    let offsets = (0..3).filter(|_| secret.reach == Scope::Anywhere && secret.value().len() >= 8);
    offsets.map(|offset| {
        let bytes = [&[0; 2][..offset], secret.value().as_bytes()].concat();
        let (start, end) = ((offset * 8).div_ceil(6), bytes.len() * 8 / 6);
        (STANDARD_NO_PAD.encode(bytes)[start..end].to_owned(), start)
    })
}
