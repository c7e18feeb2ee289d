//! A worker as the runner sees it: started under a supervisor, and found again by its card.

use std::{fs, os::unix::ffi::OsStrExt, path::PathBuf, process::Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use switchboard_process::{environment::sibling, procfs};
use tokio::process::{Child, Command};

use crate::{
    config::{Config, Lane, Program},
    state::{Card, open_private, write_atomically},
    supervisor::{self, CANCEL_SIGNAL, CANCELLED},
};

pub enum Exit {
    Succeeded,
    Cancelled,
    /// The text continues "the worker ".
    Failed(String),
}

pub struct Job {
    pub command: Vec<String>,
    /// `None` for the runner's own.
    pub folder: Option<PathBuf>,
    pub prompt: String,
}

/// Starts the supervisor and notes it on the card. It runs the command once it reads a byte, so
/// that no command runs before its card has been saved.
pub fn spawn(card: &mut Card, config: &Config, lane: &Lane, job: Job, runner_key: &str) -> Result<Child> {
    write_atomically(&card.prompt_file(), job.prompt.as_bytes())?;
    write_atomically(&card.log_file, b"")?;
    write_atomically(&card.exit_file, b"")?;
    let log = open_private(&card.log_file)?;
    let keyless = std::env::vars_os().filter(|(name, value)| {
        name != "SWITCHBOARD_TOKEN" && !String::from_utf8_lossy(value.as_bytes()).contains(runner_key)
    });

    let mut command = Command::new(own_program()?);
    command
        .args(switchboard_process::lane_run::SUPERVISOR)
        .args(["--minutes", &config.max_runtime_minutes.to_string()]);
    command.arg("--prompt-file").arg(card.prompt_file()).arg("--exit-file").arg(&card.exit_file);
    command.arg("--key-file").arg(card.key_file());
    if let Some(folder) = &job.folder {
        command.arg("--cwd").arg(folder);
    }
    command.args(matches!(lane.program, Program::Client { .. }).then_some("--built-in"));
    if card.run_id.is_some() {
        command.args([format!("--task={}", card.card), format!("--agent={}", lane.agent)]);
        command.args(lane.grants.iter().map(|grant| format!("--grant={grant}")));
        match config.trusted() {
            Some(trusted) => command.args(trusted.iter().map(|agent| format!("--trusted={agent}"))),
            None => command.arg("--trusts-all"),
        };
    }
    command.arg("--").args(job.command).env_clear().envs(keyless);
    let child = command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn();
    let child = child.context("cannot start a worker's supervisor")?;
    card.pid = child.id();
    (card.pid_start, card.boot) = (card.pid.and_then(start_time).into(), procfs::boot_id());
    Ok(child)
}

/// After an upgrade has replaced the file, Linux reports its old path with a suffix.
pub fn own_program() -> Result<PathBuf> {
    let installed = sibling("sb")?;
    Ok(if installed.exists() { installed } else { std::env::current_exe()? })
}

/// `None` while it runs.
pub fn exit(card: &Card) -> Option<Exit> {
    // Asked first, since it writes the file before it ends.
    let is_alive = is_alive(card);
    let written = fs::read_to_string(&card.exit_file).unwrap_or_default();
    Some(match written.trim() {
        "" if is_alive => return None,
        "" => Exit::Failed("crashed, or the machine restarted: it left no exit status".into()),
        "0" => Exit::Succeeded,
        CANCELLED => Exit::Cancelled,
        code if code.parse::<i32>().is_ok() => Exit::Failed(format!("exited with code {code}")),
        words => Exit::Failed(words.to_owned()),
    })
}

/// False if it has ended already.
pub fn cancel(card: &Card) -> bool {
    card.pid.filter(|_| is_alive(card)).inspect(|pid| supervisor::send(*pid, CANCEL_SIGNAL)).is_some()
}

/// Ends the worker's processes, but none by a pid that may be another's by now.
pub fn kill(card: &Card) {
    let Some(pid) = card.pid.filter(|pid| *pid > 1) else { return };
    let Some(group) = i32::try_from(pid).ok().and_then(Pid::from_raw) else { return };
    // A supervisor that was killed leaves its group behind, and a group's number is not reused.
    let was_killed = card.boot.is_some()
        && card.boot == procfs::boot_id()
        && start_time(pid).is_none()
        && fs::read(&card.exit_file).is_ok_and(|written| written.is_empty());
    let is_alive = is_alive(card);
    // A supervisor that is still there must not write down our killing as the worker's own end.
    is_alive.then(|| supervisor::send(pid, Signal::STOP));
    supervisor::kill_run(is_alive.then_some(pid), &card.key_file());
    if !is_alive && !was_killed {
        return;
    }
    let _ = kill_process_group(group, Signal::KILL);
}

fn is_alive(card: &Card) -> bool {
    let is_same = |start: u64| card.pid_start == start || card.pid_start == Value::String(start.to_string());
    (card.boot.is_none() || card.boot == procfs::boot_id())
        && card.pid.and_then(start_time).is_some_and(is_same)
}

/// In clock ticks since boot. `None` for a process that has ended.
fn start_time(pid: u32) -> Option<u64> {
    procfs::stat(pid).filter(|stat| !stat.is_zombie).map(|stat| stat.start_time)
}
