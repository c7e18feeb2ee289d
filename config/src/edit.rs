//! Changing a YAML file while keeping its comments, order and line ends.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    str::FromStr,
};

use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;
use yaml_edit::{Mapping, YamlFile, YamlValue};

use crate::{
    ConfigError,
    yaml::{self, BOM, Document},
};

/// Sets or removes the value under a path of keys.
#[derive(Debug)]
pub struct Edit {
    keys: Vec<String>,
    value: Option<Value>,
}

impl Edit {
    pub fn set(keys: &[&str], value: impl Into<Value>) -> Self {
        Self { value: Some(value.into()), ..Self::remove(keys) }
    }

    pub fn remove(keys: &[&str]) -> Self {
        Self { keys: keys.iter().map(|key| (*key).to_owned()).collect(), value: None }
    }
}

/// How often an edit starts again because somebody else has saved the file meanwhile.
const MAX_TRIES: usize = 20;

/// Edits the file, creating it if need be.
pub fn edit_file(path: &Path, edits: &[Edit]) -> Result<(), ConfigError> {
    update_file(path, |saved| edit_text(path, saved, edits))
}

/// Applies `update` to the file's text, and retries if another program saves the file meanwhile.
pub fn update_file(
    path: &Path,
    update: impl Fn(&str) -> Result<String, ConfigError>,
) -> Result<(), ConfigError> {
    let cannot = |error| ConfigError::new(path, None, format_args!("cannot write it: {error}"));
    let mut saved = yaml::read_text(path)?;
    for _ in 0..MAX_TRIES {
        // Do the slow work first, so that little time passes between the final check and the rename.
        let updated = update(saved.as_deref().unwrap_or_default());
        let pending = updated.map(|text| PendingFile::write(path, text.as_bytes()));
        let now = yaml::read_text(path)?;
        if now == saved {
            return pending?.and_then(PendingFile::rename).map_err(cannot);
        }
        saved = now;
    }
    Err(ConfigError::new(
        path,
        None,
        "another program keeps changing it, so it is untouched. Run this again.",
    ))
}

/// Replaces the file, or the one that it links to, in one step, with mode 0600.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    PendingFile::write(path, contents)?.rename()
}

/// A file's next contents, on disk beside it.
struct PendingFile {
    file: NamedTempFile,
    target: PathBuf,
}

impl PendingFile {
    fn write(path: &Path, contents: &[u8]) -> io::Result<Self> {
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        // The core clears files of this name when it starts.
        let mut file = NamedTempFile::with_prefix_in(".unfinished-", target.parent().unwrap_or(&target))?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        Ok(Self { file, target })
    }

    fn rename(self) -> io::Result<()> {
        self.file.persist(&self.target)?;
        File::open(self.target.parent().unwrap_or(&self.target))?.sync_all()
    }
}

/// The edited text, which is read back and must mean exactly what was asked for.
pub fn edit_text(path: &Path, saved: &str, edits: &[Edit]) -> Result<String, ConfigError> {
    let mut document = Document::parse(path, saved)?;
    let mut text = saved.trim_start_matches(BOM).replace("\r\n", "\n");
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    for edit in edits {
        let mut expected = document.root.clone();
        change(&mut expected, &edit.keys, edit.value.clone());
        if expected == document.root {
            continue;
        }
        let verified = rewrite(&text, &edit.keys, &document.root, &expected).and_then(|edited| {
            let reread = Document::parse(path, &edited).ok()?;
            (without_empties(&reread.root) == without_empties(&expected)).then_some((edited, reread))
        });
        let by_hand = "cannot change this without changing something else, so the file is untouched. \
                       Edit it by hand, then run `sb reload`.";
        (text, document) = verified.ok_or_else(|| document.problem(&edit.keys, by_hand))?;
    }
    let text = if saved.contains("\r\n") { text.replace('\n', "\r\n") } else { text };
    Ok(if saved.starts_with(BOM) { format!("{BOM}{text}") } else { text })
}

fn change(at: &mut Value, keys: &[String], value: Option<Value>) {
    if !at.is_object() && value.is_some() {
        *at = Map::new().into();
    }
    match (at.as_object_mut(), keys, value) {
        (Some(map), [key], Some(value)) => drop(map.insert(key.clone(), value)),
        (Some(map), [key], None) => drop(map.shift_remove(key)),
        (Some(map), [key, rest @ ..], value) if value.is_some() || map.contains_key(key) => {
            change(map.entry(key).or_insert(Value::Null), rest, value);
        }
        _ => {}
    }
}

/// A map that loses its last key is written as nothing.
fn without_empties(value: &Value) -> Value {
    match value {
        Value::Object(map) if map.is_empty() => Value::Null,
        Value::Object(map) => map.iter().map(|(key, value)| (key.clone(), without_empties(value))).collect(),
        other => other.clone(),
    }
}

/// Goes down `keys` as far as the text spells out maps, and writes `expected` from there.
fn rewrite(text: &str, keys: &[String], mut current: &Value, mut expected: &Value) -> Option<String> {
    let (mut key, mut rest) = keys.split_first()?;
    let text = if current.is_null() { format!("{text}{key}:\n") } else { text.to_owned() };
    let file = YamlFile::from_str(&text).ok()?;
    let mut map = file.document()?.as_mapping()?;
    while let Some((next, after)) = rest.split_first()
        && let Some(inner) = map.get_mapping(key).filter(|inner| !inner.is_empty())
    {
        (map, current, expected, key, rest) = (inner, &current[key], expected.get(key)?, next, after);
    }
    match expected.get(key) {
        Some(value) => replace_one(&map, key, &current[key], value).or_else(|| write(&map, key, value))?,
        None => drop(map.remove(key)?),
    }
    Some(file.to_string())
}

