//! The core's side of one shared stream. It only routes: each exchange runs as a task of its own.

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, future::OptionFuture};
use switchboard_gateway::accounts::{Account, MAX_STREAMS, REQUEST_BYTES};
use switchboard_mcp::{Authenticated, Replies, Unconfirmed};
use switchboard_model::{Error, ErrorCode, delivery::Arrival, sessions::Peer};
use switchboard_proto::{
    budget::{self, Hold},
    frames::{Outbox, Partial},
    jsonrpc,
    limits::{MAX_REQUEST_BYTES, TOO_MUCH_OPEN},
    v1::{ClientFrame, CoreFrame, Empty, Open, client_frame::Frame, core_frame, open::RequestKind},
};
use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
};
use tonic::Streaming;

use crate::core::Core;

struct Stream {
    core: Arc<Core>,
    peer: Peer,
    outbox: Outbox<CoreFrame>,
    /// The stream counts against the limit on streams of each agent that has used it.
    agents: HashMap<String, Hold>,
    uploads: HashMap<u64, (Admitted, Partial)>,
    running: HashMap<u64, Running>,
    /// Dropping this cancels every exchange.
    tasks: JoinSet<u64>,
    unconfirmed: Option<Unconfirmed>,
}

/// An exchange that has been let in, and has room.
struct Admitted {
    authenticated: Authenticated,
    account: Arc<Account>,
    hold: Hold,
    is_paced: bool,
}

struct Running {
    task: AbortHandle,
    pulls: Option<Arc<Semaphore>>,
}

