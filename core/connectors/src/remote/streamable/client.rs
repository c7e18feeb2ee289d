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
    http::{HttpError, HttpResult, SESSION_HEADER, VERSION_HEADER, body},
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
const DELETE_TIMEOUT: Duration = Duration::from_secs(1);

/// What the handshake established, sent as headers with each request.
#[derive(Clone, Default, PartialEq)]
pub(super) struct HttpSession {
    pub session_id: Option<HeaderValue>,
    pub revision: Option<Revision>,
    /// How many sessions came before, since a server may give the same id again.
    pub renewals: u64,
}

impl HttpSession {
    pub(super) fn add_headers(&self, mut request: RequestBuilder) -> RequestBuilder {
        if let Some(session_id) = &self.session_id {
            request = request.header(SESSION_HEADER, session_id);
        }
        match self.revision {
            Some(revision) => request.header(VERSION_HEADER, revision.name()),
            None => request,
        }
    }
}

/// How far a stream has been read.
#[derive(Default)]
pub(super) struct StreamPosition {
    pub last_event: Option<HeaderValue>,
    pub retry: Option<Duration>,
}

/// What to send again when the server has lost the session.
#[derive(Clone, Default)]
pub(super) struct Replay {
    pub initialize_params: Option<Bytes>,
    /// The params and method of each request with a lasting effect, such as a subscription.
    pub requests: BTreeMap<Bytes, String>,
}

pub(super) struct Client {
    pub endpoint: Arc<Endpoint>,
    pub session: watch::Sender<HttpSession>,
    pub replay: Mutex<Replay>,
}

impl Client {
    pub(super) fn session(&self) -> HttpSession {
        self.session.borrow().clone()
    }

    pub(super) fn post(&self, session: &HttpSession, message: &Message) -> RequestBuilder {
        session.add_headers(self.endpoint.post(&self.endpoint.url, message))
    }

    pub(super) fn stateless_post(&self, id: u64, request: &Outgoing) -> RequestBuilder {
        let session = HttpSession { revision: request.revision, ..HttpSession::default() };
        let post = self.post(&session, &request.to_message(id));
        let routing_headers =
            request.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(VERSION_HEADER));
        routing_headers.fold(post, |post, (name, value)| post.header(name, value))
    }

    pub(super) async fn send(&self, session: &HttpSession, message: &Message) -> HttpResult<Response> {
        self.endpoint.send(self.post(session, message)).await
    }

    /// Given a session, a stream that ends early is resumed. The request is never sent again.
    pub(super) async fn read_answer(
        &self,
        mut response: Response,
        id: u64,
        session: Option<&HttpSession>,
    ) -> HttpResult<Delivered> {
        if !body::is_stream(&response) {
            let slot = self.endpoint.read_slot();
            let limit = self.endpoint.router.connector.definition.max_message_bytes;
            let json = body::whole(response, limit, Some(&slot)).await?;
            return match messages::deliver(&self.endpoint.router, json, Some(id)).await {
                answer @ (Delivered::Answer | Delivered::Error) => Ok(answer),
                _ => Err(HttpError::InvalidResponse),
            };
        }
        let mut position = StreamPosition::default();
        loop {
            match self.read_stream(response, Some(id), &mut position).await? {
                answer @ (Delivered::Answer | Delivered::Error) => return Ok(answer),
                Delivered::Invalid => return Err(HttpError::InvalidResponse),
                Delivered::Other => {}
            }
            let ended = || HttpError::Interrupted("its response ended before the answer".into());
            let session = session.filter(|_| position.last_event.is_some()).ok_or_else(ended)?;
            response = self.resume(session, &position).await.ok_or_else(ended)?;
        }
    }

    async fn resume(&self, session: &HttpSession, position: &StreamPosition) -> Option<Response> {
        for _ in 0..RESUME_ATTEMPTS {
            sleep(position.retry.unwrap_or(RETRY)).await;
            match self.open_stream(session, position).await {
                Ok(response) => return Some(response),
                // 409: it has not yet noticed that the last stream broke.
                Err(HttpError::Status(status, _)) if status.is_client_error() && status != 409 => break,
                Err(_) => {}
            }
        }
        None
    }

    pub(super) async fn open_stream(
        &self,
        session: &HttpSession,
        position: &StreamPosition,
    ) -> HttpResult<Response> {
        let mut get = session.add_headers(self.endpoint.get());
        if let Some(last_event) = &position.last_event {
            get = get.header("last-event-id", last_event);
        }
        self.endpoint.open_stream(get).await
    }

    /// Reads as far as the answer to `during`, or else to the end.
    pub(super) async fn read_stream(
        &self,
        response: Response,
        during: Option<u64>,
        position: &mut StreamPosition,
    ) -> HttpResult<Delivered> {
        let mut events = self.endpoint.events(response);
        let mut outcome = Delivered::Other;
        while let Some(event) = events.next().await? {
            if let Some(id) = &event.id {
                position.last_event = HeaderValue::from_str(id).ok().filter(|id| !id.is_empty());
            }
            if let Some(retry) = event.retry {
                position.retry =
                    Some(Duration::from_millis(retry.clamp(RETRY_BOUNDS_MS.0, RETRY_BOUNDS_MS.1)));
            }
            let Some(json) = messages::message_in(event) else { continue };
            match messages::deliver(&self.endpoint.router, json, during).await {
                answer @ (Delivered::Answer | Delivered::Error) => {
                    events.finish();
                    return Ok(answer);
                }
                Delivered::Invalid => outcome = Delivered::Invalid,
                Delivered::Other => {}
            }
        }
        Ok(outcome)
    }

    /// Called when list-change notifications may have been missed.
    pub(super) fn mark_all_stale(&self) {
        List::ALL.into_iter().for_each(|list| self.endpoint.router.mark_stale(list));
    }

    pub(super) async fn end_session(&self, session: &HttpSession) {
        let _ =
            timeout(DELETE_TIMEOUT, self.endpoint.send(session.add_headers(self.endpoint.delete()))).await;
    }
}
