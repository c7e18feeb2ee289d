//! `sb secret`: the variables of the env files. Only Switchboard's own files are edited.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;
use switchboard_config::{
    ConfigError,
    connections::Connections,
    edit::{self, Edit},
    env::{self, Env},
    yaml::{self, Document},
};
use switchboard_model::Error;
use switchboard_process::environment::is_variable_name;
use switchboard_proto::v1::{ReloadResponse, SecretInfo, SecretList, SetSecretRequest};

use super::{draft, shell};
use crate::{
    blocking,
    core::Core,
    error::{not_found, refused},
};

const MAX_VALUE_BYTES: usize = 64 << 10;

/// Each env file with its variables, the one that wins last.
fn env_files(path: &Path, process: &Env) -> Result<Vec<(PathBuf, Env)>, ConfigError> {
    let read = |file: PathBuf| Ok((file.clone(), Env::parse(&yaml::read_text(&file)?.unwrap_or_default()).0));
    Connections::load(path, process)?.env_files.into_iter().map(read).collect()
}

fn list(path: &Path, process: &Env) -> Result<SecretList, ConfigError> {
    let (root, mut sources) = (Document::read(path)?.root, BTreeMap::new());
    sources.extend(draft::variables(&root["connections"]).into_iter().map(|name| (name, None)));
    for (file, variables) in env_files(path, process)? {
        sources.extend(variables.iter().map(|(name, _)| (name.to_owned(), Some(file.display().to_string()))));
    }
    let describe = |(name, source): (String, Option<String>)| {
        let users = root["connections"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, entry)| draft::uses(entry, &name));
        let source = process.get(&name).map(|_| "the environment".to_owned()).or(source);
        SecretInfo { connectors: users.map(|(connector, _)| connector.clone()).collect(), name, source }
    };
    Ok(SecretList { secrets: sources.into_iter().map(describe).collect() })
}

fn save(path: &Path, process: &Env, name: &str, value: Option<&str>) -> Result<(), Error> {
    let (own, copies) = (path.with_file_name(draft::ENV_FILE), path.with_file_name(shell::FILE_NAME));
    let files = env_files(path, process).map_err(refused)?;
    let position = files.iter().rposition(|(file, _)| *file == own);
    let has_it = |(_, variables): &&(PathBuf, Env)| variables.iter().any(|(known, _)| known == name);
    // Whatever would still count afterwards.
    let rivals =
        if value.is_some() { &files[position.map_or(files.len(), |at| at + 1)..] } else { &files[..] };
    if let Some((file, _)) = rivals.iter().filter(has_it).find(|(file, _)| *file != own && *file != copies) {
        return Err(refused(format!(
            "{name} is set in {}, which is yours to edit. Change it there, then run `sb reload`.",
            file.display()
        )));
    } else if process.get(name).is_some() {
        return Err(refused(format!(
            "{name} is in the environment that Switchboard was started with, which beats every file. Take it out there, and restart."
        )));
    } else if value.is_none() && !files.iter().any(|file| has_it(&file)) {
        return Err(not_found(format!("no env file has {name}. See `sb secret list`.")));
    }
    let rewrite = |file: &Path, value| {
        edit::update_file(file, |saved| Ok(env::replace(saved, name, value))).map_err(refused)
    };
    rewrite(&own, value)?;
    if position.is_none() {
        let mut listed =
            Document::read(path).map_err(refused)?.root["env_files"].as_array().cloned().unwrap_or_default();
        listed.push(Value::from(draft::ENV_FILE));
        edit::edit_file(path, &[Edit::set(&["env_files"], listed)]).map_err(refused)?;
    }
    files
        .iter()
        .filter(has_it)
        .filter(|(file, _)| *file == copies)
        .try_for_each(|(file, _)| rewrite(file, None))
}

impl Core {
    /// An ephemeral core has the shell's variables, which the one that runs later will not.
    fn lasting_process_env(&self) -> Env {
        if self.is_ephemeral() { self.process_env.inheritable() } else { self.process_env.clone() }
    }

    pub async fn list_secrets(&self) -> Result<SecretList, Error> {
        let (path, process) = (self.layout.connections_file(), self.lasting_process_env());
        blocking(move || list(&path, &process)).await.map_err(refused)
    }

    pub async fn set_secret(
        &self,
        SetSecretRequest { name, value }: SetSecretRequest,
    ) -> Result<ReloadResponse, Error> {
        if !is_variable_name(&name) || name.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(Error::invalid_arguments(
                "a variable's name has letters, digits and `_`, and starts with no digit. Give the value on standard input.",
            ));
        } else if value.as_ref().is_some_and(|value| {
            value.is_empty() || value.len() > MAX_VALUE_BYTES || value.contains(['\r', '\n', '\0'])
        }) {
            return Err(Error::invalid_arguments(
                "the value must be one line, of 64 KiB at most. Keep a longer one in a file, and give its path.",
            ));
        }
        let configuring = self.configuring.lock().await;
        self.read_connections().await.map_err(refused)?;
        let (path, process) = (self.layout.connections_file(), self.lasting_process_env());
        blocking(move || save(&path, &process, &name, value.as_deref())).await?;
        drop(configuring);
        Ok(self.reload().await)
    }
}
