//! Initials in a query, such as `PR`, spelt out from the names that are searched.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::text::{is_stop_word, spaced};

/// `query`, with the words that its initials stand for after each. A name's first word is its verb, so
/// `create_pull_request` offers only `pull request`. Initials in small letters need two names to agree.
pub fn spelt_out<'a>(query: &str, names: impl Iterator<Item = &'a str>) -> String {
    let letters = |word: &str| {
        let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
        let is_capital = |word: &str| word.chars().all(|c| c.is_ascii_uppercase());
        let word = word.strip_suffix('s').filter(|word| is_capital(word)).unwrap_or(word);
        let small = word.to_ascii_lowercase();
        ((2..=3).contains(&word.len()) && !is_stop_word(&small)).then(|| (small, is_capital(word)))
    };
    let asked: HashSet<String> = query.split(' ').filter_map(|word| Some(letters(word)?.0)).collect();
    // For initials: how often each phrase has them, or `None` if they are a word themselves.
    let mut found = IndexMap::<String, Option<IndexMap<String, usize>>>::new();
    for name in names.take_while(|_| !asked.is_empty()).map(|name| spaced(name).to_lowercase()) {
        let words: Vec<&str> = name.split(' ').collect();
        found.extend(words.iter().filter(|word| asked.contains(**word)).map(|word| (word.to_string(), None)));
        for phrase in words[1..].windows(2).chain(words[1..].windows(3)) {
            let initials: String = phrase.iter().filter_map(|word| word.chars().next()).collect();
            if asked.contains(&initials)
                && !phrase.iter().any(|word| is_stop_word(word))
                && let Some(phrases) = found.entry(initials).or_insert_with(|| Some(IndexMap::new()))
            {
                *phrases.entry(phrase.join(" ")).or_default() += 1;
            }
        }
    }
    let with_phrase = |word: &str| {
        let (initials, is_capital) = letters(word)?;
        let (phrase, count) = found.get(&initials)?.as_ref()?.iter().max_by_key(|(_, count)| **count)?;
        (is_capital || *count > 1).then(|| format!("{word} {phrase}"))
    };
    let words = query.split(' ').map(|word| with_phrase(word).unwrap_or_else(|| word.to_owned()));
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_initials_that_are_no_word_are_spelt_out() {
        let names = [
            "create_pull_request",
            "mergePullRequest",
            "send_direct_message",
            "get_db",
            "drop_data_base",
            "",
        ];
        for (query, expected) in [
            ("open a PR", "open a PR pull request"),
            ("my PRs, or a pr", "my PRs, pull request or a pr pull request"),
            ("a DM, or a dm", "a DM, direct message or a dm"),
            ("the DB of CP é", "the DB of CP é"),
        ] {
            assert_eq!(spelt_out(query, names.into_iter()), expected);
        }
    }
}
