//! Finding out whether a server is stateful or stateless, shaking hands, and reading its lists.

use std::{collections::HashSet, pin::pin, time::Duration};

use bytes::Bytes;
use serde_json::json;
use switchboard_model::{
    catalog::{Description, List},
    connector::ConnectorError,
    mcp::{Revision, UNSUPPORTED_VERSION, meta},
};
use switchboard_proto::{
    json::Object,
    jsonrpc::{self, code},
    v1::Message,
};

use crate::{
    outgoing::{Outgoing, client_info},
    peer::Peer,
};

/// A stateful stdio server may ignore `server/discover`. Over HTTP there is always an answer.
const STDIO_PROBE_TIMEOUT: Duration = Duration::from_millis(300);
const MAX_PAGES: usize = 1000;
/// The most that is kept of one list.
const MAX_LIST_BYTES: usize = 32 << 20;

/// Whether `server/discover` is tried before `initialize`, and how long a local server has to answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Never,
    Briefly,
    /// For one that is thought to be stateless, and may take longer to start.
    Patiently,
}

impl Probe {
    /// For the next start of a server that has spoken this revision.
    pub fn after(revision: Revision) -> Self {
        if revision.is_stateless() { Self::Patiently } else { Self::Never }
    }
}

/// Finds out the server's revision and capabilities. The lists are left empty.
pub async fn perform(peer: &Peer, how: Probe) -> Result<Description, ConnectorError> {
    let connector = &peer.router.connector;
    let probe_timeout = if connector.is_remote() || how == Probe::Patiently {
        connector.definition.connect_timeout / 2
    } else {
        STDIO_PROBE_TIMEOUT
    };
    match connector.pinned_revision() {
        Some(revision) if revision.is_stateless() => return discover(peer).await,
        Some(_) => return initialize(peer).await,
        None => {}
    }
    // The probe is sent when it is first awaited.
    let mut probe = pin!(discover(peer));
    if how != Probe::Never
        && let Ok(outcome) = tokio::time::timeout(probe_timeout, &mut probe).await
    {
        return match outcome {
            Err(ConnectorError::Rejected(_)) => initialize(peer).await,
            outcome => outcome,
        };
    }
    // A server that is slow to start may still answer the probe, become stateless and refuse `initialize`.
    match initialize(peer).await {
        Err(refusal @ ConnectorError::Rejected(_)) => {
            let is_stateless = is_rejected_with(&refusal, UNSUPPORTED_VERSION);
            let wait = if is_stateless { Duration::MAX } else { probe_timeout };
            tokio::time::timeout(wait, probe).await.ok().and_then(Result::ok).ok_or(refusal)
        }
        outcome => outcome,
    }
}

fn is_rejected_with(failure: &ConnectorError, code: i64) -> bool {
    matches!(failure, ConnectorError::Rejected(error) if jsonrpc::error_code(error) == Some(code))
}

fn rejected(text: String) -> ConnectorError {
    ConnectorError::Rejected(jsonrpc::error_object(code::INTERNAL_ERROR, text).to_bytes())
}

async fn discover(peer: &Peer) -> Result<Description, ConnectorError> {
    let result = peer.request(Outgoing::discover(&peer.router.connector.own_client())).await?;
    let result = Object::parse(&result).unwrap_or_default();
    let versions: Vec<String> = result.read("supportedVersions").unwrap_or_default();
    if !versions.iter().any(|version| version == Revision::LATEST.name()) {
        return Err(rejected(format!("it does not speak MCP {}", Revision::LATEST.name())));
    }
    let server_info = result.object("_meta").and_then(|meta| meta.object(meta::SERVER_INFO));
    Ok(Description {
        revision: Revision::LATEST,
        server_info: server_info.unwrap_or_default(),
        capabilities: result.object("capabilities").unwrap_or_default(),
        instructions: result.string("instructions"),
        lists: Default::default(),
    })
}

/// The handshake of the stateful revisions.
async fn initialize(peer: &Peer) -> Result<Description, ConnectorError> {
    let connector = &peer.router.connector;
    let mut capabilities = connector.own_client().capabilities();
    if connector.takes_questions() {
        capabilities["elicitation"] = json!({ "form": {}, "url": {} });
    }
    if connector.takes_questions() && !connector.definition.refuses_sampling {
        capabilities["sampling"] = json!({ "tools": {} });
    }
    if !peer.router.scope.definition.roots.is_empty() {
        capabilities["roots"] = json!({});
    }
    let params = Object::default()
        .with("protocolVersion", connector.pinned_revision().unwrap_or(Revision::LATEST_STATEFUL).name())
        .with("capabilities", capabilities)
        .with("clientInfo", client_info());
    let request =
        Outgoing { revision: None, ..Outgoing::own("initialize", params, Revision::LATEST_STATEFUL) };
    let result = Object::parse(&peer.request(request).await?).unwrap_or_default();
    let Some(mut description) = Description::read(&result).filter(|it| !it.revision.is_stateless()) else {
        let revision = result.string("protocolVersion").unwrap_or_default();
        return Err(rejected(format!("it answered with the unknown revision {revision:?}")));
    };
    description.lists = Default::default();
    peer.connection.set_revision(description.revision);
    peer.connection
        .post(Message::notification("notifications/initialized", Object::default().to_bytes()))
        .await?;
    Ok(description)
}

/// Reads every page of one list. If a later page fails, the earlier ones are returned with a warning.
pub async fn read_list(
    peer: &Peer,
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
        let request = Outgoing::as_client(
            list.method(),
            params.clone(),
            description.revision,
            &peer.router.connector.own_client(),
        );
        let page = match peer.request(request).await {
            Ok(page) => page,
            Err(error) if is_rejected_with(&error, code::METHOD_NOT_FOUND) => return Ok(items),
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
