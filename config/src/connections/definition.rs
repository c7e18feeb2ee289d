//! A connector's definition, as the rest of Switchboard uses it.

use std::{fmt, path::PathBuf, time::Duration};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use switchboard_secrets::Secret;

use super::{declarations::Declarations, sandbox::Sandbox};
use crate::projects::Projects;

#[derive(Clone, Debug, PartialEq)]
pub struct ConnectorSummary {
    pub name: String,
    pub enabled: bool,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub url: Option<String>,
    pub serialize: bool,
}

/// A connector's definition, with variables expanded and defaults filled in.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Connector {
    pub transport: Transport,
    pub serialize: bool,
    pub connect_timeout: Duration,
    pub timeout: Duration,
    /// How long it may answer nothing, with no call to explain that, before it is restarted.
    #[serde(skip)]
    pub hang_timeout: Duration,
    pub start: Start,
    pub idle_stop: Option<Duration>,
    pub isolate: Isolate,
    pub interactive: bool,
    // The next two are left out when unset, so that a stored offer keeps its fingerprint.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refuses_sampling: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspaceUse>,
    /// `None` offers it everywhere.
    #[serde(skip)]
    pub projects: Option<Projects>,
    /// How long it runs on after the last session that used it has ended.
    #[serde(skip)]
    pub linger: Option<Duration>,
    #[serde(skip)]
    pub max_instances: usize,
    /// Not in the fingerprint: it changes nothing that the server offers.
    #[serde(skip)]
    pub on_change: OnChange,
    #[serde(skip)]
    pub declarations: Declarations,
    /// The revision to speak, instead of finding out.
    pub protocol: Option<String>,
    /// As `file://` URIs, unless they wait for a workspace.
    pub roots: Vec<String>,
    pub max_message_bytes: usize,
    pub default_sql_limit: Option<u64>,
    pub slack_shaping: bool,
    /// Whether it is told that clients can show MCP Apps.
    #[serde(skip)]
    pub apps: bool,
    /// Its credentials, which are redacted from what any connector says.
    pub secrets: Vec<Secret>,
    pub sandbox: Option<Sandbox>,
    /// Why it must not be started as it is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_error: Option<String>,
}

impl Connector {
    /// Differs whenever the definition does, and reveals none of it.
    pub fn fingerprint(&self) -> String {
        hex::encode(Sha256::digest(serde_json::to_vec(self).unwrap_or_default()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnChange {
    #[default]
    Report,
    Hold,
}

#[derive(Clone, PartialEq, Serialize)]
pub enum Transport {
    Stdio(Program),
    Remote(Remote),
}

/// Shows no field: any may hold a secret.
impl fmt::Debug for Transport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if matches!(self, Self::Stdio(_)) { "Stdio" } else { "Remote" })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    /// Beside the few that it inherits.
    pub env: IndexMap<String, String>,
    pub cwd: PathBuf,
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Remote {
    pub url: String,
    pub headers: IndexMap<String, String>,
    pub oauth: OAuthClient,
    /// The variables that it names and that are not set.
    pub unset: Vec<String>,
}

/// How to present ourselves at `sb login`. With nothing set, we register as a new client.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct OAuthClient {
    /// A client registered beforehand, or the https URL of a client metadata document.
    pub client_id: Option<String>,
    /// The secret of that client.
    pub client_secret: Option<String>,
    /// What to ask for, instead of what the server suggests.
    pub scopes: Vec<String>,
    /// The loopback port of the redirect, for a client registered with a fixed one.
    pub redirect_port: Option<u16>,
    /// The whole redirect, such as http://localhost:8080/callback, for a client registered with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect_uri: Option<String>,
    /// The issuer that the authorization server's metadata must name, if that is not its own address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// false leaves out the `resource` parameter, for a provider that refuses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Eager,
    Lazy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Isolate {
    #[default]
    None,
    Agent,
    Workspace,
    Session,
}

/// What a connector with `isolate: workspace` or `isolate: session` takes from the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct WorkspaceUse {
    pub is_cwd: bool,
    pub is_root: bool,
    /// The definition has `${workspaceFolder}` in it.
    pub is_named: bool,
    /// `needs_workspace: false`.
    pub is_optional: bool,
}
