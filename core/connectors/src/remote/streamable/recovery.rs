//! Finding out that a server has lost its session, and beginning another.
//!
//! The specification says 404, but servers also say 400, 401, 500 or an error inside a 200. So after
//! a failure a harmless request is tried: if it fails in this session and works in a new one, the
//! session was lost. It is `tools/list`, since some servers answer a ping outside any session.
//! A session may hold state, so an outage costs it only by lasting.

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

use super::client::{Client, INITIALIZED, Link, Told};
use crate::{
    http::{SESSION_HEADER, error::Trouble},
    outgoing::Outgoing,
    peer::Waiting,
    remote::{endpoint::OUTAGE_PAUSES, messages::is_about_request},
};

/// How long the harmless request may take, and how long other requests wait for a new session.
const CHECK_WAIT: Duration = Duration::from_secs(5);
/// How long a passed check is not repeated, since each counts against the provider's rate limit.
const CHECK_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Recovery {
    client: Arc<Client>,
    /// Held during a check.
    last: AsyncMutex<Option<Check>>,
    /// When this session last passed one, and what had led to it.
    passed: Mutex<Option<(Instant, Cause)>>,
    /// The session whose check in the background has yet to begin.
    queued: Mutex<Option<Link>>,
    /// Held by the one task that checks in the background.
    background: AsyncMutex<()>,
    /// Held while a new session is being tried.
    replacing: AsyncMutex<()>,
}

