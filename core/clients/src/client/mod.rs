//! The known clients. Each has a module with its [`Profile`]: its paths, format, quirks and approval rules.

pub mod claude_code;
mod claude_desktop;
mod codex;
mod cursor;
mod deny_rules;
mod entry;
mod env;
mod gemini;
mod hermes;
mod hook;
mod vscode;

use std::path::{Path, PathBuf};

use clap::ValueEnum;
pub use deny_rules::DenyRules;
pub use entry::{ENTRY, Entry, RUN_KEYS, SWITCHED_OFF, is_bridge, lists};
pub use env::ClientEnv;
use hook::HookFormat;
pub use hook::HookInput;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use crate::files::{Folders, Project, env_file};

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

/// What one client does differently from the others. A `&Value` is the content of its `user_file`.
pub struct Profile {
    /// Its name on the command line, and that of its agent.
    name: &'static str,
    title: &'static str,
    /// Its program, if it is run from a terminal.
    program: Option<&'static str>,
    folder: fn(&Folders) -> PathBuf,
    /// The file with the servers that it has in every project.
    user_file: fn(&Folders) -> PathBuf,
    /// The file with one project's servers, from that project's folder.
    pub project_file: Option<&'static str>,
    pub servers_key: &'static str,
    /// The files in its folder that it reads in every project, the one that wins first.
    pub instruction_files: &'static [&'static str],
    pub hooks: Option<HookFormat>,
    /// Makes its rules against Switchboard's commands, and against these folders.
    pub deny_rules: Option<fn(&[PathBuf], &Folders) -> DenyRules>,
    /// What the user is told after adding it.
    pub note: Option<&'static str>,
    pub placeholders: Placeholders,
    /// Its entries say `"type": "stdio"`.
    pub has_entry_type: bool,
    /// It does not always start a server in the workspace, so an entry has to ask for that.
    pub needs_cwd: bool,
    /// An entry's `env_vars` must list the variables that its server is to get.
    pub lists_env_vars: bool,
    /// An entry's `command` may be a whole command line.
    pub splits_command: bool,
    /// It expands a leading `~` in a command and its arguments.
    pub expands_tilde: bool,
    /// It tells servers which folder it works in.
    pub gives_roots: bool,
    /// It gives servers the shell's variables, and not only the basics.
    pub passes_shell_env: bool,
    /// It withholds variables whose names contain one of these.
    pub redacts: &'static [&'static str],
    /// Maps whose keys are the folders that it has a record of.
    pub project_lists: fn(&Value, &Folders) -> Vec<Value>,
    pub load_env: fn(Option<&Path>, &Folders) -> LoadedEnv,
    /// Drops entries that others of the same name hide, and holds back those that cannot move apart.
    pub reconcile: fn(&mut Vec<Entry>, &Folders),
    /// Whether the user has told it not to run the entry.
    pub is_switched_off: fn(&Entry, &Value, &Folders) -> bool,
    /// Why it would ask before it runs a project's entry.
    pub missing_approval: fn(&Entry, &Project, &Value, &Folders) -> Option<String>,
    /// Its OAuth redirect, from an entry's callback port and whether the entry has a client id.
    pub redirect_uri: fn(Option<u16>, bool) -> Option<String>,
}

pub enum Placeholders {
    None,
    /// `${NAME}`
    Braced,
    /// `$NAME` too.
    BracedOrBare,
}

/// The variables that a client takes from files, and the last file that has any.
type LoadedEnv = (IndexMap<String, String>, PathBuf);

impl Profile {
    const DEFAULT: Self = Self {
        name: "",
        title: "",
        program: None,
        folder: |_| PathBuf::new(),
        user_file: |_| PathBuf::new(),
        project_file: None,
        servers_key: "mcpServers",
        instruction_files: &[],
        hooks: None,
        deny_rules: None,
        note: None,
        placeholders: Placeholders::Braced,
        has_entry_type: false,
        needs_cwd: false,
        lists_env_vars: false,
        splits_command: false,
        expands_tilde: false,
        gives_roots: false,
        passes_shell_env: true,
        redacts: &[],
        project_lists: |_, _| Vec::new(),
        load_env: |_, _| LoadedEnv::default(),
        reconcile: |_, _| {},
        is_switched_off: |_, _, _| false,
        // For clients that keep approvals in a database. A file that came with a clone may never have had one.
        missing_approval: |entry, _, _, _| {
            let title = entry.profile().title;
            entry.is_tracked.then(|| format!("Git tracks its file, and only {title} knows whether you approved it. To import it, name the file"))
        },
        redirect_uri: |_, _| None,
    };
}

impl Client {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn profile(self) -> &'static Profile {
        match self {
            Self::ClaudeCode => &claude_code::PROFILE,
            Self::ClaudeDesktop => &claude_desktop::PROFILE,
            Self::Codex => &codex::PROFILE,
            Self::Gemini => &gemini::PROFILE,
            Self::Cursor => &cursor::PROFILE,
            Self::Vscode => &vscode::PROFILE,
            Self::Hermes => &hermes::PROFILE,
        }
    }

    pub fn name(self) -> &'static str {
        self.profile().name
    }

    pub fn title(self) -> &'static str {
        self.profile().title
    }

    /// Its task lane, and the name under which it gets mail.
    pub fn short_name(self) -> &'static str {
        self.profile().program.unwrap_or(self.name())
    }

    /// A file in its own folder.
    pub fn file(self, name: &str, folders: &Folders) -> PathBuf {
        self.folder(folders).join(name)
    }

    pub fn folder(self, folders: &Folders) -> PathBuf {
        (self.profile().folder)(folders)
    }

    pub fn user_file(self, folders: &Folders) -> PathBuf {
        (self.profile().user_file)(folders)
    }

    /// Whether it has been run by this user, or could be.
    pub fn is_installed(self, folders: &Folders) -> bool {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_on_path = |program| std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
        self.user_file(folders).exists()
            || self.folder(folders).is_dir()
            || self.profile().program.is_some_and(is_on_path)
    }

    /// The project folder that has `file` as this client's project file.
    pub fn project_of(self, file: &Path) -> Option<&Path> {
        let within = Path::new(self.profile().project_file?);
        file.ancestors().nth(within.components().count()).filter(|_| file.ends_with(within))
    }

    /// The folders that it has a record of, and that still exist.
    pub fn known_projects(self, user: &Value, folders: &Folders) -> IndexSet<PathBuf> {
        let lists = (self.profile().project_lists)(user, folders);
        let listed = lists.iter().filter_map(Value::as_object).flat_map(|list| list.keys()).map(Path::new);
        listed.filter(|folder| folder.is_absolute()).filter_map(|folder| folder.canonicalize().ok()).collect()
    }
}

fn untrusted(entry: &Entry, project: &Project, folders: &Folders) -> String {
    format!("{} is not trusted in {}", folders.show(&project.folder), entry.profile().title)
}

fn load_env_file(file: PathBuf) -> LoadedEnv {
    (env_file::read(&file).into_iter().collect(), file)
}

/// What the user's file holds for a folder, under any of its names.
fn answers_for<'a>(folder: &Path, user: &'a Value) -> impl Iterator<Item = &'a Value> {
    let known = user["projects"].as_object().into_iter().flatten();
    known
        .filter(move |(known, _)| Path::new(known).canonicalize().is_ok_and(|it| it == folder))
        .map(|(_, it)| it)
}
