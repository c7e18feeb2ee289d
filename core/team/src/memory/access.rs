//! Who may read an entry: the one check, and its forms for SQL and for the search index.

use switchboard_config::agents::Clearance;
use switchboard_model::{Error, identity::Agent};
use switchboard_process::text::clip;
use switchboard_search::Filter;
use switchboard_store::rusqlite::Connection;

use super::entry::{Entry, names};
use crate::scope::Scope;

pub const LEVELS: [Clearance; 4] =
    [Clearance::Public, Clearance::Internal, Clearance::Restricted, Clearance::Secret];
pub const LEVEL_NAMES: [&str; 4] = ["public", "internal", "restricted", "secret"];
/// Whether a row is for a reader. It takes [`Reader::clearance`] as `?1`, [`Reader::needle`] as `?2`
/// and [`Reader::projects`] as `?3`.
pub const READABLE: &str = "level <= ?1 AND (audience = '' OR instr(audience, ?2))
    AND (project = '' OR ?3 IS NULL OR project IN (SELECT value FROM json_each(?3)))";
const IN_A_PROJECT: &str = "in-a-project";
const FOR_SOME_AGENTS: &str = "for-some";

pub fn level_name(level: Clearance) -> &'static str {
    LEVEL_NAMES[level as usize]
}

pub fn parse_level(name: &str) -> Result<Clearance, Error> {
    let position = LEVEL_NAMES.iter().position(|known| *known == name);
    position.map(|at| LEVELS[at]).ok_or_else(|| {
        error!(
            InvalidArguments,
            "\"sensitivity\" must be one of {}, not {:?}",
            LEVEL_NAMES.join(", "),
            clip(name, 40)
        )
    })
}

/// A level that was stored without being checked. What cannot be read is taken for the highest.
pub fn stored_level(name: &str) -> Clearance {
    parse_level(&name.trim().to_lowercase()).unwrap_or(Clearance::Secret)
}

pub fn project_tags(project: &str) -> Vec<String> {
    if project.is_empty() { Vec::new() } else { vec![IN_A_PROJECT.to_owned(), format!("in:{project}")] }
}

/// The agents that a note is for. None means all.
pub struct Audience(Vec<String>);

impl Audience {
    pub fn of(applies_to: &str) -> Self {
        let agents: Vec<_> = names(applies_to).map(str::to_lowercase).collect();
        Self(if agents.iter().any(|name| name == "all" || name == "*") { Vec::new() } else { agents })
    }

    pub fn includes(&self, agent: &str) -> bool {
        self.0.is_empty() || self.0.contains(&agent.to_lowercase())
    }

    pub fn column(&self) -> String {
        if self.0.is_empty() { String::new() } else { format!(" {} ", self.0.join(" ")) }
    }

    pub fn tags(&self) -> Vec<String> {
        let limited = (!self.0.is_empty()).then(|| FOR_SOME_AGENTS.to_owned());
        self.0.iter().map(|name| format!("for:{name}")).chain(limited).collect()
    }
}

#[derive(Clone)]
pub struct Reader {
    pub name: String,
    pub level: Clearance,
    pub is_operator: bool,
    pub scope: Scope,
}

impl Reader {
    pub fn of(agent: &Agent, scope: Scope) -> Self {
        Self {
            name: agent.name.clone(),
            level: agent.settings.memory_clearance,
            is_operator: agent.is_operator,
            scope,
        }
    }

    pub fn admits(&self, level: Clearance, audience: &Audience) -> bool {
        level <= self.level && (self.is_operator || audience.includes(&self.name))
    }

    pub fn may_read(&self, entry: &Entry) -> bool {
        self.admits(entry.level, &entry.audience()) && self.scope.allows(&entry.project)
    }

    /// Whether it is found without being asked for by its id.
    pub fn is_shown(&self, entry: &Entry) -> bool {
        self.may_read(entry) && self.scope.shows(&entry.project)
    }

    pub fn projects(&self) -> Option<serde_json::Value> {
        self.scope.shown_json()
    }

    /// The entry at `reference`. One that may not be read gets the same refusal as one that does not exist.
    pub fn entry(&self, db: &Connection, reference: &str) -> Result<Entry, Error> {
        Entry::find(db, reference)?
            .filter(|entry| self.may_read(entry))
            .ok_or_else(|| self.not_found(reference))
    }

    pub fn not_found(&self, reference: &str) -> Error {
        let is_note_id = reference.starts_with("n_") && !reference.contains('.');
        let (what, reference) = (if is_note_id { "note" } else { "fact" }, clip(reference, 200));
        match self.is_operator {
            true => error!(NotFound, "no {what} {reference:?}"),
            false => {
                error!(NotFound, "no {what} {reference:?} within your clearance ({})", level_name(self.level))
            }
        }
    }

    pub fn clearance(&self) -> u8 {
        self.level as u8
    }

    /// What an `audience` column holds if it names this reader. For the operator, every one does.
    pub fn needle(&self) -> String {
        if self.is_operator { " ".to_owned() } else { format!(" {} ", self.name.to_lowercase()) }
    }

    pub fn filter(&self) -> Filter {
        let mut filter = Filter::default();
        LEVEL_NAMES[self.level as usize + 1..].iter().for_each(|level| filter.exclude(level));
        if let Some(projects) = &self.scope.shown {
            filter.exclude_unless(IN_A_PROJECT, projects.iter().map(|name| format!("in:{name}")));
        }
        if !self.is_operator {
            filter.exclude_unless(FOR_SOME_AGENTS, [format!("for:{}", self.name.to_lowercase())]);
        }
        filter
    }
}
