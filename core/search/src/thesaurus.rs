//! Words that can stand for one another.

use std::{collections::HashMap, sync::LazyLock};

use crate::text::terms;

/// Each line of the file is one group.
const THESAURUS: &str = include_str!("thesaurus.txt");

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
