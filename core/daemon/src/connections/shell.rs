//! `shell.env`: copies of the shell's variables, for a core that was not started from that shell.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use switchboard_config::{
    ConfigError,
    env::{self, Env},
    yaml,
};

pub(super) const FILE_NAME: &str = "shell.env";
const HEADER: &str =
    "# Copied from your shell by `sb import`, which rewrites this file. Any other env file wins.\n";

pub(super) struct ShellFile {
    pub path: PathBuf,
    saved: Env,
    /// The shell's values that are new to the file, and that no other file has a say in.
    offered: BTreeMap<String, String>,
}

impl ShellFile {
    /// `lasting` is what the core has from its env files, this one included.
    pub(super) fn open(
        connections_file: &Path,
        shell: &HashMap<String, String>,
        lasting: &Env,
    ) -> Result<Self, ConfigError> {
        let path = connections_file.with_file_name(FILE_NAME);
        let saved = Env::parse(&yaml::read_text(&path)?.unwrap_or_default()).0;
        let is_offered = |(name, value): &(String, String)| {
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let fits = is_plain && !name.starts_with("SB_") && !value.contains(['\r', '\n']);
            let now = lasting.get(name);
            fits && !value.is_empty() && now != Some(value) && (now.is_none() || now == saved.get(name))
        };
        let offered = shell.clone().into_iter().filter(is_offered).collect();
        Ok(Self { path, saved, offered })
    }

    pub(super) fn offered(&self) -> Env {
        self.offered.clone().into_iter().collect()
    }

    pub(super) fn has(&self, name: &str, value: &str) -> bool {
        self.saved.get(name) == Some(value)
    }

    /// Leaves the file's value of this variable as it is, if it has one.
    pub(super) fn keep_saved(&mut self, name: &str) {
        if self.saved.get(name).is_some() {
            self.offered.remove(name);
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        let all = self.saved.clone().under(&self.offered());
        all.iter().map(|(name, _)| name.to_owned()).collect::<Vec<_>>().into_iter()
    }

    /// The names that saving would change, and those of the needed ones that it would add.
    pub(super) fn changes(&self, is_needed: impl Fn(&str) -> bool) -> Vec<String> {
        self.offered
            .keys()
            .filter(|name| self.saved.get(name).is_some() || is_needed(name))
            .cloned()
            .collect()
    }

    pub(super) fn text_with(&self, changes: &[String]) -> String {
        let changed: Env =
            self.offered.clone().into_iter().filter(|(name, _)| changes.contains(name)).collect();
        let all = self.saved.clone().under(&changed);
        env::append(HEADER, &all.iter().map(|(name, value)| (name.into(), value.into())).collect::<Vec<_>>())
    }
}
