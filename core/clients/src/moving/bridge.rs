//! What goes into a client's files: the `sb stdio` entries and the check-in hooks. They name the
//! key's file and never hold the key.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use switchboard_process::{environment::DESKTOP_VARIABLES, home};

use crate::{
    client::{Client, RUN_KEYS, is_bridge},
    files::Folders,
};

#[derive(Clone)]
pub struct Bridge {
    /// In full, since a desktop client's PATH is not the shell's.
    program: String,
    key_file: String,
    /// Where the core is, if not in the usual place: few clients pass their own variables on.
    env: Map<String, Value>,
    /// The address of a Switchboard on another machine.
    url: Option<String>,
}

/// Commands that a client runs at its events.
pub struct Hooks {
    pub file: PathBuf,
    /// Each event, and the item to add to its list.
    pub items: Vec<(&'static str, Value)>,
}

pub fn has_key_file(entry: &Value, key_file: &Path) -> bool {
    let key_file = &*key_file.to_string_lossy();
    is_bridge(entry) && entry["args"].as_array().is_some_and(|args| args.iter().any(|arg| arg == key_file))
}

/// `None` for the combined entry.
pub fn connector_of(entry: &Value) -> Option<&str> {
    entry["args"][1].as_str().filter(|word| !word.starts_with('-'))
}

/// `entry`, running what `other` runs.
pub fn running(entry: &Value, other: &Value) -> Value {
    let mut entry = entry.as_object().cloned().unwrap_or_default();
    entry.retain(|key, _| !RUN_KEYS.contains(&&key[..]) || other.get(key).is_some());
    let runs = other.as_object().into_iter().flatten().filter(|(key, _)| RUN_KEYS.contains(&&key[..]));
    entry.extend(runs.map(|(key, value)| (key.clone(), value.clone())));
    entry.into()
}

/// Codex hands on only the variables that an entry lists, and the bridge may start Switchboard for all.
fn ask_for_desktop(client: Client, entry: &mut Map<String, Value>) {
    if client.profile().lists_env_vars
        && let Value::Array(listed) = entry.entry("env_vars").or_insert_with(|| json!([]))
    {
        let missing = DESKTOP_VARIABLES.map(Value::from).into_iter().filter(|name| !listed.contains(name));
        listed.extend(missing.collect::<Vec<_>>());
    }
}

fn words_of(item: &Value) -> Vec<String> {
    let hook =
        if item["hooks"].as_array().is_some_and(|hooks| hooks.len() == 1) { &item["hooks"][0] } else { item };
    hook["command"].as_str().and_then(shlex::split).unwrap_or_default()
}

impl Bridge {
    pub fn new(key_file: &Path) -> Result<Self> {
        let text = |path: &Path| {
            path.to_str().map(str::to_owned).with_context(|| format!("{} is not UTF-8", path.display()))
        };
        let mut env = Map::new();
        for name in ["SB_HOME", "SB_RUN_DIR"] {
            if let Some(path) = home::path_variable(name) {
                env.insert(name.to_owned(), text(&path)?.into());
            }
        }
        Ok(Self { program: text(&std::env::current_exe()?)?, key_file: text(key_file)?, env, url: None })
    }

    pub fn through(self, url: &str) -> Self {
        Self { url: Some(url.to_owned()), env: Map::new(), ..self }
    }

    /// The arguments that say where Switchboard is, and who calls it.
    fn reaching(&self) -> impl Iterator<Item = &str> {
        self.url.iter().flat_map(|url| ["--url", url]).chain(["--key-file", &self.key_file])
    }

    pub fn entry(&self, client: Client) -> Value {
        let mut entry = if client.profile().has_entry_type { json!({ "type": "stdio" }) } else { json!({}) };
        entry["command"] = self.program.as_str().into();
        entry["args"] = ["stdio"].into_iter().chain(self.reaching()).collect();
        if !self.env.is_empty() {
            entry["env"] = self.env.clone().into();
        }
        entry.as_object_mut().into_iter().for_each(|entry| ask_for_desktop(client, entry));
        entry
    }

    /// What an entry runs to reach one connector.
    pub fn entry_for(&self, client: Client, connector: &str, has_workspace: bool) -> Value {
        let mut entry = self.entry(client);
        entry["args"] = ["stdio", connector].into_iter().chain(self.reaching()).collect();
        // The bridge takes the workspace from its own folder, and editors do not always start it there.
        if has_workspace && client.profile().needs_cwd {
            entry["cwd"] = "${workspaceFolder}".into();
        }
        entry
    }

    /// Whether an earlier run wrote this entry, even if `sb` has moved since.
    pub fn is_ours(&self, entry: &Value) -> bool {
        has_key_file(entry, self.key_file.as_ref())
    }

    /// Points an entry of ours at where `sb` and the core are now.
    pub fn refresh(&self, client: Client, entry: &mut Map<String, Value>) {
        entry.insert("command".into(), self.program.as_str().into());
        if !self.env.is_empty()
            && let Value::Object(env) = entry.entry("env").or_insert_with(|| json!({}))
        {
            env.extend(self.env.clone());
        }
        ask_for_desktop(client, entry);
    }

    fn check_in(&self, flags: &[&str]) -> Result<String> {
        let settings =
            self.env.iter().map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()));
        let lead: Vec<String> =
            (!self.env.is_empty()).then(|| "env".to_owned()).into_iter().chain(settings).collect();
        let words = [&self.program[..], "check-in"].into_iter().chain(flags.iter().copied());
        let words = lead.iter().map(String::as_str).chain(words).chain(self.reaching());
        Ok(shlex::try_join(words)?)
    }

    /// The whole check-in when a session starts; after that, only what is new. Between turns, a wait for news.
    pub fn hooks(&self, client: Client, folders: &Folders) -> Result<Option<Hooks>> {
        let Some(format) = &client.profile().hooks else { return Ok(None) };
        let (whole, new) = (self.check_in(&[])?, self.check_in(&["--new"])?);
        let start = format.start_event.map(|event| (event, (format.item)(&whole)));
        let updates = format.update_events.iter().map(|event| (*event, (format.item)(&new)));
        let mut items: Vec<_> = start.into_iter().chain(updates).collect();
        match format.waking_item {
            Some(item) => {
                let waking = item(&self.check_in(&["--wake", client.name()])?);
                // Codex reports a session's start only with its first prompt.
                let start = format.start_event.filter(|_| client != Client::Codex);
                // Its windows share their servers, so only a hook tells that one has closed.
                let end = (client == Client::Codex).then_some("SessionEnd");
                items.extend(
                    start
                        .into_iter()
                        .chain(format.idle_event)
                        .chain(end)
                        .map(|event| (event, waking.clone())),
                );
            }
            None => {
                let idle = (format.item)(&self.check_in(&["--idle"])?);
                items.extend(format.idle_event.map(|event| (event, idle)));
            }
        }
        Ok(Some(Hooks { file: (format.file)(folders), items }))
    }

    /// Whether `new` takes the place of `old`. A check-in that the user has put at the end of a turn stays.
    pub fn supersedes(&self, new: &Value, old: &Value) -> bool {
        let is_between_turns = |item| words_of(item).iter().any(|word| word == "--wake" || word == "--idle");
        self.is_our_hook(old) && is_between_turns(new) == is_between_turns(old)
    }

    /// Whether this item of an event's list runs a check-in with our key, wherever `sb` was then.
    pub fn is_our_hook(&self, item: &Value) -> bool {
        let words = words_of(item);
        words.iter().any(|word| word == "check-in") && words.contains(&self.key_file)
    }
}
