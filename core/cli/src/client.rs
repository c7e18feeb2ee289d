//! `sb client`: pointing a client at Switchboard, and undoing that.

use anyhow::{Context, Result};
use switchboard_clients::{
    client::Client,
    files::Folders,
    moving::{Move, Removal},
};
use switchboard_process::output::{self, Output};
use switchboard_proto::admin::AdminApi;

use crate::{consent::Consent, plans, protection::Protection};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the client's agent, and run its imported servers through Switchboard
    Add {
        client: Client,
        /// The agent's name, if not the client's
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        #[command(flatten)]
        protection: Protection,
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

pub async fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Add { client, agent, protection, consent } => {
            if add(client, agent, consent, output).await? {
                protection.offer(&[client], !consent.yes, &Folders::locate()?, output).await?;
            }
            Ok(())
        }
        Command::Remove { client, current_secrets, consent } => {
            remove(client, current_secrets, consent, output).await
        }
    }
}

/// Says whether the user means to go on with this client.
async fn add(client: Client, agent: Option<String>, consent: Consent, output: Output) -> Result<bool> {
    let folders = Folders::locate()?;
    let mut planned = Move::of_imported(client, agent, &folders).await?;
    planned.problems.iter().for_each(|problem| output::warn(&format!("{problem}. This file is skipped.")));
    let report = planned.clients.first().context("there is no plan")?;
    if !output.json {
        plans::client_plan(report, &folders);
    }
    if planned.changes_nothing() {
        return output
            .report(report, |_| say!("{} uses Switchboard; nothing to change.", client.title()))
            .map(|()| !consent.dry_run);
    } else if !consent.is_given(output).await? {
        return output.report(report, |_| {}).map(|()| false);
    }

    planned.apply(&folders).await?;
    crate::launch::remember_shell()?;
    let start =
        if AdminApi::find().await?.is_some() { "" } else { "Switchboard starts when a client needs it. " };
    output.report(planned.clients.first().context("there is no plan")?, |report| {
        plans::client_outcome(report, &folders);
        say!("{start}Restart {}. To undo this, run `sb client remove {}`.", client.title(), client.name());
    })?;
    Ok(true)
}

async fn remove(client: Client, current_secrets: bool, consent: Consent, output: Output) -> Result<()> {
    let folders = Folders::locate()?;
    let mut removal = Removal::plan(client, current_secrets, &folders).await?;
    if !output.json {
        plans::removal_plan(&removal, &folders);
    }
    if !consent.is_given(output).await? {
        return output.report(&removal, |_| {});
    }
    removal.apply(&folders).await?;
    output.report(&removal, |removal| plans::removal_outcome(removal, &folders))
}
