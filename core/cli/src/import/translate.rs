//! From one entry of a client's file to what it becomes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde_json::{Map, Value};
use switchboard_proto::home;

use super::{
    folder,
    scan::Entry,
    server::Server,
    text::{self, Piece, Reader, Text},
};
use crate::client::{Client, ENTRY, Folders, read_text};

/// Servers whose state is one page, which agents must not share.
const BROWSERS: [&str; 3] = ["@playwright/mcp", "server-puppeteer", "chrome-devtools-mcp"];
/// Without these a server would not be the same one, or would not get its credentials.
const ESSENTIAL: [&str; 5] =
    ["headersHelper", "authProviderType", "targetServiceAccount", "sandboxEnabled", "sandbox"];
const DEFAULT_CONNECT_SECONDS: f64 = 60.0;

pub enum Fate {
    Connector(Box<Server>),
    /// MCP Talk, with its queue.
    Talk(PathBuf),
    Switchboard,
}

pub struct Translation {
    pub fate: Fate,
    /// Nothing in it refers to its project, so the same server without one will do.
    pub folder_is_optional: bool,
    /// The tools that the client took, if not all, and those that it refused.
    pub included: Option<Vec<String>>,
    pub excluded: Vec<String>,
    /// The variables that stand for answers which VS Code keeps to itself.
    pub inputs: Vec<String>,
    pub notes: Vec<String>,
}

/// The keys of an entry that have not been read yet.
struct Fields(Map<String, Value>);

impl Fields {
    /// The first of these spellings.
    fn take(&mut self, keys: &[&str]) -> Option<(String, Value)> {
        keys.iter().find_map(|key| self.0.shift_remove_entry(*key).filter(|(_, value)| !value.is_null()))
    }

    fn text(&mut self, keys: &[&str]) -> Result<Option<String>> {
        self.take(keys).map(|(key, value)| scalar(&key, &value)).transpose()
    }

    fn list(&mut self, keys: &[&str]) -> Result<Option<Vec<String>>> {
        let read = |(key, value): (String, Value)| {
            let items = value.as_array().with_context(|| format!("`{key}` should be a list"))?;
            items.iter().map(|item| scalar(&key, item)).collect()
        };
        self.take(keys).map(read).transpose()
    }

    fn map(&mut self, keys: &[&str]) -> Result<IndexMap<String, String>> {
        let Some((key, value)) = self.take(keys) else { return Ok(IndexMap::new()) };
        let members = value.as_object().with_context(|| format!("`{key}` should hold values by name"))?;
        let members = members.iter().filter(|(_, value)| !value.is_null());
        members.map(|(name, value)| Ok((name.clone(), scalar(&format!("{key}.{name}"), value)?))).collect()
    }

    fn inner(&mut self, key: &str) -> Self {
        Self(
            self.0
                .get(key)
                .and_then(Value::as_object)
                .cloned()
                .inspect(|_| drop(self.take(&[key])))
                .unwrap_or_default(),
        )
    }
}

fn scalar(key: &str, value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => bail!("`{key}` should hold text"),
    }
}

