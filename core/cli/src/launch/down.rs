//! `sb down`: stops Switchboard, however it was started.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;
use switchboard_process::{home::Sockets, output::Output, procfs, run_lock::RunLock};
use switchboard_proto::{admin::AdminApi, v1::Empty};
use tokio::{
    net::UnixStream,
    time::{Instant, sleep, timeout},
};
use tonic::Code;

use super::{POLL, is_listening, is_set_up, supervisors};
use crate::{launch_env::LaunchEnv, service};

/// Longer than `sb up` gives its core and its edge.
const STOP_TIMEOUT: Duration = Duration::from_secs(40);
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(output: Output) -> Result<()> {
    let was_running = stop().await?;
    output.report(&json!({ "stopped": was_running }), |_| match was_running {
        true if is_set_up() => say!("Switchboard has stopped. A client's next request starts it again."),
        true => say!("Switchboard has stopped."),
        false => say!("Switchboard is not running."),
    })
}

/// Returns when it has gone, with whether it was running.
pub async fn stop() -> Result<bool> {
    let sockets = Sockets::locate()?;
    let mut was_running = is_listening(&sockets);
    require_operator().await?;
    // First, since systemd would replace a core that is merely signalled.
    let by_systemd = if service::is_installed() { service::stop(&LaunchEnv::load()?).await } else { Ok(()) };
    // A start that is under way is finished, and then stopped.
    let _starting = match sockets.dir.exists() {
        true => RunLock::Start.acquire(&sockets.dir).await.ok(),
        false => None,
    };
    let supervisors = supervisors(&sockets);
    for &pid in &supervisors {
        was_running = true;
        terminate(pid).await?;
    }
    if supervisors.is_empty()
        && let Some(pid) = unsupervised_core(&sockets).await?
    {
        by_systemd?;
        // An `sb up` from before an upgrade holds no lock, and would start its core again.
        terminate(parent_sb(pid).unwrap_or(pid)).await?;
    }
    Ok(was_running)
}

/// A stopped core knows of no session, so an agent that stopped it could then do as it liked.
async fn require_operator() -> Result<()> {
    let Ok(Some(core)) = AdminApi::find().await else { return Ok(()) };
    match timeout(REFUSAL_TIMEOUT, core.admin().announce_stop(Empty {})).await {
        Ok(Err(refusal)) if refusal.code() == Code::PermissionDenied => Err(refusal.into()),
        // One that is stuck, or older, must still be stopped.
        _ => Ok(()),
    }
}

fn parent_sb(child: Pid) -> Option<Pid> {
    let parent = procfs::stat(procfs::stat(child.as_raw_pid().cast_unsigned())?.parent)?;
    Pid::from_raw(parent.pid.cast_signed()).filter(|_| parent.name == "sb")
}

async fn unsupervised_core(sockets: &Sockets) -> Result<Option<Pid>> {
    let Some(core) = AdminApi::find().await? else { return Ok(None) };
    let status = timeout(ANSWER_TIMEOUT, core.status()).await;
    let pid = status.context("the core does not answer. Its pid is in data/switchboard.pid")??.pid;
    // The two differ if systemd opened the socket, or if the core's pid is of another namespace.
    let listener = UnixStream::connect(&sockets.admin).await?.peer_cred()?.pid();
    ensure!(
        listener == Some(pid.cast_signed()),
        "Switchboard runs as a system service or in a container. Stop it there."
    );
    Ok(Pid::from_raw(pid.cast_signed()))
}

async fn terminate(pid: Pid) -> Result<()> {
    let (number, began) = (pid.as_raw_nonzero(), Instant::now());
    if is_alive(pid) {
        kill_process(pid, Signal::TERM)
            .with_context(|| format!("cannot stop pid {number}. Stop it as the user that runs it"))?;
    }
    while is_alive(pid) {
        ensure!(
            began.elapsed() < STOP_TIMEOUT,
            "pid {number} has not stopped. End it with `kill -9 {number}`."
        );
        sleep(POLL).await;
    }
    Ok(())
}

/// A process that has ended counts as gone even if its parent has not collected it.
fn is_alive(pid: Pid) -> bool {
    match procfs::stat(pid.as_raw_pid().cast_unsigned()) {
        Some(stat) => !stat.is_zombie,
        None => test_kill_process(pid) != Err(rustix::io::Errno::SRCH),
    }
}