/// Its outcome holds for every request that had failed before it began.
struct Check {
    began: Instant,
    outcome: Result<Finding, Trouble>,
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
enum Finding {
    Kept,
    Replaced,
    Unsure,
}

/// What became of the harmless request.
#[derive(Clone, Copy, PartialEq)]
enum Probe {
    Works,
    Refused,
    Outage,
    /// The server is slow, or asks for patience.
    Busy,
}

/// The session id in a response's headers, and the answer in its body.
type Answered = (Option<HeaderValue>, Result<Bytes, ConnectorError>);

fn is_unknown_method(error: &Bytes) -> bool {
    jsonrpc::error_code(error) == Some(code::METHOD_NOT_FOUND)
}

fn says_session_not_found(trouble: &Trouble) -> bool {
    matches!(trouble, Trouble::Status(StatusCode::NOT_FOUND, error) if !error.as_ref().is_some_and(is_unknown_method))
}

/// Whether a failure may be about the session or the whole server.
pub(super) fn calls_for_check(trouble: &Trouble) -> bool {
    match trouble {
        Trouble::Status(_, Some(error)) if is_about_request(error) => says_session_not_found(trouble),
        _ => trouble.refusal().is_some() || trouble.is_outage(),
    }
}

fn may_pass(trouble: &Trouble) -> bool {
    match trouble {
        Trouble::Status(status, _) => status.is_server_error() || trouble.refusal().is_none(),
        _ => trouble.is_outage(),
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

    /// Keeps a request out of a session that has refused the harmless request.
    pub(super) async fn wait_for_new_session(&self) {
        let _ = timeout(CHECK_WAIT, self.replacing.lock()).await;
    }

    /// Replaces the session of `link` if it is lost, once for all the requests that it refused.
    /// Says whether there is a new one.
    pub(super) async fn recover(self: &Arc<Self>, link: &Link, trouble: &Trouble) -> Result<bool, Trouble> {
        let cause = match trouble.refusal() {
            _ if link.session.is_some() && says_session_not_found(trouble) => Cause::SessionNotFound,
            status => status.map_or(Cause::ConnectorError, Cause::Refusal),
        };
        if self.has_just_passed(cause) {
            self.check_later(link);
        } else if self.check(link, cause).await? == Finding::Unsure {
            self.check_later(link);
            // The session has not been ruled out, so the sign-in must not get the blame.
            if matches!(trouble, Trouble::Unauthorized(_)) {
                return Err(Trouble::Refused(trouble.text()));
            }
        }
        Ok(self.client.link() != *link)
    }

    /// As [`Self::recover`], where no caller would pass a failure on.
    pub(super) async fn is_replaced(self: &Arc<Self>, link: &Link, trouble: &Trouble) -> bool {
        if trouble.refusal().is_none() {
            return false;
        }
        let recovered = self.recover(link, trouble).await;
        recovered.inspect_err(|trouble| self.client.endpoint.give_up_if_hopeless(trouble)).unwrap_or(false)
    }

    /// Failures that come soon after a passed check share the next one.
    pub(super) fn check_later(self: &Arc<Self>, link: &Link) {
        if link.revision.is_none()
            || self.client.link() != *link
            || self.queued.lock().replace(link.clone()).is_some()
        {
            return;
        }
        let this = self.clone();
        self.client.endpoint.spawn(async move {
            let _alone = this.background.lock().await;
            sleep(this.pause_left()).await;
            let Some(link) = this.queued.lock().take() else { return };
            if let Err(trouble) = this.check_until_sure(&link).await {
                this.client.endpoint.give_up_if_hopeless(&trouble);
            }
        });
    }

    async fn check_until_sure(&self, link: &Link) -> Result<(), Trouble> {
        for seconds in OUTAGE_PAUSES {
            if self.check(link, Cause::ConnectorError).await? != Finding::Unsure {
                return Ok(());
            }
            sleep(Duration::from_secs(seconds)).await;
        }
        self.check(link, Cause::LongOutage).await.map(drop)
    }

    /// A server without sessions is down if it also refuses the request that it was found by.
    pub(super) fn check_stateless_later(self: &Arc<Self>) {
        let this = self.clone();
        self.client.endpoint.spawn(async move {
            let Ok(_alone) = this.background.try_lock() else { return };
            sleep(this.pause_left()).await;
            let post = || this.client.endpoint.send(this.client.stateless_post(0, &Outgoing::discover()));
            let mut pauses = OUTAGE_PAUSES.into_iter();
            while let Ok(Err(trouble)) = timeout(CHECK_WAIT, post()).await
                && (trouble.refusal().is_some() || trouble.is_outage())
            {
                match pauses.next().filter(|_| may_pass(&trouble)) {
                    Some(seconds) => sleep(Duration::from_secs(seconds)).await,
                    None => return this.client.endpoint.give_up_if_hopeless(&Trouble::Down(trouble.text())),
                }
            }
            *this.passed.lock() = Some((Instant::now(), Cause::ConnectorError));
        });
    }

    async fn check(&self, link: &Link, cause: Cause) -> Result<Finding, Trouble> {
        // Without a finished handshake there is nothing to lose.
        if link.revision.is_none() {
            return Ok(Finding::Kept);
        }
        let failed_at = Instant::now();
        let mut last = self.last.lock().await;
        if self.client.link() != *link {
            return Ok(Finding::Replaced);
        }
        let is_news = matches!(cause, Cause::SessionNotFound | Cause::LongOutage);
        if let Some(last) = &*last
            && last.began >= failed_at
            && (last.outcome.is_err() || !is_news)
        {
            return last.outcome.clone();
        }
        let began = Instant::now();
        let outcome = self.replace_if_lost(link, cause).await;
        *self.passed.lock() = matches!(outcome, Ok(Finding::Kept)).then(|| (Instant::now(), cause));
        last.insert(Check { began, outcome }).outcome.clone()
    }

    async fn replace_if_lost(&self, old: &Link, cause: Cause) -> Result<Finding, Trouble> {
        let (is_certain, is_overdue) = (cause == Cause::SessionNotFound, cause == Cause::LongOutage);
        if !is_certain {
            match self.probe(old).await {
                Probe::Works | Probe::Busy => return Ok(Finding::Kept),
                Probe::Outage if !is_overdue => return Ok(Finding::Unsure),
                Probe::Outage | Probe::Refused => {}
            }
        }
        let _replacing = self.replacing.lock().await;
        let handshake = timeout(self.client.endpoint.patience(), self.shake_hands_again(old)).await;
        let new = match handshake.unwrap_or_else(|_| Err(Trouble::Broken("it did not answer".into()))) {
            Ok(new) => new,
            Err(trouble) if !is_certain && !is_overdue && may_pass(&trouble) => return Ok(Finding::Unsure),
            Err(trouble) => {
                return Err(match self.client.endpoint.blame_sign_in(trouble) {
                    signed_out @ Trouble::SignedOut(_) => signed_out,
                    other => Trouble::Down(format!("it refuses its session and a new one: {}", other.text())),
                });
            }
        };
        let finding = if is_certain { Finding::Replaced } else { self.compare(old, &new, is_overdue).await };
        if finding == Finding::Replaced {
            self.client.link.send_replace(new);
            self.client.mark_all_stale();
            self.client
                .endpoint
                .inbox
                .setup
                .log
                .note("began a new session", b"the server forgot the last one");
        } else if new.session.is_some() && new.session != old.session {
            self.client.end_session(&new).await;
        }
        Ok(finding)
    }

    /// The old session is tried again, since the server may have recovered in the meantime.
    async fn compare(&self, old: &Link, new: &Link, is_overdue: bool) -> Finding {
        match self.probe(new).await {
            // The session is not the cause.
            Probe::Refused => Finding::Kept,
            Probe::Outage => Finding::Unsure,
            _ if new.session == old.session => Finding::Replaced,
            Probe::Works | Probe::Busy => match self.probe(old).await {
                Probe::Works => Finding::Kept,
                Probe::Refused => Finding::Replaced,
                Probe::Outage if is_overdue => Finding::Replaced,
                Probe::Outage | Probe::Busy => Finding::Unsure,
            },
        }
    }

    async fn probe(&self, link: &Link) -> Probe {
        match timeout(CHECK_WAIT, self.ask(link, "tools/list", Bytes::from_static(b"{}"))).await {
            Ok(Ok((_, Err(ConnectorError::Rejected(error)))))
            | Ok(Err(Trouble::Status(StatusCode::NOT_FOUND, Some(error)))) => {
                if is_unknown_method(&error) {
                    Probe::Works
                } else {
                    Probe::Refused
                }
            }
            Ok(Ok(_)) => Probe::Works,
            Ok(Err(trouble)) if trouble.is_outage() => Probe::Outage,
            Ok(Err(trouble)) if trouble.refusal().is_some() => Probe::Refused,
            Ok(Err(Trouble::Garbled)) => Probe::Refused,
            Ok(Err(_)) | Err(_) => Probe::Busy,
        }
    }

    async fn shake_hands_again(&self, old: &Link) -> Result<Link, Trouble> {
        let Told { hello, standing } = self.client.told.lock().clone();
        let (session, outcome) = self.ask(&Link::default(), "initialize", hello.unwrap_or_default()).await?;
        let result =
            outcome.map_err(|_| Trouble::Refused("it answered the handshake with an error".into()))?;
        let version = Object::parse(&result).ok().and_then(|result| result.string("protocolVersion"));
        let revision = version.as_deref().and_then(Revision::parse);
        if revision != old.revision {
            return Err(Trouble::Refused("it no longer speaks the same revision".into()));
        }
        let link = Link { session, revision, renewals: old.renewals + 1 };
        self.client.send(&link, &Message::notification(INITIALIZED, Bytes::new())).await?;
        for (params, method) in standing {
            self.ask(&link, &method, params).await?;
        }
        Ok(link)
    }

    /// A request of the wire's own.
    async fn ask(&self, link: &Link, method: &str, params: Bytes) -> Result<Answered, Trouble> {
        let inbox = &self.client.endpoint.inbox;
        let (id, outcome) =
            inbox.expect(None, None).map_err(|_| Trouble::Refused("it was stopped".into()))?;
        let _waiting = Waiting { inbox, id, tells: false };
        let post = self
            .client
            .endpoint
            .post(&self.client.endpoint.url, &Message::request(id.to_string(), method, params));
        // Within the session, the request that failed has already tried a new token.
        let response = self.client.endpoint.send_or_refresh(link.mark(post), link.session.is_none()).await?;
        let session = response.headers().get(SESSION_HEADER).cloned();
        self.client.read_answer(response, id, None).await?;
        let outcome = outcome.await.map_err(|_| Trouble::Refused("it was stopped".into()))?;
        Ok((session, outcome))
    }
}
