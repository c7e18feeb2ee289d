//! `sb client remove`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use switchboard_proto::{
    home::Sockets,
    v1::{ChangeAgentRequest, Empty, change_agent_request::Change},
};
use tonic::Code;

use super::{Client, Consent, Folders, document::write_text, record::Record};
use crate::{
    core::Core,
    output::{self, Output},
};

#[derive(Serialize)]
struct Report {
    applied: bool,
    client: &'static str,
    /// The agent that is deleted.
    agent: Option<String>,
    files: Vec<PathBuf>,
}

pub async fn run(client: Client, consent: Consent, output: Output) -> Result<()> {
    let folders = Folders::locate()?;
    let record = Record::read(client, &folders)?;
    ensure!(
        record.agent.is_some(),
        "`sb client add {}` has not been run, so there is nothing to undo",
        client.name()
    );
    let here = Sockets::locate()?.admin;
    let mut report = Report {
        applied: false,
        client: client.name(),
        agent: record.agent.clone().filter(|(_, socket)| *socket == here).map(|(name, _)| name),
        files: record.undone()?.into_iter().map(|(file, _)| file).collect(),
    };
    if let Some((name, socket)) = record.agent.as_ref().filter(|_| report.agent.is_none()) {
        output::warn(&format!(
            "the agent {name} is in the Switchboard at {}; remove it there",
            socket.display()
        ));
    }
    if !output.json {
        report
            .files
            .iter()
            .for_each(|file| say!("~ {} gets back what it had; later changes stay", folders.show(file)));
        report.agent.iter().for_each(|agent| say!("- agent {agent} is deleted; the connectors stay"));
    }
    if !consent.is_given(output).await? {
        return output.report(&report, |_| {});
    }

    // The agent goes first: if that fails, nothing has changed and the command can be run again.
    if let Some(name) = report.agent.clone() {
        let request =
            ChangeAgentRequest { name, change: Some(Change::Remove(Empty {})), settings: Vec::new() };
        match Core::any().await?.admin().change_agent(request).await {
            Err(status) if status.code() != Code::NotFound => return Err(status.into()),
            _ => {}
        }
    }
    for (file, text) in record.undone()? {
        match text {
            Some(text) => write_text(&file, &text)?,
            None if file.exists() => {
                std::fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))?
            }
            None => {}
        }
    }
    let copies = folders.show(&record.folder);
    record.forget()?;
    report.applied = true;
    output.report(&report, |_| {
        say!("Done. Restart {}. Copies of its old files are still in {copies}.", client.title())
    })
}
