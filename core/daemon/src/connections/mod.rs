//! `sb import` and `sb connect`: edits of `connections.yaml` that are in force before they are reported.

mod adopt;
mod contested;
mod draft;
mod identity;
mod log;
mod secrets;
mod shell;
mod trial;
mod update;

use draft::Draft;
use switchboard_config::{
    ConfigError,
    connections::Connections,
    edit::{self, Edit},
    yaml::Document,
};
use switchboard_model::Error;
use switchboard_proto::v1::{
    AddConnectorsRequest, AddConnectorsResponse, CompareShellRequest, CompareShellResponse,
    CompareVariablesRequest, CompareVariablesResponse, ReloadResponse, RemoveConnectorResponse,
    SetEnabledRequest, Variable,
};

use crate::{
    blocking,
    core::Core,
    error::{not_found, refused},
    reload::require_env_files,
};

const MAX_CANDIDATES: usize = 500;

impl Core {
    pub async fn add_connectors(
        &self,
        request: AddConnectorsRequest,
    ) -> Result<AddConnectorsResponse, Error> {
        if request.candidates.len() > MAX_CANDIDATES {
            let text = format!("more than {MAX_CANDIDATES} servers at once. Import one file at a time.");
            return Err(Error::invalid_arguments(text));
        }
        let configuring = self.configuring.lock().await;
        self.require_connections_file().await.map_err(refused)?;
        let (path, process) = (self.layout.connections_file(), self.process_env.clone());
        let env_files = self.loaded.lock().connections.env_files_found.clone();
        let edited = blocking(move || {
            // A new env file in the place of one that is away would hide the loss.
            if let Ok(read) = Connections::load(&path, &process) {
                require_env_files(&read, &env_files)?;
            }
            let mut draft = Draft::open(&path, &process, &request.shell)?;
            let response = AddConnectorsResponse {
                placements: draft.place_all(&request.candidates),
                connections_file: path.display().to_string(),
                env_file: draft.env_file().display().to_string(),
                shell_file: draft.shell_file().display().to_string(),
                copied: draft.copied_variables(),
            };
            Ok::<_, ConfigError>((response, !request.dry_run && draft.save()?))
        });
        let (response, has_changed) = edited.await.map_err(refused)?;
        drop(configuring);
        if has_changed && !self.is_ephemeral() {
            self.reload().await;
        }
        Ok(response)
    }

    pub async fn compare_shell(&self, request: CompareShellRequest) -> Result<CompareShellResponse, Error> {
        let (path, process) = (self.layout.connections_file(), self.process_env.clone());
        let draft = blocking(move || Draft::open(&path, &process, &request.shell)).await.map_err(refused)?;
        Ok(CompareShellResponse {
            differing: draft.copied_variables(),
            shell_file: draft.shell_file().display().to_string(),
        })
    }

    pub async fn compare_variables(
        &self,
        request: CompareVariablesRequest,
    ) -> Result<CompareVariablesResponse, Error> {
        let (path, process) = (self.layout.connections_file(), self.process_env.inheritable());
        let env = blocking(move || Connections::load_env(&path, &process)).await.map_err(refused)?;
        let differing = request.variables.into_iter().filter_map(|Variable { name, value }| {
            let now = env.get(&name).filter(|now| *now != value)?;
            // Only what an import took from a client is ever given back.
            let is_shown = request.reveal && name.contains(draft::SEPARATOR);
            Some(Variable { value: if is_shown { now.to_owned() } else { String::new() }, name })
        });
        Ok(CompareVariablesResponse { differing: differing.collect() })
    }

    /// A connector's entry, as it is written.
    async fn written(&self, name: &str) -> Result<serde_json::Value, Error> {
        let path = self.layout.connections_file();
        let document = blocking(move || Document::read(&path)).await.map_err(refused)?;
        let entry = document.root["connections"].get(name).cloned();
        entry.ok_or_else(|| not_found(format!("connections.yaml has no {name}. See `sb connect list`.")))
    }

    async fn edit_connections(&self, edit: Edit) -> Result<ReloadResponse, Error> {
        let (configuring, path) = (self.configuring.lock().await, self.layout.connections_file());
        let process = self.process_env.clone();
        let editing = blocking(move || {
            edit::update_file(&path, |saved| {
                let edited = edit::edit_text(&path, saved, std::slice::from_ref(&edit))?;
                // A file with a mistake is refused whole, so nothing that is said of this edit would be true.
                Connections::read(&Document::parse(&path, &edited)?, &path, &process).map(|_| edited)
            })
        });
        editing.await.map_err(|problem| refused(format!("{problem}\nNothing was changed.")))?;
        drop(configuring);
        Ok(self.reload().await)
    }

    pub async fn set_enabled(
        &self,
        SetEnabledRequest { name, enabled }: SetEnabledRequest,
    ) -> Result<ReloadResponse, Error> {
        self.written(&name).await?;
        let keys = ["connections", &name, "enabled"];
        self.edit_connections(if enabled { Edit::remove(&keys) } else { Edit::set(&keys, false) }).await
    }

    /// The file need not be valid: this may be the entry that spoils it.
    pub async fn remove_connector(&self, name: String) -> Result<RemoveConnectorResponse, Error> {
        let configuring = self.configuring.lock().await;
        let (path, removed) = (self.layout.connections_file(), name.clone());
        let edited = blocking(move || {
            let mut connections = Document::read(&path).map_err(refused)?.root.get("connections").cloned();
            let entry = connections.as_mut().and_then(|all| all.as_object_mut()?.shift_remove(&removed));
            let entry = entry.ok_or_else(|| {
                not_found(format!("connections.yaml has no {removed}. See `sb connect list`."))
            })?;
            edit::edit_file(&path, &[Edit::remove(&["connections", &removed])]).map_err(refused)?;
            let used = draft::variables(&connections.unwrap_or_default());
            let is_left = |variable: &String| !used.contains(variable) && variable.contains(draft::SEPARATOR);
            Ok::<Vec<String>, Error>(draft::variables(&entry).into_iter().filter(is_left).collect())
        });
        let left = edited.await?;
        drop(configuring);

        let mut warnings = self.reload().await.errors;
        if !left.is_empty() {
            warnings.push(format!("the env file still holds {}, which nothing uses now", left.join(", ")));
        }
        for (agent, entry) in &self.loaded.lock().agents.entries {
            if entry.as_ref().is_ok_and(|entry| entry.grants.entries().any(|(granted, _)| granted == name)) {
                warnings.push(format!("agents.yaml still grants {name} to {agent}, should that name return"));
            }
        }
        Ok(RemoveConnectorResponse { warnings })
    }
}
