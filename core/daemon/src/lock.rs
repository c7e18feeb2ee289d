//! One core to a home. The kernel's lock decides; the file's text only says who holds it.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

const RETRY: Duration = Duration::from_millis(10);
/// A new holder has written its name by then.
const NAMING: Duration = Duration::from_millis(200);
/// How long a real core lets an ephemeral one work before telling it to leave.
const COURTESY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Serving,
    Ephemeral,
    Stopping,
}

impl Role {
    fn word(self) -> &'static str {
        ["serving", "brief", "stopping"][self as usize]
    }
}

#[derive(Debug)]
pub struct HomeInUseError {
    data: PathBuf,
    pid: String,
}

impl std::fmt::Display for HomeInUseError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { data, pid } = self;
        write!(
            out,
            "another core (pid {pid}) is already using {}. Stop it, or set SB_HOME to another home.",
            data.display()
        )
    }
}

impl std::error::Error for HomeInUseError {}

pub struct HomeLock {
    file: File,
    /// Present while `switchboard.pid` is ours.
    pid_file: Option<PathBuf>,
}

impl HomeLock {
    /// Waits for a core that is short-lived or stopping; fails with [`HomeInUseError`] beside one that serves.
    pub async fn acquire(data: &Path, role: Role) -> Result<Self> {
        let path = data.join("switchboard.lock");
        let options = OpenOptions::new().create(true).write(true).truncate(false).mode(0o600).open(&path);
        let file = options.with_context(|| format!("cannot open {}", path.display()))?;
        let (began, mut holder) = (Instant::now(), (String::new(), Instant::now()));
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("cannot lock {}", path.display()));
                }
                Err(TryLockError::WouldBlock) => {}
            }
            let text = fs::read_to_string(&path).unwrap_or_default();
            if text != holder.0 {
                holder = (text, Instant::now());
            }
            let (pid, word) = holder.0.trim().split_once(' ').unwrap_or(("unknown", ""));
            if word == Role::Serving.word() && holder.1.elapsed() > NAMING || began.elapsed() > PATIENCE {
                return Err(HomeInUseError { data: data.to_owned(), pid: pid.to_owned() }.into());
            }
            if word == Role::Ephemeral.word() && role == Role::Serving && holder.1.elapsed() > COURTESY {
                let _ = pid.parse().ok().and_then(Pid::from_raw).map(|pid| kill_process(pid, Signal::TERM));
            }
            sleep(RETRY).await;
        }
        let lock = Self { file, pid_file: None };
        lock.declare(role);
        Ok(lock)
    }

    /// On a full disk the text may not be written, and the lock holds all the same.
    pub fn declare(&self, role: Role) {
        let _ = self.file.write_all_at(
            format!("{:<31}\n", format!("{} {}", std::process::id(), role.word())).as_bytes(),
            0,
        );
    }

    /// Writes `switchboard.pid`, for scripts that send SIGHUP.
    pub fn publish_pid(&mut self, data: &Path) -> std::io::Result<()> {
        let path = self.pid_file.insert(data.join("switchboard.pid"));
        switchboard_config::edit::replace_file(path, format!("{}\n", std::process::id()).as_bytes())
    }
}

impl Drop for HomeLock {
    fn drop(&mut self) {
        let _ = self.pid_file.as_ref().map(fs::remove_file);
        let _ = self.file.set_len(0);
    }
}
