//! `lookup`: a directory of people, channels, customers and guides, a line each.

mod command;
mod entry;
mod formats;

mod refresh;
mod slack;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use entry::Entry;
use schemars::JsonSchema;
use serde::Deserialize;
use switchboard_config::directory::KINDS;
use switchboard_model::Error;
use switchboard_process::text::clip;
use switchboard_search::{
    Filter, Hit, Query, Searchable, fold,
    meaning::{Probe, Purpose},
    one_line, search,
};
use switchboard_store::rusqlite::{self, Connection, params};

use crate::{
    Context, StartError,
    builtin::{BuiltIn, Effect, Reply, ToolCall, tool},
    loose::{Text, filled, limit},
    refresh::{Refresher, keep_fresh},
    search::with_caveat,
};

/// The most that a source's file or output may hold.
const MAX_SOURCE_MIB: u64 = 128;

pub struct Lookup {
    refresher: Refresher,
}

impl Lookup {
    pub async fn start(context: Context) -> Result<Arc<Self>, StartError> {
        let lookup = Arc::new(Self { refresher: Refresher::new(context) });
        keep_fresh(&lookup);
        Ok(lookup)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// A name, email address, id or number, or part of one; or what it is for.
    q: Option<Text>,
    /// Only entries of this kind. Without q, the most important of them.
    #[schemars(extend("enum" = KINDS))]
    kind: Option<Text>,
    /// Default 5, at most 20.
    limit: Option<f64>,
}

impl BuiltIn for Lookup {
    const NAME: &'static str = "lookup";
    const INSTRUCTIONS: &'static str = "The team's directory. Use it for an id, address or how-to before you \
                                        list users, channels or records through another connector.";

    fn error_text(error: &Error) -> String {
        crate::builtin::plain_error_text(error)
    }

    fn tools() -> Vec<rmcp::model::Tool> {
        let description = "Find a person, channel, customer, vendor, product or guide, with its id, in one line. \
                           Far cheaper than listing them through another connector.";
        vec![tool::<Arguments>("lookup", description, Effect::Reads)]
    }

    async fn call(&self, call: ToolCall) -> Result<Reply, Error> {
        let Arguments { q, kind, limit: asked } = call.parse()?;
        let (q, kind) = (filled(q), filled(kind).map(|kind| kind.to_lowercase()));
        let text = match &kind {
            Some(kind) if !KINDS.contains(&kind.as_str()) => {
                format!("Unknown kind {:?}. The kinds are {}.", clip(kind, 40), KINDS.join(", "))
            }
            None if q.is_none() => format!("Give q, or a kind to list: {}.", KINDS.join(", ")),
            _ => {
                let most = limit(asked, 5, 20);
                self.answer(q, kind, most).await?
            }
        };
        Ok(Reply::Text(text))
    }
}

/// Not an id, an address or a name, whose nearest neighbour is somebody else.
fn is_description(q: &str) -> bool {
    let has_small_word = q.split_whitespace().any(|word| !word.starts_with(char::is_uppercase));
    has_small_word && !q.contains(|c: char| c.is_ascii_digit() || c == '@')
}

impl Lookup {
    /// A name or an id is found by its letters. Only what no entry spells out is looked for by meaning.
    async fn answer(&self, q: Option<String>, kind: Option<String>, most: usize) -> Result<String, Error> {
        let context = &self.refresher.context;
        let look = async |probe: Option<Probe>| {
            let (q, kind) = (q.clone(), kind.clone());
            context
                .store()
                .read(move |db| {
                    Ok::<_, Error>(answer(db, q.as_deref(), kind.as_deref(), most, probe.as_ref())?)
                })
                .await
        };
        let (text, is_spelt_out) = look(None).await?;
        let Some(q) = q.as_deref().filter(|q| !is_spelt_out && is_description(q)) else { return Ok(text) };
        Ok(match context.meaning().probe(q, Purpose::Search).await {
            Some(probe) => look(Some(probe)).await?.0,
            None => with_caveat(text, context.meaning().caveat(false)),
        })
    }
}

/// Also says whether some entry has all of `q`.
fn answer(
    db: &Connection,
    q: Option<&str>,
    kind: Option<&str>,
    most: usize,
    probe: Option<&Probe>,
) -> rusqlite::Result<(String, bool)> {
    let (found, is_spelt_out) = match q {
        Some(q) => find(db, q, kind, most, probe)?,
        None => (
            Entry::select(db, "WHERE kind = ? ORDER BY weight DESC, title LIMIT ?", params![kind, most + 1])?,
            true,
        ),
    };
    if found.is_empty() {
        let text = match Entry::select(db, "LIMIT 1", [])?.is_empty() {
            true => {
                "The directory is not built yet. The operator lists its sources in directory.yaml.".to_owned()
            }
            false => format!(
                "No match for \"{}\". Try fewer letters, or no kind.",
                clip(q.or(kind).unwrap_or(""), 200)
            ),
        };
        return Ok((text, false));
    }
    let lines =
        found.iter().take(most).map(|(_, entry)| format!("{}: {}", entry.kind, one_line(&entry.line)));
    let more =
        (found.len() > most).then(|| "(more matches: narrow q, give a kind or raise limit)".to_owned());
    let guess = probe.map(|_| "(no entry has all of q: these are near it in words or meaning)".to_owned());
    Ok((lines.chain(more).chain(guess).collect::<Vec<_>>().join("\n"), is_spelt_out))
}

/// Entries whose ref or title is `q`, then those with every term, then those with any. More than `most` means
/// that there are more.
fn find(
    db: &Connection,
    q: &str,
    kind: Option<&str>,
    most: usize,
    probe: Option<&Probe>,
) -> rusqlite::Result<(Vec<(i64, Entry)>, bool)> {
    let by_ref = "WHERE folded_ref = ?1 AND (?2 IS NULL OR kind = ?2) ORDER BY weight DESC LIMIT ?3";
    let mut found = Entry::select(db, by_ref, params![fold(&one_line(q)), kind, most + 1])?;
    let (query, mut filter) = (Query::new(&Entry::INDEX, q), Filter::default());
    kind.iter().for_each(|kind| filter.require(kind));
    let mut hits = search::<Entry>(db, &query, &filter, probe)?.without_strangers().hits;
    hits.retain(|hit| found.iter().all(|(id, _)| *id != hit.id));
    // A word or two may be a name in small letters.
    let may_be_name = q.split_whitespace().count() < 3;
    hits.retain(|hit| {
        hit.score > 0.0
            || hit.has_every_term
            || !(may_be_name && ["person", "customer"].contains(&&*hit.row.kind))
    });

    // A letter or two says little, so then the weight counts for more than the match.
    let trust = if query.is_short() { 0.25 } else { 1.0 };
    let worth =
        |hit: &Hit<Entry>| if probe.is_some() { hit.relevance } else { hit.score * trust + hit.row.weight };
    hits.sort_by(|a, b| b.has_every_term.cmp(&a.has_every_term).then(worth(b).total_cmp(&worth(a))));
    let title = fold(&one_line(q));
    hits.sort_by_cached_key(|hit| fold(&hit.row.title) != title);
    let full_matches = hits.iter().filter(|hit| hit.has_every_term).count();
    let is_spelt_out = found.len() + full_matches > 0;
    if found.len() + full_matches >= most {
        hits.truncate(full_matches);
    }
    found.extend(hits.into_iter().take(most + 1).map(|hit| (hit.id, hit.row)));
    Ok((found, is_spelt_out))
}
