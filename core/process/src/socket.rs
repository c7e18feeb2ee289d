//! A Unix socket that wakes its process only for something to do.

use std::{
    io::{self, IoSlice},
    os::fd::{AsFd, OwnedFd},
    pin::Pin,
    task::{Context, Poll, ready},
};

use rustix::{
    io::{Errno, writev},
    net::{Shutdown, shutdown},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{UnixListener, UnixStream, unix::pipe},
};
use tonic::transport::server::{Connected, UdsConnectInfo};

/// tokio's own always watches for room to write, which Linux announces each time the peer reads:
/// two needless wake-ups for each call. This one watches only while it is full.
pub struct Socket {
    /// As a pipe's end, it is watched for input alone.
    socket: pipe::Receiver,
    /// A second descriptor, which moves to `while_full` to be watched.
    spare: Option<OwnedFd>,
    while_full: Option<pipe::Sender>,
    peer: UdsConnectInfo,
}

impl Socket {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let (peer, spare) = (stream.connect_info(), OwnedFd::from(stream.into_std()?));
        let socket = pipe::Receiver::from_owned_fd_unchecked(spare.try_clone()?)?;
        Ok(Self { socket, spare: Some(spare), while_full: None, peer })
    }

    /// Without both descriptors to give it, a connection is left waiting.
    pub async fn accept(listener: &UnixListener) -> io::Result<Self> {
        let reserved = listener.as_fd().try_clone_to_owned()?;
        let (stream, _) = listener.accept().await?;
        drop(reserved);
        Self::new(stream)
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(task, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        loop {
            if let Some(watch) = &self.while_full {
                ready!(watch.poll_write_ready(task))?;
                self.spare = self.while_full.take().map(pipe::Sender::into_nonblocking_fd).transpose()?;
            }
            match writev(&self.socket, parts) {
                Err(Errno::AGAIN) => {
                    let spare = self.spare.take().ok_or(io::ErrorKind::NotConnected)?;
                    self.while_full = Some(pipe::Sender::from_owned_fd_unchecked(spare)?);
                }
                outcome => return Poll::Ready(Ok(outcome?)),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(shutdown(&self.socket, Shutdown::Write)?))
    }
}

impl Connected for Socket {
    type ConnectInfo = UdsConnectInfo;

    fn connect_info(&self) -> UdsConnectInfo {
        self.peer.clone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn pair() -> (Socket, Socket) {
        let (left, right) = UnixStream::pair().unwrap();
        (Socket::new(left).unwrap(), Socket::new(right).unwrap())
    }

    #[tokio::test]
    async fn far_more_than_its_buffer_crosses_both_ways_at_once() {
        let sent: Vec<u8> = (0..4_000_000_u32).map(|at| (at % 251) as u8).collect();
        let trade = async |socket| {
            let ((mut reader, mut writer), mut received) = (tokio::io::split(socket), Vec::new());
            let send = async {
                writer.write_all(&sent).await?;
                writer.shutdown().await
            };
            tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
            received == sent
        };
        let (left, right) = pair();
        assert_eq!(tokio::join!(trade(left), trade(right)), (true, true));
    }

    #[tokio::test]
    async fn a_blocked_write_fails_when_the_peer_goes() {
        let ((mut left, right), sent) = (pair(), vec![0; 4_000_000]);
        let (outcome, ()) = tokio::join!(biased; left.write_all(&sent), async { drop(right) });
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
