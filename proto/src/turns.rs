//! Sharing one thread fairly: a long transfer lets everything else run between its pieces.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::limits::CHUNK_BYTES;

/// With a fast peer, one read or write would move megabytes, and never have to wait.
pub struct TakingTurns<S> {
    stream: S,
    owes_turn: bool,
}

impl<S> TakingTurns<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, owes_turn: false }
    }

    pub fn get_ref(&self) -> &S {
        &self.stream
    }

    fn poll_turn(&mut self, task: &mut Context) -> Poll<()> {
        if std::mem::take(&mut self.owes_turn) {
            // Unlike a plain wake-up, this puts the task behind whatever input has arrived.
            return pin!(tokio::task::yield_now()).poll(task);
        }
        Poll::Ready(())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TakingTurns<S> {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        ready!(self.poll_turn(task));
        let mut piece = (&mut self.stream).take(CHUNK_BYTES as u64);
        ready!(Pin::new(&mut piece).poll_read(task, buffer))?;
        self.owes_turn = piece.limit() == 0;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TakingTurns<S> {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(task));
        let is_long = parts.iter().map(|part| part.len()).sum::<usize>() > CHUNK_BYTES;
        let piece = is_long.then(|| first_piece(parts));
        let written = Pin::new(&mut self.stream).poll_write_vectored(task, piece.as_deref().unwrap_or(parts));
        self.owes_turn = is_long && written.is_ready();
        written
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

fn first_piece<'a>(parts: &'a [IoSlice]) -> Vec<IoSlice<'a>> {
    let mut room = CHUNK_BYTES;
    let fit = |part: &'a IoSlice| {
        let kept = &part[..part.len().min(room)];
        room -= kept.len();
        IoSlice::new(kept)
    };
    parts.iter().map(fit).collect()
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// How often `transfer` gave the thread up.
    async fn turns_given(transfer: impl Future<Output = io::Result<impl Sized>>) -> usize {
        let (mut transfer, mut turns) = (pin!(transfer), 0);
        std::future::poll_fn(|task| {
            let polled = transfer.as_mut().poll(task);
            turns += usize::from(polled.is_pending());
            polled
        })
        .await
        .unwrap();
        turns
    }

    #[tokio::test]
    async fn a_transfer_that_never_waits_gives_a_turn_after_each_piece_and_arrives_whole() {
        for (length, turns) in [(100, 0), (CHUNK_BYTES + 1, 1), (5 * CHUNK_BYTES + 7, 5)] {
            let sent: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();

            let (mut reader, mut read) = (TakingTurns::new(&sent[..]), vec![0; length]);
            assert_eq!(turns_given(reader.read_exact(&mut read)).await, turns);
            assert!(read == sent);

            let (mut writer, mut parts) =
                (TakingTurns::new(Vec::new()), Buf::chain(&sent[..60], &sent[60..]));
            assert_eq!(turns_given(writer.write_all_buf(&mut parts)).await, turns);
            assert!(*writer.get_ref() == sent);
        }
    }
}
