//! The rules of writing, for agents' tools and for the operator alike.

use std::sync::LazyLock;

use regex::Regex;
use switchboard_config::agents::Clearance;
use switchboard_model::{Error, identity::Agent, marks::items, random::unused_id};
use switchboard_process::text::clip;
use switchboard_proto::v1::{AddNoteRequest, EditNoteRequest, Mark, SetFactRequest};
use switchboard_search::one_line;
use switchboard_store::rusqlite::{self, Connection};

use super::{
    access::{Reader, level_name, parse_level},
    entry::{Entry, FACT, NOTE_KINDS, RULE},
    ledger::{Change, Ledger},
};
use crate::{marks::HISTORY, scope::Scope, secrets};

const MAX_TITLE_CHARS: usize = 160;
const MAX_BODY_CHARS: usize = 4000;
const MAX_KEY_CHARS: usize = 200;
/// For every other field.
pub const MAX_REMARK_CHARS: usize = 1000;
/// The operator's fields may be this many times as long.
const OPERATOR_ALLOWANCE: usize = 10;

static KEY: LazyLock<Regex> = LazyLock::new(|| secrets::pattern(r"^[a-z0-9_]+(\.[a-z0-9_-]+)+$"));

#[derive(Clone)]
pub struct Author {
    pub reader: Reader,
    may_set_facts: bool,
    /// The operator at the command line or the console, whose writes are verified and not scanned.
    is_trusted: bool,
    /// What it has read.
    pub mark: Option<Mark>,
    /// It calls through the edge.
    pub is_remote: bool,
}

impl Author {
    pub fn using_tools(agent: &Agent, scope: Scope) -> Self {
        Self {
            reader: Reader::of(agent, scope),
            may_set_facts: agent.settings.memory_admin,
            is_trusted: false,
            mark: None,
            is_remote: false,
        }
    }

    pub fn trusted(operator: &Agent) -> Self {
        Self { is_trusted: true, ..Self::using_tools(operator, Scope::default()) }
    }

    /// Whether its house rules take effect without the operator.
    pub fn may_set_rules(&self) -> bool {
        self.mark.is_none() && !self.is_remote
    }

    fn stamp(&self, db: &Connection, reference: &str) -> rusqlite::Result<()> {
        items::stamp(db, reference, self.mark.as_ref())?;
        items::stamp_as(db, HISTORY, reference, self.mark.as_ref())
    }

