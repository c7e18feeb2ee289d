//! The clients that are known, and where each keeps its files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use switchboard_process::home::path_variable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    #[value(alias = "gemini-cli")]
    Gemini,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Hermes,
}

/// Where the user is.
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

    fn applications(&self) -> PathBuf {
        match cfg!(target_os = "macos") {
            true => self.home.join("Library/Application Support"),
            false => self.variable_or("XDG_CONFIG_HOME", ".config"),
        }
    }

    pub fn variable_or(&self, variable: &str, in_home: &str) -> PathBuf {
        path_variable(variable).unwrap_or_else(|| self.home.join(in_home))
    }
}

impl Client {
    /// Its name on the command line, and that of its agent.
    pub fn name(self) -> &'static str {
        ["claude-code", "claude-desktop", "codex", "gemini", "cursor", "vscode", "hermes"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["Claude Code", "Claude Desktop", "Codex", "Gemini CLI", "Cursor", "VS Code", "Hermes"][self as usize]
    }

    /// Its task lane, and the name under which it gets mail.
    pub fn short_name(self) -> &'static str {
        if self == Self::ClaudeCode { "claude" } else { self.name() }
    }

    /// The key under which its servers are.
    pub fn servers_key(self) -> &'static str {
        match self {
            Self::Codex | Self::Hermes => "mcp_servers",
            Self::Vscode => "servers",
            _ => "mcpServers",
        }
    }

    /// Whether it tells servers which folder it works in.
    pub fn gives_roots(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Gemini | Self::Cursor | Self::Vscode)
    }

    /// Its own folder.
    pub fn folder(self, folders: &Folders) -> PathBuf {
        match self {
            Self::ClaudeCode => folders.variable_or("CLAUDE_CONFIG_DIR", ".claude"),
            Self::ClaudeDesktop => folders.applications().join("Claude"),
            Self::Codex => folders.variable_or("CODEX_HOME", ".codex"),
            Self::Gemini => folders.variable_or("GEMINI_CLI_HOME", "").join(".gemini"),
            Self::Cursor => folders.home.join(".cursor"),
            Self::Vscode => folders.applications().join("Code/User"),
            Self::Hermes => folders.variable_or("HERMES_HOME", ".hermes"),
        }
    }

    /// The file with the servers that it has in every project.
    pub fn user_file(self, folders: &Folders) -> PathBuf {
        self.folder(folders).join(match self {
            Self::ClaudeCode => return folders.variable_or("CLAUDE_CONFIG_DIR", "").join(".claude.json"),
            Self::ClaudeDesktop => "claude_desktop_config.json",
            Self::Codex => "config.toml",
            Self::Gemini => "settings.json",
            Self::Cursor | Self::Vscode => "mcp.json",
            Self::Hermes => "config.yaml",
        })
    }

    /// Whether it has been run by this user, or could be.
    pub fn is_installed(self, folders: &Folders) -> bool {
        let is_cli = matches!(self, Self::ClaudeCode | Self::Codex | Self::Gemini | Self::Hermes);
        let path = std::env::var_os("PATH").unwrap_or_default();
        self.user_file(folders).exists()
            || self.folder(folders).is_dir()
            || is_cli && std::env::split_paths(&path).any(|folder| folder.join(self.short_name()).is_file())
    }

    /// The file with one project's servers, from that project's folder.
    pub fn project_file(self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode => Some(".mcp.json"),
            Self::Codex => Some(".codex/config.toml"),
            Self::Gemini => Some(".gemini/settings.json"),
            Self::Cursor => Some(".cursor/mcp.json"),
            Self::Vscode => Some(".vscode/mcp.json"),
            Self::ClaudeDesktop | Self::Hermes => None,
        }
    }
}
