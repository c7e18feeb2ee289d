//! `sb client add`.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;
use switchboard_proto::{
    home,
    v1::{ConnectorPlacement, Empty},
};

use super::{
    Client, Consent, ENTRY, Folders,
    access::{self, Access},
    bridge::Bridge,
    changes::Changes,
    record::Record,
};
use crate::{
    core::Core,
    import::{
        self,
        plan::{self, Outcome, Plan, Source},
        scan::{self, Entry},
    },
    output::Output,
};

#[derive(Serialize)]
struct Report {
    applied: bool,
    client: &'static str,
    agent: Access,
    replaced: Vec<Source>,
    left: Vec<Source>,
    /// The MCP Talk queues whose latest mail is taken over.
    talk_queues: Vec<PathBuf>,
    /// The files that change.
    files: Vec<PathBuf>,
    hooks: Vec<&'static str>,
    key_file: PathBuf,
    copies: Vec<PathBuf>,
    notes: Vec<String>,
}

pub async fn run(client: Client, agent: Option<String>, consent: Consent, output: Output) -> Result<()> {
    let folders = Folders::locate()?;
    let mut record = Record::read(client, &folders)?;
    let entries = scan::of_client(client, &folders).into_iter().collect::<Result<Vec<_>>>()?;
    let entries: Vec<Entry> = entries.into_iter().flatten().collect();
    let bridge = Bridge::new(&record.key_file())?;
    let (hooks, user_file) = (bridge.hooks(client, &folders)?, client.user_file(&folders));
    let mut changes = Changes { client, user_file, replaced: Vec::new(), bridge, hooks };
    let core = Core::any().await?;
    let mut report = Report {
        applied: false,
        client: client.name(),
        agent: Access::choose(&core, client, agent, &record).await?,
        replaced: Vec::new(),
        left: Vec::new(),
        talk_queues: Vec::new(),
        files: Vec::new(),
        hooks: changes.hooks.iter().flat_map(|hooks| &hooks.items).map(|(event, _)| *event).collect(),
        key_file: record.key_file(),
        copies: Vec::new(),
        notes: Vec::new(),
    };
    sort_entries(&core, &entries, &folders, &mut changes, &mut report).await?;
    report.files = changes.rewritten()?.into_iter().map(|(document, _)| document.path).collect();
    report.notes = advice(&changes, &folders);
    if !output.json {
        print_plan(&report, &folders);
    }
    if report.files.is_empty() && !report.agent.new && report.key_file.exists() {
        return output.report(&report, |_| say!("{} uses Switchboard; nothing to change.", client.title()));
    } else if !consent.is_given(output).await? {
        return output.report(&report, |_| {});
    }

    let core = Core::any().await?;
    report.agent.save(&core, &mut record).await?;
    for queue in &report.talk_queues {
        import::take_mail(&core, queue).await?;
    }
    // Read anew: an open client may have written its file while the question waited.
    for (document, text) in changes.rewritten()? {
        record.rewrite(&document, &text)?;
        report.copies.extend(record.steps.last().and_then(|step| step.before.clone()));
    }
    report.applied = true;
    output.report(&report, |report| {
        say!("Done. The key and copies of the old files are in {}.", folders.show(&record.folder));
        report.notes.iter().for_each(|note| say!("* {note}"));
        let start = if core.is_running { "" } else { "Start Switchboard with `sb up`. " };
        say!("{start}Restart {}. To undo this, run `sb client remove {}`.", client.title(), client.name());
    })
}

