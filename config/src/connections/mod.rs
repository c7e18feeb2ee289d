//! `connections.yaml`: the servers to run or reach, and the env files that hold their secrets.

mod declarations;
mod definition;
mod raw;
mod runner;
mod sandbox;
pub(crate) mod script;
mod secrets;
mod workspace;

use std::path::{Path, PathBuf};

pub use declarations::Declarations;
pub use definition::*;
use indexmap::IndexMap;
use raw::RawConnector;
pub use runner::{PackageRun, Runner};
pub use sandbox::{Sandbox, SandboxPaths};
use schemars::JsonSchema;
use serde::Deserialize;
use switchboard_secrets::{Secret, Setting};
pub use workspace::WORKSPACE_FOLDER;

use crate::{ConfigError, entry, entry::Scalar, env::Env, error::ErrorKind, yaml, yaml::Document};

pub const FILE_NAME: &str = "connections.yaml";
/// Names that no connector may take.
pub const BUILT_IN: [&str; 5] = ["agents", "tasks", "lookup", "memory", "notes"];
/// A built-in whose name a user's connector may take, which then hides it.
pub const OVERRIDABLE_BUILT_IN: &str = "talk";
/// These say where the files and sockets are, so they are read before any file is.
const NOT_FROM_FILES: [&str; 3] = ["SB_HOME", "SB_CONFIG_DIR", "SB_RUN_DIR"];

/// Switchboard's connections.yaml.
#[derive(Deserialize, JsonSchema)]
#[schemars(title = "connections.yaml")]
pub(crate) struct FileSchema {
    /// Files of KEY=value lines, relative to this one. A later one wins; a missing one is skipped.
    #[serde(default)]
    env_files: Vec<Scalar>,
    #[serde(skip_deserializing, rename = "connections")]
    #[schemars(with = "Option<IndexMap<String, RawConnector>>", !skip_deserializing)]
    _connections: (),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Connections {
    /// The process's variables over those of the env files.
    pub env: Env,
    /// Includes files that do not exist.
    pub env_files: Vec<PathBuf>,
    pub env_files_found: Vec<PathBuf>,
    /// The enabled connectors, in the file's order.
    pub connectors: IndexMap<String, Connector>,
    /// Every entry, with its variables unexpanded.
    pub declared: Vec<ConnectorSummary>,
    /// The credentials of every entry, enabled or not, of the env files and of the process.
    pub secrets: Vec<Secret>,
    pub warnings: Vec<ConfigError>,
}

impl Connections {
    /// Reads the file and its env files. One mistake refuses the whole file.
    pub fn load(path: &Path, process: &Env) -> Result<Self, ConfigError> {
        Self::read(&Document::read(path)?, path, process)
    }

    /// Only the variables, for when the rest of the file may be wrong.
    pub fn load_env(path: &Path, process: &Env) -> Result<Env, ConfigError> {
        let files = env_files(&Document::read(path)?, path, process)?;
        read_env_files(&files, process, &mut Vec::new(), &mut Vec::new())
    }

