//! `connections.yaml` and its env files with connectors added, before any is written.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use switchboard_config::{
    ConfigError,
    connections::{self, BUILT_IN, Connections, Connector, OVERRIDABLE_BUILT_IN},
    edit::{self, Edit},
    env::{self, Env},
    yaml::{self, Document},
};
use switchboard_proto::v1::{ConnectorCandidate, ConnectorPlacement};

use super::{
    adopt,
    contested::Contested,
    identity::{Identity, has_workspace, strings},
    shell::{self, ShellFile},
};

pub(super) const ENV_FILE: &str = "secrets.env";
/// Between the connector and the label in a variable of ours. People's own variables have no such
/// name, so one server's `${GITHUB_TOKEN}` never picks up the secret of another.
pub(super) const SEPARATOR: &str = "__";

struct Entry {
    written: Value,
    /// As the file has it; `None` for a new one.
    saved: Option<Value>,
    secrets: Vec<(String, String)>,
}

/// A candidate with its name and its variables chosen.
struct Wanted {
    name: String,
    written: Value,
    secrets: Vec<(String, String)>,
    env: Env,
}

pub(super) struct Draft {
    path: PathBuf,
    saved: String,
    env_files: Vec<Value>,
    env: Env,
    /// What a core started from anywhere would have.
    lasting_env: Env,
    shell: ShellFile,
    /// The variables that the operator's files or the login give, so that no shell has a say in them.
    settled: HashSet<String>,
    contested: Contested,
    entries: IndexMap<String, Entry>,
    /// The connectors that serve a candidate.
    placed: IndexSet<String>,
    /// The client's file to which each input's variable belongs.
    input_sources: HashMap<String, String>,
}

impl Draft {
    pub(super) fn open(
        path: &Path,
        process: &Env,
        shell: &HashMap<String, String>,
    ) -> Result<Self, ConfigError> {
        let saved = yaml::read_text(path)?.unwrap_or_default();
        let document = Document::parse(path, &saved)?;
        let env = Connections::read(&document, path, process)?.env;
        let lasting_env = Connections::load_env(path, &process.inheritable())?;
        let shell = ShellFile::open(path, shell, &lasting_env)?;
        let secrets = Env::parse(&yaml::read_text(&path.with_file_name(ENV_FILE))?.unwrap_or_default()).0;
        let is_settled =
            |(name, value): &(&str, &str)| !shell.has(name, value) || secrets.get(name).is_some();
        let settled = lasting_env.iter().filter(is_settled).map(|(name, _)| name.to_owned()).collect();
        let entry = |(name, written): (&String, &Value)| {
            (
                name.clone(),
                Entry { written: written.clone(), saved: Some(written.clone()), secrets: Vec::new() },
            )
        };
        Ok(Self {
            entries: document.root["connections"].as_object().into_iter().flatten().map(entry).collect(),
            env_files: document.root["env_files"].as_array().cloned().unwrap_or_default(),
            env: env.under(&shell.offered()).under(process),
            lasting_env: lasting_env.under(&shell.offered()),
            contested: Contested::default(),
            settled,
            input_sources: HashMap::new(),
            placed: IndexSet::new(),
            path: path.to_owned(),
            saved,
            shell,
        })
    }

    pub(super) fn env_file(&self) -> PathBuf {
        self.path.with_file_name(ENV_FILE)
    }

    pub(super) fn shell_file(&self) -> &Path {
        &self.shell.path
    }

    pub(super) fn connector(&self, name: &str) -> Option<Connector> {
        resolve(&self.path, name, &self.entries.get(name)?.written, &self.env).ok()
    }

    /// Finds the connector that equals each candidate, or adds one.
    pub(super) fn place_all(&mut self, candidates: &[ConnectorCandidate]) -> Vec<ConnectorPlacement> {
        self.find_contested(candidates);
        // A later candidate may change a connector, so none is described before all are placed.
        let placed: Vec<_> = candidates.iter().map(|candidate| self.place(candidate)).collect();
        let describe = |(candidate, placed): (_, Result<(String, Vec<String>), String>)| match placed {
            Ok((name, superseded)) => ConnectorPlacement { superseded, ..self.describe(name, candidate) },
            Err(problem) => ConnectorPlacement { problem: Some(problem), ..Default::default() },
        };
        candidates.iter().zip(placed).map(describe).collect()
    }

    fn find_contested(&mut self, candidates: &[ConnectorCandidate]) {
        let wanted: Vec<Value> =
            candidates.iter().filter_map(|it| serde_json::from_str(&it.definition_json).ok()).collect();
        let known = || self.entries.values().map(|entry| &entry.written);
        let is_from_shell = |name: &str| self.env.get(name).is_some() && !self.settled.contains(name);
        self.contested = Contested::among(known().chain(&wanted), is_from_shell);
        // This shell's value may be that of the project which is refused.
        for (name, _) in known().flat_map(|written| self.contested.in_use_by(written)) {
            self.shell.keep_saved(name);
        }
    }

