//! The body of `/metrics`.

use switchboard_proto::{
    prometheus::{Exposition, Kind},
    v1::ConnectorStatus,
};

use crate::core::Core;

/// A name, its kind, its help, and its value for one connector.
type PerConnector = (&'static str, Kind, &'static str, fn(&ConnectorStatus) -> u64);

const PER_CONNECTOR: [PerConnector; 6] = [
    ("connector_up", Kind::Gauge, "1 if the connector is up.", |status| status.up.into()),
    ("connector_restarts_total", Kind::Counter, "Restarts since it was configured.", |status| {
        status.restarts.into()
    }),
    ("connector_inflight_calls", Kind::Gauge, "Calls running or queued.", |status| status.inflight.into()),
    ("connector_tools", Kind::Gauge, "Tools that it offers.", |status| status.tools.into()),
    ("connector_processes", Kind::Gauge, "Its server processes.", |status| status.processes.len() as u64),
    ("connector_memory_bytes", Kind::Gauge, "Proportional set size of its processes.", |status| {
        status.memory_bytes
    }),
];

impl Core {
    pub async fn metrics(&self) -> String {
        let (status, mut page) = (self.status().await, Exposition::default());
        page.family("build_info", Kind::Gauge, "The core's version.")
            .sample(&[("version", &status.version)], 1);
        for (name, help, value) in [
            ("agents", "Agents in agents.yaml.", status.agents as usize),
            ("config_problems", "Mistakes and warnings that `sb status` shows.", status.problems.len()),
            ("config_changed_files", "Files that differ from what runs.", status.changed_files.len()),
            ("edges", "Attached edges.", status.edges.len()),
            (
                "edges_caged",
                "Attached edges whose cage is on.",
                status.edges.iter().filter(|edge| edge.caged).count(),
            ),
        ] {
            page.family(name, Kind::Gauge, help).sample(&[], value);
        }
        for (name, kind, help, value) in PER_CONNECTOR {
            let mut family = page.family(name, kind, help);
            for connector in &status.connectors {
                family.sample(&[("connector", &connector.name)], value(connector));
            }
        }
        page.text
    }
}
