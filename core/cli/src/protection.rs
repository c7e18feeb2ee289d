//! What `sb setup` and `sb client add` offer for a client: the guard, and the client's own deny rules.

use anyhow::Result;
use switchboard_clients::{
    client::Client,
    files::Folders,
    moving::{MissingRules, added_agents},
};
use switchboard_process::output::Output;
use switchboard_proto::admin::AdminApi;

use crate::{consent, guard};

#[derive(clap::Args, Clone, Copy)]
pub struct Protection {
    /// Turn on the guard against injected instructions, without asking
    #[arg(long)]
    guard: bool,
    /// Add the client's own rules that keep its shell from approving and from Switchboard's files, without asking
    #[arg(long)]
    deny_rules: bool,
}

impl Protection {
    pub fn print_plan(self) {
        if self.guard {
            say!("+ each client's agent gets the guard");
        }
        if self.deny_rules {
            say!("+ Claude Code, Codex and Gemini CLI get deny rules in their own settings");
        }
    }

    /// For those of these clients that have been added.
    pub async fn offer(
        self,
        clients: &[Client],
        may_ask: bool,
        folders: &Folders,
        output: Output,
    ) -> Result<()> {
        let (mut added, agents) = (added_agents(folders)?, AdminApi::any().await?.agents().await?);
        added.retain(|(client, _)| clients.contains(client));
        let lacks_guard = |name: &String| agents.iter().any(|agent| agent.name == *name && !agent.guard);
        let unguarded: Vec<String> =
            added.iter().map(|(_, agent)| agent.clone()).filter(lacks_guard).collect();
        if self.guard {
            guard::turn_on(&unguarded, output).await?;
        } else if !unguarded.is_empty() {
            guard::offer(&unguarded, may_ask, output).await?;
        }

        let missing = added.iter().filter_map(|(client, _)| MissingRules::of(*client, folders).transpose());
        let missing = missing.collect::<Result<Vec<_>>>()?;
        if missing.is_empty() {
            return Ok(());
        }
        let files = Vec::from_iter(missing.iter().map(|rules| folders.show(rules.file()))).join(", ");
        let question =
            format!("Keep the agents' shells from `sb approve` and the like, with deny rules in {files}?");
        let is_wanted = self.deny_rules || may_ask && consent::offer(&question, output).await?;
        if is_wanted {
            missing.iter().try_for_each(|rules| rules.add(folders))?;
        }
        match is_wanted {
            _ if output.json => {}
            true => eprintln!("Deny rules are in {files}."),
            false => eprintln!(
                "To keep the agents' shells from Switchboard's commands and files, run this with --deny-rules."
            ),
        }
        Ok(())
    }
}