    fn describe(&self, name: String, candidate: &ConnectorCandidate) -> ConnectorPlacement {
        let Entry { written, saved, secrets } = &self.entries[&name];
        let (named, unset) = (variables(written), unset_in(written, &self.env));
        let holder = |label: &str, value: &str| {
            let ours = || named.iter().filter(|variable| variable.contains(SEPARATOR));
            let by_value = ours().find(|variable| self.env.get(variable) == Some(value));
            let by_name = || ours().find(|variable| **variable == secret_variable(&name, label));
            by_value.or_else(by_name).cloned().unwrap_or_default()
        };
        ConnectorPlacement {
            is_new: saved.is_none(),
            is_changed: saved.as_ref().is_some_and(|saved| saved != written),
            definition_json: written.to_string(),
            new_secrets: secrets.iter().map(|(variable, _)| variable.clone()).collect(),
            secret_variables: candidate.secrets.iter().map(|it| holder(&it.label, &it.value)).collect(),
            only_in_environment: unset_in(written, &self.lasting_env).difference(&unset).cloned().collect(),
            unset: unset.into_iter().collect(),
            from_shell: self.shell.names().filter(|variable| uses(written, variable)).collect(),
            name,
            ..Default::default()
        }
    }

    /// The connector that serves it, and the adoptable ones that it makes needless.
    fn place(&mut self, candidate: &ConnectorCandidate) -> Result<(String, Vec<String>), String> {
        let wanted = self.choose_inputs(candidate)?;
        resolve(&self.path, &wanted.name, &wanted.written, &wanted.env)?;
        if let Some((variable, projects)) = self.contested.in_use_by(&wanted.written).first() {
            let projects = Vec::from_iter(projects.iter().map(String::as_str)).join(" and ");
            return Err(format!(
                "{projects} each take {variable} from the shell, and may mean different values. If one is right for all, add it to {} and run this again",
                self.env_file().display()
            ));
        }
        let mut earlier = self.earlier_imports(candidate, &wanted);
        let equal = self.equal(candidate, &wanted).filter(|_| !candidate.is_named_exactly);
        // The operator's rules name the earlier one, so it goes first.
        let name = match earlier.first().cloned().or(equal) {
            Some(name) => {
                let Entry { written: entry, saved, .. } = &mut self.entries[&name];
                let gains_roots =
                    saved.is_none() && candidate.roots_are_optional && wanted.written["roots"].is_null();
                if let Some(entry) = entry.as_object_mut().filter(|_| gains_roots) {
                    entry.shift_remove("roots");
                }
                if earlier.contains(&name) {
                    *entry = adopt::upgraded(entry, &wanted.written, &candidate.folder);
                }
                if let Some(Value::Array(projects)) = entry.get_mut("projects") {
                    let more = strings(&wanted.written["projects"]).map(Value::from);
                    projects.extend(more.filter(|more| !projects.contains(more)).collect::<Vec<_>>());
                }
                name
            }
            None => {
                let Wanted { name, written, secrets, env } = wanted;
                self.lasting_env = self.lasting_env.clone().under(&secrets.iter().cloned().collect());
                self.env = env;
                self.entries.insert(name.clone(), Entry { written, saved: None, secrets });
                name
            }
        };
        earlier.retain(|other| *other != name);
        self.placed.insert(name.clone());
        Ok((name, earlier))
    }

    fn equal(&self, candidate: &ConnectorCandidate, wanted: &Wanted) -> Option<String> {
        let (identity, written) = (Identity::of(&wanted.written, &wanted.env, None), &wanted.written);
        let fits = |known: &Value| {
            let shares_no_more = written["isolate"] != "session" || known["isolate"] == "session";
            let is_offered = match (&known["projects"], &written["projects"]) {
                (Value::Null, Value::Null) => true,
                (_, Value::Null) => false,
                // One sign-in serves every project, but a program has the variables and files of one.
                (_, _) if !written["url"].is_null() => true,
                (offered, projects) => strings(projects).all(|it| strings(offered).any(|known| known == it)),
            };
            shares_no_more && is_offered
        };
        let find = |identity: &Identity, only_new: bool| {
            let is_it = |known: &Value| fits(known) && Identity::of(known, &self.env, None) == *identity;
            let mut entries = self.entries.iter().filter(|(_, entry)| !only_new || entry.saved.is_none());
            entries.find(|(_, entry)| is_it(&entry.written)).map(|(name, _)| name.clone())
        };
        // A saved `roots: []` may be the operator's choice, so only a new connector gains roots.
        let by_roots = || find(&identity.with_other_roots(), identity.has_roots());
        find(&identity, false)
            .or_else(|| candidate.roots_are_optional.then(by_roots)?)
            .or_else(|| candidate.folder_is_optional.then(|| find(&identity.without_folder(), false))?)
    }

