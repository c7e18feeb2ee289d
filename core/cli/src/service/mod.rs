//! `sb service`: Switchboard as systemd user units.

mod units;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use switchboard_proto::{home, v1::Empty};
use units::{CORE, EDGE, HTTP_SOCKET, MARK, TLS_SOCKET};

use crate::{
    core::{Core, dismiss_brief},
    output::{Output, warn},
};

/// The sockets first: while one listens, any connection would start the edge again.
const NAMES: [&str; 4] = [HTTP_SOCKET, TLS_SOCKET, EDGE, CORE];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write systemd user units for this home, and start them now and at each login
    Install(Options),
    /// Stop the units and remove them; the home is left as it is
    Uninstall(Options),
}

#[derive(clap::Args)]
pub struct Options {
    /// Only change the unit files, and do not run systemctl
    #[arg(long)]
    files_only: bool,
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let config =
        home::path_variable("XDG_CONFIG_HOME").or_else(|| Some(home::path_variable("HOME")?.join(".config")));
    let dir = config.context("HOME is not set, so there is no folder for user units")?.join("systemd/user");
    match command {
        Command::Install(options) => install(&dir, &options, output).await,
        Command::Uninstall(options) => uninstall(&dir, &options, output),
    }
}

async fn install(dir: &Path, options: &Options, output: Output) -> Result<()> {
    let core = Core::any().await?;
    ensure!(
        options.files_only || !core.is_running || is_ours(&dir.join(CORE)),
        "Switchboard is already running outside systemd. Stop `sb up`, then run this again."
    );
    let units = units::all(&core.admin().settings(Empty {}).await?.into_inner().variables)?;
    dismiss_brief().await;
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| name.starts_with("SB_") && !units::is_carried(name)) {
        warn(&format!(
            "the service will not have {name}. If it should, set it in an env file of connections.yaml."
        ));
    }

    let present: Vec<_> = NAMES.into_iter().filter(|name| dir.join(name).exists()).collect();
    options.switch_off(&present)?;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    remove_ours(dir)?;
    for (name, text) in &units {
        let path = dir.join(name);
        set_aside(&path)?;
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let enabled: Vec<_> = units.iter().map(|(name, _)| *name).filter(|name| *name != EDGE).collect();
    options.systemctl(&["daemon-reload"])?;
    options.systemctl(&[&["enable", "--now"], &enabled[..]].concat())?;

    let paths: Vec<_> = units.iter().map(|(name, _)| dir.join(name)).collect();
    output.report(&json!({ "units": listing(&paths), "started": !options.files_only }), |_| {
        paths.iter().for_each(|path| say!("Wrote {}", path.display()));
        match options.files_only {
            true => say!("Start them with `systemctl --user enable --now {}`.", enabled.join(" ")),
            false => {
                say!("Switchboard is running. See `sb status`, and `journalctl --user -u 'switchboard*'`.")
            }
        }
        say!("To keep it running while you are logged out, run `loginctl enable-linger`.");
    })
}

fn uninstall(dir: &Path, options: &Options, output: Output) -> Result<()> {
    let ours: Vec<_> = NAMES.into_iter().filter(|name| is_ours(&dir.join(name))).collect();
    options.switch_off(&ours)?;
    let removed = remove_ours(dir)?;
    if !removed.is_empty() {
        options.systemctl(&["daemon-reload"])?;
    }
    output.report(&json!({ "units": listing(&removed) }), |_| {
        removed.iter().for_each(|path| say!("Removed {}", path.display()));
        if removed.is_empty() {
            say!("{} has no unit that `sb service install` wrote.", dir.display());
        }
    })
}

fn listing(paths: &[PathBuf]) -> Vec<serde_json::Value> {
    paths.iter().map(|path| json!({ "path": path.to_string_lossy() })).collect()
}

fn is_ours(path: &Path) -> bool {
    fs::read(path).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

fn remove_ours(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths: Vec<_> = NAMES.iter().map(|name| dir.join(name)).filter(|path| is_ours(path)).collect();
    for path in &paths {
        fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(paths)
}

/// Keeps a unit that someone else wrote, under a name that is free.
fn set_aside(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        let mut kept = path.with_added_extension("bak");
        while kept.symlink_metadata().is_ok() {
            kept.add_extension("bak");
        }
        fs::rename(path, &kept).with_context(|| format!("cannot move {}", path.display()))?;
        warn(&format!(
            "the unit that was there is kept as {}. Its settings no longer apply.",
            kept.display()
        ));
    }
    Ok(())
}

impl Options {
    fn switch_off(&self, names: &[&str]) -> Result<()> {
        if names.is_empty() { Ok(()) } else { self.systemctl(&[&["disable", "--now"], names].concat()) }
    }

    fn systemctl(&self, args: &[&str]) -> Result<()> {
        if self.files_only {
            return Ok(());
        }
        let ran = std::process::Command::new("systemctl").arg("--user").args(args).output();
        let ran =
            ran.context("cannot run systemctl. Without systemd, use `sb up` with deploy/watchdog.sh")?;
        ensure!(
            ran.status.success(),
            "`systemctl --user {}` failed: {}\nWith --files-only, only the unit files are changed.",
            args.join(" "),
            String::from_utf8_lossy(&ran.stderr).trim()
        );
        Ok(())
    }
}
