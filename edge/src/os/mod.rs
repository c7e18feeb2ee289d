//! The calls that are particular to Linux.

#[cfg(target_os = "linux")]
mod check;

pub use platform::*;
pub use switchboard_cage::{SandboxOptions, enter_sandbox};

/// The `argv[0]` under which `sb-edge` is the process that `--check-sandbox` aims at.
pub const TARGET_NAME: &str = "sb-target";

#[cfg(target_os = "linux")]
mod platform {
    use std::{ffi::CString, fs, io, os::fd::RawFd, path::PathBuf, time::Duration};

    pub use super::check::{check_sandbox, run_target};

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

    use super::SandboxOptions;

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