/// Decides which entries are replaced, and grants the agent what takes their place.
async fn sort_entries<'a>(
    core: &Core,
    entries: &'a [Entry],
    folders: &Folders,
    changes: &mut Changes<'a>,
    report: &mut Report,
) -> Result<()> {
    let connectors = core.admin().status(Empty {}).await?.into_inner().connectors;
    for team in connectors
        .iter()
        .filter(|connector| connector.builtin)
        .filter(|_| report.agent.new)
        .collect::<Vec<_>>()
    {
        report.agent.grant(&team.name, None);
    }
    let has_team_mail = connectors.iter().any(|connector| connector.builtin && connector.name == "talk");
    for (entry, outcome) in Plan::make(core, entries, folders, true).await?.entries {
        let served = match outcome {
            Outcome::Switchboard if changes.is_ours(&entry.value) => continue,
            Outcome::Switchboard if entry.name != ENTRY => Err("it goes to a Switchboard already".to_owned()),
            Outcome::Switchboard if entry.project.is_some() => {
                Err("in its project it hides the new entry; delete it by hand".to_owned())
            }
            Outcome::Switchboard => {
                let note =
                    "was written by hand: its settings, and the grants of its key, are not carried over";
                report.replaced.push(Source::of(entry, vec![note.into()]));
                continue;
            }
            Outcome::Stays(why) => Err(why),
            Outcome::Talk(..) if !has_team_mail => {
                Err("a connector named talk hides the built-in".to_owned())
            }
            Outcome::Talk(queue, translation) => {
                report.talk_queues.extend(queue.is_dir().then_some(queue));
                Ok(("talk".to_owned(), translation))
            }
            Outcome::Connector(placement, translation) => {
                not_ready(&placement, &translation.inputs).map_or(Ok((placement.name, translation)), Err)
            }
        };
        let (connector, translation) = match served {
            Ok(served) => served,
            Err(why) => {
                report.left.push(Source::of(entry, vec![why]));
                continue;
            }
        };
        let mut notes = translation.notes;
        let error =
            connectors.iter().find(|status| status.name == connector).and_then(|it| it.error.as_ref());
        notes.extend(error.map(|error| format!("{connector} is not up in Switchboard: {error}")));
        let project = entry.project.as_ref().map(|project| folders.show(project));
        notes.extend(
            project.map(|project| format!("was for {project} only; the grant holds in every project")),
        );
        report.agent.grant(&connector, translation.included);
        report
            .agent
            .deny(&connector, [translation.excluded, access::refused_tools(entry, folders)?].concat());
        report.replaced.push(Source::of(entry, notes));
        changes.replaced.push(entry);
    }
    Ok(())
}

/// Why replacing this entry would take a working server from the client.
fn not_ready(placement: &ConnectorPlacement, inputs: &[String]) -> Option<String> {
    let client_has = |name: &&String| inputs.contains(name) || home::variable(name).is_some();
    if placement.is_new {
        Some("Switchboard does not have it. Run `sb import`, then this command again".into())
    } else if plan::definition(placement)["enabled"] == false {
        Some(format!("{} is switched off in connections.yaml", placement.name))
    } else {
        let name = placement.unset.iter().find(client_has)?;
        Some(format!(
            "Switchboard lacks {name}. Add it to the env file, then run `sb reload` and this command again"
        ))
    }
}

fn advice(changes: &Changes, folders: &Folders) -> Vec<String> {
    let files: IndexSet<&PathBuf> = changes.replaced.iter().map(|entry| &entry.file).collect();
    let in_projects =
        files.into_iter().filter(|file| **file != changes.user_file).map(|file| folders.show(file));
    let shared = in_projects
        .map(|file| format!("If others use {file}, they still need its servers: do not commit this change."));
    let hooks = match changes.client {
        Client::Codex => {
            "Codex skips a hook until you trust it: do so at its next start, under `Hooks need review`."
        }
        Client::Gemini => "Gemini CLI starts its servers only in folders that you have trusted.",
        Client::Hermes => "Hermes asks for your consent before it first runs the hook.",
        Client::ClaudeDesktop => "It has no hooks, so tell it to call tasks__check_in when it starts.",
        Client::ClaudeCode | Client::Cursor | Client::Vscode => "",
    };
    let renamed = "Its tools are now CONNECTOR__TOOL, of the server `switchboard`. Update any rule of the \
                   client's that allows them, or asks first, by their old names.";
    let others = [hooks, if changes.replaced.is_empty() { "" } else { renamed }];
    shared.chain(others.into_iter().filter(|note| !note.is_empty()).map(str::to_owned)).collect()
}

fn print_plan(report: &Report, folders: &Folders) {
    report.agent.print();
    for source in &report.replaced {
        say!("- {} is replaced by Switchboard", source.show(folders));
        source.notes.iter().for_each(|note| say!("    {note}"));
    }
    for source in &report.left {
        say!("! {} stays: {}", source.show(folders), source.notes.join("; "));
    }
    if !report.hooks.is_empty() && !report.files.is_empty() {
        say!("+ check-in hooks at {}", report.hooks.join(", "));
    }
    report.files.iter().for_each(|file| say!("~ {} is edited", folders.show(file)));
}
