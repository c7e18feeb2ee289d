//! Requests and their answers, over any wire.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::future::BoxFuture;
use switchboard_model::{
    connector::{ConnectorError, Events, redacted},
    mcp::Revision,
};
use switchboard_proto::{json::Object, v1::Message};

use crate::{
    outgoing::Outgoing,
    router::{Inbox, Origin},
};

/// A way to one server. What the server sends goes to the [`Inbox`] that the wire was opened with.
pub(crate) trait Wire: Send + Sync {
    /// Sends a request. Resolves only if its answer can no longer come; dropped when it has.
    fn carry(&self, id: u64, request: Outgoing) -> BoxFuture<'_, ConnectorError>;

    /// Sends a notification or an answer.
    fn post(&self, message: Message) -> BoxFuture<'_, Result<(), ConnectorError>>;

    /// Takes back a request that has not begun to leave, and says whether there was one.
    fn withdraw(&self, _id: u64) -> bool {
        false
    }

    /// Whether the server may have begun to read this request.
    fn has_read(&self, _id: u64) -> bool {
        true
    }

    /// Tells the revision that a stateful server's handshake has settled on.
    fn agreed_on(&self, _revision: Revision) {}

    /// Ends the connection, and returns when nothing is left of it.
    fn close(&self) -> BoxFuture<'_, ()>;

    fn pid(&self) -> Option<u32> {
        None
    }

    /// What `/proc` calls the pipe that a local server reads.
    fn input_pipe(&self) -> Option<PathBuf> {
        None
    }
}

pub(crate) struct Peer {
    pub inbox: Arc<Inbox>,
    pub wire: Box<dyn Wire>,
}

impl Peer {
    /// A request of our own. Its answer is redacted here, because it does not pass through the pipeline.
    pub(crate) async fn request(&self, request: Outgoing) -> Result<Bytes, ConnectorError> {
        redacted(&self.inbox.setup.redactor, self.exchange(None, None, |_| request).await).await
    }

    /// Builds the request with a new id, sends it and waits for the answer. Dropping the future cancels it.
    pub(crate) async fn exchange(
        &self,
        origin: Option<Origin>,
        events: Option<Events>,
        build: impl FnOnce(u64) -> Outgoing,
    ) -> Result<Bytes, ConnectorError> {
        let (id, outcome) = self.inbox.expect(origin, events)?;
        let request = build(id);
        // A stateful server that got a probe or a handshake knows of no request to cancel.
        let tells = !matches!(request.method.as_str(), "initialize" | "server/discover" | "ping");
        let mut waiting = Waiting { inbox: &self.inbox, id, tells };
        let mut unanswered = Unanswered { peer: self, id: Some(id) };
        let outcome = tokio::select! {
            biased;
            outcome = outcome => outcome.unwrap_or_else(|_| Err(ConnectorError::Lost("it went away".into()))),
            failure = self.wire.carry(id, request) => {
                waiting.tells &= !matches!(failure, ConnectorError::NotSent(_) | ConnectorError::Rejected(_));
                Err(failure)
            }
        };
        unanswered.id = None;
        match outcome {
            Err(ConnectorError::Lost(why)) if self.wire.withdraw(id) => Err(ConnectorError::NotSent(why)),
            outcome => outcome,
        }
    }
}

/// When dropped, withdraws a request that is still in our queue, so that the server never learns of it.
struct Unanswered<'a> {
    peer: &'a Peer,
    id: Option<u64>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id.filter(|id| self.peer.wire.withdraw(*id)) {
            self.peer.inbox.settle(id, Err(ConnectorError::NotSent("it was withdrawn".into())));
        }
    }
}

/// Gives up on a request when dropped.
pub(crate) struct Waiting<'a> {
    pub inbox: &'a Inbox,
    pub id: u64,
    /// Whether the server is told.
    pub tells: bool,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.inbox.abandon(self.id, self.tells) && self.tells {
            let params = Object::default().with("requestId", self.id).with("reason", "The caller gave up");
            self.inbox.post(Message::notification("notifications/cancelled", params.to_bytes()));
        }
    }
}
