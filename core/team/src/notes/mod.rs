//! `notes`: a searchable copy of the Markdown notes that agents keep on each machine.

mod note;

mod refresh;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use note::Note;
use note::{MAX_NAME_CHARS, TYPES};
use schemars::JsonSchema;
use serde::Deserialize;
use switchboard_model::Error;
use switchboard_process::text::clip;
use switchboard_search::{
    Filter, Query, Searchable,
    meaning::{Probe, Purpose},
    search,
};
use switchboard_store::rusqlite::{Connection, Result};

use crate::{
    Context, StartError,
    builtin::{BuiltIn, Effect, Reply, ToolCall, tool},
    loose::{Text, filled, limit},
    refresh::{Refresher, keep_fresh},
    search::with_caveat,
};

const EXCERPT_CHARS: usize = 220;
const PAGE_CHARS: usize = 6000;
const SUGGESTIONS: usize = 3;
/// Names this far from a mistyped one, in either direction of the alphabet, are compared with it.
const NEIGHBOURS: usize = 250;
const NOT_BUILT: &str = "The notes index is not built yet. The operator puts notes in the notes folder.";

pub struct Notes {
    refresher: Refresher,
}

impl Notes {
    pub async fn start(context: Context) -> Result<Arc<Self>, StartError> {
        let notes = Arc::new(Self { refresher: Refresher::new(context) });
        keep_fresh(&notes);
        Ok(notes)
    }
}

#[derive(Deserialize, JsonSchema)]
struct SearchNotes {
    /// A question, or words to look for.
    #[schemars(required)]
    q: Option<Text>,
    /// Default 5, at most 10.
    limit: Option<f64>,
    #[schemars(extend("enum" = TYPES))]
    r#type: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadNote {
    /// As search_notes gave it.
    #[schemars(required)]
    name: Option<Text>,
    /// How many characters to skip, to read on in a long note.
    offset: Option<f64>,
}

impl BuiltIn for Notes {
    const NAME: &'static str = "notes";
    const INSTRUCTIONS: &'static str = "Notes that agents keep on the team's machines, about its people, \
                                        projects and past feedback. Search them for background before you ask.";

    fn error_text(error: &Error) -> String {
        crate::builtin::plain_error_text(error)
    }

    fn tools() -> Vec<rmcp::model::Tool> {
        let search =
            "Search the notes that agents keep on the team's machines: preferences, projects, past feedback.";
        vec![
            tool::<SearchNotes>("search_notes", search, Effect::Reads),
            tool::<ReadNote>("read_note", "Read a note that search_notes found.", Effect::Reads),
        ]
    }

    async fn call(&self, call: ToolCall) -> Result<Reply, Error> {
        let (store, meaning) = (self.refresher.context.store(), self.refresher.context.meaning());
        let q = call.arguments.get("q").and_then(|q| q.as_str()).filter(|_| call.tool == "search_notes");
        let probe = match q {
            Some(q) => meaning.probe(q, Purpose::Search).await,
            None => None,
        };
        let caveat = meaning.caveat(probe.is_some() || q.is_none());
        let answer = store.read(move |db| match call.tool.as_str() {
            "search_notes" => Ok::<_, Error>(search_notes(db, call.parse()?, probe.as_ref())?),
            _ => Ok(read_note(db, call.parse()?)?),
        });
        Ok(Reply::Text(with_caveat(answer.await?, caveat)))
    }
}

fn is_built(db: &Connection) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM notes")?.exists([])
}

/// The best first. By words alone, those with every term, or else those with any.
fn ranked(db: &Connection, query: &Query, filter: &Filter, probe: Option<&Probe>) -> Result<Vec<Note>> {
    let mut hits = search::<Note>(db, query, filter, probe)?.without_strangers().hits;
    if probe.is_none() && hits.iter().any(|hit| hit.has_every_term) {
        hits.retain(|hit| hit.has_every_term);
    }

    Ok(hits.into_iter().map(|hit| hit.row).collect())
}

