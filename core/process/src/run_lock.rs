//! The locks in `run/` that say who supervises a home, and who may start it.
//!
//! They are POSIX locks: the kernel names the holder and forgets a dead one, so no pid goes stale.
//! A process loses such a lock by closing any descriptor of the file, so it never looks up its own.

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use rustix::{
    fs::{FlockOperation, fcntl_lock},
    io::Errno,
    process::{FlockType, Pid, Signal, fcntl_getlk, kill_process},
};
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(10);
/// Longer than a start or a stop takes.
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum RunLock {
    /// Held by `sb up` for as long as it runs.
    Foreground,
    /// Held by the supervisor that `sb up --detach` leaves behind.
    Background,
    /// Held during a start, so that many at once start one Switchboard.
    Start,
}

impl RunLock {
    fn file_name(self) -> &'static str {
        ["up.lock", "background.lock", "start.lock"][self as usize]
    }

    /// The lock lasts as long as the file. `None` if another process has it.
    pub fn try_acquire(self, run_dir: &Path) -> io::Result<Option<File>> {
        DirBuilder::new().recursive(true).mode(0o700).create(run_dir)?;
        let path = run_dir.join(self.file_name());
        let file = OpenOptions::new().create(true).write(true).truncate(false).mode(0o600).open(path)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Some(file)),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn acquire(self, run_dir: &Path) -> io::Result<File> {
        let began = Instant::now();
        loop {
            match self.try_acquire(run_dir)? {
                Some(file) => return Ok(file),
                None if began.elapsed() > MAX_WAIT => return Err(io::ErrorKind::TimedOut.into()),
                None => sleep(POLL).await,
            }
        }
    }

    pub fn holder(self, run_dir: &Path) -> Option<Pid> {
        let file = File::open(run_dir.join(self.file_name())).ok()?;
        fcntl_getlk(&file, &FlockType::WriteLock.into()).ok()??.pid
    }
}

/// Stops the background Switchboard, if one runs, for one that a person or a service manager starts.
/// No other starts in the background while the returned file is open.
///
/// Where the locks cannot be made, as in a system service's `run/`, there is nothing to stop.
pub async fn take_over(run_dir: &Path) -> Option<File> {
    let starting = RunLock::Start.acquire(run_dir).await.ok();
    if let Some(pid) = RunLock::Background.holder(run_dir) {
        let (_, began) = (kill_process(pid, Signal::TERM), Instant::now());
        while RunLock::Background.holder(run_dir).is_some() && began.elapsed() < MAX_WAIT {
            sleep(POLL).await;
        }
    }
    starting
}
