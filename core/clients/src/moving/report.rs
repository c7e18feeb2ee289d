//! What a move will do to one client, or has done.

use std::path::PathBuf;

use serde::Serialize;

use super::{access::Access, renamed::Renamed};
use crate::{client::Client, import::Source};

#[derive(Default, Serialize)]
pub struct ClientReport {
    pub applied: bool,
    client: &'static str,
    #[serde(skip)]
    pub title: &'static str,
    pub agent: Access,
    /// It had one combined entry in place of its servers.
    pub converts: bool,
    /// The entries that run through Switchboard from now on.
    pub replaced: Vec<Source>,
    pub left: Vec<Source>,
    /// Those of `left` that the plan would have moved, but whose connector failed its trial.
    #[serde(skip)]
    pub failed: Vec<Source>,
    /// The MCP Talk queues whose latest mail is taken over.
    pub talk_queues: Vec<PathBuf>,
    /// The files that change.
    pub files: Vec<PathBuf>,
    /// The files whose project has moved, and which the record follows.
    pub renamed: Vec<Renamed>,
    pub hooks: Vec<&'static str>,
    /// Its hooks wake an idle session.
    pub wakes: bool,
    pub key_file: PathBuf,
    pub copies: Vec<PathBuf>,
    /// Shown with the plan.
    pub warnings: Vec<String>,
    /// Shown afterwards.
    pub notes: Vec<String>,
}

impl ClientReport {
    pub fn new(client: Client, agent: Access, key_file: PathBuf) -> Self {
        Self { client: client.name(), title: client.title(), agent, key_file, ..Self::default() }
    }

    pub fn changes_nothing(&self) -> bool {
        self.files.is_empty()
            && self.renamed.is_empty()
            && !self.agent.new
            && !self.converts
            && self.key_file.exists()
    }
}
