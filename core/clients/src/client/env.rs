//! The variables that a client has from files of its own, and those that differ by folder.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::Client;
use crate::files::{FolderEnv, Folders, Project, git};

/// What a client has from files of its own, in one project or in all.
#[derive(Default)]
pub struct ClientEnv {
    pub values: IndexMap<String, String>,
    /// The values come from a file that is for this client, so any server may count on them.
    pub is_own: bool,
    /// The variables that have another value in some folder in which the entry holds.
    pub varying: FolderEnv,
    /// Those that this shell may have only because of the folder that it is in.
    pub only_here: FolderEnv,
}

impl ClientEnv {
    pub fn of_unknown_client(folders: &Folders) -> Self {
        Self { only_here: FolderEnv::of_shell(folders), ..Self::default() }
    }

    pub fn in_project(client: Client, folder: &Path, folders: &Folders) -> Self {
        let (values, file) = (client.profile().load_env)(Some(folder), folders);
        let varying = FolderEnv::of(folder, folders);
        Self { values, is_own: is_own(&file), varying, only_here: FolderEnv::of_shell(folders) }
    }

    /// For an entry that holds in the project's other worktrees too, and in the `known` folders below them.
    pub fn in_worktrees(
        client: Client,
        project: &Project,
        known: &IndexSet<PathBuf>,
        folders: &Folders,
    ) -> Self {
        let (mut env, others) =
            (Self::in_project(client, &project.folder, folders), project.in_other_worktrees());
        let is_below = |folder: &&PathBuf| {
            others.iter().chain([&project.folder]).any(|top| folder.starts_with(top))
                && Project::at(folder).repository == project.repository
        };
        for folder in others.iter().chain(known.iter().filter(is_below)) {
            env.compare_with(client, folder, folders);
        }
        // A worktree that lacks a value must not get that of another.
        let file = (client.profile().load_env)(Some(&project.folder), folders).1;
        for (there, _) in others.iter().map(|folder| (client.profile().load_env)(Some(folder), folders)) {
            let lacking = env.values.keys().filter(|name| !there.contains_key(*name));
            env.varying.set.extend(lacking.map(|name| (name.clone(), file.clone())));
        }
        env
    }

    pub fn everywhere(client: Client, projects: &IndexSet<PathBuf>, folders: &Folders) -> Self {
        let (values, file) = (client.profile().load_env)(None, folders);
        let mut env = Self { values, is_own: is_own(&file), ..Self::of_unknown_client(folders) };
        // Claude Code records a worktree under its main one.
        let repositories = projects.iter().filter(|folder| folder.join(".git/worktrees").is_dir());
        let worktrees: Vec<PathBuf> = repositories.flat_map(|root| git::worktrees(root)).collect();
        for folder in projects.iter().chain(&worktrees).collect::<IndexSet<_>>() {
            env.compare_with(client, folder, folders);
        }
        env
    }

    fn compare_with(&mut self, client: Client, folder: &Path, folders: &Folders) {
        let (there, file) = (client.profile().load_env)(Some(folder), folders);
        let differing = there.into_iter().filter(|(name, value)| self.values.get(name) != Some(value));
        self.varying.set.extend(differing.map(|(name, _)| (name, file.clone())));
        self.varying.add(FolderEnv::of(folder, folders));
    }
}

fn is_own(file: &Path) -> bool {
    file.parent().is_some_and(|folder| folder.ends_with(".gemini")) || !file.ends_with(".env")
}
