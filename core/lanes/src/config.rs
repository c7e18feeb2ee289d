//! The runner's JSON file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use switchboard_process::{
    home::{self, DEFAULT_LISTEN, path_variable, variable},
    lane_run::RUNNER,
    text::misspelt,
};

use crate::clients::Client;

/// The keys that keep tasks from running.
const RESTRICTING_KEYS: [&str; 9] = [
    "enabled",
    "lanes",
    "trusted_creators",
    "manual_markers",
    "skip_boards",
    "skip_cards",
    "daily_cap",
    "daily_budget_usd",
    "daily_budget_tokens",
];

#[derive(Deserialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
    pub switchboard_url: Option<String>,
    pub token: Option<String>,
    lanes: IndexMap<String, LaneConfig>,
    #[serde(deserialize_with = "listed_or_everyone")]
    trusted_creators: Trusted,
    pub manual_markers: Vec<String>,
    pub skip_boards: Vec<String>,
    pub skip_cards: Vec<String>,
    pub max_runtime_minutes: f64,
    pub claim_ttl_minutes: u32,
    pub state_path: PathBuf,
    pub log_path: PathBuf,
    pub runs_dir: PathBuf,
    pub worktrees_dir: PathBuf,
    #[serde(skip)]
    clients: Vec<AddedClient>,
    #[serde(skip)]
    pub operator: Option<String>,
    #[serde(flatten)]
    unknown: IndexMap<String, Value>,
}

#[derive(Default, Deserialize)]
struct LaneConfig {
    enabled: Option<bool>,
    command: Option<Vec<String>>,
    cwd: Option<PathBuf>,
    daily_cap: Option<u32>,
    concurrency: Option<usize>,
    daily_budget_usd: Option<f64>,
    daily_budget_tokens: Option<u64>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    allow: Vec<String>,
    #[serde(default)]
    grants: Vec<String>,
    receipt: Option<bool>,
    #[serde(flatten)]
    unknown: IndexMap<String, Value>,
}

#[derive(Debug, PartialEq)]
pub struct Lane {
    pub name: String,
    pub program: Program,
    /// The agent of the client that works it, if that was added.
    pub agent: String,
    pub cwd: Option<PathBuf>,
    pub daily_cap: u32,
    pub concurrency: usize,
    pub daily_budget_usd: Option<f64>,
    pub daily_budget_tokens: Option<u64>,
    /// What a run's key may call, beside the team's tools.
    pub grants: Vec<String>,
    pub needs_receipt: bool,
}

#[derive(Debug, PartialEq)]
pub enum Program {
    /// `args` are added to our command line, and `allow` to the shell commands that it permits.
    Client {
        client: Client,
        args: Vec<String>,
        allow: Vec<String>,
    },
    Command(Vec<String>),
}

/// Trusted by default, beside the operator and the clients that were added.
const USUAL_CREATORS: [&str; 4] = ["human", "claude", "codex", "operator"];

/// A client for which `sb client add` was run.
#[derive(Clone)]
pub struct AddedClient {
    pub agent: String,
    pub lane: String,
}

#[derive(Default)]
enum Trusted {
    #[default]
    Usual,
    Listed(Vec<String>),
    Everyone,
}

fn listed_or_everyone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Trusted, D::Error> {
    Ok(Option::deserialize(deserializer)?.map_or(Trusted::Everyone, Trusted::Listed))
}

