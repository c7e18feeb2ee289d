//! What `sb import` will do, or has done.

use std::{collections::HashSet, path::PathBuf};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::plan::{self, Outcome, Plan, Source};

#[derive(Default, Serialize)]
pub struct ImportReport {
    pub applied: bool,
    pub connectors: Vec<Connector>,
    pub talk_queues: Vec<Queue>,
    /// The entries that stay in their clients.
    pub left: Vec<Source>,
    /// The files that could not be read.
    pub problems: Vec<String>,
    /// Servers' processes with each client open once, now and when all go through Switchboard.
    pub processes_before: usize,
    pub processes_after: usize,
    pub processes_saved: usize,
    pub connections_file: PathBuf,
    pub env_file: PathBuf,
    /// The shell's variables that are copied to `shell_file`.
    pub copied_variables: Vec<String>,
    pub shell_file: PathBuf,
}

#[derive(Serialize)]
pub struct Connector {
    pub name: String,
    pub new: bool,
    /// It was there, and its entry changes.
    pub changed: bool,
    pub definition: Value,
    pub secrets: Vec<String>,
    pub unset: Vec<String>,
    pub only_in_environment: Vec<String>,
    pub sources: Vec<Source>,
    /// Why it is not up, once a running core has tried it.
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Queue {
    pub folder: PathBuf,
    pub sources: Vec<Source>,
    pub imported: Option<u64>,
}

impl ImportReport {
    pub fn of(plan: Plan, problems: &[String]) -> Self {
        let mut report = Self { problems: problems.to_vec(), ..Self::default() };
        let (mut connectors, mut queues, mut processes) = (IndexMap::new(), IndexMap::new(), HashSet::new());
        for (entry, outcome) in plan.entries {
            let entry = &entry;
            match outcome {
                Outcome::Switchboard => {}
                Outcome::Stays(why) => report.left.push(Source::of(entry, vec![why])),
                Outcome::Talk(folder, translation) => {
                    report.processes_before += 1;
                    let new = || Queue { folder: folder.clone(), sources: Vec::new(), imported: None };
                    let queue = queues.entry(folder.clone()).or_insert_with(new);
                    queue.sources.push(Source::of(entry, translation.notes));
                }
                Outcome::Connector(placement, translation) => {
                    let definition = plan::definition(&placement);
                    if definition.get("command").is_some() {
                        report.processes_before += 1;
                        let is_isolated =
                            definition["isolate"] == "agent" || definition["isolate"] == "session";
                        processes.insert((placement.name.clone(), entry.client.filter(|_| is_isolated)));
                    }
                    let connector = connectors.entry(placement.name.clone()).or_insert(Connector {
                        name: placement.name,
                        new: placement.is_new,
                        changed: placement.is_changed,
                        definition,
                        secrets: placement.new_secrets,
                        unset: placement.unset,
                        only_in_environment: placement.only_in_environment,
                        sources: Vec::new(),
                        error: None,
                    });
                    connector.sources.push(Source::of(entry, translation.notes));
                }
            }
        }
        report.processes_after = processes.len();
        report.processes_saved = report.processes_before - report.processes_after;
        Self {
            connectors: connectors.into_values().collect(),
            connections_file: plan.connections_file,
            env_file: plan.env_file,
            copied_variables: plan.copied,
            shell_file: plan.shell_file,
            talk_queues: queues.into_values().collect(),
            ..report
        }
    }

    pub fn changes_nothing(&self) -> bool {
        self.copied_variables.is_empty()
            && !self.connectors.iter().any(|connector| connector.new || connector.changed)
            && !self.talk_queues.iter().any(|queue| queue.folder.is_dir())
    }
}
