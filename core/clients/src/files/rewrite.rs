//! Editing a file's text to hold a new value while touching only what differs, in each format.
//! `None` where the text has a shape that cannot be edited so.

use std::str::FromStr;

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, Table, TableLike};
use yaml_edit::{Mapping, YamlFile};

/// The members that are new or different, each with what it was.
fn changed<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = (&'a str, &'a Value, &'a Value)> {
    let members = new.as_object().into_iter().flatten();
    members
        .filter(|(key, value)| old.get(key) != Some(value))
        .map(|(key, value)| (&key[..], &old[key], value))
}

fn removed<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a str> {
    old.as_object().into_iter().flat_map(Map::keys).map(String::as_str).filter(|key| new.get(key).is_none())
}

pub fn json(text: &str, old: &Value, new: &Value) -> Option<String> {
    let root = CstRootNode::parse(text, &Default::default()).ok()?;
    edit_object(&root.object_value_or_create()?, old, new)?;
    Some(root.to_string())
}

fn edit_object(object: &CstObject, old: &Value, new: &Value) -> Option<()> {
    for (key, old, new) in changed(old, new) {
        match (object.get(key), old, new) {
            (None, ..) => drop(object.append(key, json_input(new))),
            (Some(member), Value::Object(_), Value::Object(_)) => {
                edit_object(&member.object_value()?, old, new)?
            }
            (Some(member), Value::Array(old), Value::Array(new)) => {
                let (array, mut new) = (member.array_value()?, new.iter().peekable());
                for (node, item) in array.elements().into_iter().zip(old) {
                    if new.next_if_eq(&item).is_none() {
                        node.remove();
                    }
                }
                new.for_each(|item| drop(array.append(json_input(item))));
            }
            (Some(member), ..) => member.set_value(json_input(new)),
        }
    }
    removed(old, new).try_for_each(|key| object.get(key).map(|member| member.remove()))
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(key, value)| (key.clone(), json_input(value))).collect(),
        ),
    }
}

pub fn toml(text: &str, old: &Value, new: &Value) -> Option<String> {
    let (mut document, mut orphans) = (DocumentMut::from_str(text).ok()?, Vec::new());
    edit_table(document.as_table_mut(), old, new, 0, &mut orphans)?;
    // The comments above a table are stored with it, but may be about what precedes it, or the file.
    orphans.sort();
    for (position, comments) in orphans.into_iter().rev() {
        match next_table(document.as_table_mut(), position) {
            Some(table) => {
                let own =
                    table.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or("\n").to_owned();
                table.decor_mut().set_prefix(comments + &own);
            }
            None => document.set_trailing(comments + document.trailing().as_str().unwrap_or_default()),
        }
    }
    Some(document.to_string())
}

/// The comments above removed tables, by where those were.
type Orphans = Vec<(isize, String)>;

fn edit_table(
    table: &mut dyn TableLike,
    old: &Value,
    new: &Value,
    depth: usize,
    orphans: &mut Orphans,
) -> Option<()> {
    for (key, old, new) in changed(old, new) {
        // The list of servers and each server are [tables]; anything deeper goes on one line.
        if new.is_object() && !old.is_object() && depth < 2 {
            let mut fresh = Table::new();
            fresh.set_implicit(true);
            table.insert(key, Item::Table(fresh));
        }
        match table.get_mut(key).and_then(Item::as_table_like_mut).filter(|_| new.is_object()) {
            Some(inner) => edit_table(inner, old, new, depth + 1, orphans)?,
            None => {
                let value = serde::Serialize::serialize(new, toml_edit::ser::ValueSerializer::new()).ok()?;
                table.insert(key, Item::Value(value));
            }
        }
    }
    for key in removed(old, new) {
        if let Item::Table(gone) = table.remove(key)? {
            keep_comments(&gone, orphans);
        }
    }
    Some(())
}

fn keep_comments(gone: &Table, orphans: &mut Orphans) {
    let above = gone.decor().prefix().and_then(|prefix| prefix.as_str()).filter(|text| text.contains('#'));
    orphans.extend(gone.position().zip(above.map(str::to_owned)));
    gone.iter().filter_map(|(_, item)| item.as_table()).for_each(|inner| keep_comments(inner, orphans));
}

/// The first table with a header after this position in the file.
fn next_table(table: &mut Table, after: isize) -> Option<&mut Table> {
    if !table.is_implicit() && table.position() > Some(after) {
        return Some(table);
    }
    let inner = table.iter_mut().filter_map(|(_, item)| next_table(item.as_table_mut()?, after));
    inner.min_by_key(|table| table.position())
}

