//! The calls that are particular to Linux, including the sandbox. Elsewhere the edge runs without one.

#[cfg(target_os = "linux")]
mod check;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod syscalls;

pub use platform::*;

/// The `argv[0]` under which `sb-edge` is the process that `--check-sandbox` aims at.
pub const TARGET_NAME: &str = "sb-target";

/// Ways to weaken the sandbox: to see what an older kernel would give, or to run under a profiler.
#[derive(Clone, Copy, clap::Args)]
pub struct SandboxOptions {
    /// Use no Landlock feature newer than this ABI; 0 turns Landlock off
    #[arg(long, value_name = "ABI")]
    landlock_abi: Option<u8>,
    /// Leave system calls unfiltered, which turns the cage off
    #[arg(long)]
    no_seccomp: bool,
}

pub struct SandboxStatus {
    pub is_on: bool,
    /// What confines this process, and why anything is missing.
    pub description: String,
}

#[cfg(target_os = "linux")]
mod platform {
    use std::{ffi::CString, fs, io, os::fd::RawFd, path::PathBuf, time::Duration};

    pub use super::{
        check::{check_sandbox, run_target},
        sandbox::enter_sandbox,
    };

    /// This program, even after an upgrade has replaced its file.
    pub fn own_program() -> io::Result<PathBuf> {
        Ok("/proc/self/exe".into())
    }

    /// Takes the name that `ps` shows.
    pub fn set_process_name(name: &str) {
        let _ = CString::new(name).map(|name| rustix::thread::set_name(&name));
    }

    /// Nothing in this process may own one of them yet.
    pub fn close_descriptors_from(first: usize) -> io::Result<()> {
        let number = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
        let open: Vec<RawFd> = fs::read_dir("/proc/self/fd")?.filter_map(number).collect();
        // One of them was the listing's own, and is closed already.
        for stray in open.into_iter().filter(|number| *number as usize >= first) {
            let _ = nix::unistd::close(stray);
        }
        Ok(())
    }

    /// Has the kernel drop the connection once what we sent has gone unread for this long.
    pub fn limit_unread_time(stream: &tokio::net::TcpStream, limit: Duration) {
        let _ = rustix::net::sockopt::set_tcp_user_timeout(stream, limit.as_millis() as u32);
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    pub use std::env::current_exe as own_program;

    use super::{SandboxOptions, SandboxStatus};

    pub fn enter_sandbox(_: SandboxOptions) -> SandboxStatus {
        SandboxStatus { is_on: false, description: "it needs Linux".into() }
    }

    pub fn check_sandbox(_: SandboxOptions, _as_json: bool) -> anyhow::Result<()> {
        anyhow::bail!("the cage needs Linux")
    }

    pub fn run_target() -> anyhow::Result<()> {
        Ok(())
    }

    pub fn set_process_name(_: &str) {}

    pub fn close_descriptors_from(_: usize) -> std::io::Result<()> {
        Ok(())
    }

    pub fn limit_unread_time(_: &tokio::net::TcpStream, _: std::time::Duration) {}
}
