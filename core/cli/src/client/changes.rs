//! What is to change in a client's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{
    Client, Document, ENTRY,
    bridge::{Bridge, Hooks},
};
use crate::import::scan::Entry;

pub struct Changes<'a> {
    pub client: Client,
    pub user_file: PathBuf,
    pub replaced: Vec<&'a Entry>,
    pub bridge: Bridge,
    pub hooks: Option<Hooks>,
}

impl Changes<'_> {
    /// The files that would differ, each with its new text.
    pub fn rewritten(&self) -> Result<Vec<(Document, String)>> {
        let paths = [&self.user_file].into_iter().chain(self.hooks.iter().map(|hooks| &hooks.file));
        let paths: IndexSet<&PathBuf> = paths.chain(self.replaced.iter().map(|entry| &entry.file)).collect();
        let mut rewritten = Vec::new();
        for path in paths {
            let document = Document::read(path)?;
            let wanted =
                self.applied_to(path, document.root.clone()).with_context(|| path.display().to_string())?;
            if wanted != document.root {
                let text = document.rewritten(&wanted)?;
                rewritten.push((document, text));
            }
        }
        Ok(rewritten)
    }

    fn applied_to(&self, path: &Path, mut root: Value) -> Result<Value> {
        for entry in self.replaced.iter().filter(|entry| entry.file == path) {
            let servers = entry.parent.iter().try_fold(&mut root, |value, key| value.get_mut(key));
            let removed = servers.and_then(|servers| servers.as_object_mut()?.shift_remove(&entry.name));
            ensure!(
                removed.as_ref() == Some(&entry.value),
                "{} has changed meanwhile. Run this again.",
                entry.name
            );
        }
        if path == self.user_file {
            self.add_entry(&mut root)?;
        }
        if let Some(hooks) = self.hooks.as_ref().filter(|hooks| hooks.file == path) {
            self.add_hooks(hooks, &mut root)?;
        }
        Ok(root)
    }

    /// Whether an earlier run wrote this entry, even if `sb` has moved since.
    pub fn is_ours(&self, entry: &Value) -> bool {
        entry["args"] == self.bridge.entry(self.client)["args"]
    }

    fn add_entry(&self, root: &mut Value) -> Result<()> {
        let entry = map_at(root, self.client.servers_key())?.entry(ENTRY).or_insert(Value::Null);
        match (self.is_ours(entry), entry, self.bridge.entry(self.client)) {
            // What the user has added to it stays.
            (true, Value::Object(entry), Value::Object(ours)) => entry.extend(ours),
            (_, entry, ours) => *entry = ours,
        }
        // Gemini CLI may have a list of the only servers to start.
        if let Some(Value::Array(allowed)) = root.pointer_mut("/mcp/allowed")
            && !allowed.contains(&ENTRY.into())
        {
            allowed.push(ENTRY.into());
        }
        Ok(())
    }

    fn add_hooks(&self, hooks: &Hooks, root: &mut Value) -> Result<()> {
        if self.client == Client::Cursor && root.get("version").is_none() {
            root["version"] = 1.into();
        }
        for (event, item) in &hooks.items {
            let items = map_at(root, "hooks")?.entry(*event).or_insert(json!([]));
            let items = items.as_array_mut().with_context(|| format!("`hooks.{event}` should be a list"))?;
            if !items.contains(item) {
                items.retain(|other| !self.bridge.is_our_hook(other));
                items.push(item.clone());
            }
        }
        Ok(())
    }
}

fn map_at<'a>(root: &'a mut Value, key: &str) -> Result<&'a mut Map<String, Value>> {
    if root[key].is_null() {
        root[key] = Map::new().into();
    }
    root[key].as_object_mut().with_context(|| format!("`{key}` should hold settings by name"))
}
