//! What a move will do to one client, or has done.

use std::path::PathBuf;

use serde::Serialize;
use switchboard_process::say;

use super::{Client, ENTRY, Folders, access::Access, is_tracked, renamed::Renamed};
use crate::import::plan::Source;

#[derive(Serialize)]
pub struct Report {
    pub applied: bool,
    client: &'static str,
    #[serde(skip)]
    title: &'static str,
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
    key_file: PathBuf,
    pub copies: Vec<PathBuf>,
    /// Shown with the plan.
    pub warnings: Vec<String>,
    /// Shown afterwards.
    pub notes: Vec<String>,
}

impl Report {
    pub fn new(client: Client, agent: Access, key_file: PathBuf) -> Self {
        Self {
            applied: false,
            client: client.name(),
            title: client.title(),
            converts: false,
            replaced: Vec::new(),
            left: Vec::new(),
            failed: Vec::new(),
            talk_queues: Vec::new(),
            files: Vec::new(),
            renamed: Vec::new(),
            hooks: Vec::new(),
            copies: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
            agent,
            key_file,
        }
    }

    pub fn changes_nothing(&self) -> bool {
        self.files.is_empty()
            && self.renamed.is_empty()
            && !self.agent.new
            && !self.converts
            && self.key_file.exists()
    }

    pub fn print_plan(&self, folders: &Folders) {
        self.agent.print();
        if self.converts {
            say!(
                "~ the servers behind `{ENTRY}` get their own entries back, and their tools their own names"
            );
        }
        for source in &self.replaced {
            match &source.connector {
                Some(connector) => say!("~ {} moves to {connector}, if that works", source.show(folders)),
                None => say!("- {} is replaced", source.show(folders)),
            }
            source.notes.iter().for_each(|note| say!("    {note}"));
        }
        for Renamed { from, to } in &self.renamed {
            say!("~ {} is now {}, which is noted for undoing", folders.show(from), folders.show(to));
        }
        print_left(&self.left, folders);
        self.warnings.iter().for_each(|warning| say!("! {warning}"));
        if !self.hooks.is_empty() && self.agent.new {
            say!("+ check-in hooks at {}", self.hooks.join(", "));
        }
        for file in &self.files {
            // Only a conversion writes a tracked file, to take an earlier edit back.
            let what = if self.converts && is_tracked(file, folders) { "restored" } else { "edited" };
            say!("~ {} is {what}", folders.show(file));
        }
    }

    pub fn print_outcome(&self, folders: &Folders) {
        let moved = self.replaced.iter().filter(|source| source.connector.is_some()).count();
        say!(
            "{}: {moved} server(s) moved, {} stayed. Its key and copies of its old files are in {}.",
            self.title,
            self.left.len(),
            folders.show(self.key_file.parent().unwrap_or(&self.key_file))
        );
        print_left(&self.failed, folders);
        self.notes.iter().for_each(|note| say!("* {note}"));
    }
}

fn print_left(sources: &[Source], folders: &Folders) {
    sources.iter().for_each(|source| say!("! {} stays: {}", source.show(folders), source.notes.join("; ")));
}
