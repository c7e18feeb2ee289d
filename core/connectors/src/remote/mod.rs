//! A server at a URL: Streamable HTTP, stateful or stateless, or the older HTTP+SSE.

mod cookies;
mod endpoint;
mod messages;
mod sse;
mod streamable;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use endpoint::Endpoint;
pub(crate) use endpoint::login_of;
use futures::future::BoxFuture;
use reqwest::StatusCode;
use sse::Sse;
use streamable::Streamable;
use switchboard_config::connections::Remote;
use switchboard_model::{
    connector::ConnectorError,
    mcp::{Revision, UNSUPPORTED_VERSION},
};
use switchboard_proto::{
    json::Object,
    jsonrpc::{self, code},
    v1::{ConnectorStatus, Message},
};

pub use crate::oauth::{Invitation, Login, LoginError, Logins};
use crate::{http::error::Trouble, outgoing::Outgoing, peer::Wire, router::Inbox, state::Setup};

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
        if let Some(sse) = self.sse.get() {
            return sse.post(&request.to_message(id)).await;
        }
        let is_probe = request.method == "server/discover";
        let mut outcome = self.streamable.request(id, request).await;
        let offered = outcome.as_ref().err().and_then(offered_revisions);
        // As when replicas behind one address are being upgraded.
        if is_probe && offered.iter().flatten().any(|revision| revision == Revision::LATEST.name()) {
            outcome = self.streamable.request(id, request).await;
        }
        match outcome {
            Err(refusal @ Trouble::Status(status, _))
                if request.method == "initialize"
                    && offered.is_none()
                    && matches!(status.as_u16(), 400 | 404 | 405) =>
            {
                match Sse::open(self.endpoint.clone()).await {
                    Ok(sse) => self.sse.get_or_init(|| sse).post(&request.to_message(id)).await,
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
                let error =
                    jsonrpc::error_object(code::METHOD_NOT_FOUND, "it does not answer server/discover");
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
            let in_flight = is_call.then(|| self.endpoint.in_flight.clone());
            let Err(trouble) = self.send(id, &request).await else { return std::future::pending().await };
            drop(in_flight);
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