pub(super) async fn run(
    core: Arc<Core>,
    peer: Peer,
    mut frames: Streaming<ClientFrame>,
    outbox: Outbox<CoreFrame>,
) {
    let (stopping, watched) = (core.stopping.clone(), outbox.clone());
    let (mut stopping, mut gone) = (std::pin::pin!(stopping.cancelled()), std::pin::pin!(watched.closed()));
    let mut stream = Stream {
        core,
        peer,
        outbox,
        agents: HashMap::new(),
        uploads: HashMap::new(),
        running: HashMap::new(),
        tasks: JoinSet::new(),
        unconfirmed: None,
    };
    let (mut is_open, mut is_warned) = (true, false);
    // A client that has only closed its side still gets its answers.
    while is_open || !stream.tasks.is_empty() {
        tokio::select! {
            biased;
            () = &mut gone => return,
            () = &mut stopping, if !is_warned => {
                is_warned = true;
                let _ = stream.outbox.send(CoreFrame { frame: Some(core_frame::Frame::Draining(Empty {})), ..Default::default() }).await;
            }
            Some(ended) = stream.tasks.join_next_with_id() => match ended {
                Ok((_, tag)) => drop(stream.running.remove(&tag)),
                Err(error) if error.is_panic() => stream.report_panic(error.id()).await,
                Err(_) => {}
            },
            frame = frames.message(), if is_open => match frame {
                Ok(Some(ClientFrame { tag, frame: Some(frame) })) => {
                    if let Err(error) = stream.receive(tag, frame) {
                        stream.refuse(tag, error).await;
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) => {
                    is_open = false;
                    // It can pull no more.
                    stream.running.values().flat_map(|running| &running.pulls).for_each(|pulls| pulls.close());
                }
                Err(_) => return,
            },
        }
    }
}

impl Stream {
    async fn refuse(&self, tag: u64, error: Error) {
        let frame = Some(core_frame::Frame::Refusal(error.into()));
        let _ = self.outbox.send(CoreFrame { tag, frame, ..CoreFrame::default() }).await;
    }

    fn receive(&mut self, tag: u64, frame: Frame) -> Result<(), Error> {
        match frame {
            Frame::Open(open) => return self.open(tag, open),
            // Chunks of a request that was refused are dropped unread.
            Frame::Chunk(chunk) => {
                if let Some(message) =
                    self.uploads.get_mut(&tag).and_then(|(_, partial)| partial.push(&chunk))
                    && let Some((admitted, _)) = self.uploads.remove(&tag)
                {
                    return self.start(tag, admitted, RequestKind::Message(message));
                }
            }
            Frame::Pull(_) => {
                self.running
                    .get(&tag)
                    .iter()
                    .flat_map(|running| &running.pulls)
                    .for_each(|pulls| pulls.add_permits(1));
            }
            Frame::SendsReceipts(_) => _ = self.unconfirmed.get_or_insert_default(),
            Frame::Receipt(_) => {
                let delivery = self.unconfirmed.as_ref().and_then(|waiting| waiting.take(tag));
                let delivery =
                    delivery.ok_or_else(|| Error::new(ErrorCode::InvalidRequest, "no receipt is due"))?;
                let (storing, outbox) = (delivery.settle(Arrival::Received), self.outbox.clone());
                self.tasks.spawn(async move {
                    OptionFuture::from(storing).await;
                    let frame = Some(core_frame::Frame::Accepted(Empty {}));
                    let _ = outbox.send(CoreFrame { tag, frame, ..CoreFrame::default() }).await;
                    tag
                });
            }
            Frame::Cancel(_) => {
                let delivery = self.unconfirmed.as_ref().and_then(|waiting| waiting.take(tag));
                delivery.and_then(|delivery| delivery.settle(Arrival::Lost));
                self.uploads.remove(&tag);
                self.running.remove(&tag).iter().for_each(|running| running.task.abort());
            }
        }
        Ok(())
    }

    fn open(&mut self, tag: u64, open: Open) -> Result<(), Error> {
        let size = open.size().saturating_add(REQUEST_BYTES);
        let authenticated = self.core.mcp.admit(open.caller.unwrap_or_default(), self.peer)?;
        let request_kind =
            open.request_kind.filter(|_| !self.running.contains_key(&tag)).ok_or_else(|| {
                Error::new(
                    ErrorCode::InvalidRequest,
                    "an exchange needs a request kind, and a tag that is not in use",
                )
            })?;
        if let RequestKind::Message(message) = &request_kind {
            if !jsonrpc::is_well_formed(message) {
                let text = "the id must be a JSON number or string, and the method short";
                return Err(Error::new(ErrorCode::InvalidRequest, text));
            } else if message.remaining > (MAX_REQUEST_BYTES - message.body.len()) as u64 {
                return Err(Error::new(ErrorCode::TooLarge, "the request is over the limit of 20 MiB"));
            }
        }
        let account = self.core.gateway.accounts.of(authenticated.agent());
        if !self.agents.contains_key(authenticated.agent()) {
            let text = format!("this agent already has {MAX_STREAMS} connections open; the call did not run");
            let stream = account.admit_stream().ok_or_else(|| Error::new(ErrorCode::Busy, text))?;
            self.agents.insert(authenticated.agent().to_owned(), stream);
        }
        let hold = account.requests.admit(size).ok_or_else(|| Error::new(ErrorCode::Busy, TOO_MUCH_OPEN))?;
        let admitted = Admitted { authenticated, account, hold, is_paced: open.is_paced };
        match request_kind {
            RequestKind::Message(message) if message.remaining > 0 => {
                self.uploads.insert(tag, (admitted, Partial::new(message)));
                Ok(())
            }
            // As a slice, it would keep the stream's whole buffer alive.
            RequestKind::Message(mut message) => {
                message.body = message.body.to_vec().into();
                self.start(tag, admitted, RequestKind::Message(message))
            }
            request_kind => self.start(tag, admitted, request_kind),
        }
    }

    fn start(&mut self, tag: u64, admitted: Admitted, mut request_kind: RequestKind) -> Result<(), Error> {
        if self.core.stopping.is_cancelled() {
            return Err(Error::new(ErrorCode::Restarting, "the core is stopping; the call did not run"));
        }
        let Admitted { authenticated, account, hold, is_paced } = admitted;
        // A held call, or an answer for a server, outlives its exchange and stays counted.
        let hold = match &mut request_kind {
            RequestKind::Message(message) => {
                message.body = budget::attach(std::mem::take(&mut message.body), hold);
                None
            }
            _ => Some(hold),
        };
        let pulls = is_paced.then(|| Arc::new(Semaphore::new(0)));
        let replies =
            Replies::new(self.outbox.clone(), tag, pulls.clone(), account, self.unconfirmed.clone());
        // Boxed, since a task copies its future several times on its way in and out.
        let exchange = Box::pin(self.core.mcp.clone().serve(authenticated, request_kind, replies));
        let task = self.tasks.spawn(exchange.map(move |()| {
            drop(hold);
            tag
        }));
        self.running.insert(tag, Running { task, pulls });
        Ok(())
    }

    /// Even a bug ends its exchange. One in a call is answered where the call's id is known.
    async fn report_panic(&mut self, task: tokio::task::Id) {
        let tags: Vec<u64> =
            self.running.extract_if(|_, running| running.task.id() == task).map(|(tag, _)| tag).collect();
        for tag in tags {
            self.refuse(tag, Error::panicked()).await;
        }
    }
}
