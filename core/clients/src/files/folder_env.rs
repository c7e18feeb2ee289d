//! The variables that direnv or mise give a shell only while it is in one folder.
//! Their files are read and never run.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use serde_json::Value;
use switchboard_process::{environment::is_variable_name, home};

use super::{Document, Folders, env_file, read_text};

/// Scripts may load each other without end.
const MAX_SCRIPTS: usize = 32;
/// Commands of an `.envrc` that set nothing, or only where programs are found.
const HARMLESS_COMMANDS: &str = "PATH_add PATH_rm MANPATH_add watch_file watch_dir strict_env unstrict_env \
                                 log_status log_error env_vars_required direnv_version";
const LANGUAGES: &str = "go node nodejs nvm perl php pipenv poetry pyenv python python3 rbenv ruby uv";
/// Where mise looks in a folder, and how the names of its files begin there.
const MISE_LOCATIONS: [(&str, &[&str]); 8] = [
    ("", &["mise.", ".mise.", ".rtx."]),
    (".config", &["mise."]),
    ("mise", &["config."]),
    (".mise", &["config."]),
    (".config/mise", &["config.", "mise."]),
    ("mise/conf.d", &[""]),
    (".mise/conf.d", &[""]),
    (".config/mise/conf.d", &[""]),
];
/// The same in every folder, or else never taken from the shell.
const LOGIN_VARIABLES: [&str; 6] = ["HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "PATH"];

#[derive(Clone, Default)]
pub struct FolderEnv {
    /// Each variable that is seen to be set, with the file that sets it.
    pub set: HashMap<String, PathBuf>,
    /// A file that runs a program or a hook, and so may set any variable.
    pub sets_any: Option<PathBuf>,
}

impl FolderEnv {
    pub fn of(folder: &Path, folders: &Folders) -> Self {
        let mut env = Self::default();
        env.read_nearest_envrc(folder, &mut HashSet::new());
        // mise's global settings hold in every folder.
        let global = folders.variable_or("XDG_CONFIG_HOME", ".config").join("mise");
        let global = global.canonicalize().unwrap_or(global);
        for file in folder.ancestors().flat_map(mise_files).filter(|file| !file.starts_with(&global)) {
            env.read_mise(&file);
        }
        env.set.remove("PATH");
        env
    }

    /// What this shell may owe to its folder. A script that changes folder keeps what direnv had loaded.
    pub fn of_shell(folders: &Folders) -> Self {
        let mut env = Self::of(&folders.current, folders);
        if let Some(loaded) = home::variable("DIRENV_DIR") {
            env.add(Self::of(Path::new(loaded.trim_start_matches('-')), folders));
        }
        env
    }

    pub fn add(&mut self, other: Self) {
        self.set.extend(other.set);
        self.sets_any = self.sets_any.take().or(other.sets_any);
    }

    /// The file that sets this variable, or may.
    pub fn source_of(&self, name: &str) -> Option<&PathBuf> {
        let is_of_login = LOGIN_VARIABLES.contains(&name) || name.starts_with("XDG_");
        self.set.get(name).or(self.sets_any.as_ref().filter(|_| !is_of_login))
    }

    fn note(&mut self, name: &str, file: &Path) {
        self.set.insert(name.to_owned(), file.to_owned());
    }

    fn note_unknown(&mut self, file: &Path) {
        self.sets_any.get_or_insert_with(|| file.to_owned());
    }

    fn read_nearest_envrc(&mut self, folder: &Path, seen: &mut HashSet<PathBuf>) {
        if let Some(file) = folder.ancestors().map(|it| it.join(".envrc")).find(|file| file.is_file()) {
            self.read_script(&file, seen);
        }
    }

    /// Notes the assignments in a file, and gives its text.
    fn read_assignments(&mut self, file: &Path) -> String {
        // A pipe, as some password managers offer, would never end.
        let text = if file.exists() && !file.is_file() { None } else { read_text(file).ok() };
        if text.is_none() {
            self.note_unknown(file);
        }
        let text = text.flatten().unwrap_or_default();
        env_file::parse(&text).iter().for_each(|(name, _)| self.note(name, file));
        text
    }

    fn read_script(&mut self, file: &Path, seen: &mut HashSet<PathBuf>) {
        if seen.len() >= MAX_SCRIPTS {
            return self.note_unknown(file);
        } else if !seen.insert(file.to_owned()) {
            return;
        }
        for line in self.read_assignments(file).lines() {
            if shlex::split(line).and_then(|words| self.read_command(&words, file, seen)).is_none() {
                self.note_unknown(file);
            }
        }
    }

    /// `None` if there is no telling what it sets.
    fn read_command(&mut self, words: &[String], file: &Path, seen: &mut HashSet<PathBuf>) -> Option<()> {
        let (folder, words) = (file.parent()?, Vec::from_iter(words.iter().map(String::as_str)));
        if words.iter().any(|word| word.contains(';') || word.contains("&&") || word.contains("||")) {
            return None;
        }
        let is_in = |list: &str, word: &str| list.split_whitespace().any(|it| it == word);
        let path = |word: &str| {
            (!word.contains(['$', '~', '`', '*', '<']))
                .then(|| folder.join(word).components().collect::<PathBuf>())
        };
        match words[..] {
            [] => {}
            [command, ..] if is_in(HARMLESS_COMMANDS, command) => {}
            ["layout" | "use", language, ..] if is_in(LANGUAGES, language) => {}
            ["dotenv" | "dotenv_if_exists"] => drop(self.read_assignments(&folder.join(".env"))),
            ["dotenv" | "dotenv_if_exists", other] => {
                let other = path(other)?;
                self.read_assignments(&if other.is_dir() { other.join(".env") } else { other });
            }
            ["source_env" | "source_env_if_exists" | "source" | ".", other] => {
                let other = path(other)?;
                self.read_script(&if other.is_dir() { other.join(".envrc") } else { other }, seen);
            }
            ["source_up" | "source_up_if_exists"] => self.read_nearest_envrc(folder.parent()?, seen),
            ["export" | "unset", name] if is_variable_name(name) => self.note(name, file),
            _ => {
                for word in words.strip_prefix(&["export"]).unwrap_or(&words) {
                    let (name, _) = word.split_once('=').filter(|(name, _)| is_variable_name(name))?;
                    self.note(name, file);
                }
            }
        }
        Some(())
    }

    fn read_mise(&mut self, file: &Path) {
        let Ok(Document { root, .. }) = Document::read(file) else { return self.note_unknown(file) };
        let tables = root["env"].as_array().map_or(std::slice::from_ref(&root["env"]), Vec::as_slice);
        let mut loads = [&root["env_file"], &root["dotenv"], &root["settings"]["env_file"], &root["hooks"]]
            .iter()
            .any(|value| !value.is_null());
        for (name, value) in tables.iter().filter_map(Value::as_object).flatten() {
            match value.as_object().filter(|_| name == "_" || name == "mise") {
                Some(directives) => loads |= directives.keys().any(|key| key != "path" && key != "python"),
                None => self.note(name, file),
            }
        }
        if loads {
            self.note_unknown(file);
        }
    }
}

/// Those for every `MISE_ENV`, since any may be chosen.
fn mise_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for (within, starts) in MISE_LOCATIONS {
        let is_named = |name: &str| name.ends_with(".toml") && starts.iter().any(|it| name.starts_with(it));
        let listed = folder.join(within).read_dir().into_iter().flatten().flatten();
        let named = listed.filter(|file| is_named(&file.file_name().to_string_lossy()));
        files.extend(named.map(|file| file.path()).filter(|file| file.is_file()));
    }
    files
}
