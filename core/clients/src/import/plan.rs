//! Which connector serves each entry. The core decides, since only it knows the secrets that it holds.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use switchboard_proto::{
    admin::AdminApi,
    v1::{AddConnectorsRequest, ConnectorCandidate, ConnectorPlacement},
};

use super::{
    translate::{Target, Translation, translate},
    variables,
};
use crate::{
    client::{Client, Entry},
    files::Folders,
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

pub struct Plan {
    pub entries: Vec<(Entry, Outcome)>,
    /// The shell's variables that are new to `shell_file`, or differ from it.
    pub copied: Vec<String>,
    pub shell_file: PathBuf,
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
    /// The connector that it runs from now on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connector: Option<String>,
    /// What changes for it; for one that stays in its client, why.
    pub notes: Vec<String>,
}

impl Source {
    pub fn of(entry: &Entry, notes: Vec<String>) -> Self {
        let (name, file, line) = (entry.name.clone(), entry.file.clone(), entry.line);
        let project = entry.project.as_ref().map(|it| it.folder.clone());
        Self { name, client: entry.client.map(Client::name), file, line, project, connector: None, notes }
    }

    pub fn show(&self, folders: &Folders) -> String {
        format!("{} ({}:{})", self.name, folders.show(&self.file), self.line)
    }
}

impl Plan {
    /// With `dry_run` false, the new connectors are saved and started.
    pub async fn make(core: &AdminApi, entries: &[Entry], folders: &Folders, dry_run: bool) -> Result<Self> {
        // Those of no project go first: they get the plain names, and a project's twin can join them.
        let mut entries: Vec<&Entry> = entries.iter().collect();
        entries.sort_by_key(|entry| entry.project.is_some());
        let translations: Vec<_> = entries.iter().map(|entry| translate(entry, folders)).collect();
        let candidates = entries.iter().zip(&translations).filter_map(|(entry, translation)| {
            let Ok(Translation { target: Target::Connector(server), tolerance, inputs, .. }) = translation
            else {
                return None;
            };
            Some(ConnectorCandidate {
                folder_is_optional: tolerance.folder,
                roots_are_optional: tolerance.roots,
                folder: entry.project.as_ref().map(|it| it.folder.display().to_string()).unwrap_or_default(),
                adoptable: entry.adoptable.clone(),
                inputs: inputs.clone(),
                source: source(entry),
                ..server.candidate(names(entry))
            })
        });
        let request = AddConnectorsRequest {
            candidates: candidates.collect(),
            dry_run,
            shell: variables::of_shell(folders),
        };
        let response = core.setup().add_connectors(request).await?.into_inner();

        let mut placements = response.placements.into_iter();
        let outcomes = translations.into_iter().map(|translation| match translation {
            Err(why) => Outcome::Stays(format!("{why:#}")),
            Ok(Translation { target: Target::Switchboard, .. }) => Outcome::Switchboard,
            Ok(translation) => match &translation.target {
                Target::Talk(queue) => Outcome::Talk(queue.clone(), translation),
                _ => match placements.next().unwrap_or_default() {
                    ConnectorPlacement { problem: Some(problem), .. } => Outcome::Stays(problem),
                    placement => Outcome::Connector(placement, translation),
                },
            },
        });
        Ok(Self {
            entries: entries.into_iter().cloned().zip(outcomes).collect(),
            copied: response.copied,
            shell_file: response.shell_file.into(),
            connections_file: response.connections_file.into(),
            env_file: response.env_file.into(),
        })
    }

    /// Whether `connections.yaml` or one of its env files changes.
    pub fn changes_config(&self) -> bool {
        let changes =
            |outcome: &Outcome| matches!(outcome, Outcome::Connector(it, _) if it.is_new || it.is_changed);
        !self.copied.is_empty() || self.entries.iter().any(|(_, outcome)| changes(outcome))
    }
}

pub fn definition(placement: &ConnectorPlacement) -> Value {
    serde_json::from_str(&placement.definition_json).unwrap_or_default()
}

/// Its own name, then that name with its project's or its client's.
fn names(entry: &Entry) -> Vec<String> {
    let own = plain_name(&entry.name).unwrap_or_else(|| "server".into());
    let project = project_name(entry);
    let is_built_in = BUILT_IN.contains(&&own[..]);
    let whose =
        project.or(entry.client.filter(|_| !is_built_in).map(|client| client.short_name().to_owned()));
    let other = format!("{own}-{}", whose.as_deref().unwrap_or("server"));
    vec![own, other]
}

fn project_name(entry: &Entry) -> Option<String> {
    plain_name(entry.project.as_ref()?.repository.file_name()?.to_str()?)
}

/// A short name for its file, which no other file has.
fn source(entry: &Entry) -> String {
    let hash = hex::encode(&Sha256::digest(entry.file.as_os_str().as_encoded_bytes())[..2]);
    project_name(entry).map_or_else(|| hash.clone(), |project| format!("{project}_{hash}"))
}

fn plain_name(name: &str) -> Option<String> {
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c))
        .flat_map(|word| word.split("__"));
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    let name = switchboard_process::text::clip(&name, NAME_CHARS).trim_matches(['.', '_', '-']);
    (!name.is_empty()).then(|| name.to_owned())
}
