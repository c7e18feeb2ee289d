//! What a connector is to the gateway.

use std::{any::Any, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use switchboard_config::connections;
use switchboard_proto::{
    json,
    v1::{ConnectorStatus, ToolChange},
};
use switchboard_secrets::Redactor;

use crate::{
    Error, ErrorCode,
    catalog::{Catalog, Hints, List},
    delivery::Delivery,
    events::Events,
    identity::Caller,
    mcp::Revision,
    policy::Permit,
};

pub trait Connector: Send + Sync + 'static {
    /// What it offers this caller, if that is known and it is not failing. Never waits.
    fn catalog(&self, caller: &Caller) -> Option<Arc<Catalog>>;

    /// Every catalog that it is known to have, for anyone.
    fn catalogs(&self) -> Vec<Arc<Catalog>>;

    /// What the policy takes this tool to do.
    fn hints(&self, tool: &str) -> Hints {
        self.catalogs().iter().find_map(|catalog| Some(catalog.tool(tool)?.hints)).unwrap_or_default()
    }

    /// Why it is not for this caller's workspace, if it is not. The text continues "connector <name> ".
    fn withheld_from(&self, _caller: &Caller) -> Option<&'static str> {
        None
    }

    /// The folder on which this caller's calls would act, if that depends on the caller.
    fn folder_for<'a>(&self, _caller: &'a Caller) -> Option<&'a Path> {
        None
    }

    /// Sends one request, once. Dropping the future cancels it.
    fn call(
        self: Arc<Self>,
        permit: Permit,
        events: Events,
    ) -> BoxFuture<'static, Result<Answer, ConnectorError>>;

    /// Everything but the memory, which the caller measures.
    fn status(&self) -> ConnectorStatus;

    /// What it last offered, even if it is failing now.
    fn last_catalog(&self, _caller: &Caller) -> Option<Arc<Catalog>> {
        None
    }

    /// Starts learning what it offers this caller, unless that is known. Returns how long that
    /// has been going on.
    fn learn(&self, _caller: &Caller) -> Option<Duration> {
        None
    }

    /// As [`Self::catalog`], but starts it if nothing else can tell.
    fn require_catalog<'a>(
        &'a self,
        caller: &'a Caller,
    ) -> BoxFuture<'a, Result<Arc<Catalog>, ConnectorError>> {
        Box::pin(async move {
            self.catalog(caller).ok_or_else(|| ConnectorError::NotSent("it offers nothing".into()))
        })
    }

    /// Brings one list up to date if it may be stale, waiting a second at most.
    fn freshen<'a>(&'a self, _caller: &'a Caller, _list: List) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// The result of `roots/list`, if it has roots of its own.
    fn roots(&self, _caller: &Caller) -> Option<Bytes> {
        None
    }

    /// Its entry of `connections.yaml`. A built-in has none.
    fn definition(&self) -> Option<&connections::Connector> {
        None
    }

    /// Whether it is one of the team's.
    fn is_built_in(&self) -> bool {
        false
    }

    /// Its tools that are new or changed since they were first seen or last accepted.
    fn changed_tools(&self) -> BoxFuture<'_, Result<Vec<ToolChange>, switchboard_store::Error>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn accept_tools<'a>(
        &'a self,
        _changes: &'a [ToolChange],
    ) -> BoxFuture<'a, Result<(), switchboard_store::Error>> {
        Box::pin(async { Ok(()) })
    }

    /// Lets go of what it keeps for agents that are gone.
    fn retain_agents(&self, _is_known: &dyn Fn(&str) -> bool) {}
}

/// A connector's result, as it wrote it.
pub struct Answer {
    pub result: Bytes,
    pub revision: Revision,
    /// For `resources/subscribe`: the subscription lasts until this is dropped.
    pub subscription: Option<Subscription>,
    pub delivery: Option<Delivery>,
}

pub type Subscription = Box<dyn Any + Send + Sync>;

impl Answer {
    pub fn new(result: Bytes, revision: Revision) -> Self {
        Self { result, revision, subscription: None, delivery: None }
    }
}

/// Why a request has no result. The text continues "connector <name>: ".
#[derive(Clone, Debug, PartialEq)]
pub enum ConnectorError {
    /// The server answered with this JSON-RPC error object.
    Rejected(Bytes),
    /// It certainly did not run.
    NotSent(String),
    /// It did not run: under `on_change: hold`, only what is listed can be called.
    ToolHeld,
    /// It may have run.
    Lost(String),
    /// It may have run, and was cancelled after this long.
    TimedOut(Duration),
}

impl ConnectorError {
    pub fn cause(&self) -> String {
        match self {
            Self::Rejected(error) => switchboard_proto::jsonrpc::error_text(error),
            Self::NotSent(why) | Self::Lost(why) => why.clone(),
            Self::ToolHeld => {
                "this tool is unknown, or is held until the operator accepts it in `sb changes`".into()
            }
            Self::TimedOut(limit) => format!("timed out after {limit:?}"),
        }
    }

    /// The error of a call to `connector`.
    pub fn of(self, connector: &str) -> Error {
        let (code, outcome) = match self {
            Self::Rejected(_) => (ErrorCode::ConnectorRejected, ""),
            Self::NotSent(_) => (ErrorCode::ConnectorUnavailable, "; the call did not run"),
            Self::ToolHeld => (ErrorCode::ToolHeld, "; the call did not run"),
            Self::Lost(_) => (ErrorCode::ConnectorLost, "; the call may have run"),
            Self::TimedOut(_) => (ErrorCode::TimedOut, "; the call may have run"),
        };
        let message = format!("connector {connector}: {}{outcome}", self.cause());
        Error { code, message, upstream: if let Self::Rejected(error) = self { Some(error) } else { None } }
    }
}

/// A result without credentials. A long one is scanned off the serving thread.
pub async fn redacted(redactor: &Redactor, json: Bytes) -> Bytes {
    let redactor = redactor.clone();
    json::off_thread_if_heavy(json.len(), move || redactor.json(json)).await
}

pub async fn redacted_error(redactor: &Redactor, error: ConnectorError) -> ConnectorError {
    match error {
        ConnectorError::Rejected(error) => ConnectorError::Rejected(redacted(redactor, error).await),
        ConnectorError::NotSent(why) => ConnectorError::NotSent(redactor.text(why)),
        ConnectorError::Lost(why) => ConnectorError::Lost(redactor.text(why)),
        other => other,
    }
}
