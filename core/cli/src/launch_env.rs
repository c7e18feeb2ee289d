//! `launch.env`: the variables with which Switchboard starts when no shell starts it.
//!
//! A client's environment will not do. A desktop client has a short `PATH`, and a terminal client
//! has its own secrets and those of one project.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result};
use switchboard_process::{
    environment::{DESKTOP_VARIABLES, is_variable_name, process_variables},
    files::{cannot_write, create_private_dir, write_private},
    home, procfs,
};

const FILE_NAME: &str = "launch.env";
const HEADER: &str = "# The variables with which clients and the service start Switchboard.\n\
                      # `sb setup` updates them from its shell, and keeps those that you add.\n";

/// Made absolute, since Switchboard starts in another folder.
pub const FOLDERS: [&str; 4] = ["SB_RUN_DIR", "SB_CONFIG_DIR", "SB_DATA_DIR", "SB_LOG_DIR"];
/// How programs are found, and how they reach the network. Matched in any case.
const TOOLCHAIN: [&str; 14] = [
    "PATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "NODE_USE_ENV_PROXY",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "UV_NATIVE_TLS",
    "NPM_CONFIG_CAFILE",
];
/// These describe the login, and may differ after a reboot. So they are never saved, but taken from
/// whoever starts Switchboard, as are `XDG_*`, `LC_*` and the desktop's.
const LOGIN: [&str; 8] = ["HOME", "USER", "LOGNAME", "SHELL", "LANG", "TERM", "TZ", "TMPDIR"];
/// These belong to one caller. `SB_HOME` is where the file is.
const NEVER_SAVED: [&str; 4] = ["SB_HOME", "SB_KEY", "SB_PROJECT", "SB_SESSION"];

const MAX_ANCESTORS: usize = 8;

type Variables = BTreeMap<String, String>;

pub fn path() -> Result<PathBuf> {
    Ok(home::home()?.join(FILE_NAME))
}

pub struct LaunchEnv {
    home: PathBuf,
    saved: Variables,
}

impl LaunchEnv {
    /// As it was saved, or else what would be saved of this process.
    pub fn load() -> Result<Self> {
        Ok(Self { home: home::home()?, saved: read()?.unwrap_or_else(of_process) })
    }

    /// What `sb setup` saves: this shell's settings, over those that were saved.
    pub fn capture() -> Result<Self> {
        let mut saved = read()?.unwrap_or_default();
        // An `SB_*` setting stays: a shell that lacks it must not switch off a token or move the data.
        saved.retain(|name, _| !is_toolchain(name));

        saved.extend(of_process());
        Ok(Self { home: home::home()?, saved })
    }

    pub fn save(&self) -> Result<()> {
        if self.is_saved() {
            return Ok(());
        }
        let lines = self.saved.iter().map(|(name, value)| format!("{name}={}\n", quoted(value)));
        let (path, text) = (self.path(), HEADER.to_owned() + &lines.collect::<String>());
        let written = create_private_dir(&self.home).and_then(|()| write_private(&path, text.as_bytes()));
        written.with_context(|| cannot_write(&path))
    }

    pub fn is_saved(&self) -> bool {
        read().is_ok_and(|saved| saved.as_ref() == Some(&self.saved))
    }

    pub fn path(&self) -> PathBuf {
        self.home.join(FILE_NAME)
    }

    pub fn names(&self) -> Vec<String> {
        self.saved.keys().cloned().collect()
    }

    /// The whole environment of a Switchboard that is started now.
    pub fn variables(&self) -> Variables {
        let login = process_variables().filter(|(name, _)| is_login(name));
        let home = ("SB_HOME".to_owned(), self.home.to_string_lossy().into_owned());
        desktop_variables().into_iter().chain(login).chain(self.saved.clone()).chain([home]).collect()
    }

    /// Where its sockets will be.
    pub fn run_dir(&self) -> Result<PathBuf> {
        let named = self.saved.get("SB_RUN_DIR").filter(|dir| !dir.is_empty());
        Ok(std::path::absolute(named.map_or_else(|| self.home.join("run"), PathBuf::from))?)
    }
}

/// The saved settings for traces, which hold however Switchboard is started.
pub fn trace_variables() -> Result<Variables> {
    Ok(read()?.into_iter().flatten().filter(|(name, _)| name.starts_with("OTEL_")).collect())
}

/// The desktop's variables, each from the nearest ancestor that has it. Some clients hide them from
/// their servers, and one of those servers may start Switchboard for all clients.
fn desktop_variables() -> Variables {
    let environments = procfs::ancestors().take(MAX_ANCESTORS).filter_map(|it| procfs::environment(it.pid));
    let found = environments.flatten().filter(|(name, _)| DESKTOP_VARIABLES.contains(&name.as_str()));
    // In a map the last value wins, so the nearest goes last.
    found.collect::<Vec<_>>().into_iter().rev().collect()
}

fn is_toolchain(name: &str) -> bool {
    TOOLCHAIN.iter().any(|known| known.eq_ignore_ascii_case(name))
}

fn is_login(name: &str) -> bool {
    LOGIN.contains(&name)
        || DESKTOP_VARIABLES.contains(&name)
        || name.starts_with("XDG_")
        || name.starts_with("LC_")
}

fn of_process() -> Variables {
    let is_setting = |name: &str| is_toolchain(name) || name.starts_with("SB_");
    let may_save = |name: &str| is_variable_name(name) && is_setting(name) && !NEVER_SAVED.contains(&name);
    let mut variables: Variables = process_variables()
        .filter(|(name, value)| may_save(name) && !value.is_empty() && !value.contains('\n'))
        .collect();
    for name in FOLDERS {
        variables.extend(home::path_variable(name).map(|dir| (name.into(), dir.to_string_lossy().into())));
    }
    variables
}

fn read() -> Result<Option<Variables>> {
    let path = path()?;
    match fs::read_to_string(&path) {
        Ok(text) => Ok(Some(text.lines().filter_map(assignment).collect())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// A line in the syntax of systemd's `EnvironmentFile`.
fn assignment(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once('=')?;
    let (name, value) = (name.trim(), value.trim());
    let value = if value.starts_with(['"', '\'']) { shlex::split(value)?.concat() } else { value.to_owned() };
    is_variable_name(name).then(|| (name.to_owned(), value))
}

fn quoted(value: &str) -> String {
    let escape = |c: char| if matches!(c, '\\' | '"' | '$' | '`') { format!("\\{c}") } else { c.into() };
    format!("\"{}\"", value.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_value_is_read_back_as_it_was(value in "[^\n\0]*") {
            assert_eq!(assignment(&format!("A={}", quoted(&value))), Some(("A".into(), value)));
        }
    }
}
