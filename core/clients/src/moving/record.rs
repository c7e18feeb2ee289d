//! What `sb client add` did to one client, kept so that it can be undone.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use switchboard_process::files::create_private_dir;

use super::{
    bridge, overrides,
    renamed::{self, Renamed},
};
use crate::{
    client::{Client, ENTRY, Entry, is_bridge},
    files::{Document, Files, Folders, comments, read_text, write_or_delete, write_text},
};

const FILE_NAME: &str = "record.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// Outside Switchboard's home, which may be another user's, and outside any project.
    #[serde(skip)]
    pub folder: PathBuf,
    /// The agent that was made, and the socket of the core that made it, or the address of one elsewhere.
    pub agent: Option<(String, PathBuf)>,
    /// Oldest first.
    pub steps: Vec<Step>,
    /// False if the client's servers were replaced by one combined entry.
    #[serde(default)]
    keeps_names: bool,
    #[serde(default)]
    pub moved: Vec<Moved>,
    /// The connectors that have, or had, an entry of their own.
    #[serde(default)]
    pub connectors: IndexSet<String>,
    /// The file of deny rules that is all ours.
    #[serde(default)]
    pub rules_file: Option<PathBuf>,
    /// The files that were found in another place than the saved record has.
    #[serde(skip)]
    pub renamed: Vec<Renamed>,
}

/// An entry that runs a connector now.
#[derive(Clone, Serialize, Deserialize)]
pub struct Moved {
    pub file: PathBuf,
    pub parent: Vec<String>,
    pub name: String,
    pub connector: String,
    /// Each variable that took one of its secrets, and the value that the client had.
    pub secrets: Vec<(String, String)>,
    /// Set if Git tracks its file, which is then left as it is.
    pub overridden: Option<Overridden>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Overridden {
    pub project: PathBuf,
    /// Of the tracked entry, when it was overridden.
    pub sha256: String,
}

impl Moved {
    pub fn of(entry: &Entry, connector: &str, secrets: Vec<(String, String)>) -> Self {
        let overridden = entry.project.as_ref().filter(|_| entry.is_tracked).map(|project| Overridden {
            project: project.root.clone(),
            sha256: overrides::fingerprint(&entry.value),
        });
        let (file, parent, name) = (entry.file.clone(), entry.parent.clone(), entry.name.clone());
        Self { file, parent, name, connector: connector.to_owned(), secrets, overridden }
    }
}

/// One rewriting of one file.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub file: PathBuf,
    /// A copy of what it held; `None` if it did not exist.
    pub before: Option<PathBuf>,
    /// A copy of what was written.
    after: PathBuf,
}

/// The clients for which `sb client add` was run and not undone.
pub fn added_clients(folders: &Folders) -> Result<Vec<Client>> {
    let added = |client| Record::read(client, folders).map(|record| record.agent.map(|_| client)).transpose();
    Client::all().filter_map(added).collect()
}

/// Those of them that use this Switchboard, each with its agent.
pub fn added_agents(folders: &Folders) -> Result<Vec<(Client, String)>> {
    let (here, mut added) = (switchboard_process::home::Sockets::locate()?.admin, Vec::new());
    for client in Client::all() {
        let agent = Record::read(client, folders)?.agent.filter(|(_, socket)| *socket == here);
        added.extend(agent.map(|(agent, _)| (client, agent)));
    }
    Ok(added)
}

