//! A server at a URL: Streamable HTTP of either era, or the older HTTP+SSE.

mod address;
mod body;
mod cookies;
mod endpoint;
mod oauth;

mod sse;
mod streamable;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use endpoint::{Endpoint, Trouble};
use futures::future::BoxFuture;
pub use oauth::{Invitation, Login, LoginError, Logins};
use reqwest::StatusCode;
use sse::Sse;
use streamable::Streamable;
use switchboard_config::connections::{Remote, Transport};
use switchboard_model::{connector::ConnectorError, mcp::Revision};
use switchboard_proto::{
    json::Object,
    jsonrpc::{self, code},
    v1::{ConnectorStatus, Message},
};

use crate::{inbox::Inbox, peer::Wire, setup::Setup, upstream::Outgoing};

const UNSUPPORTED_VERSION: i64 = -32022;
/// How long a stop waits for a refresh, whose new token would otherwise be lost with the core.
const REFRESH_WAIT: Duration = Duration::from_secs(5);

struct Web {
    endpoint: Arc<Endpoint>,
    streamable: Arc<Streamable>,
    /// Set once the server has turned out to speak the older transport.
    sse: OnceLock<Sse>,
}

pub(crate) async fn open(remote: &Remote, inbox: Arc<Inbox>) -> Result<Box<dyn Wire>, String> {
    let endpoint = Arc::new(Endpoint::new(remote, inbox).await?);
    Ok(Box::new(Web { streamable: Streamable::new(endpoint.clone()), endpoint, sse: OnceLock::new() }))
}

/// The sign-in of a connector that could have one.
pub(crate) fn login_of(setup: &Setup) -> Option<(Arc<Login>, &Remote)> {
    match &setup.definition.transport {
        Transport::Remote(remote) if !address::has_authorization(remote) => {
            Some((setup.context.logins.of(&setup.name), remote))
        }
        _ => None,
    }
}

/// Adds what its sign-in needs, and takes out any credential that the server's own words quote.
pub(crate) fn complete_status(setup: &Setup, status: &mut ConnectorStatus) {
    let advice = login_of(setup).and_then(|(login, remote)| login.advice(remote));
    status.warnings.splice(..0, advice.filter(|advice| status.error.as_ref() != Some(advice)));

    for text in status
        .error
        .iter_mut()
        .chain(&mut status.warnings)
        .chain(&mut status.stderr)
        .chain(&mut status.failures)
    {
        *text = setup.redactor.text(std::mem::take(text));
    }
}

/// The revisions that a 2026-07-28 server offers instead of the one that it refuses.
fn offered_revisions(trouble: &Trouble) -> Option<Vec<String>> {
    let Trouble::Status(_, Some(error)) = trouble else { return None };
    let data = Object::parse(error).ok()?.object("data")?;
    data.read("supported").filter(|_| jsonrpc::error_code(error) == Some(UNSUPPORTED_VERSION))
}

impl Web {
    /// `Ok` once the answer is in the inbox, or on its way there.
    async fn send(&self, id: u64, request: &Outgoing) -> Result<(), Trouble> {
        let message = || Message::request(id.to_string(), &request.method, request.params.clone());
        if let Some(sse) = self.sse.get() {
            return sse.post(&message()).await;
        }
        let is_probe = request.method == "server/discover";
        let mut outcome = self.streamable.request(id, request).await;
        let offered = outcome.as_ref().err().and_then(offered_revisions);
        // As when replicas behind one address are being upgraded.
        if is_probe && offered.iter().flatten().any(|revision| revision == Revision::LATEST.name()) {
            outcome = self.streamable.request(id, request).await;
        }
        match outcome {
            Err(
                refusal @ Trouble::Status(
                    StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED,
                    _,
                ),
            ) if request.method == "initialize" && offered.is_none() => {
                match Sse::open(self.endpoint.clone()).await {
                    Ok(sse) => self.sse.get_or_init(|| sse).post(&message()).await,
                    Err(Trouble::Status(StatusCode::UNAUTHORIZED, _))
                        if let Some((login, remote)) = login_of(&self.endpoint.inbox.setup) =>
                    {
                        Err(Trouble::Refused(login.turned_away(Default::default(), remote, false)))
                    }
                    Err(Trouble::Status(status, _)) if status != StatusCode::UNAUTHORIZED => Err(refusal),
                    Err(trouble) => Err(trouble),
                }
            }
            // Stateful servers turn the probe away in every way that there is.
            Err(Trouble::Status(_, None) | Trouble::Broken(_) | Trouble::Garbled) if is_probe => {
                let error = Object::default()
                    .with("code", code::METHOD_NOT_FOUND)
                    .with("message", "it does not answer server/discover");
                Err(Trouble::Status(StatusCode::NOT_FOUND, Some(error.to_bytes())))
            }
            outcome => outcome.map_err(|trouble| self.endpoint.blame_sign_in(trouble)),
        }
    }
}

impl Wire for Web {
    fn carry(&self, id: u64, request: Outgoing) -> BoxFuture<'_, ConnectorError> {
        Box::pin(async move {
            // A subscription never ends, so nothing waits for it.
            let is_call = request.method != "subscriptions/listen";
            let counted = is_call.then(|| Counted::new(&self.endpoint.requests));
            let Err(trouble) = self.send(id, &request).await else { return std::future::pending().await };
            drop(counted);
            self.endpoint.give_up_if_hopeless(&trouble);
            trouble.into()
        })
    }

    fn post(&self, message: Message) -> BoxFuture<'_, Result<(), ConnectorError>> {
        Box::pin(async move {
            let posting = async {
                match self.sse.get() {
                    Some(sse) => sse.post(&message).await,
                    None => self.streamable.post(&message).await,
                }
            };
            let limit = self.endpoint.patience();
            Ok(tokio::time::timeout(limit, posting).await.map_err(|_| ConnectorError::TimedOut(limit))??)
        })
    }

    fn agreed_on(&self, revision: Revision) {
        self.streamable.agreed_on(revision);
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.streamable.end_session().await;
            if let Some(login) = &self.endpoint.login {
                let _ = tokio::time::timeout(REFRESH_WAIT, login.settled()).await;
            }
        })
    }
}

struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
