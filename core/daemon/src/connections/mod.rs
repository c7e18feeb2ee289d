//! `sb import` and `sb connect`: edits of `connections.yaml` that are in force before they are reported.

mod draft;

use std::sync::Arc;

use draft::Draft;
use switchboard_config::{
    Problem,
    edit::{self, Edit},
    yaml::Document,
};
use switchboard_connectors::{Server, Surroundings};
use switchboard_gateway::connector::Connector;
use switchboard_proto::v1::{
    AddConnectorsRequest, AddConnectorsResponse, ConnectorCandidate, ConnectorTrial, RemoveConnectorResponse,
    Tool,
};
use tonic::Status;

use crate::{core::Core, reload::blocking};

const MAX_CANDIDATES: usize = 500;

fn refused(problem: Problem) -> Status {
    Status::failed_precondition(problem.to_string())
}

/// A server on trial, which ends even if whoever asked for it hangs up.
struct OnTrial(Arc<Server>);

impl Drop for OnTrial {
    fn drop(&mut self) {
        self.0.stop(true);
    }
}

impl Core {
    pub async fn add_connectors(
        &self,
        request: AddConnectorsRequest,
    ) -> Result<AddConnectorsResponse, Status> {
        if request.candidates.len() > MAX_CANDIDATES {
            let text = format!("more than {MAX_CANDIDATES} servers at once. Import one file at a time.");
            return Err(Status::invalid_argument(text));
        }
        let configuring = self.configuring.lock().await;
        let (path, process) = (self.layout.connections_file(), self.process_env.clone());
        let edited = blocking(move || {
            let mut draft = Draft::open(&path, &process)?;
            let placements = request.candidates.iter().map(|candidate| draft.place(candidate)).collect();
            let has_changed = !request.dry_run && draft.save()?;
            let (connections_file, env_file) =
                (path.display().to_string(), draft.env_file().display().to_string());
            Ok((AddConnectorsResponse { placements, connections_file, env_file }, has_changed))
        });
        let (response, has_changed) = edited.await.map_err(refused)?;
        drop(configuring);
        if has_changed && !self.is_brief() {
            self.reload().await;
        }
        Ok(response)
    }

    pub async fn try_connector(&self, mut candidate: ConnectorCandidate) -> Result<ConnectorTrial, Status> {
        candidate.is_named_exactly = true;
        let (path, process) = (self.layout.connections_file(), self.process_env.clone());
        let placed = blocking(move || {
            let mut draft = Draft::open(&path, &process).map_err(refused)?;
            let placement = draft.place(&candidate);
            let connector = draft.connector(&placement.name).filter(|_| placement.problem.is_none());
            connector
                .map(|connector| (placement.name.clone(), connector))
                .ok_or_else(|| Status::invalid_argument(placement.problem()))
        });
        let (name, mut definition) = placed.await?;
        self.layout.fence(&name, &mut definition, &self.loaded.lock().connections);
        let surroundings = Surroundings { starts: true, ..self.surroundings.clone() };
        let server = OnTrial(Server::start(&name, definition, surroundings, None).await);
        // Unlike a look at its offer, a restart is never answered from an earlier run's stored list.
        let outcome = tokio::select! {
            outcome = server.0.restart() => outcome,
            () = self.stopping.cancelled() => return Err(Status::unavailable("the core is stopping")),
        };
        let (offer, error) = (server.0.offer(""), server.0.status().error);
        server.0.stop(true);
        server.0.stopped().await;

        let mut status = server.0.status();
        status.stderr.dedup();
        let tools =
            offer.iter().filter(|_| outcome.is_ok()).flat_map(|offer| &offer.tools).map(|tool| Tool {
                connector: name.clone(),
                name: tool.name.clone(),
                description: tool.description(),
                ..Tool::default()
            });
        Ok(ConnectorTrial {
            tools: tools.collect(),
            error: outcome.is_err().then(|| error.unwrap_or_else(|| "it did not start".into())),
            stderr: status.stderr,
            warnings: status.warnings,
        })
    }

    /// The file need not be valid: this may be the entry that spoils it.
    pub async fn remove_connector(&self, name: String) -> Result<RemoveConnectorResponse, Status> {
        let configuring = self.configuring.lock().await;
        let (path, removed) = (self.layout.connections_file(), name.clone());
        let edited = blocking(move || {
            let mut connections = Document::read(&path).map_err(refused)?.root.get("connections").cloned();
            let entry = connections.as_mut().and_then(|all| all.as_object_mut()?.shift_remove(&removed));
            let entry = entry.ok_or_else(|| {
                Status::not_found(format!("connections.yaml has no {removed}. See `sb connect list`."))
            })?;
            edit::edit_file(&path, &[Edit::remove(&["connections", &removed])]).map_err(refused)?;
            let used = draft::variables(&connections.unwrap_or_default());
            let is_left = |variable: &String| !used.contains(variable) && variable.contains(draft::SEPARATOR);
            Ok::<Vec<String>, Status>(draft::variables(&entry).into_iter().filter(is_left).collect())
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
