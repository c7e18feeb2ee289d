//! `sb secret`. A value is never an argument, which the shell's history and other users would see.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use switchboard_process::output::{self, Output};
use switchboard_proto::{
    admin::AdminApi,
    v1::{Empty, SecretInfo, SetSecretRequest},
};

use crate::{
    connect,
    table::{self, Left},
};

/// Past the core's limit, which it then names.
const MAX_INPUT_BYTES: u64 = 128 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a variable from a prompt or standard input, and restart the connectors that use it
    Set { name: String },
    /// List the variables, where each is set and what uses it, without their values
    List,
    /// Delete a variable, and restart the connectors that used it
    Remove { name: String },
}

fn read_value(name: &str) -> Result<String> {
    ensure!(!name.contains('='), "give only the name. The value is asked for, or read from standard input.");
    if std::io::stdin().is_terminal() {
        return rpassword::prompt_password("Value (it is not shown): ")
            .context("cannot read from the terminal");
    }
    let mut text = String::new();
    std::io::stdin()
        .take(MAX_INPUT_BYTES)
        .read_to_string(&mut text)
        .context("the value must be UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

async fn list(core: &AdminApi) -> Result<Vec<SecretInfo>> {
    Ok(core.upkeep().list_secrets(Empty {}).await?.into_inner().secrets)
}

fn describe(secret: &SecretInfo) {
    let users =
        if secret.connectors.is_empty() { "no connector".to_owned() } else { secret.connectors.join(", ") };
    let source = secret.source.as_deref().unwrap_or("NOT SET");
    table::row(&[Left(32), Left(24)], &[&secret.name, &users, &source]);
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let (name, value) = match command {
        Command::List => {
            return output.list(
                &list(&AdminApi::any().await?).await?,
                "(no variable is set or needed)",
                describe,
            );
        }
        Command::Set { name } => (name.clone(), Some(read_value(&name)?)),
        Command::Remove { name } => (name, None),
    };
    ensure!(value.as_deref() != Some(""), "the value is empty, so nothing was changed");
    let (core, is_set) = (AdminApi::any().await?, value.is_some());
    let mut report =
        core.upkeep().set_secret(SetSecretRequest { name: name.clone(), value }).await?.into_inner();
    report.errors.iter().for_each(|error| output::warn(error));
    let users =
        list(&core).await?.into_iter().find(|secret| secret.name == name).unwrap_or_default().connectors;
    match (is_set, users.is_empty()) {
        (true, true) if !name.starts_with("SB_") => {
            output::warn(&format!("no connector uses ${{{name}}} yet"))
        }
        (false, false) => output::warn(&format!(
            "it is still needed by {}, which may not start without it",
            users.join(", ")
        )),
        _ => {}
    }
    report.restarted.retain(|name| is_set || !users.contains(name));
    output.report(&report, |report| {
        say!("{name} {}.", if is_set { "saved" } else { "removed" });
        if core.is_running {
            connect::describe_reload(report);
        }
    })
}
