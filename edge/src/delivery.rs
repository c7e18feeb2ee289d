//! Tells the core whether a response reached its client, if the core asked for a receipt.
//!
//! A write succeeds even if the client has just hung up, or hangs up without reading. Both end in a
//! reset of the connection, so the receipt waits a moment for one.

use std::{
    error::Error,
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::stream;
use http::{Version, header::CONTENT_LENGTH};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::Body;
use switchboard_proto::{budget, link::Receipts};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::watch,
    time::timeout,
};
use tokio_util::task::TaskTracker;

use crate::respond::Response;

const WAIT_FOR_RESET: Duration = Duration::from_millis(500);

/// Shared by a response's body and its bytes, so it is dropped when all are written or given up.
struct WriteGuard {
    deliveries: Deliveries,
    receipts: Receipts,
    wait: Duration,
    is_whole: AtomicBool,
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        if *self.is_whole.get_mut() {
            self.deliveries.confirm_unless_reset(&self.receipts, self.wait);
        }
    }
}

/// The unconfirmed responses of one connection.
#[derive(Clone, Default)]
pub struct Deliveries {
    /// Each change says whether the responses so far were lost.
    were_lost: watch::Sender<bool>,
    waiting: TaskTracker,
}

impl Deliveries {
    /// A client that sends another request has read the last response.
    pub fn begin_request(&self) -> Receipts {
        self.record_outcome(false);
        Receipts::default()
    }

    /// Wraps a response so that its receipts are confirmed once it has been written whole.
    pub fn watch(&self, receipts: Receipts, version: Version, mut response: Response) -> Response {
        let length = response.body().size_hint().exact();
        if !response.status().is_success() || (length.is_some() && receipts.is_empty()) {
            return response;
        }
        response.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
        // An HTTP/2 client that has read its response often leaves a frame of ours unread, and so resets.
        let wait = if version == Version::HTTP_2 { Duration::ZERO } else { WAIT_FOR_RESET };
        let guard = Arc::new(WriteGuard {
            deliveries: self.clone(),
            receipts,
            wait,
            is_whole: AtomicBool::new(false),
        });
        response.map(|body| {
            let frames = stream::unfold((body, guard), |(mut body, guard)| async move {
                let frame = body.frame().await;
                guard.is_whole.store(frame.is_none() || body.is_end_stream(), Relaxed);
                let frame = frame?.ok()?.map_data(|data| budget::attach(data, guard.clone()));
                Some((Ok(frame), (body, guard)))
            });
            Either::Right(StreamBody::new(frames).boxed_unsync())
        })
    }

    fn record_outcome(&self, are_lost: bool) {
        // Most responses ask for no receipt, so there is nobody to tell.
        if are_lost || self.were_lost.receiver_count() > 0 {
            self.were_lost.send_modify(|were_lost| *were_lost |= are_lost);
        }
    }

    pub fn on(&self, stream: TcpStream) -> Socket {
        Socket { stream, deliveries: self.clone() }
    }

    fn confirm_unless_reset(&self, receipts: &Receipts, wait: Duration) {
        if receipts.is_empty() {
            return;
        }
        let (receipts, mut were_lost) = (receipts.take(), self.were_lost.subscribe());
        let was_lost = *were_lost.borrow();
        self.waiting.spawn(async move {
            let _ = timeout(wait, were_lost.changed()).await;
            if !was_lost && (wait.is_zero() || !*were_lost.borrow()) {
                receipts.confirm().await;
            }
        });
    }

    /// Records how the connection ended, and waits until the receipts have been sent to the core.
    pub async fn end(&self, outcome: hyper::Result<()>) {
        // Many clients end TLS without its closing message.
        let is_reset = |error: hyper::Error| {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
            cause.is_none_or(|cause| cause.kind() != io::ErrorKind::UnexpectedEof)
        };
        self.record_outcome(outcome.is_err_and(is_reset));
        self.waiting.close();
        self.waiting.wait().await;
    }
}

/// Notices a reset between requests, which hyper takes for a clean end.
pub struct Socket {
    stream: TcpStream,
    deliveries: Deliveries,
}

impl Socket {
    pub async fn readable(&self) -> io::Result<()> {
        self.stream.readable().await
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let read = ready!(Pin::new(&mut self.stream).poll_read(task, buffer));
        // A reset that follows the end of the client's data shows only to a write.
        let is_broken = |error: io::Error| error.kind() != io::ErrorKind::WouldBlock;
        let has_ended = room > 0 && buffer.remaining() == room;
        if read.is_err() || (has_ended && self.stream.try_write(&[]).is_err_and(is_broken)) {
            self.deliveries.record_outcome(true);
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(task, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
