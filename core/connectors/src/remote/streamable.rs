//! Streamable HTTP. Before 2026-07-28 it has a handshake, perhaps a session, a stream for what
//! belongs to no request, and streams that can be resumed. Since then a request stands alone.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response, StatusCode, header::HeaderValue};
use switchboard_gateway::{
    catalog::List,
    mcp::{Revision, upstream::Outgoing},
};
use switchboard_proto::{json::Object, v1::Message};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    body::{self, Delivered, Events},
    endpoint::{Endpoint, Trouble},
};
use crate::restart::Backoff;

const SESSION: &str = "mcp-session-id";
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
    renewing: tokio::sync::Mutex<()>,
    tried_listening: Notify,
}

impl Streamable {
    pub(super) fn new(endpoint: Arc<Endpoint>) -> Arc<Self> {
        let (link, told, renewing, tried_listening) = Default::default();
        Arc::new(Self { endpoint, link, told, renewing, tried_listening })
    }

    pub(super) fn agreed_on(&self, revision: Revision) {
        self.link.send_modify(|link| link.revision = Some(revision));
    }

    fn link(&self) -> Link {
        self.link.borrow().clone()
    }

    /// Sends a request, and reads its response as far as the answer.
    pub(super) async fn request(&self, id: u64, request: &Outgoing) -> Result<(), Trouble> {
        let message = Message::request(id.to_string(), &request.method, request.params.clone());
        if request.revision.is_some_and(|revision| revision.is_new()) {
            let link = Link { revision: request.revision, ..Link::default() };
            let post = link.mark(self.endpoint.post(&self.endpoint.url, &message));
            let mirrors = request.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(VERSION));
            let post = mirrors.fold(post, |post, (name, value)| post.header(name, value));
            return self.read_answer(self.endpoint.send(post).await?, id, None).await;
        }
        let mut link = self.link();
        let mut outcome = self.send(&link, &message).await;
        if let Err(trouble) = &outcome
            && self.is_forgotten(&link, trouble).await
        {
            link = self.renew(&link).await?;
            outcome = self.send(&link, &message).await;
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
        self.read_answer(response, id, Some(&link)).await
    }

    /// Sends a notification or an answer.
    pub(super) async fn post(self: &Arc<Self>, message: &Message) -> Result<(), Trouble> {
        // A new server takes neither: closing a request's response has cancelled it.
        if self.told.lock().hello.is_none() {
            return Ok(());
        }
        self.send(&self.link(), message).await?;
        if message.method == INITIALIZED {
            // Whatever the server said before its stream was open would be lost.
            let tried = self.tried_listening.notified();
            self.endpoint.spawn(self.clone().keep_listening());
            let _ = timeout(LISTEN_WAIT, tried).await;
        }
        Ok(())
    }

    pub(super) async fn end_session(&self) {
        let link = self.link();
        if link.session.is_some() {
            let _ = timeout(GOODBYE_WAIT, self.endpoint.send(link.mark(self.endpoint.delete()))).await;
        }
    }

    async fn send(&self, link: &Link, message: &Message) -> Result<Response, Trouble> {
        self.endpoint.send(link.mark(self.endpoint.post(&self.endpoint.url, message))).await
    }

