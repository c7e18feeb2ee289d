//! What `sb import` will do, or has done.

use std::{collections::HashSet, path::PathBuf};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use switchboard_process::say;

use super::{
    plan,
    plan::{Outcome, Plan, Source},
};
use crate::client::Folders;

#[derive(Default, Serialize)]
pub struct Report {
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
    definition: Value,
    secrets: Vec<String>,
    unset: Vec<String>,
    only_in_environment: Vec<String>,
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

impl Report {
    pub fn of(plan: Plan, problems: &[String]) -> Self {
        let Plan { entries, connections_file, env_file, copied: copied_variables, shell_file } = plan;
        let mut report = Self {
            connections_file,
            env_file,
            copied_variables,
            shell_file,
            problems: problems.to_vec(),
            ..Self::default()
        };
        let (mut connectors, mut queues, mut processes) = (IndexMap::new(), IndexMap::new(), HashSet::new());
        for (entry, outcome) in entries {
            let entry = &entry;
            match outcome {
                Outcome::Switchboard => {}
                Outcome::Stays(why) => report.left.push(Source::of(entry, vec![why])),
                Outcome::Talk(folder, translation) => {
                    report.processes_before += 1;
                    let new = || Queue { folder: folder.clone(), sources: Vec::new(), imported: None };
                    queues
                        .entry(folder.clone())
                        .or_insert_with(new)
                        .sources
                        .push(Source::of(entry, translation.notes));
                }
                Outcome::Connector(placement, translation) => {
                    let definition = plan::definition(&placement);
                    if definition.get("command").is_some() {
                        report.processes_before += 1;
                        processes.insert((
                            placement.name.clone(),
                            entry.client.filter(|_| {
                                definition["isolate"] == "agent" || definition["isolate"] == "session"
                            }),
                        ));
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
            talk_queues: queues.into_values().collect(),
            ..report
        }
    }

    pub fn new_connectors(&self) -> usize {
        self.connectors.iter().filter(|connector| connector.new).count()
    }

    pub fn changes_nothing(&self) -> bool {
        self.copied_variables.is_empty()
            && !self.connectors.iter().any(|connector| connector.new || connector.changed)
            && !self.talk_queues.iter().any(|queue| queue.folder.is_dir())
    }

    pub fn print_plan(&self, folders: &Folders) {
        self.print_connectors(folders);
        for source in &self.left {
            say!("! {} stays in its client: {}", source.show(folders), source.notes.join("; "));
        }
        self.print_processes();
    }

    pub fn print_connectors(&self, folders: &Folders) {
        self.connectors.iter().for_each(|connector| self.print_connector(connector, folders));
        for queue in &self.talk_queues {
            let state =
                if queue.folder.is_dir() { "takes over the mail in" } else { "has no mail to take from" };
            say!("+ {:<20} the built-in {state} {}", "talk", folders.show(&queue.folder));
            print_sources(&queue.sources, folders);
        }
        if !self.copied_variables.is_empty() {
            say!(
                "+ from this shell to {}: {}",
                folders.show(&self.shell_file),
                self.copied_variables.join(", ")
            );
        }
    }

    pub fn print_processes(&self) {
        if self.processes_before > 0 {
            say!("");
            say!(
                "With each client open once, {} server process(es) become {}: {} saved.",
                self.processes_before,
                self.processes_after,
                self.processes_saved
            );
        }
    }

    fn print_connector(&self, connector: &Connector, folders: &Folders) {
        let definition = &connector.definition;
        let args = definition["args"].as_array().into_iter().flatten();
        let words =
            [&definition["url"], &definition["command"]].into_iter().chain(args).filter_map(Value::as_str);
        match connector.new {
            true => say!("+ {:<20} {}", connector.name, words.collect::<Vec<_>>().join(" ")),
            false if connector.changed => {
                say!("~ {:<20} is in Switchboard, and its entry is brought up to date", connector.name)
            }
            false => say!("= {:<20} is already in Switchboard", connector.name),
        }
        print_sources(&connector.sources, folders);
        if connector.new || connector.changed {
            print_scope(definition, folders);
        }
        let env_file = folders.show(&self.env_file);
        if !connector.secrets.is_empty() {
            say!("    secrets go to {env_file}: {}", connector.secrets.join(", "));
        }
        for name in &connector.unset {
            say!("    ! {name} is not set for Switchboard. Add it to {env_file}, then run `sb reload`.");
        }
        for name in &connector.only_in_environment {
            say!(
                "    ! {name} comes from the environment. If `sb up` will run without it, add it to {env_file}."
            );
        }
    }
}

fn print_sources(sources: &[Source], folders: &Folders) {
    for source in sources {
        say!("    from {}", source.show(folders));
        source.notes.iter().for_each(|note| say!("      {note}"));
    }
}

fn print_scope(definition: &Value, folders: &Folders) {
    let cwd = definition["cwd"].as_str().map(|cwd| format!(", in {}", folders.show(cwd.as_ref())));
    let shared = match definition["isolate"].as_str() {
        Some("session") => "one for each window",
        Some("workspace") => "one for each workspace",
        _ => "one for all",
    };
    let projects = definition["projects"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let projects: Vec<String> = projects.map(|project| folders.show(project.as_ref())).collect();
    let only = (!projects.is_empty()).then(|| format!("; only for {}", projects.join(", ")));
    say!("    {shared}{}{}", cwd.unwrap_or_default(), only.unwrap_or_default());
}
