//! A fact or a note, and its row.

use std::{borrow::Cow, collections::BTreeSet};

use serde_json::{Value, json};
use switchboard_config::agents::Clearance;
use switchboard_proto::v1::{MemoryEntry, MemoryFact, MemoryNote};
use switchboard_search::{Index, Searchable, fold, spaced};
use switchboard_store::rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};

use super::{
    access::{Audience, LEVELS, level_name, project_tags},
    similar::normal_title,
};

pub const FACT: &str = "fact";
pub const RULE: &str = "rule";
pub const NOTE_KINDS: [&str; 5] = [RULE, "tip", "gotcha", "howto", "preference"];

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// `None` until it is stored.
    pub id: Option<i64>,
    /// A fact's key, or a note's id.
    pub reference: String,
    pub kind: String,
    pub level: Clearance,
    pub entity: String,
    /// A fact's label.
    pub title: String,
    /// A fact's value.
    pub body: String,
    pub topics: String,
    pub applies_to: String,
    pub note: Option<String>,
    pub source: Option<String>,
    pub is_verified: bool,
    pub is_retired: bool,
    pub flag: Option<String>,
    pub flagged_by: Option<String>,
    pub created_by: String,
    pub created_at: String,
    pub updated_by: String,
    pub updated_at: String,
    pub version: i64,
    /// Empty for a fact, and for a note that holds everywhere.
    pub project: String,
}

const COLUMNS: &str = "id, ref, kind, level, entity, title, body, topics, applies_to, note, source, verified, \
                       retired, flag, flagged_by, created_by, created_at, updated_by, updated_at, version, project";

/// The names in a list such as `topics`.
pub fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty())
}

impl Entry {
    pub fn blank(reference: &str, kind: &str, by: &str, at: &str) -> Self {
        let entity = reference.split('.').next().filter(|_| kind == FACT);
        Self {
            id: None,
            reference: reference.to_owned(),
            kind: kind.to_owned(),
            level: Clearance::Internal,
            entity: entity.unwrap_or_default().to_owned(),
            title: String::new(),
            body: String::new(),
            topics: String::new(),
            applies_to: "all".to_owned(),
            note: None,
            source: None,
            is_verified: false,
            is_retired: false,
            flag: None,
            flagged_by: None,
            created_by: by.to_owned(),
            created_at: at.to_owned(),
            updated_by: by.to_owned(),
            updated_at: at.to_owned(),
            version: 1,
            project: String::new(),
        }
    }

    pub fn is_fact(&self) -> bool {
        self.kind == FACT
    }

    /// Whether its body is never indexed, and is shown only for a logged reason.
    pub fn is_gated(&self) -> bool {
        self.level >= Clearance::Restricted
    }

    pub fn audience(&self) -> Audience {
        Audience::of(&self.applies_to)
    }

    /// What it is counted and filtered under.
    pub fn facets(&self) -> BTreeSet<(&'static str, String)> {
        let topics = names(&self.topics).map(|topic| ("topic", fold(topic)));
        let entity = self.is_fact().then(|| ("entity", self.entity.clone()));
        topics.chain(entity).chain([("kind", self.kind.clone())]).collect()
    }

    pub fn find(db: &Connection, reference: &str) -> Result<Option<Self>> {
        db.prepare_cached(&format!("SELECT {COLUMNS} FROM memory_entries WHERE ref = ?"))?
            .query_row([reference.trim().to_lowercase()], Self::from_row)
            .optional()
    }

