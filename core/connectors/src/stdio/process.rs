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

use super::keeper::{self, Orders, Report};
use crate::{os, sandbox, scope::Scope, state::Setup};

/// A running server. Dropping this ends it too, without the courtesy of [`Self::stop`].
pub(super) struct Process {
    pub pid: u32,
    control: Mutex<OwnedWriteHalf>,
    life: watch::Receiver<Life>,
}

#[derive(Clone, Default)]
struct Life {
    /// How the server itself ended.
    exit: Option<String>,
    /// Its keeper has ended, and so has every descendant.
    is_over: bool,
}

type Reports = Lines<BufReader<OwnedReadHalf>>;

impl Process {
    pub(super) async fn start(
        program: &Program,
        setup: &Setup,
        scope: &Scope,
        keeper_pid: &OnceLock<u32>,
    ) -> Result<(Self, ChildStdin, ChildStdout), String> {
        let mut program = program.clone();
        let sandbox = scope.definition.sandbox.clone();
        let inherited = setup.context.inherited.iter();
        let inherited = inherited
            .filter(|(name, _)| sandbox.is_none() || !sandbox::names_a_shared_folder(name))
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        program.env = inherited.chain(program.env).collect();
        let lock = setup.context.lock_dir.join(format!("{}@{}.lock", setup.name, scope.slot));
        let mark = os::Mark::of(&lock);
        let launched =
            launch(Orders { program, sandbox, lock, sandbox_home: scope.sandbox_home() }, setup).await;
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
        let (life, watched) = watch::channel(Life::default());
        tokio::spawn(follow(keeper, reports, pid, mark, life));
        Ok((Self { pid, control: Mutex::new(control), life: watched }, stdin, stdout))
    }

    /// How it ended, once it has.
    pub(super) async fn exit(&self) -> String {
        let mut life = self.life.clone();
        let ended = life.wait_for(|life| life.exit.is_some()).await;
        ended.ok().and_then(|life| life.exit.clone()).unwrap_or_default()
    }

    /// Returns when no descendant is left. Close its stdin first: it has two seconds to notice.
    pub(super) async fn stop(&self) {
        let _ = self.control.lock().await.write_all(b"\n").await;
        let _ = self.life.clone().wait_for(|life| life.is_over).await;
    }
}

async fn launch(orders: Orders, setup: &Setup) -> io::Result<(Child, OwnedWriteHalf, Reports)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let (stderr, stderr_writer) = io::pipe()?;
    let mut command = Command::new(os::own_program());
    command.arg0(keeper::NAME).arg(&setup.name).env_clear().process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr_writer);
    let control = FdMapping { parent_fd: OwnedFd::from(theirs), child_fd: keeper::CONTROL_FD };
    let keeper = command.fd_mappings(vec![control]).map_err(io::Error::other)?.spawn()?;
    drop(command);

    let log = setup.log.clone();
    let thread = std::thread::Builder::new().name("sb-stderr".into()).stack_size(256 << 10);
    thread.spawn(move || log.copy(stderr))?;
    ours.set_nonblocking(true)?;
    let (reports, mut control) = UnixStream::from_std(ours)?.into_split();
    control.write_all(format!("{}\n", serde_json::to_string(&orders)?).as_bytes()).await?;
    Ok((keeper, control, BufReader::new(reports).lines()))
}

async fn next_report(reports: &mut Reports) -> Option<Report> {
    serde_json::from_str(&reports.next_line().await.ok()??).ok()
}

async fn end_orphans(mark: os::Mark) {
    let _ = tokio::task::spawn_blocking(move || mark.kill_all()).await;
}

async fn follow(
    mut keeper: Child,
    mut reports: Reports,
    pid: u32,
    mark: os::Mark,
    life: watch::Sender<Life>,
) {
    let how = match next_report(&mut reports).await {
        Some(Report::Ended { how }) => how,
        _ => {
            os::kill_group(pid);
            "its keeper was killed".to_owned()
        }
    };
    life.send_modify(|life| life.exit = Some(how));
    if !keeper.wait().await.is_ok_and(|status| status.success()) {
        end_orphans(mark).await;
    }
    life.send_modify(|life| life.is_over = true);
}
