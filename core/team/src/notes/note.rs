//! A note, its row, and the Markdown file that it comes from.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;
use switchboard_process::text::clip;
use switchboard_search::{Index, Mirrored, Searchable, one_line, spaced};
use switchboard_secrets::markdown::redact;
use switchboard_store::rusqlite::{Connection, OptionalExtension, Result, Row, params};

use crate::secrets;

pub const TYPES: [&str; 4] = ["user", "feedback", "project", USUAL_TYPE];
const USUAL_TYPE: &str = "reference";
pub const MAX_NAME_CHARS: usize = 200;
const MAX_DESCRIPTION_CHARS: usize = 1000;
const COLUMNS: &str = "name, host, file, type, mtime, description, body";

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Note {
    pub name: String,
    pub host: String,
    pub file: String,
    pub kind: String,
    /// In milliseconds.
    pub mtime: i64,
    pub description: String,
    pub body: String,
}

impl Note {
    /// Reads front matter by line, since real files have colons and quotes that YAML refuses.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let mut lines = text.trim_start().lines();
        let is_rule = |line: &str| line.trim_end() == "---";
        lines.next().filter(|line| is_rule(line)).ok_or("it has no front matter")?;
        let front: Vec<&str> = lines.clone().take_while(|line| !is_rule(line)).collect();
        lines.nth(front.len()).ok_or("its front matter is not closed by ---")?;

        let name = value(&front, "name", false).ok_or("its front matter has no name")?;
        if name.chars().count() > MAX_NAME_CHARS {
            return Err("its name is over 200 characters");
        } else if secrets::find(&name).is_some() {
            return Err("its name seems to hold a secret");
        }
        let kind = value(&front, "type", true).map(|kind| kind.to_lowercase());
        Ok(Self {
            name,
            kind: kind.filter(|kind| TYPES.contains(&kind.as_str())).unwrap_or_else(|| USUAL_TYPE.to_owned()),
            description: value(&front, "description", false).unwrap_or_default(),
            body: lines.map(str::trim_end).collect::<Vec<_>>().join("\n").trim_matches('\n').to_owned(),
            ..Self::default()
        })
    }

    /// Takes out the credentials, and returns how many lines that cost.
    pub fn redact(&mut self) -> usize {
        let ((description, in_description), (body, in_body)) =
            (redact(&self.description), redact(&self.body));
        (self.description, self.body) = match clip(&description, MAX_DESCRIPTION_CHARS) {
            // A description stands in every list of results, so a long one goes on in the body.
            start if start.len() < description.len() => {
                (format!("{start}…"), format!("…{}\n\n{body}", &description[start.len()..]))
            }
            _ => (description, body),
        };
        in_description + in_body
    }

    pub fn updated(&self) -> String {
        Timestamp::from_millisecond(self.mtime).unwrap_or_default().strftime("%F").to_string()
    }

    pub fn named(db: &Connection, name: &str) -> Result<Option<Self>> {
        let sql = format!("SELECT {COLUMNS} FROM notes WHERE name = ?");
        db.prepare_cached(&sql)?.query_row([name], Self::from_row).optional()
    }

    pub fn from_row(row: &Row) -> Result<Self> {
        let (name, host, file, kind, mtime, description, body) = row.try_into()?;
        Ok(Self { name, host, file, kind, mtime, description, body })
    }
}

/// What follows `key:`, with the lines that are indented below it.
fn value(front: &[&str], key: &str, may_be_nested: bool) -> Option<String> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (at, first) = front.iter().enumerate().find_map(|(at, line)| {
        let (name, rest) = line.split_once(':').filter(|_| may_be_nested || indent(line) == 0)?;
        name.trim().eq_ignore_ascii_case(key).then_some((at, rest.trim()))
    })?;
    let first = if matches!(first, ">" | ">-" | "|" | "|-") { "" } else { first };
    let below =
        front[at + 1..].iter().take_while(|line| line.trim().is_empty() || indent(line) > indent(front[at]));
    let text = one_line(&[&first].into_iter().chain(below).copied().collect::<Vec<_>>().join(" "));
    let inside = |quote: char, escaped: &str| {
        let inner = text.strip_prefix(quote)?.strip_suffix(quote)?;
        (!inner.replace(escaped, "").contains(quote)).then(|| inner.replace(escaped, &quote.to_string()))
    };
    inside('"', "\\\"").or_else(|| inside('\'', "''")).or(Some(text.clone())).filter(|text| !text.is_empty())
}

impl Searchable for Note {
    const INDEX: Index =
        Index { name: "notes", rows: "SELECT id FROM notes", weights: [8.0, 5.0, 1.0], has_names: false };

    fn load(db: &Connection, id: i64) -> Result<Self> {
        db.prepare_cached(&format!("SELECT {COLUMNS} FROM notes WHERE id = ?"))?
            .query_row([id], Self::from_row)
    }

    fn fields(&self) -> [Cow<'_, str>; 3] {
        [&self.name, &self.description, &self.body].map(Cow::from)
    }

    fn sentence(&self) -> String {
        format!("{}. {} {}", spaced(&self.name), self.description, clip(&self.body, MAX_DESCRIPTION_CHARS))
    }

    fn tags(&self) -> Vec<String> {
        vec![self.kind.clone()]
    }

    fn rank(&self) -> u16 {
        0
    }
}

impl Mirrored for Note {
    const TABLE: &'static str = "notes";

    fn identity(&self) -> &str {
        &self.name
    }

    fn insert(&self, db: &Connection) -> Result<()> {
        let Self { name, host, file, kind, mtime, description, body } = self;
        db.prepare_cached(&format!(
            "INSERT INTO notes ({COLUMNS}, rank, digest) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        ))?
        .execute(params![name, host, file, kind, mtime, description, body, self.rank(), self.digest()])
        .map(drop)
    }
}
