//! `sb client`: pointing a client at Switchboard, and undoing that.

mod access;
mod add;
mod bridge;
mod changes;
mod document;
mod kind;
mod prompt;
mod record;
mod remove;
mod rewrite;

use anyhow::Result;
pub use document::{Document, Format, read_text};
pub use kind::{Client, Folders};
pub use prompt::{Consent, spinner};

use crate::output::Output;

/// What Switchboard is called in a client's file.
pub const ENTRY: &str = "switchboard";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the client's agent, and replace its imported servers with Switchboard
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
        #[command(flatten)]
        consent: Consent,
    },
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Add { client, agent, consent } => add::run(client, agent, consent, output).await,
        Command::Remove { client, consent } => remove::run(client, consent, output).await,
    }
}
