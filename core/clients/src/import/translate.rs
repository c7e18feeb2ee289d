//! From one entry of a client's file to what it becomes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde_json::{Map, Value};
use switchboard_proto::v1::ConnectorPlacement;

use super::{
    folder,
    scope::{self, Tolerance},
    server::Server,
    text::{Piece, Reader, Text},
    variables,
};
use crate::{
    client::{ENTRY, Entry, SWITCHED_OFF, is_bridge},
    files::{Folders, env_file, read_text},
};

/// Without these a server would not be the same one, or would not get its credentials.
const ESSENTIAL: [&str; 6] = [
    "headersHelper",
    "experimental_environment",
    "authProviderType",
    "targetServiceAccount",
    "sandboxEnabled",
    "sandbox",
];
/// A connector's limits in seconds, and the keys with which a client may have raised them.
const TIMEOUTS: [(&str, f64, &[&str]); 2] = [
    ("connect_timeout", 60.0, &["startup_timeout_sec", "connect_timeout"]),
    ("timeout", 1800.0, &["tool_timeout_sec"]),
];

#[derive(Default)]
pub enum Target {
    Connector(Box<Server>),
    /// MCP Talk, with its queue.
    Talk(PathBuf),
    #[default]
    Switchboard,
}

#[derive(Default)]
pub struct Translation {
    pub target: Target,
    pub tolerance: Tolerance,
    /// The variables that stand for answers which VS Code keeps to itself.
    pub inputs: Vec<String>,
    pub notes: Vec<String>,
}

impl Translation {
    /// Each variable that holds one of its secrets, with the value that the client has.
    pub fn secrets_in(&self, placement: &ConnectorPlacement) -> Vec<(String, String)> {
        let Target::Connector(server) = &self.target else { return Vec::new() };
        let values = server.candidate(Vec::new()).secrets.into_iter().map(|secret| secret.value);
        placement.secret_variables.iter().cloned().zip(values).filter(|(name, _)| !name.is_empty()).collect()
    }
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

    /// A list, or one text with spaces or commas between the items.
    fn words(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        if !self.0.get(key).is_some_and(Value::is_string) {
            return self.list(&[key]);
        }
        let split = |text: String| {
            text.split([' ', ',']).filter(|word| !word.is_empty()).map(str::to_owned).collect()
        };
        Ok(self.text(&[key])?.map(split))
    }

