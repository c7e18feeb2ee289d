//! Claude Code.

use std::path::Path;

use serde_json::{Value, json};

use super::{Client, Entry, LoadedEnv, Profile, answers_for, hook::HookFormat, is_bridge, lists};
use crate::files::{Folders, Project, git, settings};

pub(super) const PROFILE: Profile = Profile {
    name: "claude-code",
    title: "Claude Code",
    program: Some("claude"),
    folder: |folders| folders.variable_or("CLAUDE_CONFIG_DIR", ".claude"),
    user_file: |folders| folders.variable_or("CLAUDE_CONFIG_DIR", "").join(".claude.json"),
    project_file: Some(".mcp.json"),
    instruction_files: &["CLAUDE.md"],
    hooks: Some(HookFormat { idle_event: Some("Stop"), waking_item: Some(waking_item), ..HookFormat::USUAL }),
    deny_rules: Some(super::deny_rules::for_claude_code),
    has_entry_type: true,
    gives_roots: true,
    project_lists: |user, _| vec![user["projects"].clone()],
    load_env,
    reconcile,
    is_switched_off,
    missing_approval,
    redirect_uri: |port, _| port.map(|port| format!("http://localhost:{port}/callback")),
    ..Profile::DEFAULT
};

const MANAGED_SETTINGS: [&str; 2] = [
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
];

/// It runs in the background, and its exit code 2 starts a turn. It has to wait longer than the usual ten minutes.
fn waking_item(command: &str) -> Value {
    let hook = json!({
        "type": "command",
        "command": command,
        "asyncRewake": true,
        "timeout": 86_400,
        "rewakeMessage": "Switchboard:",
        "rewakeSummary": "News from Switchboard",
    });
    json!({ "hooks": [hook] })
}

fn load_env(project: Option<&Path>, folders: &Folders) -> LoadedEnv {
    let in_project = |folder: &Path| {
        ["settings.json", "settings.local.json"].map(|name| folder.join(".claude").join(name))
    };
    let (mut values, mut last) = LoadedEnv::default();
    let own = Client::ClaudeCode.file("settings.json", folders);
    for file in [own].into_iter().chain(project.into_iter().flat_map(in_project)) {
        let Some(Value::Object(env)) = settings(&file).get("env").cloned() else { continue };
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        values.extend(env.into_iter().map(|(name, value)| (name, text(value))));
        last = file;
    }
    (values, last)
}

/// The local scope hides `.mcp.json`, in the project's subfolders and worktrees too.
fn reconcile(entries: &mut Vec<Entry>, _: &Folders) {
    let all = entries.clone();
    entries.retain_mut(|entry| {
        let Some(project) = entry.project.as_ref().filter(|_| !entry.is_local()) else { return true };
        let at_root = |other: &&Entry| {
            other.name == entry.name && other.project.as_ref().is_some_and(|it| it.folder == project.root)
        };
        match all.iter().filter(at_root).find(|other| other.is_local()) {
            Some(local) if is_bridge(&local.value) => is_bridge(&entry.value),
            Some(_) => {
                entry.left = Some("an entry of that name in the local scope hides it".into());
                true
            }
            // The same tracked file, checked out again.
            None => {
                let is_copy = entry.is_tracked && project.folder != project.root;
                !(is_copy
                    && all.iter().filter(at_root).any(|other| other.is_tracked && other.value == entry.value))
            }
        }
    });
}

fn is_switched_off(entry: &Entry, user: &Value, folders: &Folders) -> bool {
    let Some(project) = entry.project.as_ref().filter(|_| !entry.is_local()) else { return false };
    answers_about(project, user, folders).iter().any(|(answers, _)| {
        ["disabledMcpjsonServers", "disabledMcpServers"].iter().any(|key| lists(&answers[key], &entry.name))
    })
}

fn missing_approval(entry: &Entry, project: &Project, user: &Value, folders: &Folders) -> Option<String> {
    let approves = |answers: &Value| {
        answers["enableAllProjectMcpServers"] == true || lists(&answers["enabledMcpjsonServers"], &entry.name)
    };
    let answers = answers_about(project, user, folders);
    let is_approved = answers.iter().any(|(answers, is_the_users)| *is_the_users && approves(answers));
    (!is_approved).then(|| "it has not been approved in Claude Code".into())
}

/// Whether the user has said no to this server of a project's `.mcp.json`.
pub fn is_refused(name: &str, folder: &Path, folders: &Folders) -> bool {
    let user = settings(&Client::ClaudeCode.user_file(folders));
    let answers = answers_about(&Project::at(folder), &user, folders);
    answers.iter().any(|(answers, _)| lists(&answers["disabledMcpjsonServers"], name))
}

/// Each place with answers about a project's servers, and whether a yes in it is the user's own.
fn answers_about(project: &Project, user: &Value, folders: &Folders) -> Vec<(Value, bool)> {
    let accepts = |folder| answers_for(folder, user).any(|answers| answers["hasTrustDialogAccepted"] == true);
    let is_trusted = project.folder.ancestors().chain([project.root.as_path()]).any(accepts);
    let own = Client::ClaudeCode.file("settings.json", folders);
    let files = MANAGED_SETTINGS.iter().map(Path::new).chain([own.as_path()]);
    let mut answers: Vec<_> = files.map(|file| (settings(file), true)).collect();
    for folder in indexmap::IndexSet::from([&project.folder, &project.root]) {
        let (shared, local) =
            (folder.join(".claude/settings.json"), folder.join(".claude/settings.local.json"));
        answers.extend(answers_for(folder, user).map(|answers| (answers.clone(), true)));
        answers.push((settings(&shared), is_trusted));
        answers.push((settings(&local), is_trusted || !git::is_tracked(&local, folders)));
    }
    answers
}
