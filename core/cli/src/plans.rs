//! Printing the plans and outcomes of `sb import`, `sb client` and `sb setup`.

use indexmap::IndexSet;
use serde_json::Value;
use switchboard_clients::{
    client::ENTRY,
    files::{Folders, git::is_tracked},
    import::{Connector, ImportReport, Source},
    moving::{Access, ClientReport, Instructions, LINES, Move, Removal, Renamed, Rotated},
};
use switchboard_process::output;

use crate::table;

const NAME_WIDTH: usize = 20;

pub fn import_plan(report: &ImportReport, folders: &Folders) {
    print_connectors(report, folders);
    for source in &report.left {
        say!("! {} stays in its client: {}", source.show(folders), source.notes.join("; "));
    }
    print_processes(report);
}

fn print_connectors(report: &ImportReport, folders: &Folders) {
    report.connectors.iter().for_each(|connector| print_connector(report, connector, folders));
    for queue in &report.talk_queues {
        let state = if queue.folder.is_dir() { "takes over the mail in" } else { "has no mail to take from" };
        table::marked_row(
            '+',
            "talk",
            NAME_WIDTH,
            &format!("the built-in {state} {}", folders.show(&queue.folder)),
        );
        print_sources(&queue.sources, folders);
    }
    if !report.copied_variables.is_empty() {
        let (file, names) = (folders.show(&report.shell_file), report.copied_variables.join(", "));
        say!("+ from this shell to {file}: {names}");
    }
}

fn print_processes(report: &ImportReport) {
    let ImportReport { processes_before: before, processes_after: after, processes_saved: saved, .. } =
        report;
    if *before > 0 {
        say!("");
        say!("With each client open once, {before} server process(es) become {after}: {saved} saved.");
    }
}

