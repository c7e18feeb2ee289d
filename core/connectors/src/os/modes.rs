//! `chmod` for a confined process. Landlock would let it open the home to every user, and a filter
//! cannot see paths; npm cannot do without the call. So the kernel passes it to the keeper, which
//! makes it on the caller's behalf where the caller may write.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, File, Permissions},
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt},
            net::UnixStream,
        },
    },
    path::{Path, PathBuf},
};

use libc::{c_int, c_long, seccomp_notif, seccomp_notif_resp};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags,
    },
};
use seccompiler::sock_filter;
use tokio::io::{Interest, unix::AsyncFd};

/// Applies `filter` to this thread, and gives the descriptor on which its calls arrive.
pub(super) fn listen(filter: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: `program` points at `len` instructions in the kernel's layout, which it only copies.
    match unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the call has just opened it.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as c_int) }),
    }
}

pub(super) fn send_listener(listener: &OwnedFd, to: &UnixStream) -> io::Result<()> {
    let (mut space, fds) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [listener.as_fd()]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&fds));
    Ok(rustix::net::sendmsg(to, &[IoSlice::new(b".")], &mut attached, SendFlags::empty()).map(drop)?)
}

pub(super) fn receive_listener(from: &UnixStream) -> io::Result<AsyncFd<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    rustix::net::recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut attached, flags)?;
    let listener = attached.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    let listener = listener.ok_or(io::ErrorKind::UnexpectedEof)?;
    // SAFETY: an `OwnedFd` stays open and the same for as long as it is held.
    Ok(unsafe { AsyncFd::register_with_interest(listener, Interest::READABLE) }?)
}

/// Answers calls until no confined process is left.
pub(super) async fn serve(listener: AsyncFd<OwnedFd>, writable: Vec<PathBuf>) {
    while let Ok(mut ready) = listener.readable().await {
        // Asking for a call blocks if there is none, whatever the descriptor's flags.
        let mut state = [PollFd::new(&listener, PollFlags::IN)];
        let _ = poll(&mut state, Some(&Timespec::default()));
        match state[0].revents() {
            events if events.contains(PollFlags::IN) => answer(listener.get_ref(), &writable),
            events if events.contains(PollFlags::HUP) => return,
            _ => ready.clear_ready(),
        }
        tokio::task::yield_now().await;
    }
}

/// Either request fails only if the caller has died meanwhile.
fn answer(listener: &OwnedFd, writable: &[PathBuf]) {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut call = seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: the request fills in a value of this type.
    if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } == 0 {
        let error =
            change_mode(&call, writable).err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EPERM));
        let mut reply = seccomp_notif_resp { id: call.id, val: 0, error: -error, flags: 0 };
        // SAFETY: the request reads a value of this type.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut reply) };
    }
}

/// The file is opened once, and that very file is judged and changed, so the caller gains nothing
/// by swapping a link or rewriting its arguments.
fn change_mode(call: &seccomp_notif, writable: &[PathBuf]) -> io::Result<()> {
    let (path, mode) = arguments(call)?;
    let file = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
    let (handle, about) = (format!("/proc/self/fd/{}", file.as_raw_fd()), file.metadata()?);
    let target = fs::read_link(&handle)?;
    // The keeper may be root, with rights that the caller has given up.
    let is_its_own =
        about.uid() == rustix::process::geteuid().as_raw() && (about.is_file() || about.is_dir());
    match is_its_own && writable.iter().any(|folder| target.starts_with(folder)) {
        true => fs::set_permissions(handle, Permissions::from_mode(mode as u32)),
        false => Err(io::Error::from_raw_os_error(libc::EPERM)),
    }
}

/// The path as the keeper can follow it, and the mode.
fn arguments(call: &seccomp_notif) -> io::Result<(PathBuf, u64)> {
    let (caller, [first, second, third, ..]) = (PathBuf::from(format!("/proc/{}", call.pid)), call.data.args);
    let descriptor = |fd| caller.join(if fd == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{fd}") });
    let (folder, address, mode) = match c_long::from(call.data.nr) {
        libc::SYS_fchmod => return Ok((descriptor(first as c_int), second)),
        libc::SYS_fchmodat => (first as c_int, second, third),
        _ => (libc::AT_FDCWD, first, second),
    };
    let mut text = [0; libc::PATH_MAX as usize];
    let length = File::open(caller.join("mem"))?.read_at(&mut text, address)?;
    let text = CStr::from_bytes_until_nul(&text[..length]).ok().filter(|text| !text.is_empty());
    let path = Path::new(OsStr::from_bytes(text.ok_or(rustix::io::Errno::NOENT)?.to_bytes()));
    // libc goes through /proc/self when it must not follow a link.
    Ok((
        path.strip_prefix("/proc/self")
            .map_or_else(|_| descriptor(folder).join(path), |own| caller.join(own)),
        mode,
    ))
}
