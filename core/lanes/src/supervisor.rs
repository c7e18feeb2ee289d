//! `sb lanes worker`: the parent of one run. It outlives the runner, holds the run's key, keeps the
//! limits, leaves no process behind and writes down how the command ended.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setsid, wait};
use switchboard_process::{home::variable, lane_run, procfs};
use switchboard_proto::{admin::AdminApi, v1::lane_key};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{interval, sleep},
};

use crate::{key::Held, state::write_atomically};

/// In the exit file, in place of an exit code.
pub const CANCELLED: &str = "cancelled";
/// SIGTERM also comes when the machine shuts down, so a cancellation has a signal of its own.
pub const CANCEL_SIGNAL: Signal = Signal::USR1;
const MAX_LOG_BYTES: u64 = 256 << 20;
const TICK: Duration = Duration::from_secs(1);
const KILL_ROUNDS: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    prompt_file: PathBuf,
    #[arg(long)]
    exit_file: PathBuf,
    #[arg(long)]
    key_file: PathBuf,
    #[arg(long)]
    minutes: f64,
    #[arg(long)]
    cwd: Option<PathBuf>,
    /// The command is one of our own for a client
    #[arg(long)]
    built_in: bool,
    /// Without this, the run gets no key
    #[arg(long)]
    task: Option<String>,
    #[arg(long, default_value = "")]
    agent: String,
    #[arg(long)]
    grant: Vec<String>,
    #[arg(long)]
    trusted: Vec<String>,
    #[arg(long)]
    trusts_all: bool,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub async fn supervise(args: Args) -> Result<()> {
    setsid().context("cannot detach")?;
    // So that a process which detaches itself stays below this one.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).context("cannot adopt orphans")?;
    let (mut cancel, mut terminate) =
        (signal(SignalKind::user_defined1())?, signal(SignalKind::terminate())?);
    ensure!(std::io::stdin().read(&mut [0])? == 1, "the runner stopped before it had saved this run");
    let exit = tokio::select! {
        ran = run(&args) => ran.unwrap_or_else(|error| format!("could not be run: {error:#}")),
        _ = cancel.recv() => CANCELLED.to_owned(),
        _ = terminate.recv() => "was stopped by SIGTERM".to_owned(),
    };
    kill_run(Some(std::process::id()), &args.key_file);
    write_atomically(&args.exit_file, format!("{exit}\n").as_bytes())
}

/// Returns the exit code, or else a description of how it ended. The key ends with it.
async fn run(args: &Args) -> Result<String> {
    let (program, arguments) = args.command.split_first().context("no command")?;
    let mut command = Command::new(program);
    if let Some(cwd) = &args.cwd {
        ensure!(cwd.is_dir(), "its cwd {} is not a folder", cwd.display());
        command.current_dir(cwd).env("PWD", cwd);
    }
    command.args(arguments).stdin(File::open(&args.prompt_file)?).env(lane_run::KEY_FILE, &args.key_file);
    let key = switchboard_process::random::new_key();
    let held = match args.task {
        Some(_) => Some(register(args, &key).await.context("it got no key")?),
        None => None,
    };
    if held.is_some() {
        write_atomically(&args.key_file, key.as_bytes())?;
    }
    if args.built_in {
        command.env(lane_run::FOR_SERVERS, "1");
    } else if held.is_some() && variable("SB_KEY").is_none() {
        command.env("SB_KEY", &key);
    }
    let mut exits = signal(SignalKind::child())?;
    let child = Pid::from_child(&command.spawn().context(program.clone())?);
    let ended = async {
        loop {
            while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid == child {
                    let code = status.exit_status().unwrap_or(1).to_string();
                    return Ok(status
                        .terminating_signal()
                        .map_or(code, |signal| format!("was killed by signal {signal}")));
                }
            }
            exits.recv().await;
        }
    };
    // This clock stands still while the machine sleeps.
    let limit = sleep(Duration::try_from_secs_f64(60.0 * args.minutes)?);
    tokio::select! {
        ended = ended => ended,
        () = limit => Ok(format!("timed out after {} minutes, and was killed", args.minutes)),
        () = log_is_full() => Ok("wrote over 256 MiB to its log, and was killed".to_owned()),
        never = keep_key(args, &key, held) => never,
    }
}

async fn register(args: &Args, key: &str) -> Result<Held> {
    let run = lane_key::Run {
        id: args.task.clone().unwrap_or_default(),
        agent: args.agent.clone(),
        grants: args.grant.clone(),
        trusted: args.trusted.clone(),
        trusts_all: args.trusts_all,
    };
    Held::register(&AdminApi::running().await?, key, Some(run)).await
}

/// Each new core has to be given the key again.
async fn keep_key(args: &Args, key: &str, mut held: Option<Held>) -> ! {
    let has_key = held.is_some();
    loop {
        match held {
            Some(held) => held.lost().await,
            None if has_key => sleep(TICK).await,
            None => std::future::pending().await,
        }
        held = register(args, key).await.ok();
    }
}

/// Standard output is the log.
async fn log_is_full() {
    let mut ticks = interval(TICK);
    while rustix::fs::fstat(std::io::stdout()).is_ok_and(|log| log.st_size.unsigned_abs() <= MAX_LOG_BYTES) {
        ticks.tick().await;
    }
}

/// Kills every process below the supervisor, and any that has the run's mark in its environment:
/// those of a supervisor that was killed have other parents.
pub fn kill_run(supervisor: Option<u32>, key_file: &Path) {
    let mark = (lane_run::KEY_FILE.to_owned(), key_file.to_string_lossy().into_owned());
    let is_marked = |pid: &u32| procfs::environment(*pid).is_some_and(|variables| variables.contains(&mark));
    for _ in 0..KILL_ROUNDS {
        let below = supervisor.map(|pid| procfs::Tree::read().descendants(pid)).unwrap_or_default();
        let all = below.into_iter().chain(procfs::all_pids().filter(is_marked));
        let live: Vec<u32> =
            all.filter(|pid| procfs::stat(*pid).is_some_and(|stat| !stat.is_zombie)).collect();
        if live.is_empty() {
            break;
        }
        live.into_iter().for_each(|pid| send(pid, Signal::KILL));
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// An error means that it has gone.
pub fn send(pid: u32, signal: Signal) {
    let _ = i32::try_from(pid)
        .ok()
        .filter(|pid| *pid > 1)
        .and_then(Pid::from_raw)
        .map(|pid| kill_process(pid, signal));
}
