//! `directory.yaml`: where the entries of `lookup` come from.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use switchboard_secrets::{Secret, Setting};

use crate::{
    ConfigError,
    connections::script,
    entry::{self, Scalar, TimeSpan},
    env::Env,
    yaml::Document,
};

pub const FILE_NAME: &str = "directory.yaml";
pub const KINDS: [&str; 9] =
    ["person", "channel", "customer", "account", "vendor", "stock", "product", "team", "guide"];
/// The fields of an entry.
pub const FIELDS: [&str; 6] = ["kind", "ref", "title", "line", "keys", "weight"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const SLACK_API: &str = "https://slack.com/api";

/// Switchboard's directory.yaml.
#[derive(JsonSchema)]
#[schemars(title = "directory.yaml")]
#[expect(dead_code, reason = "it exists for its schema")]
pub(crate) struct FileSchema {
    sources: Vec<RawSource>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Source", deny_unknown_fields)]
struct RawSource {
    /// A source that fails keeps the entries that it had under this name. By default, its type.
    name: Option<Scalar>,
    /// Where its entries come from.
    r#type: Type,
    /// file, guide: the file, relative to this one.
    path: Option<Scalar>,
    /// file: for each of kind, ref, title, line, keys and weight, the CSV column that holds it.
    #[serde(default)]
    map: IndexMap<String, Scalar>,
    /// file, command: the kind of the entries that do not give one.
    #[schemars(extend("enum" = KINDS))]
    kind: Option<String>,
    /// command: a program that prints a JSON array of entries, or a list of it and its arguments.
    command: Option<Argv>,
    /// Another name for command.
    cmd: Option<Argv>,
    /// command: where it runs, relative to this file. By default, this file's folder.
    cwd: Option<Scalar>,
    /// command: its variables, beside PATH, HOME and the like.
    #[serde(default)]
    env: IndexMap<String, Scalar>,
    /// command: how long it may run. slack: how long a request may take. By default, 60 seconds.
    #[serde(default)]
    timeout: TimeSpan,
    /// slack: a token with the scopes users:read, users:read.email, channels:read and groups:read.
    token: Option<Scalar>,
    /// slack: instead of https://slack.com/api.
    api_url: Option<Scalar>,
    /// slack: the workspace to list, such as T0123456, for a token of a whole organisation.
    team_id: Option<Scalar>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Type {
    File,
    Guide,
    Command,
    Slack,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a program, or a list of it and its arguments")]
enum Argv {
    Program(Scalar),
    WithArguments(Vec<Scalar>),
}

#[derive(Clone, PartialEq)]
pub struct Directory {
    pub sources: Vec<Source>,
    pub warnings: Vec<ConfigError>,
}

#[derive(Clone, PartialEq)]
pub struct Source {
    pub name: String,
    /// A mistake fails its source alone.
    pub origin: Result<Origin, ConfigError>,
}

/// It has no `Debug`, since any field may hold a secret.
#[derive(Clone, PartialEq)]
pub enum Origin {
    File { path: PathBuf, columns: IndexMap<String, String>, kind: Option<String> },
    Guide { path: PathBuf },
    Command(Command),
    Slack(Slack),
}

#[derive(Clone, PartialEq)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    pub env: IndexMap<String, String>,
    pub timeout: Duration,
    pub kind: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct Slack {
    pub token: String,
    pub api_url: String,
    pub team_id: Option<String>,
    pub timeout: Duration,
}

impl Origin {
    pub fn secrets(&self) -> Vec<Secret> {
        match self {
            Self::Command(Command { args, env, .. }) => {
                let env = env.iter().map(|(name, value)| Setting::new(name, value));
                env.chain(Setting::arguments(args)).flat_map(Setting::secrets).collect()
            }
            Self::Slack(slack) => Setting::new("token", &slack.token).secrets(),
            Self::File { .. } | Self::Guide { .. } => Vec::new(),
        }
    }
}

impl Directory {
    pub fn load(path: &Path, env: &Env) -> Result<Self, ConfigError> {
        if !path.exists() {
            return Err(ConfigError::new(path, None, "it is missing. Create it, with a list of `sources:`."));
        }
        Self::read(&Document::read(path)?, path, env)
    }

    pub fn read(document: &Document, path: &Path, env: &Env) -> Result<Self, ConfigError> {
        let top = entry::map_at(document, &[])?;
        let mut warnings = entry::unknown_keys(document, &[], &top, &entry::keys_of::<FileSchema>());
        // A missing list is an error: read as empty, a half-written file would empty the directory.
        let Some(Value::Array(items)) = top.get("sources") else {
            let not_a_list =
                || document.problem(&["sources"], "expected a list; write `sources: []` for none");
            return Err(warnings.pop().filter(|_| !top.contains_key("sources")).unwrap_or_else(not_a_list));
        };
        let (known, dir) = (entry::keys_of::<RawSource>(), path.parent().unwrap_or(path));
        let mut sources = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let at = ["sources", &index.to_string()];
            let map = item.as_object().ok_or_else(|| document.problem(&at, "expected a map with a `type`"));
            let origin = map.and_then(|map| {
                warnings.extend(entry::unknown_keys(document, &at, map, &known));
                let raw = entry::read(document, &at, map.clone())?;
                Resolver { document, at, env, dir }.origin(raw)
            });
            let names = ["name", "type"].map(|key| Scalar::deserialize(&item[key]).unwrap_or_default().0);
            let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or_else(|| at.join("."));
            sources.push(Source { name, origin });
        }
        Ok(Self { sources, warnings })
    }
}

struct Resolver<'a> {
    document: &'a Document,
    at: [&'a str; 2],
    env: &'a Env,
    dir: &'a Path,
}

impl Resolver<'_> {
    fn problem(&self, keys: &[&str], text: impl std::fmt::Display) -> ConfigError {
        self.document.problem(&[&self.at, keys].concat(), text)
    }

    fn expand(&self, key: &str, Scalar(text): Scalar) -> Result<String, ConfigError> {
        let mut unset = Vec::new();
        let expanded = self.env.expand(&text, &mut unset);
        let Some(name) = unset.first() else { return Ok(expanded) };
        Err(self
            .problem(&[key], format_args!("{name} is not set. Add it to an env file, then run `sb reload`.")))
    }

    fn expand_map(
        &self,
        key: &str,
        map: IndexMap<String, Scalar>,
    ) -> Result<IndexMap<String, String>, ConfigError> {
        map.into_iter().map(|(name, value)| Ok((name, self.expand(key, value)?))).collect()
    }

    /// A value without which the source cannot work.
    fn required(&self, key: &str, raw: Option<Scalar>) -> Result<String, ConfigError> {
        let expanded = Some(self.expand(key, raw.unwrap_or_default())?).filter(|it| !it.is_empty());
        expanded.ok_or_else(|| self.problem(&[key], "this type of source needs it"))
    }

    fn origin(self, raw: RawSource) -> Result<Origin, ConfigError> {
        let RawSource { name: _name, path, map, kind, cwd, env, token, api_url, team_id, .. } = raw;
        let timeout = raw.timeout.0.unwrap_or(DEFAULT_TIMEOUT);
        if kind.as_deref().is_some_and(|kind| !KINDS.contains(&kind)) {
            return Err(self.problem(&["kind"], format_args!("expected one of {}", KINDS.join(", "))));
        } else if let Some(field) = map.keys().find(|field| !FIELDS.contains(&field.as_str())) {
            return Err(self.problem(&["map", field], format_args!("expected one of {}", FIELDS.join(", "))));
        }
        Ok(match raw.r#type {
            Type::File => Origin::File {
                path: self.dir.join(self.required("path", path)?),
                columns: self.expand_map("map", map)?,
                kind,
            },
            Type::Guide => Origin::Guide { path: self.dir.join(self.required("path", path)?) },
            Type::Command => {
                let argv = match raw.command.or(raw.cmd) {
                    Some(Argv::Program(program)) => vec![program],
                    Some(Argv::WithArguments(argv)) => argv,
                    None => Vec::new(),
                };
                let script = script::position(&Vec::from_iter(argv.iter().map(|word| word.0.as_str())));
                let expand = |(word, at): (Scalar, usize)| match script == Some(at) {
                    // A script has variables of its own.
                    true => Ok(self.env.expand(&word.0, &mut Vec::new())),
                    false => self.expand("command", word),
                };
                let mut argv = argv.into_iter();
                Origin::Command(Command {
                    program: self.required("command", argv.next())?,
                    args: argv.zip(1..).map(expand).collect::<Result<_, _>>()?,
                    cwd: self.dir.join(self.expand("cwd", cwd.unwrap_or_default())?),
                    env: self.expand_map("env", env)?,
                    timeout,
                    kind,
                })
            }
            Type::Slack => {
                let api_url = self.required("api_url", api_url.or(Some(Scalar(SLACK_API.to_owned()))))?;
                if !entry::is_http_url(&api_url) {
                    return Err(self.problem(&["api_url"], "expected an http:// or https:// address"));
                }
                let api_url = api_url.trim_end_matches('/').to_owned();
                let team_id = team_id.map(|id| self.required("team_id", Some(id))).transpose()?;
                Origin::Slack(Slack { token: self.required("token", token)?, api_url, team_id, timeout })
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Directory, ConfigError> {
        let path = Path::new("config/directory.yaml");
        Directory::read(&Document::parse(path, text)?, path, &Env::parse("SET=value").0)
    }

    #[test]
    fn a_mistake_names_its_line_and_fails_its_source_alone() {
        for (source, expected) in [
            ("type: fiel", "3: sources.1.type: unknown variant `fiel`"),
            ("name: x", "3: sources.1: missing field `type`"),
            ("type: file", "3: sources.1.path: this type of source needs it"),
            ("type: slack\n    token: ${UNSET}", "4: sources.1.token: UNSET is not set"),
            ("type: command\n    command: [a, '${UNSET}']", "4: sources.1.command: UNSET is not set"),
            ("type: file\n    map:\n      titel: x", "5: sources.1.map.titel: expected one of kind, ref"),
            ("type: command\n    command: []", "4: sources.1.command: this type of source needs it"),
            ("type: command\n    command: {a: b}", "4: sources.1.command: expected a program"),
            ("people.csv", "3: sources.1: expected a map"),
        ] {
            let directory =
                read(&format!("sources:\n  - {{type: guide, path: g.md}}\n  - {source}\n")).unwrap();
            let problem = directory.sources[1].origin.clone().err().unwrap().to_string();
            assert!(problem.starts_with(&format!("config/directory.yaml:{expected}")), "{problem}");
            assert!(directory.sources[0].origin == Ok(Origin::Guide { path: "config/g.md".into() }));
        }
    }

    #[test]
    fn only_an_empty_list_means_no_sources() {
        assert!(read("sources: []").unwrap().sources.is_empty());
        assert!(read("").err().unwrap().text.contains("expected a list"));
        assert!(read("source: []").err().unwrap().text.contains("the nearest known one is `sources`"));
    }

    #[test]
    fn a_command_has_its_variables_expanded() {
        let directory =
            read("sources: [{type: command, cmd: [sh, -c, '${x}', '${SET}', 7], cwdd: a}]").unwrap();
        let Ok(Origin::Command(command)) = &directory.sources[0].origin else { panic!() };
        assert_eq!((&*directory.sources[0].name, &*command.program), ("command", "sh"));
        assert_eq!(command.args, ["-c", "${x}", "value", "7"]);
        assert_eq!(directory.warnings.len(), 1);
        assert!(read("sources: [{type: command, cmd: [run, '${x}']}]").unwrap().sources[0].origin.is_err());
    }

    #[test]
    fn the_example_loads_without_a_mistake() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(FILE_NAME);
        let directory = Directory::load(&path, &Env::parse("SLACK_TOKEN=x\nWAREHOUSE_URL=x").0).unwrap();
        assert!(directory.sources.len() == 4 && directory.sources.iter().all(|source| source.origin.is_ok()));
        assert_eq!(directory.warnings, []);
    }
}
