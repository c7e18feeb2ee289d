//! `sb memory`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Subcommand;
use serde_json::{Value, json};
use switchboard_process::{
    files::{cannot_write, write_private},
    output::{self, Output},
};
use switchboard_proto::{
    admin::{AdminApi, explain},
    v1::*,
};
use tonic::Response;

use crate::table::{self, Gap, Left};

const MAX_IMPORT_BYTES: u64 = 128 << 20;

#[derive(Subcommand)]
pub enum Command {
    /// List facts and notes
    List {
        /// Only this entity's facts
        #[arg(long, conflicts_with = "topic")]
        entity: Option<String>,
        /// Only the notes on this topic
        #[arg(long)]
        topic: Option<String>,
        /// Only what agents have flagged, with their reasons
        #[arg(long)]
        flagged: bool,
    },
    /// Print a fact or a note as JSON
    Get(Reference),
    /// Add or correct a fact; what you leave out stays as it is
    Set {
        /// entity.field, such as shop.phone
        key: String,
        #[arg(allow_negative_numbers = true)]
        value: String,
        #[arg(long)]
        label: Option<String>,
        /// public, internal (for a new fact, the default), restricted or secret
        #[arg(long)]
        sensitivity: Option<String>,
        #[arg(long)]
        note: Option<String>,
        /// Where the value comes from
        #[arg(long)]
        source: Option<String>,
        /// For the history
        #[arg(long)]
        why: Option<String>,
    },
    /// Add a note
    Note {
        /// rule, tip, gotcha, howto or preference
        kind: String,
        title: String,
        #[arg(long, allow_hyphen_values = true)]
        body: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Correct a note; what you leave out stays as it is
    Edit {
        id: String,
        #[arg(long)]
        title: Option<String>,
        #[arg(long, allow_hyphen_values = true)]
        body: Option<String>,
        #[command(flatten)]
        scope: Scope,
        /// For the history
        #[arg(long)]
        why: Option<String>,
    },
    /// Vouch for a fact or a note
    Verify(Reason),
    /// Clear an agent's flag
    Unflag(Reason),
    /// Take a note out of use, keeping its history
    Retire {
        id: String,
        #[arg(long)]
        why: String,
    },
    /// Bring a retired note back
    Restore(Reason),
    /// Erase a fact or a note and its history, for good
    Purge {
        #[command(flatten)]
        entry: Reference,
        #[arg(long)]
        why: String,
        /// Erase only the history
        #[arg(long)]
        keep_current: bool,
    },
    /// Show the changes to a fact or a note, newest first
    History(Reference),
    /// Show who has read restricted and secret values, and why
    Access {
        /// How far back, such as 12h or 30d
        #[arg(long, default_value = "7d", value_parser = crate::duration::parse)]
        since: Duration,
        #[arg(long)]
        agent: Option<String>,
    },
    /// Add and update facts and notes from a JSON file
    Import { file: PathBuf },
    /// Print every fact and note as JSON
    Export {
        /// Write this file instead, readable only by you
        #[arg(long)]
        file: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Reference {
    /// A fact's key or a note's id
    #[arg(value_name = "REF")]
    reference: String,
}

#[derive(clap::Args)]
pub struct Reason {
    #[command(flatten)]
    entry: Reference,
    /// For the history
    #[arg(long)]
    why: Option<String>,
}

#[derive(clap::Args)]
pub struct Scope {
    /// Separated by spaces or commas
    #[arg(long)]
    topics: Option<String>,
    /// The agents that may see it; for a new note, all
    #[arg(long, value_name = "AGENTS")]
    applies_to: Option<String>,
    /// public, internal (for a new note, the default), restricted or secret
    #[arg(long)]
    sensitivity: Option<String>,
    /// The project to which it belongs; for a new note, this folder's
    #[arg(long)]
    project: Option<String>,
    /// It holds in every project
    #[arg(long, conflicts_with = "project")]
    everywhere: bool,
}

impl Reference {
    fn request(self, why: Option<String>) -> MemoryRef {
        MemoryRef { reference: self.reference, why, version: None }
    }
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let mut core = AdminApi::any().await?.knowledge();
    let done = |verb: &str, entry: Response<MemoryEntry>| {
        output.report(&row(entry.into_inner()), |row| {
            let place =
                row["project"].as_str().map(|project| format!(" in project {project}")).unwrap_or_default();
            say!("{verb} {}{place}.", row["key"].as_str().or(row["id"].as_str()).unwrap_or_default())
        })
    };
    match command {
        Command::List { entity, topic, flagged } => {
            let request = ListMemoryRequest { entity, topic, flagged, limit: 0 };
            list(core.list_memory(request.clone()).await?.into_inner(), &request, output)
        }
        Command::Get(entry) => {
            let entry = core.get_memory(entry.request(None)).await?.into_inner();
            output::write_json(&format!("{:#}", row(entry)));
            Ok(())
        }
        Command::Set { key, value, label, sensitivity, note, source, why } => {
            let request = SetFactRequest { key, value, label, sensitivity, note, source, why, version: None };
            let fact = core.set_fact(request).await?.into_inner().fact.unwrap_or_default();
            output.report(&fact, |MemoryFact { key, version, .. }| {
                say!("{} {key} (v{version}).", if *version == 1 { "Added" } else { "Updated" })
            })
        }
        Command::Note { kind, title, body, scope } => {
            let Scope { topics, applies_to, sensitivity, project, everywhere } = scope;
            let folder = if everywhere { String::new() } else { crate::location::current_folder() };
            let request =
                AddNoteRequest { kind, title, body, topics, applies_to, sensitivity, project, folder };
            done("Saved as", core.add_note(request).await?)
        }
        Command::Edit { id, title, body, scope, why } => {
            let Scope { topics, applies_to, sensitivity, project, everywhere } = scope;
            let (project, version) = (everywhere.then(String::new).or(project), None);
            let request =
                EditNoteRequest { id, title, body, topics, applies_to, sensitivity, why, version, project };
            done("Updated", core.edit_note(request).await?)
        }
        Command::Verify(Reason { entry, why }) => {
            done("Verified", core.verify_memory(entry.request(why)).await?)
        }
        Command::Unflag(Reason { entry, why }) => {
            done("Unflagged", core.unflag_memory(entry.request(why)).await?)
        }
        Command::Restore(Reason { entry, why }) => {
            done("Restored", core.restore_note(entry.request(why)).await?)
        }
        Command::Retire { id, why } => done(
            "Retired",
            core.retire_note(MemoryRef { reference: id, why: Some(why), version: None }).await?,
        ),
        Command::Purge { entry: Reference { reference }, why, keep_current } => {
            core.purge_memory(PurgeMemoryRequest {
                reference: reference.clone(),
                why,
                keep_current,
                version: None,
            })
            .await?;
            output.report(&json!({ "purged": reference, "kept_current": keep_current }), |_| {
                say!("Purged {}{reference}.", if keep_current { "the history of " } else { "" });
                eprintln!("Earlier backups and exports still hold it, and agents may. If it was a credential, replace it.");
            })
        }
        Command::History(entry) => {
            history(core.read_memory_history(entry.request(None)).await?.into_inner(), output)
        }
        Command::Access { since, agent } => {
            let request = MemoryAccessRequest { since_seconds: since.as_secs(), agent };
            output.report(&core.read_memory_access(request).await?.into_inner().reads, |reads| {
                for MemoryRead { ts, agent, key, reason } in reads {
                    table::row(&[Left(0), Gap, Left(14), Left(0), Gap], &[ts, agent, key, reason]);
                }
            })
        }
        Command::Import { file } => {
            let shown = file.display();
            let json = read_import(&file).with_context(|| format!("cannot read {shown}"))?;
            let counts = core.import_memory(ImportMemoryRequest { json }).await;
            let counts = counts.map_err(|status| anyhow!("{shown}: {}", explain(&status)))?;
            output::write_json(&serde_json::to_string(counts.get_ref())?);
            Ok(())
        }
        Command::Export { file } => {
            export(core.list_memory(ListMemoryRequest::default()).await?.into_inner(), file, output)
        }
    }
}

fn row(entry: MemoryEntry) -> Value {
    entry.fact.map_or_else(|| json!(entry.note), |fact| json!(fact))
}

fn list(entries: MemoryEntries, request: &ListMemoryRequest, output: Output) -> Result<()> {
    if output.json {
        let facts = entries.facts.iter().map(|fact| json!(fact));
        return output
            .report(&Value::from_iter(facts.chain(entries.notes.iter().map(|note| json!(note)))), |_| {});
    }
    let print = |noun: &str, verified: u32, flag: Option<String>, text: String| {
        let noun = if request.entity.is_none() && request.topic.is_none() { noun } else { "" };
        let mark = match (&flag, verified) {
            (Some(_), _) => '⚑',
            (_, 1) => '✓',
            _ => ' ',
        };
        let reason = flag.filter(|_| request.flagged).map(|why| format!(": {why}")).unwrap_or_default();
        say!("{noun}{mark} {text}{reason}");
    };
    for MemoryFact { key, value, label, sensitivity, verified, flag, .. } in entries.facts {
        let label = label.map(|label| format!(" · {label}")).unwrap_or_default();
        print("fact ", verified, flag, format!("{key} = {value}{label} [{sensitivity}]"));
    }
    for MemoryNote { id, kind, title, sensitivity, status, verified, flag, project, .. } in entries.notes {
        let place = project.map(|project| format!(" in {project}")).unwrap_or_default();
        print("note ", verified, flag, format!("{id} {kind} \"{title}\" [{sensitivity}/{status}]{place}"));
    }
    Ok(())
}

fn history(history: MemoryHistory, output: Output) -> Result<()> {
    let with_snapshot = |change: &MemoryChange| {
        let mut row = json!(change);
        row["snapshot"] = change.snapshot.as_ref().and_then(|json| json.parse().ok()).unwrap_or_default();
        row
    };
    output.report(&Value::from_iter(history.changes.iter().map(with_snapshot)), |_| {
        for MemoryChange { ts, action, by, why, .. } in &history.changes {
            table::row(&[Left(0), Gap, Left(8), Left(0), Left(12)], &[ts, action, &"by", by, why]);
        }
    })
}

fn read_import(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_IMPORT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_IMPORT_BYTES, "it is over the limit of 128 MiB. Import it in parts.");
    String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8 text. Save it as UTF-8."))
}

fn export(entries: MemoryEntries, file: Option<PathBuf>, output: Output) -> Result<()> {
    let json = serde_json::to_string_pretty(&entries)?;
    let Some(path) = file else {
        output::write_json(&json);
        return Ok(());
    };
    write_private(&path, format!("{json}\n").as_bytes()).with_context(|| cannot_write(&path))?;
    let (facts, notes) = (entries.facts.len(), entries.notes.len());
    output.report(&json!({ "file": path, "facts": facts, "notes": notes }), |_| {
        say!("Wrote {facts} facts and {notes} notes to {}.", path.display())
    })
}
