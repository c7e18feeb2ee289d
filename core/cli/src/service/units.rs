//! The text of the systemd user units.

use std::{collections::HashMap, net::ToSocketAddrs};

use anyhow::{Context, Result, anyhow, ensure};
use switchboard_process::{
    environment::sibling,
    home::{self, EDGE_VARIABLES, Scheme, Sockets},
};

use crate::launch_env;

pub const CORE: &str = "switchboard.service";
pub const EDGE: &str = "switchboard-edge.service";
pub const LANES: &str = "switchboard-lanes.service";
pub const HTTP_SOCKET: &str = "switchboard-edge.socket";
pub const TLS_SOCKET: &str = "switchboard-tls.socket";
/// The first line of each, by which ours are told from anyone else's.
pub const MARK: &str = "# Written by `sb service install`. Make changes with `systemctl --user edit`.\n";

/// Only what is surely no secret goes into a unit, whose environment `systemctl show` prints.
/// The rest is in `launch.env`.
const OTHER_VARIABLES: [&str; 3] = ["PATH", "SB_TLS_CERT", "SB_TLS_KEY"];

/// Each unit's name and text. `settings` are the edge's, as the core has them.
pub fn all(settings: &HashMap<String, String>) -> Result<Vec<(&'static str, String)>> {
    let mut units = vec![(CORE, core()?), (EDGE, edge()?)];
    let addresses = home::where_to_listen(|name| settings.get(name).cloned()).map_err(|why| anyhow!(why))?;
    for (name, scheme) in [(HTTP_SOCKET, Scheme::Http), (TLS_SOCKET, Scheme::Https)] {
        let lines = addresses.iter().filter(|address| address.0 == scheme);
        let lines: String = lines.map(|(_, host, port)| listen_line(host, *port)).collect::<Result<_>>()?;
        units.extend((!lines.is_empty()).then(|| (name, socket(scheme, &lines))));
    }
    Ok(units)
}

/// The line by which the core's unit names its home.
pub fn home_line() -> Result<String> {
    Ok(environment("SB_HOME", &home::home()?.to_string_lossy()))
}

/// The lines that give a service its variables.
fn variables() -> Result<String> {
    let mut variables = home_line()?;
    for name in launch_env::FOLDERS {
        variables.extend(home::path_variable(name).map(|path| environment(name, &path.to_string_lossy())));
    }
    for name in OTHER_VARIABLES.iter().chain(&EDGE_VARIABLES) {
        variables.extend(home::variable(name).map(|value| environment(name, &value)));
    }
    // This setting takes a path to the end of its line, without quotes, and as a pattern.
    let escape = |c: char| match c {
        '%' => "%%".into(),
        '\\' | '*' | '?' | '[' => format!("\\{c}"),
        c => c.to_string(),
    };
    let launch_env: String = launch_env::path()?.to_string_lossy().chars().map(escape).collect();
    ensure!(!launch_env.contains('\n'), "a service's home cannot have a line break in its path");
    Ok(format!("{variables}EnvironmentFile=-{launch_env}"))
}

/// Workers outlive the runner, whose next start finds them.
pub fn lanes() -> Result<String> {
    let (sb, variables) = (program("sb")?, variables()?);
    Ok(format!(
        "{MARK}
[Unit]
Description=Switchboard lanes
After={CORE}
StartLimitIntervalSec=0

[Service]
ExecStart={sb} lanes watch
{variables}
Restart=always
RestartSec=10
KillMode=process

[Install]
WantedBy=default.target
"
    ))
}

fn core() -> Result<String> {
    let (core, sb, variables) = (program("sb-core")?, program("sb")?, variables()?);
    Ok(format!(
        "{MARK}
[Unit]
Description=Switchboard core
Wants={EDGE}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={core}
ExecReload={sb} reload
{variables}
Restart=always
RestartSec=2
WatchdogSec=30
TimeoutStartSec=300
KillMode=mixed
TimeoutStopSec=20
OOMPolicy=continue

[Install]
WantedBy=default.target
"
    ))
}

fn edge() -> Result<String> {
    let (edge, run_dir) =
        (program("sb-edge")?, environment("SB_RUN_DIR", &Sockets::locate()?.dir.to_string_lossy()));
    Ok(format!(
        "{MARK}
[Unit]
Description=Switchboard edge
Requires={HTTP_SOCKET}
After={HTTP_SOCKET} {TLS_SOCKET} {CORE}
PartOf={CORE}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={edge}
{run_dir}Restart=always
RestartSec=1
WatchdogSec=30
KillMode=mixed
TimeoutStopSec=10
NoNewPrivileges=yes
"
    ))
}

fn socket(scheme: Scheme, listen_lines: &str) -> String {
    let word = scheme.word();
    format!(
        "{MARK}
[Unit]
Description=Switchboard {word} port

[Socket]
{listen_lines}FileDescriptorName={word}
Service={EDGE}

[Install]
WantedBy=sockets.target
"
    )
}

/// systemd takes no host names.
fn listen_line(host: &str, port: u16) -> Result<String> {
    ensure!(port != 0, "a service needs a fixed port, not {host}:0. Set one in SB_LISTEN or SB_TLS_LISTEN.");
    let address = (host, port).to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    let address =
        address.with_context(|| format!("cannot listen on {host}:{port}: no address has that name"))?;
    Ok(format!("ListenStream={address}\n"))
}

fn program(name: &str) -> Result<String> {
    Ok(quoted(&sibling(name)?.to_string_lossy()))
}

fn environment(name: &str, value: &str) -> String {
    format!("Environment={}\n", quoted(&format!("{name}={value}")))
}

/// One word of a unit file, whatever it holds.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '"' => format!("\\{c}"),
        '%' => "%%".into(),
        c if c.is_ascii_control() => format!("\\x{:02x}", c as u8),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
