//! What `sb status` and `/healthz` report.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};
use switchboard_config::{agents, connections};
use switchboard_connectors::tree_memory;
use switchboard_proto::v1::{ConnectorStatus, StatusResponse};

use crate::{blocking, core::Core};

impl Core {
    fn connector_statuses(&self) -> Vec<ConnectorStatus> {
        self.services().connectors.all().values().map(|connector| connector.status()).collect()
    }

    pub fn health(&self) -> Value {
        let entry = |status: ConnectorStatus| {
            let ConnectorStatus { name, up, pid, restarts, inflight, since, state, .. } = status;
            (
                name,
                json!({ "up": up, "pid": pid, "restarts": restarts, "inflight": inflight, "since": since, "state": state }),
            )
        };
        json!({ "ok": true, "connectors": self.connector_statuses().into_iter().map(entry).collect::<Map<_, _>>() })
    }

    pub async fn status(&self) -> StatusResponse {
        let mut connectors = self.connector_statuses();
        let pids: Vec<u32> =
            connectors.iter().flat_map(|status| &status.processes).map(|process| process.pid).collect();
        let memory = blocking(move || tree_memory(&pids)).await;
        for status in &mut connectors {
            status.memory_bytes =
                status.processes.iter().filter_map(|process| memory.get(&process.pid)).sum();
        }

        let (connections, agents) = (self.read_connections().await, self.read_agents().await);
        let trace_warning = self.trace_warning();
        let loaded = self.loaded.lock();
        let running = &loaded.connections;
        let unchanged = [
            (
                connections::FILE_NAME,
                connections
                    .is_ok_and(|read| read.connectors == running.connectors && read.env == running.env),
            ),
            (agents::FILE_NAME, agents.is_ok_and(|read| read.entries == loaded.agents.entries)),
        ];
        let (errors, warnings) = loaded.problems();
        let database = self.services().store.file_error().map(|error| format!("{error}. See `sb doctor`."));
        let edges = self.edges.attached();
        // Several edges may share a socket.
        let urls: IndexSet<_> = edges.iter().flat_map(|edge| edge.urls.clone()).collect();
        StatusResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            home: self.layout.home.display().to_string(),
            urls: urls.into_iter().collect(),
            edges,
            connectors,
            disabled: running.declared.iter().filter(|it| !it.enabled).map(|it| it.name.clone()).collect(),
            agents: loaded.agents.entries.len() as u32,
            changed_files: unchanged
                .iter()
                .filter(|(_, same)| !same)
                .map(|(name, _)| (*name).to_owned())
                .collect(),
            problems: database
                .into_iter()
                .chain(self.gateway.audit.failure())
                .chain(errors)
                .chain(warnings)
                .chain(trace_warning)
                .collect(),
        }
    }
}