    pub fn change<'a>(&'a self, action: &'a str, why: &'a str) -> Change<'a> {
        Change { action, by: &self.reader.name, why }
    }

    /// Checks a field that may be absent or empty.
    pub fn optional(&self, name: &str, text: Option<&str>, most_chars: usize) -> Result<(), Error> {
        let text = text.unwrap_or_default();
        let most_chars = most_chars * if self.is_trusted { OPERATOR_ALLOWANCE } else { 1 };
        if text.chars().count() > most_chars {
            return Err(error!(
                InvalidArguments,
                "\"{name}\" is too long: the limit is {most_chars} characters"
            ));
        }
        match (!self.is_trusted).then(|| secrets::find(text)).flatten() {
            Some(class) => Err(secret_refusal(name, class)),
            None => Ok(()),
        }
    }

    pub fn required(&self, name: &str, text: &str, most_chars: usize) -> Result<(), Error> {
        if text.trim().is_empty() {
            return Err(error!(InvalidArguments, "\"{name}\" is required"));
        }
        self.optional(name, Some(text), most_chars)
    }

    fn remarks(&self, fields: [(&str, &Option<String>); 3]) -> Result<(), Error> {
        fields.iter().try_for_each(|(name, text)| self.optional(name, text.as_deref(), MAX_REMARK_CHARS))
    }

    /// The level that was asked for, or else `current`.
    fn level(&self, asked: Option<&str>, current: Clearance) -> Result<Clearance, Error> {
        let level = asked.map_or(Ok(current), parse_level)?;
        if level > self.reader.level {
            let (level, own) = (level_name(level), level_name(self.reader.level));
            return Err(error!(NotAllowed, "the sensitivity {level} is above your clearance ({own})"));
        }
        Ok(level)
    }

    /// Stores new words, which only the operator can vouch for.
    pub fn write(
        &self,
        ledger: &mut Ledger,
        before: Option<&Entry>,
        after: Entry,
        why: &str,
    ) -> Result<Entry, Error> {
        let (updated_by, updated_at) = (self.reader.name.clone(), ledger.now.clone());
        let mut after = Entry { is_verified: self.is_trusted, updated_by, updated_at, ..after };
        if self.is_trusted || after.is_fact() {
            (after.flag, after.flagged_by) = (None, None);
        }
        if self.is_trusted {
            items::clear(ledger.db, &after.reference)?;
        }
        self.stamp(ledger.db, &after.reference)?;
        Ok(ledger.change(
            before,
            after,
            self.change(if before.is_some() { "update" } else { "insert" }, why),
        )?)
    }

    /// Checks a fact without the database, and returns its key.
    pub fn check_fact(&self, fact: &SetFactRequest) -> Result<String, Error> {
        if !self.may_set_facts {
            return Err(error!(
                NotAllowed,
                "you are not a memory admin. Use flag to report a wrong fact, or propose_fact."
            ));
        }
        self.check_proposal(fact)
    }

    /// The same, for whoever may not set it.
    pub fn check_proposal(&self, fact: &SetFactRequest) -> Result<String, Error> {
        self.required("key", &fact.key, MAX_KEY_CHARS)?;
        let key = fact.key.trim().to_lowercase();
        if !(KEY.is_match(&key) || self.is_trusted && !key.contains(char::is_whitespace)) {
            return Err(error!(InvalidArguments, "\"key\" must look like entity.field, in a-z, 0-9 and _"));
        }
        self.required("value", &fact.value, MAX_BODY_CHARS)?;
        self.optional("label", fact.label.as_deref(), MAX_TITLE_CHARS)?;
        self.remarks([("note", &fact.note), ("source", &fact.source), ("why", &fact.why)])?;
        // A key or a label can say what its value is.
        for name in [Some(&key), fact.label.as_ref()].into_iter().flatten().filter(|_| !self.is_trusted) {
            if let Some(class) = secrets::find(&format!("{name}: {}", fact.value)) {
                return Err(secret_refusal("value", class));
            }
        }
        self.level(fact.sensitivity.as_deref(), Clearance::Public)?;
        Ok(key)
    }

    pub fn set_fact(&self, ledger: &mut Ledger, fact: SetFactRequest) -> Result<Entry, Error> {
        let key = self.check_fact(&fact)?;
        let before = Entry::find(ledger.db, &key)?;
        if let Some(before) = &before {
            if !self.reader.may_read(before) {
                return Err(error!(
                    NotAllowed,
                    "{key} is above your clearance ({})",
                    level_name(self.reader.level)
                ));
            } else if !before.is_fact() {
                return Err(error!(Conflict, "{key} is the id of a note"));
            }
            check_version(before, fact.version)?;
        }
        let old = before.clone().unwrap_or_else(|| Entry::blank(&key, FACT, &self.reader.name, &ledger.now));
        let unless_empty = |text: &String| !text.is_empty();
        let after = Entry {
            level: self.level(fact.sensitivity.as_deref(), old.level)?,
            title: fact.label.unwrap_or(old.title),
            body: fact.value,
            note: fact.note.or(old.note).filter(unless_empty),
            source: fact.source.or(old.source).filter(unless_empty),
            ..old
        };
        self.write(ledger, before.as_ref(), after, &fact.why.unwrap_or_default())
    }

    /// Checks a new note without the database.
    pub fn check_note(&self, note: &AddNoteRequest) -> Result<Clearance, Error> {
        if note.kind.is_empty() {
            return Err(error!(InvalidArguments, "\"kind\" is required"));
        } else if !NOTE_KINDS.contains(&note.kind.as_str()) {
            let (kinds, given) = (NOTE_KINDS.join(", "), clip(&note.kind, 40));
            return Err(error!(InvalidArguments, "\"kind\" must be one of {kinds}, not {given:?}"));
        }
        self.required("title", &note.title, MAX_TITLE_CHARS)?;
        self.required("body", &note.body, MAX_BODY_CHARS)?;
        self.optional("topics", note.topics.as_deref(), MAX_REMARK_CHARS)?;
        self.optional("applies_to", note.applies_to.as_deref(), MAX_REMARK_CHARS)?;
        if note.project().is_empty() {
            self.reader.scope.require_unlimited()?;
        }
        self.level(note.sensitivity.as_deref(), Clearance::Internal)
    }

    /// `id` must be free.
    pub fn add_note(
        &self,
        ledger: &mut Ledger,
        id: &str,
        note: AddNoteRequest,
        why: &str,
    ) -> Result<Entry, Error> {
        let entry = self.new_note(id, &ledger.now, note)?;
        self.write(ledger, None, entry, why)
    }

    pub fn new_note(&self, id: &str, now: &str, note: AddNoteRequest) -> Result<Entry, Error> {
        let blank = Entry::blank(id, &note.kind, &self.reader.name, now);
        Ok(Entry {
            level: self.check_note(&note)?,
            title: one_line(&note.title),
            body: note.body,
            topics: note.topics.unwrap_or_default(),
            applies_to: note.applies_to.filter(|agents| !agents.is_empty()).unwrap_or(blank.applies_to),
            project: note.project.unwrap_or_default(),
            ..blank
        })
    }

    pub fn edit_note(&self, ledger: &mut Ledger, edit: EditNoteRequest) -> Result<Entry, Error> {
        let why = edit.why.clone().unwrap_or_default();
        let (before, after) = self.edited(ledger.db, edit)?;
        self.write(ledger, Some(&before), after, &why)
    }

    /// The note as it is, and as the edit would leave it.
    pub fn edited(&self, db: &Connection, edit: EditNoteRequest) -> Result<(Entry, Entry), Error> {
        self.required("id", &edit.id, MAX_KEY_CHARS)?;
        if [&edit.title, &edit.body, &edit.topics, &edit.applies_to, &edit.sensitivity, &edit.project]
            == [&None; 6]
        {
            return Err(error!(InvalidArguments, "nothing to change: give a new title, body or topics"));
        }
        edit.title.iter().try_for_each(|title| self.required("title", title, MAX_TITLE_CHARS))?;
        edit.body.iter().try_for_each(|body| self.required("body", body, MAX_BODY_CHARS))?;
        self.remarks([("topics", &edit.topics), ("applies_to", &edit.applies_to), ("why", &edit.why)])?;

        let before = self.unretired(db, &edit.id)?;
        let id = &before.reference;
        if before.is_fact() {
            return Err(error!(NotFound, "no note {id:?}: that is the key of a fact"));
        } else if before.kind == RULE && before.is_verified && !self.reader.is_operator {
            return Err(error!(
                NotAllowed,
                "{id} is a verified rule, which only the operator can change. Use flag."
            ));
        }
        check_version(&before, edit.version)?;
        if edit.project.as_ref().is_some_and(|project| project.is_empty() != before.project.is_empty()) {
            self.reader.scope.require_unlimited()?;
        }
        let old = before.clone();
        let after = Entry {
            level: self.level(edit.sensitivity.as_deref(), old.level)?,
            title: edit.title.as_deref().map_or(old.title, one_line),
            body: edit.body.unwrap_or(old.body),
            topics: edit.topics.unwrap_or(old.topics),
            applies_to: edit.applies_to.unwrap_or(old.applies_to),
            project: edit.project.unwrap_or(old.project),
            ..old
        };
        Ok((before, after))
    }

    pub fn flag(&self, ledger: &mut Ledger, reference: &str, problem: &str) -> Result<Entry, Error> {
        let (before, after) = self.flagged(ledger.db, reference, problem)?;
        self.stamp(ledger.db, &before.reference)?;
        Ok(ledger.change(Some(&before), after, self.change("flag", problem))?)
    }

    /// The entry as it is, and with the flag.
    pub fn flagged(&self, db: &Connection, reference: &str, problem: &str) -> Result<(Entry, Entry), Error> {
        self.required("id_or_key", reference, MAX_KEY_CHARS)?;
        self.required("problem", problem, MAX_REMARK_CHARS)?;
        let before = self.unretired(db, reference)?;
        let (flag, flagged_by) = (Some(problem.to_owned()), Some(self.reader.name.clone()));
        Ok((before.clone(), Entry { flag, flagged_by, ..before }))
    }

    fn unretired(&self, db: &Connection, reference: &str) -> Result<Entry, Error> {
        let entry = self.reader.entry(db, reference)?;
        if entry.is_retired { Err(error!(NotFound, "{} is retired", entry.reference)) } else { Ok(entry) }
    }
}

pub fn free_note_id(db: &Connection) -> rusqlite::Result<String> {
    unused_id::<3, _>("n_", |id| Ok(Entry::find(db, id)?.is_some()))
}

fn secret_refusal(field: &str, class: &str) -> Error {
    error!(
        InvalidArguments,
        "Refused: \"{field}\" seems to hold a secret ({class}). Keep it in a password manager, and say here where it is."
    )
}

pub fn check_version(entry: &Entry, expected: Option<i64>) -> Result<(), Error> {
    let Entry { reference, version, .. } = entry;
    match expected.filter(|expected| expected != version) {
        Some(read) => Err(error!(
            Conflict,
            "{reference} has changed: it is at version {version}, not {read}. Read it again."
        )),
        None => Ok(()),
    }
}
