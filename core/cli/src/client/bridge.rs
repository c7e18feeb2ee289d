//! What goes into a client's files: the `sb stdio` entry and the check-in hooks. Both name the
//! key's file and never hold the key.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use switchboard_proto::home;

use super::kind::{Client, Folders};

pub struct Bridge {
    /// In full, since a desktop client's PATH is not the shell's.
    program: String,
    key_file: String,
    /// Where the core is, if not in the usual place: few clients pass their own variables on.
    env: Map<String, Value>,
}

/// Commands that a client runs at its events.
pub struct Hooks {
    pub file: PathBuf,
    /// Each event, and the item to add to its list.
    pub items: Vec<(&'static str, Value)>,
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
        Ok(Self { program: text(&std::env::current_exe()?)?, key_file: text(key_file)?, env })
    }

    pub fn entry(&self, client: Client) -> Value {
        let mut entry = match client {
            Client::ClaudeCode | Client::Vscode => json!({ "type": "stdio" }),
            _ => json!({}),
        };
        entry["command"] = self.program.as_str().into();
        entry["args"] = json!(["stdio", "--key-file", self.key_file]);
        if !self.env.is_empty() {
            entry["env"] = self.env.clone().into();
        }
        entry
    }

    fn check_in(&self, flags: &[&str]) -> Result<String> {
        let settings =
            self.env.iter().map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()));
        let lead: Vec<String> =
            (!self.env.is_empty()).then(|| "env".to_owned()).into_iter().chain(settings).collect();
        let words = [&self.program[..], "check-in"].into_iter().chain(flags.iter().copied());
        let words = lead.iter().map(String::as_str).chain(words).chain(["--key-file", &self.key_file]);
        Ok(shlex::try_join(words)?)
    }

    /// The whole check-in when a session starts; after that, only what is new.
    pub fn hooks(&self, client: Client, folders: &Folders) -> Result<Option<Hooks>> {
        let (whole, new, own) = (self.check_in(&[])?, self.check_in(&["--new"])?, client.folder(folders));
        let bare = |command: &String| json!({ "command": command });
        let typed = |command: &String| json!({ "type": "command", "command": command });
        let grouped = |command: &String| json!({ "hooks": [typed(command)] });
        let usual = |item: &dyn Fn(&String) -> Value, prompt, tool| {
            vec![("SessionStart", item(&whole)), (prompt, item(&new)), (tool, item(&new))]
        };
        let (file, items) = match client {
            Client::ClaudeCode => {
                (own.join("settings.json"), usual(&grouped, "UserPromptSubmit", "PostToolUse"))
            }
            Client::Codex => (own.join("hooks.json"), usual(&grouped, "UserPromptSubmit", "PostToolUse")),
            Client::Gemini => (own.join("settings.json"), usual(&grouped, "BeforeAgent", "AfterTool")),
            Client::Vscode => (
                folders.home.join(".copilot/hooks/switchboard.json"),
                usual(&typed, "UserPromptSubmit", "PostToolUse"),
            ),
            Client::Cursor => (own.join("hooks.json"), vec![("sessionStart", bare(&whole))]),
            // Its only hook that adds context runs at every turn; a session's first is told everything.
            Client::Hermes => (own.join("config.yaml"), vec![("pre_llm_call", bare(&new))]),
            Client::ClaudeDesktop => return Ok(None),
        };
        Ok(Some(Hooks { file, items }))
    }

    /// Whether this item of an event's list runs a check-in with our key, wherever `sb` was then.
    pub fn is_our_hook(&self, item: &Value) -> bool {
        let hook = if item["hooks"].as_array().is_some_and(|hooks| hooks.len() == 1) {
            &item["hooks"][0]
        } else {
            item
        };
        let words = hook["command"].as_str().and_then(shlex::split).unwrap_or_default();
        words.iter().any(|word| word == "check-in") && words.contains(&self.key_file)
    }
}
