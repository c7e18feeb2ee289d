//! How the files in `config/` differ from what runs.

use std::path::Path;

use sha2::{Digest, Sha256};
use switchboard_config::{agents, connections, env::Env, yaml};
use switchboard_connectors::unified_diff;
use switchboard_proto::v1::{PendingEdits, pending_edits::File};
use switchboard_secrets::{Redactor, text::without_secrets};

use crate::{blocking, core::Core};

/// A file that cannot be read has its error reported by whoever parses it.
pub async fn text_of(path: &Path) -> String {
    let path = path.to_owned();
    blocking(move || yaml::read_text(&path).ok().flatten().unwrap_or_default()).await
}

fn changed_names(before: &Env, after: &Env) -> String {
    let only_in = |one: &Env, other: &Env, sign: char| -> String {
        one.iter()
            .filter(|(name, _)| one.get(name) != other.get(name))
            .map(|(name, _)| format!("{sign}{name}=…\n"))
            .collect()
    };
    only_in(before, after, '-') + &only_in(after, before, '+')
}

impl Core {
    pub async fn pending_edits(&self) -> PendingEdits {
        let _configuring = self.configuring.lock().await;
        let (connections, agents) = (self.read_connections().await, self.read_agents().await);
        let texts =
            (text_of(&self.layout.connections_file()).await, text_of(&self.layout.agents_file()).await);
        let new_secrets = Redactor::new(connections.as_ref().map_or(&[], |read| &read.secrets));
        let (loaded, mut files, mut version) = (self.loaded.lock(), Vec::new(), Sha256::new());
        let mut add = |name: &str, diff: String, error: Option<String>| {
            version.update(format!("{name}{diff}{error:?}"));
            let diff = new_secrets.text(self.services().redactor.text(diff));
            let line = |line: &str| {
                line.split_at_checked(1).map(|(sign, rest)| format!("{sign}{}\n", without_secrets(rest)))
            };
            files.push(File { name: name.to_owned(), diff: diff.lines().filter_map(line).collect(), error });
        };
        let has_same_connectors =
            connections.as_ref().is_ok_and(|read| read.connectors == loaded.connections.connectors);
        if !has_same_connectors && (connections.is_err() || texts.0 != loaded.connections_text) {
            // Which of its values are credentials is known only once it can be read.
            let diff = if connections.is_ok() {
                unified_diff(&loaded.connections_text, &texts.0)
            } else {
                String::new()
            };
            add(connections::FILE_NAME, diff, connections.as_ref().err().map(ToString::to_string));
        }
        if let Some(read) = connections.as_ref().ok().filter(|read| read.env != loaded.connections.env) {
            add("the env files", changed_names(&loaded.connections.env, &read.env), None);
        }
        if !agents.as_ref().is_ok_and(|read| read.entries == loaded.agents.entries) {
            add(
                agents::FILE_NAME,
                unified_diff(&loaded.agents_text, &texts.1),
                agents.err().map(|problem| problem.to_string()),
            );
        }
        let version = if files.is_empty() { String::new() } else { hex::encode(&version.finalize()[..8]) };
        PendingEdits { files, version }
    }
}
