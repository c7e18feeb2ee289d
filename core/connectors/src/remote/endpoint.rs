//! One HTTP request to a remote server, and what its failure says about whether it ran.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use reqwest::{
    Client, Method, Request, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, COOKIE, HeaderValue},
    redirect,
};
use switchboard_config::connections::Remote;
use switchboard_model::{connector::ConnectorError, web};
use switchboard_proto::{json::Object, jsonrpc, v1::Message};
use url::Url;

use super::{
    address, body,
    cookies::Cookies,
    oauth::{Challenge, Grant, Login},
};
use crate::inbox::Inbox;

/// Node and uvicorn close a connection after 5 idle seconds, and a call sent just then is lost.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const MAX_ERROR_BYTES: usize = 1 << 20;
/// Seconds between checks during an outage. After the last, it has lasted too long.
pub(super) const OUTAGE_PAUSES: [u64; 4] = [1, 2, 3, 4];
pub(super) const SESSION: &str = "mcp-session-id";
pub(super) const JSON_OR_EVENTS: &str = "application/json, text/event-stream";

/// Why a request has no answer. No text holds the URL, a header or a body: any may be a secret.
#[derive(Clone, Debug)]
pub(crate) enum Trouble {
    /// No connection could be made.
    Unreachable(String),
    /// It was not sent, and nothing will be before `sb login`.
    SignedOut(String),
    /// It was turned away unread, and so was a new handshake.
    Down(String),
    /// A 401 within a session, which may be about the session and not about the sign-in.
    Unauthorized(Box<Challenge>),
    /// It was not sent, or was turned away unread.
    Refused(String),
    /// A status that is not success, and the JSON-RPC error object that came with it.
    Status(StatusCode, Option<Bytes>),
    /// It was sent, and the answer did not come whole.
    Broken(String),
    /// It was sent, and what came back is not JSON-RPC.
    Garbled,
}

impl Trouble {
    /// Whether the server is out of reach, perhaps only for a moment.
    pub(super) fn is_outage(&self) -> bool {
        match self {
            Self::Status(status, _) => matches!(status.as_u16(), 502..=504),
            other => matches!(other, Self::Unreachable(_) | Self::Broken(_)),
        }
    }

    /// The status, unless it only asks for patience.
    pub(super) fn refusal(&self) -> Option<StatusCode> {
        match self {
            Self::Status(StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS, _) => None,
            Self::Status(status, _) if !self.is_outage() => Some(*status),
            Self::Unauthorized(_) => Some(StatusCode::UNAUTHORIZED),
            _ => None,
        }
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self::Unreachable(why)
            | Self::SignedOut(why)
            | Self::Down(why)
            | Self::Refused(why)
            | Self::Broken(why) => why.clone(),
            Self::Garbled => "its answer is not valid JSON-RPC".into(),
            Self::Unauthorized(_) => "it answered HTTP 401".into(),
            Self::Status(status, _) if status.is_redirection() => {
                format!("it redirects elsewhere (HTTP {status}); put its final address in `url`")
            }
            Self::Status(StatusCode::UNAUTHORIZED, _) => {
                "it refused its credentials (HTTP 401). Check its `headers`".into()
            }
            Self::Status(status, _) => format!("it answered HTTP {status}"),
        }
    }
}

impl From<Trouble> for ConnectorError {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Status(_, Some(error)) => Self::Rejected(error),
            Trouble::Status(status, None) if status.is_client_error() => Self::NotSent(trouble.text()),
            Trouble::Unreachable(_)
            | Trouble::SignedOut(_)
            | Trouble::Down(_)
            | Trouble::Unauthorized(_)
            | Trouble::Refused(_) => Self::NotSent(trouble.text()),
            Trouble::Status(..) | Trouble::Broken(_) | Trouble::Garbled => Self::Lost(trouble.text()),
        }
    }
}

impl From<reqwest::Error> for Trouble {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() {
            Self::Unreachable(format!("it cannot be reached: {}", web::describe(error)))
        } else if error.is_builder() {
            Self::Refused(format!("the request cannot be put in HTTP: {}", web::describe(error)))
        } else {
            Self::Broken(format!("the connection broke: {}", web::describe(error)))
        }
    }
}

pub(super) struct Endpoint {
    pub url: Url,
    pub inbox: Arc<Inbox>,
    /// How many are waiting for their answers.
    pub requests: AtomicUsize,
    pub has_given_up: AtomicBool,
    /// Absent if the connector has an Authorization header of its own.
    pub login: Option<Arc<Login>>,
    remote: Remote,
    identity: String,
    client: Client,
}

