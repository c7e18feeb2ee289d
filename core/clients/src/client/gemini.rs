//! Gemini CLI.

use std::path::Path;

use serde_json::Value;
use switchboard_process::home;

use super::{Client, Entry, LoadedEnv, Placeholders, Profile, hook::HookFormat, lists, untrusted};
use crate::files::{Folders, Project, env_file, settings};

pub(super) const PROFILE: Profile = Profile {
    name: "gemini",
    title: "Gemini CLI",
    program: Some("gemini"),
    folder: |folders| folders.variable_or("GEMINI_CLI_HOME", "").join(".gemini"),
    user_file: |folders| Client::Gemini.file("settings.json", folders),
    project_file: Some(".gemini/settings.json"),
    instruction_files: &["GEMINI.md"],
    hooks: Some(HookFormat {
        file: |folders| Client::Gemini.user_file(folders),

        update_events: &["BeforeAgent", "AfterTool"],
        idle_event: Some("AfterAgent"),
        ..HookFormat::USUAL
    }),
    note: Some("Gemini CLI starts its servers only in folders that you have trusted."),
    deny_rules: Some(super::deny_rules::for_gemini),
    placeholders: Placeholders::BracedOrBare,
    gives_roots: true,
    redacts: &["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "AUTH", "CREDENTIAL", "PRIVATE", "CERT"],
    project_lists: |_, folders| {
        vec![own("projects.json", folders)["projects"].take(), own("trustedFolders.json", folders)]
    },
    load_env,
    is_switched_off,
    missing_approval,
    ..Profile::DEFAULT
};

fn own(name: &str, folders: &Folders) -> Value {
    settings(&Client::Gemini.file(name, folders))
}

/// It reads only the first file that it finds, and the shell wins.
fn load_env(project: Option<&Path>, folders: &Folders) -> LoadedEnv {
    let own = Client::Gemini.folder(folders);
    let upward = project.into_iter().flat_map(Path::ancestors).chain(own.parent());
    let mut files = upward.flat_map(|folder| [folder.join(".gemini/.env"), folder.join(".env")]);
    let file = files.find(|file| file.is_file()).unwrap_or_default();
    (env_file::read(&file).into_iter().filter(|(name, _)| home::variable(name).is_none()).collect(), file)
}

fn is_switched_off(entry: &Entry, user: &Value, folders: &Folders) -> bool {
    let (allowed, excluded) = (&user["mcp"]["allowed"], &user["mcp"]["excluded"]);
    own("mcp-server-enablement.json", folders)[entry.name.trim().to_lowercase()]["enabled"] == false
        || lists(excluded, &entry.name)
        || allowed.is_array() && !lists(allowed, &entry.name)
}

/// The rule for the deepest folder decides.
fn missing_approval(entry: &Entry, project: &Project, user: &Value, folders: &Folders) -> Option<String> {
    let rules = own("trustedFolders.json", folders);
    let rules = rules.as_object().into_iter().flatten().filter_map(|(named, level)| {
        let named = Path::new(named).canonicalize().ok()?;
        let covered = if level == "TRUST_PARENT" { named.parent()? } else { &named };
        let is_trusted = level == "TRUST_FOLDER" || level == "TRUST_PARENT";
        project.folder.starts_with(covered).then(|| (named.as_os_str().len(), is_trusted))
    });
    let is_trusted = user["security"]["folderTrust"]["enabled"] == false
        || rules.max().is_some_and(|(_, is_trusted)| is_trusted);
    (!is_trusted).then(|| untrusted(entry, project, folders))
}
