//! `sb-dialer`: connects to the core for the sandboxed edge. For each byte that the edge sends, it
//! connects to `edge.sock` and passes back the descriptor. The edge cannot choose the address.

use std::{
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use switchboard_proto::{dial, link::Link};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::os;

/// The `argv[0]` under which `sb-edge` is the dialer.
pub const NAME: &str = "sb-dialer";

/// Answers with one byte: 0 beside a descriptor, or else the error's number. Ends with the edge.
pub fn main() -> Result<()> {
    os::set_process_name(NAME);
    let path = std::env::args_os().nth(1).context("the dialer needs a socket's path")?;
    let mut edge = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    switchboard_process::memory::release_start_up();
    while edge.read_exact(&mut [0]).is_ok() {
        let core = UnixStream::connect(&path);
        let number = |error: &io::Error| error.raw_os_error().and_then(|number| number.try_into().ok());
        let answer = [core.as_ref().err().map_or(0, |error| number(error).unwrap_or(u8::MAX))];
        let descriptors: Vec<_> = core.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        if rustix::net::sendmsg(&edge, &[IoSlice::new(&answer)], &mut control, SendFlags::empty()).is_err() {
            break;
        }
    }
    Ok(())
}

/// The edge's end of the socket to the dialer.
pub struct Dialer(UnixStream);

type ReplySender = oneshot::Sender<io::Result<OwnedFd>>;

impl Dialer {
    pub fn start(socket: &Path) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(os::own_program()?);
        // A group of its own, so that Ctrl-C leaves it to serve the edge's last calls.
        command.arg0(NAME).arg(socket).env_clear().process_group(0);
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()
            .context("cannot start the dialer")?;
        ours.set_nonblocking(true)?;
        Ok(Self(ours))
    }

    /// The link to the core, and a task that ends if the dialer does.
    pub fn into_link(self) -> io::Result<(Link, JoinHandle<io::Result<()>>)> {
        let (requests, waiting) = mpsc::channel(1);
        let dialing = tokio::spawn(relay(tokio::net::UnixStream::from_std(self.0)?, waiting));
        let link = Link::new(move || {
            let requests = requests.clone();
            Box::pin(async move {
                let (reply, answer) = oneshot::channel();
                let _ = requests.send(reply).await;
                let core = UnixStream::from(answer.await.map_err(|_| io::Error::other("the dialer ended"))??);
                core.set_nonblocking(true)?;
                dial::over(tokio::net::UnixStream::from_std(core)?).await
            })
        });
        Ok((link, dialing))
    }
}

/// One task owns the socket, so a cancelled request's answer is never read by the next one.
async fn relay(
    mut dialer: tokio::net::UnixStream,
    mut waiting: mpsc::Receiver<ReplySender>,
) -> io::Result<()> {
    loop {
        let reply = tokio::select! {
            Some(reply) = waiting.recv() => reply,
            // The dialer only writes replies, so this read means that it has exited.
            _ = dialer.read_u8() => return Ok(()),
        };
        dialer.write_u8(0).await?;
        let _ = reply.send(dialer.async_io(Interest::READABLE, || receive(&dialer)).await?);
    }
}

/// The outer error is about the dialer, the inner about the core.
fn receive(dialer: &tokio::net::UnixStream) -> io::Result<io::Result<OwnedFd>> {
    let (mut answer, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received =
        rustix::net::recvmsg(dialer, &mut [IoSliceMut::new(&mut answer)], &mut control, RecvFlags::empty())?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(descriptor.ok_or_else(|| io::Error::from_raw_os_error(answer[0].into())))
}
