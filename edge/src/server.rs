//! Accepting connections, and letting them finish.

use std::{convert::Infallible, io::Write, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use switchboard_proto::limits::DRAIN;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{Edge, router};

/// How long a connection may be idle, or take over its headers. Longer than proxies' usual 60 s.
const IDLE: Duration = Duration::from_secs(65);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// The core ends its calls after [`DRAIN`]; their replies need a moment more.
const LAST_REPLIES: Duration = Duration::from_secs(1);

/// Prints the `listening` event, which start-up scripts wait for.
pub fn announce(address: &str) {
    let event = serde_json::json!({ "ts": format!("{:.3}", jiff::Timestamp::now()), "event": "listening", "addr": address });
    let _ = std::io::stdout().write_all(format!("{event}\n").as_bytes());
}

pub async fn serve(edge: Edge, listeners: Vec<TcpListener>, stop_requested: impl Future) {
    let (edge, connections) = (Arc::new(edge), TaskTracker::new());
    let accept = async |listener: TcpListener| {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    drop(connections.spawn(converse(edge.clone(), stream, peer.ip().to_canonical())))
                }
                // Most likely out of descriptors, until a connection ends.
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
        }
    };
    tokio::select! {
        _ = stop_requested => {}
        _ = futures::future::join_all(listeners.into_iter().map(accept)) => {}
    }
    edge.stopping.cancel();
    connections.close();
    let _ = timeout(DRAIN + LAST_REPLIES, connections.wait()).await;
}

async fn converse(edge: Arc<Edge>, stream: TcpStream, peer: IpAddr) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| {
        let edge = edge.clone();
        async move { Ok::<_, Infallible>(router::route(&edge, peer, request).await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_header_size(MAX_HEADER_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = edge.stopping.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
