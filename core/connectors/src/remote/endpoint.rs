//! Sends HTTP requests to one remote server, with its headers, cookies and token.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use reqwest::{
    Client, Method, Request, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, COOKIE, HeaderValue},
    redirect,
};
use switchboard_config::connections::{Remote, Transport};
use switchboard_proto::{json::Object, jsonrpc, v1::Message};
use tokio::sync::Semaphore;
use url::Url;

use super::cookies::Cookies;
use crate::{
    http::{
        Challenge, HttpError, HttpResult, JSON_OR_EVENTS, SESSION_HEADER, address,
        body::{self, Events, ReadSlot},
    },
    oauth::{Grant, Login},
    router::Router,
    state::ConnectorState,
};

/// Node and uvicorn close a connection after 5 idle seconds, and a call sent just then is lost.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const LONG_READS_AT_ONCE: usize = 4;
const MAX_ERROR_BYTES: usize = 1 << 20;
/// Seconds between checks during an outage. After the last, it has lasted too long.
pub(super) const OUTAGE_PAUSES: [u64; 4] = [1, 2, 3, 4];

pub(super) struct Endpoint {
    pub url: Url,
    pub router: Arc<Router>,
    /// Each request holds a clone while it waits for its answer.
    pub in_flight: Arc<()>,
    pub is_disconnected: AtomicBool,
    /// Absent if the connector has an Authorization header of its own.
    pub login: Option<Arc<Login>>,
    remote: Remote,
    identity: String,
    client: Client,
    long_reads: Arc<Semaphore>,
}

impl Endpoint {
    pub(super) async fn new(remote: &Remote, router: Arc<Router>) -> Result<Self, String> {
        let (url, mut headers) = (address::url(remote)?, address::headers(remote)?);
        // Compressing proxies hold events back. An answer that comes compressed anyway is still read.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let cookies = Arc::new(Cookies::new(headers.remove(COOKIE), router.connector.clone()));
        let connect_timeout = router.connector.definition.connect_timeout / 2;
        let client = address::client(&url, move |client| {
            client
                .default_headers(headers)
                .cookie_provider(cookies)
                .redirect(redirect::Policy::custom(follow_unchanged))
                .connect_timeout(connect_timeout)
                // Responses that wait their turn must neither hold much nor block the connection.
                .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
                .http2_initial_connection_window_size(i32::MAX.cast_unsigned())
                .pool_idle_timeout(IDLE_CONNECTION)
        });
        let (client, identity) = (client.await?, address::identity(&url));
        let login = login_of(&router.connector).map(|(login, _)| login);
        login.iter().for_each(|login| login.clear_advice());
        let (in_flight, is_disconnected) = Default::default();
        let (remote, long_reads) = (remote.clone(), Arc::new(Semaphore::new(LONG_READS_AT_ONCE)));
        Ok(Self { url, router, in_flight, is_disconnected, login, remote, identity, client, long_reads })
    }

    /// How long anything but a request's answer may take.
    pub(super) fn connect_timeout(&self) -> Duration {
        self.router.connector.definition.connect_timeout
    }

    /// The events of a response, within the connector's limits.
    pub(super) fn events(&self, response: Response) -> Events {
        Events::new(response, self.router.connector.definition.max_message_bytes, self.read_slot())
    }

    pub(super) fn read_slot(&self) -> ReadSlot {
        ReadSlot::new(self.long_reads.clone())
    }

    pub(super) fn post(&self, url: &Url, message: &Message) -> RequestBuilder {
        self.client
            .post(url.clone())
            .header(ACCEPT, JSON_OR_EVENTS)
            .header(CONTENT_TYPE, "application/json")
            .body(message.to_json())
    }

    pub(super) fn get(&self) -> RequestBuilder {
        self.client.get(self.url.clone()).header(ACCEPT, "text/event-stream")
    }

    pub(super) fn delete(&self) -> RequestBuilder {
        self.client.delete(self.url.clone())
    }

    /// Adds a line to the connector's log.
    pub(super) fn note(&self, what: &str, text: &str) {
        self.router.connector.log.note(what, text.as_bytes());
    }

    /// The response, if its status is success.
    pub(super) async fn send(&self, request: RequestBuilder) -> HttpResult<Response> {
        self.send_or_refresh(request, true).await
    }

    /// As [`Self::send`], but only with `may_refresh` does a 401 lead to a new token.
    pub(super) async fn send_or_refresh(
        &self,
        request: RequestBuilder,
        may_refresh: bool,
    ) -> HttpResult<Response> {
        let request = request.build()?;
        let response = match &self.login {
            Some(login) => self.send_signed(request, login, may_refresh).await?,
            None => self.client.execute(request).await?,
        };
        match response.status() {
            status if status.is_success() => Ok(response),
            // Its body may quote the credential.
            status @ StatusCode::UNAUTHORIZED => Err(HttpError::Status(status, None)),
            status => Err(HttpError::Status(status, error_in(response).await)),
        }
    }