/// The error says why the entry stays in its client.
pub fn translate(entry: &Entry, folders: &Folders) -> Result<Translation> {
    let mut fields =
        Fields(entry.value.as_object().context("it should be a map with `command` or `url`")?.clone());
    let mut flag = |key: &str| fields.take(&[key]).and_then(|(_, value)| value.as_bool());
    let is_off = (flag("enabled") == Some(false)) | (flag("disabled") == Some(true)) | entry.is_excluded;
    ensure!(!is_off, "it is switched off");
    if let Some((key, _)) =
        ESSENTIAL.iter().filter_map(|key| fields.take(&[key])).find(|(_, value)| value != false)
    {
        bail!("Switchboard has nothing like its `{key}`");
    }
    let mut reader = Reader { client: entry.client, project: entry.project.as_deref(), ..Reader::default() };
    if entry.client == Some(Client::Hermes) {
        reader
            .known
            .extend(text::env_file(&read_text(&entry.file.with_file_name(".env"))?.unwrap_or_default()));
    }
    let mut tools = fields.inner("tools");
    let mut translation = Translation {
        fate: Fate::Switchboard,
        folder_is_optional: false,
        included: fields.list(&["enabled_tools", "includeTools"])?.or(tools.list(&["include"])?),
        excluded: fields
            .list(&["disabled_tools", "excludeTools"])?
            .or(tools.list(&["exclude"])?)
            .unwrap_or_default(),
        inputs: Vec::new(),
        notes: Vec::new(),
    };
    let kind =
        fields.text(&["type", "transport"])?.unwrap_or_default().to_lowercase().replace(['-', '_', ' '], "");
    let mut server = match (&kind[..], fields.0.get("command").is_some_and(|command| !command.is_null())) {
        ("" | "stdio" | "local", true) => program(&mut fields, &mut reader)?,
        ("" | "stdio" | "local" | "http" | "streamablehttp" | "sse" | "remote", _) => {
            remote(&mut fields, &mut reader)?
        }
        _ => bail!("its `type` is not stdio, http or sse"),
    };
    if is_switchboard(entry, &server) {
        return Ok(translation);
    }
    let patience =
        fields.0.get("startup_timeout_sec").or(fields.0.get("connect_timeout")).and_then(Value::as_f64);
    if let Some(seconds) = patience.filter(|seconds| *seconds > DEFAULT_CONNECT_SECONDS) {
        fields.take(&["startup_timeout_sec", "connect_timeout"]);
        server.settings.insert("connect_timeout".into(), (seconds.ceil() as u64).into());
    }
    let is_set = |value: &Value| !(value.is_null() || *value == false || *value == Value::Array(Vec::new()));
    let mut lost: Vec<String> =
        fields.0.into_iter().filter(|(_, value)| is_set(value)).map(|(key, _)| key).collect();
    lost.extend(tools.0.keys().map(|key| format!("tools.{key}")));

    translation.fate = if folder::runs(&server, "mcp-talk")
        || server.words().iter().any(|word| word.starts_with("mcp_talk"))
    {
        let queue = talk_queue(server.env.shift_remove("MCP_TALK_QUEUE"), entry, folders)?;
        lost.extend(server.env.into_keys());
        Fate::Talk(queue)
    } else {
        if server.command.is_some() {
            settle(&mut server, entry, folders, reader.names_folder, &mut translation)?;
        }
        Fate::Connector(Box::new(server))
    };
    translation.notes.extend((!lost.is_empty()).then(|| format!("not carried over: {}", lost.join(", "))));
    translation.inputs = reader.inputs;
    Ok(translation)
}

fn program(fields: &mut Fields, reader: &mut Reader) -> Result<Server> {
    let mut words = match fields.0["command"].is_array() {
        true => fields.list(&["command"])?.unwrap_or_default(),
        false => fields.text(&["command"])?.into_iter().collect(),
    };
    ensure!(words.first().is_some_and(|command| !command.trim().is_empty()), "its `command` is empty");
    // Cursor takes a whole command line here.
    if reader.client == Some(Client::Cursor) && !std::path::Path::new(&words[0]).is_file() {
        words = shlex::split(&words[0]).filter(|split| !split.is_empty()).unwrap_or(words);
    }
    words.extend(fields.list(&["args"])?.unwrap_or_default());
    let mut server = Server::default();
    if let Some(file) = fields.text(&["envFile"])? {
        let file = known_path(&reader.read(&file)?, reader.project)
            .context("its `envFile` differs from project to project")?;
        let saved =
            read_text(&file)?.with_context(|| format!("its `envFile` {} is missing", file.display()))?;
        server.env.extend(
            text::env_file(&saved).into_iter().map(|(name, value)| (name, Text(vec![Piece::Secret(value)]))),
        );
    }
    server.env.extend(
        fields.list(&["env_vars"])?.into_iter().flatten().map(|name| (name.clone(), Text::variable(&name))),
    );
    let env = fields.map(&["env", "environment"])?;
    for (name, value) in &env {
        server.env.insert(name.clone(), reader.read(value)?);
    }
    server.cwd =
        fields.text(&["cwd"])?.filter(|cwd| !cwd.is_empty()).map(|cwd| reader.read(&cwd)).transpose()?;
    reader.own = env
        .into_iter()
        .filter(|(name, value)| !value.contains(name.as_str()))
        .map(|(name, _)| name)
        .collect();
    server.command = Some(reader.read(&words[0])?);
    server.args = words[1..].iter().map(|word| reader.read(word)).collect::<Result<_>>()?;

    // `docker run -e NAME` passes on a variable that the client inherited and a connector would not.
    let is_container = folder::runs(&server, "docker") || folder::runs(&server, "podman");
    for pair in words.windows(2).filter(|pair| is_container && matches!(&pair[0][..], "-e" | "--env")) {
        if !pair[1].contains('=') && home::variable(&pair[1]).is_some() {
            server.env.entry(pair[1].clone()).or_insert_with(|| Text::variable(&pair[1]));
        }
    }
    Ok(server)
}

