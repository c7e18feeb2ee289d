//! Starting Switchboard for a client that finds it down, and stopping it.

pub mod background;
pub mod down;

use std::{os::unix::fs::MetadataExt, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use switchboard_process::{environment::sibling, home, home::Sockets, run_lock::RunLock};
use tokio::process::Command;

use crate::{launch_env, launch_env::LaunchEnv, service};

const POLL: Duration = Duration::from_millis(10);

/// Whether this home has a `launch.env`, as after `sb setup`.
pub fn is_set_up() -> bool {
    launch_env::path().is_ok_and(|path| path.exists())
}

/// Saves this shell's variables for a start by a client, unless some have been saved.
pub fn remember_shell() -> Result<()> {
    let home = home::home()?;
    if !is_set_up() && home.is_dir() && may_use(&home) {
        LaunchEnv::capture()?.save()?;
    }
    Ok(())
}

/// Starts Switchboard on behalf of a client, and returns once the core listens.
///
/// Returns false, having done nothing, if the home is not this user's to start: it has no agents,
/// or it or its sockets belong to another installation.
pub async fn start() -> Result<bool> {
    let (launch, sockets) = (LaunchEnv::load()?, Sockets::locate()?);
    if is_listening(&sockets) {
        return Ok(true);
    }
    let is_ours = launch.run_dir()? == sockets.dir && may_use(&home::home()?) && may_use(&sockets.dir);
    if !is_ours || !(is_set_up() || has_agents()?) {
        return Ok(false);
    }
    // systemd may be out of reach, as over SSH without a login session.
    if service::is_installed() && service::start(&launch).await.is_ok() && is_listening(&sockets) {
        return Ok(true);
    }
    // Through a process that ends, so that Switchboard is no descendant of the client.
    let program = sibling("sb")?;
    let mut command = Command::new(&program);
    command.args(["up", "--detach"]).env_clear().envs(launch.variables()).current_dir("/").process_group(0);
    let ended = command.stdin(Stdio::null()).output().await;
    let ended = ended.with_context(|| format!("cannot run {}", program.display()))?;
    let stderr = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{}", stderr.trim().trim_start_matches("sb: "));
    Ok(true)
}

/// A file that cannot be parsed counts, so that the failed start tells the client what is wrong.
fn has_agents() -> Result<bool> {
    let Ok(text) = std::fs::read_to_string(home::config_dir()?.join("agents.yaml")) else { return Ok(false) };
    let file = serde_yaml::from_str::<serde_yaml::Value>(&text).ok();
    Ok(file.is_none_or(|file| file["agents"].as_mapping().is_some_and(|agents| !agents.is_empty())))
}

fn may_use(dir: &Path) -> bool {
    dir.metadata().ok().is_none_or(|dir| dir.uid() == rustix::process::geteuid().as_raw())
}

/// There are two only while one takes over from the other.
fn supervisors(sockets: &Sockets) -> Vec<Pid> {
    [RunLock::Foreground, RunLock::Background].iter().filter_map(|lock| lock.holder(&sockets.dir)).collect()
}

fn is_listening(sockets: &Sockets) -> bool {
    std::os::unix::net::UnixStream::connect(&sockets.core).is_ok()
}
