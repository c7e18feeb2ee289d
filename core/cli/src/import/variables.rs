//! The variables that a client gives a server, beside those that the entry sets.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use switchboard_process::{environment::process_variables, home};

use super::{
    folder_env::FolderEnv,
    projects::{Project, settings},
    server::Server,
    text,
};
use crate::client::{Client, Folders, git, read_text};

/// A client's own settings, which no server needs.
const CLIENT_PREFIXES: [&str; 12] = [
    "ANTHROPIC_",
    "CLAUDE_",
    "GEMINI_",
    "DISABLE_",
    "ENABLE_",
    "BASH_",
    "MAX_",
    "MCP_",
    "OTEL_",
    "USE_BUILTIN_",
    "API_TIMEOUT_",
    "SB_",
];
/// Words of a command line that say nothing of which service it talks to.
const GENERIC_WORDS: &str = "mcp server servers npx npm uvx uv node python run bin git ssh xdg lc sb gpg \
                             claude gemini codex vscode term home user path shell bash zsh env tmux cargo rust";
/// Services whose variables are not named after them.
const ALIASES: [(&str, &[&str]); 9] = [
    ("awslabs bedrock s3 dynamodb", &["AWS_"]),
    ("postgres postgresql pg", &["PGHOST", "PGPORT", "PGUSER", "PGPASS", "PGDATABASE", "PGSSL", "PGSERVICE"]),
    ("postgres postgresql pg mysql db database prisma", &["DATABASE_"]),
    ("kubernetes k8s kubectl helm", &["KUBECONFIG"]),
    ("gcloud gcp bigquery firebase", &["GOOGLE_", "CLOUDSDK_"]),
    ("github", &["GH_"]),
    ("terraform", &["TF_", "TFE_"]),
    ("atlassian", &["JIRA_", "CONFLUENCE_"]),
    ("mongodb", &["MDB_"]),
];
/// Gemini CLI keeps variables with such names from its servers.
const GEMINI_REDACTS: [&str; 9] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "AUTH", "CREDENTIAL", "PRIVATE", "CERT"];

/// What a client has from files of its own, in one project or in all.
#[derive(Default)]
pub struct ClientEnv {
    pub values: IndexMap<String, String>,
    /// The values come from a file that is for this client, so any server may count on them.
    is_own: bool,
    /// The variables that have another value in some folder in which the entry holds.
    pub varying: FolderEnv,
    /// Those that this shell may have only because of the folder that it is in.
    pub only_here: FolderEnv,
}

impl ClientEnv {
    pub fn of_unknown_client(folders: &Folders) -> Self {
        Self { only_here: FolderEnv::of_shell(folders), ..Self::default() }
    }

    pub fn in_project(client: Client, folder: &Path, folders: &Folders) -> Self {
        let (values, file) = load(client, Some(folder), folders);
        let varying = FolderEnv::of(folder, folders);
        Self { values, is_own: is_own(&file), varying, only_here: FolderEnv::of_shell(folders) }
    }

    /// For an entry that holds in the project's other worktrees too, and in the `known` folders below them.
    pub fn in_worktrees(
        client: Client,
        project: &Project,
        known: &IndexSet<PathBuf>,
        folders: &Folders,
    ) -> Self {
        let (mut env, others) =
            (Self::in_project(client, &project.folder, folders), project.in_other_worktrees());
        let is_below = |folder: &&PathBuf| {
            others.iter().chain([&project.folder]).any(|top| folder.starts_with(top))
                && Project::at(folder).repository == project.repository
        };
        for folder in others.iter().chain(known.iter().filter(is_below)) {
            env.compare_with(client, folder, folders);
        }
        // A worktree that lacks a value must not get that of another.
        let file = load(client, Some(&project.folder), folders).1;
        for (there, _) in others.iter().map(|folder| load(client, Some(folder), folders)) {
            let lacking = env.values.keys().filter(|name| !there.contains_key(*name));
            env.varying.set.extend(lacking.map(|name| (name.clone(), file.clone())));
        }
        env
    }

    pub fn everywhere(client: Client, projects: &IndexSet<PathBuf>, folders: &Folders) -> Self {
        let (values, file) = load(client, None, folders);
        let mut env = Self { values, is_own: is_own(&file), ..Self::of_unknown_client(folders) };
        // Claude Code records a worktree under its main one.
        let repositories = projects.iter().filter(|folder| folder.join(".git/worktrees").is_dir());
        let worktrees: Vec<PathBuf> = repositories.flat_map(|root| git::worktrees(root)).collect();
        for folder in projects.iter().chain(&worktrees).collect::<IndexSet<_>>() {
            env.compare_with(client, folder, folders);
        }
        env
    }

    fn compare_with(&mut self, client: Client, folder: &Path, folders: &Folders) {
        let (there, file) = load(client, Some(folder), folders);
        let differing = there.into_iter().filter(|(name, value)| self.values.get(name) != Some(value));
        self.varying.set.extend(differing.map(|(name, _)| (name, file.clone())));
        self.varying.add(FolderEnv::of(folder, folders));
    }

