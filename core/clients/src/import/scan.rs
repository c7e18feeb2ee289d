//! Finding the servers in clients' files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use serde_json::Value;

use super::links;
use crate::{
    client::{Client, ClientEnv, Entry, SWITCHED_OFF, lists},
    files::{Document, Files, Folders, Format, Project, git::is_tracked, settings},
};

/// Where clients keep their servers, those without a `sb client` of their own included.
const SERVER_KEYS: [&[&str]; 6] =
    [&["mcpServers"], &["mcp_servers"], &["servers"], &["context_servers"], &["mcp", "servers"], &["mcp"]];

pub struct Scan {
    pub entries: Vec<Entry>,
    /// The folders that the client has a record of.
    pub workspaces: Vec<PathBuf>,
    /// The projects' files that could not be read.
    pub problems: Vec<String>,
}

/// The entries in a client's own file, in every project that it knows, and in the one that the user is in.
pub fn of_client(client: Client, files: &Files, folders: &Folders) -> Result<Scan> {
    let user = files.read(&client.user_file(folders))?;
    let (mut found, mut problems) = (entries(&user, Some(client), None, folders)?, Vec::new());
    let mut known = client.known_projects(&user.root, folders);
    let workspaces = known.iter().cloned().collect();
    let here = Project::at(&folders.current);
    known.extend([here.root, here.top, here.folder]);
    if let Some(within) = client.profile().project_file {
        known.extend(files.paths().filter_map(|file| client.project_of(file)?.canonicalize().ok()));
        let own = user.path.canonicalize().ok();
        for folder in &known {
            let file = folder.join(within);
            if file.is_file() && file.canonicalize().ok() != own {
                match files.read(&file).and_then(|it| entries(&it, Some(client), Some(folder), folders)) {
                    Ok(entries) => found.extend(entries),
                    Err(problem) => problems.push(format!("{problem:#}")),
                }
            }
        }
    }
    (client.profile().reconcile)(&mut found, folders);
    links::reconcile(client, &mut found, folders);
    complete(&mut found, &user.root, &known, folders);
    for entry in found.iter_mut().filter(|entry| entry.left.is_none() && !entry.is_local()) {
        let Some(project) = &entry.project else { continue };
        entry.left = (client.profile().missing_approval)(entry, project, &user.root, folders);
    }
    Ok(Scan { entries: found, workspaces, problems })
}

/// Adds what the client's other files say of each entry.
fn complete(entries: &mut [Entry], user: &Value, known: &IndexSet<PathBuf>, folders: &Folders) {
    let mut envs = std::collections::HashMap::new();
    for entry in entries {
        // An override holds in every worktree, as the local scope does.
        let is_overridden = entry.is_tracked && entry.client == Some(Client::ClaudeCode);
        let spans_worktrees = entry.is_local() || is_overridden || entry.is_shared;
        let folder = entry.project.as_ref().map(|project| project.folder.clone());
        let env = envs.entry((folder, spans_worktrees)).or_insert_with(|| {
            Arc::new(match (entry.client, &entry.project) {
                (None, _) => ClientEnv::of_unknown_client(folders),
                (Some(client), None) => ClientEnv::everywhere(client, known, folders),
                (Some(client), Some(project)) if spans_worktrees => {
                    ClientEnv::in_worktrees(client, project, known, folders)
                }
                (Some(client), Some(project)) => ClientEnv::in_project(client, &project.folder, folders),
            })
        });
        entry.env = env.clone();
        if (entry.profile().is_switched_off)(entry, user, folders) {
            entry.left = Some(SWITCHED_OFF.to_owned());
        }
    }
}

/// The entries in a file that the user named, which counts as approving them.
pub fn of_file(file: &Path, folders: &Folders) -> Result<Vec<Entry>> {
    let file = std::path::absolute(file)?;
    let document = Document::read(&file)?;
    ensure!(document.saved.is_some(), "{}: there is no such file", file.display());
    let (client, project) = owner(&document, folders);
    let mut found = entries(&document, client, project.as_deref(), folders)?;
    let user = client.map(|client| settings(&client.user_file(folders))).unwrap_or_default();
    client.into_iter().for_each(|client| (client.profile().reconcile)(&mut found, folders));
    complete(&mut found, &user, &IndexSet::new(), folders);
    Ok(found)
}

/// Its place, or else its shape, says whose file it is, and for which project.
fn owner(document: &Document, folders: &Folders) -> (Option<Client>, Option<PathBuf>) {
    let file = &document.path;
    if let Some(client) = Client::all().find(|client| client.user_file(folders) == *file) {
        return (Some(client), None);
    }
    for client in Client::all() {
        if let Some(project) = client.project_of(file).and_then(|folder| folder.canonicalize().ok()) {
            return (Some(client), Some(project));
        }
    }
    let name = file.file_name().unwrap_or_default().to_string_lossy().replace('_', "-");
    let client = match document.format {
        Format::Toml => Some(Client::Codex),
        Format::Yaml => Some(Client::Hermes),
        Format::Json if document.root.get("servers").is_some() => Some(Client::Vscode),
        Format::Json if name == ".claude.json" => Some(Client::ClaudeCode),
        Format::Json => Client::all().find(|client| name.starts_with(client.name())),
    };
    (client, None)
}

fn entries(
    document: &Document,
    client: Option<Client>,
    project: Option<&Path>,
    folders: &Folders,
) -> Result<Vec<Entry>> {
    let root = &document.root;
    let at = |keys: &[&str]| keys.iter().fold(root, |value, key| &value[key]);
    let mut maps: Vec<(Vec<&str>, Option<&Path>, &Value)> = Vec::new();
    // Gemini CLI has an `mcp` of its own, which holds no servers.
    let is_ours = |keys: &&&[&str]| !at(keys).is_null() && (client.is_none() || keys[0] != "mcp");
    maps.extend(
        SERVER_KEYS.iter().find(is_ours).map(|keys| (keys.to_vec(), project, &root["mcp"]["excluded"])),
    );
    for (folder, settings) in root["projects"].as_object().into_iter().flatten() {
        if settings["mcpServers"].is_object() {
            let keys = vec!["projects", folder, "mcpServers"];
            maps.push((keys, Some(Path::new(folder)), &settings["disabledMcpServers"]));
        }
    }
    let (lines, allowed, mut entries) = (document.lines(), &root["mcp"]["allowed"], Vec::new());
    let is_tracked = !maps.is_empty() && is_tracked(&document.path, folders);
    for (keys, project, excluded) in maps {
        let parent: Vec<String> = keys.iter().map(|key| (*key).to_owned()).collect();
        let line = |keys: &[String]| lines.get(keys).or(lines.get(&parent)).copied().unwrap_or(1);
        let servers = at(&keys).as_object().with_context(|| {
            let (file, key) = (document.path.display(), keys.join("."));
            format!("{file}:{}: `{key}` should hold servers by name", line(&parent))
        })?;
        let project = project.filter(|_| !servers.is_empty()).map(Project::at);
        let is_off = |name: &str| lists(excluded, name) || allowed.is_array() && !lists(allowed, name);
        entries.extend(servers.iter().map(|(name, value)| Entry {
            client,
            file: document.path.clone(),
            line: line(&[&parent[..], std::slice::from_ref(name)].concat()),
            parent: parent.clone(),
            name: name.clone(),
            value: value.clone(),
            project: project.clone(),
            is_tracked,
            is_shared: false,
            env: Arc::default(),
            left: is_off(name).then(|| SWITCHED_OFF.to_owned()),
            adoptable: Vec::new(),
        }));
    }
    Ok(entries)
}
