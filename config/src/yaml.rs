//! Reading files, and the only calls to `serde_yaml`, which is archived upstream.

use std::{
    cell::Cell,
    fmt,
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::Problem;

const MAX_FILE_BYTES: u64 = 8 << 20;
/// Finding a line reads the file again, so only this many problems in a file get one.
const MAX_LOCATED_PROBLEMS: usize = 100;
pub(crate) const BOM: char = '\u{feff}';

/// The text of a configuration file as saved, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, Problem> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
        Ok(size) if size as u64 > MAX_FILE_BYTES => {
            Err(Problem::new(path, None, "it is over the limit of 8 MiB"))
        }
        Ok(_) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(Problem::new(path, None, NOT_UTF8)),
        Err(error) => Err(Problem::new(path, None, format_args!("cannot read it: {error}"))),
    }
}

const NOT_UTF8: &str = "it is not UTF-8 text. Save it as UTF-8.";

/// A parsed YAML file that can say on which line a key is.
pub struct Document {
    pub root: Value,
    path: PathBuf,
    text: String,
    located: Cell<usize>,
}

impl Document {
    /// A missing file reads as an empty one.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        Self::parse(path, &read_text(path)?.unwrap_or_default())
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self, Problem> {
        let text = text.trim_start_matches(BOM);
        let invalid = |error: serde_yaml::Error| {
            let line = error.location().map(|location| location.line());
            let hint = match line.and_then(|line| text.lines().nth(line.saturating_sub(1))) {
                Some(line) if line.starts_with('\t') => " (indent with spaces, not tabs)",
                Some(line) if line.contains(" *") => r#" (a value that starts with * needs quotes: "*")"#,
                _ => "",
            };
            Problem::new(path, line, format_args!("not valid YAML: {error}{hint}"))
        };
        let mut root: serde_yaml::Value = serde_yaml::from_str(text).map_err(invalid)?;
        root.apply_merge().map_err(invalid)?;
        Ok(Self { root: to_json(root), path: path.to_owned(), text: text.to_owned(), located: Cell::new(0) })
    }

    /// A problem with the key at `keys`, on its line or that of its nearest parent.
    pub fn problem(&self, keys: &[impl AsRef<str>], text: impl fmt::Display) -> Problem {
        let keys: Vec<&str> = keys.iter().map(AsRef::as_ref).collect();
        self.located.set(self.located.get() + 1);
        let depths = if self.located.get() > MAX_LOCATED_PROBLEMS { 0 } else { keys.len() };
        let line = (1..=depths).rev().find_map(|depth| self.line_of(&keys[..depth]));
        match keys.is_empty() {
            true => Problem::new(&self.path, Some(1), text),
            false => Problem::new(&self.path, line, format_args!("{}: {text}", keys.join("."))),
        }
    }

    /// serde_yaml tells positions only in errors, so this walks to the key and fails there.
    fn line_of(&self, keys: &[&str]) -> Option<usize> {
        let error = Walk(keys).deserialize(serde_yaml::Deserializer::from_str(&self.text)).err()?;
        error.to_string().contains(ARRIVED).then(|| Some(error.location()?.line()))?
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

const ARRIVED: &str = "arrived at the key";

struct Walk<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if self.0.is_empty() { ARRIVED } else { "a map or a list" })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (wanted, rest) = self.0.split_first().ok_or_else(|| de::Error::custom(ARRIVED))?;
        while let Some(found) = map.next_key_seed(Key { wanted, last: rest.is_empty() })? {
            if found {
                map.next_value_seed(Walk(rest))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (index, rest) = self.0.split_first().ok_or_else(|| de::Error::custom(ARRIVED))?;
        for _ in 0..index.parse().map_err(de::Error::custom)? {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Walk(rest)).map(drop)
    }
}

struct Key<'a> {
    wanted: &'a str,
    last: bool,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.wanted && self.last { Err(E::custom(ARRIVED)) } else { Ok(key == self.wanted) }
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
    fn a_syntax_error_names_its_line_and_the_usual_causes() {
        let problem = Document::parse(Path::new("f"), "a:\n  b: *\n").err().unwrap();
        assert_eq!(problem.line, Some(2));
        assert!(problem.text.contains("needs quotes"), "{problem}");
    }
}
