//! The core's side of a keeper.

use std::{io, os::fd::OwnedFd, process::Stdio, sync::OnceLock};

use command_fds::{CommandFdExt, FdMapping};
use switchboard_config::connections::Program;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{Mutex, watch},
};

use super::keeper::{self, LaunchSpec, Report};
use crate::{os, sandbox, scope::Scope, state::ConnectorState};

/// A running server. Dropping this ends it too, without the grace period of [`Self::stop`].
pub(super) struct Process {
    pub pid: u32,
    control: Mutex<OwnedWriteHalf>,
    state: watch::Receiver<ExitState>,
}

#[derive(Clone, Default)]
struct ExitState {
    /// How the server itself ended.
    exit: Option<String>,
    /// Its keeper has ended, and so has every descendant.
    is_over: bool,
}

type Reports = Lines<BufReader<OwnedReadHalf>>;

impl Process {
    pub(super) async fn start(
        program: &Program,
        connector: &ConnectorState,
        scope: &Scope,
        keeper_pid: &OnceLock<u32>,
    ) -> Result<(Self, ChildStdin, ChildStdout), String> {
        let mut program = program.clone();
        let sandbox = scope.definition.sandbox.clone();
        let inherited = connector.context.inherited.iter();
        let inherited = inherited
            .filter(|(name, _)| sandbox.is_none() || !sandbox::names_a_shared_folder(name))
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        program.env = inherited.chain(program.env).collect();
        let lock = connector.context.lock_dir.join(format!("{}@{}.lock", connector.name, scope.slot));
        let mark = os::Mark::of(&lock);
        let launched =
            launch(LaunchSpec { program, sandbox, lock, sandbox_home: scope.sandbox_home() }, connector)
                .await;
        let (mut keeper, control, mut reports) =
            launched.map_err(|error| format!("its keeper did not start: {error}"))?;
        let _ = keeper.id().map(|pid| keeper_pid.set(pid));
        let pid = match next_report(&mut reports).await {
            Some(Report::Started { pid }) => pid,
            Some(Report::Ended { how }) => return Err(how),
            None => {
                end_orphans(mark).await;
                return Err("its keeper ended at once".into());
            }
        };
        let (stdin, stdout) =
            keeper.stdin.take().zip(keeper.stdout.take()).ok_or("its keeper has no pipes")?;
        let (state, watched) = watch::channel(ExitState::default());
        tokio::spawn(watch_keeper(keeper, reports, pid, mark, state));
        Ok((Self { pid, control: Mutex::new(control), state: watched }, stdin, stdout))
    }

    /// How it ended, once it has.
    pub(super) async fn exit(&self) -> String {
        let mut state = self.state.clone();
        let ended = state.wait_for(|state| state.exit.is_some()).await;
        ended.ok().and_then(|state| state.exit.clone()).unwrap_or_default()
    }

    /// Returns when no descendant is left. Close its stdin first: it has two seconds to notice.
    pub(super) async fn stop(&self) {
        let _ = self.control.lock().await.write_all(b"\n").await;
        let _ = self.state.clone().wait_for(|state| state.is_over).await;
    }
}

async fn launch(
    spec: LaunchSpec,
    connector: &ConnectorState,
) -> io::Result<(Child, OwnedWriteHalf, Reports)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let (stderr, stderr_writer) = io::pipe()?;
    let mut command = Command::new(os::own_program());
    command.arg0(keeper::NAME).arg(&connector.name).env_clear().process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr_writer);
    let control = FdMapping { parent_fd: OwnedFd::from(theirs), child_fd: keeper::CONTROL_FD };
    let keeper = command.fd_mappings(vec![control]).map_err(io::Error::other)?.spawn()?;
    drop(command);

    let log = connector.log.clone();
    let thread = std::thread::Builder::new().name("sb-stderr".into()).stack_size(256 << 10);
    thread.spawn(move || log.copy(stderr))?;
    ours.set_nonblocking(true)?;
    let (reports, mut control) = UnixStream::from_std(ours)?.into_split();
    control.write_all(format!("{}\n", serde_json::to_string(&spec)?).as_bytes()).await?;
    Ok((keeper, control, BufReader::new(reports).lines()))
}

async fn next_report(reports: &mut Reports) -> Option<Report> {
    serde_json::from_str(&reports.next_line().await.ok()??).ok()
}

async fn end_orphans(mark: os::Mark) {
    let _ = tokio::task::spawn_blocking(move || mark.kill_all()).await;
}

async fn watch_keeper(
    mut keeper: Child,
    mut reports: Reports,
    pid: u32,
    mark: os::Mark,
    state: watch::Sender<ExitState>,
) {
    let how = match next_report(&mut reports).await {
        Some(Report::Ended { how }) => how,
        _ => {
            os::kill_group(pid);
            "its keeper was killed".to_owned()
        }
    };
    state.send_modify(|state| state.exit = Some(how));
    if !keeper.wait().await.is_ok_and(|status| status.success()) {
        end_orphans(mark).await;
    }
    state.send_modify(|state| state.is_over = true);
}
