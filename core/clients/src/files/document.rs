//! A client's file: JSON with or without comments, TOML or YAML.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{ErrorKind, Read, Write},
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use jsonc_parser::{ParseOptions, ast};
use serde_json::{Map, Value};
use switchboard_process::files::cannot_write;

use super::rewrite;

/// Claude Code keeps its history in the same file as its servers.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The deepest entries are at `projects.FOLDER.mcpServers.NAME`.
const ENTRY_DEPTH: usize = 4;
const BOM: &str = "\u{feff}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Toml,
    Yaml,
}

pub struct Document {
    pub path: PathBuf,
    pub format: Format,
    /// As it is on disk; `None` if there is no such file.
    pub saved: Option<String>,
    /// Always an object.
    pub root: Value,
    /// With no BOM, and LF line ends.
    text: String,
}

/// `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
        Ok(size) if size as u64 > MAX_FILE_BYTES => {
            bail!("{}: it is over the limit of 64 MiB", path.display())
        }
        Ok(_) => Ok(Some(text)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            bail!("{}: it is not UTF-8 text. Save it as UTF-8.", path.display())
        }
        Err(error) => bail!("{}: cannot read it: {error}", path.display()),
    }
}

/// Replaces the file, or the one that it links to, in one step. It keeps its mode; a new one gets 0600.
pub fn write_text(path: &Path, text: &str) -> Result<()> {
    write_text_if(path, text, || true).map(drop)
}

/// Asks `is_wanted` at the last moment, and says whether it wrote.
fn write_text_if(path: &Path, text: &str, is_wanted: impl Fn() -> bool) -> Result<bool> {
    let write = || {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        if let Ok(old) = fs::metadata(&path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_all()?;
        if !is_wanted() {
            return Ok(false);
        }
        file.persist(&path)?;
        File::open(folder)?.sync_all().map(|()| true)
    };
    write().with_context(|| cannot_write(path))
}

/// `None` deletes the file.
pub fn write_or_delete(path: &Path, text: Option<&str>) -> Result<()> {
    match text {
        Some(text) => write_text(path, text),
        None if path.exists() => {
            fs::remove_file(path).with_context(|| format!("cannot delete {}", path.display()))
        }
        None => Ok(()),
    }
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, read_text(path)?)
    }

    /// Writes nothing, and says so, if the client has saved the file since it was read.
    pub fn replace(&self, text: &str) -> Result<bool> {
        write_text_if(&self.path, text, || read_text(&self.path).is_ok_and(|now| now == self.saved))
    }

    /// An error names the line and never quotes it: it may hold a secret.
    pub fn parse(path: &Path, saved: Option<String>) -> Result<Self> {
        let text = saved.as_deref().unwrap_or_default().trim_start_matches(BOM).replace("\r\n", "\n");
        let format = match &path.extension().unwrap_or_default().to_string_lossy().to_lowercase()[..] {
            "toml" => Format::Toml,
            "yaml" | "yml" => Format::Yaml,
            _ => Format::Json,
        };
        let invalid = |line: usize, what: &str, why: &dyn ToString| {
            anyhow!("{}:{line}: not valid {what}: {}", path.display(), why.to_string().trim())
        };
        let root = match format {
            Format::Json => jsonc_parser::parse_to_serde_value(&text, &ParseOptions::default())
                .map_err(|error| invalid(error.line_display(), "JSON", error.kind()))?,
            Format::Toml => toml_edit::de::from_str(&text).map_err(|error| {
                let before = text.get(..error.span().unwrap_or_default().start).unwrap_or_default();
                invalid(before.matches('\n').count() + 1, "TOML", &error.message())
            })?,
            Format::Yaml => read_yaml(&text)
                .map_err(|error| invalid(error.location().map_or(1, |at| at.line()), "YAML", &error))?,
        };
        let root = if root == Value::Null { Map::new().into() } else { root };
        ensure!(
            root.is_object(),
            "{}:1: expected a client's settings, with its servers by name",
            path.display()
        );
        Ok(Self { path: path.to_owned(), format, saved, root, text })
    }

    /// The line of each key that is near enough to the top to name a server.
    pub fn lines(&self) -> HashMap<Vec<String>, usize> {
        let mut offsets = Vec::new();
        match self.format {
            Format::Json => {
                let parsed = jsonc_parser::parse_to_ast(&self.text, &Default::default(), &Default::default());
                if let Ok(Some(ast::Value::Object(root))) = parsed.map(|parsed| parsed.value) {
                    json_offsets(&root, &[], &mut offsets);
                }
            }
            Format::Toml => {
                if let Ok(parsed) = toml_edit::Document::parse(self.text.as_str()) {
                    toml_offsets(parsed.as_table(), &[], &mut offsets);
                }
            }
            Format::Yaml => {
                let file = yaml_edit::YamlFile::from_str(&self.text).ok();
                if let Some(root) = file.and_then(|file| file.document()?.as_mapping()) {
                    yaml_offsets(&root, &[], &mut offsets);
                }
            }
        }
        let ends: Vec<usize> = self.text.match_indices('\n').map(|(at, _)| at).collect();
        offsets.into_iter().map(|(keys, at)| (keys, ends.partition_point(|end| *end < at) + 1)).collect()
    }

    /// The text that parses to `wanted` with the fewest edits. It is read back to be sure.
    pub fn rewritten(&self, wanted: &Value) -> Result<String> {
        let text = match self.format {
            Format::Json => rewrite::json(&self.text, &self.root, wanted),
            Format::Toml => rewrite::toml(&self.text, &self.root, wanted),
            Format::Yaml => rewrite::yaml(&self.text, &self.root, wanted),
        };
        let reads_back = |text: &String| {
            Self::parse(&self.path, Some(text.clone()))
                .is_ok_and(|reread| without_empties(&reread.root) == without_empties(wanted))
        };
        let text = text.filter(reads_back).with_context(|| {
            let file = self.path.display();
            format!("{file}: cannot edit it without changing something else. See docs/clients.md for the steps by hand")
        })?;
        let saved = self.saved.as_deref().unwrap_or_default();
        let text = if saved.contains("\r\n") { text.replace('\n', "\r\n") } else { text };
        Ok(if saved.starts_with(BOM) { format!("{BOM}{text}") } else { text })
    }
}

