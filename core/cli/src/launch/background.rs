//! `sb up --detach`: leaves a supervisor running in a session of its own.

use std::{
    fs::{self, File, OpenOptions},
    io::{Read, Seek, SeekFrom},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use command_fds::{CommandFdExt, FdMapping};
use rustix::fs::OFlags;
use serde_json::json;
use switchboard_process::{
    environment::sibling,
    files::create_private_dir,
    home::{self, Sockets},
    output::Output,
    run_lock::RunLock,
};
use switchboard_proto::limits::HOLD_FOR_CORE;
use tokio::{
    io::AsyncReadExt,
    process::Command,
    time::{Instant, sleep, timeout},
};

use super::{POLL, is_listening, supervisors};
use crate::launch_env::FOLDERS;

/// A first start may have a database to convert.
const START_TIMEOUT: Duration = Duration::from_secs(50);
/// At a start, a longer log becomes `up.log.1`.
const MAX_LOG_BYTES: u64 = 1 << 20;

pub async fn run(output: Output) -> Result<()> {
    let (sockets, log) = (Sockets::locate()?, log_path()?);
    let is_new = start(&sockets, &log).await?;
    output.report(&json!({ "started": is_new, "log": log.to_string_lossy() }), |_| match is_new {
        true => say!("Switchboard is running in the background. See `sb status`; `sb down` stops it."),
        false => say!("Switchboard is already running. See `sb status`."),
    })
}

/// False if it was running, or someone else was starting it.
async fn start(sockets: &Sockets, log: &Path) -> Result<bool> {
    let began = Instant::now();
    loop {
        let starting = RunLock::Start.acquire(&sockets.dir).await;
        let starting =
            starting.with_context(|| format!("cannot lock {}/start.lock", sockets.dir.display()))?;
        if is_listening(sockets) {
            return Ok(false);
        }
        // A supervisor without a core is either about to start one, or about to end.
        let Some(pid) = supervisors(sockets).pop() else {
            return spawn(log).await.map(|()| true);
        };
        drop(starting);
        ensure!(
            began.elapsed() < HOLD_FOR_CORE,
            "`sb up` is running (pid {}), but its core is not. `sb doctor` says why.",
            pid.as_raw_nonzero()
        );
        sleep(POLL).await;
    }
}

/// Returns when the supervisor has written a byte to its standard output, which says that it serves.
async fn spawn(log_path: &Path) -> Result<()> {
    let mut log = open_log(log_path).with_context(|| format!("cannot open {}", log_path.display()))?;
    let logged_before = log.metadata()?.len();
    let program = sibling("sb")?;
    let mut command = Command::new(&program);
    command.args(["up", "--background"]).current_dir("/").env("SB_HOME", home::home()?).env_remove("SB_KEY");
    for name in FOLDERS {
        command.envs(home::path_variable(name).map(|dir| (name, dir)));
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.try_clone()?);
    command.fd_mappings(nulled_descriptors()?)?;
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let mut ready = child.stdout.take().context("no pipe to `sb up`")?;
    match timeout(START_TIMEOUT, ready.read_u8()).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(_)) => {
            child.wait().await?;
            let mut logged = Vec::new();
            log.seek(SeekFrom::Start(logged_before))?;
            log.read_to_end(&mut logged)?;
            let logged = String::from_utf8_lossy(&logged).trim().replace('\n', "; ");
            bail!("Switchboard did not start: {logged}")
        }
        Err(_) => bail!("Switchboard is still starting. See `sb status` and {}.", log_path.display()),
    }
}

fn log_path() -> Result<PathBuf> {
    let home = home::home()?;
    Ok(home::path_variable("SB_LOG_DIR").unwrap_or_else(|| home.join("logs")).join("up.log"))
}

fn open_log(path: &Path) -> std::io::Result<File> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    if path.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
        fs::rename(path, path.with_added_extension("1"))?;
    }
    OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)
}

/// `/dev/null` in place of each descriptor that our caller left open to us. One may be a pipe whose
/// end the caller waits for. Only Linux lists them.
fn nulled_descriptors() -> Result<Vec<FdMapping>> {
    let inherited = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let (number, info) =
            (entry.file_name().to_str()?.parse().ok()?, fs::read_to_string(entry.path()).ok()?);
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let flags = OFlags::from_bits_retain(u32::from_str_radix(flags.trim(), 8).ok()?);
        (number > 2 && !flags.contains(OFlags::CLOEXEC)).then_some(number)
    };
    let numbers: Vec<_> =
        fs::read_dir("/proc/self/fdinfo").into_iter().flatten().filter_map(inherited).collect();
    let blank = |child_fd| Ok(FdMapping { parent_fd: File::open("/dev/null")?.into(), child_fd });
    numbers.into_iter().map(blank).collect()
}
