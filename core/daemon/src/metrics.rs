//! The core's part of `/metrics`. Values are read when the page is requested.

use prometheus::{IntCounter, IntGauge, Opts, Registry, Result, TextEncoder};

use crate::core::Core;

impl Core {
    pub async fn metrics(&self) -> String {
        // Only an invalid metric name or a repeated series fails, which the code below rules out.
        self.encode_metrics().await.unwrap_or_else(|error| format!("# {error}\n"))
    }

    async fn encode_metrics(&self) -> Result<String> {
        let status = self.status().await;
        let registry = Registry::new_custom(Some("switchboard".into()), None)?;
        let gauge = |name, help, labels: &[(&str, &str)], value: u64| {
            let gauge = IntGauge::with_opts(series(name, help, labels))?;
            gauge.set(value.cast_signed());
            registry.register(Box::new(gauge))
        };
        let counter = |name, help, labels: &[(&str, &str)], value| {
            let counter = IntCounter::with_opts(series(name, help, labels))?;
            counter.inc_by(value);
            registry.register(Box::new(counter))
        };
        gauge("build_info", "The core's version.", &[("version", &status.version)], 1)?;
        let sandboxed_edges = status.edges.iter().filter(|edge| edge.caged).count();
        for (name, help, value) in [
            ("agents", "Agents in agents.yaml.", status.agents as usize),
            ("config_problems", "Mistakes and warnings that `sb status` shows.", status.problems.len()),
            ("config_changed_files", "Files that differ from what runs.", status.changed_files.len()),
            ("held_calls", "Calls that await the operator.", self.gateway.approvals.pending().len()),
            ("edges", "Attached edges.", status.edges.len()),
            ("edges_caged", "Attached edges whose cage is on.", sandboxed_edges),
        ] {
            gauge(name, help, &[], value as u64)?;
        }
        for connector in &status.connectors {
            let labels = &[("connector", connector.name.as_str())];
            for (name, help, value) in [
                ("connector_up", "1 if the connector is up.", connector.up.into()),
                ("connector_inflight_calls", "Calls running or queued.", connector.inflight.into()),
                ("connector_tools", "Tools that it offers.", connector.tools.into()),
                ("connector_processes", "Its server processes.", connector.processes.len() as u64),
                ("connector_memory_bytes", "Proportional set size of its processes.", connector.memory_bytes),
            ] {
                gauge(name, help, labels, value)?;
            }
            let restarts = connector.restarts.into();
            counter("connector_restarts_total", "Restarts since it was configured.", labels, restarts)?;
        }
        for (agent, connector, totals) in self.gateway.audit.counts().iter() {
            for (outcome, count) in [("ok", totals.ok), ("error", totals.errors), ("denied", totals.denied)] {
                let labels = &[("agent", agent), ("connector", connector), ("outcome", outcome)];
                counter("requests_total", "Audited requests, by outcome.", labels, count)?;
            }
            let labels = &[("agent", agent), ("connector", connector)];
            counter("request_milliseconds_total", "Time spent on requests.", labels, totals.milliseconds)?;
            counter("result_bytes_total", "Bytes of results.", labels, totals.bytes)?;
        }
        TextEncoder.encode_to_string(&registry.gather())
    }
}

/// Uses constant labels, because `IntCounterVec` joins label values with no separator when it hashes
/// them: agent `a` with connector `bc` would share a series with agent `ab` and connector `c`.
fn series(name: &str, help: &str, labels: &[(&str, &str)]) -> Opts {
    labels.iter().fold(Opts::new(name, help), |options, (name, value)| options.const_label(*name, *value))
}