impl Endpoint {
    pub(super) async fn new(remote: &Remote, inbox: Arc<Inbox>) -> Result<Self, String> {
        let (url, mut headers) = (address::url(remote)?, address::headers(remote)?);
        // Compressing proxies hold events back. An answer that comes compressed anyway is still read.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let cookies = Arc::new(Cookies::new(headers.remove(COOKIE), inbox.setup.clone()));
        let patience = inbox.setup.definition.connect_timeout / 2;
        let client = address::client(&url, move |client| {
            client
                .default_headers(headers)
                .cookie_provider(cookies)
                .redirect(redirect::Policy::custom(follow_unchanged))
                .connect_timeout(patience)
                // Responses that wait their turn must neither hold much nor block the connection.
                .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
                .http2_initial_connection_window_size(i32::MAX.cast_unsigned())
                .pool_idle_timeout(IDLE_CONNECTION)
        });
        let (client, identity) = (client.await?, address::identity(&url));
        let login = super::login_of(&inbox.setup).map(|(login, _)| login);
        login.iter().for_each(|login| login.withdraw_advice());
        Ok(Self {
            url,
            inbox,
            requests: AtomicUsize::new(0),
            has_given_up: AtomicBool::new(false),
            login,
            remote: remote.clone(),
            identity,
            client,
        })
    }

    /// How long anything but a request's answer may take.
    pub(super) fn patience(&self) -> Duration {
        self.inbox.setup.definition.connect_timeout
    }

    pub(super) fn max_message_bytes(&self) -> usize {
        self.inbox.setup.definition.max_message_bytes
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
        self.client.request(Method::DELETE, self.url.clone())
    }

    /// The response, if its status is success.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, Trouble> {
        self.send_or_refresh(request, true).await
    }

    /// As [`Self::send`], but only with `may_refresh` does a 401 lead to a new token.
    pub(super) async fn send_or_refresh(
        &self,
        request: RequestBuilder,
        may_refresh: bool,
    ) -> Result<Response, Trouble> {
        let request = request.build()?;
        let response = match &self.login {
            Some(login) => self.send_signed(request, login, may_refresh).await?,
            None => self.client.execute(request).await?,
        };
        match response.status() {
            status if status.is_success() => Ok(response),
            // Its body may quote the credential.
            status @ StatusCode::UNAUTHORIZED => Err(Trouble::Status(status, None)),
            status => Err(Trouble::Status(status, error_in(response).await)),
        }
    }

    /// Anything but an event stream counts as a refusal to give one.
    pub(super) async fn open_stream(&self, get: RequestBuilder) -> Result<Response, Trouble> {
        let response = Some(self.send(get).await?).filter(body::is_stream);
        response.ok_or(Trouble::Status(StatusCode::METHOD_NOT_ALLOWED, None))
    }

    /// A 401 says that nothing ran, so the request may go once more, with a renewed token.
    async fn send_signed(
        &self,
        request: Request,
        login: &Arc<Login>,
        may_refresh: bool,
    ) -> Result<Response, Trouble> {
        let sign = |mut request: Request, grant: Option<&Arc<Grant>>| {
            if let Some(authorization) = grant.and_then(|grant| grant.authorization()) {
                request.headers_mut().insert(AUTHORIZATION, authorization);
            }
            self.client.execute(request)
        };
        let grant = login.current(&self.identity, &self.remote).await?;
        let (is_post, again) =
            (request.method() == Method::POST, grant.as_ref().and_then(|_| request.try_clone()));
        let is_in_session = request.headers().contains_key(SESSION);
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
                return Err(Trouble::Unauthorized(Box::new(challenge)));
            } else if status == StatusCode::UNAUTHORIZED || challenge.lacks_scope {
                return Err(Trouble::Refused(login.turned_away(challenge, &self.remote, grant.is_some())));
            }
        } else if grant.is_some() && status.is_success() {
            login.withdraw_advice();
        }
        Ok(response)
    }

    /// For when a new session has been ruled out as the cure for a 401.
    pub(super) fn blame_sign_in(&self, trouble: Trouble) -> Trouble {
        match (trouble, &self.login) {
            (Trouble::Unauthorized(challenge), Some(login)) => Trouble::Refused(login.turned_away(
                *challenge,
                &self.remote,
                login.is_signed_in(&self.remote),
            )),
            (trouble, _) => trouble,
        }
    }

    /// Hands the connector back to its supervisor, which shows it as down and tries again.
    /// Calls that still have their connections are left to finish.
    pub(super) fn give_up_if_hopeless(&self, trouble: &Trouble) {
        if matches!(trouble, Trouble::Unreachable(_) | Trouble::SignedOut(_) | Trouble::Down(_))
            && self.requests.load(Relaxed) == 0
        {
            self.has_given_up.store(true, Relaxed);
            self.inbox.close(&trouble.text());
        }
    }

    /// Runs `work` for as long as the connection lasts.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            tokio::select! { () = work => {}, _ = inbox.closed() => {} }
        });
    }
}

/// Many servers redirect `/mcp` to `/mcp/`. Any status but these two may mean that the call has run.
fn follow_unchanged(attempt: redirect::Attempt) -> redirect::Action {
    match attempt.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
            address::follow_within_origin(attempt)
        }
        _ => attempt.stop(),
    }
}

async fn error_in(response: Response) -> Option<Bytes> {
    let envelope = Object::parse(&body::whole(response, MAX_ERROR_BYTES).await.ok()?).ok()?;
    let error = envelope.get("error").filter(|_| envelope.has("jsonrpc"))?;
    jsonrpc::error_code(error).map(|_| error.clone())
}