    pub fn read(document: &Document, path: &Path, process: &Env) -> Result<Self, ConfigError> {
        let top = entry::map_at(document, &[])?;
        let mut warnings = entry::unknown_keys(document, &[], &top, &entry::keys_of::<FileSchema>());
        let env_files = env_files(document, path, process)?;
        let (mut secrets, mut in_variables) = (Vec::new(), Vec::new());
        let env = read_env_files(&env_files, process, &mut warnings, &mut in_variables)?;
        let home = path.parent().and_then(Path::parent).unwrap_or(path);
        let known = entry::keys_of::<RawConnector>();
        let known_inside = [
            ("oauth", entry::keys_of::<OAuthClient>()),
            (sandbox::KEY, entry::keys_of::<sandbox::RawSandbox>()),
        ];
        let (mut connectors, mut declared) = (IndexMap::new(), Vec::new());
        for name in entry::map_at(document, &["connections"])?.keys() {
            let at = ["connections", name];
            let mut entry = entry::map_at(document, &at)?;
            sandbox::default_if_empty(&mut entry);
            let mut unknown = entry::unknown_keys(document, &at, &entry, &known);
            for (key, known) in &known_inside {
                if let Some(inner) = entry.get(*key).and_then(serde_json::Value::as_object) {
                    unknown.extend(entry::unknown_keys(document, &["connections", name, key], inner, known));
                }
            }
            let unsafe_key = sandbox::misspelt_key(&entry);
            let raw: RawConnector = entry::read(document, &at, entry)?;
            declared.push(raw.declared(name));
            if raw.is_enabled() {
                check_name(name).map_err(|text| document.problem(&at, text))?;
                if name == OVERRIDABLE_BUILT_IN {
                    warnings.push(
                        document.problem(&at, "this hides the built-in of that name; rename it to have both"),
                    );
                }
                // A misspelt `command` is the real mistake, not the missing one.
                let misspelt = |problem: ConfigError| match unknown.first() {
                    Some(first) if problem.kind == ErrorKind::NoTransport => first.clone(),
                    _ => problem,
                };
                let mut connector =
                    raw.resolve(document, name, &env, home, &mut warnings).map_err(misspelt)?;
                connector.start_error = connector.start_error.or(unsafe_key.map(|key| {
                    format!("`{key}` is an unknown key, so it might run less confined than you meant. Correct it, then run `sb reload`")
                }));
                secrets.extend(connector.secrets.clone());
                connectors.insert(name.clone(), connector);
            } else if let Ok(disabled) = raw.resolve(document, name, &env, home, &mut Vec::new()) {
                secrets.extend(disabled.secrets);
            }
            warnings.extend(unknown);
        }
        let env_files_found = env_files.iter().filter(|file| file.exists()).cloned().collect();
        secrets.extend(in_variables);
        Ok(Self { env, env_files, env_files_found, connectors, declared, secrets, warnings })
    }
}

/// Whether a warning is that a definition names a variable that is not set.
pub fn is_about_unset_variable(warning: &ConfigError) -> bool {
    warning.kind == ErrorKind::UnsetVariable
}

pub fn check_name(name: &str) -> Result<(), &'static str> {
    if BUILT_IN.contains(&name) {
        return Err("this is the name of a built-in connector; choose another");
    }
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if !plain || name.contains("__") || name.len() > 100 || name.trim_matches('.').is_empty() {
        return Err("a connector's name is up to 100 letters, digits, `_`, `.` and `-`, without `__`");
    }
    Ok(())
}

fn env_files(document: &Document, path: &Path, process: &Env) -> Result<Vec<PathBuf>, ConfigError> {
    let shape: FileSchema = entry::read(document, &[], entry::map_at(document, &[])?)?;
    let locate = |Scalar(file): &Scalar| path.with_file_name(process.expand(file, &mut Vec::new()));
    Ok(shape.env_files.iter().map(locate).collect())
}

