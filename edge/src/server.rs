//! Accepting connections, and letting them finish.

use std::{
    convert::Infallible,
    io::{self, Write},
    net::IpAddr,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use hyper::{
    Request,
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use switchboard_process::home::{Listener, Scheme};
use switchboard_proto::{
    limits::{ClientLimits, DRAIN},
    turns::TakingTurns,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{
    Edge,
    delivery::{Deliveries, Socket},
    os,
    respond::Response,
    router,
    slots::ConnectionSlot,
    tls,
};

const MAX_HEADER_BYTES: usize = 64 << 10;
/// An idle connection keeps the largest read buffer that it has needed.
const MAX_BUFFER_BYTES: usize = MAX_HEADER_BYTES + (8 << 10);
const MAX_HTTP2_STREAMS: u32 = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// How long a stopping edge keeps an idle connection, whose next request may be on its way.
const LINGER: Duration = Duration::from_secs(2);
/// The core ends its calls after [`DRAIN`]; their replies need a moment more.
const LAST_REPLIES: Duration = Duration::from_secs(1);
const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\
    content-type: application/json\r\ncontent-length: 32\r\n\r\n{\"error\":\"too many connections\"}";

/// Prints the `listening` event, which start-up scripts wait for.
pub fn announce(url: &str) {
    let event = serde_json::json!({ "ts": format!("{:.3}", jiff::Timestamp::now()), "event": "listening", "addr": url.rsplit('/').next() });
    let _ = io::stdout().write_all(format!("{event}\n").as_bytes());
}

pub async fn serve(edge: Edge, listeners: Vec<Listener>, stop_requested: impl Future) -> io::Result<()> {
    let (edge, tasks) = (Arc::new(edge), TaskTracker::new());
    tokio::spawn(switchboard_process::memory::give_back());
    let accept = async |Listener { socket, scheme }| {
        socket.set_nonblocking(true)?;
        let listener = TcpListener::from_std(socket)?;
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => admit(&edge, &tasks, stream, peer.ip().to_canonical(), scheme),
                // Most likely out of descriptors, until a connection ends.
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
            // In a flood, accepted connections get to send a request before they can be evicted.
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = stop_requested => {}
        failed = futures::future::try_join_all(listeners.into_iter().map(accept)) => {
            return failed.map(|_: Vec<Infallible>| ());
        }
    }
    edge.stopping.cancel();
    tasks.close();
    let _ = timeout(DRAIN + LAST_REPLIES, tasks.wait()).await;
    Ok(())
}

fn admit(edge: &Arc<Edge>, tasks: &TaskTracker, stream: TcpStream, peer: IpAddr, scheme: Scheme) {
    let ClientLimits { max_connections, timeout: client_timeout, .. } = edge.settings.now().limits;
    if !edge.slots.make_room(max_connections) {
        if scheme == Scheme::Http {
            let _ = rustix::io::write(&stream, FULL);
        }
        return;
    }
    edge.slots.acquire(|slot| {
        let (edge, deliveries) = (edge.clone(), Deliveries::default());
        let connection = Connection { edge, slot, peer, scheme, client_timeout, deliveries };
        tasks.spawn(Arc::new(connection).serve(stream)).abort_handle()
    });
}

/// One connection.
struct Connection {
    edge: Arc<Edge>,
    slot: Arc<ConnectionSlot>,
    peer: IpAddr,
    scheme: Scheme,
    client_timeout: Duration,
    deliveries: Deliveries,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.edge.slots.release(&self.slot);
    }
}

impl Connection {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        os::limit_unread_time(&stream, self.client_timeout);
        let stream = TakingTurns::new(self.deliveries.on(stream));
        match self.scheme {
            Scheme::Http => self.http1(stream).await,
            // Boxed, so that a plain connection does not carry its state.
            Scheme::Https => Box::pin(self.serve_tls(stream)).await,
        }
    }

    async fn serve_tls(self: Arc<Self>, stream: TakingTurns<Socket>) {
        match tls::accept(&self.edge.settings, stream).await {
            Some(stream) if stream.get_ref().1.alpn_protocol() == Some(b"h2") => self.http2(stream).await,
            Some(stream) => self.http1(stream).await,
            None => {}
        }
    }

    async fn handle(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response, Infallible> {
        let (receipts, version) = (self.deliveries.begin_request(), request.version());
        request.extensions_mut().insert(receipts.clone());
        let response = router::route(&self.edge, self.peer, self.scheme, self.slot.begin(), request).await;
        Ok(self.deliveries.watch(receipts, version, response))
    }

    async fn http1(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.client_timeout)
            .max_header_size(MAX_HEADER_BYTES);
        http.max_buf_size(MAX_BUFFER_BYTES);
        let service = service_fn(|request| self.clone().handle(request));
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        let lingered = async {
            self.edge.stopping.cancelled().await;
            self.slot.until_idle(LINGER).await;
        };
        tokio::select! {
            biased;
            outcome = &mut connection => return self.deliveries.end(outcome).await,
            () = lingered => connection.as_mut().graceful_shutdown(),
        }
        self.deliveries.end(connection.await).await;
    }

    /// GOAWAY says which requests were taken, so HTTP/2 need not linger.
    async fn http2(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new()).max_concurrent_streams(MAX_HTTP2_STREAMS);
        http.max_header_list_size(MAX_HEADER_BYTES as u32);
        let service = service_fn(|request| self.clone().handle(request));
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            outcome = &mut connection => return self.deliveries.end(outcome).await,
            () = self.edge.stopping.cancelled() => {}
            () = self.slot.until_idle(self.client_timeout) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! { outcome = connection => self.deliveries.end(outcome).await, () = self.slot.until_idle(self.client_timeout) => {} }
    }
}
