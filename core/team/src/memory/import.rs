//! `sb memory import`.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use switchboard_model::Error;
use switchboard_process::text::misspelt;
use switchboard_proto::{
    json::off_thread_if_heavy,
    v1::{AddNoteRequest, EditNoteRequest, ImportMemoryResponse, SetFactRequest},
};
use switchboard_store::{Store, rusqlite::params};

use super::{
    edit,
    entry::Entry,
    ledger::Ledger,
    similar::{normal_title, title_key},
    write::{Author, free_note_id},
};
use crate::{
    files::without_comments,
    loose::{Text, filled},
};

/// One transaction holds this many, so that agents' writes never wait long for an import.
const ENTRIES_PER_WRITE: usize = 500;
const WHY: &str = "sb memory import";

#[derive(Deserialize)]
#[serde(expecting = r#"an object with "facts" and "notes""#)]
struct File {
    facts: Option<Vec<Fact>>,
    notes: Option<Vec<Note>>,
}

#[derive(Deserialize)]
struct Fact {
    key: Text,
    /// As it is written, since 1.10 is not 1.1 to a reader.
    value: Box<RawValue>,
    label: Option<Text>,
    sensitivity: Option<Text>,
    note: Option<Text>,
    source: Option<Text>,
    verified: Option<Text>,
}

#[derive(Deserialize)]
struct Note {
    id: Option<Text>,
    kind: Text,
    title: Text,
    body: Text,
    topics: Option<Text>,
    applies_to: Option<Text>,
    sensitivity: Option<Text>,
    status: Option<Text>,
    project: Option<Text>,
    verified: Option<Text>,
}

enum Content {
    Fact(SetFactRequest),
    Note { id: Option<String>, note: AddNoteRequest },
}

/// An export says what was unverified or retired, and importing it must not undo that.
struct Item {
    content: Content,
    is_verified: bool,
    is_retired: bool,
}

/// Checks the whole file before it stores any of it.
pub async fn import(store: &Store, who: Author, json: String) -> Result<ImportMemoryResponse, Error> {
    let checker = who.clone();
    let mut items =
        off_thread_if_heavy(json.len(), move || read(&checker, &json)).await?.into_iter().peekable();
    let (mut counts, mut taken) = (ImportMemoryResponse::default(), HashSet::new());
    while items.peek().is_some() {
        let (batch, who): (Vec<_>, _) = (items.by_ref().take(ENTRIES_PER_WRITE).collect(), who.clone());
        let stored = edit(store, move |ledger| {
            batch.into_iter().try_for_each(|item| item.store(ledger, &who, &mut taken, &mut counts))?;
            Ok((counts, taken))
        });
        (counts, taken) = stored.await?;
    }
    Ok(counts)
}