fn read_env_files(
    files: &[PathBuf],
    process: &Env,
    warnings: &mut Vec<ConfigError>,
    secrets: &mut Vec<Secret>,
) -> Result<Env, ConfigError> {
    let mut env = Env::default();
    for file in files {
        let Some(text) = yaml::read_text(file)? else { continue };
        let (variables, skipped) = Env::parse(&text);
        warnings.extend(
            skipped.first().map(|line| ConfigError::new(file, Some(*line), "skipped: expected KEY=value")),
        );
        for name in
            NOT_FROM_FILES.iter().filter(|name| variables.get(name).is_some() && process.get(name).is_none())
        {
            let text = format!("{name} has no effect here; set it in the environment");
            warnings.push(ConfigError::new(file, None, text));
        }
        // A value that is overridden is still in its file.
        secrets
            .extend(variables.iter().flat_map(|(name, value)| Setting::in_env_file(name, value).secrets()));
        env = env.under(&variables);
    }
    secrets.extend(process.iter().flat_map(|(name, value)| Setting::unused(name, value).secrets()));
    Ok(env.under(process))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn load(files: &[(&str, &str)]) -> Result<Connections, String> {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
        let process = Env::parse("HOME=/home/u\nFROM=process").0;
        Connections::load(&dir.path().join(FILE_NAME), &process).map_err(|problem| problem.to_string())
    }

    #[test]
    fn definitions_are_expanded_with_the_process_over_later_over_earlier_files() {
        let yaml = "env_files: [a.env, absent.env, b.env]\nconnections:\n  x:\n    command: run\n    \
                    args: ['${FROM}', '${LATER}', 80]\n    env: {N: 1, E: , U: '${UNSET}'}\n    idle_stop: 30m\n";
        let loaded = load(&[(FILE_NAME, yaml), ("a.env", "FROM=a\nLATER=a"), ("b.env", "LATER=b")]).unwrap();

        let connector = &loaded.connectors["x"];
        let Transport::Stdio(program) = &connector.transport else { panic!("not stdio") };
        assert_eq!(program.args, ["process", "b", "80"]);
        assert_eq!(program.env.values().collect::<Vec<_>>(), ["1", "", "${UNSET}"]);
        assert_eq!(program.cwd, Path::new("/home/u"));
        assert_eq!(connector.idle_stop, Some(Duration::from_secs(1800)));
        assert_eq!(loaded.declared[0].args[0], "${FROM}");
        assert!(loaded.warnings[0].to_string().contains(":6: connections.x.env.U: UNSET is not set"));
    }

    #[test]
    fn a_mistake_names_its_line_and_key() {
        for (entry, expected) in [
            ("x:\n    command: a\n    serialize: yes", ":4: connections.x.serialize: invalid type"),
            ("x:\n    command: a\n    idle_stop: soon", ":4: connections.x.idle_stop: expected seconds"),
            (
                "x:\n    comand: a",
                ":3: connections.x.comand: unknown key; the nearest known one is `command`",
            ),
            ("x:\n    args: []", ":2: connections.x: needs either `command` or `url`"),
            ("x:\n    url: ftp://a", ":3: connections.x.url: expected an http"),
            ("x:\n    command: a\n    protocol: 2020-01-01", ":4: connections.x.protocol: expected one of"),
            ("x:\n    command: a\n    sandbox: true", ":4: connections.x.sandbox: invalid type"),
            (
                "x:\n    command: a\n    sandbox: {read: [a]}",
                ":4: connections.x.sandbox.read.0: expected a full",
            ),
            ("x:\n    url: http://a\n    sandbox: {}", ":4: connections.x.sandbox: only a `command`"),
            ("tasks:\n    command: a", ":2: connections.tasks: this is the name of a built-in"),
            ("a__b:\n    command: a", ":2: connections.a__b: a connector's name"),
        ] {
            let problem = load(&[(FILE_NAME, &format!("connections:\n  {entry}\n"))]).unwrap_err();
            assert!(problem.contains(expected), "{problem}");
        }
    }

    #[test]
    fn a_sandbox_with_no_value_is_still_one() {
        let yaml = "connections:\n  x:\n    command: a\n    sandbox:\n  y:\n    command: a\n    \
                    sandbox: {write: ['~/a', '~'], network: false}\n";
        let loaded = load(&[(FILE_NAME, yaml)]).unwrap();
        let [x, y] = ["x", "y"].map(|name| loaded.connectors[name].sandbox.clone().unwrap());
        assert!(x.network && !y.network);
        assert_eq!(y.write, ["/home/u/a", "/home/u"].map(PathBuf::from));
    }

    #[test]
    fn a_workspace_fills_in_the_definition_and_is_never_run_as_code() {
        let yaml = "connections:\n  x:\n    command: a\n    args: ['${workspaceFolder}/db']\n    \
                    isolate: workspace\n  y:\n    command: sh\n    args: [-c, 'a ${workspaceFolder}']\n    \
                    isolate: session\n    cwd: sub\n    roots: []\n";
        let loaded = load(&[(FILE_NAME, yaml)]).unwrap();
        assert_eq!(loaded.warnings, []);
        let filled = |name: &str, folder| loaded.connectors[name].in_workspace(Path::new(folder));

        let x = filled("x", "/a b/${workspaceFolderBasename}").unwrap();
        let Transport::Stdio(program) = &x.transport else { panic!("not stdio") };
        assert_eq!(program.args, ["/a b/${workspaceFolderBasename}/db"]);
        assert_eq!(filled("x", "/a b").unwrap().roots, ["file:///a%20b"]);

        let y = filled("y", "/shop").unwrap();
        let Transport::Stdio(program) = &y.transport else { panic!("not stdio") };
        assert_eq!((program.cwd.as_path(), y.roots.len()), (Path::new("/shop/sub"), 0));
        assert!(filled("y", "/a;b").is_err());
    }

    #[test]
    fn a_misspelt_sandbox_or_an_unset_variable_stops_only_its_connector() {
        for (keys, expected) in [
            ("sandobx: {}", Some("`sandobx` is an unknown key")),
            ("sandbox: {netwrok: false}", Some("`sandbox.netwrok` is an unknown key")),
            ("env: {TOKEN: '${TOKEN}'}", Some("TOKEN is not set")),
            ("args: ['${input:key}']", Some("input:key is not set")),
            ("cwd: '${workspaceFolder}'", Some("workspaceFolder is not set. Set `isolate")),
            ("args: ['A:${OWN}', '${1} ${a%b}', '${NO:-}'], env: {OWN: a}", None),
        ] {
            let yaml = format!("connections: {{x: {{command: a, {keys}}}, y: {{command: a}}}}");
            let loaded = load(&[(FILE_NAME, &yaml)]).unwrap();
            let [x, y] = ["x", "y"].map(|name| loaded.connectors[name].start_error.as_deref());
            assert_eq!(
                (x.is_some(), loaded.warnings.len(), y),
                (expected.is_some(), expected.iter().len(), None),
                "{keys}"
            );
            assert!(x.unwrap_or_default().starts_with(expected.unwrap_or_default()), "{x:?}");
        }
    }

    #[test]
    fn an_unset_variable_in_a_script_is_the_scripts_own() {
        for (line, starts) in [
            ("sh|-c|D=/x; exec python3 ${D}/srv.py", true),
            ("/bin/bash|-lc|. ./.env; exec srv ${TOKEN}", true),
            ("bash|-euo|pipefail|-c|--|srv ${TOKEN}", true),
            ("docker|run|-e|A=1|image|sh|-c|srv ${TOKEN}", true),
            ("node|--input-type=module|-e|console.log(`${a.b} ${c}`)", true),
            ("node|--eval=`${a}`", true),
            ("uv|run|python3.12|-u|-c|print('${a}')", true),
            ("sh|-c|srv $1|sh|${TOKEN}", false),
            ("sh|-e|${SCRIPT}", false),
            ("sh|-c|srv ${workspaceFolder}", false),
            ("python3|srv.py|-c|${CONFIG}", false),
            ("python3|-m|srv|-c|${CONFIG}", false),
            ("docker|run|-e|A=${TOKEN}|node", false),
        ] {
            let words: Vec<&str> = line.split('|').collect();
            let file = serde_json::json!({"connections": {"x": {"command": words[0], "args": words[1..]}}});
            let loaded = load(&[(FILE_NAME, &file.to_string())]).unwrap();
            let connector = &loaded.connectors["x"];
            let Transport::Stdio(program) = &connector.transport else { panic!("not stdio") };
            assert_eq!(program.args, words[1..]);
            assert_eq!(
                (connector.start_error.is_none(), loaded.warnings.is_empty()),
                (starts, starts),
                "{line}"
            );
        }
    }

    #[test]
    fn an_unknown_key_is_only_a_warning() {
        let loaded =
            load(&[(FILE_NAME, "connections:\n  x:\n    url: http://a\n    oauth: {scope: [a]}\n")]).unwrap();
        assert!(
            loaded.warnings[0].text.ends_with("oauth.scope: unknown key; the nearest known one is `scopes`")
        );
        let loaded =
            load(&[(FILE_NAME, "connections:\n  x:\n    command: a\n    serialise: true\n")]).unwrap();
        assert!(loaded.warnings[0].text.ends_with("the nearest known one is `serialize`"));
    }
}
