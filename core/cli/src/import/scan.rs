//! Finding the servers in clients' files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;

use crate::client::{Client, Document, Folders, Format};

/// Where clients keep their servers, those without a `sb client` of their own included.
const SERVER_KEYS: [&[&str]; 6] =
    [&["mcpServers"], &["mcp_servers"], &["servers"], &["context_servers"], &["mcp", "servers"], &["mcp"]];

/// One server, as one file has it.
pub struct Entry {
    /// `None` for a file of a client that is not known.
    pub client: Option<Client>,
    pub file: PathBuf,
    pub line: usize,
    /// The keys of the map that holds it.
    pub parent: Vec<String>,
    pub name: String,
    pub value: Value,
    /// `None` if the client has it in every project.
    pub project: Option<PathBuf>,
    /// The file turns it off from outside the entry.
    pub is_excluded: bool,
}

/// The entries in a client's own file, and in that of the project that the user is in.
/// A file that cannot be read is an error in the list.
pub fn of_client(client: Client, folders: &Folders) -> Vec<Result<Vec<Entry>>> {
    let user_file = client.user_file(folders);
    let project_file = client.project_file().map(|file| folders.current.join(file));
    let project_file = project_file.filter(|file| file.canonicalize().ok() != user_file.canonicalize().ok());
    let read = |file: &Path, project| entries(&Document::read(file)?, Some(client), project);
    let mut found = vec![read(&user_file, None)];
    found.extend(project_file.map(|file| read(&file, Some(&folders.current))));
    if let (Client::ClaudeCode, [_, Ok(in_project)]) = (client, &mut found[..]) {
        exclude_refused(&user_file, in_project);
    }
    found
}

/// Claude Code asks before it runs a server of `.mcp.json`, and keeps the answer elsewhere.
fn exclude_refused(user_file: &Path, entries: &mut [Entry]) {
    let Some(project) = entries.first().and_then(|entry| entry.project.clone()) else { return };
    let root = |file: &Path| Document::read(file).map(|document| document.root).unwrap_or_default();
    let answers = [
        root(user_file)["projects"][project.to_string_lossy().as_ref()].clone(),
        root(&project.join(".claude/settings.local.json")),
    ];
    for entry in entries {
        entry.is_excluded |=
            answers.iter().any(|answer| lists(&answer["disabledMcpjsonServers"], &entry.name));
    }
}

/// The entries in a file that the user named. Its place, or else its shape, says whose it is.
pub fn of_file(file: &Path, folders: &Folders) -> Result<Vec<Entry>> {
    let file = std::path::absolute(file)?;
    let document = Document::read(&file)?;
    ensure!(document.saved.is_some(), "{}: there is no such file", file.display());
    let clients = || Client::value_variants().iter().copied();
    if let Some(client) = clients().find(|client| client.user_file(folders) == file) {
        return entries(&document, Some(client), None);
    }
    for client in clients() {
        if let Some(within) = client.project_file().map(Path::new).filter(|within| file.ends_with(within)) {
            let project =
                file.ancestors().nth(within.components().count()).and_then(|dir| dir.canonicalize().ok());
            return entries(&document, Some(client), project.as_deref());
        }
    }
    let name = file.file_name().unwrap_or_default().to_string_lossy().replace('_', "-");
    let client = match document.format {
        Format::Toml => Some(Client::Codex),
        Format::Yaml => Some(Client::Hermes),
        Format::Json if document.root.get("servers").is_some() => Some(Client::Vscode),
        Format::Json if name == ".claude.json" => Some(Client::ClaudeCode),
        Format::Json => clients().find(|client| name.starts_with(client.name())),
    };
    entries(&document, client, None)
}

fn lists(list: &Value, name: &str) -> bool {
    list.as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
}

fn entries(document: &Document, client: Option<Client>, project: Option<&Path>) -> Result<Vec<Entry>> {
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
    for (keys, project, excluded) in maps {
        let parent: Vec<String> = keys.iter().map(|key| (*key).to_owned()).collect();
        let line = |keys: &[String]| lines.get(keys).or(lines.get(&parent)).copied().unwrap_or(1);
        let servers = at(&keys).as_object().with_context(|| {
            format!(
                "{}:{}: `{}` should hold servers by name",
                document.path.display(),
                line(&parent),
                keys.join(".")
            )
        })?;
        entries.extend(servers.iter().map(|(name, value)| Entry {
            client,
            file: document.path.clone(),
            line: line(&[&parent[..], std::slice::from_ref(name)].concat()),
            parent: parent.clone(),
            name: name.clone(),
            value: value.clone(),
            project: project.map(Path::to_owned),
            is_excluded: lists(excluded, name) || allowed.is_array() && !lists(allowed, name),
        }));
    }
    Ok(entries)
}
