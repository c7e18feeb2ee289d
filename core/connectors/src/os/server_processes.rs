//! Which processes are the server itself, rather than jobs that it started. Behind `sh -c` or `npx`, the
//! server is a descendant.

use std::{
    fs,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use super::processes::{descendants, stat_field};

#[derive(Default)]
pub(crate) struct ServerProcesses {
    root: Option<u32>,
    /// The server's standard input.
    pipe: PathBuf,
    /// The descendants that may have answered the handshake.
    readers: Vec<u32>,
}

impl ServerProcesses {
    /// Call it just after the handshake. A job may inherit the pipe, but one that starts later, is
    /// stopped now or has never written anything did not answer.
    pub(crate) async fn find(root: Option<u32>, pipe: Option<PathBuf>) -> Self {
        let (Some(pid), Some(pipe)) = (root, pipe) else { return Self { root, ..Self::default() } };
        let find = move || {
            let mut readers = descendants(pid);
            readers.retain(|pid| !is_stopped(*pid) && has_written(*pid) && holds(*pid, &pipe));
            Self { root, pipe, readers }
        };
        tokio::task::spawn_blocking(find).await.unwrap_or_default()
    }

    /// Whether the server is stopped by a signal.
    pub(crate) fn is_stopped(&self) -> bool {
        self.root.is_some_and(is_stopped)
            || self.readers.iter().any(|pid| is_stopped(*pid) && holds(*pid, &self.pipe))
    }
}

/// What `/proc` calls an open file. Both ends of a pipe have the same name.
pub(crate) fn name_of(file: &impl AsRawFd) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

fn is_stopped(pid: u32) -> bool {
    stat_field(pid, 0) == Some('T')
}

/// Under any number: some servers move their input away from 0, to keep it from their jobs.
fn holds(pid: u32, pipe: &Path) -> bool {
    let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.any(|file| fs::read_link(file.path()).is_ok_and(|name| name == pipe))
}

/// True also where the kernel keeps no count.
fn has_written(pid: u32) -> bool {
    !fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default().lines().any(|line| line == "wchar: 0")
}
