//! From text to the terms that are compared.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use rust_stemmers::{Algorithm, Stemmer};

/// English function words, which say nothing of what a tool does.
const STOP_WORDS: &str = "a about am an and any are as at be been being but by can could did do does doing \
    for from had has have he her here him his how i if in into is it its just let me my of on or our please \
    s she should so some such t than that the their them then there these they this those to us very was we \
    were what when where which while who whom whose why will with would you your";

/// Each line of the file is a group of words that can stand for one another.
const THESAURUS: &str = include_str!("thesaurus.txt");

static STOPS: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split_whitespace().collect());

static RELATED: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut related = HashMap::<String, Vec<String>>::new();
    for group in THESAURUS.lines().filter(|line| !line.starts_with('#')).map(terms) {
        for term in &group {
            related
                .entry(term.clone())
                .or_default()
                .extend(group.iter().filter(|other| *other != term).cloned());
        }
    }
    related
});

pub(super) fn related(term: &str) -> &'static [String] {
    RELATED.get(term).map_or(&[], Vec::as_slice)
}

/// Chinese and Japanese put no spaces between words, and Korean few.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// Lower-case stems. `getPDFPage` gives its three parts and itself; unspaced text gives each
/// pair of neighbouring characters.
pub(super) fn terms(text: &str) -> Vec<String> {
    let (stemmer, mut terms) = (Stemmer::create(Algorithm::English), Vec::new());
    let chars: Vec<char> = text.chars().collect();
    let kind = |c: &char| (c.is_alphanumeric(), is_unspaced(*c));
    for run in chars.chunk_by(|a, b| kind(a) == kind(b)).filter(|run| run[0].is_alphanumeric()) {
        if is_unspaced(run[0]) {
            terms.extend(run.windows(run.len().min(2)).map(String::from_iter));
            continue;
        }
        let mut words = camel_parts(run);
        words.extend((words.len() > 1).then_some(run));
        let words = words.into_iter().map(|word| String::from_iter(word).to_lowercase());
        terms.extend(
            words.filter(|word| !STOPS.contains(word.as_str())).map(|word| stemmer.stem(&word).into_owned()),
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
