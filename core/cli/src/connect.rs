//! `sb connect`, `sb reload` and `sb restart`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use switchboard_proto::v1::{ConnectorName, Empty};

use crate::{
    core::Core,
    output::{self, Output, mark},
};

#[derive(Subcommand)]
pub enum Command {
    /// List the connectors of connections.yaml, with variables unexpanded
    List,
}

pub async fn run(Command::List: Command, output: Output) -> Result<()> {
    let connectors = Core::any().await?.admin().list_connectors(Empty {}).await?.into_inner().connectors;
    output.report(&connectors, |connectors| {
        for connector in connectors {
            let words: Vec<&str> = connector
                .command
                .iter()
                .chain(&connector.url)
                .chain(&connector.args)
                .map(String::as_str)
                .collect();
            let note = if connector.serialize { "  [serialized]" } else { "" };
            say!("{} {:<22} {}{note}", mark(connector.enabled), connector.name, words.join(" "));
        }
        if connectors.is_empty() {
            eprintln!("No connectors yet. Add one to config/connections.yaml in the home.");
        }
    })
}

pub async fn reload(output: Output) -> Result<()> {
    let report = Core::running().await?.admin().reload(Empty {}).await?.into_inner();
    output.report(&report, |report| {
        report.warnings.iter().for_each(|warning| output::warn(warning));
        for (what, names) in
            [("started", &report.started), ("restarted", &report.restarted), ("stopped", &report.stopped)]
        {
            if !names.is_empty() {
                say!("{what}: {}", names.join(", "));
            }
        }
        say!("In force: {} connector(s), {} agent(s).", report.connectors, report.agents);
    })?;
    ensure!(report.errors.is_empty(), "{}", report.errors.join("\n"));
    Ok(())
}

pub async fn restart(name: String, output: Output) -> Result<()> {
    let status = Core::running().await?.admin().restart_connector(ConnectorName { name }).await?.into_inner();
    output.report(&status, |status| say!("{} restarted.", status.name))
}
