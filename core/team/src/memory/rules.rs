//! House rules, for the check-in.

use serde_json::Value;
use switchboard_model::identity::Agent;
use switchboard_process::text::clip;
use switchboard_search::one_line;
use switchboard_store::rusqlite::{self, Connection, params};

use super::{
    access::{READABLE, Reader},
    entry::Entry,
};
use crate::scope::Scope;

/// More than fit in one check-in. The rest are found once these have been told.
const UNTOLD_RULES: usize = 400;
const BODY_CHARS: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub id: String,
    /// Grows with every change.
    pub version: i64,
    pub text: String,
    /// Who last wrote its words.
    pub author: String,
    pub is_verified: bool,
}

/// The rules in force for `agent`: all of those in `told`, and then the others, verified and newest
/// first. A restricted rule gives its title only, since reading its body takes a logged reason.
pub(crate) fn house_rules<'a>(
    db: &Connection,
    agent: &Agent,
    scope: Scope,
    told: impl IntoIterator<Item = &'a String>,
) -> rusqlite::Result<Vec<Rule>> {
    let (reader, told) = (Reader::of(agent, scope), Value::from_iter(told.into_iter().cloned()));
    let in_force = format!("WHERE kind = 'rule' AND retired = 0 AND {READABLE}");
    let mut rules = Vec::new();
    for clauses in [
        format!("{in_force} AND ref IN (SELECT value FROM json_each(?4))"),
        format!(
            "INDEXED BY memory_rules {in_force} AND ref NOT IN (SELECT value FROM json_each(?4))
             ORDER BY verified DESC, id DESC LIMIT {UNTOLD_RULES}"
        ),
    ] {
        let found = Entry::select(
            db,
            &clauses,
            params![reader.clearance(), reader.needle(), reader.projects(), told],
        )?;
        rules.extend(found.into_iter().map(rule));
    }
    Ok(rules)
}

fn rule(entry: Entry) -> Rule {
    let (flagged, title) = (if entry.flag.is_some() { "[flagged] " } else { "" }, &entry.title);
    let text = match clip(&entry.body, BODY_CHARS) {
        _ if entry.is_gated() => format!("{flagged}{title} (use memory's get_note with a reason)"),
        start if start.len() < entry.body.len() => {
            format!("{flagged}{title}: {start}… (memory's get_note has the rest)")
        }
        whole => format!("{flagged}{title}: {whole}"),
    };
    Rule {
        id: entry.reference,
        version: entry.version,
        text: one_line(&text),
        author: entry.updated_by,
        is_verified: entry.is_verified,
    }
}
