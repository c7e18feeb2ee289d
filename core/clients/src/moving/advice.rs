//! What a move leaves for the user to know or do.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexSet;

use super::{changes::Changes, report::ClientReport};
use crate::{
    client::ENTRY,
    files::{Document, Folders, git},
};

/// What could not be added to the user's own files.
pub fn on_tracked_files(changes: &Changes, folders: &Folders) -> Result<Vec<String>> {
    let (client, mut missing) = (changes.client, Vec::new());
    if changes.combined.is_none()
        && Document::read(&changes.user_file)?.root[client.profile().servers_key][ENTRY].is_null()
    {
        missing.push((changes.user_file.clone(), format!("the entry `{ENTRY}`, with the team's tools,")));
    }
    if let Some(hooks) = changes.bridge.hooks(client, folders)?.filter(|_| changes.hooks.is_none()) {
        let root = Document::read(&hooks.file)?.root;
        let mut present =
            hooks.items.iter().filter_map(|(event, _)| root["hooks"][event].as_array()).flatten();
        if !present.any(|item| changes.bridge.is_our_hook(item)) {
            missing.push((hooks.file, "the check-in".to_owned()));
        }
    }
    let advice = |(file, what): (PathBuf, String)| {
        let file = folders.show(&file);
        format!("Git tracks {file}, so {what} is not added. See \"By hand\" in docs/clients.md.")
    };
    Ok(missing.into_iter().map(advice).collect())
}

pub fn afterwards(changes: &Changes, report: &ClientReport, folders: &Folders) -> Vec<String> {
    let files: IndexSet<&PathBuf> = changes.replacements.iter().map(|it| &it.entry.file).collect();
    let shared = files
        .into_iter()
        .filter(|file| **file != changes.user_file && git::could_be_committed(file, folders));
    let shared =
        shared.map(|file| format!("{} now names paths of yours: do not commit it.", folders.show(file)));
    let withdrawn = report.agent.withdrawn.iter().map(|connector| {
        format!("If no other agent needs {connector}, run `sb connect remove {connector}`.")
    });
    let note = changes.client.profile().note;
    let has_new_hooks = changes
        .hooks
        .as_ref()
        .is_some_and(|hooks| hooks.file != changes.user_file && report.files.contains(&hooks.file));
    shared
        .chain(withdrawn)
        .chain(note.filter(|_| report.agent.new || has_new_hooks).map(str::to_owned))
        .collect()
}
