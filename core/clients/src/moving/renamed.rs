//! Finding a rewritten file again after its project's folder was renamed or moved.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde::Serialize;

use super::{
    bridge,
    record::{Moved, Record},
};
use crate::{
    client::Client,
    files::{Folders, settings},
};

#[derive(Clone, Serialize)]
pub struct Renamed {
    pub from: PathBuf,
    pub to: PathBuf,
}

/// The recorded files that are somewhere else now. A file is known by the entries that were written
/// into it, so a move to another disk is followed too.
pub fn find(client: Client, record: &Record, folders: &Folders) -> Vec<Renamed> {
    let Some(within) = client.profile().project_file else { return Vec::new() };
    let (key_file, user_file) = (record.key_file(), client.user_file(folders));
    let rewritten = || record.moved.iter().filter(|moved| moved.overridden.is_none());
    // How many of the entries that were written into `old` this file has.
    let matches = |old: &Path, file: &Path| {
        let root = settings(file);
        let is_there = |moved: &&Moved| {
            let entry = &moved.parent.iter().fold(&root, |at, key| &at[key])[&moved.name];
            bridge::has_key_file(entry, &key_file) && bridge::connector_of(entry) == Some(&moved.connector)
        };
        rewritten().filter(|moved| moved.file == old).filter(is_there).count()
    };
    let files: IndexSet<&PathBuf> = rewritten().map(|moved| &moved.file).collect();
    let left: Vec<_> = files.into_iter().filter(|old| **old != user_file && matches(old, old) == 0).collect();
    let in_place = record.steps.iter().map(|step| &step.file).filter(|file| !left.contains(file));
    let mut taken: IndexSet<PathBuf> = in_place.filter_map(|file| file.canonicalize().ok()).collect();
    let mut renamed = Vec::<Renamed>::new();
    for &old in &left {
        let Some(folder) = client.project_of(old) else { continue };
        let count = rewritten().filter(|moved| moved.file == *old).count();
        let mut candidates = client.known_projects(&settings(&user_file), folders);
        candidates.extend(folders.current.ancestors().map(Path::to_owned).chain(beside(folder)));
        let mut candidates =
            candidates.iter().map(|folder| folder.join(within)).filter(|file| file.is_file());
        // All must match: two projects may share a connector, and must not get each other's file back.
        let found = candidates.find_map(|file| {
            let real = file.canonicalize().ok().filter(|real| !taken.contains(real))?;
            let is_whole = matches(old, &file) == count && our_entries(client, &file, &key_file) == count;
            is_whole.then_some((file, real))
        });
        if let Some((to, real)) = found {
            taken.insert(real);
            renamed.push(Renamed { from: old.clone(), to });
        }
    }
    // A file that was not found must not be undone onto the project that has taken its place.
    for old in left {
        let is_replaced = renamed.iter().any(|it| it.to == *old) && !renamed.iter().any(|it| it.from == *old);
        if let Some(folder) = client.project_of(old).filter(|_| is_replaced) {
            let nowhere = PathBuf::from(format!("{} (moved away)", folder.display()));
            renamed.push(Renamed { from: old.clone(), to: nowhere.join(within) });
        }
    }
    renamed
}

fn our_entries(client: Client, file: &Path, key_file: &Path) -> usize {
    let root = settings(file);
    let entries = root[client.profile().servers_key].as_object().into_iter().flatten();
    entries.filter(|(_, entry)| bridge::has_key_file(entry, key_file)).count()
}

/// Whether the file has gone with its project's folder, and not by itself.
pub fn is_lost(client: Client, file: &Path) -> bool {
    client.project_of(file).is_some_and(|folder| !folder.is_dir())
}

/// Where the folder would be if it, or a folder above it, had only been given another name.
fn beside(folder: &Path) -> Vec<PathBuf> {
    let renamed = folder.ancestors().take_while(|it| !it.exists()).last().unwrap_or(folder);
    let below = folder.strip_prefix(renamed).unwrap_or(Path::new(""));
    let siblings = renamed.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
    let mut found: Vec<PathBuf> = siblings.map(|it| it.path().iter().chain(below).collect()).collect();
    found.sort();
    found
}
