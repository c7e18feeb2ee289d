//! The folders of a home.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use switchboard_config::{
    STARTER_CONNECTIONS, agents, connections, connections::Connections, edit, env::Env,
};
use switchboard_process::{home, home::Sockets};

#[derive(Clone)]
pub struct Layout {
    pub home: PathBuf,
    pub config: PathBuf,
    pub data: PathBuf,
    pub logs: PathBuf,
    pub sockets: Sockets,
    /// The variables as they were when the folders were found.
    pub env: Env,
}

impl Layout {
    /// Finds the folders, and creates those that are missing, private to this user.
    pub fn prepare(process: &Env) -> Result<Self> {
        let (home, sockets) = (home::home()?, Sockets::locate()?);
        let config = home::config_dir()?;
        let connections = config.join(connections::FILE_NAME);
        let env = Connections::load_env(&connections, process).unwrap_or_else(|_| process.clone());
        // A relative path is from the working directory in the environment, and from the home in a file.
        let folder = |name, usual| {
            home::path_variable(name).unwrap_or_else(|| home.join(env.get(name).unwrap_or(usual)))
        };
        let layout = Self {
            data: folder("SB_DATA_DIR", "data"),
            logs: folder("SB_LOG_DIR", "logs"),
            config,
            sockets,
            home: home.clone(),
            env: env.clone(),
        };
        for dir in [
            &layout.config,
            &layout.data,
            &layout.logs,
            &layout.sockets.dir,
            &layout.process_locks(),
            &layout.backups(),
        ] {
            create_private(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        if fs::symlink_metadata(&connections).is_err() {
            // Two cores may be here at once, and the first to take the home clears the other's draft.
            let written = edit::replace_file(&connections, STARTER_CONNECTIONS.as_bytes());
            if !connections.exists() {
                written.with_context(|| format!("cannot create {}", connections.display()))?;
            }
        }
        Ok(layout)
    }

    pub fn connections_file(&self) -> PathBuf {
        self.config.join(connections::FILE_NAME)
    }

    pub fn agents_file(&self) -> PathBuf {
        self.config.join(agents::FILE_NAME)
    }

    pub fn for_migration(&self) -> switchboard_migrate::Home<'_> {
        switchboard_migrate::Home {
            root: &self.home,
            data: &self.data,
            database: self.database(),
            backups: self.backups(),
            env: &self.env,
        }
    }

    pub fn database(&self) -> PathBuf {
        self.data.join("switchboard.db")
    }

    pub fn backups(&self) -> PathBuf {
        self.data.join("backups")
    }

    pub fn process_locks(&self) -> PathBuf {
        self.sockets.dir.join("processes")
    }
}

pub fn create_private(dir: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}