/// A list in which just one text changes keeps its layout and its comments.
fn replace_one(map: &Mapping, key: &str, old: &Value, new: &Value) -> Option<()> {
    let (old, new) = old.as_array().zip(new.as_array()).filter(|(old, new)| old.len() == new.len())?;
    let [index] = (0..new.len()).filter(|index| old[*index] != new[*index]).collect::<Vec<_>>()[..] else {
        return None;
    };
    // Quoted, as JSON has it, which fits a list of either style.
    let quoted = YamlFile::from_str(&json!([new[index].as_str()?]).to_string()).ok()?;
    map.get_sequence(key)?.set(index, quoted.document()?.as_sequence()?.get(0)?).then_some(())
}

fn write(map: &Mapping, key: &str, value: &Value) -> Option<()> {
    match value {
        Value::Object(members) => {
            let flow = map.is_flow_style() || members.is_empty();
            map.set(key, if flow { Mapping::new_flow() } else { Mapping::new_pending_block() });
            let inner = map.get_mapping(key)?;
            members.iter().try_for_each(|(key, value)| write(&inner, key, value))?;
        }
        // JSON is YAML: a list goes on one line, and fits both block and flow maps.
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(Value::to_string).collect();
            let list = YamlFile::from_str(&format!("[{}]", items.join(", "))).ok()?;
            map.set(key, list.document()?.as_sequence()?);
        }
        Value::String(text) => map.set(key, text),
        Value::Bool(flag) => map.set(key, *flag),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => map.set(key, whole),
            None => map.set(key, number.as_f64()?),
        },
        Value::Null => map.set(key, None::<YamlValue>),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn edited(text: &str, edits: &[Edit]) -> Result<String, ConfigError> {
        edit_text(Path::new("f"), text, edits)
    }

    const COMMENTED: &str = "# top\nagents:\n  # about a\n  a:\n    enabled: true # why\n    grants:\n      x:\n        - one\n\n  b: {enabled: true}\n# end\n";

    #[test]
    fn changing_one_item_of_a_list_keeps_its_comments() {
        for list in
            ["\n  - -y # why\n  # pinned\n  - ITEM # for now\n  - /data\n", " [-y, ITEM, /data] # pinned\n"]
        {
            let with = |item| format!("args:{}next: 1\n", list.replace("ITEM", item));
            let edit = Edit::set(&["args"], json!(["-y", "@a/b@2.0.0", "/data"]));
            assert_eq!(
                edit_text(Path::new("x.yaml"), &with("old"), &[edit]).unwrap(),
                with("\"@a/b@2.0.0\"")
            );
        }
    }

    #[test]
    fn comments_order_bom_and_line_ends_stay() {
        let saved = |text: &str| format!("{BOM}{}", text.replace('\n', "\r\n"));
        let after = edited(&saved(COMMENTED), &[Edit::set(&["agents", "a", "enabled"], false)]);
        assert_eq!(after.unwrap(), saved(&COMMENTED.replace("true # why", "false # why")));
    }

    #[test]
    fn a_first_entry_is_written_in_block_style() {
        let add = [Edit::set(&["agents", "a"], json!({"enabled": true, "grants": {"*": "*", "x": ["t"]}}))];
        for before in ["", "# only a comment", "agents:\n", "agents: {}\n"] {
            let after = edited(before, &add).unwrap();
            assert!(
                after.ends_with(
                    "agents:\n  a:\n    enabled: true\n    grants:\n      '*': '*'\n      x: [\"t\"]\n"
                ),
                "{after}"
            );
        }
    }

    #[test]
    fn an_edit_that_would_reach_another_entry_is_refused() {
        let shared = "a:\n  grants: &g\n    x: '*'\nb:\n  grants: *g\n";
        assert_eq!(edited(shared, &[Edit::set(&["a", "grants", "y"], "*")]).unwrap_err().line, Some(2));
        let own = edited(shared, &[Edit::set(&["b", "grants", "y"], "*")]).unwrap();
        assert_eq!(Document::parse(Path::new("f"), &own).unwrap().root["a"]["grants"], json!({"x": "*"}));
    }

    #[test]
    fn what_is_saved_during_an_update_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        fs::write(&path, "a\n").unwrap();
        let update = |saved: &str| {
            if saved == "a\n" {
                fs::write(&path, "a\nby hand\n").unwrap();
            }
            Ok(format!("{saved}ours\n"))
        };
        update_file(&path, update).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "a\nby hand\nours\n");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    fn any_edit() -> impl Strategy<Value = Edit> {
        let name = || prop::sample::select(vec!["a", "b", "c", "7", "true", "x.y"]);
        let word = || "[a-c*:.0-9]{1,4}";
        prop_oneof![
            name().prop_map(|name| Edit::remove(&["agents", name])),
            name().prop_map(|name| Edit::remove(&["agents", name, "enabled"])),
            (name(), any::<bool>()).prop_map(|(name, on)| Edit::set(&["agents", name, "enabled"], on)),
            (name(), word()).prop_map(|(name, key)| Edit::set(&["agents", name, "grants", &key], "*")),
            (name(), word())
                .prop_map(|(name, tool)| Edit::set(&["agents", name, "grants", "x"], json!([tool, "t"]))),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_run_of_edits_succeeds_and_keeps_the_outer_comments(edits in prop::collection::vec(any_edit(), 1..8)) {
            let after = edited(COMMENTED, &edits).unwrap();
            prop_assert!(after.starts_with("# top\n") && after.contains("# end\n"), "{}", after);
        }
    }
}
