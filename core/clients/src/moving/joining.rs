//! Pointing a client at a Switchboard on another machine. Its own servers stay as they are.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use switchboard_process::random::new_key;
use switchboard_proto::v1::join_request;

use super::{bridge::Bridge, changes::Changes, record::Record};
use crate::{
    client::{Client, ENTRY},
    files::{Document, Files, Folders, git, read_text, write_text},
};

pub struct Joining {
    pub client: Client,
    /// The files that change.
    pub files: Vec<PathBuf>,
    /// The key that it has from an earlier `sb join`.
    pub saved_key: Option<String>,
    new_key: String,
    url: String,
    record: Record,
    changes: Changes,
}

/// The clients that use a Switchboard elsewhere, each with its agent and its key's file.
pub fn joined_clients(url: &str, folders: &Folders) -> Result<Vec<(Client, String, PathBuf)>> {
    let mut joined = Vec::new();
    for client in Client::all() {
        let record = Record::read(client, folders)?;
        let agent = record.agent.clone().filter(|(_, place)| place == Path::new(url));
        joined.extend(agent.map(|(agent, _)| (client, agent, record.key_file())));
    }
    Ok(joined)
}

impl Joining {
    pub fn plan(client: Client, url: &str, folders: &Folders) -> Result<Self> {
        let (record, user_file) = (Record::read(client, folders)?, client.user_file(folders));
        if let Some((_, place)) = &record.agent {
            ensure!(
                place == Path::new(url),
                "it uses the Switchboard at {}. Run `sb client remove {}` first",
                place.display(),
                client.name()
            );
        }
        let bridge = Bridge::new(&record.key_file())?.through(url);
        let present = Document::read(&user_file)?.root[client.profile().servers_key][ENTRY].clone();
        ensure!(
            present.is_null() || bridge.is_ours(&present),
            "{} has an entry named {ENTRY} already. Delete or rename it first",
            folders.show(&user_file)
        );
        ensure!(!git::is_tracked(&user_file, folders), "Git tracks {}", folders.show(&user_file));
        let changes = Changes {
            combined: Some(bridge.entry(client)),
            hooks: bridge.hooks(client, folders)?.filter(|hooks| !git::is_tracked(&hooks.file, folders)),
            replacements: Vec::new(),
            ours: Vec::new(),
            bridge,
            client,
            user_file,
        };
        let files =
            changes.rewritten(&Files::default())?.into_iter().map(|(document, _)| document.path).collect();
        let saved_key = read_text(&record.key_file())?
            .filter(|_| record.agent.is_some())
            .map(|key| key.trim().to_owned());
        Ok(Self { client, files, saved_key, new_key: new_key(), url: url.to_owned(), record, changes })
    }

    /// What asks for its agent.
    pub fn request(&self) -> join_request::Client {
        let key_sha256 = hex::encode(Sha256::digest(&self.new_key));
        join_request::Client {
            name: self.client.name().to_owned(),
            lane: self.client.short_name().to_owned(),
            key_sha256,
        }
    }

    /// For when its request has been approved.
    pub fn save_key(&mut self, agent: String) -> Result<()> {
        self.record.agent = Some((agent, self.url.clone().into()));
        self.record.save()?;
        write_text(&self.record.key_file(), &format!("{}\n", self.new_key))
    }

    /// The files are read anew, since the client may have saved them while the approval was awaited.
    pub fn write_files(&mut self, folders: &Folders) -> Result<()> {
        for (document, text) in self.changes.rewritten(&Files::default())? {
            ensure!(
                self.record.rewrite(&document, &text)?,
                "{} has changed meanwhile. Run this again.",
                folders.show(&document.path)
            );
        }
        Ok(())
    }
}
