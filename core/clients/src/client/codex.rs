//! Codex.

use std::path::Path;

use serde_json::Value;

use super::{
    Client, Entry, Placeholders, Profile, RUN_KEYS, answers_for, hook::HookFormat, is_bridge, load_env_file,
    untrusted,
};
use crate::files::{Folders, Project};

pub(super) const PROFILE: Profile = Profile {
    name: "codex",
    title: "Codex",
    program: Some("codex"),
    folder: |folders| folders.variable_or("CODEX_HOME", ".codex"),
    user_file: |folders| Client::Codex.file("config.toml", folders),
    project_file: Some(".codex/config.toml"),
    servers_key: "mcp_servers",
    instruction_files: &["AGENTS.override.md", "AGENTS.md"],
    hooks: Some(HookFormat {
        file: |folders| Client::Codex.file("hooks.json", folders),
        idle_event: Some("Stop"),
        waking_item: Some(HookFormat::USUAL.item),
        ..HookFormat::USUAL
    }),
    note: Some("Codex skips a hook until you trust it: do so at its next start, under `Hooks need review`."),
    deny_rules: Some(super::deny_rules::for_codex),
    placeholders: Placeholders::None,
    lists_env_vars: true,
    passes_shell_env: false,
    project_lists: |user, _| vec![user["projects"].clone()],
    load_env: |_, folders| load_env_file(Client::Codex.file(".env", folders)),
    reconcile,
    missing_approval,
    ..Profile::DEFAULT
};

fn missing_approval(entry: &Entry, project: &Project, user: &Value, folders: &Folders) -> Option<String> {
    let level = |folder: &Path| answers_for(folder, user).find_map(|it| it["trust_level"].as_str());
    let level = [&project.folder, &project.top, &project.root].into_iter().find_map(|it| level(it));
    (level != Some("trusted")).then(|| untrusted(entry, project, folders))
}

/// Codex merges a project's table into the user's, key by key.
fn reconcile(entries: &mut Vec<Entry>, folders: &Folders) {
    let run_keys = |entry: &Value| RUN_KEYS.iter().filter(|key| !entry[**key].is_null()).count();
    entries.retain(|entry| entry.project.is_none() || !entry.value.is_object() || run_keys(&entry.value) > 0);
    for over in 0..entries.len() {
        let is_under = |entry: &Entry| entry.project.is_none() && entry.name == entries[over].name;
        let Some(under) = entries.iter().position(is_under).filter(|under| *under != over) else { continue };
        if stands_alone(&entries[over].value, &entries[under].value) {
            continue;
        }
        for (index, other) in [(over, under), (under, over)] {
            let other = folders.show(&entries[other].file);
            entries[index].left.get_or_insert(format!("Codex merges it with the one in {other}, key by key"));
        }
    }
}

/// Whether the project's entry says all that is run, whatever becomes of the user's.
fn stands_alone(project: &Value, user: &Value) -> bool {
    let is_replaced = |key: &&str| match (&user[*key], &project[*key]) {
        (Value::Null, _) => true,
        (Value::Object(under), over) => under.keys().all(|name| over.get(name).is_some()),
        (_, over) => !over.is_null(),
    };
    project["command"].is_string()
        && project["args"].is_array()
        && (is_bridge(user) || RUN_KEYS.iter().all(is_replaced))
}
