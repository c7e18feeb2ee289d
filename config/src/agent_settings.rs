//! Changing an agent's settings, so that a mistake is refused before it is saved.

use std::path::Path;

use serde_json::Value;

use crate::{
    ConfigError,
    agents::Agents,
    edit::{self, Edit},
    grants::Patterns,
    yaml::Document,
};

pub struct Setting {
    /// Below the agent's entry.
    pub keys: Vec<String>,
    /// Null removes it.
    pub value: Value,
    /// Instead of a value: patterns to add to a list such as `deny`.
    pub patterns: Vec<String>,
}

/// Saves `edits` and then the agent's `settings`, all or none. Blocks.
pub fn save(path: &Path, agent: &str, edits: &[Edit], settings: &[Setting]) -> Result<(), ConfigError> {
    edit::update_file(path, |saved| edited(path, saved, agent, edits, settings))
}

fn edited(
    path: &Path,
    saved: &str,
    agent: &str,
    edits: &[Edit],
    settings: &[Setting],
) -> Result<String, ConfigError> {
    let wrong = |why: String| ConfigError::new(path, None, format_args!("{why}. Nothing was changed."));
    let read = |text: &str| {
        let entry = Agents::read(&Document::parse(path, text)?, "")?.entries.shift_remove(agent);
        entry.transpose().map(Option::unwrap_or_default).map_err(|problem| wrong(problem.cause().to_owned()))
    };
    let mut text = edit::edit_text(path, saved, edits)?;
    for setting in settings {
        let keys: Vec<&str> =
            ["agents", agent].into_iter().chain(setting.keys.iter().map(String::as_str)).collect();
        let edits = match (&keys[2..], setting.patterns.is_empty()) {
            ([], _) => return Err(wrong("a setting needs a key".into())),
            ([key], false) => {
                let settings = read(&text)?;
                let list = settings.patterns().into_iter().find(|(name, _)| name == key);
                let (_, list) = list.ok_or_else(|| wrong(format!("{key} is not a list of patterns")))?;
                widen(&keys, list, &Patterns::parse(&setting.patterns).map_err(wrong)?)
            }
            _ => match &setting.value {
                Value::Null
                    if keys
                        .iter()
                        .try_fold(&Document::parse(path, &text)?.root, |at, key| at.get(key))
                        .is_none() =>
                {
                    return Err(wrong(format!("{agent} has no {}", keys[2..].join("."))));
                }
                Value::Null => vec![Edit::remove(&keys)],
                value => vec![Edit::set(&keys, value.clone())],
            },
        };
        text = edit::edit_text(path, &text, &edits)?;
    }
    if !settings.is_empty() {
        read(&text)?;
    }
    Ok(text)
}

/// The edits that add to the list of patterns under `keys`, leaving its other entries as they are written.
pub fn widen(keys: &[&str], list: &Patterns, added: &Patterns) -> Vec<Edit> {
    let mut list = list.clone();
    list.merge(added);
    let changed =
        list.entries().filter(|(connector, _)| added.entries().any(|(named, _)| named == *connector));
    changed.map(|(connector, tools)| Edit::set(&[keys, &[connector]].concat(), tools)).collect()
}
