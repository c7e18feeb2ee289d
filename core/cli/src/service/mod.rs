//! `sb service`: Switchboard as systemd user units.

mod systemctl;
mod units;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use switchboard_process::{
    files::cannot_write,
    home::{self, Sockets},
    output::{Output, warn},
    run_lock::RunLock,
};
use switchboard_proto::{
    admin::{AdminApi, stop_ephemeral},
    v1::Empty,
};
use units::{CORE, EDGE, HTTP_SOCKET, LANES, MARK, TLS_SOCKET};

use crate::launch_env::LaunchEnv;

/// The sockets first: while one listens, any connection would start the edge again.
const NAMES: [&str; 5] = [HTTP_SOCKET, TLS_SOCKET, LANES, EDGE, CORE];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write systemd user units for this home, and start them now and at each login
    Install {
        #[command(flatten)]
        options: Options,
        /// Also run `sb lanes watch`. Without this, it stays as it is
        #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
        lanes: Option<bool>,
    },
    /// Stop the units and remove them; the home is left as it is
    Uninstall(Options),
}

#[derive(clap::Args, Default)]
pub struct Options {
    /// Only change the unit files, and do not run systemctl
    #[arg(long)]
    files_only: bool,
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Install { options, lanes } => {
            let paths = install(&options, lanes).await?;
            output.report(&json!({ "units": listing(&paths), "started": !options.files_only }), |_| {
                paths.iter().for_each(|path| say!("Wrote {}", path.display()));
                let names = to_enable(paths.iter().filter_map(|path| path.file_name()?.to_str())).join(" ");
                match options.files_only {
                    true => say!("Start them with `systemctl --user enable --now {names}`."),
                    false => say!(
                        "Switchboard is running. See `sb status`, and `journalctl --user -u 'switchboard*'`."
                    ),
                }
                say!("To keep it running while you are logged out, run `loginctl enable-linger`.");
            })
        }
        Command::Uninstall(options) => {
            let (dir, removed) = (unit_dir()?, uninstall(&options).await?);
            output.report(&json!({ "units": listing(&removed) }), |_| {
                removed.iter().for_each(|path| say!("Removed {}", path.display()));
                if removed.is_empty() {
                    say!("{} has no unit that `sb service install` wrote.", dir.display());
                }
            })
        }
    }
}

fn unit_dir() -> Result<PathBuf> {
    let config =
        home::path_variable("XDG_CONFIG_HOME").or_else(|| Some(home::path_variable("HOME")?.join(".config")));
    Ok(config.context("HOME is not set, so there is no folder for user units")?.join("systemd/user"))
}

/// Whether our units are installed, and for this home.
pub fn is_installed() -> bool {
    let check = || -> Result<bool> {
        let unit = fs::read_to_string(unit_dir()?.join(CORE))?;
        Ok(unit.starts_with(MARK) && unit.contains(&units::home_line()?))
    };
    check().unwrap_or(false)
}

/// Whether a service could be installed without displacing anything: the systemd that answers is
/// this `HOME`'s, and has no Switchboard unit for another home or by another hand.
pub async fn is_available() -> bool {
    let is_for_our_home = |variables: String| {
        let theirs = variables.lines().find_map(|line| line.strip_prefix("HOME="));
        theirs.map(PathBuf::from) == home::path_variable("HOME")
    };
    unit_dir().is_ok_and(|dir| NAMES.iter().all(|name| dir.join(name).symlink_metadata().is_err()))
        && systemctl::run(&["show-environment"], None).await.is_ok_and(is_for_our_home)
}

/// Returns when the core serves. The edge's units come with it, if they can.
pub async fn start(launch: &LaunchEnv) -> Result<()> {
    systemctl::run(&["start", CORE], launch.variables().get("PATH")).await.map(drop)
}

