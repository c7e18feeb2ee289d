//! `sandbox:`, what a confined connector may reach.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::entry::{self, Scalar};

pub(super) const KEY: &str = "sandbox";
pub(super) const MAX_PATHS: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a map of read, write and network, or {} for the defaults")]
#[schemars(rename = "Sandbox", deny_unknown_fields)]
pub(super) struct RawSandbox {
    /// Files and folders that it may read and run, beside the system's and its own program.
    pub read: Option<Vec<Scalar>>,
    /// Files and folders that it may also change.
    pub write: Option<Vec<Scalar>>,
    /// false takes away the network, loopback included; true by default.
    pub network: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
    /// Without a `cwd`, it runs in its own home.
    pub has_cwd: bool,
    /// The core fills this in. Nothing starts without it.
    // Stored fingerprints of a definition include this name.
    #[serde(rename = "fence")]
    pub paths: Option<SandboxPaths>,
}

/// The sandbox's paths that come from the core's own layout, not from the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxPaths {
    /// Holds the connector's own home and caches.
    pub own_folder: PathBuf,
    /// Switchboard's files and folders, which no grant opens.
    pub private: Vec<PathBuf>,
    /// Where unconfined processes find their code, which no grant lets it change.
    pub shared_code: Vec<PathBuf>,
    pub user_home: Option<PathBuf>,
}

/// Any other key without a value counts as absent, which here would mean no sandbox.
pub(super) fn default_if_empty(entry: &mut Map<String, Value>) {
    if let Some(value) = entry.get_mut(KEY).filter(|value| value.is_null()) {
        *value = Map::new().into();
    }
}

/// An unknown key that, if it were only skipped, could leave the server less confined than was meant.
pub(super) fn misspelt_key(entry: &Map<String, Value>) -> Option<String> {
    let outer = entry.keys().find(|key| *key != KEY && strsim::osa_distance(&key.to_lowercase(), KEY) <= 2);
    outer.cloned().or_else(|| {
        let (inner, known) = (entry.get(KEY)?.as_object()?, entry::keys_of::<RawSandbox>());
        inner.keys().find(|key| !known.contains(key)).map(|key| format!("{KEY}.{key}"))
    })
}