/// The content of an optional file. One that cannot be read counts as empty.
pub fn settings(file: &Path) -> Value {
    Document::read(file).map(|document| document.root).unwrap_or_default()
}

/// The files that are read as something other than what is on disk. `None` reads as no file.
#[derive(Default)]
pub struct Files(pub IndexMap<PathBuf, Option<String>>);

impl Files {
    pub fn read(&self, path: &Path) -> Result<Document> {
        self.0.get(path).map_or_else(|| Document::read(path), |text| Document::parse(path, text.clone()))
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }
}

fn read_yaml(text: &str) -> Result<Value, serde_yaml::Error> {
    let mut root: serde_yaml::Value = serde_yaml::from_str(text)?;
    root.apply_merge()?;
    serde_json::to_value(root).map_err(serde::de::Error::custom)
}

/// TOML and YAML write a map that has lost its last key as nothing.
fn without_empties(value: &Value) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let kept = members.iter().map(|(key, value)| (key.clone(), without_empties(value)));
    let kept: Map<_, _> = kept.filter(|(_, value)| !value.is_null()).collect();
    if kept.is_empty() { Value::Null } else { kept.into() }
}

type Offsets = Vec<(Vec<String>, usize)>;

/// Notes one key, and returns its path if it is worth going deeper.
fn note(at: &[String], key: &str, offset: usize, offsets: &mut Offsets) -> Option<Vec<String>> {
    let keys = [at, &[key.to_owned()]].concat();
    offsets.push((keys.clone(), offset));
    (keys.len() < ENTRY_DEPTH).then_some(keys)
}

fn json_offsets(object: &ast::Object, at: &[String], offsets: &mut Offsets) {
    for member in &object.properties {
        let keys = note(at, member.name.as_str(), member.range.start, offsets);
        if let Some((keys, inner)) = keys.zip(member.value.as_object()) {
            json_offsets(inner, &keys, offsets);
        }
    }
}

fn toml_offsets(table: &dyn toml_edit::TableLike, at: &[String], offsets: &mut Offsets) {
    for (key, item) in table.iter() {
        let offset = table.key(key).and_then(toml_edit::Key::span).unwrap_or_default().start;
        if let Some((keys, inner)) = note(at, key, offset, offsets).zip(item.as_table_like()) {
            toml_offsets(inner, &keys, offsets);
        }
    }
}

fn yaml_offsets(map: &yaml_edit::Mapping, at: &[String], offsets: &mut Offsets) {
    for (key, value) in map.iter() {
        let Some(key) = key.as_scalar() else { continue };
        let keys = note(at, &key.as_string(), key.byte_range().start as usize, offsets);
        if let Some((keys, inner)) = keys.zip(value.as_mapping()) {
            yaml_offsets(inner, &keys, offsets);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_saved_since_it_was_read_is_not_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f.json");
        let stale = Document::read(&path).unwrap();
        fs::write(&path, r#"{"theirs":1}"#).unwrap();

        assert!(!stale.replace("{}").unwrap());
        let fresh = Document::read(&path).unwrap();
        assert!(fresh.root["theirs"] == 1 && fresh.replace("{}").unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), "{}");
    }
}
