//! What the edge keeps of what it was started with: a few variables, and its listening sockets.

use std::{env, ffi::OsStr, fs::File, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use switchboard_process::{
    home::{EDGE_VARIABLES, Listener, Scheme, Sockets, variable},
    lifeline::MANAGER_VARIABLES,
};

use crate::os;

const NAME: &str = "sb-edge";
const SOCKET_VARIABLES: [&str; 4] = ["SB_RUN_DIR", "LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES"];
const FIRST_PASSED_FD: usize = 3;

/// Runs this program again if it has variables that it does not need. Unsetting one would leave
/// its value in memory.
pub fn reexec_with_clean_environment(sockets: &Sockets) -> Result<()> {
    let is_needed = |name: &OsStr| {
        EDGE_VARIABLES.iter().chain(&MANAGER_VARIABLES).chain(&SOCKET_VARIABLES).any(|known| name == *known)
    };
    if env::vars_os().all(|(name, _)| is_needed(&name)) {
        os::set_process_name(NAME);
        return Ok(());
    }
    let mut again = Command::new(os::own_program()?);
    again.arg0(NAME).args(env::args_os().skip(1)).env_clear();
    again.envs(env::vars_os().filter(|(name, _)| is_needed(name))).env("SB_RUN_DIR", &sockets.dir);
    Err(again.exec()).context("cannot start again with a clean environment")
}

/// The sockets that systemd or `sb up` passed. Any other inherited descriptor is closed, since the
/// sandbox only stops new ones being opened. Call this before anything is opened.
pub fn listeners() -> Result<Vec<Listener>> {
    let names = variable("LISTEN_FDNAMES").unwrap_or_default();
    let mut passed = listenfd::ListenFd::from_env();
    os::close_descriptors_from(FIRST_PASSED_FD + passed.len())?;
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    }
    let mut listeners = Vec::new();
    for index in 0..passed.len() {
        let is_tls = names.split(':').nth(index) == Some(Scheme::Https.word());
        let scheme = if is_tls { Scheme::Https } else { Scheme::Http };
        listeners.extend(passed.take_tcp_listener(index)?.map(|socket| Listener { socket, scheme }));
    }
    Ok(listeners)
}
