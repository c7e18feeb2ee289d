//! What `sb doctor` finds in the clients that were added. The core cannot look: the files are the user's.

use std::path::Path;

use anyhow::Result;
use switchboard_process::home::Sockets;
use switchboard_proto::{
    admin::AdminApi,
    v1::{CompareShellRequest, ConnectorStatus, Finding, Verdict},
};

use super::{
    bridge, overrides,
    record::{Moved, Record, added_clients},
    renamed,
};
use crate::{
    client::Client,
    files::{Files, Folders},
    import::{Source, scan, variables},
};

fn finding(level: Verdict, text: String, fix: String) -> Finding {
    Finding { level: level.into(), text, fix }
}

/// The clients that use this Switchboard, and what is wrong with them.
pub async fn examine(core: &AdminApi, folders: &Folders) -> Result<(Vec<Client>, Vec<Finding>)> {
    let (mut clients, mut findings, here) = (Vec::new(), Vec::new(), Sockets::locate()?.admin);
    for client in added_clients(folders)? {
        let record = Record::read(client, folders)?;
        if record.agent.as_ref().is_some_and(|(_, socket)| *socket == here) {
            findings.extend(of_record(client, &record, folders));
            findings.extend(of_entries(core, client, &record, folders).await?);
            clients.push(client);
        }
    }
    // A mistake in connections.yaml is another check's to report.
    findings.extend(of_variables(core, folders).await.unwrap_or_default());
    Ok((clients, findings))
}

fn of_record(client: Client, record: &Record, folders: &Folders) -> Vec<Finding> {
    let (title, add) = (client.title(), format!("`sb client add {}`", client.name()));
    let mut findings = Vec::new();
    if record.is_combined() {
        let text = format!(
            "{title} has one combined entry for all its servers, so its rules for their tools do not apply, and a project's servers show in every project"
        );
        let fix = format!("Run {add} to give each server its own entry again.");
        findings.push(finding(Verdict::Warning, text, fix));
    }
    if !record.key_file().exists() {
        let text = format!("the key of {title} is gone from {}", folders.show(&record.key_file()));
        findings.push(finding(Verdict::Problem, text, format!("Run {add} for a new one.")));
    }
    for why in record.moved.iter().filter_map(|moved| overrides::why_stale(moved, folders)) {
        let text = format!("{why}, and {title} still runs it as it was");
        findings.push(finding(Verdict::Warning, text, format!("Run `sb import`, then {add}.")));
    }
    findings
}

async fn of_entries(
    core: &AdminApi,
    client: Client,
    record: &Record,
    folders: &Folders,
) -> Result<Vec<Finding>> {
    let (name, key_file) = (client.name(), record.key_file());
    let entries = match scan::of_client(client, &Files::default(), folders) {
        Ok(found) => found.entries,
        Err(error) => {
            return Ok(vec![finding(Verdict::Warning, format!("{error:#}"), "Correct that file.".into())]);
        }
    };
    let connectors = core.status().await?.connectors;
    let mut findings = of_lost_files(client, record, &connectors, folders);
    for entry in entries.iter().filter(|entry| bridge::has_key_file(&entry.value, &key_file)) {
        let at = Source::of(entry, Vec::new()).show(folders);
        let program = entry.value["command"].as_str().map(Path::new);
        let connector = bridge::connector_of(&entry.value);
        if let Some(program) = program.filter(|program| program.is_absolute() && !program.exists()) {
            let text = format!("{at} runs {}, which is gone", program.display());
            findings.push(finding(Verdict::Problem, text, format!("Run `sb client add {name}`.")));
        } else if let Some(connector) =
            connector.filter(|it| !connectors.iter().any(|known| known.name == *it))
        {
            let fix = format!(
                "Put it back in connections.yaml, delete the entry, or run `sb client remove {name}`."
            );
            findings.push(finding(
                Verdict::Problem,
                format!("{at} runs {connector}, which is not in force"),
                fix,
            ));
        }
    }
    Ok(findings)
}

/// A lost file is reported only while a connector exists for it alone, so removing that ends the warning.
fn of_lost_files(
    client: Client,
    record: &Record,
    connectors: &[ConnectorStatus],
    folders: &Folders,
) -> Vec<Finding> {
    let (lost, found): (Vec<_>, Vec<_>) =
        record.moved.iter().partition(|moved| renamed::is_lost(client, &moved.file));
    let is_only_user = |moved: &&Moved| {
        moved.overridden.is_none()
            && connectors.iter().any(|known| known.name == moved.connector && !known.builtin)
            && !found.iter().any(|other| other.connector == moved.connector)
    };
    let warn = |moved: &Moved| {
        let (file, Moved { name, connector, .. }) = (folders.show(&moved.file), moved);
        let text = format!("{file} is gone with its project, and with it the entry {name}");
        let fix = format!(
            "If the project has moved, run `sb client add {}` in its new folder. If it is deleted, run `sb connect remove {connector}`.",
            client.name()
        );
        finding(Verdict::Warning, text, fix)
    };
    lost.into_iter().filter(is_only_user).map(warn).collect()
}

async fn of_variables(core: &AdminApi, folders: &Folders) -> Result<Vec<Finding>> {
    let request = CompareShellRequest { shell: variables::of_shell(folders) };
    let compared = core.setup().compare_shell(request).await?.into_inner();
    let changed = compared.differing.iter().map(|name| {
        let text =
            format!("{name} differs between this shell and {}", folders.show(compared.shell_file.as_ref()));
        finding(Verdict::Warning, text, "If the shell's value is the right one, run `sb import`.".into())
    });
    Ok(changed.collect())
}
