//! Sharing one thread fairly: a long transfer lets everything else run between its pieces.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    task::{JoinHandle, yield_now},
};

use crate::limits::CHUNK_BYTES;

/// With a fast peer, reads or writes would move megabytes, and never have to wait.
pub struct TakingTurns<S> {
    stream: S,
    reading: Turn,
    writing: Turn,
}

#[derive(Default)]
struct Turn {
    moved_bytes: usize,
    /// A task, because TLS and HTTP try again at once after a plain yield, and keep the thread.
    pause: Option<JoinHandle<()>>,
}

impl Turn {
    fn poll_ours(&mut self, task: &mut Context) -> Poll<()> {
        if self.moved_bytes >= CHUNK_BYTES {
            let pause = self.pause.get_or_insert_with(|| tokio::spawn(yield_now()));
            let _ = ready!(Pin::new(pause).poll(task));
            *self = Self::default();
        }
        Poll::Ready(())
    }
}

impl<S> TakingTurns<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, reading: Turn::default(), writing: Turn::default() }
    }

    pub fn get_ref(&self) -> &S {
        &self.stream
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TakingTurns<S> {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        ready!(self.reading.poll_ours(task));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut (&mut self.stream).take(CHUNK_BYTES as u64)).poll_read(task, buffer))?;
        self.reading.moved_bytes += buffer.filled().len() - before;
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
        ready!(self.writing.poll_ours(task));
        let is_long = parts.iter().map(|part| part.len()).sum::<usize>() > CHUNK_BYTES;
        let piece = is_long.then(|| first_piece(parts));
        let written =
            ready!(Pin::new(&mut self.stream).poll_write_vectored(task, piece.as_deref().unwrap_or(parts)))?;
        self.writing.moved_bytes += written;
        Poll::Ready(Ok(written))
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

    /// How often `transfer` gave the thread up, although it is tried again at once when it is pending.
    async fn turns_given(transfer: impl Future<Output = ()>) -> usize {
        let (mut transfer, mut turns) = (std::pin::pin!(transfer), 0);
        std::future::poll_fn(|task| {
            let is_done = (0..3).any(|_| transfer.as_mut().poll(task).is_ready());
            turns += usize::from(!is_done);
            if is_done { Poll::Ready(turns) } else { Poll::Pending }
        })
        .await
    }

    #[tokio::test]
    async fn a_transfer_that_never_waits_gives_a_turn_after_each_piece_and_arrives_whole() {
        const TLS_RECORD: usize = 16 << 10;
        for (length, turns) in [(100, 0), (CHUNK_BYTES + 1, 1), (5 * CHUNK_BYTES + 7, 5)] {
            let sent: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
            for step in [length, TLS_RECORD] {
                let (mut reader, mut read) = (TakingTurns::new(&sent[..]), vec![0; length]);
                let reading = async {
                    for part in read.chunks_mut(step) {
                        reader.read_exact(part).await.unwrap();
                    }
                };
                assert_eq!(turns_given(reading).await, turns);
                assert!(read == sent);

                let mut writer = TakingTurns::new(Vec::new());
                let writing = async {
                    for part in sent.chunks(step) {
                        let (head, rest) = part.split_at(part.len() / 100);
                        writer.write_all_buf(&mut Buf::chain(head, rest)).await.unwrap();
                    }
                };
                assert_eq!(turns_given(writing).await, turns);
                assert!(*writer.get_ref() == sent);
            }
        }
    }
}
