//! The calls that are particular to Linux, and the project's only `unsafe`.
#![allow(unsafe_code)]

mod activity;
mod confinement;
mod mark;
mod modes;
mod processes;
mod server_processes;
mod syscalls;

use std::{
    ffi::CStr,
    fs, io,
    os::{
        fd::{FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::Command,
};

pub(crate) use activity::{Activity, processor_share};
pub use confinement::check_confinement;
pub(crate) use confinement::{Access, Confinement, KERNEL_FOLDERS, SYSTEM_READ, SYSTEM_WRITE};
pub(crate) use mark::Mark;
pub use processes::tree_memory;
pub(crate) use processes::{descendants, kill_group, signal};
use rustix::process::Signal;
pub(crate) use server_processes::{ServerProcesses, name_of};

/// This program, even after an upgrade has replaced its file.
pub(crate) fn own_program() -> &'static Path {
    Path::new("/proc/self/exe")
}

/// Takes the name that `ps` shows, and the orphans of every descendant.
pub(crate) fn become_reaper(name: &CStr) -> io::Result<()> {
    rustix::thread::set_name(name)?;
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Takes a descriptor that the parent passed. Call it once, before anything is opened.
pub(crate) fn inherited(fd: RawFd) -> io::Result<OwnedFd> {
    fs::symlink_metadata(format!("/proc/self/fd/{fd}"))?;
    // SAFETY: it is open, as just seen, and nothing in this process has opened or taken it.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    rustix::io::fcntl_setfd(&fd, rustix::io::FdFlags::CLOEXEC)?;
    Ok(fd)
}

/// Has the kernel kill the child if the calling thread dies, as when its keeper is itself killed.
pub(crate) fn die_with_parent(command: &mut Command) {
    let ask = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}

/// Lets a long message cross in few turns. If Linux refuses, the pipe works as it is.
pub(crate) fn widen_pipe(pipe: impl std::os::fd::AsFd) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 512 << 10);
}