fn configured(value: &Option<String>, or_variable: &str) -> Option<String> {
    value.clone().filter(|value| !value.is_empty()).or_else(|| variable(or_variable))
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

impl Default for Config {
    fn default() -> Self {
        let dir =
            path_variable("XDG_STATE_HOME").unwrap_or_else(|| "~/.local/state".into()).join("switchboard");
        Self {
            enabled: true,
            switchboard_url: None,
            token: None,
            lanes: IndexMap::new(),
            trusted_creators: Trusted::Usual,
            manual_markers: owned(&["[manual]", "no-auto", "[interactive]"]),
            skip_boards: Vec::new(),
            skip_cards: Vec::new(),
            max_runtime_minutes: 120.0,
            claim_ttl_minutes: 30,
            state_path: dir.join("lane_runner_state.json"),
            log_path: dir.join("lane-runner.log"),
            runs_dir: dir.join("lane-runs"),
            worktrees_dir: dir.join("worktrees"),
            clients: Vec::new(),
            operator: None,
            unknown: IndexMap::new(),
        }
    }
}

impl Config {
    /// The file in the home, if there is one.
    pub fn usual_file() -> Option<PathBuf> {
        Some(home::config_dir().ok()?.join("lane_runner.json")).filter(|path| path.exists())
    }

    pub fn load(file: Option<&Path>, clients: Vec<AddedClient>) -> Result<Self> {
        let Some(path) = file else { return Self::parse("{}", clients) };
        let text = fs::read_to_string(path).map_err(Into::into);
        text.and_then(|text| Self::parse(&text, clients)).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, clients: Vec<AddedClient>) -> Result<Self> {
        let json: Value =
            jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default())?;
        ensure!(!json.is_null(), "it is empty. Write {{}} for the defaults, or delete it.");
        ensure!(json.is_object(), r#"expected a JSON object, such as {{"lanes": {{}}}}"#);
        let mut config: Self = serde_path_to_error::deserialize(json)?;
        // A misspelt `enabled` or `skip_boards` would start what was meant to stay.
        let in_lanes = config.lanes.values().flat_map(|lane| lane.unknown.keys());
        for key in config.unknown.keys().chain(in_lanes).filter(|key| !key.starts_with(['_', '$'])) {
            if let Some(known) = misspelt(key, &RESTRICTING_KEYS) {
                bail!("{key} is not a key. Did you mean {known}?");
            }
        }
        for name in config.skip_boards.iter_mut().chain(&mut config.skip_cards) {
            *name = name.trim().to_lowercase();
        }
        config.lanes = config.lanes.into_iter().map(|(name, lane)| (name.to_lowercase(), lane)).collect();
        let has_key = config.token().is_some();
        for client in Client::ALL {
            let is_added = clients.iter().any(|added| added.lane == client.lane());
            let is_named = config.lanes.contains_key(client.lane());
            let lane = config.lanes.entry(client.lane().into()).or_default();
            lane.enabled.get_or_insert(match client {
                Client::Gemini => (is_added || is_named) && lane.command.is_none(),
                _ => is_added || is_named || has_key,
            });
        }
        config.clients = clients;
        for (name, lane) in config.lanes.iter().filter(|(_, lane)| lane.enabled == Some(true)) {
            let is_clients = lane.command.is_none() && Client::of_lane(name).is_some();
            ensure!(
                is_clients || (lane.args.is_empty() && lane.allow.is_empty()),
                "lanes.{name}: args and allow add to the built-in command. With a command of your own, put them in it."
            );
            ensure!(
                lane.daily_budget_usd.is_none()
                    || !matches!(Client::of_lane(name), Some(Client::Codex | Client::Gemini))
                    || !is_clients,
                "lanes.{name}.daily_budget_usd would do nothing, since {name} reports no cost. Set daily_budget_tokens."
            );
            let has_command = is_clients || lane.command.as_ref().is_some_and(|command| !command.is_empty());
            ensure!(
                has_command,
                r#"lanes.{name}.command is required, as a list such as ["codex", "exec", "-"]"#
            );
        }
        let minutes = config.max_runtime_minutes;
        ensure!(minutes > 0.0 && minutes <= 1e6, "max_runtime_minutes must be over 0 and at most 1000000");
        let folders = config.lanes.values_mut().filter_map(|lane| lane.cwd.as_mut());
        for path in folders.chain([
            &mut config.state_path,
            &mut config.log_path,
            &mut config.runs_dir,
            &mut config.worktrees_dir,
        ]) {
            *path = match path.strip_prefix("~") {
                Ok(rest) => path_variable("HOME").ok_or_else(|| anyhow!("HOME is not set"))?.join(rest),
                Err(_) => std::path::absolute(&*path)?,
            };
        }
        Ok(config)
    }

    /// Keys that begin with `_` or `$` are the usual comments of JSON.
    pub fn warnings(&self) -> Vec<String> {
        let lanes = self.lanes.iter().map(|(name, lane)| (format!("lanes.{name}."), &lane.unknown));
        let maps = [(String::new(), &self.unknown)].into_iter().chain(lanes);
        let keys = maps.flat_map(|(prefix, unknown)| {
            unknown.keys().filter(|key| !key.starts_with(['_', '$'])).map(move |key| format!("{prefix}{key}"))
        });
        let unknown =
            keys.map(|key| format!("the runner's config has the unknown key {key}, which does nothing"));
        let unset = self.lanes.iter().filter(|(_, lane)| lane.enabled.is_none());
        unknown
            .chain(unset.map(|(name, _)| format!(r#"the lane {name} is off until it has "enabled": true"#)))
            .collect()
    }

    /// Takes all but the address, the key and the files that the runner has open.
    pub fn update_rules(&mut self, newer: Self) {
        let Self { switchboard_url, token, state_path, log_path, .. } = std::mem::replace(self, newer);
        (self.switchboard_url, self.token) = (switchboard_url, token);
        (self.state_path, self.log_path) = (state_path, log_path);
    }

    pub fn url(&self) -> String {
        let url = configured(&self.switchboard_url, "SWITCHBOARD_URL");
        url.unwrap_or_else(|| format!("http://{DEFAULT_LISTEN}")).trim_end_matches('/').to_owned()
    }

    fn token(&self) -> Option<String> {
        configured(&self.token, "SWITCHBOARD_TOKEN")
            .map(|key| key.trim().to_owned())
            .filter(|key| !key.is_empty())
    }

    /// `None` for a runner that uses the core's sockets.
    pub fn key(&self) -> Result<Option<String>> {
        ensure!(
            self.token().is_some() || self.switchboard_url.as_ref().is_none_or(String::is_empty),
            "the runner has no key for its switchboard_url. Set SWITCHBOARD_TOKEN, or take the URL out to use the \
             Switchboard on this machine, which needs no key."
        );
        Ok(self.token())
    }

    pub fn enabled_lanes(&self) -> Vec<Lane> {
        let enabled = self.lanes.iter().filter(|(_, lane)| self.enabled && lane.enabled == Some(true));
        let lanes = enabled.map(|(name, lane)| Lane {
            name: name.clone(),
            program: match Client::of_lane(name).filter(|_| lane.command.is_none()) {
                Some(client) => {
                    Program::Client { client, args: lane.args.clone(), allow: lane.allow.clone() }
                }
                None => Program::Command(lane.command.clone().unwrap_or_default()),
            },
            agent: self
                .clients
                .iter()
                .find(|added| added.lane == *name)
                .map(|added| added.agent.clone())
                .unwrap_or_default(),
            daily_budget_usd: lane.daily_budget_usd,
            daily_budget_tokens: lane.daily_budget_tokens,
            grants: lane.grants.clone(),
            needs_receipt: lane.receipt.unwrap_or(true),
            cwd: lane.cwd.clone(),
            daily_cap: lane.daily_cap.unwrap_or(8),
            concurrency: lane.concurrency.unwrap_or(1),
        });
        lanes.collect()
    }

    /// `None` for everyone. A client that was added also goes by its lane's name.
    pub fn trusted(&self) -> Option<Vec<String>> {
        let (listed, operator) = match &self.trusted_creators {
            Trusted::Everyone => return None,
            Trusted::Listed(listed) => (listed.clone(), None),
            Trusted::Usual => {
                let added = self.clients.iter().map(|added| added.agent.clone());
                (owned(&USUAL_CREATORS).into_iter().chain(added).collect(), self.operator.clone())
            }
        };
        let by_lane =
            self.clients.iter().filter(|added| listed.contains(&added.lane)).map(|added| added.agent.clone());
        Some(listed.iter().cloned().chain(by_lane).chain(operator).chain([RUNNER.to_owned()]).collect())
    }

    pub fn trusts(&self, agent: Option<&str>) -> bool {
        self.trusted().is_none_or(|trusted| trusted.iter().any(|name| Some(name.as_str()) == agent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_are_merged_into_the_standard_ones() {
        let text = "\u{feff}{\r\n// mine\r\n\"_note\": 1, \"colour\": [], \"skip_boards\": [\" Shop\"], \"trusted_creators\": null, \"lanes\": {
            \"Codex\": {\"daily_cap\": 2}, \"claude\": {\"enabled\": false}, \"new\": {\"command\": [\"x\"]},}}";
        let config = Config::parse(text, Vec::new()).unwrap();
        let codex = Lane {
            name: "codex".into(),
            program: Program::Client { client: Client::Codex, args: Vec::new(), allow: Vec::new() },
            agent: String::new(),
            daily_budget_usd: None,
            daily_budget_tokens: None,
            grants: Vec::new(),
            needs_receipt: true,
            cwd: None,
            daily_cap: 2,
            concurrency: 1,
        };
        assert_eq!(config.enabled_lanes(), [codex]);
        assert_eq!(config.skip_boards, ["shop"]);
        assert!(config.trusts(None) && !Config::default().trusts(None));
        let off = r#"the lane new is off until it has "enabled": true"#;
        assert_eq!(
            config.warnings(),
            ["the runner's config has the unknown key colour, which does nothing", off]
        );
    }

    #[test]
    fn lanes_and_trust_follow_the_added_clients() {
        let added = [("claude-code", "claude"), ("gemini", "gemini"), ("cursor", "cursor")];
        let added =
            added.map(|(agent, lane)| AddedClient { agent: agent.into(), lane: lane.into() }).to_vec();
        let config = Config::parse("{}", added.clone()).unwrap();
        let lanes: Vec<_> = config.enabled_lanes().into_iter().map(|lane| (lane.name, lane.agent)).collect();
        assert_eq!(lanes, [("claude".into(), "claude-code".into()), ("gemini".into(), "gemini".into())]);
        assert!(config.trusts(Some("cursor")) && !config.trusts(Some("cloud")));

        let config = Config::parse(r#"{"trusted_creators": ["claude"]}"#, added).unwrap();
        assert!(config.trusts(Some("claude-code")) && !config.trusts(Some("cursor")));
    }

    #[test]
    fn an_error_names_its_key() {
        for (text, expected) in [
            (r#"{"lanes": {"codex": {"command": "codex exec"}}}"#, "lanes.codex.command: invalid type"),
            (r#"{"lanes": {"new": {"enabled": true}}}"#, "lanes.new.command is required"),
            (r#"{"skip_board": ["a"]}"#, "Did you mean skip_boards"),
            (r#"{"lanes": {"claude": {"Enabled": false}}}"#, "Did you mean enabled"),
            (r#"{"lanes": {"claude": {"daily_budget_us": 1}}}"#, "Did you mean daily_budget_usd"),
            (r#"{"lanes": {"codex": {"daily_budget_usd": 1}}}"#, "Set daily_budget_tokens"),
            (r#"{"max_runtime_minutes": 0}"#, "max_runtime_minutes"),
            ("{\n\"enabled\": }", "line 2"),
        ] {
            let error = Config::parse(text, Vec::new()).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn the_example_loads_without_a_warning() {
        let config =
            Config::parse(include_str!("../../../config/examples/lane_runner.json"), Vec::new()).unwrap();
        assert_eq!((config.warnings().len(), config.enabled_lanes().len()), (0, 2));
    }
}
