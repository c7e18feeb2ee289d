//! The names under which tools are listed: short enough for every client, and distinct even after
//! a client has replaced the characters that it dislikes.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

/// Cursor allows 60 for server and tool together, Gemini CLI 63 with its prefix. Under the server
/// name `switchboard`, both leave 47.
const MAX_LISTED: usize = 47;
const HASH_DIGITS: usize = 8;
/// How much of the connector's name a made-up name keeps, if the tool's needs the rest.
const SHORT_CONNECTOR: usize = 12;

fn folded(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

pub fn fits_but_for_dots(name: &str) -> bool {
    name.len() <= MAX_LISTED && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

/// Claude's apps refuse a whole list over a dot.
fn is_listable(name: &str) -> bool {
    fits_but_for_dots(name) && !name.contains('.')
}

/// A quick test that spares ordinary names the search among made-up ones.
pub fn may_be_made_up(name: &str) -> bool {
    name.rsplit_once('_')
        .is_some_and(|(_, end)| end.len() == HASH_DIGITS && end.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// The listed name of each tool, with its connector's name in front if `combined`. A dot becomes `_`.
/// A name that will still not do is replaced by one that depends only on the connector's and the tool's.
pub(super) fn listed(connector: &str, tools: &[&str], combined: bool) -> Vec<String> {
    let mut sharing = HashMap::<String, usize>::new();
    tools.iter().for_each(|tool| *sharing.entry(folded(tool)).or_default() += 1);
    let name = |tool: &&str| {
        let undotted = tool.replace('.', "_");
        let plain = if combined { format!("{connector}__{undotted}") } else { undotted };
        let fold = folded(tool);
        let distinct = fold == *tool || sharing[&fold] == 1;
        // `a_` with `x` would read as `a` with `_x`, and a connector `a.b` must not read as `a_b`.
        if is_listable(&plain) && distinct && !(combined && connector.ends_with('_')) {
            return plain;
        }
        let room = MAX_LISTED - HASH_DIGITS - 1;
        let mut stem = String::new();
        if combined {
            stem = folded(connector);
            stem.truncate(room.saturating_sub(fold.len() + 2).max(SHORT_CONNECTOR));
            stem.push_str("__");
        }
        stem.push_str(&fold);
        stem.truncate(room);
        format!("{stem}_{}", &hex::encode(Sha256::digest(format!("{connector}\0{tool}")))[..HASH_DIGITS])
    };
    tools.iter().map(name).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn ordinary_names_are_kept() {
        assert_eq!(
            listed("agents", &["agents.list", "get-sum"], true),
            ["agents__agents_list", "agents__get-sum"]
        );
        assert_eq!(listed("c", &["a.b", "a_b"], false)[1], "a_b");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn listed_names_fit_every_client_and_stay_distinct(
            connector in "[a-z_.-]{1,40}",
            tools in prop::collection::hash_set("[ab_. 天-]{1,3}|[ab]{40,60}", 1..30),
            combined: bool,
        ) {
            let tools: Vec<&str> = tools.iter().map(String::as_str).collect();
            let names = listed(&connector, &tools, combined);
            prop_assert!(names.iter().all(|name| is_listable(name)));
            prop_assert_eq!(names.iter().map(|name| folded(name)).collect::<HashSet<_>>().len(), tools.len());
            for (name, tool) in names.iter().zip(&tools) {
                prop_assert!(may_be_made_up(name) || name.ends_with(&tool.replace('.', "_")));
            }
        }
    }
}