fn remote(fields: &mut Fields, reader: &mut Reader) -> Result<Server> {
    let url = fields.text(&["httpUrl", "url", "serverUrl"])?.context("it has neither `command` nor `url`")?;
    let mut server = Server { url: Some(reader.read(url.trim())?), ..Server::default() };
    for (name, value) in fields.map(&["headers", "http_headers"])? {
        server.headers.insert(name, reader.read(&value)?);
    }
    server.headers.extend(
        fields.map(&["env_http_headers"])?.into_iter().map(|(name, from)| (name, Text::variable(&from))),
    );
    if let Some(from) = fields.text(&["bearer_token_env_var"])? {
        server.headers.insert(
            "Authorization".into(),
            Text(vec![Piece::Plain("Bearer ".into()), Piece::Variable(from)]),
        );
    }
    let mut oauth = fields.inner("oauth");
    oauth.take(&["enabled"]);
    let settings = [
        ("client_id", oauth.text(&["clientId", "client_id"])?.map(Value::from)),
        ("scopes", oauth.list(&["scopes"]).ok().flatten().or(fields.list(&["scopes"])?).map(Value::from)),
        ("redirect_port", oauth.take(&["callbackPort", "redirect_port"]).map(|(_, port)| port)),
    ];
    server.oauth.extend(settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    server.client_secret =
        oauth.text(&["clientSecret", "client_secret"])?.map(|text| reader.read(&text)).transpose()?;
    fields.0.extend(oauth.0.into_iter().map(|(key, value)| (format!("oauth.{key}"), value)));
    Ok(server)
}

fn is_switchboard(entry: &Entry, server: &Server) -> bool {
    let has_our_key = server.headers.values().any(|value| value.sketch().starts_with("Bearer sb_"));
    let is_bridge = matches!(&server.words()[..], [command, first, ..] if Path::new(command).ends_with("sb") && first == "stdio");
    entry.name == ENTRY
        || is_bridge
        || has_our_key && server.url.as_ref().is_some_and(|url| url.sketch().contains("/mcp"))
}

/// A path with this shell's variables filled in. `None` if it is relative and there is no project.
fn known_path(text: &Text, project: Option<&Path>) -> Option<PathBuf> {
    let piece = |piece: &Piece| match piece {
        Piece::Plain(text) | Piece::Secret(text) => Some(text.clone()),
        Piece::Variable(name) => std::env::var(name).ok(),
    };
    let path = PathBuf::from(text.0.iter().map(piece).collect::<Option<String>>()?);
    if path.is_absolute() { Some(path) } else { Some(project?.join(path)) }
}

fn talk_queue(set: Option<Text>, entry: &Entry, folders: &Folders) -> Result<PathBuf> {
    let Some(set) = set.filter(|set| !set.0.is_empty()) else { return Ok(folders.home.join(".mcp_talk/q")) };
    let as_written = known_path(&set, entry.project.as_deref().or(Some(&folders.current)));
    let as_written = as_written.context("its MCP_TALK_QUEUE names a variable that is not set")?;
    // MCP Talk takes `~` for the name of a folder, so the queue may be in either place.
    let meant = set.sketch().strip_prefix("~/").map(|rest| folders.home.join(rest));
    Ok(meant.filter(|_| !as_written.exists()).unwrap_or(as_written))
}

/// Decides where a program runs and which roots it is given, or that it cannot be shared.
fn settle(
    server: &mut Server,
    entry: &Entry,
    folders: &Folders,
    names_folder: bool,
    translation: &mut Translation,
) -> Result<()> {
    let project = entry.project.as_deref();
    if let Some(project) = project {
        ensure!(project.is_dir(), "its project {} is gone", folders.show(project));
    }
    let as_text = |path: &Path| Text::plain(path.components().collect::<PathBuf>().to_string_lossy());
    let dependence = folder::dependence(server, project.unwrap_or(&folders.current));
    match server.cwd.as_ref().map(Text::sketch) {
        Some(cwd) if cwd.starts_with(['/', '$']) => {}
        Some(cwd) if cwd == "~" || cwd.starts_with("~/") => {
            server.cwd = Some(as_text(&folders.home.join(cwd[1..].trim_start_matches('/'))))
        }
        Some(cwd) => {
            server.cwd =
                Some(as_text(&project.context("its `cwd` differs from project to project")?.join(cwd)))
        }
        None => match (project, &dependence) {
            (None, Some(why)) => bail!("{why}, so one shared process would not see what it sees now"),
            (None, None) => {}
            (Some(project), _) => {
                server.cwd = Some(as_text(project));
                translation.folder_is_optional = dependence.is_none() && !names_folder;
            }
        },
    }
    if entry.client.is_none_or(Client::gives_roots) {
        if folder::is_file_server(server) && dependence.is_none() && !names_folder {
            let note =
                "it will see the folders in its arguments, and no longer the client's roots in their place";
            translation.notes.extend(entry.client.map(|_| note.to_owned()));
        } else if project.is_some() {
            server.roots.extend(project.map(as_text));
        } else if dependence.is_some() && folder::is_file_server(server) {
            bail!("it takes its folders from the client's roots, which differ from project to project");
        }
    }
    if BROWSERS.iter().any(|browser| folder::runs(server, browser)) {
        server
            .settings
            .extend([("isolate".to_owned(), "agent".into()), ("idle_stop".to_owned(), "30m".into())]);
    }
    Ok(())
}
