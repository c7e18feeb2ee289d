//! This process's environment: its variables, and the programs installed with it.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};

/// The variables with which a server reaches the user's screen, keyring and SSH agent.
pub const DESKTOP_VARIABLES: [&str; 6] = [
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "SSH_AUTH_SOCK",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
];

/// The variables whose names and values are UTF-8.
pub fn process_variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

pub fn is_variable_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// One of the programs that are installed beside this one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe().context("cannot find where sb is installed")?.with_file_name(name))
}
