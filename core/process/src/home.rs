//! Where the home and its sockets are.

use std::{env, io, net::TcpListener, path::PathBuf};

/// Where the edge listens unless `SB_LISTEN` says otherwise.
pub const DEFAULT_LISTEN: &str = "127.0.0.1:3930";

/// The settings that an edge may know, from its environment or from the core. None is a secret.
pub const EDGE_VARIABLES: [&str; 9] = [
    "SB_LISTEN",
    "SB_TLS_LISTEN",
    "SB_PUBLIC_URL",
    "SB_URL",
    "SB_ALLOWED_HOSTS",
    "SB_ALLOWED_ORIGINS",
    "SB_TRUSTED_PROXIES",
    "SB_MAX_CONNECTIONS",
    "SB_CLIENT_TIMEOUT",
];

/// Connections that can wait while an edge is being replaced.
const BACKLOG: i32 = 4096;

/// The size of `sun_path` on macOS, less its terminator; Linux allows four more.
const MAX_SOCKET_PATH: usize = if cfg!(target_os = "linux") { 107 } else { 103 };

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("neither SB_HOME nor HOME is set. Set SB_HOME to the folder that Switchboard should use.")]
    Unknown,
    #[error(
        "{0} is too long for a socket path (the limit is {MAX_SOCKET_PATH} bytes). \
         Set SB_RUN_DIR to a shorter folder."
    )]
    SocketPathTooLong(PathBuf),
}

/// An environment variable; an empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A path from the environment, made absolute.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

/// `SB_HOME`, else `~/.switchboard`, or `~/switchboard` if only that one holds a config.
pub fn home() -> Result<PathBuf, HomeError> {
    if let Some(home) = path_variable("SB_HOME") {
        return Ok(home);
    }
    let user = path_variable("HOME").ok_or(HomeError::Unknown)?;
    let (ours, original) = (user.join(".switchboard"), user.join("switchboard"));
    let configured = |home: &PathBuf| home.join("config/connections.yaml").exists();
    Ok(if configured(&original) && !configured(&ours) { original } else { ours })
}

pub fn config_dir() -> Result<PathBuf, HomeError> {
    path_variable("SB_CONFIG_DIR").map_or_else(|| Ok(home()?.join("config")), Ok)
}

/// The addresses in `list`, the value of the variable `name`, each split at its last colon.
pub fn listen_addresses(name: &str, list: &str) -> Result<Vec<(String, u16)>, String> {
    let parse = |address: &str| {
        let (host, port) = address.rsplit_once(':')?;
        let host = host.trim_start_matches('[').trim_end_matches(']');
        Some((if host.is_empty() { "127.0.0.1" } else { host }.to_owned(), port.parse().ok()?))
    };
    let wrong = |text: &str| format!("{name}: {text:?} is not host:port, such as {DEFAULT_LISTEN}");
    let addresses = list.split(',').map(str::trim).filter(|address| !address.is_empty());
    let addresses: Vec<_> =
        addresses.map(|text| parse(text).ok_or_else(|| wrong(text))).collect::<Result<_, _>>()?;
    if addresses.is_empty() { Err(wrong(list)) } else { Ok(addresses) }
}

/// What is spoken on a listening socket. Its word is also the socket's name in `LISTEN_FDNAMES`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn word(self) -> &'static str {
        ["http", "https"][self as usize]
    }

    fn variable(self) -> &'static str {
        ["SB_LISTEN", "SB_TLS_LISTEN"][self as usize]
    }
}

/// Where these variables tell the edge to listen.
pub fn where_to_listen(
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Vec<(Scheme, String, u16)>, String> {
    let mut found = Vec::new();
    for (scheme, usual) in [(Scheme::Http, Some(DEFAULT_LISTEN)), (Scheme::Https, None)] {
        if let Some(list) = variable(scheme.variable()).as_deref().or(usual) {
            let addresses = listen_addresses(scheme.variable(), list)?;
            found.extend(addresses.into_iter().map(|(host, port)| (scheme, host, port)));
        }
    }
    Ok(found)
}

pub struct Listener {
    pub socket: TcpListener,
    pub scheme: Scheme,
}

impl Listener {
    /// Listens on each address in `SB_LISTEN` and `SB_TLS_LISTEN`.
    pub fn bind_all(variable: impl Fn(&str) -> Option<String>) -> Result<Vec<Self>, String> {
        let bind = |(scheme, host, port): (Scheme, String, u16)| {
            let listen = || {
                let socket = TcpListener::bind((host.as_str(), port))?;
                rustix::net::listen(&socket, BACKLOG)?;
                Ok(Self { socket, scheme })
            };
            listen().map_err(|error: io::Error| {
                let name = scheme.variable();
                format!("cannot listen on {host}:{port}: {error}. Set {name} to another address.")
            })
        };
        where_to_listen(variable)?.into_iter().map(bind).collect()
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", self.scheme.word(), self.socket.local_addr()?))
    }
}

#[derive(Clone, Debug)]
pub struct Sockets {
    pub dir: PathBuf,
    pub core: PathBuf,
    pub edge: PathBuf,
    pub admin: PathBuf,
}

impl Sockets {
    /// In `SB_RUN_DIR`, else in the home's `run/`.
    pub fn locate() -> Result<Self, HomeError> {
        let dir = path_variable("SB_RUN_DIR").map_or_else(|| home().map(|home| home.join("run")), Ok)?;
        let admin = dir.join("admin.sock");
        if admin.as_os_str().len() > MAX_SOCKET_PATH {
            return Err(HomeError::SocketPathTooLong(admin));
        }
        Ok(Self { core: dir.join("core.sock"), edge: dir.join("edge.sock"), admin, dir })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listen_addresses_split_at_the_last_colon() {
        let expected =
            [("::1", 80), ("::1", 81), ("localhost", 0)].map(|(host, port)| (host.to_owned(), port));
        assert_eq!(listen_addresses("SB_LISTEN", "[::1]:80, ::1:81,localhost:0,").unwrap(), expected);
        assert!(listen_addresses("SB_LISTEN", "3930").unwrap_err().contains("SB_LISTEN"));
        assert!(listen_addresses("SB_LISTEN", ",").is_err());
    }
}