    /// The adoptable connectors that an import tied to the candidate's folder: those that run the
    /// same, or else one with its name, which the operator has edited since.
    fn earlier_imports(&self, candidate: &ConnectorCandidate, wanted: &Wanted) -> Vec<String> {
        let folder = Some(&candidate.folder[..]).filter(|folder| !folder.is_empty());
        let identity = Identity::of(&wanted.written, &wanted.env, folder);
        let pinned = |name: &String| {
            let known = self.entries.get(name).filter(|_| candidate.adoptable.contains(name))?;
            let is_remote = |written: &Value| !written["url"].is_null();
            let theirs = Identity::of(&known.written, &self.env, folder);
            let is_here = match folder {
                Some(_) => theirs.runs_where(&identity),
                None if !known.written["projects"].is_null() => false,
                None if wanted.written["cwd"].is_null() => known.written["cwd"].is_null(),
                None => theirs.runs_where(&identity),
            };
            let is_covered = !has_workspace(&known.written)
                || strings(&known.written["projects"]).eq(strings(&wanted.written["projects"]));
            let is_alike = is_remote(&known.written) == is_remote(&wanted.written);
            // Another client's conversion may have given it roots, or none.
            let has_its_roots = !has_workspace(&known.written)
                || candidate.roots_are_optional
                || theirs.has_roots() == identity.has_roots();
            (is_here && is_covered && is_alike && has_its_roots).then_some(theirs)
        };
        let is_same = |name: &&String| pinned(name).is_some_and(|theirs| theirs.runs_what(&identity));
        let same: Vec<String> = candidate.adoptable.iter().filter(is_same).cloned().collect();
        let by_name = candidate.names.iter().rev().find(|name| pinned(name).is_some());
        if same.is_empty() { by_name.cloned().into_iter().collect() } else { same }
    }

    /// An input keeps its plain variable unless another file's input has it.
    fn choose_inputs(&mut self, candidate: &ConnectorCandidate) -> Result<Wanted, String> {
        let plain = self.fill(candidate, candidate.definition_json.clone())?;
        let is_known = !candidate.inputs.is_empty()
            && self.equal(candidate, &plain).into_iter().chain(self.earlier_imports(candidate, &plain)).any(
                |name| {
                    let known = &self.entries[&name];
                    known.saved.is_some() && known.written["projects"] == plain.written["projects"]
                        || candidate.adoptable.contains(&name)
                },
            );
        let mut text = candidate.definition_json.clone();
        for input in &candidate.inputs {
            let own = format!("{input}_{}", shout(&candidate.source));
            let is_used = |variable: &str| self.entries.values().any(|entry| uses(&entry.written, variable));
            let is_taken = match self.input_sources.get(input) {
                Some(source) => *source != candidate.source,
                None => is_used(input) && !is_known,
            };
            if is_used(&own) || is_taken && candidate.adoptable.is_empty() {
                text = text.replace(&format!("${{{input}}}"), &format!("${{{own}}}"));
            } else {
                self.input_sources.insert(input.clone(), candidate.source.clone());
            }
        }
        if text == candidate.definition_json { Ok(plain) } else { self.fill(candidate, text) }
    }

    fn fill(&self, candidate: &ConnectorCandidate, mut text: String) -> Result<Wanted, String> {
        let (name, mut secrets) = (self.choose_name(candidate)?, Vec::new());
        for (index, secret) in candidate.secrets.iter().enumerate() {
            if secret.value.contains(['\r', '\n']) {
                return Err(format!("{} has a line break, which an env file cannot hold", secret.label));
            }
            let variable = self.choose_variable(&name, &secret.label, &secrets);
            text = text.replace(&format!("${{secret:{index}}}"), &format!("${{{variable}}}"));
            secrets.push((variable, secret.value.clone()));
        }
        let written = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        let env = self.env.clone().under(&secrets.iter().cloned().collect());
        Ok(Wanted { name, written, secrets, env })
    }

