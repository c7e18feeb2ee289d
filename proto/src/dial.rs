//! A gRPC channel over a Unix socket.

use std::{io, path::Path};

use hyper_util::rt::TokioIo;
use switchboard_process::socket::Socket;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

use crate::limits::{CORE_SILENCE, MAX_FRAME_BYTES, WINDOW_BYTES};

pub async fn connect(socket: &Path) -> io::Result<Channel> {
    over(UnixStream::connect(socket).await?).await
}

/// Whether this error of [`connect`] means that nothing listens.
pub fn is_down(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

/// A channel that lives as long as `stream`. It never reconnects, so it never resends.
pub async fn over(stream: UnixStream) -> io::Result<Channel> {
    let mut stream = Some(TokioIo::new(Socket::new(stream)?));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected)))
    });
    Endpoint::from_static("http://switchboard")
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES as u32)
        .http2_keep_alive_interval(CORE_SILENCE)
        .keep_alive_timeout(CORE_SILENCE)
        .connect_with_connector(once)
        .await
        .map_err(io::Error::other)
}
