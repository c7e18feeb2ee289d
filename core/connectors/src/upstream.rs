//! Being a client to servers of either era: finding out which, shaking hands, reading their lists,
//! and building requests for them.

use std::{collections::HashSet, pin::pin, time::Duration};

use bytes::Bytes;
use serde_json::{Value, json};
use switchboard_model::{
    catalog::{Catalog, Description, List},
    connector::ConnectorError,
    mcp::{Revision, UNSUPPORTED_VERSION, meta, routing_headers},
    policy::Permit,
};
use switchboard_proto::{
    json::Object,
    jsonrpc::{self, code},
};

const MAX_PAGES: usize = 1000;
/// The most that is kept of one list.
const MAX_LIST_BYTES: usize = 32 << 20;

/// A request ready for its transport.
pub struct Outgoing {
    pub method: String,
    pub params: Bytes,
    /// `None` for `initialize`, which has not agreed on one yet.
    pub revision: Option<Revision>,
    /// For HTTP, in the stateless era.
    pub headers: Vec<(String, String)>,
}

/// A connection to one server.
pub trait Peer: Sync {
    fn request(&self, request: Outgoing) -> impl Future<Output = Result<Bytes, ConnectorError>> + Send;
    fn notify(&self, notification: Outgoing) -> impl Future<Output = Result<(), ConnectorError>> + Send;
}

/// How to open a connection.
pub struct HandshakeOptions {
    /// `protocol:` in the file.
    pub pinned: Option<Revision>,
    /// Whether to begin with `server/discover`. Not when the server is known to be old.
    pub probes: bool,
    /// How long silence after the probe is waited out before `initialize` is tried as well.
    pub probe_timeout: Duration,
    /// Whether its questions could be tied to a caller. If not, we do not invite any.
    pub takes_questions: bool,
    pub takes_sampling: bool,
    pub has_roots: bool,
}

fn client_info() -> Value {
    json!({ "name": "switchboard", "version": env!("CARGO_PKG_VERSION") })
}

impl Outgoing {
    /// A request of our own, on no agent's behalf.
    pub fn own(method: &str, mut params: Object, revision: Revision) -> Self {
        let mut headers = Vec::new();
        if revision.is_stateless() {
            headers = routing_headers::headers(method, &params, &[]);
            params.set_raw("_meta", new_meta(Object::default(), revision, json!({})).to_bytes());
        }
        Self { method: method.to_owned(), params: params.to_bytes(), revision: Some(revision), headers }
    }

    /// An agent's request. `token` stands for its progress token, which other agents may share.
    pub fn permitted(permit: &Permit, catalog: &Catalog, token: u64, has_roots: bool) -> Self {
        let (request, client, revision) =
            (permit.call(), &permit.call().caller.client, catalog.description.revision);
        let (mut params, mut meta, mut headers) = (permit.params(), request.meta.clone(), Vec::new());
        if request.wants_progress {
            meta.set(meta::PROGRESS_TOKEN, token);
        }
        if revision.is_stateless() {
            let mut capabilities = client.capabilities();
            if has_roots {
                capabilities["roots"] = json!({});
            }
            meta = new_meta(meta, revision, capabilities);
            client.log_level.into_iter().for_each(|level| meta.set(meta::LOG_LEVEL, level));
            let tool = request.tool.as_ref().and_then(|tool| catalog.tool(tool));
            headers = routing_headers::headers(
                &request.method,
                &params,
                tool.map_or(&[], |tool| &tool.header_arguments),
            );
        } else {
            params.retain(|key| !matches!(key, "inputResponses" | "requestState"));
        }
        if !meta.is_empty() {
            params.set_raw("_meta", meta.to_bytes());
        }
        Self {
            method: request.method.to_string(),
            params: params.to_bytes(),
            revision: Some(revision),
            headers,
        }
    }
}

fn new_meta(meta: Object, revision: Revision, capabilities: Value) -> Object {
    meta.with(meta::PROTOCOL_VERSION, revision.name())
        .with(meta::CLIENT_CAPABILITIES, capabilities)
        .with(meta::CLIENT_INFO, client_info())
}

/// Finds out the server's era and what it can do. The lists are left empty.
pub async fn handshake(
    peer: &impl Peer,
    handshake_options: &HandshakeOptions,
) -> Result<Description, ConnectorError> {
    match handshake_options.pinned {
        Some(revision) if revision.is_stateless() => return discover(peer).await,
        Some(_) => return initialize(peer, handshake_options).await,
        None => {}
    }
    // The probe is sent when it is first awaited.
    let mut probe = pin!(discover(peer));
    if handshake_options.probes
        && let Ok(outcome) = tokio::time::timeout(handshake_options.probe_timeout, &mut probe).await
    {
        return match outcome {
            Err(ConnectorError::Rejected(_)) => initialize(peer, handshake_options).await,
            outcome => outcome,
        };
    }
    // A slow starter may yet take the probe, lock itself to the stateless era and refuse `initialize`.
    match initialize(peer, handshake_options).await {
        Err(refusal @ ConnectorError::Rejected(_)) => {
            let wait =
                if is_version_refusal(&refusal) { Duration::MAX } else { handshake_options.probe_timeout };
            tokio::time::timeout(wait, probe).await.ok().and_then(Result::ok).ok_or(refusal)
        }
        outcome => outcome,
    }
}

