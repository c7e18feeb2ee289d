//! A project folder, and the worktrees and repository around it.

use std::path::{Path, PathBuf};

use switchboard_process::home::path_variable;

use super::git;

/// A folder that has servers of its own.
#[derive(Clone)]
pub struct Project {
    pub folder: PathBuf,
    /// The root of its worktree, or else the folder.
    pub top: PathBuf,
    /// The main worktree of its repository, or else the folder.
    pub root: PathBuf,
    /// What the core takes for the project's root. It differs from `root` if the repository is bare.
    pub repository: PathBuf,
}

impl Project {
    pub fn at(folder: &Path) -> Self {
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        // A repository at the home holds dotfiles, not every folder below.
        let home = path_variable("HOME").and_then(|home| home.canonicalize().ok());
        let top =
            git::worktree_of(&folder).filter(|top| Some(*top) != home.as_deref() && top.parent().is_some());
        let top = top.unwrap_or(&folder).to_owned();
        let main = top.join(".git").is_file().then(|| git::worktrees(&top).into_iter().next());
        let main = main.flatten().filter(|main| main.join(".git").exists());
        let repository =
            git::shared_root(&top).filter(|it| Some(it) != home.as_ref() && it.parent().is_some());
        let root = main.unwrap_or_else(|| top.clone());
        Self { repository: repository.unwrap_or_else(|| root.clone()), root, top, folder }
    }

    /// The entry of `projects:` that covers this folder in every worktree.
    pub fn offered_in(&self) -> PathBuf {
        let folder = self.within(&self.repository);
        // A bare repository has no subfolders to name.
        if self.repository == self.root || folder.is_dir() { folder } else { self.repository.clone() }
    }

    /// The same folder in each of the other worktrees that has it.
    pub fn in_other_worktrees(&self) -> Vec<PathBuf> {
        let tops = git::worktrees(&self.top).into_iter().filter(|top| top.join(".git").exists());
        tops.map(|top| self.within(&top)).filter(|it| *it != self.folder && it.is_dir()).collect()
    }

    fn within(&self, top: &Path) -> PathBuf {
        top.iter().chain(self.folder.strip_prefix(&self.top).into_iter().flatten()).collect()
    }
}
