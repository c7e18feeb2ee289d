//! The client of `Gateway.Exchange`, as the edge and `sb stdio` use it: one stream for all calls,
//! opened again when the core comes back.
//!
//! Exchanges are paced: what a reader is not ready for stays in the core.

mod receipt;
mod replies;

use std::{
    collections::BTreeMap,
    future::poll_fn,
    io,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use receipt::Receipt;
pub use receipt::Receipts;
use replies::ReplyQueue;
use tokio::time::{Instant, sleep};
use tonic::{Streaming, transport::Channel};

use crate::{
    ErrorCode,
    budget::{Budget, Hold},
    frames::{self, Outbox},
    jsonrpc,
    jsonrpc::code,
    limits::HOLD_FOR_CORE,
    v1::{
        ClientFrame, CoreFrame, Empty, Fault, Message, Open, Refusal, client_frame, core_frame,
        gateway_client::GatewayClient, open::RequestKind, refusal::Reason,
    },
};

const REDIAL: Duration = Duration::from_millis(25);
/// More than one, since a start does nothing while the last core is still on its way out.
const MAX_STARTS: u8 = 3;

/// What the core says within one exchange.
#[derive(Debug)]
pub enum Reply {
    /// A notification or a request for the client; more follows.
    Interim(Message),
    /// The result or the error.
    Final {
        message: Message,
        session: String,
        fault: Fault,
    },
    Accepted,
    Refused(Refusal),
    Broken(LinkError),
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("Switchboard's core cannot be reached ({0}), so the call did not run. Start it with `sb up`.")]
    Unreachable(io::Error),
    #[error("Switchboard's core stopped during the call, which may have run.")]
    Lost,
    #[error("{why}, so the call {}.", if *may_have_run { "may have run" } else { "did not run" })]
    Elsewhere { why: String, may_have_run: bool },
}

impl LinkError {
    /// The JSON-RPC error for the request of this id.
    pub fn reply(&self, id: &str) -> Message {
        let code = if self.may_have_run() { code::SERVER_ERROR } else { code::INTERNAL_ERROR };
        let error = jsonrpc::error_object(code, self).with_raw("data", self.code().details());
        Message::raw_error(id, error.to_bytes())
    }

    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::Lost | Self::Elsewhere { may_have_run: true, .. })
    }

    pub fn code(&self) -> ErrorCode {
        if self.may_have_run() { ErrorCode::CoreStopped } else { ErrorCode::Restarting }
    }
}

impl Reply {
    /// As JSON-RPC, for where no status can be sent. `id` is the request's.
    pub fn into_message(self, id: &str) -> Option<Message> {
        match self {
            Self::Interim(message) | Self::Final { message, .. } => Some(message),
            Self::Accepted => None,
            Self::Refused(refusal) => {
                let own = ErrorCode::parse(&refusal.code).unwrap_or(ErrorCode::InvalidRequest);
                Some(Message::own_error(id, code::INTERNAL_ERROR, own, &refusal.text))
            }
            Self::Broken(broken) => Some(broken.reply(id)),
        }
    }
}

type Dial = dyn Fn() -> BoxFuture<'static, io::Result<Channel>> + Send + Sync;

/// Starts a core for an exchange that finds none, or gives `None` if that exchange should only wait.
pub type Starter = dyn Fn(&Open) -> Option<BoxFuture<'static, io::Result<()>>> + Send + Sync;

#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    dial: Box<Dial>,
    starter: OnceLock<Box<Starter>>,
    current: Mutex<Option<Arc<Connection>>>,
    dialing: tokio::sync::Mutex<()>,
}

struct Connection {
    channel: Channel,
    state: Mutex<State>,
}

struct State {
    /// Gone once the core has stopped, or is stopping and owes no reply.
    outbox: Option<Outbox<ClientFrame>>,
    /// The core is stopping, and takes nothing new.
    is_draining: bool,
    /// No more replies will come.
    is_lost: bool,
    last_tag: u64,
    inboxes: BTreeMap<u64, ReplyQueue>,
}