    /// With a link, a stream that ends early is resumed. The request is never sent again.
    async fn read_answer(&self, mut response: Response, id: u64, link: Option<&Link>) -> Result<(), Trouble> {
        if !body::is_stream(&response) {
            let json = body::whole(response, self.endpoint.max_message_bytes()).await?;
            return match body::deliver(&self.endpoint.inbox, json, Some(id)).await {
                Delivered::Answer => Ok(()),
                _ => Err(not_an_answer()),
            };
        }
        let mut place = Place::default();
        loop {
            match self.read_stream(response, Some(id), &mut place).await? {
                Delivered::Answer => return Ok(()),
                Delivered::Garbage => return Err(not_an_answer()),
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
        let mut events = Events::new(response, self.endpoint.max_message_bytes());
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
                Delivered::Answer => {
                    events.finish();
                    return Ok(Delivered::Answer);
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
    async fn listen(&self, link: &Link) {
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
                Err(trouble) if has_opened && self.is_forgotten(link, &trouble).await => {
                    if self.renew(link).await.is_ok() {
                        return;
                    }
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
                    place.retry = None;
                }
            }
            sleep(place.retry.unwrap_or_else(|| backoff.after_failure(began.elapsed()))).await;
        }
    }

    /// The specification says 404. Many servers say 400, and then a ping tells.
    async fn is_forgotten(&self, link: &Link, trouble: &Trouble) -> bool {
        let is_refusal = |trouble: &Trouble, status| matches!(trouble, Trouble::Status(s, _) if *s == status);
        link.session.is_some()
            && (is_refusal(trouble, StatusCode::NOT_FOUND)
                || is_refusal(trouble, StatusCode::BAD_REQUEST)
                    && self.ask(link, "ping", Bytes::new()).await.is_err_and(|trouble| {
                        is_refusal(&trouble, StatusCode::BAD_REQUEST)
                            || is_refusal(&trouble, StatusCode::NOT_FOUND)
                    }))
    }

    /// One new session, however many requests found the old one gone.
    async fn renew(&self, forgotten: &Link) -> Result<Link, Trouble> {
        let _alone = self.renewing.lock().await;
        if self.link() == *forgotten {
            let renewal = timeout(self.endpoint.patience(), self.shake_hands_again(forgotten)).await;
            match renewal.unwrap_or_else(|_| Err(Trouble::Broken("it did not answer".into()))) {
                Ok(link) => drop(self.link.send_replace(link)),
                Err(trouble) => {
                    let why = format!("it forgot its session and gave no new one: {}", trouble.text());
                    self.endpoint.inbox.close(&why);
                    return Err(Trouble::Refused(why));
                }
            }
            self.mark_all_stale();
            self.endpoint.inbox.setup.log.note("began a new session", b"the server forgot the last one");
        }
        Ok(self.link())
    }

    async fn shake_hands_again(&self, forgotten: &Link) -> Result<Link, Trouble> {
        let Told { hello, standing } = self.told.lock().clone();
        let (session, result) = self.ask(&Link::default(), "initialize", hello.unwrap_or_default()).await?;
        let version = result.and_then(|result| Object::parse(&result).ok()?.string("protocolVersion"));
        let revision = version.as_deref().and_then(Revision::parse);
        if revision != forgotten.revision {
            return Err(Trouble::Refused("it no longer speaks the same revision".into()));
        }
        let link = Link { session, revision, renewals: forgotten.renewals + 1 };
        self.send(&link, &Message::notification(INITIALIZED, Bytes::new())).await?;
        for (params, method) in standing {
            self.ask(&link, &method, params).await?;
        }
        Ok(link)
    }

    /// A request of the wire's own. Gives the session that the response names, and the result.
    async fn ask(
        &self,
        link: &Link,
        method: &str,
        params: Bytes,
    ) -> Result<(Option<HeaderValue>, Option<Bytes>), Trouble> {
        let inbox = &self.endpoint.inbox;
        let (id, outcome) =
            inbox.expect(None, None).map_err(|_| Trouble::Refused("it was stopped".into()))?;
        let _waiting = crate::peer::Waiting { inbox, id, tells: false };
        let response = self.send(link, &Message::request(id.to_string(), method, params)).await?;
        let session = response.headers().get(SESSION).cloned();
        self.read_answer(response, id, None).await?;
        Ok((session, outcome.await.ok().and_then(Result::ok)))
    }

    /// For when its announcements may have been missed.
    fn mark_all_stale(&self) {
        List::ALL.into_iter().for_each(|list| self.endpoint.inbox.mark_stale(list));
    }
}

fn not_an_answer() -> Trouble {
    Trouble::Broken("its answer is not valid JSON-RPC".into())
}
