//! Reading and editing the user's files, whichever client they belong to.

pub mod comments;
mod document;
pub mod env_file;
mod folder_env;
pub mod git;
mod project;
mod rewrite;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use document::{Document, Files, Format, read_text, settings, write_or_delete, write_text};
pub use folder_env::FolderEnv;
pub use project::Project;
use switchboard_process::home::path_variable;

/// The user's home and current folder.
pub struct Folders {
    pub home: PathBuf,
    pub current: PathBuf,
}

impl Folders {
    pub fn locate() -> Result<Self> {
        let home = path_variable("HOME").context("HOME is not set, so no client's files can be found")?;
        Ok(Self { home, current: std::env::current_dir().context("the current folder is gone")? })
    }

    /// A path as people write it.
    pub fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(rest) => Path::new("~").join(rest).display().to_string().trim_end_matches('/').to_owned(),
            Err(_) => path.display().to_string(),
        }
    }

    /// Where desktop applications keep their settings.
    pub fn applications(&self) -> PathBuf {
        match cfg!(target_os = "macos") {
            true => self.home.join("Library/Application Support"),
            false => self.variable_or("XDG_CONFIG_HOME", ".config"),
        }
    }

    pub fn variable_or(&self, variable: &str, in_home: &str) -> PathBuf {
        path_variable(variable).unwrap_or_else(|| self.home.join(in_home))
    }
}
