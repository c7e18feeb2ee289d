//! `connections.yaml` and its env file with connectors added, before either is written.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use switchboard_config::{
    Problem,
    connections::{self, BUILT_IN, Connections, Connector, YIELDING_BUILT_IN},
    edit::{self, Edit},
    env::{self, Env},
    yaml::{self, Document},
};
use switchboard_proto::v1::{ConnectorCandidate, ConnectorPlacement};

const ENV_FILE: &str = "secrets.env";
/// Between the connector and the label in a variable of ours. People's own variables have no such
/// name, so one server's `${GITHUB_TOKEN}` never picks up the secret of another.
pub(super) const SEPARATOR: &str = "__";

struct Entry {
    written: Value,
    /// `None` for a disabled entry with a mistake.
    resolved: Option<Connector>,
    is_new: bool,
    secrets: Vec<(String, String)>,
}

pub(super) struct Draft {
    path: PathBuf,
    saved: String,
    env_files: Vec<Value>,
    env: Env,
    /// What a core started from anywhere would have.
    lasting_env: Env,
    entries: IndexMap<String, Entry>,
}

impl Draft {
    pub(super) fn open(path: &Path, process: &Env) -> Result<Self, Problem> {
        let saved = yaml::read_text(path)?.unwrap_or_default();
        let document = Document::parse(path, &saved)?;
        let env = Connections::read(&document, path, process)?.env;
        let entry = |(name, written): (&String, &Value)| {
            let resolved = resolve(path, name, written, &env).ok();
            (name.clone(), Entry { written: written.clone(), resolved, is_new: false, secrets: Vec::new() })
        };
        Ok(Self {
            entries: document.root["connections"].as_object().into_iter().flatten().map(entry).collect(),
            env_files: document.root["env_files"].as_array().cloned().unwrap_or_default(),
            lasting_env: Connections::load_env(path, &process.inheritable())?,
            path: path.to_owned(),
            saved,
            env,
        })
    }

    pub(super) fn env_file(&self) -> PathBuf {
        self.path.with_file_name(ENV_FILE)
    }

    pub(super) fn connector(&self, name: &str) -> Option<Connector> {
        self.entries.get(name)?.resolved.clone()
    }

    /// Finds the connector that equals the candidate, or adds one.
    pub(super) fn place(&mut self, candidate: &ConnectorCandidate) -> ConnectorPlacement {
        let name = match self.find_or_add(candidate) {
            Ok(name) => name,
            Err(problem) => return ConnectorPlacement { problem: Some(problem), ..Default::default() },
        };
        let entry = &self.entries[&name];
        let new_secrets: Vec<String> = entry.secrets.iter().map(|(variable, _)| variable.clone()).collect();
        let (unset, only_in_environment) = variables(&entry.written)
            .into_iter()
            .filter(|variable| !new_secrets.contains(variable) && self.lasting_env.get(variable).is_none())
            .partition(|variable| self.env.get(variable).is_none());
        let (is_new, definition_json) = (entry.is_new, entry.written.to_string());
        ConnectorPlacement {
            name,
            is_new,
            definition_json,
            new_secrets,
            unset,
            only_in_environment,
            problem: None,
        }
    }

    fn find_or_add(&mut self, candidate: &ConnectorCandidate) -> Result<String, String> {
        let name = self.choose_name(candidate)?;
        let (mut text, mut secrets) = (candidate.definition_json.clone(), Vec::new());
        for (index, secret) in candidate.secrets.iter().enumerate() {
            if secret.value.contains(['\r', '\n']) {
                return Err(format!("{} has a line break, which an env file cannot hold", secret.label));
            }
            let variable = self.choose_variable(&name, &secret.label, &secrets);
            text = text.replace(&format!("${{secret:{index}}}"), &format!("${{{variable}}}"));
            secrets.push((variable, secret.value.clone()));
        }
        let written: Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        let env = self.env.clone().under(&secrets.iter().cloned().collect());
        let resolved = resolve(&self.path, &name, &written, &env)?;

        let mut acceptable = vec![resolved.clone()];
        if candidate.folder_is_optional {
            let mut anywhere = written.clone();
            (anywhere["cwd"], anywhere["roots"]) = (Value::Null, Value::Null);
            acceptable.push(resolve(&self.path, &name, &anywhere, &env)?);
        }
        let equal = acceptable.iter().find_map(|wanted| {
            let is_it =
                |known: &Connector| known.transport == wanted.transport && known.roots == wanted.roots;
            self.entries.iter().find(|(_, entry)| entry.resolved.as_ref().is_some_and(is_it))
        });
        if let Some((known, _)) = equal.filter(|_| !candidate.is_named_exactly) {
            return Ok(known.clone());
        }
        self.entries.insert(name.clone(), Entry { written, resolved: Some(resolved), is_new: true, secrets });
        Ok(name)
    }

