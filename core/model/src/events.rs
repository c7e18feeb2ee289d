//! What a server says during a call, on its way to the caller.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
};

use bytes::Bytes;
use parking_lot::Mutex;
use switchboard_proto::limits::MAX_QUEUED_NOTIFICATIONS;
use tokio::sync::oneshot;

/// Of one server. A call's queue keeps so many places free, so that a flood cannot crowd one out.
pub const MAX_OPEN_QUESTIONS: usize = 64;

/// Each holds the message's `params`.
#[derive(Debug)]
pub enum Event {
    Progress(Bytes),
    Log(Bytes),
    /// Any other notification that belongs to the call.
    Notification {
        method: String,
        params: Bytes,
    },
    Question(Question),
}

/// A server's request to the client: elicitation or sampling.
#[derive(Debug)]
pub struct Question {
    pub method: String,
    pub params: Bytes,
    /// Takes the result, or a JSON-RPC error object.
    pub answer: oneshot::Sender<Result<Bytes, Bytes>>,
}

/// One call's queue, for one reader. Not a channel: one costs kilobytes to make, and most calls have
/// no event.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    reader: Option<Waker>,
}

impl Events {
    /// Never waits. A reader that is too far behind loses it.
    pub fn send(&self, event: Event) {
        let reserved = if matches!(event, Event::Question(_)) { 0 } else { MAX_OPEN_QUESTIONS };
        let mut queue = self.0.lock();
        if queue.events.len() + reserved < MAX_QUEUED_NOTIFICATIONS {
            queue.events.push_back(event);
            queue.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    pub fn try_next(&self) -> Option<Event> {
        self.0.lock().events.pop_front()
    }

    /// Safe to cancel.
    pub async fn next(&self) -> Event {
        poll_fn(|task| {
            let mut queue = self.0.lock();
            queue.events.pop_front().map_or_else(
                || {
                    queue.reader = Some(task.waker().clone());
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await
    }
}