impl Record {
    pub fn read(client: Client, folders: &Folders) -> Result<Self> {
        let folder = folders.variable_or("XDG_STATE_HOME", ".local/state").join("switchboard/clients");
        let (folder, file) = (folder.join(client.name()), folder.join(client.name()).join(FILE_NAME));
        let saved = read_text(&file)?.map(|text| serde_json::from_str::<Self>(&text)).transpose();
        let saved =
            saved.with_context(|| format!("{} is damaged; the copies are beside it", file.display()))?;
        let saved = saved.unwrap_or_default();
        let mut record = Self { folder, keeps_names: saved.keeps_names || saved.agent.is_none(), ..saved };
        record.renamed = renamed::find(client, &record, folders);
        let files = record.steps.iter_mut().map(|step| &mut step.file);
        for file in files.chain(record.moved.iter_mut().map(|moved| &mut moved.file)) {
            if let Some(renamed) = record.renamed.iter().find(|renamed| renamed.from == *file) {
                file.clone_from(&renamed.to);
            }
        }
        Ok(record)
    }

    pub fn is_combined(&self) -> bool {
        !self.keeps_names
    }

    /// Puts back the entries that the combined one replaced, and forgets those steps.
    pub fn convert(&mut self, undone: &Files) -> Result<()> {
        undone.0.iter().try_for_each(|(file, text)| write_or_delete(file, text.as_deref()))?;
        let gone: Vec<Step> = self.steps.extract_if(.., |step| undone.0.contains_key(&step.file)).collect();
        self.keeps_names = true;
        self.save()?;
        gone.iter().for_each(|step| drop(fs::remove_file(&step.after)));
        Ok(())
    }

    pub fn note(&mut self, moved: impl Iterator<Item = Moved>) {
        for new in moved {
            self.moved
                .retain(|old| (&old.file, &old.parent, &old.name) != (&new.file, &new.parent, &new.name));
            self.moved.push(new);
        }
    }

    pub fn key_file(&self) -> PathBuf {
        self.folder.join("key")
    }

    pub fn save(&self) -> Result<()> {
        let created = create_private_dir(&self.folder);
        created.with_context(|| format!("cannot create {}", self.folder.display()))?;
        write_text(&self.folder.join(FILE_NAME), &serde_json::to_string_pretty(self)?)
    }

    /// Keeps the copies first, so that a crash leaves nothing that cannot be undone. Says whether
    /// it wrote, which it does not if the file has changed since it was read.
    pub fn rewrite(&mut self, document: &Document, text: &str) -> Result<bool> {
        let name = document.path.file_name().unwrap_or_default().display().to_string();
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3f").to_string();
        let copy = |kind: &str, text: &str| {
            let (step, name) = (self.steps.len(), name.trim_start_matches('.'));
            let path = self.folder.join(format!("{time}-{step}-{kind}-{name}"));
            write_text(&path, text).map(|()| path)
        };
        let before = document.saved.as_deref().map(|saved| copy("before", saved)).transpose()?;
        let after = copy("after", text)?;
        self.steps.push(Step { file: document.path.clone(), before, after });
        self.save()?;
        let is_written = document.replace(text)?;
        if !is_written && let Some(Step { before, after, .. }) = self.steps.pop() {
            self.save()?;
            before.into_iter().chain([after]).for_each(|copy| drop(fs::remove_file(copy)));
        }
        Ok(is_written)
    }

    /// Each file as it would be without our steps; `None` for one that would not exist.
    pub fn undone(&self) -> Result<Vec<(PathBuf, Option<String>)>> {
        let mut files = indexmap::IndexMap::<PathBuf, Option<String>>::new();
        for step in self.steps.iter().rev() {
            // Steps may have reached one file by different links.
            let real = step.file.canonicalize().ok();
            let same = files.keys().find(|file| real.is_some() && file.canonicalize().ok() == real);
            let file = same.unwrap_or(&step.file).clone();
            let now = files.get(&file).cloned().map_or_else(|| read_text(&file), Ok)?;
            files.insert(file, step.undo(now)?);
        }
        Ok(files.into_iter().rev().collect())
    }

    /// Leaves only the copies of the user's own files.
    pub fn forget(&self) -> Result<()> {
        let ours = self
            .steps
            .iter()
            .map(|step| step.after.clone())
            .chain([self.key_file()])
            .chain(self.rules_file.clone());
        ours.for_each(|path| drop(fs::remove_file(path)));
        let file = self.folder.join(FILE_NAME);
        fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))
    }
}

