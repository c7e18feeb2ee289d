//! The way back to the client of one exchange. What the client is not ready for waits in a backlog,
//! so that a call runs to its end, and is counted, however slowly it is read.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use switchboard_gateway::accounts::{Account, Waiting};
use switchboard_model::{
    Error, ErrorCode,
    delivery::{Arrival, Delivery},
};
use switchboard_proto::{
    frames::{Closed, Outbox},
    jsonrpc::code,
    limits::{CHUNK_BYTES, MAX_QUEUED_NOTIFICATIONS, UNASKED_BYTES},
    v1::{CoreFrame, Empty, Fault, Message, core_frame::Frame},
};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    task::AbortHandle,
};

const BACKLOG: usize = 4 * MAX_QUEUED_NOTIFICATIONS;
/// Places in the backlog that notifications leave for questions and the result.
const RESERVED: usize = 128;
/// So many short notifications may wait even if the agent's other exchanges have taken all its room.
const ALWAYS_KEPT: usize = 8;
const SHORT_BYTES: usize = 2048;
/// What a message takes at the client beside its text.
const MESSAGE_BYTES: usize = 128;
/// Past this many on one stream, a further reply counts as lost.
const MAX_UNCONFIRMED: usize = 16_384;

/// The replies on one stream of which its client has yet to say whether they arrived, by tag.
#[derive(Clone, Default)]
pub struct Unconfirmed(Arc<Mutex<HashMap<u64, Delivery>>>);

impl Unconfirmed {
    pub fn take(&self, tag: u64) -> Option<Delivery> {
        self.0.lock().remove(&tag)
    }
}

/// Sending fails only when the stream has ended, and then the exchange is being dropped anyway.
pub struct Replies {
    route: Route,
    pub(super) account: Arc<Account>,
    /// `None` if the client sends no receipts.
    unconfirmed: Option<Unconfirmed>,
    /// What may be sent before the client has to ask, until there is a backlog.
    unasked: AtomicUsize,
    /// Once there is one, every message goes through it, in order.
    backlog: OnceLock<Backlog>,
}

#[derive(Clone)]
struct Route {
    outbox: Outbox<CoreFrame>,
    tag: u64,
    /// A permit for each `pull`. Absent or closed, nothing waits for one.
    pulls: Option<Arc<Semaphore>>,
}

struct Backlog {
    queue: mpsc::Sender<Queued>,
    sender: AbortHandle,
}

struct Queued {
    /// Without its body.
    message: Message,
    body: Waiting,
    session: String,
    fault: Fault,
    /// Dropped when the message has gone to the stream.
    _pending: Option<oneshot::Sender<()>>,
}

fn size_of(message: &Message, body_size: usize) -> usize {
    body_size + message.id.len() + message.method.len() + MESSAGE_BYTES
}

impl Replies {
    pub fn new(
        outbox: Outbox<CoreFrame>,
        tag: u64,
        pulls: Option<Arc<Semaphore>>,
        account: Arc<Account>,
        unconfirmed: Option<Unconfirmed>,
    ) -> Self {
        Self {
            route: Route { outbox, tag, pulls },
            account,
            unconfirmed,
            unasked: UNASKED_BYTES.into(),
            backlog: OnceLock::new(),
        }
    }

    /// Comes just before the result. For a client that sends no receipts, sending counts as delivery.
    pub(super) async fn ask_for_receipt(&self, delivery: Delivery) {
        let Some(Unconfirmed(waiting)) = &self.unconfirmed else {
            return drop(delivery.settle(Arrival::Received));
        };
        if self.route.send(Frame::WantsReceipt(Empty {})).await.is_ok() {
            let mut waiting = waiting.lock();
            if waiting.len() < MAX_UNCONFIRMED {
                waiting.insert(self.route.tag, delivery.sent());
            }
        }
    }

    /// What the result would have marked as read stays unread, though the error in its place arrives.
    fn lose_result(&self) {
        self.unconfirmed.as_ref().and_then(|waiting| waiting.take(self.route.tag)?.settle(Arrival::Lost));
    }

    pub(super) async fn accept(&self) {
        let _ = self.route.send(Frame::Accepted(Empty {})).await;
    }

    pub(super) async fn refuse(&self, error: Error) {
        self.backlog.get().iter().for_each(|backlog| backlog.sender.abort());
        let _ = self.route.send(Frame::Refusal(error.into())).await;
    }

    /// Never waits. A client that is too far behind loses it.
    pub(super) fn notify(&self, method: &str, params: Bytes) {
        let mut message = Message::notification(method, params);
        if self.goes_at_once(&message) {
            return self.send_at_once(message, String::new(), Fault::None);
        }
        let (queue, params) = (&self.backlog().queue, std::mem::take(&mut message.body));
        let is_always_kept = BACKLOG - queue.capacity() < ALWAYS_KEPT && params.len() <= SHORT_BYTES;
        let body = match is_always_kept {
            true => Some(self.account.keep_short(&params)),
            false => (queue.capacity() > RESERVED).then(|| self.account.keep_notification(&params)).flatten(),
        };
        if let Some(body) = body.map(Waiting::InMemory) {
            let (session, fault) = (String::new(), Fault::None);
            let _ = queue.try_send(Queued { message, body, session, fault, _pending: None });
        }
    }

