//! What is kept from a sandboxed connector, whatever it is granted.

use std::path::{Path, PathBuf};

use switchboard_config::{
    connections::{Connections, Connector, SandboxPaths},
    directory,
    env::Env,
};
use switchboard_process::home::path_variable;

use crate::layout::Layout;

/// Each names a file or folder that would otherwise be in the home.
const MOVED_PARTS: [&str; 7] = [
    "SB_DIRECTORY_CONFIG",
    "SB_NOTES_DIR",
    "SB_OAUTH_NOTIFY_FILE",
    "SB_TASKS_DB",
    "SB_MEMORY",
    "SB_DIRECTORY",
    "SB_NOTES_DB",
];
/// Where `npx`, `uvx` and systemd find what to run: a base folder's variable, its usual place, and the rest.
const SHARED_CODE: [(&str, &str, &str); 6] = [
    ("HOME", "", ".npm"),
    ("HOME", "", ".npmrc"),
    ("XDG_CACHE_HOME", ".cache", "uv"),
    ("XDG_DATA_HOME", ".local/share", "uv"),
    ("XDG_CONFIG_HOME", ".config", "uv"),
    ("XDG_CONFIG_HOME", ".config", "systemd"),
];

impl Layout {
    /// Every place where Switchboard keeps something. A file in the home is named too, in case it is a link.
    pub fn private_paths(&self, connections: &Connections) -> Vec<PathBuf> {
        let env = &connections.env;
        let folders =
            [&self.home, &self.config, &self.data, &self.logs, &self.sockets.dir].map(PathBuf::clone);
        let files = [self.connections_file(), self.agents_file(), self.config.join(directory::FILE_NAME)];
        let data = [self.database(), self.backups(), self.sandboxes(), self.data.join("notes")];
        let moved = |name| path_variable(name).or_else(|| Some(self.home.join(env.get(name)?)));
        let client_keys =
            user_folder(env, "XDG_STATE_HOME", ".local/state").map(|state| state.join("switchboard"));
        let others = MOVED_PARTS.into_iter().filter_map(moved).chain(self.tls_key(env)).chain(client_keys);
        folders
            .into_iter()
            .chain(files)
            .chain(data)
            .chain(connections.env_files.clone())
            .chain(others)
            .collect()
    }

    pub fn tls_key(&self, env: &Env) -> Option<PathBuf> {
        Some(self.config.join(env.get("SB_TLS_KEY")?))
    }

    /// The paths are part of the definition, so a reload that moves a secret restarts the sandboxes.
    pub fn add_all_sandbox_paths(&self, mut connections: Connections) -> Connections {
        let mut connectors = std::mem::take(&mut connections.connectors);
        connectors
            .iter_mut()
            .for_each(|(name, connector)| self.add_sandbox_paths(name, connector, &connections));
        Connections { connectors, ..connections }
    }

    pub fn add_sandbox_paths(&self, name: &str, connector: &mut Connector, connections: &Connections) {
        let Some(sandbox) = &mut connector.sandbox else { return };
        let env = &connections.env;
        let caches = SHARED_CODE
            .iter()
            .filter_map(|(base, usual, rest)| Some(user_folder(env, base, usual)?.join(rest)));
        let on_path = env.get("PATH").into_iter().flat_map(std::env::split_paths);
        let ours = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
        sandbox.paths = Some(SandboxPaths {
            own_folder: self.sandboxes().join(name),
            private: self.private_paths(connections),
            shared_code: caches.chain(on_path).chain(ours).filter(|path| path.is_absolute()).collect(),
            user_home: env.get("HOME").map(PathBuf::from),
        });
    }

    fn sandboxes(&self) -> PathBuf {
        self.data.join("sandboxes")
    }
}

fn user_folder(env: &Env, variable: &str, usual: &str) -> Option<PathBuf> {
    env.get(variable).map(PathBuf::from).or_else(|| Some(Path::new(env.get("HOME")?).join(usual)))
}
