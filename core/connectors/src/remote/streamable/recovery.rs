//! Finding out that a server has lost its session, and beginning another.
//!
//! The specification says 404, but servers also say 400, 401, 500 or an error inside a 200. So a failure is
//! followed by a probe: if that fails in this session and works in a new one, the session was lost. The
//! probe is `tools/list`, since some servers answer a ping outside any session. A session may hold state,
//! so a short outage does not replace it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{StatusCode, header::HeaderValue};
use switchboard_model::{connector::ConnectorError, mcp::Revision};
use switchboard_proto::{
    json::Object,
    jsonrpc::{self, code},
    v1::Message,
};
use tokio::{
    sync::Mutex as AsyncMutex,
    time::{sleep, timeout},
};

use super::client::{Client, HttpSession, INITIALIZED, Replay};
use crate::{
    http::{HttpError, HttpResult, SESSION_HEADER},
    outgoing::Outgoing,
    peer::CancelGuard,
    remote::{endpoint::OUTAGE_PAUSES, messages::is_about_request},
};

/// How long the probe may take, and how long other requests wait for a new session.
const CHECK_WAIT: Duration = Duration::from_secs(5);
/// How long a passed check is not repeated, since each counts against the provider's rate limit.
const CHECK_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Recovery {
    client: Arc<Client>,
    /// Held during a check.
    last: AsyncMutex<Option<Check>>,
    /// When this session last passed a check, and the cause of that check.
    passed: Mutex<Option<(Instant, Cause)>>,
    /// The session for which a background check is queued.
    queued: Mutex<Option<HttpSession>>,
    /// Held by the one task that checks in the background.
    background: AsyncMutex<()>,
    /// Held while a new session is being tried.
    replacing: AsyncMutex<()>,
}

/// A finished check. Its outcome applies to every request that had failed before it began.
struct Check {
    began: Instant,
    outcome: HttpResult<Verdict>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    /// The specification's 404, which needs no proof.
    SessionNotFound,
    Refusal(StatusCode),
    ConnectorError,
    LongOutage,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Kept,
    Replaced,
    Unsure,
}

/// The outcome of a probe.
#[derive(Clone, Copy, PartialEq)]
enum Probe {
    Works,
    Refused,
    Outage,
    /// The server is slow, or is limiting our rate.
    Busy,
}

/// The session id in a response's headers, and the answer in its body.
type Reply = (Option<HeaderValue>, Result<Bytes, ConnectorError>);

fn is_unknown_method(error: &Bytes) -> bool {
    jsonrpc::error_code(error) == Some(code::METHOD_NOT_FOUND)
}

fn says_session_not_found(failure: &HttpError) -> bool {
    matches!(failure, HttpError::Status(StatusCode::NOT_FOUND, error) if !error.as_ref().is_some_and(is_unknown_method))
}

/// Whether a failure may be about the session or the whole server.
pub(super) fn needs_check(failure: &HttpError) -> bool {
    match failure {
        HttpError::Status(_, Some(error)) if is_about_request(error) => says_session_not_found(failure),
        _ => failure.refusal().is_some() || failure.is_outage(),
    }
}

fn is_transient(failure: &HttpError) -> bool {
    match failure {
        HttpError::Status(status, _) => status.is_server_error() || failure.refusal().is_none(),
        _ => failure.is_outage(),
    }
}

impl Recovery {
    pub(super) fn new(client: Arc<Client>) -> Arc<Self> {
        let (last, passed, queued, background, replacing) = Default::default();
        Arc::new(Self { client, last, passed, queued, background, replacing })
    }

    /// How long until a passed check may be repeated.
    fn pause_left(&self) -> Duration {
        self.passed.lock().map_or(Duration::ZERO, |(at, _)| CHECK_PAUSE.saturating_sub(at.elapsed()))
    }

    fn has_just_passed(&self, cause: Cause) -> bool {
        self.passed.lock().is_some_and(|(at, earlier)| earlier == cause && at.elapsed() < CHECK_PAUSE)
    }

    /// Waits while the session is being replaced, so that no request goes to the lost one.
    pub(super) async fn wait_for_new_session(&self) {
        let _ = timeout(CHECK_WAIT, self.replacing.lock()).await;
    }