pub fn yaml(text: &str, old: &Value, new: &Value) -> Option<String> {
    let mut text =
        if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") };
    // A file with no key has no map to edit.
    if old.as_object()?.is_empty() {
        text += &format!("{}:\n", new.as_object()?.keys().next()?);
    }
    let file = YamlFile::from_str(&text).ok()?;
    edit_mapping(&file.document()?.as_mapping()?, old, new)?;
    Some(file.to_string())
}

fn edit_mapping(map: &Mapping, old: &Value, new: &Value) -> Option<()> {
    for (key, old, new) in changed(old, new) {
        match new {
            Value::Object(members) if !members.is_empty() => {
                if map.get_mapping(key).is_none_or(|inner| inner.is_empty()) {
                    let empty =
                        if map.is_flow_style() { Mapping::new_flow() } else { Mapping::new_pending_block() };
                    map.set(key, empty);
                }
                edit_mapping(&map.get_mapping(key)?, old, new)?;
            }
            Value::Object(_) => map.set(key, Mapping::new_flow()),
            Value::String(text) => map.set(key, text),
            Value::Array(items) if edit_list(map, key, old, items).is_some() => {}
            // JSON is YAML, and fits on one line in any map.
            other => {
                let items =
                    other.as_array().map(|items| items.iter().map(Value::to_string).collect::<Vec<_>>());
                let line = items.map_or_else(|| other.to_string(), |items| format!("[{}]", items.join(", ")));
                let document = YamlFile::from_str(&line).ok()?.document()?;
                match document.as_sequence() {
                    Some(list) => map.set(key, list),
                    None => map.set(key, document.as_scalar()?),
                }
            }
        }
    }
    removed(old, new).try_for_each(|key| map.remove(key).map(drop))
}

/// Adds an item to a list that has one on each line, or drops one, so that the others keep their comments.
fn edit_list(map: &Mapping, key: &str, old: &Value, new: &[Value]) -> Option<()> {
    let (list, old) = (map.get_sequence(key).filter(|list| !list.is_flow_style())?, old.as_array()?);
    let differs = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    match (&old[differs..], &new[differs..]) {
        ([], [added]) => list.push(YamlFile::from_str(&added.to_string()).ok()?.document()?.as_mapping()?),
        ([_, rest @ ..], kept) if rest == kept && !new.is_empty() => drop(list.remove(differs)?),
        _ => return None,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use crate::files::Document;

    const SAMPLES: [(&str, &str); 4] = [
        (
            "f.json",
            "// top\n{\n  \"x\": 1, // one\n  \"s\": {\n    // above a\n    \"a\": {\"command\": \"a\"},\n    \"b\": {\"command\": \"b\"},\n  },\n  // end\n  \"y\": 2\n}\n",
        ),
        (
            "f.toml",
            "# top\nx = 1 # one\n\n# above a\n[s.a]\ncommand = \"a\"\n\n[s.a.env]\nK = \"v\"\n\n[other]\ny = 2\n\n# end\n[s.b]\ncommand = \"b\"\n",
        ),
        (
            "f.toml",
            "# top\nx = 1 # one\n# above a\ns = { a = { command = \"a\" }, b = { command = \"b\" } }\n# end\n",
        ),
        (
            "f.yaml",
            "# top\nx: 1 # one\ns:\n  # above a\n  a:\n    command: a\n  b:\n    command: b\n\n# end\ny: 2\n",
        ),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn servers_come_and_go_and_the_comments_around_them_stay(
            sample in 0..SAMPLES.len(),
            gone in prop::sample::subsequence(vec!["a", "b"], 0..=2),
            word in "[a-c \"'#:$\\\\é{]{0,6}",
        ) {
            let (name, text) = SAMPLES[sample];
            let document = Document::parse(Path::new(name), Some(text.into())).unwrap();
            let mut wanted = document.root.clone();
            wanted["s"].as_object_mut().unwrap().retain(|key, _| !gone.contains(&key.as_str()));
            wanted["s"]["new"] = json!({ "command": word, "args": ["stdio", word], "env": { "K": word }, "n": 3 });

            let after = document.rewritten(&wanted).unwrap();

            let places = [" top", " one", " above a", " end"].map(|comment| after.find(comment));
            prop_assert!(places[0].is_some() && places.is_sorted(), "{}", after);
        }
    }

    #[test]
    fn a_missing_file_is_written_from_nothing() {
        let wanted = json!({ "s": { "new": { "command": "sb", "args": ["stdio"] } } });
        let written = |name| Document::parse(Path::new(name), None).unwrap().rewritten(&wanted).unwrap();
        assert_eq!(written("f.toml"), "[s.new]\ncommand = \"sb\"\nargs = [\"stdio\"]\n");
        assert_eq!(written("f.yaml"), "s:\n  new:\n    command: sb\n    args: [\"stdio\"]\n");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&written("f.json")).unwrap(), wanted);
    }
}
