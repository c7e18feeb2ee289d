//! The runner's JSON file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use switchboard_process::{
    home::{self, DEFAULT_LISTEN, path_variable, variable},
    text::misspelt,
};

/// The keys that keep tasks from running.
const RESTRICTING_KEYS: [&str; 7] =
    ["enabled", "lanes", "trusted_creators", "manual_markers", "skip_boards", "skip_cards", "daily_cap"];

#[derive(Deserialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
    pub switchboard_url: Option<String>,
    pub token: Option<String>,
    lanes: IndexMap<String, LaneConfig>,
    /// `None` trusts everyone.
    pub trusted_creators: Option<Vec<String>>,
    pub manual_markers: Vec<String>,
    pub skip_boards: Vec<String>,
    pub skip_cards: Vec<String>,
    pub max_runtime_minutes: f64,
    pub claim_ttl_minutes: u32,
    pub state_path: PathBuf,
    pub log_path: PathBuf,
    pub runs_dir: PathBuf,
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
    #[serde(flatten)]
    unknown: IndexMap<String, Value>,
}

#[derive(Debug, PartialEq)]
pub struct Lane {
    pub name: String,
    pub command: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub daily_cap: u32,
    pub concurrency: usize,
}

/// The lanes that are on unless the file says otherwise.
const STANDARD_LANES: [(&str, &[&str]); 2] = [
    ("claude", &["claude", "-p", "--permission-mode", "acceptEdits", "--output-format", "json"]),
    ("codex", &["codex", "exec", "-"]),
];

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
            trusted_creators: Some(owned(&["human", "claude", "codex", "operator"])),
            manual_markers: owned(&["[manual]", "no-auto", "[interactive]"]),
            skip_boards: Vec::new(),
            skip_cards: Vec::new(),
            max_runtime_minutes: 120.0,
            claim_ttl_minutes: 30,
            state_path: dir.join("lane_runner_state.json"),
            log_path: dir.join("lane-runner.log"),
            runs_dir: dir.join("lane-runs"),
            unknown: IndexMap::new(),
        }
    }
}

impl Config {
    /// The file in the home, if there is one.
    pub fn usual_file() -> Option<PathBuf> {
        Some(home::config_dir().ok()?.join("lane_runner.json")).filter(|path| path.exists())
    }

    pub fn load(file: Option<&Path>) -> Result<Self> {
        let Some(path) = file else { return Self::parse("{}") };
        let text = fs::read_to_string(path).map_err(Into::into);
        text.and_then(|text| Self::parse(&text)).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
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
        for (name, command) in STANDARD_LANES {
            let lane = config.lanes.entry(name.into()).or_default();
            lane.enabled.get_or_insert(true);
            lane.command.get_or_insert_with(|| owned(command));
        }
        for (name, lane) in config.lanes.iter().filter(|(_, lane)| lane.enabled == Some(true)) {
            let has_command = lane.command.as_ref().is_some_and(|command| !command.is_empty());
            ensure!(
                has_command,
                r#"lanes.{name}.command is required, as a list such as ["codex", "exec", "-"]"#
            );
        }
        let minutes = config.max_runtime_minutes;
        ensure!(minutes > 0.0 && minutes <= 1e6, "max_runtime_minutes must be over 0 and at most 1000000");
        let folders = config.lanes.values_mut().filter_map(|lane| lane.cwd.as_mut());
        for path in folders.chain([&mut config.state_path, &mut config.log_path, &mut config.runs_dir]) {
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
        keys.map(|key| format!("the runner's config has the unknown key {key}, which does nothing")).collect()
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

    pub fn key(&self) -> Result<String> {
        let key = configured(&self.token, "SWITCHBOARD_TOKEN");
        key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).context(
            "the runner has no key. Make one with `sb agent add runner --grant tasks`, and set SWITCHBOARD_TOKEN to it.",
        )
    }

    pub fn enabled_lanes(&self) -> Vec<Lane> {
        let enabled = self.lanes.iter().filter(|(_, lane)| self.enabled && lane.enabled == Some(true));
        let lanes = enabled.map(|(name, lane)| Lane {
            name: name.clone(),
            command: lane.command.clone().unwrap_or_default(),
            cwd: lane.cwd.clone(),
            daily_cap: lane.daily_cap.unwrap_or(8),
            concurrency: lane.concurrency.unwrap_or(1),
        });
        lanes.collect()
    }

    pub fn trusts(&self, agent: Option<&str>) -> bool {
        self.trusted_creators
            .as_ref()
            .is_none_or(|trusted| trusted.iter().any(|name| Some(name.as_str()) == agent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_are_merged_into_the_standard_ones() {
        let text = "\u{feff}{\r\n// mine\r\n\"_note\": 1, \"colour\": [], \"skip_boards\": [\" Shop\"], \"trusted_creators\": null, \"lanes\": {
            \"Codex\": {\"daily_cap\": 2}, \"claude\": {\"enabled\": false}, \"new\": {\"command\": [\"x\"]},}}";
        let config = Config::parse(text).unwrap();
        let codex = Lane {
            name: "codex".into(),
            command: owned(&["codex", "exec", "-"]),
            cwd: None,
            daily_cap: 2,
            concurrency: 1,
        };
        assert_eq!(config.enabled_lanes(), [codex]);
        assert_eq!(config.skip_boards, ["shop"]);
        assert!(config.trusts(None) && !Config::default().trusts(None));
        assert_eq!(config.warnings(), ["the runner's config has the unknown key colour, which does nothing"]);
    }

    #[test]
    fn an_error_names_its_key() {
        for (text, expected) in [
            (r#"{"lanes": {"codex": {"command": "codex exec"}}}"#, "lanes.codex.command: invalid type"),
            (r#"{"lanes": {"new": {"enabled": true}}}"#, "lanes.new.command is required"),
            (r#"{"skip_board": ["a"]}"#, "Did you mean skip_boards"),
            (r#"{"lanes": {"claude": {"Enabled": false}}}"#, "Did you mean enabled"),
            (r#"{"max_runtime_minutes": 0}"#, "max_runtime_minutes"),
            ("{\n\"enabled\": }", "line 2"),
        ] {
            let error = Config::parse(text).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn the_example_loads_without_a_warning() {
        let config = Config::parse(include_str!("../../../config/examples/lane_runner.json")).unwrap();
        assert_eq!((config.warnings().len(), config.enabled_lanes().len()), (0, 2));
    }
}
