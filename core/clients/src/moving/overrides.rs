//! Overriding an entry of a tracked `.mcp.json` in Claude Code's local scope, which is private.

use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::record::Moved;
use crate::{
    client::{Client, ClientEnv, Entry, claude_code},
    files::{Document, Folders, Project, git},
};

const FILE_NAME: &str = ".mcp.json";

/// Where the local scope of this project is in the user's file.
pub fn keys(project: &Path) -> Vec<String> {
    vec!["projects".into(), project.to_string_lossy().into_owned(), "mcpServers".into()]
}

pub fn fingerprint(entry: &Value) -> String {
    let mut entry = entry.clone();
    entry.sort_all_objects();
    hex::encode(Sha256::digest(entry.to_string()))
}

/// `None` if the file cannot be read, as in the middle of a merge.
fn entry_in(file: &Path, name: &str) -> Option<Value> {
    Some(Document::read(file).ok()?.root["mcpServers"][name].clone())
}

pub fn is_stale(moved: &Moved, folders: &Folders) -> bool {
    why_stale(moved, folders).is_some()
}

/// What has happened since the override was written, so that it no longer runs what the tracked entry would.
pub fn why_stale(moved: &Moved, folders: &Folders) -> Option<String> {
    let (overridden, name) = (moved.overridden.as_ref()?, &moved.name);
    let now = entry_in(&moved.file, name);
    if now.as_ref().is_some_and(|now| fingerprint(now) != overridden.sha256)
        || refusing_worktree(name, &overridden.project, folders).is_some()
    {
        return Some(format!("{name} has changed in {}, or been refused", folders.show(&moved.file)));
    }
    let now = now?;
    let text = Some(now.to_string()).filter(|text| text.contains("${"))?;
    let project = Project::at(&overridden.project);
    let env = ClientEnv::in_worktrees(Client::ClaudeCode, &project, &Default::default(), folders);
    let is_taken = |variable: &String| {
        // A value that the entry sets outright is the server's to fill in.
        now["env"][variable].as_str().is_none_or(|own| own.contains(variable))
            && ["}", ":-"].iter().any(|end| text.contains(&format!("${{{variable}{end}")))
    };
    let (variable, file) = env.varying.set.iter().filter(|(variable, _)| is_taken(variable)).min()?;
    Some(format!("{name} takes {variable}, which {} sets for one folder", folders.show(file)))
}

fn refusing_worktree(name: &str, root: &Path, folders: &Folders) -> Option<PathBuf> {
    git::worktrees(root).into_iter().find(|worktree| claude_code::is_refused(name, worktree, folders))
}

/// Why this entry of a tracked file cannot be overridden.
pub fn why_blocked(entry: &Entry, folders: &Folders) -> Option<String> {
    let tracked = "Git tracks its file";
    let (Some(client @ Client::ClaudeCode), Some(project)) = (entry.client, &entry.project) else {
        let client = entry.client.map_or("its client", Client::title);
        return Some(format!("{tracked}, and {client} has no private place to override it"));
    };
    let user_file = client.user_file(folders);
    if git::is_tracked(&user_file, folders) {
        return Some(format!("Git tracks {}", folders.show(&user_file)));
    } else if project.folder != project.root {
        let root = folders.show(&project.root);
        return Some(format!("{tracked}, and an override would hold in all of {root}"));
    } else if let Some(worktree) = refusing_worktree(&entry.name, &project.root, folders) {
        let worktree = folders.show(&worktree);
        return Some(format!("{tracked}, and an override would run it in {worktree}, where you refused it"));
    }
    // The override would hide these too.
    let others = git::worktrees(&project.root).into_iter().map(|worktree| worktree.join(FILE_NAME));
    let mut others = others.chain(git::tracked_below(&project.root, FILE_NAME));
    let differs =
        |file: &Path| entry_in(file, &entry.name).is_some_and(|it| !it.is_null() && it != entry.value);
    let other = others.find(|file| differs(file))?;
    Some(format!("{tracked}, and an override would hide the different one in {}", folders.show(&other)))
}
