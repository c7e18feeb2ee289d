//! Streamable HTTP. A stateful server has a handshake, perhaps a session, a stream for messages that
//! belong to no request, and streams that can be resumed. To a stateless one, each request stands alone.

mod client;
mod recovery;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use client::{Client, HttpSession, INITIALIZED, StreamPosition};
use recovery::Recovery;
use switchboard_model::mcp::Revision;
use switchboard_proto::v1::Message;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{endpoint::Endpoint, messages::Delivered};
use crate::{
    backoff::Backoff,
    http::{HttpError, HttpResult, SESSION_HEADER},
    outgoing::Outgoing,
};

/// Some servers send the stream's headers only with its first event.
const LISTEN_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Streamable {
    client: Arc<Client>,
    recovery: Arc<Recovery>,
    tried_listening: Notify,
}

impl Streamable {
    pub(super) fn new(endpoint: Arc<Endpoint>) -> Arc<Self> {
        let client = Arc::new(Client { endpoint, session: Default::default(), replay: Default::default() });
        Arc::new(Self { recovery: Recovery::new(client.clone()), client, tried_listening: Notify::new() })
    }

    pub(super) fn set_revision(&self, revision: Revision) {
        self.client.session.send_modify(|session| session.revision = Some(revision));
    }

    /// Sends a request, and reads its response as far as the answer.
    pub(super) async fn request(&self, id: u64, request: &Outgoing) -> HttpResult<()> {
        if request.revision.is_some_and(|revision| revision.is_stateless()) {
            let post = self.client.stateless_post(id, request);
            let response = self.client.endpoint.send(post).await.inspect_err(|failure| {
                if recovery::needs_check(failure) && request.method != "server/discover" {
                    self.recovery.check_stateless_later();
                }
            });
            return self.client.read_answer(response?, id, None).await.map(drop);
        }
        self.recovery.wait_for_new_session().await;
        let (mut session, message) = (self.client.session(), request.to_message(id));
        let mut outcome = self.client.send(&session, &message).await;
        if let Err(failure) = &outcome
            && recovery::needs_check(failure)
        {
            if !failure.refusal().is_some_and(|status| status.is_client_error()) {
                // The request may have run, so only later ones can gain from a new session.
                self.recovery.check_later(&session);
            } else if self.recovery.recover(&session, failure).await? {
                session = self.client.session();
                outcome = self.client.send(&session, &message).await;
            }
        }
        let response = outcome?;
        let params = request.params.clone();
        match request.method.as_str() {
            "initialize" => {
                session.session_id = response.headers().get(SESSION_HEADER).cloned();
                self.client.session.send_replace(session.clone());
                self.client.replay.lock().initialize_params = Some(params);
            }
            "logging/setLevel" | "resources/subscribe" => {
                self.client.replay.lock().requests.insert(params, request.method.clone());
            }
            "resources/unsubscribe" => drop(self.client.replay.lock().requests.remove(&params)),
            _ => {}
        }
        let answer = self.client.read_answer(response, id, Some(&session)).await;
        if !matches!(answer, Ok(Delivered::Answer)) {
            self.recovery.check_later(&session);
        }
        answer.map(drop)
    }

    /// Sends a notification or an answer.
    pub(super) async fn post(self: &Arc<Self>, message: &Message) -> HttpResult<()> {
        // A stateless server takes neither. Its requests are cancelled by closing their responses.
        if self.client.replay.lock().initialize_params.is_none() {
            return Ok(());
        }
        let sent = self.client.send(&self.client.session(), message).await;
        if message.method != INITIALIZED {
            return sent.map(drop);
        }
        sent.map_err(|failure| self.client.endpoint.as_sign_in_error(failure))?;
        // Wait briefly for the stream to open, since messages sent before then would be lost.
        let tried = self.tried_listening.notified();
        self.client.endpoint.spawn(self.clone().keep_listening());
        let _ = timeout(LISTEN_WAIT, tried).await;
        Ok(())
    }

    pub(super) async fn end_session(&self) {
        let session = self.client.session();
        // After a disconnect the server may still be running calls in the session, so it is not deleted.
        if session.session_id.is_some() && !self.client.endpoint.is_disconnected.load(Relaxed) {
            self.client.end_session(&session).await;
        }
    }

    /// Keeps the stream for server-initiated messages open, and reopens it for each new session.
    async fn keep_listening(self: Arc<Self>) {
        let mut sessions = self.client.session.subscribe();
        loop {
            let session = sessions.borrow_and_update().clone();
            let listening = async {
                self.listen(&session).await;
                std::future::pending().await
            };
            tokio::select! { () = listening => {}, _ = sessions.changed() => {} }
        }
    }

    /// Returns if the server has no such stream in this session.
    async fn listen(&self, session: &HttpSession) {
        let (mut position, mut backoff) = (StreamPosition::default(), Backoff::default());
        let mut has_opened = false;
        loop {
            let (began, opened) = (Instant::now(), self.client.open_stream(session, &position).await);
            self.tried_listening.notify_waiters();
            match opened {
                Ok(response) => {
                    if std::mem::replace(&mut has_opened, true) && position.last_event.is_none() {
                        self.client.mark_all_stale();
                    }
                    if let Err(failure) = self.client.read_stream(response, None, &mut position).await {
                        self.client.endpoint.note("skipped", &failure.text());
                        position = StreamPosition::default();
                    }
                }
                Err(failure) if has_opened && self.recovery.is_replaced(session, &failure).await => return,
                Err(HttpError::Status(status, _))
                    if status.is_client_error() && !matches!(status.as_u16(), 408 | 409 | 429) =>
                {
                    // It may only have rejected `last-event-id`, so try once without.
                    if position.last_event.take().is_none() {
                        return;
                    }
                }
                Err(failure) => {
                    self.client.endpoint.disconnect_if_down(&failure);
                    if has_opened && failure.is_outage() {
                        self.recovery.check_later(session);
                    }
                    position.retry = None;
                }
            }
            sleep(position.retry.unwrap_or_else(|| backoff.after_failure(began.elapsed()))).await;
        }
    }
}
