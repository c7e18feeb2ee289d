//! `sb-keeper`: the parent of one server, which ends every descendant when the server exits, when
//! the core says so, or when the core dies. It relays no data: the server inherits the core's pipes.
//!
//! `PR_SET_PDEATHSIG` alone would miss the server behind `npx`, and anything that calls `setsid`.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    os::{
        fd::RawFd,
        unix::{fs::OpenOptionsExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::Duration,
};

use rustix::process::{Signal, WaitOptions, WaitStatus};
use serde::{Deserialize, Serialize};
use switchboard_config::connections::Program;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::OwnedWriteHalf},
    signal::unix::{self, SignalKind},
    time::{sleep, timeout},
};

use crate::os;

/// The `argv[0]` under which `sb-core` is a keeper.
pub const NAME: &str = "sb-keeper";
pub(super) const CONTROL_FD: RawFd = 3;
/// How long a server has to exit after its stdin closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
/// The same after SIGTERM when the core has died, and the next one may be waiting.
const SHORT_GRACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

/// Sent on the control socket, so that no secret is in the keeper's arguments or environment.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub program: Program,
    /// Held while the server lives, so that its successor waits for it even across a core's death.
    pub lock: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Started { pid: u32 },
    Ended { how: String },
}

pub fn main() -> ExitCode {
    let run = || {
        let control = std::os::unix::net::UnixStream::from(os::inherited(CONTROL_FD)?);
        control.set_nonblocking(true)?;
        os::become_reaper(c"sb-keeper")?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(keep(control))
    };
    run().map_or_else(
        |error: io::Error| {
            eprintln!("{NAME}: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn keep(control: std::os::unix::net::UnixStream) -> io::Result<()> {
    let (from_core, to_core) = UnixStream::from_std(control)?.into_split();
    let mut from_core = BufReader::new(from_core).lines();
    let orders: Orders = serde_json::from_str(&from_core.next_line().await?.unwrap_or_default())?;
    let mut terminate = unix::signal(SignalKind::terminate())?;
    let mut family = Family { to_core, server: 0, exits: unix::signal(SignalKind::child())? };
    let _lock = tokio::select! {
        lock = lock(&orders.lock) => lock?,
        _ = from_core.next_line() => return Ok(()),
    };
    match spawn(&orders.program) {
        Ok(pid) => family.server = pid,
        Err(how) => return Ok(family.report(Report::Ended { how }).await),
    }
    family.report(Report::Started { pid: family.server }).await;

    let is_courteous = tokio::select! {
        line = from_core.next_line() => matches!(line, Ok(Some(_))),
        _ = terminate.recv() => false,
        () = family.reap(Until::ServerEnds) => false,
    };
    if is_courteous {
        let _ = timeout(GRACE, family.reap(Until::ServerEnds)).await;
    }
    let signal_all =
        |signal| os::descendants(std::process::id()).into_iter().for_each(|pid| os::signal(pid, signal));
    signal_all(Signal::TERM);
    let mut wait = if is_courteous { GRACE } else { SHORT_GRACE };
    // A process may fork between the listing and the signal, so this repeats until none is left.
    while timeout(wait, family.reap(Until::NoneIsLeft)).await.is_err() {
        signal_all(Signal::KILL);
        wait = RETRY;
    }
    Ok(())
}

async fn lock(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => sleep(RETRY).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

/// The error names no expanded value, since agents may read it.
fn spawn(program: &Program) -> Result<u32, String> {
    if !program.cwd.is_dir() {
        return Err("its `cwd` is not a folder".into());
    }
    let mut command = Command::new(&program.command);
    command.args(&program.args).env_clear().envs(&program.env).current_dir(&program.cwd).process_group(0);
    os::die_with_parent(&mut command);
    let name = Path::new(&program.command).file_name().unwrap_or_default().display();
    let child = command.spawn().map_err(|error| format!("cannot run {name}: {error}"))?;
    // With our copies of the pipes gone, the core sees their end when the server closes its own.
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (
            rustix::stdio::dup2_stdin(&null),
            rustix::stdio::dup2_stdout(&null),
            rustix::stdio::dup2_stderr(&null),
        );
    }
    Ok(child.id())
}

#[derive(PartialEq)]
enum Until {
    ServerEnds,
    NoneIsLeft,
}

struct Family {
    to_core: OwnedWriteHalf,
    server: u32,
    exits: unix::Signal,
}

impl Family {
    async fn report(&mut self, report: Report) {
        let line = format!("{}\n", serde_json::to_string(&report).unwrap_or_default());
        // An error means that the core has died.
        let _ = self.to_core.write_all(line.as_bytes()).await;
    }

    async fn reap(&mut self, until: Until) {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid().cast_unsigned() == self.server => {
                    self.report(Report::Ended { how: describe(status) }).await;
                    if until == Until::ServerEnds {
                        return;
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) => drop(self.exits.recv().await),
                Err(_) => return,
            }
        }
    }
}

fn describe(status: WaitStatus) -> String {
    match status.terminating_signal() {
        Some(signal) => format!("it was killed by signal {signal}"),
        None => format!("it exited with status {}", status.exit_status().unwrap_or_default()),
    }
}
