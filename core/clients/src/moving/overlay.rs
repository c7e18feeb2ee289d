//! A client's files as a move finds them: without what an earlier move wrote and no longer holds.

use std::path::Path;

use anyhow::Result;

use super::{overrides, record::Record};
use crate::{
    client::{Client, is_bridge},
    files::{Document, Files, Folders, git},
};

/// Without the overrides whose tracked entry has changed.
pub fn of_client(client: Client, folders: &Folders) -> Result<Files> {
    without_stale(&Record::read(client, folders)?, &client.user_file(folders), folders)
}

pub(super) fn without_stale(record: &Record, user_file: &Path, folders: &Folders) -> Result<Files> {
    let stale: Vec<_> = record.moved.iter().filter(|moved| overrides::is_stale(moved, folders)).collect();
    if stale.is_empty() {
        return Ok(Files::default());
    }
    let document = Document::read(user_file)?;
    let mut wanted = document.root.clone();
    for moved in stale {
        let Some(overridden) = &moved.overridden else { continue };
        let keys = overrides::keys(&overridden.project);
        let servers = keys.into_iter().try_fold(&mut wanted, |at, key| at.get_mut(key));
        if let Some(servers) = servers.and_then(|servers| servers.as_object_mut()) {
            servers.retain(|name, entry| *name != moved.name || !is_bridge(entry));
        }
    }
    Ok(Files([(user_file.to_owned(), Some(document.rewritten(&wanted)?))].into()))
}

/// With the entries that one combined entry replaced. A change that the user committed stands,
/// and so does a file of hooks, since Codex trusts a hook by its position.
pub(super) fn before_combining(
    record: &Record,
    hooks_file: Option<&Path>,
    folders: &Folders,
) -> Result<Files> {
    let is_undone = |file: &Path| match git::is_tracked(file, folders) {
        true => !git::is_committed(file, folders),
        false => Some(file) != hooks_file,
    };
    Ok(Files(record.undone()?.into_iter().filter(|(file, _)| is_undone(file)).collect()))
}