impl Link {
    pub fn new(dial: impl Fn() -> BoxFuture<'static, io::Result<Channel>> + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared {
            dial: Box::new(dial),
            starter: OnceLock::new(),
            current: Mutex::default(),
            dialing: Default::default(),
        }))
    }

    pub fn to_socket(socket: std::path::PathBuf) -> Self {
        Self::new(move || {
            let socket = socket.clone();
            Box::pin(async move { crate::dial::connect(&socket).await })
        })
    }

    /// Only the first has an effect.
    pub fn set_starter(&self, starter: Box<Starter>) {
        let _ = self.0.starter.set(starter);
    }

    /// Starts an exchange, waiting up to [`HOLD_FOR_CORE`] for a core.
    pub fn open(&self, open: Open) -> impl Future<Output = Exchange> {
        // Behind a pointer, it is not copied along with every future that holds it.
        let open = Arc::new(Open { is_paced: true, ..open });
        async move {
            let give_up = Instant::now() + HOLD_FOR_CORE;
            let sent = Box::pin(self.send(&open, give_up)).await.map_err(Some);
            Exchange {
                link: self.clone(),
                open,
                give_up,
                sent,
                resending: None,
                budgets: Vec::new(),
                receipts: None,
            }
        }
    }

    /// The channel to the core that runs now, for other services on the same socket.
    pub async fn channel(&self) -> io::Result<Channel> {
        Ok(self.connection().await?.channel.clone())
    }

    async fn send(&self, open: &Open, give_up: Instant) -> io::Result<Sent> {
        let mut starts = 0;
        loop {
            let error = match self.connection().await {
                Ok(connection) => match Sent::over(connection, open.clone()).await {
                    Some(sent) => return Ok(sent),
                    None => io::Error::other("it is stopping"),
                },
                Err(error) => error,
            };
            if crate::dial::is_down(&error)
                && starts < MAX_STARTS
                && let Some(start) = self.0.starter.get().and_then(|starter| starter(open))
            {
                starts += 1;
                start.await?;
                continue;
            }
            if Instant::now() >= give_up || error.kind() == io::ErrorKind::PermissionDenied {
                return Err(error);
            }
            sleep(REDIAL).await;
        }
    }

    fn usable(&self) -> Option<Arc<Connection>> {
        self.0.current.lock().clone().filter(|connection| connection.state.lock().open_outbox().is_some())
    }

    async fn connection(&self) -> io::Result<Arc<Connection>> {
        match self.usable() {
            Some(connection) => Ok(connection),
            // Boxed, to keep the handshake's state out of every call's future.
            None => Box::pin(tokio::time::timeout(HOLD_FOR_CORE, self.connect()))
                .await
                .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))?,
        }
    }

    async fn connect(&self) -> io::Result<Arc<Connection>> {
        let _turn = self.0.dialing.lock().await;
        if let Some(connection) = self.usable() {
            return Ok(connection);
        }
        let channel = (self.0.dial)().await?;
        let (outbox, frames) = Outbox::new();
        outbox.send_soon(ClientFrame { tag: 0, frame: Some(client_frame::Frame::SendsReceipts(Empty {})) });
        let replies = GatewayClient::new(channel.clone()).exchange(frames).await;
        let replies = replies.map_err(|status| io::Error::other(status.message().to_owned()))?.into_inner();
        let state = Mutex::new(State {
            outbox: Some(outbox),
            is_draining: false,
            is_lost: false,
            last_tag: 0,
            inboxes: BTreeMap::new(),
        });
        let connection = Arc::new(Connection { channel, state });
        tokio::spawn(connection.clone().deliver(replies));
        *self.0.current.lock() = Some(connection.clone());
        Ok(connection)
    }
}

impl State {
    /// The outbox, if a new exchange may use it.
    fn open_outbox(&self) -> Option<&Outbox<ClientFrame>> {
        self.outbox.as_ref().filter(|_| !self.is_draining)
    }

    /// A stopping core waits for our side to close, which has to stay open for pulls until then.
    fn close_if_drained(&mut self) {
        if self.is_draining && self.inboxes.values().all(|replies| replies.has_ended) {
            self.outbox = None;
        }
    }
}

impl Connection {
    /// Hands each frame to its exchange. It never waits for one, or all would wait.
    async fn deliver(self: Arc<Self>, mut frames: Streaming<CoreFrame>) {
        while let Ok(Some(frame)) = frames.message().await {
            let mut state = self.state.lock();
            if let Some(core_frame::Frame::Draining(_)) = frame.frame {
                state.is_draining = true;
            } else if let Some(replies) = state.inboxes.get_mut(&frame.tag) {
                replies.receive(frame);
            }
            state.close_if_drained();
        }
        let mut state = self.state.lock();
        (state.outbox, state.is_lost) = (None, true);
        state.inboxes.values_mut().for_each(ReplyQueue::wake);
    }
}

/// An exchange on one connection. Dropping it before its end cancels it.
struct Sent {
    connection: Arc<Connection>,
    tag: u64,
}

impl Sent {
    /// `None` if the core cannot have received all of `open`.
    async fn over(connection: Arc<Connection>, mut open: Open) -> Option<Self> {
        let (outbox, tag) = {
            let mut state = connection.state.lock();
            let outbox = state.open_outbox()?.clone();
            state.last_tag += 1;
            let tag = state.last_tag;
            let is_stream =
                matches!(open.request_kind, Some(RequestKind::Listen(_) | RequestKind::Attach(_)));
            state.inboxes.insert(tag, ReplyQueue::new(is_stream));
            (outbox, tag)
        };
        let sent = Self { connection, tag };
        let rest = match &mut open.request_kind {
            Some(RequestKind::Message(message)) => frames::split(message),
            _ => Bytes::new(),
        };
        let frame = |frame| ClientFrame { tag, frame: Some(frame) };
        outbox.send(frame(client_frame::Frame::Open(open))).await.ok()?;
        outbox.send_chunks(rest, |chunk| frame(client_frame::Frame::Chunk(chunk))).await.ok()?;
        Some(sent)
    }