    fn choose_name(&self, candidate: &ConnectorCandidate) -> Result<String, String> {
        let (first, last) = candidate.names.first().zip(candidate.names.last()).ok_or("it has no name")?;
        if candidate.is_named_exactly {
            connections::check_name(first).map_err(|rule| format!("{first}: {rule}"))?;
            if first == OVERRIDABLE_BUILT_IN && !self.entries.contains_key(first) {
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
                && name != OVERRIDABLE_BUILT_IN
        };
        let numbered = (2..).map(|number| format!("{last}-{number}"));
        Ok(candidate.names.iter().cloned().chain(numbered).find(is_free).unwrap_or_default())
    }

    fn choose_variable(&self, connector: &str, label: &str, chosen: &[(String, String)]) -> String {
        let plain = secret_variable(connector, label);
        let is_free =
            |name: &String| self.env.get(name).is_none() && !chosen.iter().any(|(taken, _)| taken == name);
        let numbered = (2..).map(|number| format!("{plain}_{number}"));
        std::iter::once(plain.clone()).chain(numbered).find(is_free).unwrap_or_default()
    }

    /// The shell's variables that saving would add to their file, or change there.
    pub(super) fn copied_variables(&self) -> Vec<String> {
        self.shell.changes(|name| self.placed.iter().any(|placed| uses(&self.entries[placed].written, name)))
    }

    fn edits(&self, has_secrets: bool, has_copies: bool) -> Vec<Edit> {
        let missing = |file: &str, is_needed: bool| {
            Some(Value::from(file)).filter(|file| is_needed && !self.env_files.contains(file))
        };
        // A later file wins, so the copies go first.
        let files: Vec<Value> = missing(shell::FILE_NAME, has_copies)
            .into_iter()
            .chain(self.env_files.clone())
            .chain(missing(ENV_FILE, has_secrets))
            .collect();
        let mut edits = Vec::from_iter((files != self.env_files).then(|| Edit::set(&["env_files"], files)));
        for (name, Entry { written, saved, .. }) in &self.entries {
            let Some(saved) = saved else {
                edits.push(Edit::set(&["connections", name], written.clone()));
                continue;
            };
            let keys =
                [written, saved].into_iter().filter_map(Value::as_object).flat_map(|entry| entry.keys());
            edits.extend(keys.filter(|key| written.get(key) != saved.get(key)).map(|key| {
                let keys = ["connections", name, key];
                written.get(key).map_or_else(|| Edit::remove(&keys), |value| Edit::set(&keys, value.clone()))
            }));
        }
        edits
    }

    /// Says whether there was anything to write. The variables go first, so no connector is ever without them.
    pub(super) fn save(&self) -> Result<bool, ConfigError> {
        let secrets: Vec<_> = self.entries.values().flat_map(|entry| entry.secrets.clone()).collect();
        let copied = self.copied_variables();
        let edits = self.edits(!secrets.is_empty(), !copied.is_empty());
        // Tried first, so that a refusal leaves no variable behind.
        edit::edit_text(&self.path, &self.saved, &edits)?;

        if !secrets.is_empty() {
            edit::update_file(&self.env_file(), |saved| Ok(env::append(saved, &secrets)))?;
        }
        if !copied.is_empty() {
            edit::update_file(&self.shell.path, |_| Ok(self.shell.text_with(&copied)))?;
        }
        if !edits.is_empty() {
            edit::edit_file(&self.path, &edits)?;
        }
        Ok(!edits.is_empty() || !copied.is_empty())
    }
}

fn shout(text: &str) -> String {
    text.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

fn secret_variable(connector: &str, label: &str) -> String {
    let lead = if connector.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    format!("{lead}{}{SEPARATOR}{}", shout(connector), shout(label))
}

/// What one entry would mean if it were enabled.
pub(super) fn resolve(path: &Path, name: &str, written: &Value, env: &Env) -> Result<Connector, String> {
    let mut written = written.as_object().ok_or("expected a map")?.clone();
    written.remove("enabled");
    let mut document = Document::parse(path, "").map_err(|problem| problem.text)?;
    document.root = json!({ "connections": { name: written } });
    let own = |problem: ConfigError| problem.text.replacen(&format!("connections.{name}."), "", 1);
    let mut read = Connections::read(&document, path, env).map_err(own)?;
    read.connectors.shift_remove(name).ok_or_else(|| "it is not a connector".into())
}

/// Whether a connector names this variable, with or without a default, or has it passed on.
pub(super) fn uses(written: &Value, variable: &str) -> bool {
    // JSON escapes this character, so only the variable can bring it in.
    let only_it = Env::from_iter([(variable.to_owned(), "\0".to_owned())]);
    let is_named = only_it.expand(&written.to_string(), &mut Vec::new()).contains('\0');
    is_named || strings(&written["pass_env"]).any(|passed| passed == variable)
}

/// The variables that a value names without a default.
pub(super) fn variables(value: &Value) -> IndexSet<String> {
    unset_in(value, &Env::default())
}

fn unset_in(value: &Value, env: &Env) -> IndexSet<String> {
    match value {
        Value::String(text) => {
            let mut names = Vec::new();
            env.expand(text, &mut names);
            names.into_iter().filter(|name| !name.starts_with("workspaceFolder")).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| unset_in(item, env)).collect(),
        Value::Object(members) => members.values().flat_map(|member| unset_in(member, env)).collect(),
        _ => IndexSet::new(),
    }
}