fn is_version_refusal(failure: &ConnectorError) -> bool {
    matches!(failure, ConnectorError::Rejected(error) if jsonrpc::error_code(error) == Some(UNSUPPORTED_VERSION))
}

fn rejected(text: String) -> ConnectorError {
    ConnectorError::Rejected(jsonrpc::error_object(code::INTERNAL_ERROR, text).to_bytes())
}

async fn discover(peer: &impl Peer) -> Result<Description, ConnectorError> {
    let result = peer.request(Outgoing::own("server/discover", Object::default(), Revision::LATEST)).await?;
    let result = Object::parse(&result).unwrap_or_default();
    let versions: Vec<String> = result.read("supportedVersions").unwrap_or_default();
    if !versions.iter().any(|version| version == Revision::LATEST.name()) {
        return Err(rejected(format!("it does not speak MCP {}", Revision::LATEST.name())));
    }
    Ok(Description {
        revision: Revision::LATEST,
        server_info: result
            .object("_meta")
            .and_then(|meta| meta.object(meta::SERVER_INFO))
            .unwrap_or_default(),
        capabilities: result.object("capabilities").unwrap_or_default(),
        instructions: result.string("instructions"),
        lists: Default::default(),
    })
}

/// The old handshake. A remote server that has forgotten its session gets it again.
pub async fn initialize(
    peer: &impl Peer,
    handshake_options: &HandshakeOptions,
) -> Result<Description, ConnectorError> {
    let mut capabilities = json!({});
    if handshake_options.takes_questions {
        capabilities["elicitation"] = json!({ "form": {}, "url": {} });
    }
    if handshake_options.takes_questions && handshake_options.takes_sampling {
        capabilities["sampling"] = json!({ "tools": {} });
    }
    if handshake_options.has_roots {
        capabilities["roots"] = json!({});
    }
    let params = Object::default()
        .with("protocolVersion", handshake_options.pinned.unwrap_or(Revision::LATEST_STATEFUL).name())
        .with("capabilities", capabilities)
        .with("clientInfo", client_info());
    let result = peer
        .request(Outgoing {
            revision: None,
            ..Outgoing::own("initialize", params, Revision::LATEST_STATEFUL)
        })
        .await?;
    let result = Object::parse(&result).unwrap_or_default();
    let mut description = Description::read(&result)
        .filter(|description| !description.revision.is_stateless())
        .ok_or_else(|| {
            rejected(format!(
                "it answered with the unknown revision {:?}",
                result.string("protocolVersion").unwrap_or_default()
            ))
        })?;
    description.lists = Default::default();
    peer.notify(Outgoing::own("notifications/initialized", Object::default(), description.revision)).await?;
    Ok(description)
}

/// Every page of one list. What cuts it short after its first page goes to `warnings`.
pub async fn read_list(
    peer: &impl Peer,
    description: &Description,
    list: List,
    warnings: &mut Vec<String>,
) -> Result<Vec<Bytes>, ConnectorError> {
    // Some servers have tools and forget to say so.
    let is_declared = description.has(list.capability(), None);
    if !is_declared && (list != List::Tools || !description.capabilities.is_empty()) {
        return Ok(Vec::new());
    }
    let (mut items, mut size, mut cursors) = (Vec::new(), 0, HashSet::new());
    let mut params = Object::default();
    let why = loop {
        let page =
            match peer.request(Outgoing::own(list.method(), params.clone(), description.revision)).await {
                Ok(page) => page,
                Err(ConnectorError::Rejected(error))
                    if jsonrpc::error_code(&error) == Some(code::METHOD_NOT_FOUND) =>
                {
                    return Ok(items);
                }
                Err(ConnectorError::Rejected(error)) if !is_declared || !items.is_empty() => {
                    break format!("failed: {}", jsonrpc::error_text(&error));
                }
                Err(failure) => return Err(failure),
            };
        size += page.len();
        let page = Object::parse(&page).unwrap_or_default();
        let cursor = page.string("nextCursor");
        let repeats = cursor.as_ref().is_some_and(|cursor| !cursors.insert(cursor.clone()));
        let known: HashSet<Bytes> = if repeats { items.iter().cloned().collect() } else { HashSet::new() };
        items.extend(page.array(list.member()).into_iter().flatten().filter(|item| !known.contains(item)));
        match cursor {
            None => return Ok(items),
            Some(_) if repeats => break "repeats its cursor".to_owned(),
            Some(_) if cursors.len() >= MAX_PAGES || size > MAX_LIST_BYTES => {
                break format!("has over {MAX_PAGES} pages or 32 MiB");
            }
            Some(cursor) => params.set("cursor", cursor),
        }
    };
    warnings.push(format!("{} {why}; listing the {} entries read", list.method(), items.len()));
    Ok(items)
}