fn read(who: &Author, json: &str) -> Result<Vec<Item>, Error> {
    let json = &*without_comments(json.trim_start_matches('\u{feff}'));
    if json.trim().is_empty() {
        return Err(error!(InvalidArguments, r#"it is empty. Expected an object with "facts" or "notes""#));
    }
    check_spelling(&json.parse().unwrap_or_default())?;
    let mut reader = serde_json::Deserializer::from_str(json);
    let file: File =
        serde_path_to_error::deserialize(&mut reader).map_err(|error| error!(InvalidArguments, "{error}"))?;
    reader.end().map_err(|error| error!(InvalidArguments, "{error}"))?;
    if file.facts.is_none() && file.notes.is_none() {
        return Err(error!(InvalidArguments, r#"expected an object with "facts" or "notes""#));
    }
    let is_verified =
        |written| filled(written).is_none_or(|text| !matches!(&*text.to_lowercase(), "0" | "false" | "no"));
    let (mut items, mut keys) = (Vec::new(), HashMap::new());
    for (index, fact) in file.facts.into_iter().flatten().enumerate() {
        let value = match fact.value.get() {
            number if number.starts_with(|c: char| c.is_ascii_digit() || c == '-') => number.to_owned(),
            other => {
                serde_json::from_str::<Text>(other)
                    .map_err(|_| error!(InvalidArguments, "facts[{index}].value: expected text"))?
                    .0
            }
        };
        let request = SetFactRequest {
            key: fact.key.0,
            value,
            label: filled(fact.label),
            sensitivity: filled(fact.sensitivity),
            note: filled(fact.note),
            source: filled(fact.source),
            why: Some(WHY.to_owned()),
            version: None,
        };
        let key =
            who.check_fact(&request).map_err(|why| error!(InvalidArguments, "facts[{index}]: {why}"))?;
        if let Some((first, value)) = keys.insert(key, (index, request.value.clone()))
            && value != request.value
        {
            return Err(error!(
                InvalidArguments,
                "facts[{index}]: facts[{first}] has the same key and another value. Keep one of them."
            ));
        }
        items.push(Item {
            content: Content::Fact(request),
            is_verified: is_verified(fact.verified),
            is_retired: false,
        });
    }
    for (index, note) in file.notes.into_iter().flatten().enumerate() {
        let request = AddNoteRequest {
            kind: note.kind.0.to_lowercase(),
            title: note.title.0,
            body: note.body.0,
            topics: filled(note.topics),
            applies_to: filled(note.applies_to),
            sensitivity: filled(note.sensitivity),
            project: filled(note.project),
            ..AddNoteRequest::default()
        };
        who.check_note(&request).map_err(|why| error!(InvalidArguments, "notes[{index}]: {why}"))?;
        let is_id = |id: &String| {
            id.strip_prefix("n_").is_some_and(|rest| rest.len() == 6 && hex::decode(rest).is_ok())
        };
        items.push(Item {
            content: Content::Note {
                id: filled(note.id).filter(is_id).map(|id| id.to_lowercase()),
                note: request,
            },
            is_verified: is_verified(note.verified),
            is_retired: filled(note.status).is_some_and(|status| status.eq_ignore_ascii_case("retired")),
        });
    }
    Ok(items)
}

/// An export has many more keys than are read. But a misspelt `sensitivity` would expose its value.
fn check_spelling(file: &Value) -> Result<(), Error> {
    let check = |place: &str, object: &Value, known: &[&str]| {
        let mut keys = object.as_object().into_iter().flat_map(|members| members.keys());
        let mistake = keys.find_map(|key| Some((key, misspelt(key, known)?)));
        mistake.map_or(Ok(()), |(key, known)| {
            Err(error!(InvalidArguments, "{place}{key:?} is not a key. Did you mean {known:?}?"))
        })
    };
    check("", file, &["facts", "notes"])?;
    let optional = [
        "id",
        "label",
        "note",
        "source",
        "topics",
        "sensitivity",
        "applies_to",
        "status",
        "verified",
        "project",
    ];
    for list in ["facts", "notes"] {
        for (index, entry) in file[list].as_array().into_iter().flatten().enumerate() {
            check(&format!("{list}[{index}]: "), entry, &optional)?;
        }
    }
    Ok(())
}

impl Item {
    fn store(
        self,
        ledger: &mut Ledger,
        who: &Author,
        taken: &mut HashSet<String>,
        counts: &mut ImportMemoryResponse,
    ) -> Result<(), Error> {
        let (stored, [added, updated, unchanged]) = match self.content {
            Content::Fact(fact) => (
                store_fact(ledger, who, fact)?,
                [&mut counts.facts_added, &mut counts.facts_updated, &mut counts.facts_unchanged],
            ),
            Content::Note { id, note } => (
                store_note(ledger, who, id, note, self.is_retired, taken)?,
                [&mut counts.notes_added, &mut counts.notes_updated, &mut counts.notes_unchanged],
            ),
        };
        *stored.as_ref().map_or(unchanged, |entry| if entry.version == 1 { added } else { updated }) += 1;
        if let Some(entry) = stored.filter(|_| self.is_retired || !self.is_verified) {
            ledger.remove(&entry)?;
            ledger.add(Entry { is_verified: self.is_verified, is_retired: self.is_retired, ..entry })?;
        }
        Ok(())
    }
}

/// Whether each field that the file gives is as stored.
fn is_as_stored(entry: &Entry, fields: &[(&str, Option<&String>)]) -> bool {
    let stored = entry.snapshot();
    fields
        .iter()
        .all(|(name, given)| given.is_none_or(|given| stored[name].as_str().map(str::trim) == Some(given)))
}

/// `None` if there was nothing to change.
fn store_fact(ledger: &mut Ledger, who: &Author, fact: SetFactRequest) -> Result<Option<Entry>, Error> {
    let given = [
        ("value", Some(&fact.value)),
        ("label", fact.label.as_ref()),
        ("sensitivity", fact.sensitivity.as_ref()),
        ("note", fact.note.as_ref()),
        ("source", fact.source.as_ref()),
    ];
    match Entry::find(ledger.db, &fact.key)? {
        Some(old) if is_as_stored(&old, &given) => Ok(None),
        _ => who.set_fact(ledger, fact).map(Some),
    }
}

/// `taken` holds the ids of the notes that this import has matched or added, which it never replaces.
fn store_note(
    ledger: &mut Ledger,
    who: &Author,
    id: Option<String>,
    note: AddNoteRequest,
    retires: bool,
    taken: &mut HashSet<String>,
) -> Result<Option<Entry>, Error> {
    let id = id.filter(|id| !taken.contains(id));
    let by_id = id.as_ref().map(|id| Entry::find(ledger.db, id)).transpose()?.flatten();
    let clauses = "WHERE kind != 'fact' AND norm_title = ? AND project = ? ORDER BY retired";
    let mut namesakes =
        Entry::select(ledger.db, clauses, params![normal_title(&note.title), note.project()])?;
    namesakes
        .retain(|old| !taken.contains(&old.reference) && title_key(&old.title) == title_key(&note.title));
    let same = namesakes.iter().find(|old| old.body.trim() == note.body);
    // A note with an id of its own, as from another machine, is no correction of its namesake.
    let by_title = same.or(namesakes.first().filter(|_| id.is_none())).cloned();
    let given = [
        ("title", by_id.as_ref().map(|_| &note.title)),
        ("body", Some(&note.body)),
        ("topics", note.topics.as_ref()),
        ("applies_to", note.applies_to.as_ref()),
        ("sensitivity", note.sensitivity.as_ref()),
        ("project", note.project.as_ref()),
    ];
    let old = by_id.or(by_title);
    taken.extend(old.as_ref().map(|old| old.reference.clone()));
    match old {
        Some(old) if old.is_retired || !retires && is_as_stored(&old, &given) => Ok(None),
        Some(old) => {
            let AddNoteRequest { title, body, topics, applies_to, sensitivity, project, .. } = note;
            let (id, title, body, why) = (old.reference, Some(title), Some(body), Some(WHY.to_owned()));
            let edit = EditNoteRequest {
                id,
                title,
                body,
                topics,
                applies_to,
                sensitivity,
                why,
                version: None,
                project,
            };
            who.edit_note(ledger, edit).map(Some)
        }
        None => {
            let id = id.map_or_else(|| free_note_id(ledger.db), Ok)?;
            taken.insert(id.clone());
            who.add_note(ledger, &id, note, WHY).map(Some)
        }
    }
}
