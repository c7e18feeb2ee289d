//! Streamable HTTP. Before 2026-07-28 it has a handshake, perhaps a session, a stream for what
//! belongs to no request, and streams that can be resumed. Since then a request stands alone.

mod recovery;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response, header::HeaderValue};
use switchboard_model::{catalog::List, mcp::Revision};
use switchboard_proto::v1::Message;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    body::{self, Delivered, Events},
    endpoint::{Endpoint, SESSION, Trouble},
};
use crate::{restart::Backoff, upstream::Outgoing};

pub(super) const VERSION: &str = "mcp-protocol-version";
const INITIALIZED: &str = "notifications/initialized";
/// The pause before a stream is opened again, unless the server names one within these bounds.
const RETRY: Duration = Duration::from_secs(1);
const RETRY_BOUNDS_MS: (u64, u64) = (50, 60_000);
const RESUME_ATTEMPTS: usize = 4;
/// Some servers send the stream's headers only with its first event.
const LISTEN_WAIT: Duration = Duration::from_secs(1);
const GOODBYE_WAIT: Duration = Duration::from_secs(1);

/// What a handshake leaves, to be repeated on each request.
#[derive(Clone, Default, PartialEq)]
struct Link {
    session: Option<HeaderValue>,
    revision: Option<Revision>,
    /// How many sessions came before, since a server may give the same id again.
    renewals: u64,
}

impl Link {
    fn mark(&self, mut request: RequestBuilder) -> RequestBuilder {
        if let Some(session) = &self.session {
            request = request.header(SESSION, session);
        }
        match self.revision {
            Some(revision) => request.header(VERSION, revision.name()),
            None => request,
        }
    }
}

/// How far a stream has been read.
#[derive(Default)]
struct Place {
    last_event: Option<HeaderValue>,
    retry: Option<Duration>,
}

/// What a new session must be told, to be as the forgotten one was.
#[derive(Clone, Default)]
struct Told {
    hello: Option<Bytes>,
    /// The params of each standing request, with its method.
    standing: BTreeMap<Bytes, String>,
}

pub(super) struct Streamable {
    endpoint: Arc<Endpoint>,
    link: watch::Sender<Link>,
    told: Mutex<Told>,
    checks: recovery::Checks,
    tried_listening: Notify,
}

impl Streamable {
    pub(super) fn new(endpoint: Arc<Endpoint>) -> Arc<Self> {
        let (link, told, checks, tried_listening) = Default::default();
        Arc::new(Self { endpoint, link, told, checks, tried_listening })
    }

    pub(super) fn agreed_on(&self, revision: Revision) {
        self.link.send_modify(|link| link.revision = Some(revision));
    }

    fn link(&self) -> Link {
        self.link.borrow().clone()
    }

    /// Sends a request, and reads its response as far as the answer.
    pub(super) async fn request(self: &Arc<Self>, id: u64, request: &Outgoing) -> Result<(), Trouble> {
        let message = Message::request(id.to_string(), &request.method, request.params.clone());
        if request.revision.is_some_and(|revision| revision.is_stateless()) {
            let post = self.stateless_post(&message, request);
            let response = self.endpoint.send(post).await.inspect_err(|trouble| {
                if recovery::calls_for_check(trouble) && request.method != "server/discover" {
                    self.check_stateless_later();
                }
            });
            return self.read_answer(response?, id, None).await.map(drop);
        }
        self.wait_for_new_session().await;
        let mut link = self.link();
        let mut outcome = self.send(&link, &message).await;
        if let Err(trouble) = &outcome
            && recovery::calls_for_check(trouble)
        {
            if !trouble.refusal().is_some_and(|status| status.is_client_error()) {
                // The request may have run, so only later ones can gain from a new session.
                self.check_later(&link);
            } else if self.recover(&link, trouble).await? {
                link = self.link();
                outcome = self.send(&link, &message).await;
            }
        }
        let response = outcome?;
        let params = request.params.clone();
        match request.method.as_str() {
            "initialize" => {
                link.session = response.headers().get(SESSION).cloned();
                self.link.send_replace(link.clone());
                self.told.lock().hello = Some(params);
            }
            "logging/setLevel" | "resources/subscribe" => {
                self.told.lock().standing.insert(params, request.method.clone());
            }
            "resources/unsubscribe" => drop(self.told.lock().standing.remove(&params)),
            _ => {}
        }
        let answer = self.read_answer(response, id, Some(&link)).await;
        if !matches!(answer, Ok(Delivered::Answer)) {
            self.check_later(&link);
        }
        answer.map(drop)
    }