    /// Replaces `session` if it is lost, and says whether there is a new one. Concurrent failures share one
    /// check.
    pub(super) async fn recover(
        self: &Arc<Self>,
        session: &HttpSession,
        failure: &HttpError,
    ) -> HttpResult<bool> {
        let cause = match failure.refusal() {
            _ if session.session_id.is_some() && says_session_not_found(failure) => Cause::SessionNotFound,
            status => status.map_or(Cause::ConnectorError, Cause::Refusal),
        };
        if self.has_just_passed(cause) {
            self.check_later(session);
        } else if self.check(session, cause).await? == Verdict::Unsure {
            self.check_later(session);
            // The session may still be the cause, so this 401 must not be reported as a failed sign-in.
            if matches!(failure, HttpError::Unauthorized(_)) {
                return Err(HttpError::Refused(failure.text()));
            }
        }
        Ok(self.client.session() != *session)
    }

    /// Like [`Self::recover`], for a background request: it disconnects instead of returning an error.
    pub(super) async fn is_replaced(self: &Arc<Self>, session: &HttpSession, failure: &HttpError) -> bool {
        if failure.refusal().is_none() {
            return false;
        }
        let recovered = self.recover(session, failure).await;
        recovered.inspect_err(|failure| self.client.endpoint.disconnect_if_down(failure)).unwrap_or(false)
    }

    /// Queues a background check. Failures that come soon after a passed check share the next one.
    pub(super) fn check_later(self: &Arc<Self>, session: &HttpSession) {
        if session.revision.is_none()
            || self.client.session() != *session
            || self.queued.lock().replace(session.clone()).is_some()
        {
            return;
        }
        let this = self.clone();
        self.client.endpoint.spawn(async move {
            let _guard = this.background.lock().await;
            sleep(this.pause_left()).await;
            let Some(session) = this.queued.lock().take() else { return };
            if let Err(failure) = this.check_until_sure(&session).await {
                this.client.endpoint.disconnect_if_down(&failure);
            }
        });
    }

    async fn check_until_sure(&self, session: &HttpSession) -> HttpResult<()> {
        for seconds in OUTAGE_PAUSES {
            if self.check(session, Cause::ConnectorError).await? != Verdict::Unsure {
                return Ok(());
            }
            sleep(Duration::from_secs(seconds)).await;
        }
        self.check(session, Cause::LongOutage).await.map(drop)
    }

    /// Checks a stateless server in the background. It is down if `server/discover` keeps failing too.
    pub(super) fn check_stateless_later(self: &Arc<Self>) {
        let this = self.clone();
        self.client.endpoint.spawn(async move {
            let Ok(_guard) = this.background.try_lock() else { return };
            sleep(this.pause_left()).await;
            let probe = Outgoing::discover(&switchboard_model::mcp::Client::default());
            let post = || this.client.endpoint.send(this.client.stateless_post(0, &probe));
            let mut pauses = OUTAGE_PAUSES.into_iter();
            while let Ok(Err(failure)) = timeout(CHECK_WAIT, post()).await
                && (failure.refusal().is_some() || failure.is_outage())
            {
                match pauses.next().filter(|_| is_transient(&failure)) {
                    Some(seconds) => sleep(Duration::from_secs(seconds)).await,
                    None => return this.client.endpoint.disconnect_if_down(&HttpError::Down(failure.text())),
                }
            }
            *this.passed.lock() = Some((Instant::now(), Cause::ConnectorError));
        });
    }

    async fn check(&self, session: &HttpSession, cause: Cause) -> HttpResult<Verdict> {
        // Without a finished handshake there is nothing to lose.
        if session.revision.is_none() {
            return Ok(Verdict::Kept);
        }
        let failed_at = Instant::now();
        let mut last = self.last.lock().await;
        if self.client.session() != *session {
            return Ok(Verdict::Replaced);
        }
        let needs_fresh_check = matches!(cause, Cause::SessionNotFound | Cause::LongOutage);
        if let Some(last) = &*last
            && last.began >= failed_at
            && (last.outcome.is_err() || !needs_fresh_check)
        {
            return last.outcome.clone();
        }
        let began = Instant::now();
        let outcome = self.replace_if_lost(session, cause).await;
        *self.passed.lock() = matches!(outcome, Ok(Verdict::Kept)).then(|| (Instant::now(), cause));
        last.insert(Check { began, outcome }).outcome.clone()
    }