    /// The file that may choose this server's account, by a variable that neither it nor the entry names.
    pub fn unseen_source(&self, client: Option<Client>, name: &str, server: &Server) -> Option<&PathBuf> {
        let reads_shell =
            hands_on_shell(client) && !server.names_a_service() && !aliases(&words(name, server)).is_empty();
        self.varying.sets_any.as_ref().filter(|_| reads_shell)
    }

    /// The variables that this server inherits from its client and may well read.
    pub fn inherited(&self, client: Option<Client>, name: &str, server: &Server) -> IndexSet<String> {
        if !hands_on_shell(client) {
            return IndexSet::new();
        }
        let (words, prefixes) = (server.words(), prefixes(name, server));
        let is_spelt = |variable: &str| {
            let by_shell = |word: &String| {
                word.split('$').skip(1).any(|rest| rest.split(is_no_name).next() == Some(variable))
            };
            words.windows(2).any(|pair| matches!(&pair[0][..], "-e" | "--env") && pair[1] == variable)
                || words.iter().any(by_shell)
        };
        let is_for_all = |variable: &str| {
            self.is_own
                && self.values.contains_key(variable)
                && !CLIENT_PREFIXES.iter().any(|it| variable.starts_with(it))
        };
        let is_redacted = |variable: &str| {
            client == Some(Client::Gemini) && GEMINI_REDACTS.iter().any(|word| variable.contains(word))
        };
        let all = process_variables()
            .map(|(name, _)| name)
            .chain(self.values.keys().chain(self.varying.set.keys()).cloned());
        let mut inherited: IndexSet<String> = all
            .filter(|it| {
                is_spelt(it) || is_for_all(it) || prefixes.iter().any(|prefix| it.starts_with(prefix))
            })
            .filter(|it| {
                !is_redacted(it)
                    && !server.env.contains_key(it)
                    && !["HOME", "PATH", "PWD"].contains(&&it[..])
            })
            .collect();
        inherited.sort();
        inherited
    }
}

/// The others hand on only the basics.
fn hands_on_shell(client: Option<Client>) -> bool {
    !matches!(client, Some(Client::Codex | Client::ClaudeDesktop | Client::Hermes))
}

fn is_no_name(c: char) -> bool {
    !c.is_ascii_alphanumeric() && c != '_'
}

fn is_own(file: &Path) -> bool {
    file.parent().is_some_and(|folder| folder.ends_with(".gemini")) || !file.ends_with(".env")
}

/// The words of its names that may name a service.
fn words(name: &str, server: &Server) -> Vec<String> {
    let named = server.packages().into_iter().chain([name.to_lowercase()]).collect::<Vec<_>>().join(" ");
    let words = named.split(|c: char| !c.is_ascii_alphanumeric());
    let is_telling = |word: &&str| word.len() > 1 && !GENERIC_WORDS.split_whitespace().any(|it| it == *word);
    words.filter(is_telling).map(str::to_owned).collect()
}

fn aliases(words: &[String]) -> Vec<String> {
    let is_named = |service: &str| words.iter().any(|word| word == service);
    let aliases = ALIASES.iter().filter(|(services, _)| services.split(' ').any(is_named));
    aliases.flat_map(|(_, prefixes)| prefixes.iter().map(|prefix| (*prefix).to_owned())).collect()
}

/// How the variables of the service that a server is named after begin.
fn prefixes(name: &str, server: &Server) -> Vec<String> {
    let words = words(name, server);
    words.iter().map(|word| format!("{}_", word.to_uppercase())).chain(aliases(&words)).collect()
}

fn env_file(file: &Path) -> Vec<(String, String)> {
    text::env_file(&read_text(file).ok().flatten().unwrap_or_default())
}

/// The variables that a client takes from files, and the last file that has any.
fn load(client: Client, project: Option<&Path>, folders: &Folders) -> (IndexMap<String, String>, PathBuf) {
    let own = client.folder(folders);
    match client {
        Client::ClaudeCode => {
            let in_project = project.into_iter().flat_map(|folder| {
                ["settings.json", "settings.local.json"].map(|name| folder.join(".claude").join(name))
            });
            let (mut values, mut last) = (IndexMap::new(), PathBuf::new());
            for file in [own.join("settings.json")].into_iter().chain(in_project) {
                let Some(Value::Object(env)) = settings(&file).get("env").cloned() else { continue };
                let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                values.extend(env.into_iter().map(|(name, value)| (name, text(value))));
                last = file;
            }
            (values, last)
        }
        // It reads only the first file that it finds, and the shell wins.
        Client::Gemini => {
            let upward = project.into_iter().flat_map(Path::ancestors).chain(own.parent());
            let mut files = upward.flat_map(|folder| [folder.join(".gemini/.env"), folder.join(".env")]);
            let file = files.find(|file| file.is_file()).unwrap_or_default();
            (env_file(&file).into_iter().filter(|(name, _)| home::variable(name).is_none()).collect(), file)
        }
        Client::Codex | Client::Hermes => {
            (env_file(&own.join(".env")).into_iter().collect(), own.join(".env"))
        }
        _ => Default::default(),
    }
}

/// This shell's variables, for the core to keep those that its connectors use.
pub fn of_shell(folders: &Folders) -> HashMap<String, String> {
    let only_here = FolderEnv::of_shell(folders);
    process_variables().filter(|(name, _)| only_here.source_of(name).is_none()).collect()
}
