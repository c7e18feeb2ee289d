//! `sb agent`.

use anyhow::{Result, ensure};
use clap::{Subcommand, ValueEnum};
use serde_json::json;
use switchboard_process::output::{self, Output};
use switchboard_proto::{
    admin::AdminApi,
    v1::{ChangeAgentRequest, ChangeAgentResponse, Empty, GrantList, change_agent_request::Change},
};

use crate::{agent_settings::Flags, guard, table};

pub const NO_AGENTS: &str = "No agents yet. Make one with `sb agent add NAME --grant '*'`.";

#[derive(Subcommand)]
pub enum Command {
    /// Make an agent, and print its key on the last line
    Add {
        name: String,
        /// `connector` or `connector:tool,tool`; `*` matches anything, `@read` the read-only tools and `@write` the rest
        #[arg(long, value_name = "GRANT", num_args = 1..)]
        grant: Vec<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Change an agent's settings
    #[command(arg_required_else_help = true)]
    Set {
        name: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Add to an agent's grants
    Grant {
        name: String,
        /// `connector` or `connector:tool,tool`; `*` matches anything, `@read` the read-only tools and `@write` the rest
        #[arg(long, value_name = "GRANT", num_args = 1.., required = true)]
        grant: Vec<String>,
    },
    /// Replace an agent's key, and print the new one on the last line
    Rotate { name: String },
    /// Refuse an agent from now on, open calls included
    Revoke { name: String },
    /// Undo a revocation
    Enable { name: String },
    /// Delete an agent
    Remove { name: String },
    /// Open an agent to OAuth sign-in, or close it and end its sign-ins
    Oauth { name: String, state: Switch },
    /// List agents and their grants
    List,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let core = AdminApi::any().await?;
    let mut settings = Vec::new();
    let (name, change) = match command {
        Command::List => return list(&core, output).await,
        Command::Add { name, grant, flags } => {
            settings = flags.settings();
            (name, Change::Add(GrantList { grants: grant }))
        }
        Command::Set { name, flags } => {
            settings = flags.settings();
            ensure!(!settings.is_empty(), "name a setting to change. See `sb agent set --help`.");
            (name, Change::Set(Empty {}))
        }
        Command::Grant { name, grant } => (name, Change::Grant(GrantList { grants: grant })),
        Command::Rotate { name } => (name, Change::Rotate(Empty {})),
        Command::Revoke { name } => (name, Change::Revoke(Empty {})),
        Command::Enable { name } => (name, Change::Enable(Empty {})),
        Command::Remove { name } => (name, Change::Remove(Empty {})),
        Command::Oauth { name, state } => (name, Change::Oauth(state == Switch::On)),
    };
    let names = |key: &str| settings.iter().any(|setting| setting.keys == [key]);
    let opens = (change == Change::Oauth(true) || names("oauth")) && !names("guard");
    let request = ChangeAgentRequest { name: name.clone(), change: Some(change.clone()), settings };
    let response = core.admin().change_agent(request).await?.into_inner();
    response.warnings.iter().for_each(|warning| output::warn(warning));

    let mut report =
        response.agent.as_ref().map_or(json!({ "name": name, "removed": true }), |agent| json!(agent));
    if let Some(key) = &response.key {
        report["key"] = key.as_str().into();
    }
    output.report(&report, |_| {
        match core.is_running {
            true => say!("(in force now: the running core has applied it)"),
            false => say!("(saved; Switchboard is not running)"),
        }
        describe(&name, &change, &response);
    })?;
    // A script takes a new key from the last line, so the offer goes to standard error.
    if opens && response.agent.is_some_and(|agent| agent.oauth && !agent.guard) {
        guard::offer(&[name], true, output).await?;
    }
    Ok(())
}

fn describe(name: &str, change: &Change, response: &ChangeAgentResponse) {
    let grants = response.agent.as_ref().map(|agent| agent.grants.join(" ")).unwrap_or_default();
    match change {
        Change::Add(_) if grants.is_empty() => {
            say!("Added, with no grants yet: see `sb agent grant`. Its key is shown only now:")
        }
        Change::Add(_) => {
            say!("Added. `sb snippet` prints a client's configuration. Its key is shown only now:")
        }
        Change::Rotate(_) => say!("The old key no longer works. The new one is shown only now:"),
        Change::Grant(_) => say!("{name} has: {grants}"),
        Change::Set(_) => say!("{name} changed."),
        Change::Revoke(_) => say!("{name} revoked."),
        Change::Enable(_) => say!("{name} enabled."),
        Change::Remove(_) => say!("{name} removed."),
        Change::Oauth(true) => say!("{name}: OAuth sign-in on."),
        Change::Oauth(false) => {
            say!("{} token(s) revoked.", response.tokens_revoked);
            say!("{name}: OAuth sign-in off.");
        }
    }
    response.key.iter().for_each(|key| say!("{key}"));
}

async fn list(core: &AdminApi, output: Output) -> Result<()> {
    output.report(&core.agents().await?, |agents| {
        for agent in agents {
            table::marked_row(table::mark(agent.enabled), &agent.name, 22, &agent.grants.join(" "));
            let limits = [("deny", &agent.deny[..]), ("ask", &agent.ask), ("require", &agent.require)];
            let expires = agent.expires.map(|time| time.to_string());
            let guard = agent.guard.then(|| "on".to_owned());
            let others = [
                ("guard", guard.as_slice()),
                ("rate", agent.rate.as_slice()),
                ("expires", expires.as_slice()),
                ("projects", &agent.projects),
            ];
            for (name, values) in limits.into_iter().chain(others).filter(|(_, values)| !values.is_empty()) {
                say!("    {name}: {}", values.join("  "));
            }
            agent.problem.iter().for_each(|problem| output::warn(problem));
        }
        if agents.is_empty() {
            eprintln!("{NO_AGENTS}");
        }
    })
}