    async fn replace_if_lost(&self, old: &HttpSession, cause: Cause) -> HttpResult<Verdict> {
        let (is_certain, is_overdue) = (cause == Cause::SessionNotFound, cause == Cause::LongOutage);
        if !is_certain {
            match self.probe(old).await {
                Probe::Works | Probe::Busy => return Ok(Verdict::Kept),
                Probe::Outage if !is_overdue => return Ok(Verdict::Unsure),
                Probe::Outage | Probe::Refused => {}
            }
        }
        let _replacing = self.replacing.lock().await;
        let handshake = timeout(self.client.endpoint.connect_timeout(), self.reinitialize(old)).await;
        let handshake = handshake.unwrap_or_else(|_| Err(HttpError::Interrupted("it did not answer".into())));
        if !is_certain && !is_overdue && handshake.as_ref().is_err_and(is_transient) {
            return Ok(Verdict::Unsure);
        }
        let new = handshake.map_err(|failure| match self.client.endpoint.as_sign_in_error(failure) {
            signed_out @ HttpError::SignedOut(_) => signed_out,
            other => HttpError::Down(format!("it refuses its session and a new one: {}", other.text())),
        })?;
        let verdict = if is_certain { Verdict::Replaced } else { self.compare(old, &new, is_overdue).await };
        if verdict == Verdict::Replaced {
            self.client.session.send_replace(new);
            self.client.mark_all_stale();
            self.client.endpoint.note("began a new session", "the server forgot the last one");
        } else if new.session_id.is_some() && new.session_id != old.session_id {
            self.client.end_session(&new).await;
        }
        Ok(verdict)
    }

    /// The old session is tried again, since the server may have recovered in the meantime.
    async fn compare(&self, old: &HttpSession, new: &HttpSession, is_overdue: bool) -> Verdict {
        match self.probe(new).await {
            // The session is not the cause.
            Probe::Refused => Verdict::Kept,
            Probe::Outage => Verdict::Unsure,
            _ if new.session_id == old.session_id => Verdict::Replaced,
            Probe::Works | Probe::Busy => match self.probe(old).await {
                Probe::Works => Verdict::Kept,
                Probe::Refused => Verdict::Replaced,
                Probe::Outage if is_overdue => Verdict::Replaced,
                Probe::Outage | Probe::Busy => Verdict::Unsure,
            },
        }
    }

    async fn probe(&self, session: &HttpSession) -> Probe {
        match timeout(CHECK_WAIT, self.request(session, "tools/list", Bytes::from_static(b"{}"))).await {
            Ok(Ok((_, Err(ConnectorError::Rejected(error))))) if !is_unknown_method(&error) => Probe::Refused,
            Ok(Ok(_)) => Probe::Works,
            Ok(Err(HttpError::Status(StatusCode::NOT_FOUND, Some(error)))) if is_unknown_method(&error) => {
                Probe::Works
            }
            Ok(Err(failure)) if failure.is_outage() => Probe::Outage,
            Ok(Err(failure)) if failure.refusal().is_some() => Probe::Refused,
            Ok(Err(HttpError::InvalidResponse)) => Probe::Refused,
            Ok(Err(_)) | Err(_) => Probe::Busy,
        }
    }

    async fn reinitialize(&self, old: &HttpSession) -> HttpResult<HttpSession> {
        let Replay { initialize_params, requests } = self.client.replay.lock().clone();
        let params = initialize_params.unwrap_or_default();
        let (session_id, outcome) = self.request(&HttpSession::default(), "initialize", params).await?;
        let result =
            outcome.map_err(|_| HttpError::Refused("it answered the handshake with an error".into()))?;
        let version = Object::parse(&result).ok().and_then(|result| result.string("protocolVersion"));
        let revision = version.as_deref().and_then(Revision::parse);
        if revision != old.revision {
            return Err(HttpError::Refused("it no longer speaks the same revision".into()));
        }
        let session = HttpSession { session_id, revision, renewals: old.renewals + 1 };
        self.client.send(&session, &Message::notification(INITIALIZED, Bytes::new())).await?;
        for (params, method) in requests {
            // A refused subscription does not spoil the session.
            let _ = self.request(&session, &method, params).await?;
        }
        Ok(session)
    }

    /// Sends a request of our own in `session`, without recovery.
    async fn request(&self, session: &HttpSession, method: &str, params: Bytes) -> HttpResult<Reply> {
        let router = &self.client.endpoint.router;
        let stopped = || HttpError::Refused("it was stopped".into());
        let (id, outcome) = router.register(None, None).map_err(|_| stopped())?;
        let _guard = CancelGuard { router, id, queue: None, notifies_server: false };
        let post = self.client.post(session, &Message::request(id.to_string(), method, params));
        // Within the session, the request that failed has already tried a new token.
        let response = self.client.endpoint.send_or_refresh(post, session.session_id.is_none()).await?;
        let session_id = response.headers().get(SESSION_HEADER).cloned();
        self.client.read_answer(response, id, None).await?;
        Ok((session_id, outcome.await.map_err(|_| stopped())?))
    }
}
