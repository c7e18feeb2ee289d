//! One entry of `connections.yaml` as written, and its conversion to a [`Connector`].

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use switchboard_secrets::Secret;

use super::{
    declarations::{Declarations, Trusted},
    definition::*,
    sandbox::{self, Sandbox},
    script, secrets,
    workspace::{self, WORKSPACE_FOLDER},
};
use crate::{
    ConfigError, entry,
    entry::{Scalar, TimeSpan},
    env::Env,
    error::ErrorKind,
    grants::Tools,
    projects::Projects,
    yaml::Document,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const HANG_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(120);
const MAX_MESSAGE_MB: u16 = 64;
const MAX_INSTANCES: usize = 32;
const SQL_LIMIT: u64 = 100;
const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Connector")]
pub(crate) struct RawConnector {
    /// The program to run: looked up on PATH, with no shell.
    command: Option<Scalar>,
    /// Its arguments.
    args: Vec<Scalar>,
    /// Its variables, beside the few that it inherits.
    env: IndexMap<String, Scalar>,
    /// More variables to hand on if they are set: names, or patterns such as AWS_*.
    pass_env: Vec<String>,
    /// Where it runs; $HOME by default, or the workspace if it is isolated by workspace or session.
    cwd: Option<Scalar>,
    /// A remote server, instead of a command.
    url: Option<Scalar>,
    /// Sent with every request to the remote server.
    headers: IndexMap<String, Scalar>,
    oauth: OAuthClient,
    /// false leaves the connector out.
    enabled: Option<bool>,
    /// One request at a time, in order of arrival.
    serialize: bool,
    /// How long the handshake may take; 60 s by default.
    connect_timeout: TimeSpan,
    /// How long a call may take; 30 m by default.
    timeout: TimeSpan,
    /// How long it may answer nothing, with no call to explain that, before it is restarted; 30 s by default.
    hang_timeout: TimeSpan,
    /// lazy: the first call starts it.
    start: Start,
    /// Stop it after this long without a call; the next call starts it.
    idle_stop: TimeSpan,
    /// Stop it this long after the last session that used it has ended.
    linger: TimeSpan,
    /// A process for each agent, workspace or session.
    isolate: Isolate,
    /// false: under `isolate: workspace`, a caller that works in no folder gets a process in $HOME.
    needs_workspace: Option<bool>,
    /// How many workspaces or sessions may have a process at once; 32 by default.
    max_instances: Option<std::num::NonZeroUsize>,
    /// Offer it only in these projects: names from `sb projects`, or folders.
    #[schemars(with = "Option<Vec<String>>")]
    projects: Option<Projects>,
    /// Pass its questions and logs to an agent while that agent is the only caller.
    /// elicitation: the same, without sampling.
    interactive: Option<Interactive>,
    /// hold: a new or changed tool is hidden until `sb changes accept`.
    on_change: OnChange,
    /// true, or a list of tools: what it returns does not mark the session that reads it.
    trusted: Trusted,
    /// Tools that are read-only, whatever they declare.
    read_only: Tools,
    /// Tools that are not read-only, whatever they declare.
    writes: Tools,
    /// Read-only tools whose arguments can reach a stranger, as those of a web search can.
    open_world: Tools,
    /// Read-only tools whose arguments cannot.
    closed_world: Tools,
    /// false: never tell it that a client can show MCP Apps.
    apps: Option<bool>,
    /// The MCP revision to speak, instead of finding out.
    protocol: Option<String>,
    /// The folders to name when the server asks for roots.
    roots: Option<Vec<Scalar>>,
    /// The largest message that it may send, in MiB; 64 by default.
    max_message_mb: u16,
    /// The LIMIT to add to a compact agent's SELECT; true means 100.
    default_sql_limit: Option<SqlLimit>,
    /// Shorten Slack results for compact agents. A name that starts with slack- implies it.
    slack_shaping: bool,
    /// More to redact: names of its variables or headers, or values such as ${NAME}.
    secrets: Vec<Scalar>,
    /// Confine the command to the files named here, and keep Switchboard's own from it.
    sandbox: Option<sandbox::RawSandbox>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of rows, true or false")]
enum SqlLimit {
    Rows(u64),
    Flag(bool),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or elicitation")]
enum Interactive {
    All(bool),
    Only(Questions),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Questions {
    Elicitation,
}

impl RawConnector {
    pub(super) fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    pub(super) fn declared(&self, name: &str) -> ConnectorSummary {
        ConnectorSummary {
            name: name.to_owned(),
            enabled: self.is_enabled(),
            command: self.command.clone().map(|command| command.0),
            args: self.args.iter().map(|arg| arg.0.clone()).collect(),
            url: self.url.clone().map(|url| url.0),
            serialize: self.serialize,
        }
    }

    /// A relative `cwd` or root starts from `home`, or from the workspace if there is one.
    pub(super) fn resolve(
        self,
        document: &Document,
        name: &str,
        env: &Env,
        home: &Path,
        warnings: &mut Vec<ConfigError>,
    ) -> Result<Connector, ConfigError> {
        let has_workspace = matches!(self.isolate, Isolate::Workspace | Isolate::Session);
        let (unset, variables) = Default::default();
        let connector_env = &self.env;
        let words: Vec<&str> = self.command.iter().chain(&self.args).map(|word| word.0.as_str()).collect();
        let script = script::position(&words).map(|at| (at - 1).to_string());
        let mut expander = Expander {
            document,
            name,
            env,
            warnings,
            has_workspace,
            connector_env,
            script,
            unset,
            variables,
        };
        let base = if has_workspace { Path::new(WORKSPACE_FOLDER) } else { home };
        let cwd = self.cwd.as_ref().filter(|cwd| !cwd.0.is_empty());
        let transport = match (&self.command, &self.url) {
            (Some(command), None) if !command.0.is_empty() => Transport::Stdio(Program {
                command: expander.text(&["command"], &command.0),
                args: expander.list("args", &self.args),
                env: env.matching(&self.pass_env).chain(expander.map("env", &self.env)).collect(),
                cwd: match cwd.map(|cwd| expander.path(&["cwd"], &cwd.0)) {
                    Some(cwd) if cwd.starts_with(WORKSPACE_FOLDER) => cwd.into(),
                    Some(cwd) => base.join(cwd),
                    None => env.get("HOME").map_or(home, Path::new).to_owned(),
                },
            }),
            (None, Some(url)) => Transport::Remote(self.remote(&url.0, &mut expander)?),
            _ => {
                let error = expander.problem(&[], "needs either `command` or `url`, and not both");
                return Err(error.with_kind(ErrorKind::NoTransport));
            }
        };
        if self.protocol.as_deref().is_some_and(|revision| !REVISIONS.contains(&revision)) {
            return Err(expander.problem(&["protocol"], &format!("expected one of {}", REVISIONS.join(", "))));
        }
        let roots = expander.list("roots", self.roots.as_deref().unwrap_or_default());
        let sandbox = self.sandbox(&mut expander)?;
        let has_relative_cwd =
            matches!(&transport, Transport::Stdio(program) if program.cwd.starts_with(base));
        let uses = WorkspaceUse {
            is_cwd: cwd.is_none(),
            is_root: self.roots.is_none(),
            is_optional: self.needs_workspace == Some(false),
            is_named: has_relative_cwd || expander.variables.iter().any(|name| workspace::is_variable(name)),
        };
        let max_message_mb = if self.max_message_mb == 0 { MAX_MESSAGE_MB } else { self.max_message_mb };
        Ok(Connector {
            start_error: expander
                .unset
                .first()
                .map(|name| format!("{name} is not set. {}, then run `sb reload`", remedy(name))),
            sandbox,
            workspace: has_workspace.then_some(uses),
            projects: self.projects,
            linger: self.linger.0.or(has_workspace.then_some(LINGER)),
            max_instances: self.max_instances.map_or(MAX_INSTANCES, usize::from),
            secrets: expander.secrets(&transport, &self.secrets),
            transport,
            serialize: self.serialize,
            connect_timeout: self.connect_timeout.0.unwrap_or(CONNECT_TIMEOUT),
            timeout: self.timeout.0.unwrap_or(CALL_TIMEOUT),
            hang_timeout: self.hang_timeout.0.unwrap_or(HANG_TIMEOUT),
            start: self.start,
            idle_stop: self.idle_stop.0,
            isolate: self.isolate,
            interactive: matches!(self.interactive, Some(Interactive::All(true) | Interactive::Only(_))),
            refuses_sampling: matches!(self.interactive, Some(Interactive::Only(Questions::Elicitation))),
            on_change: self.on_change,
            declarations: Declarations {
                trusted: self.trusted,
                read_only: self.read_only,
                writes: self.writes,
                open_world: self.open_world,
                closed_world: self.closed_world,
            },
            roots: roots.into_iter().map(|root| workspace::root_uri(root, base)).collect(),
            protocol: self.protocol,
            apps: self.apps != Some(false),
            max_message_bytes: usize::from(max_message_mb) << 20,
            default_sql_limit: match self.default_sql_limit {
                Some(SqlLimit::Rows(rows)) if rows > 0 => Some(rows),
                Some(SqlLimit::Flag(true)) => Some(SQL_LIMIT),
                _ => None,
            },
            slack_shaping: self.slack_shaping || name.starts_with("slack-"),
        })
    }

    fn sandbox(&self, expander: &mut Expander) -> Result<Option<Sandbox>, ConfigError> {
        let Some(raw) = &self.sandbox else { return Ok(None) };
        if self.url.is_some() {
            return Err(expander.problem(&[sandbox::KEY], "only a `command` can be confined; take this out"));
        }
        Ok(Some(Sandbox {
            read: expander.sandbox_paths("read", raw.read.as_deref().unwrap_or_default())?,
            write: expander.sandbox_paths("write", raw.write.as_deref().unwrap_or_default())?,
            network: raw.network.unwrap_or(true),
            has_cwd: self.cwd.as_ref().is_some_and(|cwd| !cwd.0.is_empty()),
            paths: None,
        }))
    }

    fn remote(&self, raw_url: &str, expander: &mut Expander) -> Result<Remote, ConfigError> {
        let url = expander.text(&["url"], raw_url);
        // An unset variable has its warning, and fails this connector only.
        if !entry::is_http_url(&url) && !url.contains("${") {
            return Err(expander.problem(&["url"], "expected an http:// or https:// address"));
        }
        let mut oauth = self.oauth.clone();
        oauth.client_id = oauth.client_id.map(|id| expander.text(&["oauth", "client_id"], &id));
        oauth.client_secret =
            oauth.client_secret.map(|secret| expander.text(&["oauth", "client_secret"], &secret));
        oauth.issuer = oauth.issuer.map(|issuer| expander.text(&["oauth", "issuer"], &issuer));
        let headers = expander.map("headers", &self.headers);
        Ok(Remote { url, headers, oauth, unset: expander.unset.clone() })
    }
}

fn remedy(unset: &str) -> &'static str {
    if workspace::is_variable(unset) {
        "Set `isolate: workspace`"
    } else {
        "Use `sb secret set`, or add it to an env file"
    }
}

/// Expands one connector's values, and warns of each variable that is not set.
struct Expander<'a> {
    document: &'a Document,
    name: &'a str,
    env: &'a Env,
    warnings: &'a mut Vec<ConfigError>,
    /// Whether `${workspaceFolder}` will be filled in.
    has_workspace: bool,
    /// The connector's `env`.
    connector_env: &'a IndexMap<String, Scalar>,
    /// The key in `args` of the script that a shell or an interpreter runs.
    script: Option<String>,
    unset: Vec<String>,
    /// The names that it has expanded.
    variables: Vec<String>,
}

impl Expander<'_> {
    fn problem(&self, keys: &[&str], text: &str) -> ConfigError {
        self.document.problem(&[&["connections", self.name], keys].concat(), text)
    }

    fn text(&mut self, keys: &[&str], text: &str) -> String {
        let entry = &self.document.root["connections"][self.name];
        if entry.pointer(&format!("/{}", keys.join("/"))).is_some_and(serde_json::Value::is_f64) {
            let text = "YAML reads this as a number, so 3.10 becomes 3.1. Put it in quotes.";
            self.warnings.push(self.problem(keys, text));
        }
        Env::default().expand(text, &mut self.variables);
        let mut unset = Vec::new();
        let expanded = self.env.expand(text, &mut unset);
        for name in unset {
            // The server fills in its own variables, as `mcp-remote` does, and a shell its `${1}` or `${a%b}`.
            let is_name = !name.starts_with(|c: char| c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-".contains(c));
            let is_script_variable =
                keys.get(1).copied() == self.script.as_deref() && !workspace::is_variable(&name);
            let is_server_variable = keys[0] == "args"
                && (self.connector_env.contains_key(&name) || !is_name || is_script_variable);
            if is_server_variable || self.has_workspace && workspace::is_variable(&name) {
                continue;
            }
            let warning =
                self.problem(keys, &format!("{name} is not set")).with_kind(ErrorKind::UnsetVariable);
            let consequence = format!(", so it does not start. {}, then run `sb reload`.", remedy(&name));
            self.warnings.push(warning.with_consequence(&consequence));
            self.unset.push(name);
        }
        expanded
    }

    /// As [`Self::text`], with `~` for the user's home.
    fn path(&mut self, keys: &[&str], text: &str) -> String {
        let below_home = text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        self.text(keys, &below_home.map_or_else(|| text.to_owned(), |rest| format!("${{HOME}}{rest}")))
    }

    fn secrets(&mut self, transport: &Transport, listed: &[Scalar]) -> Vec<Secret> {
        let listed: Vec<&str> = listed.iter().map(|entry| entry.0.as_str()).collect();
        let (secrets, problems) = secrets::find(transport, &listed, &self.variables, self.env);
        for (index, text) in problems {
            self.warnings.push(self.problem(&["secrets", &index.to_string()], text));
        }
        secrets
    }

    fn sandbox_paths(&mut self, key: &str, items: &[Scalar]) -> Result<Vec<PathBuf>, ConfigError> {
        if items.len() > sandbox::MAX_PATHS {
            let text = format!("more than {} paths; name a folder that holds several", sandbox::MAX_PATHS);
            return Err(self.problem(&[sandbox::KEY, key], &text));
        }
        let path = |(index, Scalar(item)): (usize, &Scalar)| {
            let keys = [sandbox::KEY, key, &index.to_string()];
            let path = self.path(&keys, item);
            // An unset variable has its warning, and fails this connector only.
            match path.starts_with('/') || path.starts_with("${") {
                true => Ok(path.into()),
                false => {
                    Err(self.problem(&keys, "expected a full path, such as /srv/data or \"~/projects\""))
                }
            }
        };
        items.iter().enumerate().map(path).collect()
    }

    fn list(&mut self, key: &str, items: &[Scalar]) -> Vec<String> {
        items.iter().enumerate().map(|(index, item)| self.text(&[key, &index.to_string()], &item.0)).collect()
    }

    fn map(&mut self, key: &str, members: &IndexMap<String, Scalar>) -> IndexMap<String, String> {
        members.iter().map(|(name, value)| (name.clone(), self.text(&[key, name], &value.0))).collect()
    }
}
