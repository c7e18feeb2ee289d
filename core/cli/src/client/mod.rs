//! `sb client`: pointing a client at Switchboard, and undoing that.

mod access;
mod add;
mod advice;
mod bridge;
mod changes;
mod comments;
mod convert;
mod document;
mod files;
pub mod git;
pub mod health;
mod kind;
mod moving;
mod overrides;
mod part;
mod prompt;
mod record;
mod remove;
mod renamed;
mod report;
mod rewrite;
mod rotated;
mod trials;

use anyhow::Result;
pub use bridge::{RUN_KEYS, is_bridge};
use clap::ValueEnum;
pub use document::{Document, Format, read_text, write_text};
pub use files::Files;
pub use git::is_tracked;
pub use kind::{Client, Folders};
pub use moving::Move;
pub use prompt::{Consent, spinner};
pub use remove::Removal;
use switchboard_process::output::Output;

/// What Switchboard is called in a client's file.
pub const ENTRY: &str = "switchboard";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the client's agent, and run its imported servers through Switchboard
    Add {
        client: Client,
        /// The agent's name, if not the client's
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give the client its own servers back, and delete its agent
    Remove {
        client: Client,
        /// Give back each secret as Switchboard has it now, not as the client had it
        #[arg(long)]
        current_secrets: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

pub fn installed(folders: &Folders) -> Vec<Client> {
    Client::value_variants().iter().copied().filter(|client| client.is_installed(folders)).collect()
}

/// The clients for which `sb client add` was run and not undone.
pub fn added(folders: &Folders) -> Result<Vec<Client>> {
    let mut added = Vec::new();
    for client in Client::value_variants() {
        added.extend(record::Record::read(*client, folders)?.agent.map(|_| *client));
    }
    Ok(added)
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Add { client, agent, consent } => add::run(client, agent, consent, output).await,
        Command::Remove { client, current_secrets, consent } => {
            remove::run(client, current_secrets, consent, output).await
        }
    }
}
