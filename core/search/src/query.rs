//! What someone typed, as terms. Nothing in it is syntax.

use switchboard_process::text::clip;
use unicode_normalization::UnicodeNormalization;

use crate::{
    Index, text,
    text::{WORD, chunks, fold, gram_token, is_edge, is_unspaced, one_line, spaced, word_token, words},
};

const MAX_QUERY_CHARS: usize = 1000;
const MAX_TERMS: usize = 12;
const MAX_MINOR_TERMS: usize = 4;
/// A long term is looked up by this many of its trigrams, and then checked whole.
const MAX_GRAMS: usize = 8;
const WRAPPERS: &str = "\"'`()[]{}<>,;:!?*";

/// What a match counts for, beside the very word.
const SAME_STEM: f64 = 0.9;
const PART_OF_WORD: f64 = 0.6;

pub(super) struct Term {
    text: String,
    /// Set for plain letters, which also match the words with this stem.
    stem: Option<String>,
    /// One or two letters, which match only at the start of a word.
    is_short: bool,
    /// One word of an identifier, which matches only whole words: `main.rs` is not in `domain`.
    is_part: bool,
}

/// Where a term was found in a folded text.
pub(super) struct Occurrence {
    pub at: usize,
    pub worth: f64,
}

impl Occurrence {
    pub fn is_whole_word(&self) -> bool {
        self.worth > PART_OF_WORD
    }
}

impl Term {
    fn new(text: &str) -> Self {
        let is_english = text.len() >= 3 && text.bytes().all(|byte| byte.is_ascii_alphabetic());
        let stem = is_english.then(|| text::stem(text).into_owned());
        Self { text: text.to_owned(), stem, is_short: text.chars().count() < 3, is_part: false }
    }

    /// Whether it is there by more than chance, unlike `eat` in `feature` or `car` in `cart`.
    pub fn is_meant_in(&self, folded: &str) -> bool {
        let starts_word = |at: usize| is_edge(folded[..at].chars().next_back(), folded[at..].chars().next());
        let letters = if self.stem.is_some() { self.text.len() } else { usize::MAX };
        self.occurrences(folded)
            .any(|found| found.is_whole_word() || letters > 5 || (letters > 3 && starts_word(found.at)))
    }

    pub fn is_spelt_out_in(&self, folded: &str) -> bool {
        folded.contains(&self.text)
    }

    fn is_minor(&self, index: &Index) -> bool {
        let says_nothing = if index.has_names { text::is_filler } else { text::is_stop_word };
        self.is_short && !self.text.contains(is_unspaced) || says_nothing(&self.text)
    }

    /// For FTS5: what every row with this term has.
    pub fn tokens(&self) -> Vec<String> {
        match &self.stem {
            Some(stem) => vec![format!("(({}) OR {})", self.grams().join(" AND "), word_token(WORD, stem))],
            None => self.grams(),
        }
    }

    fn grams(&self) -> Vec<String> {
        let letters: Vec<char> = self.text.chars().collect();
        let last = letters.len().saturating_sub(3);
        let starts = (0..last).step_by(last.div_ceil(MAX_GRAMS - 1).max(3)).chain([last]);
        starts.map(|at| gram_token(&letters[at..letters.len().min(at + 3)]).collect()).collect()
    }

    /// Tokens that a row has if it holds this term as whole words.
    pub fn word_tokens(&self, mark: char) -> Vec<String> {
        let tokens: Vec<_> =
            words(&self.text).take(MAX_GRAMS).map(|word| word_token(mark, &text::stem(word))).collect();
        if tokens.is_empty() { self.tokens() } else { tokens }
    }

    pub fn occurrences<'a>(&'a self, folded: &'a str) -> impl Iterator<Item = Occurrence> {
        let edge_at = move |at: usize| is_edge(folded[..at].chars().next_back(), folded[at..].chars().next());
        let has_stem = move |at: usize| {
            let word = || words(&folded[at..]).next().unwrap_or_default();
            self.stem.as_deref().is_some_and(|stem| edge_at(at) && text::stem(word()) == stem)
        };
        let literal = folded.match_indices(&self.text).filter_map(move |(at, _)| {
            let worth = match edge_at(at) {
                true if edge_at(at + self.text.len()) => 1.0,
                true if has_stem(at) => SAME_STEM,
                false if self.is_short => return None,
                _ if self.is_part => return None,
                _ => PART_OF_WORD,
            };
            Some(Occurrence { at, worth })
        });
        // Stemming rewrites no more than the last two letters that it keeps.
        let starts = self
            .stem
            .iter()
            .flat_map(|stem| folded.match_indices(&stem[..stem.len().saturating_sub(2).max(1)]));
        let inflected = starts.filter(move |(at, _)| !folded[*at..].starts_with(&self.text) && has_stem(*at));
        literal.chain(inflected.map(|(at, _)| Occurrence { at, worth: SAME_STEM }))
    }
}

pub struct Query {
    /// All of it, folded.
    whole: String,
    /// A row must have one of these.
    pub(super) terms: Vec<Term>,
    /// Short and filler words, and whole identifiers, which only improve a row's score.
    pub(super) minor: Vec<Term>,
}

/// Such as `deploy_command`, `shop.phone` or `deployCommand`. An address or a number is none.
fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_.".contains(&byte))
        && (text.contains(['_', '.']) || text::is_camel_case(text))
        && spaced(text).split(' ').any(|part| part.len() >= 3)
}

impl Query {
    pub fn new(index: &Index, typed: &str) -> Self {
        let typed = clip(typed, MAX_QUERY_CHARS);
        let is_wrapper = |c: char| WRAPPERS.contains(c);
        let (mut texts, mut identifiers) = (indexmap::IndexMap::new(), Vec::new());
        let plain: String = typed.nfkc().collect();
        for chunk in chunks(&plain) {
            let chunk = &chunk.replace(['‘', '’'], "'").replace(['“', '”'], "\"");
            let bare = chunk.trim_start_matches(is_wrapper).trim_end_matches(|c| is_wrapper(c) || c == '.');
            if !index.has_names && is_identifier(bare) {
                texts.extend(spaced(bare).split(' ').map(|part| (fold(part), true)));
                identifiers.push(Term::new(&fold(bare)));
            } else {
                texts.extend(
                    chunks(&fold(if bare.is_empty() { chunk } else { bare }))
                        .map(|text| (text.to_owned(), false)),
                );
            }
        }
        let (mut minor, mut terms): (Vec<_>, Vec<_>) = texts
            .into_iter()
            .map(|(text, is_part)| Term { is_part, ..Term::new(&text) })
            .partition(|term| term.is_minor(index));
        if terms.is_empty() {
            std::mem::swap(&mut terms, &mut minor);
        }
        terms.truncate(MAX_TERMS);
        minor.splice(..0, identifiers);
        minor.truncate(MAX_MINOR_TERMS);
        Self { whole: fold(typed.trim()), terms, minor }
    }

    /// Whether a row's fields have all of it, in one piece.
    pub(super) fn is_phrase_in(&self, fields: &[String]) -> bool {
        self.whole.chars().count() >= 3 && fields.iter().any(|field| field.contains(&self.whole))
    }

    pub(super) fn is_half(&self, found_terms: usize) -> bool {
        found_terms > 0 && 2 * found_terms >= self.terms.len()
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
