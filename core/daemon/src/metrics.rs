//! The body of `/metrics`.

use switchboard_audit::Totals;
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

/// A counter's name, its help, and its value for one agent and connector.
type PerCaller = (&'static str, &'static str, fn(&Totals) -> u64);

const PER_CALLER: [PerCaller; 2] = [
    ("request_milliseconds_total", "Time spent on requests.", |totals| totals.milliseconds),
    ("result_bytes_total", "Bytes of results.", |totals| totals.bytes),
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
            ("held_calls", "Calls that await the operator.", self.gateway.approvals.list().len()),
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
        let counts = self.gateway.audit.counts();
        let mut family = page.family("requests_total", Kind::Counter, "Audited requests, by outcome.");
        for (agent, connector, totals) in counts.iter() {
            for (outcome, count) in [("ok", totals.ok), ("error", totals.errors), ("denied", totals.denied)] {
                family.sample(&[("agent", agent), ("connector", connector), ("outcome", outcome)], count);
            }
        }
        for (name, help, value) in PER_CALLER {
            let mut family = page.family(name, Kind::Counter, help);
            for (agent, connector, totals) in counts.iter() {
                family.sample(&[("agent", agent), ("connector", connector)], value(totals));
            }
        }
        page.text
    }
}