fn search_notes(db: &Connection, arguments: SearchNotes, probe: Option<&Probe>) -> Result<String> {
    let Some(q) = filled(arguments.q) else { return Ok("Give q: the words to look for.".to_owned()) };
    let mut filter = Filter::default();
    match filled(arguments.r#type).map(|kind| kind.to_lowercase()) {
        Some(kind) if TYPES.contains(&kind.as_str()) => filter.require(&kind),
        Some(kind) => {
            return Ok(format!("Unknown type {:?}. The types are {}.", clip(&kind, 40), TYPES.join(", ")));
        }
        None => {}
    }
    let query = Query::new(&Note::INDEX, &q);
    let hit = |note: &Note| {
        let (Note { name, kind, description, .. }, excerpt) =
            (note, query.excerpt(&note.body, EXCERPT_CHARS));
        format!("{name} ({kind}, updated {}): {description}\n  …{excerpt}…", note.updated())
    };
    let (mut found, most) = (ranked(db, &query, &filter, probe)?, limit(arguments.limit, 5, 10));
    found.sort_by_key(|note| !note.name.eq_ignore_ascii_case(&q));
    let more = (found.len() > most).then(|| "(more matches: narrow q or raise limit)".to_owned());
    let hits: Vec<_> = found.iter().take(most).map(hit).chain(more).collect();
    Ok(match hits.is_empty() {
        true if is_built(db)? => format!("No notes match \"{}\". Try other words.", clip(&q, 200)),
        true => NOT_BUILT.to_owned(),
        false => hits.join("\n"),
    })
}

fn read_note(db: &Connection, arguments: ReadNote) -> Result<String> {
    let Some(name) = filled(arguments.name) else { return Ok("Give the name of a note.".to_owned()) };
    let Some(note) = Note::named(db, &name)? else {
        let name = clip(&name, MAX_NAME_CHARS);
        return Ok(match is_built(db)? {
            true => format!("No note named \"{name}\". Closest: {}", closest(db, name)?.join(", ")),
            false => NOT_BUILT.to_owned(),
        });
    };
    let offset = arguments.offset.unwrap_or(0.0) as usize;
    let rest = &note.body[clip(&note.body, offset).len()..];
    let page = clip(rest, PAGE_CHARS);
    let cut = (page.len() < rest.len())
        .then(|| format!("\n[truncated: read on with offset {}]", offset + PAGE_CHARS));
    let Note { name, kind, host, description, .. } = &note;
    let heading = format!("{name} ({kind}, host {host}, updated {}): {description}", note.updated());
    let mut namesakes =
        db.prepare_cached("SELECT name FROM notes WHERE name BETWEEN ?1 || '@' AND ?1 || 'A' LIMIT 50")?;
    let namesakes: Vec<String> = namesakes.query_map([name], |row| row.get(0))?.collect::<Result<_>>()?;
    let also = if namesakes.is_empty() {
        String::new()
    } else {
        format!("\nOthers of this name: {}", namesakes.join(", "))
    };
    Ok(format!("{heading}{also}\n\n{page}{}", cut.unwrap_or_default()))
}

fn closest(db: &Connection, name: &str) -> Result<Vec<String>> {
    let mut neighbours = db.prepare_cached(&format!(
        "SELECT * FROM (SELECT name FROM notes WHERE name < ?1 ORDER BY name DESC LIMIT {NEIGHBOURS})
         UNION ALL SELECT * FROM (SELECT name FROM notes WHERE name >= ?1 ORDER BY name LIMIT {NEIGHBOURS})"
    ))?;
    let mut names: indexmap::IndexSet<String> =
        neighbours.query_map([name], |row| row.get(0))?.collect::<Result<_>>()?;
    let by_words =
        ranked(db, &Query::new(&Note::INDEX, &name.replace(['-', '_'], " ")), &Filter::default(), None)?;
    names.extend(by_words.into_iter().take(SUGGESTIONS).map(|note| note.name));
    let wanted = name.to_lowercase();
    let unlikeness =
        |other: &String| ((1.0 - strsim::sorensen_dice(&wanted, &other.to_lowercase())) * 1e6) as u32;
    names.sort_by_cached_key(unlikeness);
    Ok(names.into_iter().take(SUGGESTIONS).collect())
}
