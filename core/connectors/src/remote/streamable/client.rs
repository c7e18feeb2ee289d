//! Sending one message in a session, and reading its response.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response, header::HeaderValue};
use switchboard_model::{catalog::List, mcp::Revision};
use switchboard_proto::v1::Message;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    http::{SESSION_HEADER, VERSION_HEADER, body, error::Trouble},
    outgoing::Outgoing,
    remote::{
        endpoint::Endpoint,
        messages::{self, Delivered},
    },
};

pub(super) const INITIALIZED: &str = "notifications/initialized";
/// The pause before a stream is opened again, unless the server names one within these bounds.
const RETRY: Duration = Duration::from_secs(1);
const RETRY_BOUNDS_MS: (u64, u64) = (50, 60_000);
const RESUME_ATTEMPTS: usize = 4;
const GOODBYE_WAIT: Duration = Duration::from_secs(1);

/// What a handshake leaves, to be repeated on each request.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Link {
    pub session: Option<HeaderValue>,
    pub revision: Option<Revision>,
    /// How many sessions came before, since a server may give the same id again.
    pub renewals: u64,
}

impl Link {
    pub(super) fn mark(&self, mut request: RequestBuilder) -> RequestBuilder {
        if let Some(session) = &self.session {
            request = request.header(SESSION_HEADER, session);
        }
        match self.revision {
            Some(revision) => request.header(VERSION_HEADER, revision.name()),
            None => request,
        }
    }
}

/// How far a stream has been read.
#[derive(Default)]
pub(super) struct Place {
    pub last_event: Option<HeaderValue>,
    pub retry: Option<Duration>,
}

/// What a new session must be told, to be as the forgotten one was.
#[derive(Clone, Default)]
pub(super) struct Told {
    pub hello: Option<Bytes>,
    /// The params of each standing request, with its method.
    pub standing: BTreeMap<Bytes, String>,
}

pub(super) struct Client {
    pub endpoint: Arc<Endpoint>,
    pub link: watch::Sender<Link>,
    pub told: Mutex<Told>,
}

impl Client {
    pub(super) fn link(&self) -> Link {
        self.link.borrow().clone()
    }

    pub(super) fn stateless_post(&self, id: u64, request: &Outgoing) -> RequestBuilder {
        let link = Link { revision: request.revision, ..Link::default() };
        let post = link.mark(self.endpoint.post(&self.endpoint.url, &request.to_message(id)));
        let routing_headers =
            request.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(VERSION_HEADER));
        routing_headers.fold(post, |post, (name, value)| post.header(name, value))
    }

    pub(super) async fn send(&self, link: &Link, message: &Message) -> Result<Response, Trouble> {
        self.endpoint.send(link.mark(self.endpoint.post(&self.endpoint.url, message))).await
    }

    /// With a link, a stream that ends early is resumed. The request is never sent again.
    pub(super) async fn read_answer(
        &self,
        mut response: Response,
        id: u64,
        link: Option<&Link>,
    ) -> Result<Delivered, Trouble> {
        if !body::is_stream(&response) {
            let slot = self.endpoint.read_slot();
            let limit = self.endpoint.inbox.setup.definition.max_message_bytes;
            let json = body::whole(response, limit, Some(&slot)).await?;
            return match messages::deliver(&self.endpoint.inbox, json, Some(id)).await {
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
            let ended = || Trouble::Broken("its response ended before the answer".into());
            let link = link.filter(|_| place.last_event.is_some()).ok_or_else(ended)?;
            response = self.resume(link, &place).await.ok_or_else(ended)?;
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

    pub(super) async fn open_stream(&self, link: &Link, place: &Place) -> Result<Response, Trouble> {
        let mut get = link.mark(self.endpoint.get());
        if let Some(last_event) = &place.last_event {
            get = get.header("last-event-id", last_event);
        }
        self.endpoint.open_stream(get).await
    }

    /// Reads as far as the answer to `during`, or else to the end.
    pub(super) async fn read_stream(
        &self,
        response: Response,
        during: Option<u64>,
        place: &mut Place,
    ) -> Result<Delivered, Trouble> {
        let mut events = self.endpoint.events(response);
        let mut outcome = Delivered::Other;
        while let Some(event) = events.next().await? {
            if let Some(id) = &event.id {
                place.last_event = HeaderValue::from_str(id).ok().filter(|id| !id.is_empty());
            }
            if let Some(retry) = event.retry {
                place.retry = Some(Duration::from_millis(retry.clamp(RETRY_BOUNDS_MS.0, RETRY_BOUNDS_MS.1)));
            }
            let Some(json) = messages::message_in(event) else { continue };
            match messages::deliver(&self.endpoint.inbox, json, during).await {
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

    /// For when its announcements may have been missed.
    pub(super) fn mark_all_stale(&self) {
        List::ALL.into_iter().for_each(|list| self.endpoint.inbox.mark_stale(list));
    }

    pub(super) async fn end_session(&self, link: &Link) {
        let _ = timeout(GOODBYE_WAIT, self.endpoint.send(link.mark(self.endpoint.delete()))).await;
    }
}