    fn stateless_post(&self, message: &Message, request: &Outgoing) -> RequestBuilder {
        let link = Link { revision: request.revision, ..Link::default() };
        let post = link.mark(self.endpoint.post(&self.endpoint.url, message));
        let routing_headers = request.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(VERSION));
        routing_headers.fold(post, |post, (name, value)| post.header(name, value))
    }

    /// Sends a notification or an answer.
    pub(super) async fn post(self: &Arc<Self>, message: &Message) -> Result<(), Trouble> {
        // A stateless server takes neither: closing a request's response has cancelled it.
        if self.told.lock().hello.is_none() {
            return Ok(());
        }
        let sent = self.send(&self.link(), message).await;
        if message.method != INITIALIZED {
            return sent.map(drop);
        }
        sent.map_err(|trouble| self.endpoint.blame_sign_in(trouble))?;
        // Whatever the server said before its stream was open would be lost.
        let tried = self.tried_listening.notified();
        self.endpoint.spawn(self.clone().keep_listening());
        let _ = timeout(LISTEN_WAIT, tried).await;
        Ok(())
    }

    pub(super) async fn end_session(&self) {
        let link = self.link();
        // A server that was given up on may yet be well, with work going on in the session.
        if link.session.is_some() && !self.endpoint.has_given_up.load(Relaxed) {
            let _ = timeout(GOODBYE_WAIT, self.endpoint.send(link.mark(self.endpoint.delete()))).await;
        }
    }

    async fn send(&self, link: &Link, message: &Message) -> Result<Response, Trouble> {
        self.endpoint.send(link.mark(self.endpoint.post(&self.endpoint.url, message))).await
    }

    /// With a link, a stream that ends early is resumed. The request is never sent again.
    async fn read_answer(
        &self,
        mut response: Response,
        id: u64,
        link: Option<&Link>,
    ) -> Result<Delivered, Trouble> {
        if !body::is_stream(&response) {
            let turn = body::Turn::new(&self.endpoint.inbox);
            let json = body::whole_in_turn(response, self.endpoint.max_message_bytes(), Some(&turn)).await?;
            return match body::deliver(&self.endpoint.inbox, json, Some(id)).await {
                answer @ (Delivered::Answer | Delivered::Error) => Ok(answer),
                _ => Err(Trouble::Garbled),
            };
        }
        let mut place = Place::default();
        loop {
            match self.read_stream(response, Some(id), &mut place).await? {
                answer @ (Delivered::Answer | Delivered::Error) => return Ok(answer),
                Delivered::Garbage => return Err(Trouble::Garbled),
                Delivered::Other => {}
            }
            let resumed = match link.filter(|_| place.last_event.is_some()) {
                Some(link) => self.resume(link, &place).await,
                None => None,
            };
            response =
                resumed.ok_or_else(|| Trouble::Broken("its response ended before the answer".into()))?;
        }
    }

    async fn resume(&self, link: &Link, place: &Place) -> Option<Response> {
        for _ in 0..RESUME_ATTEMPTS {
            sleep(place.retry.unwrap_or(RETRY)).await;
            match self.open_stream(link, place).await {
                Ok(response) => return Some(response),
                // 409: it has not yet noticed that the last stream broke.
                Err(Trouble::Status(status, _)) if status.is_client_error() && status != 409 => break,
                Err(_) => {}
            }
        }
        None
    }

    async fn open_stream(&self, link: &Link, place: &Place) -> Result<Response, Trouble> {
        let mut get = link.mark(self.endpoint.get());
        if let Some(last_event) = &place.last_event {
            get = get.header("last-event-id", last_event);
        }
        self.endpoint.open_stream(get).await
    }

    /// Reads as far as the answer to `during`, or else to the end.
    async fn read_stream(
        &self,
        response: Response,
        during: Option<u64>,
        place: &mut Place,
    ) -> Result<Delivered, Trouble> {
        let mut events = Events::new(response, self.endpoint.max_message_bytes(), &self.endpoint.inbox);
        let mut outcome = Delivered::Other;
        while let Some(event) = events.next().await? {
            if let Some(id) = &event.id {
                place.last_event = HeaderValue::from_str(id).ok().filter(|id| !id.is_empty());
            }
            if let Some(retry) = event.retry {
                place.retry = Some(Duration::from_millis(retry.clamp(RETRY_BOUNDS_MS.0, RETRY_BOUNDS_MS.1)));
            }
            let Some(json) = body::message_in(event) else { continue };
            match body::deliver(&self.endpoint.inbox, json, during).await {
                answer @ (Delivered::Answer | Delivered::Error) => {
                    events.finish();
                    return Ok(answer);
                }
                Delivered::Garbage => outcome = Delivered::Garbage,
                Delivered::Other => {}
            }
        }
        Ok(outcome)
    }

    /// Holds the stream for what belongs to no request, in each session in turn.
    async fn keep_listening(self: Arc<Self>) {
        let mut links = self.link.subscribe();
        loop {
            let link = links.borrow_and_update().clone();
            let listening = async {
                self.listen(&link).await;
                std::future::pending().await
            };
            tokio::select! { () = listening => {}, _ = links.changed() => {} }
        }
    }

    /// Returns if the server has no such stream in this session.
    async fn listen(self: &Arc<Self>, link: &Link) {
        let (mut place, mut backoff, mut has_opened) = (Place::default(), Backoff::default(), false);
        loop {
            let (began, opened) = (Instant::now(), self.open_stream(link, &place).await);
            self.tried_listening.notify_waiters();
            match opened {
                Ok(response) => {
                    if std::mem::replace(&mut has_opened, true) && place.last_event.is_none() {
                        self.mark_all_stale();
                    }
                    if let Err(trouble) = self.read_stream(response, None, &mut place).await {
                        self.endpoint.inbox.setup.log.note("skipped", trouble.text().as_bytes());
                        place = Place::default();
                    }
                }
                Err(trouble)
                    if has_opened
                        && trouble.refusal().is_some()
                        && self.is_replaced(link, &trouble).await =>
                {
                    return;
                }
                Err(Trouble::Status(status, _))
                    if status.is_client_error() && !matches!(status.as_u16(), 408 | 409 | 429) =>
                {
                    // It may be only our place that it does not know.
                    if place.last_event.take().is_none() {
                        return;
                    }
                }
                Err(trouble) => {
                    self.endpoint.give_up_if_hopeless(&trouble);
                    if has_opened && trouble.is_outage() {
                        self.check_later(link);
                    }
                    place.retry = None;
                }
            }
            sleep(place.retry.unwrap_or_else(|| backoff.after_failure(began.elapsed()))).await;
        }
    }

    /// For when its announcements may have been missed.
    fn mark_all_stale(&self) {
        List::ALL.into_iter().for_each(|list| self.endpoint.inbox.mark_stale(list));
    }
}
