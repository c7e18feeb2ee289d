//! Standard input and output. tokio's own hand each read and write to another thread, which costs
//! more than the rest of a call. So a pipe or a socket, which is what clients give, is polled instead.

use std::{io, os::fd::BorrowedFd};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl, fstat};
use switchboard_process::socket::Socket;
use tokio::io::{AsyncRead, AsyncWrite};

pub(super) type Reader = Box<dyn AsyncRead + Unpin>;
pub(super) type Writer = Box<dyn AsyncWrite + Unpin>;

/// Dropping it makes the streams block again, since a shell may hand them to its next command.
#[derive(Default)]
pub(super) struct Streams {
    changed: Vec<(BorrowedFd<'static>, OFlags)>,
}

impl Streams {
    pub(super) fn input(&mut self) -> io::Result<Reader> {
        Ok(match self.polled(rustix::stdio::stdin())? {
            Some(polled) => Box::new(polled),
            None => Box::new(tokio::io::stdin()),
        })
    }

    pub(super) fn output(&mut self) -> io::Result<Writer> {
        Ok(match self.polled(rustix::stdio::stdout())? {
            Some(polled) => Box::new(polled),
            None => Box::new(tokio::io::stdout()),
        })
    }

    fn polled(&mut self, stream: BorrowedFd<'static>) -> io::Result<Option<Socket>> {
        if !matches!(FileType::from_raw_mode(fstat(stream)?.st_mode), FileType::Fifo | FileType::Socket) {
            return Ok(None);
        }
        let flags = fcntl_getfl(stream)?;
        fcntl_setfl(stream, flags | OFlags::NONBLOCK)?;
        self.changed.push((stream, flags));
        Socket::over(stream.try_clone_to_owned()?).map(Some)
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        // Backwards, in case both are one socket.
        for (stream, flags) in self.changed.iter().rev() {
            let _ = fcntl_setfl(stream, *flags);
        }
    }
}