fn print_connector(report: &ImportReport, connector: &Connector, folders: &Folders) {
    let definition = &connector.definition;
    let args = definition["args"].as_array().into_iter().flatten();
    let words =
        [&definition["url"], &definition["command"]].into_iter().chain(args).filter_map(Value::as_str);
    let command = words.collect::<Vec<_>>().join(" ");
    let (mark, text) = match connector.new {
        true => ('+', command.as_str()),
        false if connector.changed => ('~', "is in Switchboard, and its entry is brought up to date"),
        false => ('=', "is already in Switchboard"),
    };
    table::marked_row(mark, &connector.name, NAME_WIDTH, text);
    print_sources(&connector.sources, folders);
    if connector.new || connector.changed {
        print_scope(definition, folders);
    }
    let env_file = folders.show(&report.env_file);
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

pub fn import_outcome(report: &ImportReport, folders: &Folders) {
    let added = report.connectors.iter().filter(|connector| connector.new).count();
    say!("Added {added} connector(s) to {}.", folders.show(&report.connections_file));
    for queue in &report.talk_queues {
        let Some(count) = queue.imported else { continue };
        say!("Took {count} new message(s) from {}.", folders.show(&queue.folder));
    }
    for connector in &report.connectors {
        let Some(error) = &connector.error else { continue };
        say!("! {} is not up: {error}. See `sb status`.", connector.name);
    }
    let sources = report.connectors.iter().flat_map(|connector| &connector.sources);
    let sources = sources.chain(report.talk_queues.iter().flat_map(|queue| &queue.sources));
    let clients: IndexSet<&str> = sources.filter_map(|source| source.client).collect();
    if !clients.is_empty() {
        say!("Your clients are unchanged. Next:");
    }
    clients.iter().for_each(|client| say!("  sb client add {client}"));
}

pub fn move_plan(planned: &Move, folders: &Folders) {
    planned.problems.iter().for_each(|problem| output::warn(problem));
    planned.import.iter().for_each(|import| print_connectors(import, folders));
    for report in &planned.clients {
        say!("");
        say!("{}", report.title);
        client_plan(report, folders);
    }
    planned.import.iter().for_each(print_processes);
}

pub fn client_plan(report: &ClientReport, folders: &Folders) {
    print_access(&report.agent);
    if report.converts {
        say!("~ the servers behind `{ENTRY}` get their own entries back, and their tools their own names");
    }
    for source in &report.replaced {
        match &source.connector {
            Some(connector) => say!("~ {} moves to {connector}, if that works", source.show(folders)),
            None => say!("- {} is replaced", source.show(folders)),
        }
        source.notes.iter().for_each(|note| say!("    {note}"));
    }
    for Renamed { from, to } in &report.renamed {
        say!("~ {} is now {}, which is noted for undoing", folders.show(from), folders.show(to));
    }
    print_left(&report.left, folders);
    report.warnings.iter().for_each(|warning| say!("! {warning}"));
    if !report.hooks.is_empty() && report.agent.new {
        say!("+ check-in hooks at {}", report.hooks.join(", "));
    }
    if report.wakes && !report.files.is_empty() {
        let off = format!("sb agent set {} --wake off", report.agent.name);
        say!("+ mail and news from you and from local agents wake an idle session; `{off}` stops that");
    }
    for file in &report.files {
        // Only a conversion writes a tracked file, to take an earlier edit back.
        let what = if report.converts && is_tracked(file, folders) { "restored" } else { "edited" };
        say!("~ {} is {what}", folders.show(file));
    }
}

pub fn client_outcome(report: &ClientReport, folders: &Folders) {
    let moved = report.replaced.iter().filter(|source| source.connector.is_some()).count();
    let (title, left) = (report.title, report.left.len());
    let folder = folders.show(report.key_file.parent().unwrap_or(&report.key_file));
    say!(
        "{title}: {moved} server(s) moved, {left} stayed. Its key and copies of its old files are in {folder}."
    );
    print_left(&report.failed, folders);
    report.notes.iter().for_each(|note| say!("* {note}"));
}

fn print_left(sources: &[Source], folders: &Folders) {
    sources.iter().for_each(|source| say!("! {} stays: {}", source.show(folders), source.notes.join("; ")));
}

fn print_access(agent: &Access) {
    let Access { name, lane, .. } = agent;
    match (agent.new, agent.alias) {
        (true, Some(alias)) => say!("+ agent {name}, in the lane {lane}, with the alias {alias}"),
        (true, None) => say!("+ agent {name}, in the lane {lane}"),
        (false, _) => say!("= agent {name}"),
    }
    let granted: Vec<String> = agent.grants.keys().cloned().collect();
    for (label, names) in [("granted", &granted), ("no longer granted", &agent.withdrawn)] {
        if !names.is_empty() {
            say!("    {label} {}", names.join(" "));
        }
    }
}

pub fn removal_plan(removal: &Removal, folders: &Folders) {
    for file in &removal.files {
        say!("~ {} gets back what it had; later changes stay", folders.show(file));
    }
    removal.agent.iter().for_each(|agent| say!("- agent {agent} is deleted; the connectors stay"));
    removal.rotated.iter().for_each(|rotated| print_rotated(rotated, folders));
    removal.notes.iter().for_each(|note| say!("! {note}"));
    for file in removal.missing.iter().map(|file| folders.show(file)) {
        say!("! {file} is gone. If its project has moved, run this from the new folder instead.");
    }
}

pub fn removal_outcome(removal: &Removal, folders: &Folders) {
    let copies = folders.show(&removal.record.folder);
    let done = if removal.missing.is_empty() { "Done" } else { "Done in part" };
    say!("{done}. Restart {}. Copies of its old files are still in {copies}.", removal.kind.title());
    for file in &removal.missing {
        let first = removal.record.steps.iter().find(|step| step.file == *file);
        let copy = first.and_then(|step| step.before.as_ref()).unwrap_or(&removal.record.folder);
        say!(
            "! {} was not found, so it is not restored. If its project has moved, its servers there fail until you restore it from {}.",
            folders.show(file),
            folders.show(copy)
        );
    }
}

fn print_rotated(secret: &Rotated, folders: &Folders) {
    let (entry, variable) = (format!("{} ({})", secret.name, folders.show(&secret.file)), &secret.variable);
    match (secret.renewed, secret.can_renew) {
        (true, _) => say!("~ {entry} gets the current value of {variable}"),
        (false, true) => say!(
            "! {entry} gets back an old secret: {variable} has changed since. For the current one, pass --current-secrets."
        ),
        (false, false) => say!(
            "! {entry} goes back to an old secret: {variable} has changed since. Copy it from secrets.env by hand."
        ),
    }
}

pub fn instructions_plan(plan: &Instructions, folders: &Folders) {
    for file in plan.files.iter().map(|file| folders.show(file)) {
        match plan.adds {
            true => say!("+ {file} gets the lines below (--no-instructions leaves this out)"),
            false => say!("- {file} loses the lines that Switchboard added"),
        }
    }
    plan.notes.iter().for_each(|note| say!("! {note}"));
    if plan.adds && !(plan.files.is_empty() && plan.notes.is_empty()) {
        LINES.lines().for_each(|line| say!("    {line}"));
    }
}