    /// The next reply, or else the size of a message that has to be pulled.
    fn poll_reply(&self, task: &Context) -> Poll<Result<Reply, usize>> {
        let state = &mut *self.connection.state.lock();
        let replies = state.inboxes.entry(self.tag).or_default();
        match replies.replies.pop_front() {
            Some(reply) => Poll::Ready(Ok(reply)),
            None if state.is_lost => Poll::Ready(Ok(Reply::Broken(LinkError::Lost))),
            None if let Some(size) = replies.announced => Poll::Ready(Err(size)),
            None => {
                replies.reader = Some(task.waker().clone());
                Poll::Pending
            }
        }
    }

    fn pull(&self, room: Vec<Hold>) {
        let state = &mut *self.connection.state.lock();
        let replies = state.inboxes.entry(self.tag).or_default();
        (replies.announced, replies.room) = (None, room);
        if let Some(outbox) = &state.outbox {
            outbox.send_soon(ClientFrame { tag: self.tag, frame: Some(client_frame::Frame::Pull(Empty {})) });
        }
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        let mut state = self.connection.state.lock();
        let has_ended = state.inboxes.remove(&self.tag).is_some_and(|replies| replies.has_ended);
        if let Some(outbox) = state.outbox.as_ref().filter(|_| !has_ended) {
            outbox
                .send_soon(ClientFrame { tag: self.tag, frame: Some(client_frame::Frame::Cancel(Empty {})) });
        }
        state.close_if_drained();
    }
}

/// One request and its replies. Dropping it cancels the call.
pub struct Exchange {
    link: Link,
    open: Arc<Open>,
    give_up: Instant,
    sent: Result<Sent, Option<io::Error>>,
    /// Kept here so that [`Self::next`] is safe to cancel in the middle of a resend.
    resending: Option<BoxFuture<'static, io::Result<Sent>>>,
    budgets: Vec<(Budget, usize)>,
    receipts: Option<Receipts>,
}

impl Exchange {
    /// Without this, a result counts as received once [`Self::next`] has returned it.
    pub fn leaving_receipt_in(self, receipts: Option<&Receipts>) -> Self {
        Self { receipts: receipts.cloned(), ..self }
    }

    fn leave_receipt(&mut self) {
        let is_wanted = |sent: &Sent| {
            sent.connection.state.lock().inboxes.get(&sent.tag).is_some_and(|replies| replies.wants_receipt)
        };
        if self.sent.as_ref().is_ok_and(is_wanted)
            && let Ok(sent) = std::mem::replace(&mut self.sent, Err(None))
        {
            match &self.receipts {
                Some(receipts) => receipts.add(Receipt(sent)),
                None => drop(tokio::spawn(Receipt(sent).confirm())),
            }
        }
    }

    /// Long replies are fetched only while `budget` is below `limit`, and count against it while they live.
    pub fn within(mut self, budget: &Budget, limit: usize) -> Self {
        self.budgets.insert(0, (budget.clone(), limit));
        self
    }

    /// What is left of the request of this id, as JSON-RPC. The last message is its answer.
    pub fn into_messages(self, id: String) -> impl futures::Stream<Item = Message> + Send {
        futures::stream::unfold(Some((self, id)), async |state| {
            let (mut exchange, id) = state?;
            let message = exchange.next().await.into_message(&id)?;
            let rest = (!message.is_response()).then_some((exchange, id));
            Some((message, rest))
        })
    }

    /// The next reply. Safe to cancel.
    pub async fn next(&mut self) -> Reply {
        loop {
            if let Some(resending) = &mut self.resending {
                self.sent = resending.await.map_err(Some);
                self.resending = None;
            }
            let sent = match &mut self.sent {
                Ok(sent) => sent,
                Err(error) => {
                    return Reply::Broken(error.take().map_or(LinkError::Lost, LinkError::Unreachable));
                }
            };
            let reply = match poll_fn(|task| sent.poll_reply(task)).await {
                Ok(reply) => reply,
                Err(size) => {
                    let mut room = Vec::new();
                    for (budget, limit) in &self.budgets {
                        room.push(budget.hold_when_below(size, *limit).await);
                    }
                    sent.pull(room);
                    continue;
                }
            };
            match reply {
                Reply::Refused(refusal) if refusal.reason() == Reason::Restarting => {
                    let (link, open, give_up) = (self.link.clone(), self.open.clone(), self.give_up);
                    self.resending = Some(Box::pin(async move { link.send(&open, give_up).await }));
                }
                Reply::Final { .. } => {
                    self.leave_receipt();
                    return reply;
                }
                reply => return reply,
            }
        }
    }
}
