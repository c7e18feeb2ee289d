//! Requests and their answers, over any transport.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::future::BoxFuture;
use switchboard_model::{
    connector::{
        ConnectorError::{self, Lost, NotSent, Rejected},
        redacted, redacted_error,
    },
    events::Events,
    mcp::Revision,
};
use switchboard_proto::{json::Object, v1::Message};

use crate::{
    outgoing::Outgoing,
    router::{CallOwner, Router},
};

/// A transport to one server. What the server sends goes to the [`Router`] that it was opened with.
pub(crate) trait Connection: Send + Sync {
    /// Sends a request. The answer goes to the router, so this future resolves only on failure. It is
    /// dropped when the answer arrives.
    fn send_request(&self, id: u64, request: Outgoing) -> BoxFuture<'_, ConnectorError>;

    /// Sends a notification or an answer.
    fn post(&self, message: Message) -> BoxFuture<'_, Result<(), ConnectorError>>;

    /// Removes a request from the send queue, and says whether it was still there.
    fn withdraw(&self, _id: u64) -> bool {
        false
    }

    /// Whether the server may have begun to read this request.
    fn has_read(&self, _id: u64) -> bool {
        true
    }

    /// Sets the revision that a stateful server's handshake agreed on.
    fn set_revision(&self, _revision: Revision) {}

    /// Ends the connection, and waits until its processes or its session have ended.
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
    pub router: Arc<Router>,
    pub connection: Box<dyn Connection>,
}

impl Peer {
    /// A request of our own. Its answer is redacted here, because it does not pass through the pipeline.
    pub(crate) async fn request(&self, request: Outgoing) -> Result<Bytes, ConnectorError> {
        let redactor = &self.router.connector.redactor;
        match self.exchange(None, None, |_| request).await {
            Ok(result) => Ok(redacted(redactor, result).await),
            Err(error) => Err(redacted_error(redactor, error).await),
        }
    }

    /// Builds the request with a new id, sends it and waits for the answer. Dropping the future cancels it.
    pub(crate) async fn exchange(
        &self,
        owner: Option<CallOwner>,
        events: Option<Events>,
        build: impl FnOnce(u64) -> Outgoing,
    ) -> Result<Bytes, ConnectorError> {
        let (id, outcome) = self.router.register(owner, events)?;
        let request = build(id);
        // Handshakes and pings are never cancelled: a stateful server would not recognize their ids.
        let notifies_server = !matches!(request.method.as_str(), "initialize" | "server/discover" | "ping");
        let mut guard =
            CancelGuard { router: &self.router, id, queue: Some(&*self.connection), notifies_server };
        let outcome = tokio::select! {
            biased;
            outcome = outcome => outcome.unwrap_or_else(|_| Err(Lost("it went away".into()))),
            failure = self.connection.send_request(id, request) => {
                guard.notifies_server &= !matches!(failure, NotSent(_) | Rejected(_));
                Err(failure)
            }
        };
        guard.queue = None;
        match outcome {
            Err(Lost(why)) if self.connection.withdraw(id) => Err(NotSent(why)),
            outcome => outcome,
        }
    }
}

/// Abandons a request when dropped, unless it has been answered.
pub(crate) struct CancelGuard<'a> {
    pub router: &'a Router,
    pub id: u64,
    /// A request that is still queued here is withdrawn, so that the server never learns of it.
    pub queue: Option<&'a dyn Connection>,
    /// Whether to send `notifications/cancelled`.
    pub notifies_server: bool,
}

impl Drop for CancelGuard<'_> {
    fn drop(&mut self) {
        if self.queue.is_some_and(|queue| queue.withdraw(self.id)) {
            self.router.settle(self.id, Err(NotSent("it was withdrawn".into())));
        } else if self.router.abandon(self.id, self.notifies_server) && self.notifies_server {
            let params = Object::default().with("requestId", self.id).with("reason", "The caller gave up");
            self.router.post(Message::notification("notifications/cancelled", params.to_bytes()));
        }
    }
}
