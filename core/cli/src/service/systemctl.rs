//! Running `systemctl --user`.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

/// Returns what it printed. `path` is searched instead of our own `PATH`, which may be a client's short one.
pub async fn run(args: &[&str], path: Option<&String>) -> Result<String> {
    let mut command = Command::new("systemctl");
    command.arg("--user").args(args).envs(path.map(|path| ("PATH", path))).stdin(Stdio::null());
    // Codex does not pass this on, and without it systemctl cannot find the user's manager.
    let runtime_dir = format!("/run/user/{}", rustix::process::getuid().as_raw());
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() && Path::new(&runtime_dir).is_dir() {
        command.env("XDG_RUNTIME_DIR", runtime_dir);
    }
    let ran =
        command.output().await.context("cannot run systemctl. Without systemd, use `sb up --detach`")?;
    let stderr = String::from_utf8_lossy(&ran.stderr);
    ensure!(ran.status.success(), "`systemctl --user {}` failed: {}", args.join(" "), stderr.trim());
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}
