//! Finding a server's processes after their keeper has been killed, when they are nobody's descendants.
//!
//! Each carries a mark in `RLIMIT_LOCKS`, which Linux has not enforced since 2.4. Unlike a process
//! group or a variable, it is inherited through `setsid`, `env -i` and a double fork.

use std::{fs, os::unix::process::CommandExt, path::Path, process::Command, time::Duration};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use sha2::{Digest, Sha256};
use switchboard_process::procfs::all_pids;

use super::processes::{signal, stat_field};

const RETRY: Duration = Duration::from_millis(20);
/// A process that is stuck in the kernel, or is another user's, is given up on.
const MAX_ROUNDS: usize = 100;

#[derive(Clone, Copy)]
pub(crate) struct Mark(u64);

impl Mark {
    /// The processes of the server that holds this lock.
    pub(crate) fn of(lock: &Path) -> Self {
        let digest = Sha256::digest(lock.as_os_str().as_encoded_bytes());
        Self(digest.iter().take(7).fold(1, |mark, byte| mark << 8 | u64::from(*byte)))
    }

    pub(crate) fn put_on(self, command: &mut Command) {
        let mark = Rlimit { current: Some(self.0), ..getrlimit(Resource::Locks) };
        let set = move || {
            // Under a hard limit, the server runs unmarked.
            let _ = setrlimit(Resource::Locks, mark);
            Ok(())
        };
        // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(set) };
    }

    /// Blocks. A process may fork between the listing and the signal, so this repeats.
    pub(crate) fn kill_all(self) {
        for _ in 0..MAX_ROUNDS {
            let members: Vec<u32> = all_pids().filter(|pid| self.is_on(*pid)).collect();
            if members.is_empty() {
                return;
            }
            members.into_iter().for_each(|pid| signal(pid, Signal::KILL));
            std::thread::sleep(RETRY);
        }
    }

    fn is_on(self, pid: u32) -> bool {
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
        let mark =
            limits.lines().find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().next());
        mark.is_some_and(|mark| mark.parse() == Ok(self.0)) && stat_field(pid, 0) != Some('Z')
    }
}
