//! Starting a server once, apart from the connectors that run, to see whether it works.

use std::{path::Path, sync::Arc};

use switchboard_config::connections::{self, Isolate, Start, Transport};
use switchboard_connectors::{Context, Server, log_path};
use switchboard_model::{Error, ErrorCode, connector::Connector};
use switchboard_proto::v1::{CheckConnectorRequest, ConnectorCandidate, ConnectorTrial, Tool};

use super::draft::Draft;
use crate::{
    blocking,
    core::Core,
    error::{not_found, refused},
};

/// Ends the name of a trial that runs beside its connector, and leaves nothing behind.
pub(super) const BESIDE: &str = "~trial";

/// A server on trial, which ends even if whoever asked for it hangs up.
struct TrialServer(Arc<Server>);

impl Drop for TrialServer {
    fn drop(&mut self) {
        self.0.stop(true);
    }
}

fn failed(why: String) -> ConnectorTrial {
    ConnectorTrial { error: Some(why), ..ConnectorTrial::default() }
}

impl Core {
    pub async fn try_connector(&self, mut candidate: ConnectorCandidate) -> Result<ConnectorTrial, Error> {
        candidate.is_named_exactly = true;
        let (path, process) = (self.layout.connections_file(), self.process_env.clone());
        let placed = blocking(move || {
            let mut draft = Draft::open(&path, &process, &Default::default()).map_err(refused)?;
            let placement = draft.place_all(&[candidate]).pop().unwrap_or_default();
            let connector = draft.connector(&placement.name).filter(|_| placement.problem.is_none());
            connector
                .map(|connector| (placement.name.clone(), connector))
                .ok_or_else(|| Error::invalid_arguments(placement.problem()))
        });
        let (name, mut definition) = placed.await?;
        self.layout.add_sandbox_paths(&name, &mut definition, &self.loaded.lock().connections);
        self.run_trial(&name, definition).await
    }

    pub async fn check_connector(&self, request: CheckConnectorRequest) -> Result<ConnectorTrial, Error> {
        let CheckConnectorRequest { name, workspace } = request;
        let (path, process, wanted) =
            (self.layout.connections_file(), self.process_env.clone(), name.clone());
        let found = blocking(move || {
            Draft::open(&path, &process, &Default::default()).map(|draft| draft.connector(&wanted))
        });
        let mut definition = found
            .await
            .map_err(refused)?
            .ok_or_else(|| not_found(format!("connections.yaml has no {name}. See `sb connect list`.")))?;
        self.layout.add_sandbox_paths(&name, &mut definition, &self.loaded.lock().connections);

        // A second process might not get the port or the file that the first holds.
        let running =
            self.loaded.lock().servers.get(&name).cloned().filter(|_| definition.workspace.is_none());
        let is_up = running.is_some_and(|server| server.status().state == "up");
        let trial_name = match &definition.transport {
            // Some servers list their tools to anyone, and refuse only the calls.
            Transport::Remote(remote)
                if remote.oauth != Default::default()
                    && !self.connector_context.logins.of(&name).is_signed_in(remote) =>
            {
                let trial = failed(format!("it needs a sign-in. Run `sb login {name}`"));
                return Ok(ConnectorTrial { needs_sign_in: true, ..trial });
            }
            _ if is_up => return Ok(ConnectorTrial::default()),
            // A sign-in goes by the connector's name, and so does the lock that a process holds.
            Transport::Remote(_) => name,
            Transport::Stdio(_) => format!("{name}~trial"),
        };
        match definition.in_workspace(Path::new(&workspace)) {
            Ok(filled) => self.run_trial(&trial_name, filled).await,
            Err(why) => Ok(failed(why)),
        }
    }

    pub(super) async fn run_trial(
        &self,
        name: &str,
        mut definition: connections::Connector,
    ) -> Result<ConnectorTrial, Error> {
        (definition.isolate, definition.start) = (Isolate::None, Start::Eager);
        (definition.workspace, definition.projects, definition.linger) = (None, None, None);
        let context = Context {
            starts: true,
            keeps_catalogs: !name.ends_with(BESIDE),
            ..self.connector_context.clone()
        };
        let server = TrialServer(Server::start(name, definition, context, None).await);
        // Unlike a look at its offer, a restart is never answered from an earlier run's stored list.
        let outcome = tokio::select! {
            outcome = server.0.restart() => outcome,
            () = self.stopping.cancelled() => return Err(Error::new(ErrorCode::Restarting, "the core is stopping")),
        };
        let (catalog, error) = (server.0.unreviewed_catalogs().pop(), server.0.status().error);
        server.0.stop(true);
        server.0.stopped().await;

        if name.ends_with(BESIDE) {
            drop(tokio::fs::remove_file(log_path(&self.layout.logs, name)).await);
        }
        let mut status = server.0.status();
        status.stderr.dedup();
        let tools =
            catalog.iter().filter(|_| outcome.is_ok()).flat_map(|catalog| &catalog.tools).map(|tool| Tool {
                connector: name.to_owned(),
                name: tool.name.clone(),
                description: tool.description(),
                definition_json: switchboard_proto::json::to_text(&tool.definition.to_bytes()),
                ..Tool::default()
            });
        Ok(ConnectorTrial {
            tools: tools.collect(),
            error: outcome.is_err().then(|| error.unwrap_or_else(|| "it did not start".into())),
            stderr: status.stderr,
            warnings: status.warnings,
            needs_sign_in: outcome.is_err() && status.sign_in.is_some(),
        })
    }
}
