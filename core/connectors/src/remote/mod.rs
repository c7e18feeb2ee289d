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

pub use crate::oauth::{Login, LoginError, Logins, SignInLink};
use crate::{
    http::{HttpError, HttpResult},
    outgoing::Outgoing,
    peer::Connection,
    router::Router,
    state::ConnectorState,
};

/// How long a stop waits for a refresh, whose new token would otherwise be lost with the core.
const REFRESH_WAIT: Duration = Duration::from_secs(5);

struct HttpConnection {
    endpoint: Arc<Endpoint>,
    streamable: Arc<Streamable>,
    /// Set once the server has turned out to speak the older transport.
    sse: OnceLock<Sse>,
}

pub(crate) async fn open(remote: &Remote, router: Arc<Router>) -> Result<Box<dyn Connection>, String> {
    let endpoint = Arc::new(Endpoint::new(remote, router).await?);
    let streamable = Streamable::new(endpoint.clone());
    Ok(Box::new(HttpConnection { endpoint, streamable, sse: OnceLock::new() }))
}

/// Adds what its sign-in needs, and takes out any credential that the server's own words quote.
pub(crate) fn complete_status(state: &ConnectorState, status: &mut ConnectorStatus) {
    status.sign_in = login_of(state).and_then(|(login, remote)| login.advice(remote));
    let advice = status.sign_in.as_ref().map(ToString::to_string);
    status.warnings.splice(..0, advice.filter(|advice| status.error.as_ref() != Some(advice)));

    for text in status
        .error
        .iter_mut()
        .chain(&mut status.warnings)
        .chain(&mut status.stderr)
        .chain(&mut status.failures)
        .chain(&mut status.withheld)
        .chain(status.sign_in.as_mut().map(|advice| &mut advice.cause))
    {
        *text = state.redactor.text(std::mem::take(text));
    }
}

/// The revisions that a stateless server lists when it refuses ours.
fn supported_revisions(failure: &HttpError) -> Option<Vec<String>> {
    let HttpError::Status(_, Some(error)) = failure else { return None };
    let data = Object::parse(error).ok()?.object("data")?;
    data.read("supported").filter(|_| jsonrpc::error_code(error) == Some(UNSUPPORTED_VERSION))
}

impl HttpConnection {
    /// `Ok` once the answer has reached the router, or will reach it through the event stream.
    async fn send(&self, id: u64, request: &Outgoing) -> HttpResult<()> {
        if let Some(sse) = self.sse.get() {
            return sse.post(&request.to_message(id)).await;
        }
        let is_probe = request.method == "server/discover";
        let mut outcome = self.streamable.request(id, request).await;
        let supported = outcome.as_ref().err().and_then(supported_revisions);
        // It refused a revision that it claims to support, as happens while replicas are being upgraded.
        if is_probe && supported.iter().flatten().any(|revision| revision == Revision::LATEST.name()) {
            outcome = self.streamable.request(id, request).await;
        }
        let may_be_sse = request.method == "initialize" && supported.is_none();
        match outcome {
            Err(refusal @ HttpError::Status(status, _))
                if may_be_sse && matches!(status.as_u16(), 400 | 404 | 405) =>
            {
                match Sse::open(self.endpoint.clone()).await {
                    Ok(sse) => self.sse.get_or_init(|| sse).post(&request.to_message(id)).await,
                    Err(HttpError::Status(StatusCode::UNAUTHORIZED, _))
                        if let Some((login, remote)) = login_of(&self.endpoint.router.connector) =>
                    {
                        Err(HttpError::Refused(login.record_rejection(Default::default(), remote, false)))
                    }
                    Err(HttpError::Status(status, _)) if status != StatusCode::UNAUTHORIZED => Err(refusal),
                    Err(failure) => Err(failure),
                }
            }
            // Stateful servers reject `server/discover` in many different ways. All count as an unknown
            // method.
            Err(HttpError::Status(_, None) | HttpError::Interrupted(_) | HttpError::InvalidResponse)
                if is_probe =>
            {
                let error =
                    jsonrpc::error_object(code::METHOD_NOT_FOUND, "it does not answer server/discover");
                Err(HttpError::Status(StatusCode::NOT_FOUND, Some(error.to_bytes())))
            }
            outcome => outcome.map_err(|failure| self.endpoint.as_sign_in_error(failure)),
        }
    }
}

impl Connection for HttpConnection {
    fn send_request(&self, id: u64, request: Outgoing) -> BoxFuture<'_, ConnectorError> {
        Box::pin(async move {
            // A subscription never ends, so nothing waits for it.
            let is_call = request.method != "subscriptions/listen";
            let in_flight = is_call.then(|| self.endpoint.in_flight.clone());
            let Err(failure) = self.send(id, &request).await else { return std::future::pending().await };
            drop(in_flight);
            self.endpoint.disconnect_if_down(&failure);
            failure.into()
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
            let limit = self.endpoint.connect_timeout();
            Ok(tokio::time::timeout(limit, posting).await.map_err(|_| ConnectorError::TimedOut(limit))??)
        })
    }

    fn set_revision(&self, revision: Revision) {
        self.streamable.set_revision(revision);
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
