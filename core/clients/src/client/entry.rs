//! A server's entry in a client's file.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use super::{Client, ClientEnv, Profile};
use crate::files::Project;

/// What Switchboard is called in a client's file.
pub const ENTRY: &str = "switchboard";

pub const SWITCHED_OFF: &str = "it is switched off";

/// The keys of an entry that say what it runs, in any client. The others are the client's own business.
pub const RUN_KEYS: [&str; 21] = [
    "type",
    "transport",
    "command",
    "args",
    "env",
    "environment",
    "env_vars",
    "envFile",
    "cwd",
    "url",
    "httpUrl",
    "serverUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token",
    "bearer_token_env_var",
    "auth",
    "oauth",
    "oauth_resource",
    "scopes",
];

/// One server, as one file has it.
#[derive(Clone)]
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
    pub project: Option<Project>,
    /// Git tracks its file.
    pub is_tracked: bool,
    /// Several worktrees reach its file, through links.
    pub is_shared: bool,
    pub env: Arc<ClientEnv>,
    /// Why it stays in its client, whatever it holds.
    pub left: Option<String>,
    /// The connectors of which an earlier move may have put one in its place.
    pub adoptable: Vec<String>,
}

impl Entry {
    pub fn profile(&self) -> &'static Profile {
        self.client.map_or(&Profile::DEFAULT, Client::profile)
    }

    /// Whether it is in Claude Code's local scope: for one project, but in the user's own file.
    pub fn is_local(&self) -> bool {
        self.parent.first().is_some_and(|key| key == "projects")
    }

    pub fn find_in<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.parent.iter().try_fold(root, |at, key| at.get(key))?.get(&self.name)
    }
}

/// Whether an entry runs `sb stdio`.
pub fn is_bridge(entry: &Value) -> bool {
    let is_sb = entry["command"].as_str().is_some_and(|command| Path::new(command).ends_with("sb"));
    entry["args"][0] == "stdio"
        && (is_sb || entry["args"].as_array().is_some_and(|args| args.contains(&"--key-file".into())))
}

pub fn lists(list: &Value, name: &str) -> bool {
    list.as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
}
