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
    process::{Child, Command, ExitCode, Stdio},
    time::Duration,
};

use rustix::{
    process::{Signal, WaitOptions, WaitStatus},
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout},
};
use serde::{Deserialize, Serialize};
use switchboard_config::connections::{Program, Sandbox};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::OwnedWriteHalf},
    signal::unix::{self, SignalKind},
    time::{sleep, timeout},
};

use crate::{
    os,
    sandbox::{Confined, Layout},
};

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
pub(super) struct LaunchSpec {
    pub program: Program,
    pub sandbox: Option<Sandbox>,
    pub sandbox_home: String,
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
    let Err::<(), io::Error>(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{NAME}: {error}");
    ExitCode::FAILURE
}

async fn keep(control: std::os::unix::net::UnixStream) -> io::Result<()> {
    let (from_core, to_core) = UnixStream::from_std(control)?.into_split();
    let mut from_core = BufReader::new(from_core).lines();
    let spec: LaunchSpec = serde_json::from_str(&from_core.next_line().await?.unwrap_or_default())?;
    let mut terminate = unix::signal(SignalKind::terminate())?;
    let (mark, exits) = (os::Mark::of(&spec.lock), unix::signal(SignalKind::child())?);
    let mut tree = ProcessTree { to_core, server: 0, mark, exits };
    let lock = tokio::select! {
        lock = lock(&spec.lock) => lock?,
        _ = from_core.next_line() => return Ok(()),
    };
    // A keeper that exits cleanly empties its lock file. Otherwise its processes may still be running.
    if lock.metadata()?.len() > 0 {
        tree.mark.kill_all();
    }
    // On a full disk the server still starts.
    let _ = lock.set_len(1);
    let started = tokio::select! {
        started = tree.start(&spec) => started,
        _ = from_core.next_line() => Err("it was stopped".into()),
        _ = terminate.recv() => Err("it was stopped".into()),
    };
    match started {
        Ok(pid) => tree.server = pid,
        Err(how) => {
            tree.end_all(SHORT_GRACE).await;
            tree.report(Report::Ended { how }).await;
            return Ok(());
        }
    }
    release_pipes();
    tree.report(Report::Started { pid: tree.server }).await;

    switchboard_process::memory::release_start_up();
    let server = tree.server;
    let is_graceful = tokio::select! {
        line = from_core.next_line() => matches!(line, Ok(Some(_))),
        _ = terminate.recv() => false,
        _ = tree.reap(Until::Ends(server)) => false,
    };
    if is_graceful {
        let _ = timeout(GRACE, tree.reap(Until::Ends(server))).await;
    }
    tree.end_all(if is_graceful { GRACE } else { SHORT_GRACE }).await;
    let _ = lock.set_len(0);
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
fn spawn(
    program: &Program,
    mark: os::Mark,
    start: impl FnOnce(&mut Command) -> io::Result<Child>,
) -> Result<u32, String> {
    if !program.cwd.is_dir() {
        return Err("its `cwd` is not a folder".into());
    }
    let mut command = Command::new(&program.command);
    command.args(&program.args).env_clear().envs(&program.env).current_dir(&program.cwd).process_group(0);
    os::die_with_parent(&mut command);
    mark.put_on(&mut command);
    let name = Path::new(&program.command).file_name().unwrap_or_default().display();
    let child = start(&mut command).map_err(|error| format!("cannot run {name}: {error}"))?;
    Ok(child.id())
}

/// With our copies of the pipes gone, the core sees their end when the server closes its own.
fn release_pipes() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
    }
}

#[derive(PartialEq)]
enum Until {
    Ends(u32),
    NoneIsLeft,
}

struct ProcessTree {
    to_core: OwnedWriteHalf,
    server: u32,
    mark: os::Mark,
    exits: unix::Signal,
}

impl ProcessTree {
    async fn start(&mut self, spec: &LaunchSpec) -> Result<u32, String> {
        let Some(sandbox) = &spec.sandbox else { return spawn(&spec.program, self.mark, Command::spawn) };
        let name = spec.lock.file_stem().unwrap_or_default().to_string_lossy();
        let layout = Layout::open(&spec.program, sandbox, &spec.sandbox_home, &name)?;
        self.fetch(&layout).await?;
        let Confined { program, confinement } = layout.server()?;
        spawn(&program, self.mark, |command| confinement.spawn(command))
    }

    async fn fetch(&mut self, layout: &Layout<'_>) -> Result<(), String> {
        let _lock =
            lock(&layout.fetch_lock()).await.map_err(|error| format!("its sandbox has no lock: {error}"))?;
        let Some(Confined { program, confinement }) = layout.fetcher()? else { return Ok(()) };
        let fetcher = spawn(&program, self.mark, |command| {
            confinement.spawn(command.stdin(Stdio::null()).stdout(Stdio::null()))
        })?;
        let status = self.reap(Until::Ends(fetcher)).await;
        // Whatever an install script left running would still have the network.
        self.end_all(Duration::ZERO).await;
        match status.and_then(WaitStatus::exit_status) {
            Some(0) => layout.note_fetched(),
            _ => Err("its package could not be fetched. If it needs no fetching, put --offline first in its `args`".into()),
        }
    }

    async fn end_all(&mut self, mut wait: Duration) {
        let signal_all =
            |signal| os::descendants(std::process::id()).into_iter().for_each(|pid| os::signal(pid, signal));
        signal_all(Signal::TERM);
        // A process may fork between the listing and the signal, so this repeats until none is left.
        while timeout(wait, self.reap(Until::NoneIsLeft)).await.is_err() {
            signal_all(Signal::KILL);
            wait = RETRY;
        }
    }

    async fn report(&mut self, report: Report) {
        let line = format!("{}\n", serde_json::to_string(&report).unwrap_or_default());
        // An error means that the core has died.
        let _ = self.to_core.write_all(line.as_bytes()).await;
    }

    async fn reap(&mut self, until: Until) -> Option<WaitStatus> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let pid = pid.as_raw_pid().cast_unsigned();
                    if pid == self.server {
                        self.report(Report::Ended { how: describe(status) }).await;
                    }
                    if until == Until::Ends(pid) {
                        return Some(status);
                    }
                }
                Ok(None) => drop(self.exits.recv().await),
                Err(_) => return None,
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
