//! The variables that a client gives a server, beside those that the entry sets.

use std::{collections::HashMap, path::PathBuf};

use indexmap::IndexSet;
use switchboard_process::environment::process_variables;

use super::server::Server;
use crate::{
    client::Entry,
    files::{FolderEnv, Folders},
};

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

/// The file that may choose this server's account, by a variable that neither it nor the entry names.
pub fn unseen_source<'a>(entry: &'a Entry, server: &Server) -> Option<&'a PathBuf> {
    let reads_shell = entry.profile().passes_shell_env
        && !server.names_a_service()
        && !aliases(&words(&entry.name, server)).is_empty();
    entry.env.varying.sets_any.as_ref().filter(|_| reads_shell)
}

/// The variables that this server inherits from its client and may well read.
pub fn inherited(entry: &Entry, server: &Server) -> IndexSet<String> {
    if !entry.profile().passes_shell_env {
        return IndexSet::new();
    }
    let (words, prefixes) = (server.words(), prefixes(&entry.name, server));
    let is_no_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let is_spelt = |variable: &str| {
        let by_shell = |word: &String| {
            word.split('$').skip(1).any(|rest| rest.split(is_no_name).next() == Some(variable))
        };
        words.windows(2).any(|pair| matches!(&pair[0][..], "-e" | "--env") && pair[1] == variable)
            || words.iter().any(by_shell)
    };
    let is_for_all = |variable: &str| {
        entry.env.is_own
            && entry.env.values.contains_key(variable)
            && !CLIENT_PREFIXES.iter().any(|it| variable.starts_with(it))
    };
    let is_redacted = |variable: &str| entry.profile().redacts.iter().any(|word| variable.contains(word));
    let all = process_variables()
        .map(|(name, _)| name)
        .chain(entry.env.values.keys().chain(entry.env.varying.set.keys()).cloned());
    let is_wanted =
        |it: &String| is_spelt(it) || is_for_all(it) || prefixes.iter().any(|prefix| it.starts_with(prefix));
    let is_withheld =
        |it: &str| is_redacted(it) || server.env.contains_key(it) || ["HOME", "PATH", "PWD"].contains(&it);
    let mut inherited: IndexSet<String> = all.filter(|it| is_wanted(it) && !is_withheld(it)).collect();
    inherited.sort();
    inherited
}

/// The words of its names that may name a service.
fn words(name: &str, server: &Server) -> Vec<String> {
    let named = server.packages().into_iter().chain([name.to_lowercase()]).collect::<Vec<_>>().join(" ");
    let words = named.split(|c: char| !c.is_ascii_alphanumeric());
    let is_specific = |word: &&str| word.len() > 1 && !GENERIC_WORDS.split_whitespace().any(|it| it == *word);
    words.filter(is_specific).map(str::to_owned).collect()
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

/// This shell's variables, for the core to keep those that its connectors use.
pub fn of_shell(folders: &Folders) -> HashMap<String, String> {
    let only_here = FolderEnv::of_shell(folders);
    process_variables().filter(|(name, _)| only_here.source_of(name).is_none()).collect()
}
