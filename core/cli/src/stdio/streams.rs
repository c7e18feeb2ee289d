//! Standard input and output. tokio's own hand each read and write to another thread, which costs
//! more than the rest of a call. So a pipe or a socket, which is what clients give, is polled instead.
//! Neither is made non-blocking, since other processes may share it.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    pin::Pin,
    task::{Context, Poll, ready},
};

use rustix::{
    net::{RecvFlags, SendFlags, recv, send, sockopt::socket_type},
    stdio::{stdin, stdout},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::unix::pipe::{OpenOptions, Receiver, Sender},
};

pub(super) type Reader = Box<dyn AsyncRead + Unpin>;
pub(super) type Writer = Box<dyn AsyncWrite + Unpin>;

pub(super) fn input() -> Reader {
    if let Ok(watched) = as_socket(stdin()).and_then(Receiver::from_owned_fd_unchecked) {
        return Box::new(Socket(watched));
    }
    match pipe_path(stdin()).map(|path| OpenOptions::new().open_receiver(path)) {
        Some(Ok(pipe)) => Box::new(pipe),
        _ => Box::new(tokio::io::stdin()),
    }
}

pub(super) fn output() -> Writer {
    if let Ok(watched) = as_socket(stdout()).and_then(Sender::from_owned_fd_unchecked) {
        return Box::new(Socket(watched));
    }
    match pipe_path(stdout()).map(|path| OpenOptions::new().open_sender(path)) {
        Some(Ok(pipe)) => Box::new(pipe),
        _ => Box::new(tokio::io::stdout()),
    }
}

/// Where a pipe can be opened again, with flags of its own. A named one would then miss an earlier close.
fn pipe_path(stream: BorrowedFd) -> Option<String> {
    let path = format!("/proc/self/fd/{}", stream.as_raw_fd());
    std::fs::read_link(&path).ok()?.to_str()?.starts_with("pipe:").then_some(path)
}

fn as_socket(stream: BorrowedFd) -> io::Result<OwnedFd> {
    socket_type(stream)?;
    stream.try_clone_to_owned()
}

/// As a pipe's end, it is watched in one direction. Each read and write says by itself not to block.
struct Socket<End>(End);

impl AsyncRead for Socket<Receiver> {
    fn poll_read(self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(task))?;
            match self.0.try_io(|| Ok(recv(&self.0, buffer.initialize_unfilled(), RecvFlags::DONTWAIT)?.0)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                count => return Poll::Ready(count.map(|count| buffer.advance(count))),
            }
        }
    }
}

impl AsyncWrite for Socket<Sender> {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.poll_write_ready(task))?;
            match self.0.try_io(|| Ok(send(&self.0, bytes, SendFlags::DONTWAIT)?)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                count => return Poll::Ready(count),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(task)
    }
}