impl Step {
    fn undo(&self, now: Option<String>) -> Result<Option<String>> {
        // Whoever deleted the file does not want it back.
        let Some(now) = now else { return Ok(None) };
        let copy =
            |path: &PathBuf| read_text(path)?.with_context(|| format!("the copy {} is gone", path.display()));
        let (before, after) = (self.before.as_ref().map(copy).transpose()?, copy(&self.after)?);
        if now == after {
            return Ok(before);
        }
        let parse = |text| Document::parse(&self.file, text);
        let has_lost_comments =
            before.as_ref().is_some_and(|it| comments::are_only_in_original(it, &after, &now));
        let (before, now) = (parse(before)?, parse(Some(now))?);
        let mut wanted = now.root.clone();
        revert(&mut wanted, &before.root, &parse(Some(after))?.root);
        let with_comments = has_lost_comments.then(|| before.rewritten(&wanted).ok()).flatten();
        with_comments.map_or_else(|| now.rewritten(&wanted), Ok).map(Some)
    }
}

/// Takes the change from `before` to `after` out of `now`, and leaves what others have changed since.
fn revert(now: &mut Value, before: &Value, after: &Value) {
    if let (Value::Array(items), Value::Array(after)) = (&mut *now, after) {
        let was_there = |item: &Value| before.as_array().is_some_and(|before| before.contains(item));
        return items.retain(|item| was_there(item) || !after.contains(item));
    }
    let Value::Object(members) = now else { return };
    let keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    for key in keys.collect::<IndexSet<_>>() {
        match (before.get(key), after.get(key)) {
            (before, after) if before == after => {}
            // Clients add settings of their own to our entry; they go with it.
            (None, _) if key == ENTRY => drop(members.shift_remove(key)),
            (Some(before), _) if key == ENTRY => drop(members.insert(key.clone(), before.clone())),
            (before, Some(after)) if is_bridge(after) => {
                match (members.get(key).filter(|now| is_bridge(now)), before) {
                    // The user has deleted it, or made it run something else.
                    (None, _) => {}
                    (Some(_), None) => drop(members.shift_remove(key)),
                    (Some(now), Some(before)) => {
                        drop(members.insert(key.clone(), bridge::running(now, before)))
                    }
                }
            }
            (Some(before), None) => drop(members.entry(key).or_insert_with(|| before.clone())),
            (None, Some(after)) if !after.is_object() && !after.is_array() => {}
            (before, after) => {
                let inner = members.entry(key).or_insert(Value::Null);
                if inner.is_null() {
                    *inner = Map::new().into();
                }
                revert(inner, before.unwrap_or(&Value::Null), after.unwrap_or(&Value::Null));
                let is_empty = inner.as_object().is_some_and(Map::is_empty) && before != Some(inner);
                if is_empty || before.is_none() && inner.as_array().is_some_and(Vec::is_empty) {
                    members.shift_remove(key);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn undoing_keeps_what_was_changed_since() {
        let before = json!({ "s": { "a": 1, "b": 2 }, "hooks": { "Start": ["theirs"] } });
        let after = json!({ "s": { ENTRY: { "x": 1 } }, "hooks": { "Start": ["theirs", "ours"], "Later": ["ours"] } });
        let mut now = json!({
            "s": { ENTRY: { "x": 1, "trust": true }, "b": 9, "c": 3 },
            "hooks": { "Start": ["theirs", "ours", "newer"], "Later": ["ours"] },
            "theme": "dark",
        });
        revert(&mut now, &before, &after);
        let hooks = json!({ "Start": ["theirs", "newer"] });
        assert_eq!(now, json!({ "s": { "a": 1, "b": 9, "c": 3 }, "hooks": hooks, "theme": "dark" }));
    }
}