    /// Anything but an event stream counts as a refusal to give one.
    pub(super) async fn open_stream(&self, get: RequestBuilder) -> HttpResult<Response> {
        let response = Some(self.send(get).await?).filter(body::is_stream);
        response.ok_or(HttpError::Status(StatusCode::METHOD_NOT_ALLOWED, None))
    }

    /// A 401 says that nothing ran, so the request may go once more, with a renewed token.
    async fn send_signed(
        &self,
        request: Request,
        login: &Arc<Login>,
        may_refresh: bool,
    ) -> HttpResult<Response> {
        let sign = |mut request: Request, grant: Option<&Arc<Grant>>| {
            if let Some(authorization) = grant.and_then(|grant| grant.authorization()) {
                request.headers_mut().insert(AUTHORIZATION, authorization);
            }
            self.client.execute(request)
        };
        let grant = login.current(&self.identity, &self.remote).await?;
        let (is_post, again) =
            (request.method() == Method::POST, grant.as_ref().and_then(|_| request.try_clone()));
        let is_in_session = request.headers().contains_key(SESSION_HEADER);
        let mut response = sign(request, grant.as_ref()).await?;
        // Some servers give a 401 to every GET or DELETE, or for a session that they have forgotten.
        // Neither must end a sign-in that cannot be renewed.
        if let (StatusCode::UNAUTHORIZED, Some(stale), Some(again)) = (response.status(), &grant, again)
            && may_refresh
            && (is_post && !is_in_session || stale.is_renewable())
        {
            response = sign(again, Some(&login.renew(stale, &self.remote).await?)).await?;
        }
        let status = response.status();
        if is_post && matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let challenge = Challenge::of(&response);
            if status == StatusCode::UNAUTHORIZED && is_in_session {
                return Err(HttpError::Unauthorized(Box::new(challenge)));
            } else if status == StatusCode::UNAUTHORIZED || challenge.lacks_scope {
                return Err(HttpError::Refused(login.record_rejection(
                    challenge,
                    &self.remote,
                    grant.is_some(),
                )));
            }
        } else if grant.is_some() && status.is_success() {
            login.clear_advice();
        }
        Ok(response)
    }

    /// Turns a 401 into advice to sign in, once a new session is known not to help.
    pub(super) fn as_sign_in_error(&self, failure: HttpError) -> HttpError {
        let (HttpError::Unauthorized(challenge), Some(login)) = (&failure, &self.login) else {
            return failure;
        };
        let had_token = login.is_signed_in(&self.remote);
        HttpError::Refused(login.record_rejection(*challenge.clone(), &self.remote, had_token))
    }

    /// If the failure means that the server is down, closes the connection so that the supervisor retries
    /// with backoff. Does nothing while other requests are in flight.
    pub(super) fn disconnect_if_down(&self, failure: &HttpError) {
        if matches!(failure, HttpError::Unreachable(_) | HttpError::SignedOut(_) | HttpError::Down(_))
            && Arc::strong_count(&self.in_flight) == 1
        {
            self.is_disconnected.store(true, Relaxed);
            self.router.close(&failure.text());
        }
    }

    /// Runs `work` for as long as the connection lasts.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let router = self.router.clone();
        tokio::spawn(async move {
            tokio::select! { () = work => {}, _ = router.closed() => {} }
        });
    }
}

/// Many servers redirect `/mcp` to `/mcp/`. Any status but these two may mean that the call has run.
fn follow_unchanged(attempt: redirect::Attempt) -> redirect::Action {
    if matches!(attempt.status().as_u16(), 307 | 308) {
        address::follow_within_origin(attempt)
    } else {
        attempt.stop()
    }
}

async fn error_in(response: Response) -> Option<Bytes> {
    let envelope = Object::parse(&body::whole(response, MAX_ERROR_BYTES, None).await.ok()?).ok()?;
    let error = envelope.get("error").filter(|_| envelope.has("jsonrpc"))?;
    jsonrpc::error_code(error).map(|_| error.clone())
}

/// The sign-in of a connector that could have one.
pub(crate) fn login_of(connector: &ConnectorState) -> Option<(Arc<Login>, &Remote)> {
    match &connector.definition.transport {
        Transport::Remote(remote) if !address::has_authorization(remote) => {
            Some((connector.context.logins.of(&connector.name), remote))
        }
        _ => None,
    }
}
