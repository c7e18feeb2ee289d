//! What is to change in a client's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{
    bridge::{self, Bridge, Hooks},
    overrides,
    record::Moved,
};
use crate::{
    client::{Client, ENTRY, Entry},
    files::{Document, Files},
};

/// An entry, and what it is to run.
pub struct Replacement {
    pub entry: Entry,
    pub moved: Moved,
    /// Its connector needs to know the folder that the client has open.
    pub has_workspace: bool,
}

pub struct Changes {
    pub client: Client,
    pub user_file: PathBuf,
    /// The combined entry to start from; `None` if it cannot be written.
    pub combined: Option<Value>,
    pub replacements: Vec<Replacement>,
    /// The entries of an earlier run, which may name where `sb` was then.
    pub ours: Vec<Entry>,
    pub bridge: Bridge,
    pub hooks: Option<Hooks>,
}

impl Changes {
    /// The files that would differ, each as it is on disk and with its new text.
    pub fn rewritten(&self, files: &Files) -> Result<Vec<(Document, String)>> {
        let paths = [&self.user_file].into_iter().chain(self.hooks.iter().map(|hooks| &hooks.file));
        let entries = self.replacements.iter().map(|replacement| &replacement.entry).chain(&self.ours);
        let paths: IndexSet<&PathBuf> =
            paths.chain(entries.map(|it| &it.file)).chain(files.paths()).collect();
        let mut rewritten = Vec::new();
        for path in paths {
            let (on_disk, base) = (Document::read(path)?, files.read(path)?);
            let wanted =
                self.applied_to(path, base.root.clone()).with_context(|| path.display().to_string())?;
            let text = if wanted == base.root { base.saved } else { Some(base.rewritten(&wanted)?) };
            if let Some(text) = text.filter(|text| on_disk.saved.as_ref() != Some(text)) {
                rewritten.push((on_disk, text));
            }
        }
        Ok(rewritten)
    }

    fn applied_to(&self, path: &Path, mut root: Value) -> Result<Value> {
        for Replacement { entry, moved, has_workspace } in &self.replacements {
            if entry.file == path {
                let is_same = entry.find_in(&root) == Some(&entry.value);
                ensure!(is_same, "{} has changed meanwhile. Run this again.", entry.name);
            }
            let (file, parent) = match &moved.overridden {
                Some(overridden) => (&self.user_file, overrides::keys(&overridden.project)),
                None => (&entry.file, entry.parent.clone()),
            };
            if file == path {
                let runs = self.bridge.entry_for(self.client, &moved.connector, *has_workspace);
                map_at(&mut root, &parent)?.insert(entry.name.clone(), bridge::running(&entry.value, &runs));
            }
        }
        for entry in self.ours.iter().filter(|entry| entry.file == path) {
            if let Some(Value::Object(ours)) = map_at(&mut root, &entry.parent)?.get_mut(&entry.name) {
                self.bridge.refresh(self.client, ours);
            }
        }
        if let Some(combined) = self.combined.as_ref().filter(|_| path == self.user_file) {
            self.add_entry(combined, &mut root)?;
        }
        if let Some(hooks) = self.hooks.as_ref().filter(|hooks| hooks.file == path) {
            self.add_hooks(hooks, &mut root)?;
        }
        Ok(root)
    }

    fn add_entry(&self, combined: &Value, root: &mut Value) -> Result<()> {
        let entry = map_at(root, &[self.client.profile().servers_key])?.entry(ENTRY).or_insert(Value::Null);
        // What the user has added to it stays.
        if !self.bridge.is_ours(entry) {
            *entry = combined.clone();
        }
        entry.as_object_mut().into_iter().for_each(|entry| self.bridge.refresh(self.client, entry));
        // Gemini CLI may have a list of the only servers to start.
        if let Some(Value::Array(allowed)) = root.pointer_mut("/mcp/allowed")
            && !allowed.contains(&ENTRY.into())
        {
            allowed.push(ENTRY.into());
        }
        Ok(())
    }

    fn add_hooks(&self, hooks: &Hooks, root: &mut Value) -> Result<()> {
        if let Some(version) = self.client.profile().hooks.as_ref().and_then(|format| format.version) {
            root["version"] = root.get("version").cloned().unwrap_or(version.into());
        }
        for (event, item) in &hooks.items {
            let items = map_at(root, &["hooks"])?.entry(*event).or_insert(json!([]));
            let items = items.as_array_mut().with_context(|| format!("`hooks.{event}` should be a list"))?;
            if !items.contains(item) {
                items.retain(|other| !self.bridge.supersedes(item, other));
                items.push(item.clone());
            }
        }
        Ok(())
    }
}

pub(super) fn map_at<'a>(
    root: &'a mut Value,
    keys: &[impl AsRef<str>],
) -> Result<&'a mut Map<String, Value>> {
    let mut map = root.as_object_mut().context("expected settings by name")?;
    for key in keys.iter().map(AsRef::as_ref) {
        let inner = map.entry(key).or_insert(Value::Null);
        if inner.is_null() {
            *inner = Map::new().into();
        }
        map = inner.as_object_mut().with_context(|| format!("`{key}` should hold settings by name"))?;
    }
    Ok(map)
}
