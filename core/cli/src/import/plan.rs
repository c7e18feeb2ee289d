//! Which connector serves each entry. The core decides, since only it knows the secrets that it holds.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use switchboard_proto::v1::{AddConnectorsRequest, ConnectorPlacement};

use super::{
    scan::Entry,
    translate::{Fate, Translation, translate},
};
use crate::{
    client::{Client, Folders},
    connect,
    core::Core,
};

/// Leaves room in a connector's name for what tells it from another.
const NAME_CHARS: usize = 40;
/// The built-ins have these names, so the popular `memory` server becomes `memory-server`.
const BUILT_IN: [&str; 6] = ["tasks", "talk", "memory", "lookup", "notes", "agents"];

pub enum Outcome {
    Connector(ConnectorPlacement, Translation),
    Talk(PathBuf, Translation),
    Switchboard,
    Stays(String),
}

pub struct Plan<'a> {
    pub entries: Vec<(&'a Entry, Outcome)>,
    pub connections_file: PathBuf,
    pub env_file: PathBuf,
}

/// An entry, as a report names it.
#[derive(Clone, Serialize)]
pub struct Source {
    pub name: String,
    pub client: Option<&'static str>,
    pub file: PathBuf,
    pub line: usize,
    pub project: Option<PathBuf>,
    /// What changes for it; for one that stays in its client, why.
    pub notes: Vec<String>,
}

impl Source {
    pub fn of(entry: &Entry, notes: Vec<String>) -> Self {
        let (name, file, project) = (entry.name.clone(), entry.file.clone(), entry.project.clone());
        Self { name, client: entry.client.map(Client::name), file, line: entry.line, project, notes }
    }

    pub fn show(&self, folders: &Folders) -> String {
        format!("{} ({}:{})", self.name, folders.show(&self.file), self.line)
    }
}

impl<'a> Plan<'a> {
    /// With `dry_run` false, the new connectors are saved and started.
    pub async fn make(core: &Core, entries: &'a [Entry], folders: &Folders, dry_run: bool) -> Result<Self> {
        // Those of no project go first: they get the plain names, and a project's twin can join them.
        let mut entries: Vec<&Entry> = entries.iter().collect();
        entries.sort_by_key(|entry| entry.project.is_some());
        let translations: Vec<_> = entries.iter().map(|entry| translate(entry, folders)).collect();
        let candidates = entries.iter().zip(&translations).filter_map(|(entry, translation)| {
            let Ok(Translation { fate: Fate::Connector(server), folder_is_optional, .. }) = translation
            else {
                return None;
            };
            let mut candidate = server.candidate(names(entry));
            candidate.folder_is_optional = *folder_is_optional;
            Some(candidate)
        });
        let request = AddConnectorsRequest { candidates: candidates.collect(), dry_run };
        let response = connect::setup(core).add_connectors(request).await?.into_inner();

        let mut placements = response.placements.into_iter();
        let outcomes = translations.into_iter().map(|translation| match translation {
            Err(why) => Outcome::Stays(format!("{why:#}")),
            Ok(Translation { fate: Fate::Switchboard, .. }) => Outcome::Switchboard,
            Ok(mut translation) => match &translation.fate {
                Fate::Talk(queue) => Outcome::Talk(queue.clone(), translation),
                _ => match placements.next().unwrap_or_default() {
                    ConnectorPlacement { problem: Some(problem), .. } => Outcome::Stays(problem),
                    placement => {
                        if translation.folder_is_optional && definition(&placement)["cwd"].is_null() {
                            let note = "it will run in ~ with no roots, not in its project: the same server is set \
                                        up for every project, and nothing in this entry refers to the folder";
                            translation.notes.push(note.into());
                        }
                        Outcome::Connector(placement, translation)
                    }
                },
            },
        });
        Ok(Self {
            entries: entries.into_iter().zip(outcomes).collect(),
            connections_file: response.connections_file.into(),
            env_file: response.env_file.into(),
        })
    }
}

pub fn definition(placement: &ConnectorPlacement) -> Value {
    serde_json::from_str(&placement.definition_json).unwrap_or_default()
}

/// Its own name, then that name with its project's or its client's.
fn names(entry: &Entry) -> Vec<String> {
    let own = plain_name(&entry.name).unwrap_or_else(|| "server".into());
    let project =
        entry.project.as_deref().and_then(Path::file_name).and_then(|name| plain_name(name.to_str()?));
    let is_built_in = BUILT_IN.contains(&&own[..]);
    let whose =
        project.or(entry.client.filter(|_| !is_built_in).map(|client| client.short_name().to_owned()));
    let other = format!("{own}-{}", whose.as_deref().unwrap_or("server"));
    vec![own, other]
}

fn plain_name(name: &str) -> Option<String> {
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c))
        .flat_map(|word| word.split("__"));
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    let name = switchboard_proto::text::clip(&name, NAME_CHARS).trim_matches(['.', '_', '-']);
    (!name.is_empty()).then(|| name.to_owned())
}
