//! Streamable HTTP. A stateful server has a handshake, perhaps a session, a stream for messages that
//! belong to no request, and streams that can be resumed. To a stateless one, each request stands alone.

mod client;
mod recovery;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use client::{Client, INITIALIZED, Link, Place};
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
    http::{SESSION_HEADER, error::Trouble},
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
        let client = Arc::new(Client { endpoint, link: Default::default(), told: Default::default() });
        Arc::new(Self { recovery: Recovery::new(client.clone()), client, tried_listening: Notify::new() })
    }

    pub(super) fn agreed_on(&self, revision: Revision) {
        self.client.link.send_modify(|link| link.revision = Some(revision));
    }

    /// Sends a request, and reads its response as far as the answer.
    pub(super) async fn request(&self, id: u64, request: &Outgoing) -> Result<(), Trouble> {
        if request.revision.is_some_and(|revision| revision.is_stateless()) {
            let post = self.client.stateless_post(id, request);
            let response = self.client.endpoint.send(post).await.inspect_err(|trouble| {
                if recovery::calls_for_check(trouble) && request.method != "server/discover" {
                    self.recovery.check_stateless_later();
                }
            });
            return self.client.read_answer(response?, id, None).await.map(drop);
        }
        self.recovery.wait_for_new_session().await;
        let (mut link, message) = (self.client.link(), request.to_message(id));
        let mut outcome = self.client.send(&link, &message).await;
        if let Err(trouble) = &outcome
            && recovery::calls_for_check(trouble)
        {
            if !trouble.refusal().is_some_and(|status| status.is_client_error()) {
                // The request may have run, so only later ones can gain from a new session.
                self.recovery.check_later(&link);
            } else if self.recovery.recover(&link, trouble).await? {
                link = self.client.link();
                outcome = self.client.send(&link, &message).await;
            }
        }
        let response = outcome?;
        let params = request.params.clone();
        match request.method.as_str() {
            "initialize" => {
                link.session = response.headers().get(SESSION_HEADER).cloned();
                self.client.link.send_replace(link.clone());
                self.client.told.lock().hello = Some(params);
            }
            "logging/setLevel" | "resources/subscribe" => {
                self.client.told.lock().standing.insert(params, request.method.clone());
            }
            "resources/unsubscribe" => drop(self.client.told.lock().standing.remove(&params)),
            _ => {}
        }
        let answer = self.client.read_answer(response, id, Some(&link)).await;
        if !matches!(answer, Ok(Delivered::Answer)) {
            self.recovery.check_later(&link);
        }
        answer.map(drop)
    }

    /// Sends a notification or an answer.
    pub(super) async fn post(self: &Arc<Self>, message: &Message) -> Result<(), Trouble> {
        // A stateless server takes neither: closing a request's response has cancelled it.
        if self.client.told.lock().hello.is_none() {
            return Ok(());
        }
        let sent = self.client.send(&self.client.link(), message).await;
        if message.method != INITIALIZED {
            return sent.map(drop);
        }
        sent.map_err(|trouble| self.client.endpoint.blame_sign_in(trouble))?;
        // Whatever the server said before its stream was open would be lost.
        let tried = self.tried_listening.notified();
        self.client.endpoint.spawn(self.clone().keep_listening());
        let _ = timeout(LISTEN_WAIT, tried).await;
        Ok(())
    }

    pub(super) async fn end_session(&self) {
        let link = self.client.link();
        // A server that was given up on may yet be well, with work going on in the session.
        if link.session.is_some() && !self.client.endpoint.has_given_up.load(Relaxed) {
            self.client.end_session(&link).await;
        }
    }

    /// Holds the stream for what belongs to no request, in each session in turn.
    async fn keep_listening(self: Arc<Self>) {
        let mut links = self.client.link.subscribe();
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
            let (began, opened) = (Instant::now(), self.client.open_stream(link, &place).await);
            self.tried_listening.notify_waiters();
            match opened {
                Ok(response) => {
                    if std::mem::replace(&mut has_opened, true) && place.last_event.is_none() {
                        self.client.mark_all_stale();
                    }
                    if let Err(trouble) = self.client.read_stream(response, None, &mut place).await {
                        self.client.endpoint.inbox.setup.log.note("skipped", trouble.text().as_bytes());
                        place = Place::default();
                    }
                }
                Err(trouble) if has_opened && self.recovery.is_replaced(link, &trouble).await => {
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
                    self.client.endpoint.give_up_if_hopeless(&trouble);
                    if has_opened && trouble.is_outage() {
                        self.recovery.check_later(link);
                    }
                    place.retry = None;
                }
            }
            sleep(place.retry.unwrap_or_else(|| backoff.after_failure(began.elapsed()))).await;
        }
    }
}
