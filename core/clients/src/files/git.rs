//! What Git knows of a client's file, and of the folder that it is in.

use std::{
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use super::{Folders, read_text};

/// Where people keep a bare repository whose work tree is their home.
const DOTFILES: [&str; 4] = [".dotfiles", ".dotfiles.git", ".cfg", ".local/share/yadm/repo.git"];

/// Runs none of the repository's own programs, and writes nothing to it.
fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.args(["--no-optional-locks", "-c", "core.fsmonitor=false"]).current_dir(folder).stdin(Stdio::null());
    for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(inherited);
    }
    git
}

fn fields(output: std::io::Result<Output>) -> Option<Vec<String>> {
    let output = output.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).split_terminator('\0').map(str::to_owned).collect())
}

/// The root of the worktree that holds this folder.
pub fn worktree_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").is_file() || folder.join(".git/HEAD").exists())
}

/// Every worktree of the repository at this root, the main one first.
pub fn worktrees(root: &Path) -> Vec<PathBuf> {
    let listed = fields(git(root).args(["worktree", "list", "--porcelain", "-z"]).output());
    let listed = listed.iter().flatten().filter_map(|field| field.strip_prefix("worktree "));
    let listed: Vec<PathBuf> = listed.filter_map(|path| Path::new(path).canonicalize().ok()).collect();
    // For a submodule Git lists the folder of its objects.
    if listed.iter().any(|listed| listed == root) { listed } else { vec![root.to_owned()] }
}

/// For a linked worktree, the root of its project as the core has it: the folder around the shared
/// `.git` or `.bare`, or else the bare repository itself.
pub fn shared_root(top: &Path) -> Option<PathBuf> {
    let follow = |folder: &Path, file: &str| {
        let file = Some(folder.join(file)).filter(|file| file.is_file())?;
        folder.join(read_text(&file).ok()??.trim_start_matches("gitdir:").trim()).canonicalize().ok()
    };
    let own = follow(top, ".git")?;
    let common = follow(&own, "commondir").filter(|_| follow(&own, "gitdir") == Some(top.join(".git")))?;
    let is_hidden = common.file_name()?.as_encoded_bytes().starts_with(b".");
    Some(if is_hidden { common.parent()? } else { &common }.to_owned())
}

/// The tracked files of this name in a worktree's subfolders.
pub fn tracked_below(root: &Path, name: &str) -> Vec<PathBuf> {
    let listed = fields(git(root).args(["ls-files", "-z", "--", &format!("*/{name}")]).output());
    listed.into_iter().flatten().map(|file| root.join(file)).collect()
}

/// Whether a repository that may hold the file lists it when asked so. `None` if Git cannot say.
fn is_listed(file: &Path, folders: &Folders, question: &[&str]) -> Option<bool> {
    let Ok(file) = file.canonicalize() else { return Some(false) };
    let (folder, name) = file.parent().zip(file.file_name())?;
    let ask = |git: &mut Command| {
        let listed = git.arg("--literal-pathspecs").args(question).args(["-z", "--"]).arg(name).output();
        fields(listed).map(|listed| !listed.is_empty())
    };
    let in_dotfiles = DOTFILES.iter().map(|name| folders.home.join(name)).any(|repository| {
        repository.join("HEAD").is_file()
            && ask(git(folder).arg("--git-dir").arg(repository).arg("--work-tree").arg(&folders.home))
                == Some(true)
    });
    if in_dotfiles || worktree_of(folder).is_none() { Some(in_dotfiles) } else { ask(&mut git(folder)) }
}

/// A link is followed, as writing would follow it. A file in a repository that Git cannot read counts.
pub fn is_tracked(file: &Path, folders: &Folders) -> bool {
    is_listed(file, folders, &["ls-files"]).unwrap_or(true)
}

/// Whether it is tracked and as it was committed, so that any edit would show in `git status`.
pub fn is_committed(file: &Path, folders: &Folders) -> bool {
    is_tracked(file, folders)
        && is_listed(file, folders, &["diff", "--no-ext-diff", "--name-only", "HEAD"]) == Some(false)
}

/// Whether `git add -A` would begin to track it.
pub fn could_be_committed(file: &Path, folders: &Folders) -> bool {
    file.parent().and_then(worktree_of).is_some()
        && is_listed(file, folders, &["ls-files", "--others", "--exclude-standard"]) == Some(true)
}
