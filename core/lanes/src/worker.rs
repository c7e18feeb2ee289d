//! A worker's processes. It runs under a supervisor, `sb lanes worker`, which outlives the runner,
//! keeps the time limit and writes down how the command ended.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_current_process_group, kill_process, kill_process_group, setsid};
use serde_json::Value;
use switchboard_process::{environment::sibling, procfs};
use tokio::process::{Child, Command};

use crate::{
    config::Lane,
    state::{Card, open_private, write_atomically},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    prompt_file: PathBuf,
    #[arg(long)]
    exit_file: PathBuf,
    #[arg(long)]
    minutes: f64,
    #[arg(long)]
    cwd: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub enum Exit {
    Succeeded,
    /// The text continues "the worker ".
    Failed(String),
}

pub fn timed_out(minutes: f64) -> String {
    format!("timed out after {minutes} minutes, and was killed")
}

/// Starts the supervisor and notes it on the card. It runs the command once it reads a byte, so
/// that no command runs before its card has been saved.
pub fn spawn(card: &mut Card, lane: &Lane, prompt: &str, minutes: f64, key: &str) -> Result<Child> {
    let prompt_file = card.prompt_file();
    write_atomically(&prompt_file, prompt.as_bytes())?;
    write_atomically(&card.log_file, b"")?;
    write_atomically(&card.exit_file, b"")?;
    let log = open_private(&card.log_file)?;
    let fill = |word: &String| {
        word.replace("{task_id}", &card.card).replace("{prompt_file}", &prompt_file.to_string_lossy())
    };
    let keyless = std::env::vars_os().filter(|(name, value)| {
        name != "SWITCHBOARD_TOKEN" && !String::from_utf8_lossy(value.as_bytes()).contains(key)
    });
    let mut command = Command::new(own_program()?);
    command.args(["lanes", "worker", "--minutes", &minutes.to_string()]);
    command.arg("--prompt-file").arg(&prompt_file).arg("--exit-file").arg(&card.exit_file);
    if let Some(cwd) = &lane.cwd {
        command.arg("--cwd").arg(cwd);
    }
    command.arg("--").args(lane.command.iter().map(fill)).env_clear().envs(keyless);
    let child = command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn();
    let child = child.context("cannot start a worker's supervisor")?;
    card.pid = child.id();
    (card.pid_start, card.boot) = (card.pid.and_then(start_time).into(), procfs::boot_id());
    Ok(child)
}

/// After an upgrade has replaced the file, Linux reports its old path with a suffix.
fn own_program() -> Result<PathBuf> {
    let installed = sibling("sb")?;
    Ok(if installed.exists() { installed } else { std::env::current_exe()? })
}

pub async fn supervise(args: Args) -> Result<()> {
    setsid().context("cannot detach")?;
    ensure!(std::io::stdin().read(&mut [0])? == 1, "the runner stopped before it had saved this run");
    let exit = run(&args).await.unwrap_or_else(|error| format!("could not be run: {error:#}"));
    let written = write_atomically(&args.exit_file, format!("{exit}\n").as_bytes());
    written.err().into_iter().for_each(|error| eprintln!("sb: {error:#}"));
    // Whatever the command has left running, and this process with it.
    Ok(kill_current_process_group(Signal::KILL)?)
}

/// Returns the exit code, or else a description of how it ended.
async fn run(args: &Args) -> Result<String> {
    let (program, arguments) = args.command.split_first().context("no command")?;
    let mut command = Command::new(program);
    if let Some(cwd) = &args.cwd {
        ensure!(cwd.is_dir(), "its cwd {} is not a folder", cwd.display());
        command.current_dir(cwd);
    }
    let mut child =
        command.args(arguments).stdin(File::open(&args.prompt_file)?).spawn().context(program.clone())?;
    let limit = Duration::try_from_secs_f64(60.0 * args.minutes)?;
    let Ok(status) = tokio::time::timeout(limit, child.wait()).await else {
        return Ok(timed_out(args.minutes));
    };
    let status = status?;
    let code = status.code().unwrap_or(1).to_string();
    Ok(status.signal().map_or(code, |signal| format!("was killed by signal {signal}")))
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
        code if code.parse::<i32>().is_ok() => Exit::Failed(format!("exited with code {code}")),
        words => Exit::Failed(words.to_owned()),
    })
}

/// Ends the worker's process group, unless its pid may be another's by now.
pub fn kill(card: &Card) {
    let Some(pid) = card.pid.filter(|pid| *pid > 1) else { return };
    let Some(group) = i32::try_from(pid).ok().and_then(Pid::from_raw) else { return };
    // A supervisor that was killed leaves its group behind, and a group's number is not reused.
    let was_killed = card.boot.is_some()
        && card.boot == procfs::boot_id()
        && start_time(pid).is_none()
        && fs::read(&card.exit_file).is_ok_and(|written| written.is_empty());
    if is_alive(card) {
        let _ = kill_process(group, Signal::KILL);
    } else if !was_killed {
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