    /// Sends a question, or else the answer, and then waits until that has left. False if there
    /// was no room to keep it; an answer is then replaced by an error that says so.
    pub(super) async fn send(&self, message: Message, session: String, fault: Fault) -> bool {
        if self.goes_at_once(&message) {
            self.send_at_once(message, session, fault);
            return true;
        }
        // Boxed, so that a short answer does not carry this one's state.
        Box::pin(self.send_in_turn(message, session, fault)).await
    }

    fn goes_at_once(&self, message: &Message) -> bool {
        self.backlog.get().is_none()
            && size_of(message, message.body.len()) <= self.unasked.load(Relaxed)
            && self.route.outbox.has_room()
    }

    fn send_at_once(&self, mut message: Message, session: String, fault: Fault) {
        self.unasked.fetch_sub(size_of(&message, message.body.len()), Relaxed);
        message.body = self.account.keep_short(&message.body);
        self.route.outbox.send_soon(self.route.head(message, session, fault));
    }

    async fn send_in_turn(&self, mut message: Message, session: String, fault: Fault) -> bool {
        let is_answer = message.is_response();
        let (body, is_whole) = match self.account.keep(std::mem::take(&mut message.body)).await {
            Ok(body) => (body, true),
            Err(_) if !is_answer => return false,
            Err(error) => {
                self.lose_result();
                message =
                    Message::own_error(&message.id, code::SERVER_ERROR, ErrorCode::ResultDropped, error);
                (Waiting::InMemory(std::mem::take(&mut message.body)), false)
            }
        };
        let (pending, left) = oneshot::channel();
        let _ = self
            .backlog()
            .queue
            .send(Queued { message, body, session, fault, _pending: Some(pending) })
            .await;
        if is_answer {
            let _ = left.await;
        }
        is_whole
    }

    fn backlog(&self) -> &Backlog {
        self.backlog.get_or_init(|| {
            let (queue, queued) = mpsc::channel(BACKLOG);
            let sender = tokio::spawn(self.route.clone().send_backlog(queued, self.unasked.load(Relaxed)));
            Backlog { queue, sender: sender.abort_handle() }
        })
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.sender.abort();
    }
}

impl Route {
    fn frame(&self, frame: Frame) -> CoreFrame {
        CoreFrame { tag: self.tag, frame: Some(frame), ..CoreFrame::default() }
    }

    fn head(&self, message: Message, session: String, fault: Fault) -> CoreFrame {
        CoreFrame { session, fault: fault.into(), ..self.frame(Frame::Message(message)) }
    }

    async fn send(&self, frame: Frame) -> Result<(), Closed> {
        self.outbox.send(self.frame(frame)).await
    }

    async fn send_backlog(
        self,
        mut backlog: mpsc::Receiver<Queued>,
        mut unasked: usize,
    ) -> Result<(), Closed> {
        while let Some(queued) = backlog.recv().await {
            let size = size_of(&queued.message, queued.body.size());
            match self.pulls.as_ref().filter(|pulls| size > unasked && !pulls.is_closed()) {
                Some(pulls) => {
                    self.send(Frame::Announced(size as u64)).await?;
                    pulls.acquire().await.into_iter().for_each(|pull| pull.forget());
                    unasked = UNASKED_BYTES;
                }
                None => unasked = unasked.saturating_sub(size),
            }
            self.send_message(queued).await?;
        }
        Ok(())
    }

    async fn send_message(&self, queued: Queued) -> Result<(), Closed> {
        let Queued { mut message, body, session, fault, _pending } = queued;
        // What is on disk is read a chunk at a time, each when the stream has room for it.
        if let Waiting::InMemory(body) = &body {
            message.body = body.slice(..body.len().min(CHUNK_BYTES));
        }
        let (id, sent, size) = (message.id.clone(), message.body.len(), body.size());
        message.remaining = (size - sent) as u64;
        self.outbox.send(self.head(message, session, fault)).await?;
        for from in (sent..size).step_by(CHUNK_BYTES) {
            let read = body.read(from, CHUNK_BYTES.min(size - from));
            if self
                .outbox
                .send_chunk(async { Some(self.frame(Frame::Chunk(read.await.ok()?))) })
                .await
                .is_err()
            {
                let text = "the call ran, but its result could not be read back from disk";
                return self
                    .send(Frame::Message(Message::own_error(
                        &id,
                        code::SERVER_ERROR,
                        ErrorCode::ResultDropped,
                        text,
                    )))
                    .await;
            }
        }
        Ok(())
    }
}