    fn choose_name(&self, candidate: &ConnectorCandidate) -> Result<String, String> {
        let (first, last) = candidate.names.first().zip(candidate.names.last()).ok_or("it has no name")?;
        if candidate.is_named_exactly {
            connections::check_name(first).map_err(|rule| format!("{first}: {rule}"))?;
            if first == YIELDING_BUILT_IN && !self.entries.contains_key(first) {
                return Err(format!("{first} is the built-in mailbox. Choose another name."));
            }
            return match self.entries.contains_key(first) {
                true => Err(format!(
                    "{first} already exists. To replace it, run `sb connect remove {first}` first."
                )),
                false => Ok(first.clone()),
            };
        }
        // Hiding `talk` is allowed to those who already did, but an import must not begin it.
        let is_free = |name: &String| {
            !self.entries.contains_key(name)
                && !BUILT_IN.contains(&name.as_str())
                && name != YIELDING_BUILT_IN
        };
        let numbered = (2..).map(|number| format!("{last}-{number}"));
        Ok(candidate.names.iter().cloned().chain(numbered).find(is_free).unwrap_or_default())
    }

    fn choose_variable(&self, connector: &str, label: &str, chosen: &[(String, String)]) -> String {
        let shout = |text: &str| text.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let lead = if connector.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
        let plain = format!("{lead}{}{SEPARATOR}{}", shout(connector), shout(label));
        let is_free = |name: &String| {
            let mut planned = self.entries.values().flat_map(|entry| &entry.secrets).chain(chosen);
            self.env.get(name).is_none() && !planned.any(|(taken, _)| taken == name)
        };
        let numbered = (2..).map(|number| format!("{plain}_{number}"));
        std::iter::once(plain.clone()).chain(numbered).find(is_free).unwrap_or_default()
    }

    /// Says whether there was anything to write. The secrets go first, so no connector is ever without them.
    pub(super) fn save(&self) -> Result<bool, Problem> {
        let new = || self.entries.iter().filter(|(_, entry)| entry.is_new);
        let secrets: Vec<_> = new().flat_map(|(_, entry)| entry.secrets.clone()).collect();
        let mut edits = Vec::new();
        if !secrets.is_empty() && !self.env_files.contains(&ENV_FILE.into()) {
            edits.push(Edit::set(&["env_files"], [&self.env_files[..], &[ENV_FILE.into()]].concat()));
        }
        edits.extend(new().map(|(name, entry)| Edit::set(&["connections", name], entry.written.clone())));
        if edits.is_empty() {
            return Ok(false);
        }
        let edited = edit::edit_text(&self.path, &self.saved, &edits)?;
        let write = |path: &Path, text: &str| {
            edit::replace_file(path, text.as_bytes())
                .map_err(|error| Problem::new(path, None, format_args!("cannot write it: {error}")))
        };
        if !secrets.is_empty() {
            let file = self.env_file();
            write(&file, &env::append(&yaml::read_text(&file)?.unwrap_or_default(), &secrets))?;
        }
        write(&self.path, &edited).map(|()| true)
    }
}

/// What one entry would mean if it were enabled.
fn resolve(path: &Path, name: &str, written: &Value, env: &Env) -> Result<Connector, String> {
    let mut written = written.as_object().ok_or("expected a map")?.clone();
    written.remove("enabled");
    let mut document = Document::parse(path, "").map_err(|problem| problem.text)?;
    document.root = json!({ "connections": { name: written } });
    let own = |problem: Problem| problem.text.replacen(&format!("connections.{name}."), "", 1);
    let mut read = Connections::read(&document, path, env).map_err(own)?;
    read.connectors.shift_remove(name).ok_or_else(|| "it is not a connector".into())
}

/// The variables that a value names without a default.
pub(super) fn variables(value: &Value) -> IndexSet<String> {
    match value {
        Value::String(text) => {
            let mut names = Vec::new();
            Env::default().expand(text, &mut names);
            names.into_iter().collect()
        }
        Value::Array(items) => items.iter().flat_map(variables).collect(),
        Value::Object(members) => members.values().flat_map(variables).collect(),
        _ => IndexSet::new(),
    }
}
