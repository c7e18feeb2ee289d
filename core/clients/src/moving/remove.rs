//! Giving a client its files back, and deleting its agent.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Serialize;
use switchboard_process::home::Sockets;
use switchboard_proto::{
    admin::AdminApi,
    v1::{ChangeAgentRequest, Empty, change_agent_request::Change},
};
use tonic::Code;

use super::{
    bridge,
    record::Record,
    renamed,
    rotated::{self, Rotated},
};
use crate::{
    client::{Client, Entry},
    files::{Files, Folders, git, write_or_delete},
    import::{Source, scan},
};

#[derive(Serialize)]
pub struct Removal {
    pub applied: bool,
    client: &'static str,
    /// The agent that is deleted.
    pub agent: Option<String>,
    pub files: Vec<PathBuf>,
    /// Those that are gone with their project, and so are not restored.
    pub missing: Vec<PathBuf>,
    /// The secrets that Switchboard has newer values for.
    pub rotated: Vec<Rotated>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub kind: Client,
    #[serde(skip)]
    pub record: Record,
}

impl Removal {
    /// With `current_secrets`, an entry comes back with the values that Switchboard has now.
    pub async fn plan(client: Client, current_secrets: bool, folders: &Folders) -> Result<Self> {
        let record = Record::read(client, folders)?;
        let Some((agent, socket)) = record.agent.clone() else {
            bail!("`sb client add {}` has not been run, so there is nothing to undo", client.name());
        };
        let files = record.undone()?.into_iter().map(|(file, _)| file);
        let (committed, files): (Vec<_>, Vec<_>) = files.partition(|file| git::is_committed(file, folders));
        let (missing, mut files): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| renamed::is_lost(client, file));
        files.extend(record.rules_file.clone());
        let copies = folders.show(&record.folder);
        let note =
            |file| format!("{file} was committed since, so it is not edited. Restore it from {copies}.");
        let mut notes: Vec<String> = committed.iter().map(|file| note(folders.show(file))).collect();
        notes.extend(copies_in_use(client, &record, folders));
        let is_here = socket == Sockets::locate()?.admin;
        let rotated = match is_here {
            true => rotated::find(client, &record, current_secrets, folders).await.unwrap_or_else(|error| {
                notes.push(format!("Its secrets could not be compared with the present ones: {error:#}"));
                Vec::new()
            }),
            false => {
                let there = socket.display();
                notes.push(format!(
                    "The agent {agent} is in the Switchboard at {there}; run `sb agent remove {agent}` there."
                ));
                Vec::new()
            }
        };
        let (agent, kind, client) = (is_here.then_some(agent), client, client.name());
        Ok(Self { applied: false, client, kind, agent, files, missing, rotated, notes, record })
    }

    pub async fn apply(&mut self, folders: &Folders) -> Result<()> {
        let undone = || -> Result<Vec<_>> {
            let undone =
                self.record.undone()?.into_iter().filter(|(file, _)| !git::is_committed(file, folders));
            undone.map(|(file, text)| Ok((rotated::renewed(&file, text, &self.rotated)?, file))).collect()
        };
        undone()?;
        // The agent goes first: if that fails, nothing has changed and the command can be run again.
        if let Some(name) = self.agent.clone() {
            let request =
                ChangeAgentRequest { name, change: Some(Change::Remove(Empty {})), settings: Vec::new() };
            match AdminApi::any().await?.admin().change_agent(request).await {
                Err(status) if status.code() != Code::NotFound => return Err(status.into()),
                _ => {}
            }
        }
        // Worked out again, since an open client may have saved its file meanwhile.
        undone()?.iter().try_for_each(|(text, file)| write_or_delete(file, text.as_deref()))?;
        self.record.forget()?;
        self.applied = true;
        Ok(())
    }
}

/// Names the entries that use the key and that no step wrote, as in a copy of a project.
fn copies_in_use(client: Client, record: &Record, folders: &Folders) -> Vec<String> {
    let written: Vec<_> = record.steps.iter().filter_map(|step| step.file.canonicalize().ok()).collect();
    let found = scan::of_client(client, &Files::default(), folders).map(|found| found.entries);
    let is_stranded = |entry: &Entry| {
        bridge::has_key_file(&entry.value, &record.key_file())
            && entry.file.canonicalize().is_ok_and(|file| !written.contains(&file))
    };
    let note = |entry: Entry| {
        let at = Source::of(&entry, Vec::new()).show(folders);
        format!("{at} was not written by `sb client add`, and stops working with the key. Change it by hand.")
    };
    found.unwrap_or_default().into_iter().filter(is_stranded).map(note).collect()
}
