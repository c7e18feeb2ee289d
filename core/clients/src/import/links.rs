//! Files that are reached by more than one path. An entry can name only one connector and one key.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use crate::{
    client::{Client, Entry, is_bridge},
    files::Folders,
};

/// Keeps one path to a file that a project's worktrees share, and holds back the entries of a file
/// that other projects or clients read.
pub fn reconcile(client: Client, entries: &mut Vec<Entry>, folders: &Folders) {
    let mut readers = HashMap::<PathBuf, Vec<Entry>>::new();
    // A tracked file is never edited.
    for entry in entries.iter().filter(|entry| !entry.is_tracked) {
        let known = readers.entry(real_file(entry)).or_default();
        if !known.iter().any(|other| other.file == entry.file) {
            known.push(entry.clone());
        }
    }
    let mut blocked = HashMap::new();
    for (file, readers) in &readers {
        let why_blocked =
            other_client(client, file, readers, folders).or_else(|| other_project(file, readers, folders));
        blocked.extend(why_blocked.map(|why| (file, why)));
    }
    entries.retain_mut(|entry| {
        let file = real_file(entry);
        let Some(readers) = readers.get(&file).filter(|_| !entry.is_tracked) else { return true };
        if let Some(why) = blocked.get(&file).filter(|_| !is_bridge(&entry.value)) {
            entry.left.get_or_insert_with(|| why.clone());
            return true;
        }
        entry.is_shared = readers.len() > 1;
        let first = readers.iter().map(|reader| &reader.file).min_by_key(|path| (**path != file, *path));
        first == Some(&entry.file)
    });
}

fn real_file(entry: &Entry) -> PathBuf {
    entry.file.canonicalize().unwrap_or_else(|_| entry.file.clone())
}

fn other_client(client: Client, file: &Path, readers: &[Entry], folders: &Folders) -> Option<String> {
    let reads_it = |other: &Client| {
        let projects = readers.iter().filter_map(|reader| reader.project.as_ref());
        let files = projects.filter_map(|project| Some(project.folder.join(other.profile().project_file?)));
        files.chain([other.user_file(folders)]).any(|it| it.canonicalize().is_ok_and(|it| it == file))
    };
    let other = Client::all().filter(|other| *other != client).find(reads_it)?;
    Some(format!("{} reads the same file through a link, and an entry can name only one key", other.title()))
}

fn other_project(file: &Path, readers: &[Entry], folders: &Folders) -> Option<String> {
    let readers = readers.iter().filter(|reader| !reader.is_local());
    let projects: Vec<_> = readers.filter_map(|reader| reader.project.as_ref()).collect();
    let first = projects.first()?;
    // No client knows of every project that links to a file which is kept elsewhere.
    let is_inside = projects.iter().any(|it| file.starts_with(&it.top) || file.starts_with(&it.repository));
    let is_one_project = projects.iter().all(|it| it.offered_in() == first.offered_in());
    (!is_inside || !is_one_project).then(|| {
        format!(
            "other projects may link to {} too, and a connector would serve only one. To move it, give each project a copy",
            folders.show(file)
        )
    })
}
