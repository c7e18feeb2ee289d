//! An entry of the directory, and how a source's record becomes one.

use std::borrow::Cow;

use serde::Serialize;
use switchboard_config::directory::KINDS;
use switchboard_process::text::clip;
use switchboard_search::{Index, Mirrored, Searchable, fold, one_line};
use switchboard_store::rusqlite::{Connection, Params, Result, Row, params};

use crate::refresh::RefreshErrors;

const MAX_FIELD_CHARS: usize = 8000;
const MAX_ENTRIES_PER_SOURCE: usize = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Entry {
    pub source: String,
    pub kind: String,
    pub reference: String,
    pub title: String,
    pub keys: String,
    pub line: String,
    pub weight: f64,
}

const COLUMNS: &str = "source, kind, ref, title, keys, line, weight";

impl Entry {
    /// The entries, each with its id.
    pub fn select(db: &Connection, clauses: &str, parameters: impl Params) -> Result<Vec<(i64, Self)>> {
        db.prepare_cached(&format!("SELECT {COLUMNS}, id FROM directory_entries {clauses}"))?
            .query_map(parameters, |row| Ok((row.get("id")?, Self::from_row(row)?)))?
            .collect()
    }

    pub fn from_row(row: &Row) -> Result<Self> {
        let (source, kind, reference, title, keys, line, weight) = row.try_into()?;
        Ok(Self { source, kind, reference, title, keys, line, weight })
    }
}

impl Searchable for Entry {
    const INDEX: Index = Index {
        name: "directory",
        rows: "SELECT id FROM directory_entries",
        weights: [10.0, 6.0, 1.0],
        has_names: true,
    };

    fn load(db: &Connection, id: i64) -> Result<Self> {
        db.prepare_cached(&format!("SELECT {COLUMNS} FROM directory_entries WHERE id = ?"))?
            .query_row([id], Self::from_row)
    }

    fn fields(&self) -> [Cow<'_, str>; 3] {
        [
            self.title.as_str().into(),
            format!("{} {}", self.reference, self.keys).into(),
            self.line.as_str().into(),
        ]
    }

    fn sentence(&self) -> String {
        let Self { title, keys, line, .. } = self;
        format!("{title}. {keys} {}", if line == title { "" } else { line })
    }

    fn tags(&self) -> Vec<String> {
        vec![self.kind.clone()]
    }

    /// Its weight in quarters. More ranks would scatter new rows more widely over the index.
    fn rank(&self) -> u16 {
        (self.weight * 4.0 + 100.0) as u16
    }
}

impl Mirrored for Entry {
    const TABLE: &'static str = "directory_entries";

    fn identity(&self) -> &str {
        if self.reference.is_empty() { &self.title } else { &self.reference }
    }

    fn insert(&self, db: &Connection) -> Result<()> {
        let Self { source, kind, reference, title, keys, line, weight } = self;
        let sql = format!(
            "INSERT INTO directory_entries ({COLUMNS}, folded_ref, rank, digest) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        );
        let row = params![
            source,
            kind,
            reference,
            title,
            keys,
            line,
            weight,
            fold(reference),
            self.rank(),
            self.digest()
        ];
        db.prepare_cached(&sql)?.execute(row).map(drop)
    }
}

/// The text of each of [`switchboard_config::directory::FIELDS`]; empty if it is absent.
pub type Record = [String; 6];

/// What one source has given.
#[derive(Default)]
pub struct Collector {
    source: String,
    usual_kind: String,
    entries: Vec<Entry>,
    first_skipped: Option<String>,
    problems: RefreshErrors,
}

impl Collector {
    pub fn new(source: &str, usual_kind: Option<&str>) -> Self {
        Self {
            source: source.to_owned(),
            usual_kind: usual_kind.unwrap_or_default().to_owned(),
            ..Self::default()
        }
    }

    pub fn has_usual_kind(&self) -> bool {
        !self.usual_kind.is_empty()
    }

    pub fn skip(&mut self, place: &str, why: &str) {
        self.problems.warn(format_args!("{}: skipped {place}: {why}", self.source));
        self.first_skipped.get_or_insert_with(|| format!("{place}: {why}"));
    }

    /// `place` says where in the source the record is. A blank one is passed over.
    pub fn add(&mut self, place: &str, record: Record) -> Result<(), String> {
        if self.entries.len() == MAX_ENTRIES_PER_SOURCE {
            return Err(format!("it is over the limit of {MAX_ENTRIES_PER_SOURCE} entries"));
        }
        let record = record.map(|field| one_line(&field));
        if record.iter().all(String::is_empty) {
            return Ok(());
        } else if record.iter().any(|field| field.chars().count() > MAX_FIELD_CHARS) {
            self.problems.warn(format_args!("{}: {place}: cut to {MAX_FIELD_CHARS} characters", self.source));
        }
        let [kind, reference, title, line, keys, weight] =
            record.map(|field| clip(&field, MAX_FIELD_CHARS).to_owned());
        let or = |text: String, usual: &String| if text.is_empty() { usual.clone() } else { text };
        let (kind, title) = (or(kind.to_lowercase(), &self.usual_kind), or(title, &reference));
        if !KINDS.contains(&kind.as_str()) {
            self.skip(place, &format!("bad kind {:?}, not one of {}", clip(&kind, 40), KINDS.join(", ")));
        } else if title.is_empty() {
            self.skip(place, "no title or ref");
        } else {
            let (source, line, weight) = (self.source.clone(), or(line, &title), self.weight(place, &weight));
            self.entries.push(Entry { source, kind, reference, title, keys, line, weight });
        }
        Ok(())
    }

    /// Weights are small, so a comma can only be a decimal one.
    fn weight(&mut self, place: &str, written: &str) -> f64 {
        let weight = written.replace(',', ".").parse().ok().filter(|weight: &f64| weight.is_finite());
        if weight.is_none() && !written.is_empty() {
            let written = clip(written, 40);
            self.problems
                .warn(format_args!("{}: {place}: the weight {written:?} is not a number", self.source));
        }
        weight.unwrap_or(0.0)
    }

    /// A source of which nothing could be used has failed; one that is empty has not.
    pub fn finish(self, problems: &mut RefreshErrors) -> Result<Vec<Entry>, String> {
        if let Some(first) = self.first_skipped.filter(|_| self.entries.is_empty()) {
            return Err(format!("none of its entries can be used; {first}"));
        }
        problems.absorb(self.problems);
        Ok(self.entries)
    }
}
