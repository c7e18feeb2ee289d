//! What someone typed, as terms. Nothing in it is syntax.

use switchboard_process::text::clip;
use unicode_normalization::UnicodeNormalization;

use crate::{
    Index, text,
    text::{WORD, chunks, fold, gram_token, is_edge, is_unspaced, one_line, word_token, words},
};

const MAX_QUERY_CHARS: usize = 1000;
const MAX_TERMS: usize = 12;
const MAX_MINOR_TERMS: usize = 4;
/// A long term is looked up by this many of its trigrams, and then checked whole.
const MAX_GRAMS: usize = 8;
const WRAPPERS: &str = "\"'`()[]{}<>,;:!?*";

pub(super) struct Term {
    text: String,
    /// Set if it matches words with this stem, instead of as a substring.
    stem: Option<String>,
    /// One or two letters, which match only at the start of a word.
    is_short: bool,
}

/// Where a term was found in a folded text.
pub(super) struct Occurrence {
    pub at: usize,
    pub is_whole_word: bool,
}

impl Term {
    fn new(index: &Index, text: &str) -> Self {
        let is_english = index.stems && text.bytes().all(|byte| byte.is_ascii_alphabetic());
        let stem = is_english.then(|| text::stem(text).into_owned());
        Self { text: text.to_owned(), stem, is_short: text.chars().count() < 3 }
    }

    fn is_minor(&self) -> bool {
        self.is_short && !self.text.contains(is_unspaced) || text::is_filler(&self.text)
    }

    /// Tokens that every row with this term has.
    pub fn tokens(&self) -> Vec<String> {
        if let Some(stem) = &self.stem {
            return vec![word_token(WORD, stem)];
        }
        let letters: Vec<char> = self.text.chars().collect();
        let last = letters.len().saturating_sub(3);
        let starts = (0..last).step_by(last.div_ceil(MAX_GRAMS - 1).max(3)).chain([last]);
        starts.map(|at| gram_token(&letters[at..letters.len().min(at + 3)]).collect()).collect()
    }

    /// Tokens that a row has if it holds this term as whole words.
    pub fn word_tokens(&self, index: &Index, mark: char) -> Vec<String> {
        let tokens: Vec<_> = words(&self.text).take(MAX_GRAMS).map(|word| index.word(mark, word)).collect();
        if tokens.is_empty() { self.tokens() } else { tokens }
    }

    pub fn occurrences<'a>(&'a self, folded: &'a str) -> impl Iterator<Item = Occurrence> {
        // A stem keeps its word's first letter, if little else for sure.
        let needle = if self.stem.is_some() { &self.text[..1] } else { &self.text };
        folded.match_indices(needle).filter_map(move |(at, _)| {
            let edge_at = |at: usize| is_edge(folded[..at].chars().next_back(), folded[at..].chars().next());
            let starts_word = edge_at(at);
            match &self.stem {
                Some(stem) => (starts_word && text::stem(words(&folded[at..]).next()?) == stem.as_str())
                    .then_some(Occurrence { at, is_whole_word: true }),
                None => (starts_word || !self.is_short)
                    .then(|| Occurrence { at, is_whole_word: starts_word && edge_at(at + needle.len()) }),
            }
        })
    }
}

pub struct Query {
    /// A row must have one of these.
    pub(super) terms: Vec<Term>,
    /// Short and filler words, which only improve a row's score.
    pub(super) minor: Vec<Term>,
}

impl Query {
    pub fn new(index: &Index, typed: &str) -> Self {
        let folded = fold(clip(typed, MAX_QUERY_CHARS));
        let is_wrapper = |c: char| WRAPPERS.contains(c);
        let mut texts = indexmap::IndexSet::new();
        for chunk in chunks(&folded) {
            let bare = chunk.trim_start_matches(is_wrapper).trim_end_matches(|c| is_wrapper(c) || c == '.');
            texts.insert(if bare.is_empty() { chunk } else { bare });
        }
        let (mut minor, mut terms): (Vec<_>, Vec<_>) =
            texts.into_iter().map(|text| Term::new(index, text)).partition(Term::is_minor);
        if terms.is_empty() {
            std::mem::swap(&mut terms, &mut minor);
        }
        terms.truncate(MAX_TERMS);
        minor.truncate(MAX_MINOR_TERMS);
        Self { terms, minor }
    }

    /// Whether no term has more than two letters.
    pub fn is_short(&self) -> bool {
        self.terms.iter().all(|term| term.is_short)
    }

    /// Up to `chars` characters of `text`, on one line, from a little before its first match.
    pub fn excerpt(&self, text: &str, chars: usize) -> String {
        let line: String = one_line(text).nfc().collect();
        let folded = fold(&line);
        let first = self.terms.iter().filter_map(|term| Some(term.occurrences(&folded).next()?.at)).min();
        let position = folded[..first.unwrap_or(0)].chars().count();
        let start = position.saturating_sub(chars / 4).min(line.chars().count().saturating_sub(chars));
        line.chars().skip(start).take(chars).collect::<String>().trim().to_owned()
    }
}
