//! Moving clients in: connectors first, then a trial of each, and only then the clients' files.

mod access;
mod advice;
mod bridge;
mod changes;
mod client_move;
mod convert;
mod deny_rules;
pub mod health;
mod instructions;
mod joining;
pub mod overlay;
mod overrides;
mod record;
mod remove;
mod renamed;
mod report;
mod rotated;
mod trials;

pub use access::Access;
use anyhow::Result;
use client_move::ClientMove;
pub use deny_rules::MissingRules;
pub use instructions::{Instructions, LINES};
pub use joining::{Joining, joined_clients};
pub use record::{added_agents, added_clients};
pub use remove::Removal;
pub use renamed::Renamed;
pub use report::ClientReport;
pub use rotated::Rotated;
use serde::Serialize;
use switchboard_proto::admin::AdminApi;
use trials::TrialErrors;

use crate::{
    client::{Client, Entry},
    files::Folders,
    import::{ImportReport, Outcome, Plan},
    progress::spinner,
};

#[derive(Default, Serialize)]
pub struct Move {
    pub applied: bool,
    /// `None` if only what has been imported may move.
    pub import: Option<ImportReport>,
    pub clients: Vec<ClientReport>,
    /// The files and clients that are skipped, and why.
    pub problems: Vec<String>,
    #[serde(skip)]
    parts: Vec<ClientMove>,
    /// Whether `connections.yaml` or its env files change.
    #[serde(skip)]
    changes_config: bool,
}

impl Move {
    /// The plan for importing these clients' servers, and adding each client. Nothing is changed or started.
    pub async fn plan(clients: &[Client], folders: &Folders) -> Result<Self> {
        let core = AdminApi::any().await?;
        let mut planned = Self { import: Some(ImportReport::default()), ..Self::default() };
        for client in clients {
            match ClientMove::prepare(&core, *client, None, folders).await {
                Ok(part) => planned.add(part),
                Err(error) => planned.skip(*client, &error),
            }
        }
        planned.decide_all(&core, folders).await?;
        Ok(planned)
    }

    /// The plan for adding one client, with the servers that Switchboard has.
    pub async fn of_imported(client: Client, agent: Option<String>, folders: &Folders) -> Result<Self> {
        let (core, mut planned) = (AdminApi::any().await?, Self::default());
        let mut part = ClientMove::prepare(&core, client, agent, folders).await?;
        let placed = Plan::make(&core, &part.entries, folders, true).await?.entries;
        part.entries = placed.into_iter().map(without_importing).collect();
        planned.add(part);
        planned.decide_all(&core, folders).await?;
        Ok(planned)
    }

    fn add(&mut self, mut part: ClientMove) {
        self.problems.append(&mut part.problems);
        self.parts.push(part);
    }

    fn skip(&mut self, client: Client, error: &anyhow::Error) {
        self.problems.push(format!("{} is skipped: {error:#}", client.title()));
    }

    fn entries(&self) -> Vec<Entry> {
        self.parts.iter().flat_map(|part| part.entries.clone()).collect()
    }

    async fn decide_all(&mut self, core: &AdminApi, folders: &Folders) -> Result<()> {
        let built_in = built_in(core).await?;
        let plan = loop {
            let plan = Plan::make(core, &self.entries(), folders, true).await?;
            let decide = |part: &ClientMove| {
                part.decide(&plan, &built_in, &TrialErrors::new(), folders)
                    .map_err(|error| (part.client, error))
            };
            match self.parts.iter().map(decide).collect::<Result<Vec<_>, _>>() {
                Ok(decided) => {
                    self.clients = decided.into_iter().map(|(report, _)| report).collect();
                    break plan;
                }
                Err((_, error)) if self.import.is_none() => return Err(error),
                // One client's file that cannot be edited holds up no other client.
                Err((client, error)) => {
                    self.skip(client, &error);
                    self.parts.retain(|part| part.client != client);
                }
            }
        };
        self.changes_config = plan.changes_config();
        self.report_import(plan);
        Ok(())
    }

    fn report_import(&mut self, plan: Plan) {
        if let Some(report) = &mut self.import {
            *report = ImportReport::of(plan, &[]);
            report.applied = self.applied;
        }
    }

    pub fn clients(&self) -> Vec<Client> {
        self.parts.iter().map(|part| part.client).collect()
    }

    pub fn changes_nothing(&self) -> bool {
        !self.changes_config && self.clients.iter().all(ClientReport::changes_nothing)
    }

    pub async fn apply(&mut self, folders: &Folders) -> Result<()> {
        let core = AdminApi::any().await?;
        let saving = spinner("Saving");
        let (plan, built_in) =
            (Plan::make(&core, &self.entries(), folders, false).await?, built_in(&core).await?);
        drop(saving);
        let workspaces: Vec<_> = self.parts.iter().flat_map(|part| part.workspaces.clone()).collect();
        let failures = trials::run(&core, &plan, &workspaces, folders).await?;
        self.clients.clear();
        for part in &mut self.parts {
            let (mut report, changes) = part.decide(&plan, &built_in, &failures, folders)?;
            if !report.changes_nothing() {
                part.apply(&core, &changes, &mut report, folders).await?;
            }
            report.applied = true;
            self.clients.push(report);
        }
        self.applied = true;
        self.report_import(plan);
        Ok(())
    }
}

/// An entry that the combined entry replaced was imported once, so it may be again.
fn without_importing((mut entry, outcome): (Entry, Outcome)) -> Entry {
    if matches!(outcome, Outcome::Connector(placement, _) if placement.is_new) && entry.adoptable.is_empty() {
        entry.left = Some("Switchboard does not have it. Run `sb import`, then this command again".into());
    }
    entry
}

async fn built_in(core: &AdminApi) -> Result<Vec<String>> {
    let connectors = core.status().await?.connectors;
    Ok(connectors.into_iter().filter(|connector| connector.builtin).map(|connector| connector.name).collect())
}
