//! Seeing each connector work before an entry is moved to it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use switchboard_proto::{
    admin::AdminApi,
    v1::{CheckConnectorRequest, ConnectorPlacement},
};

use crate::{
    files::Folders,
    import::{Outcome, Plan, plan, started},
    progress::spinner,
};

const MAX_CONCURRENT_TRIALS: usize = 4;
/// A server for every project may work in only some, so it gets a few chances.
const MAX_WORKSPACES: usize = 4;

/// Why each connector that failed did, and what to do about it.
pub type TrialErrors = HashMap<String, String>;

/// Why there is no use in trying it.
pub fn not_ready(placement: &ConnectorPlacement, plan: &Plan, folders: &Folders) -> Option<String> {
    if plan::definition(placement)["enabled"] == false {
        return Some(format!("{} is switched off in connections.yaml", placement.name));
    }
    let (name, file) = (placement.unset.first()?, folders.show(&plan.env_file));
    Some(format!("Switchboard lacks {name}. Add it to {file}, then run `sb reload` and this command again"))
}

/// `known` are the workspaces in which the user has let clients run servers.
pub async fn run(core: &AdminApi, plan: &Plan, known: &[PathBuf], folders: &Folders) -> Result<TrialErrors> {
    let mut trials = IndexMap::new();
    for (entry, outcome) in &plan.entries {
        let Outcome::Connector(placement, _) = outcome else { continue };
        if not_ready(placement, plan, folders).is_none() {
            trials.entry(placement.name.clone()).or_insert_with(|| match &entry.project {
                Some(project) => vec![project.folder.clone()],
                None => workspaces_for(&plan::definition(placement), known, folders),
            });
        }
    }
    if core.is_running {
        // A new connector starts once by itself, and may hold a port or a file meanwhile.
        started(core, |name| trials.contains_key(name)).await?;
    }
    let _progress = spinner(&format!("Trying {} server(s)", trials.len()));
    let tried = stream::iter(trials).map(|(name, workspaces)| async move {
        anyhow::Ok(first_error(core, &name, workspaces).await?.map(|error| (name, error)))
    });
    let errors: Vec<_> = tried.buffer_unordered(MAX_CONCURRENT_TRIALS).try_collect().await?;
    Ok(errors.into_iter().flatten().collect())
}

/// Those that have a file which it names come first.
fn workspaces_for(definition: &Value, known: &[PathBuf], folders: &Folders) -> Vec<PathBuf> {
    let current = folders.current.clone();
    let first = Some(&current).filter(|current| known.contains(current));
    let mut workspaces =
        Vec::from_iter(first.into_iter().chain(known).chain([&current]).cloned().collect::<IndexSet<_>>());
    let words = definition["args"].as_array().into_iter().flatten().chain([&definition["command"]]);
    let words: Vec<&str> =
        words.filter_map(Value::as_str).map(|word| word.trim_start_matches("${workspaceFolder}/")).collect();
    let has_file =
        |folder: &Path| words.iter().any(|word| !word.starts_with('/') && folder.join(word).is_file());
    workspaces.sort_by_key(|folder| (!has_file(folder), !folder.join(".git").exists()));
    workspaces.truncate(if definition["isolate"].is_null() { 1 } else { MAX_WORKSPACES });
    workspaces
}

/// Its first error, if it works in none of the workspaces.
async fn first_error(core: &AdminApi, name: &str, workspaces: Vec<PathBuf>) -> Result<Option<String>> {
    let mut first = None;
    for workspace in workspaces {
        let request = CheckConnectorRequest { name: name.into(), workspace: workspace.display().to_string() };
        let trial = core.setup().check_connector(request).await?.into_inner();
        let Some(error) = trial.error else { return Ok(None) };
        let error = error.trim_end_matches('.');
        let said = trial.stderr.last().filter(|line| !error.contains(line.as_str()));
        first
            .get_or_insert_with(|| said.map_or_else(|| error.to_owned(), |line| format!("{error} ({line})")));
    }
    Ok(first)
}