    pub fn select(db: &Connection, clauses: &str, parameters: impl Params) -> Result<Vec<Self>> {
        db.prepare_cached(&format!("SELECT {COLUMNS} FROM memory_entries {clauses}"))?
            .query_map(parameters, Self::from_row)?
            .collect()
    }

    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            reference: row.get(1)?,
            kind: row.get(2)?,
            level: LEVELS.get(row.get::<_, usize>(3)?).copied().unwrap_or(Clearance::Secret),
            entity: row.get(4)?,
            title: row.get(5)?,
            body: row.get(6)?,
            topics: row.get(7)?,
            applies_to: row.get(8)?,
            note: row.get(9)?,
            source: row.get(10)?,
            is_verified: row.get(11)?,
            is_retired: row.get(12)?,
            flag: row.get(13)?,
            flagged_by: row.get(14)?,
            created_by: row.get(15)?,
            created_at: row.get(16)?,
            updated_by: row.get(17)?,
            updated_at: row.get(18)?,
            version: row.get(19)?,
            project: row.get(20)?,
        })
    }

    /// Adds the row, and returns its id.
    pub fn insert(&self, db: &Connection) -> Result<i64> {
        let places = ["?"; 23].join(", ");
        db.prepare_cached(&format!(
            "INSERT INTO memory_entries ({COLUMNS}, audience, norm_title) VALUES ({places})"
        ))?
        .insert(params![
            self.id,
            self.reference,
            self.kind,
            self.level as u8,
            self.entity,
            self.title,
            self.body,
            self.topics,
            self.applies_to,
            self.note,
            self.source,
            self.is_verified,
            self.is_retired,
            self.flag,
            self.flagged_by,
            self.created_by,
            self.created_at,
            self.updated_by,
            self.updated_at,
            self.version,
            self.project,
            self.audience().column(),
            normal_title(&self.title),
        ])
    }

    pub fn snapshot(&self) -> Value {
        match MemoryEntry::from(self.clone()) {
            MemoryEntry { fact: Some(fact), .. } => json!(fact),
            MemoryEntry { note, .. } => json!(note),
        }
    }
}

impl Searchable for Entry {
    const INDEX: Index = Index {
        name: "memory",
        rows: "SELECT id FROM memory_entries WHERE NOT retired",
        weights: [3.0, 2.0, 1.0],
        has_names: false,
    };

    fn load(db: &Connection, id: i64) -> Result<Self> {
        db.prepare_cached(&format!("SELECT {COLUMNS} FROM memory_entries WHERE id = ?"))?
            .query_row([id], Self::from_row)
    }

    fn fields(&self) -> [Cow<'_, str>; 3] {
        let body = if self.is_gated() { "" } else { &self.body };
        match self.is_fact() {
            true => [
                self.title.as_str().into(),
                self.reference.as_str().into(),
                format!("{body} {}", self.note.as_deref().unwrap_or_default()).into(),
            ],
            false => [self.title.as_str().into(), self.topics.as_str().into(), body.into()],
        }
    }

    /// A fact is put as a question, since that is what it is compared with.
    fn sentence(&self) -> String {
        let [title, _, rest] = self.fields();
        match self.is_fact() {
            true => format!("What is the {}? {title} {rest}", spaced(&self.reference)),
            false => format!("{title}. {rest}"),
        }
    }

    fn tags(&self) -> Vec<String> {
        let facets = self.facets().into_iter().map(|(facet, name)| format!("{facet}:{name}"));
        facets
            .chain(self.audience().tags())
            .chain(project_tags(&self.project))
            .chain([level_name(self.level).to_owned()])
            .collect()
    }

    /// Verified entries come first; then rules, facts and other notes.
    fn rank(&self) -> u16 {
        let of_kind = match self.kind.as_str() {
            RULE => 2,
            FACT => 1,
            _ => 0,
        };
        u16::from(self.is_verified) * 3 + of_kind
    }
}

impl From<Entry> for MemoryEntry {
    fn from(entry: Entry) -> Self {
        let (sensitivity, verified) = (level_name(entry.level).to_owned(), entry.is_verified.into());
        if entry.is_fact() {
            let fact = MemoryFact {
                key: entry.reference,
                entity: entry.entity,
                label: Some(entry.title).filter(|label| !label.is_empty()),
                value: entry.body,
                sensitivity,
                note: entry.note,
                source: entry.source,
                verified,
                flag: entry.flag,
                flagged_by: entry.flagged_by,
                updated_by: entry.updated_by,
                updated_at: entry.updated_at,
                version: entry.version,
            };
            return Self { fact: Some(fact), note: None };
        }
        let status = match (entry.is_retired, &entry.flag) {
            (true, _) => "retired",
            (_, Some(_)) => "flagged",
            _ => "active",
        };
        let note = MemoryNote {
            id: entry.reference,
            kind: entry.kind,
            norm_title: normal_title(&entry.title),
            title: entry.title,
            body: entry.body,
            topics: entry.topics,
            applies_to: entry.applies_to,
            sensitivity,
            status: status.to_owned(),
            verified,
            flag: entry.flag,
            flagged_by: entry.flagged_by,
            created_by: entry.created_by,
            created_at: entry.created_at,
            updated_by: entry.updated_by,
            updated_at: entry.updated_at,
            version: entry.version,
            project: Some(entry.project).filter(|name| !name.is_empty()),
        };
        Self { fact: None, note: Some(note) }
    }
}
