//! From text to words, stems and the tokens of an index.
//!
//! SQLite's `ascii` tokenizer splits only at ASCII spaces and punctuation. Folded text has no
//! full-width forms, so those stand in for punctuation and mark the kinds of token. No token can
//! therefore be read as query syntax.

use std::{borrow::Cow, collections::HashSet, sync::LazyLock};

use rust_stemmers::{Algorithm, Stemmer};
use switchboard_process::text::clip;
use unicode_normalization::UnicodeNormalization;

/// Marks a whole word.
pub(super) const WORD: char = 'ｗ';
/// Marks a whole word of a title or key.
pub(super) const HEAD_WORD: char = 'ｈ';
const TAG: char = 'ｔ';
const MAX_WORD_CHARS: usize = 32;
const MAX_TAG_CHARS: usize = 200;
/// English words that say nothing of a subject.
const FILLER_WORDS: &str = "and are can did does for from has have how not our that the this was what when \
    where which who why with you";
/// These say nothing of what a tool does, though in other text some are names or codes.
const FUNCTION_WORDS: &str = "a about am an any as at be been being but by could do doing had he her here him \
    his i if in into is it its just let me my of on or please s she should so some such t than their them \
    then there these they those to us very we were while whom whose will would your";

static STOP_WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| FILLER_WORDS.split(' ').chain(FUNCTION_WORDS.split(' ')).collect());

/// `text` without letter case, accents or typographic variants.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    // Only Latin, Greek and Cyrillic accents go: the marks of other scripts make other letters.
    let plain = text.nfkd().flat_map(char::to_lowercase).filter(|c| !('\u{300}'..='\u{36f}').contains(c));
    for c in plain.nfc() {
        match c {
            'ß' => folded.push_str("ss"),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            '‘' | '’' => folded.push('\''),
            '“' | '”' => folded.push('"'),
            '‐'..='—' => folded.push('-'),
            _ => folded.push(c),
        }
    }
    folded
}

/// `text` with each run of white space or control characters as one space.
pub fn one_line(text: &str) -> String {
    chunks(text).collect::<Vec<_>>().join(" ")
}

pub(super) fn chunks(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|chunk| !chunk.is_empty())
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty())
}

/// Thai, Lao, Myanmar, Khmer, Chinese, Japanese and Korean, where a word may start at any letter.
pub(super) fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}')
        || matches!(c, '\u{2e80}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}')
}

pub(super) fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() && !is_unspaced(c)
}

/// Whether the place between two characters is not inside a word.
pub(super) fn is_edge(before: Option<char>, after: Option<char>) -> bool {
    !(before.is_some_and(is_in_word) && after.is_some_and(is_in_word))
}

pub(super) fn stem(word: &str) -> Cow<'_, str> {
    Stemmer::create(Algorithm::English).stem(word)
}

pub(super) fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.contains(word)
}

/// An identifier as words: `getPDFPage` and `shop.phone_number` have three each.
pub fn spaced(identifier: &str) -> String {
    let chars: Vec<char> = identifier.chars().collect();
    let runs = chars.split(|c| !c.is_alphanumeric()).filter(|run| !run.is_empty());
    runs.flat_map(camel_parts).map(String::from_iter).collect::<Vec<_>>().join(" ")
}

pub(super) fn is_camel_case(word: &str) -> bool {
    word.as_bytes().windows(2).any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
}

/// A row's field as it is searched: folded, and followed by the parts of its words in camel case.
pub(super) fn searched(field: &str) -> String {
    let parts = words(field).filter(|word| word.len() <= MAX_WORD_CHARS && is_camel_case(word));
    parts.fold(fold(field), |text, word| text + " " + &fold(&spaced(word)))
}

pub(super) fn is_filler(word: &str) -> bool {
    FILLER_WORDS.split(' ').any(|filler| filler == word)
}

/// The stems of a short text such as a tool's description. `getPDFPage` gives its three parts and
/// itself; unspaced text gives each pair of neighbouring characters.
pub(super) fn terms(text: &str) -> Vec<String> {
    let (chars, mut terms) = (text.nfc().collect::<Vec<char>>(), Vec::new());
    let kind = |c: &char| (c.is_alphanumeric(), is_unspaced(*c));
    for run in chars.chunk_by(|a, b| kind(a) == kind(b)).filter(|run| run[0].is_alphanumeric()) {
        if is_unspaced(run[0]) {
            terms.extend(run.windows(run.len().min(2)).map(String::from_iter));
            continue;
        }
        let mut words = camel_parts(run);
        words.extend((words.len() > 1).then_some(run));
        let words = words.into_iter().map(|word| fold(&String::from_iter(word)));
        terms.extend(
            words.filter(|word| !STOP_WORDS.contains(word.as_str())).map(|word| stem(&word).into_owned()),
        );
    }
    terms
}

fn camel_parts(run: &[char]) -> Vec<&[char]> {
    let begins_a_part = |at: &usize| {
        // The s of `URLs` begins nothing.
        let word_follows = run.get(at + 1).is_some_and(|next| next.is_lowercase()) && at + 2 < run.len();
        run[*at].is_uppercase() && (run[at - 1].is_lowercase() || word_follows)
    };
    let bounds: Vec<usize> =
        [0].into_iter().chain((1..run.len()).filter(begins_a_part)).chain([run.len()]).collect();
    bounds.windows(2).map(|pair| &run[pair[0]..pair[1]]).collect()
}

pub(super) fn word_token(mark: char, word: &str) -> String {
    format!("{mark}{}", clip(word, MAX_WORD_CHARS))
}

pub(super) fn tag_token(tag: &str) -> String {
    format!("{TAG}{}", hex::encode(clip(tag, MAX_TAG_CHARS)))
}

pub(super) fn gram_token(gram: &[char]) -> impl Iterator<Item = char> {
    let full_width = |c: char| char::from_u32(c as u32 + 0xfee0).filter(|_| c.is_ascii_punctuation());
    gram.iter().map(move |&c| full_width(c).unwrap_or(c))
}

/// Adds every three letters of `folded`, and the one and two with which each word starts.
pub(super) fn push_grams(folded: &str, tokens: &mut String) {
    for chunk in chunks(folded) {
        let letters: Vec<char> = chunk.chars().collect();
        for at in 0..letters.len() {
            let starts_word = is_edge(letters[..at].last().copied(), Some(letters[at]));
            let lengths = if starts_word { 1..=3 } else { 3..=3 };
            for gram in lengths.filter_map(|length| letters.get(at..at + length)) {
                tokens.extend(gram_token(gram).chain([' ']));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_sentences_meet_in_the_same_terms() {
        assert_eq!(terms("getPDFPages"), ["get", "pdf", "page", "getpdfpag"]);
        assert_eq!(terms("list_the-URLs.now"), terms("Listing URL, now"));
        assert_eq!(terms("查天气API 的"), ["查天", "天气", "api", "的"]);
        assert!(terms("  -- the ").is_empty());
    }
}