pub async fn stop(launch: &LaunchEnv) -> Result<()> {
    // The runner waits for the next core, which would not start it again.
    let args: Vec<&str> =
        ["stop"].into_iter().chain(ours(&unit_dir()?)).filter(|name| *name != LANES).collect();
    systemctl::run(&args, launch.variables().get("PATH")).await.map(drop)
}

pub async fn install_or_leave_nothing() -> Result<()> {
    let installed = install(&Options::default(), None).await;
    if installed.is_err() {
        remove_even_without_systemd().await?;
    }
    installed.map(drop)
}

pub async fn remove_even_without_systemd() -> Result<()> {
    if uninstall(&Options::default()).await.is_err() {
        remove_ours(&unit_dir()?)?;
    }
    Ok(())
}

/// Returns the units' paths.
async fn install(options: &Options, lanes: Option<bool>) -> Result<Vec<PathBuf>> {
    let (dir, core) = (unit_dir()?, AdminApi::any().await?);
    let run_dir = Sockets::locate()?.dir;
    let in_background = RunLock::Background.holder(&run_dir).is_some();
    ensure!(
        options.files_only || !core.is_running || in_background || is_ours(&dir.join(CORE)),
        "Switchboard is already running outside systemd. Stop `sb up`, then run this again."
    );
    let mut units = units::all(&core.admin().settings(Empty {}).await?.into_inner().variables)?;
    if lanes.unwrap_or_else(|| is_ours(&dir.join(LANES))) {
        units.push((LANES, units::lanes()?));
    }
    stop_ephemeral().await;
    LaunchEnv::capture()?.save()?;

    let present: Vec<_> = NAMES.into_iter().filter(|name| dir.join(name).exists()).collect();
    options.switch_off(&present).await?;
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    remove_ours(&dir)?;
    for (name, text) in &units {
        let path = dir.join(name);
        set_aside(&path)?;
        fs::write(&path, text).with_context(|| cannot_write(&path))?;
    }
    options.systemctl(&["daemon-reload"]).await?;
    if in_background && !options.files_only {
        // The socket unit needs its port before the new core could take over.
        switchboard_process::run_lock::take_over(&run_dir).await;
    }
    let enabled = to_enable(units.iter().map(|(name, _)| *name));
    options.systemctl(&[&["enable", "--now"], &enabled[..]].concat()).await?;
    Ok(units.iter().map(|(name, _)| dir.join(name)).collect())
}

/// Returns the paths of the units that it removed.
async fn uninstall(options: &Options) -> Result<Vec<PathBuf>> {
    let dir = unit_dir()?;
    options.switch_off(&ours(&dir)).await?;
    let removed = remove_ours(&dir)?;
    if !removed.is_empty() {
        options.systemctl(&["daemon-reload"]).await?;
    }
    Ok(removed)
}

/// The edge is started by the others.
fn to_enable<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    names.filter(|name| *name != EDGE).collect()
}

fn ours(dir: &Path) -> Vec<&'static str> {
    NAMES.into_iter().filter(|name| is_ours(&dir.join(name))).collect()
}

fn listing(paths: &[PathBuf]) -> Vec<serde_json::Value> {
    paths.iter().map(|path| json!({ "path": path.to_string_lossy() })).collect()
}

fn is_ours(path: &Path) -> bool {
    fs::read(path).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

fn remove_ours(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths: Vec<_> = ours(dir).iter().map(|name| dir.join(name)).collect();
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
        let kept = kept.display();
        warn(&format!("the unit that was there is kept as {kept}. Its settings no longer apply."));
    }
    Ok(())
}

impl Options {
    async fn switch_off(&self, names: &[&str]) -> Result<()> {
        if names.is_empty() { Ok(()) } else { self.systemctl(&[&["disable", "--now"], names].concat()).await }
    }

    async fn systemctl(&self, args: &[&str]) -> Result<()> {
        if self.files_only {
            return Ok(());
        }
        let ran = systemctl::run(args, None).await;
        ran.map(drop)
            .map_err(|error| anyhow!("{error:#}\nWith --files-only, only the unit files are changed."))
    }
}
