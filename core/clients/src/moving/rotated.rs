//! Secrets that were changed in Switchboard after an entry moved, and that undoing would bring back old.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use switchboard_proto::{
    admin::AdminApi,
    v1::{CompareVariablesRequest, Variable},
};

use super::{
    convert::Conversion,
    record::{Moved, Record},
};
use crate::{
    client::Client,
    files::{Document, Files, Folders},
    import::scan,
};

/// A shorter value may stand in an entry by chance, so it counts only as a whole word.
const MIN_UNIQUE_CHARS: usize = 8;

#[derive(Serialize)]
pub struct Rotated {
    /// The entry's name.
    pub name: String,
    pub file: PathBuf,
    pub variable: String,
    /// The entry itself holds the secret, in a file that may be written.
    pub can_renew: bool,
    /// It comes back with the present value.
    pub renewed: bool,
    #[serde(skip)]
    parent: Vec<String>,
    #[serde(skip)]
    values: (String, String),
}

pub async fn find(client: Client, record: &Record, renew: bool, folders: &Folders) -> Result<Vec<Rotated>> {
    let (core, undone) = (AdminApi::any().await?, Files(record.undone()?.into_iter().collect()));
    let moved = match record.is_combined() {
        true => moved_by_combining(&core, client, record, &undone, folders).await?,
        false => record.moved.clone(),
    };
    let mut rotated = Vec::new();
    for Moved { file, parent, name, secrets, overridden, .. } in moved {
        for (variable, old) in secrets {
            let variables = vec![Variable { name: variable.clone(), value: old.clone() }];
            let compared =
                core.setup().compare_variables(CompareVariablesRequest { variables, reveal: renew }).await?;
            let Some(now) = compared.into_inner().differing.pop() else { continue };
            let mut root = undone.read(&file)?.root;
            let can_renew = overridden.is_none()
                && entry_in(&mut root, &parent, &name).is_some_and(|entry| replace(entry, &old, &now.value));
            let (name, file, parent) = (name.clone(), file.clone(), parent.clone());
            let (renewed, values) = (renew && can_renew, (old, now.value));
            rotated.push(Rotated { name, file, variable, can_renew, renewed, parent, values });
        }
    }
    Ok(rotated)
}

/// The record of a combined entry does not list the entries, so they are matched to connectors again.
async fn moved_by_combining(
    core: &AdminApi,
    client: Client,
    record: &Record,
    undone: &Files,
    folders: &Folders,
) -> Result<Vec<Moved>> {
    let name = record.agent.as_ref().map(|(name, _)| name);
    let agent = core.agents().await?.into_iter().find(|agent| Some(&agent.name) == name);
    let mut entries = scan::of_client(client, undone, folders)?.entries;
    Ok(Conversion::of(core, &mut entries, &agent.unwrap_or_default().connectors, folders).await?.moved)
}

/// The file's text with the current values of those secrets that are to be renewed.
pub fn renewed(file: &Path, text: Option<String>, rotated: &[Rotated]) -> Result<Option<String>> {
    let rotated: Vec<_> = rotated.iter().filter(|rotated| rotated.renewed && rotated.file == file).collect();
    if rotated.is_empty() || text.is_none() {
        return Ok(text);
    }
    let document = Document::parse(file, text)?;
    let mut wanted = document.root.clone();
    for Rotated { parent, name, values: (old, now), .. } in rotated {
        if let Some(entry) = entry_in(&mut wanted, parent, name) {
            replace(entry, old, now);
        }
    }
    document.rewritten(&wanted).map(Some)
}

fn entry_in<'a>(root: &'a mut Value, parent: &[String], name: &str) -> Option<&'a mut Value> {
    parent.iter().try_fold(root, |at, key| at.get_mut(key))?.get_mut(name)
}

/// Says whether the old value was there.
fn replace(value: &mut Value, old: &str, now: &str) -> bool {
    match value {
        Value::String(text) if old.len() >= MIN_UNIQUE_CHARS && text.contains(old) => {
            *text = text.replace(old, now);
            true
        }
        Value::String(text) => {
            let lead = text.strip_suffix(old).filter(|lead| lead.is_empty() || lead.ends_with([' ', '=']));
            lead.map(|lead| format!("{lead}{now}")).map(|renewed| *text = renewed).is_some()
        }
        Value::Array(items) => {
            items.iter_mut().filter_map(|item| replace(item, old, now).then_some(())).count() > 0
        }
        Value::Object(members) => {
            members.values_mut().filter_map(|item| replace(item, old, now).then_some(())).count() > 0
        }
        _ => false,
    }
}
