//! Reads YAML files. Values come from `serde_yaml`, which is archived upstream and called only here:
//! other parsers resolve scalars, merge keys and duplicates differently, which would change what users'
//! files mean. It reports no positions, so line numbers come from `granit-parser`.

use std::{
    cell::OnceCell,
    collections::HashMap,
    fmt,
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use granit_parser::{Event, Parser, Span};
use serde_json::Value;

use crate::ConfigError;

const MAX_FILE_BYTES: u64 = 8 << 20;
pub(crate) const BOM: char = '\u{feff}';

/// The text of a configuration file as saved, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, ConfigError> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
        Ok(size) if size as u64 > MAX_FILE_BYTES => {
            Err(ConfigError::new(path, None, "it is over the limit of 8 MiB"))
        }
        Ok(_) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(ConfigError::new(path, None, NOT_UTF8)),
        Err(error) => Err(ConfigError::new(path, None, format_args!("cannot read it: {error}"))),
    }
}

const NOT_UTF8: &str = "it is not UTF-8 text. Save it as UTF-8.";

/// A parsed YAML file that can say on which line a key is.
pub struct Document {
    pub root: Value,
    path: PathBuf,
    text: String,
    /// Parsed when the first error needs a line.
    positions: OnceCell<Node>,
}

impl Document {
    /// A missing file reads as an empty one.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(path, &read_text(path)?.unwrap_or_default())
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches(BOM);
        let invalid = |error: serde_yaml::Error| {
            let line = error.location().map(|location| location.line());
            let hint = match line.and_then(|line| text.lines().nth(line.saturating_sub(1))) {
                Some(line) if line.starts_with('\t') => " (indent with spaces, not tabs)",
                Some(line) if line.contains(" *") => r#" (a value that starts with * needs quotes: "*")"#,
                Some(line) if line.contains(" @") || line.contains("[@") => {
                    r#" (a value that starts with @ needs quotes: "@read")"#
                }
                _ => "",
            };
            ConfigError::new(path, line, format_args!("not valid YAML: {error}{hint}"))
        };
        let mut root: serde_yaml::Value = serde_yaml::from_str(text).map_err(invalid)?;
        root.apply_merge().map_err(invalid)?;
        let (path, text) = (path.to_owned(), text.to_owned());
        Ok(Self { root: to_json(root), path, text, positions: OnceCell::new() })
    }

    /// A problem with the key at `keys`, on its line or that of its nearest parent.
    pub fn problem(&self, keys: &[impl AsRef<str>], text: impl fmt::Display) -> ConfigError {
        let keys: Vec<&str> = keys.iter().map(AsRef::as_ref).collect();
        let root = self.positions.get_or_init(|| Node::root_of(&self.text));
        let nodes = keys.iter().scan(root, |node, key| {
            *node = node.children.get(*key)?;
            Some(node.line)
        });
        let line = nodes.last();
        match keys.is_empty() {
            true => ConfigError::new(&self.path, Some(1), text),
            false => ConfigError::new(&self.path, line, format_args!("{}: {text}", keys.join("."))),
        }
    }
}

fn to_json(yaml: serde_yaml::Value) -> Value {
    use serde_yaml::Value as Yaml;
    let key = |key| match to_json(key) {
        Value::String(key) => key,
        other => other.to_string(),
    };
    match yaml {
        Yaml::Null => Value::Null,
        Yaml::Bool(value) => value.into(),
        Yaml::Number(number) => serde_json::to_value(&number).unwrap_or_default(),
        Yaml::String(text) => text.into(),
        Yaml::Sequence(items) => items.into_iter().map(to_json).collect(),
        Yaml::Mapping(members) => {
            members.into_iter().map(|(name, value)| (key(name), to_json(value))).collect()
        }
        Yaml::Tagged(tagged) => to_json(tagged.value),
    }
}

/// Where a YAML node is. An alias shares its anchor's children, so aliases are never expanded.
#[derive(Clone, Default)]
struct Node {
    /// For a map's value, the line of its key.
    line: usize,
    scalar: String,
    /// By key, or by index in a list.
    children: Arc<HashMap<String, Node>>,
}

impl Node {
    fn root_of(text: &str) -> Self {
        let events = Parser::new_from_str(text).map_while(Result::ok);
        let mut events = events
            .filter(|(event, _)| !matches!(event, Event::StreamStart { .. } | Event::DocumentStart { .. }));
        Self::read(&mut events, &mut HashMap::new()).unwrap_or_default()
    }

    /// `None` at the end of a map or a list. The parser's nesting limits bound the recursion.
    fn read(
        events: &mut dyn Iterator<Item = (Event, Span)>,
        anchors: &mut HashMap<usize, Self>,
    ) -> Option<Self> {
        let (event, span) = events.next()?;
        let line = span.start.line();
        let mut next = || Self::read(events, anchors);
        let (anchor, scalar, children) = match event {
            Event::Alias { anchor_id, .. } => return Some(Self { line, ..anchors.get(&anchor_id)?.clone() }),
            Event::Scalar { anchor_id, value, .. } => (anchor_id, value.into_owned(), HashMap::new()),
            Event::SequenceStart { anchor_id, .. } => {
                let item = |index: usize| Some((index.to_string(), next()?));
                (anchor_id, String::new(), (0..).map_while(item).collect())
            }
            Event::MappingStart { anchor_id, .. } => {
                let member = || next().and_then(|key| Some((key.scalar, Self { line: key.line, ..next()? })));
                (anchor_id, String::new(), std::iter::from_fn(member).collect())
            }
            _ => return None,
        };
        let node = Self { line, scalar, children: Arc::new(children) };
        anchors.insert(anchor, node.clone());
        Some(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_list_items_are_found_by_line() {
        let text = "\u{feff}# note\r\na:\r\n  b: 1\r\n\r\n  7:\r\n    - x\r\n    - y: 2\r\n";
        let document = Document::parse(Path::new("f"), text).unwrap();
        let line = |keys: &[&str]| document.problem(keys, "").line.unwrap();
        assert_eq!([line(&["a"]), line(&["a", "b"]), line(&["a", "7"])], [2, 3, 5]);
        assert_eq!([line(&["a", "7", "0"]), line(&["a", "7", "1", "y"]), line(&["a", "absent"])], [6, 7, 2]);
    }

    #[test]
    fn lines_are_found_through_aliases_and_after_loosely_indented_values() {
        let text =
            "a: &shared\n  b: [\n1,\n]\n  c: \"x\ny\"\nd: *shared\ne:\n  <<: *shared\n  f: !tag {g: 1}\n";
        let document = Document::parse(Path::new("f"), text).unwrap();
        let line = |keys: &[&str]| document.problem(keys, "").line.unwrap();
        assert_eq!([line(&["a", "b", "0"]), line(&["a", "c"]), line(&["d"])], [3, 5, 7]);
        assert_eq!([line(&["d", "c"]), line(&["e", "c"]), line(&["e", "f", "g"])], [5, 8, 10]);
    }

    #[test]
    fn every_error_in_a_long_file_has_a_line() {
        let text: String = (1..=500).map(|number| format!("key{number}: 0\n")).collect();
        let document = Document::parse(Path::new("f"), &text).unwrap();
        assert!((1..=500).all(|number| document.problem(&[format!("key{number}")], "").line == Some(number)));
    }

    #[test]
    fn a_syntax_error_names_its_line_and_the_usual_causes() {
        let problem = Document::parse(Path::new("f"), "a:\n  b: *\n").err().unwrap();
        assert_eq!(problem.line, Some(2));
        assert!(problem.text.contains("needs quotes"), "{problem}");
    }
}