    fn inner(&mut self, key: &str) -> Self {
        let members = self.0.get(key).and_then(Value::as_object).cloned();
        Self(members.inspect(|_| drop(self.take(&[key]))).unwrap_or_default())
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
    let mut translation = Translation::default();
    if is_bridge(&entry.value) {
        return Ok(translation);
    } else if let Some(why) = &entry.left {
        bail!("{why}");
    }
    let mut fields =
        Fields(entry.value.as_object().context("it should be a map with `command` or `url`")?.clone());
    let mut flag = |key: &str| fields.take(&[key]).and_then(|(_, value)| value.as_bool());
    ensure!((flag("enabled") != Some(false)) & (flag("disabled") != Some(true)), SWITCHED_OFF);
    let is_needed = |(_, value): &(String, Value)| value != false && value != "local";
    if let Some((key, _)) = ESSENTIAL.iter().filter_map(|key| fields.take(&[key])).find(is_needed) {
        bail!("Switchboard has nothing like its `{key}`");
    }
    if let Some(project) = &entry.project {
        ensure!(project.folder.is_dir(), "its project {} is gone", folders.show(&project.folder));
    }
    let mut reader =
        Reader { client: entry.client, env: Some(&entry.env), folders: Some(folders), ..Reader::default() };
    let transport = fields.inner("transport");
    fields.0.extend(transport.0);
    let mut lost = Vec::new();
    let kind =
        fields.text(&["type", "transport"])?.unwrap_or_default().to_lowercase().replace(['-', '_', ' '], "");
    let mut server = match (&kind[..], fields.0.get("command").is_some_and(|command| !command.is_null())) {
        ("" | "stdio" | "local", true) => program(&mut fields, &mut reader, entry)?,
        ("" | "stdio" | "local" | "http" | "streamablehttp" | "sse" | "remote", _) => {
            remote(&mut fields, &mut reader, &mut lost)?
        }
        _ => bail!("its `type` is not stdio, http or sse"),
    };
    if is_switchboard(entry, &server) {
        return Ok(translation);
    }
    for (setting, usual, keys) in TIMEOUTS {
        if let Some(seconds) =
            fields.take(keys).and_then(|(_, value)| value.as_f64()).filter(|it| *it > usual)
        {
            server.settings.insert(setting.into(), (seconds.ceil() as u64).into());
        }
    }
    // A client that can be added keeps its other keys in its entry.
    let is_set = |value: &Value| !(value.is_null() || *value == false || *value == Value::Array(Vec::new()));
    let unread = fields.0.into_iter().filter(|(_, value)| entry.client.is_none() && is_set(value));
    lost.extend(unread.map(|(key, _)| key));

    translation.target = if folder::runs(&server, "mcp-talk")
        || server.words().iter().any(|word| word.starts_with("mcp_talk"))
    {
        let queue = talk_queue(server.env.shift_remove("MCP_TALK_QUEUE"), entry, folders)?;
        lost.extend(server.env.into_keys());
        Target::Talk(queue)
    } else {
        translation.tolerance = scope::apply(&mut server, entry, reader.names_folder, folders);
        Target::Connector(Box::new(server))
    };
    translation.notes.extend((!lost.is_empty()).then(|| format!("not carried over: {}", lost.join(", "))));
    translation.inputs = reader.inputs;
    Ok(translation)
}

fn program(fields: &mut Fields, reader: &mut Reader, entry: &Entry) -> Result<Server> {
    let mut words = match fields.0["command"].is_array() {
        true => fields.list(&["command"])?.unwrap_or_default(),
        false => fields.text(&["command"])?.into_iter().collect(),
    };
    ensure!(words.first().is_some_and(|command| !command.trim().is_empty()), "its `command` is empty");
    if entry.profile().splits_command && !std::path::Path::new(&words[0]).is_file() {
        words = shlex::split(&words[0]).filter(|split| !split.is_empty()).unwrap_or(words);
    }
    words.extend(fields.list(&["args"])?.unwrap_or_default());
    if entry.profile().expands_tilde {
        for word in words.iter_mut().filter(|word| *word == "~" || word.starts_with("~/")) {
            word.replace_range(..1, "${userHome}");
        }
    }
    let mut server = Server::default();
    if let Some(file) = fields.text(&["envFile"])? {
        let file = known_path(&reader.read(&file)?, entry.project.as_ref().map(|it| it.folder.as_path()))
            .context("its `envFile` differs from project to project")?;
        let saved =
            read_text(&file)?.with_context(|| format!("its `envFile` {} is missing", file.display()))?;
        for (name, value) in env_file::parse(&saved) {
            server.env.insert(name, Text(vec![Piece::Secret(value)]));
        }
    }
    let mut passed = passed_variables(fields)?;
    let env = fields.map(&["env", "environment"])?;
    for (name, value) in &env {
        server.env.insert(name.clone(), reader.read(value)?);
    }
    server.cwd =
        fields.text(&["cwd"])?.filter(|cwd| !cwd.is_empty()).map(|cwd| reader.read(&cwd)).transpose()?;
    let set_outright = env.into_iter().filter(|(name, value)| !value.contains(name.as_str()));
    reader.own = set_outright.map(|(name, _)| name).collect();
    server.command = Some(reader.read(&words[0])?);
    server.args = words[1..].iter().map(|word| reader.read(word)).collect::<Result<_>>()?;

    // A connector inherits little, so what the server would have had from its client is named.
    passed.extend(variables::inherited(entry, &server));
    if let Some((file, folders)) = variables::unseen_source(entry, &server).zip(reader.folders) {
        bail!("it takes its account from the shell, and {} may set any variable", folders.show(file));
    }
    let mut from_shell = Vec::new();
    for name in passed {
        match reader.variable(&name)? {
            _ if server.env.contains_key(&name) => {}
            Piece::Variable(_) => from_shell.push(name),
            value => drop(server.env.insert(name, Text(vec![value]))),
        }
    }
    if server.words().iter().any(|word| word.contains("$CLAUDE_PROJECT_DIR")) {
        server.env.insert("CLAUDE_PROJECT_DIR".into(), reader.read("${CLAUDE_PROJECT_DIR}")?);
    }
    server.settings.extend((!from_shell.is_empty()).then(|| ("pass_env".to_owned(), from_shell.into())));
    Ok(server)
}

/// Codex's `env_vars`: names, or tables with a `name`. It hands on those that are set.
fn passed_variables(fields: &mut Fields) -> Result<Vec<String>> {
    let Some((key, value)) = fields.take(&["env_vars"]) else { return Ok(Vec::new()) };
    let items = value.as_array().with_context(|| format!("`{key}` should be a list"))?;
    let local = items.iter().filter(|item| item["source"] != "remote");
    local.map(|item| scalar(&key, item.get("name").unwrap_or(item))).collect()
}

fn remote(fields: &mut Fields, reader: &mut Reader, lost: &mut Vec<String>) -> Result<Server> {
    let url = fields.text(&["httpUrl", "url", "serverUrl"])?.context("it has neither `command` nor `url`")?;
    let mut server = Server { url: Some(reader.read(url.trim())?), ..Server::default() };
    for (name, value) in fields.map(&["headers", "http_headers"])? {
        server.headers.insert(name, reader.read(&value)?);
    }
    for (name, from) in fields.map(&["env_http_headers"])? {
        server.headers.insert(name, Text(vec![reader.variable(&from)?]));
    }
    let named = fields.text(&["bearer_token_env_var"])?.map(|from| reader.variable(&from)).transpose()?;
    if let Some(token) = named.or(fields.text(&["bearer_token"])?.map(Piece::Secret)) {
        server.headers.insert("Authorization".into(), Text(vec![Piece::Plain("Bearer ".into()), token]));
    }
    for key in ["auth", "oauth"] {
        let mut oauth = fields.inner(key);
        sign_in(&mut oauth, reader, &mut server)?;
        lost.extend(oauth.0.keys().map(|name| format!("{key}.{name}")));
    }
    server.oauth.extend(fields.words("scopes")?.map(|scopes| ("scopes".to_owned(), scopes.into())));
    Ok(server)
}

fn sign_in(oauth: &mut Fields, reader: &mut Reader, server: &mut Server) -> Result<()> {
    oauth.take(&["enabled"]);
    if let Some(id) = oauth.text(&["clientId", "client_id", "CLIENT_ID"])? {
        server.client_id = Some(reader.read(&id)?);
    }
    if let Some(secret) = oauth.text(&["clientSecret", "client_secret", "CLIENT_SECRET"])? {
        server.client_secret = Some(reader.read(&secret)?);
    }
    let port = oauth.text(&["callbackPort", "callback_port", "redirect_port"])?;
    let port =
        port.map(|port| port.parse::<u16>()).transpose().context("its callback port should be a number")?;
    // A provider takes only the very address that the client was registered with.
    let registered =
        reader.client.and_then(|client| (client.profile().redirect_uri)(port, server.client_id.is_some()));
    let redirect = oauth.text(&["redirectUri", "redirect_uri"])?.or(registered);
    let settings = [
        ("scopes", oauth.words("scopes")?.or(oauth.words("scope")?).map(Value::from)),
        ("redirect_port", port.filter(|_| redirect.is_none()).map(Value::from)),
        ("redirect_uri", redirect.map(Value::from)),
    ];
    server.oauth.extend(settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    Ok(())
}

fn is_switchboard(entry: &Entry, server: &Server) -> bool {
    let has_our_key = server.headers.values().any(|value| value.preview().starts_with("Bearer sb_"));
    entry.name == ENTRY
        || has_our_key && server.url.as_ref().is_some_and(|url| url.preview().contains("/mcp"))
}

/// A path with this shell's variables filled in. `None` if it is relative and there is no project.
fn known_path(text: &Text, project: Option<&Path>) -> Option<PathBuf> {
    let piece = |piece: &Piece| match piece {
        Piece::Plain(text) | Piece::Secret(text) => Some(text.clone()),
        Piece::Variable(name) if name == "workspaceFolder" => project?.to_str().map(str::to_owned),
        Piece::Variable(name) => std::env::var(name).ok(),
    };
    let path = PathBuf::from(text.0.iter().map(piece).collect::<Option<String>>()?);
    if path.is_absolute() { Some(path) } else { Some(project?.join(path)) }
}

fn talk_queue(set: Option<Text>, entry: &Entry, folders: &Folders) -> Result<PathBuf> {
    let Some(set) = set.filter(|set| !set.0.is_empty()) else { return Ok(folders.home.join(".mcp_talk/q")) };
    let as_written = known_path(&set, Some(entry.project.as_ref().map_or(&folders.current, |it| &it.folder)));
    let as_written = as_written.context("its MCP_TALK_QUEUE names a variable that is not set")?;
    // MCP Talk takes `~` for the name of a folder, so the queue may be in either place.
    let meant = set.preview().strip_prefix("~/").map(|rest| folders.home.join(rest));
    Ok(meant.filter(|_| !as_written.exists()).unwrap_or(as_written))
}
