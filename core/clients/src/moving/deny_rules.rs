//! Giving a client that has been added its deny rules, so that removing it takes them out again.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use switchboard_process::home;

use super::{changes::map_at, record::Record};
use crate::{
    client::{Client, DenyRules},
    files::{Document, Folders, git, read_text, settings, write_text},
};

pub struct MissingRules {
    pub client: Client,
    rules: DenyRules,
}

impl MissingRules {
    /// `None` if the client has them all, or can have none.
    pub fn of(client: Client, folders: &Folders) -> Result<Option<Self>> {
        let Some(make) = client.profile().deny_rules else { return Ok(None) };
        // Every client's key is there. The lanes' worktrees are beside it, and must stay open.
        let keys = Record::read(client, folders)?.folder.parent().map(Path::to_owned);
        let (home, config) = (home::home()?, home::config_dir()?);
        let private: Vec<_> = [(!config.starts_with(&home)).then_some(config), Some(home), keys]
            .into_iter()
            .flatten()
            .collect();
        let rules = make(&private, folders);
        let are_there = match &rules {
            DenyRules::Items(file, items) => {
                let present = settings(file)["permissions"]["deny"].clone();
                items
                    .iter()
                    .all(|item| present.as_array().is_some_and(|present| present.contains(&json!(item))))
            }
            DenyRules::File(file, _) => read_text(file)?.is_some(),
        };
        Ok((!are_there && !git::is_tracked(rules.file(), folders)).then_some(Self { client, rules }))
    }

    pub fn file(&self) -> &Path {
        self.rules.file()
    }

    pub fn add(&self, folders: &Folders) -> Result<()> {
        let mut record = Record::read(self.client, folders)?;
        match &self.rules {
            DenyRules::File(file, text) => {
                record.rules_file = Some(file.clone());
                record.save()?;
                write_text(file, text)
            }
            DenyRules::Items(file, items) => {
                let (document, shown) = (Document::read(file)?, folders.show(file));
                let mut wanted = document.root.clone();
                let list =
                    map_at(&mut wanted, &["permissions"])?.entry("deny").or_insert(json!([])).as_array_mut();
                let list = list.with_context(|| format!("{shown}: `permissions.deny` should be a list"))?;
                let new: Vec<_> =
                    items.iter().map(|item| json!(item)).filter(|item| !list.contains(item)).collect();
                list.extend(new);
                ensure!(
                    record.rewrite(&document, &document.rewritten(&wanted)?)?,
                    "{shown} has changed meanwhile. Run this again."
                );
                Ok(())
            }
        }
    }
}
