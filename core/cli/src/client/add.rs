//! `sb client add`.

use anyhow::{Context, Result};
use switchboard_process::{output, output::Output, say};
use switchboard_proto::admin::AdminConnection;

use super::{Client, Consent, Folders, Move};

pub async fn run(client: Client, agent: Option<String>, consent: Consent, output: Output) -> Result<()> {
    let folders = Folders::locate()?;
    let mut planned = Move::of_imported(client, agent, &folders).await?;
    planned.problems.iter().for_each(|problem| output::warn(&format!("{problem}. This file is skipped.")));
    let report = planned.clients.first().context("there is no plan")?;
    if !output.json {
        report.print_plan(&folders);
    }
    if planned.changes_nothing() {
        return output.report(report, |_| say!("{} uses Switchboard; nothing to change.", client.title()));
    } else if !consent.is_given(output).await? {
        return output.report(report, |_| {});
    }

    planned.apply(&folders).await?;
    crate::launch::remember_shell()?;
    let start = if AdminConnection::find().await?.is_some() {
        ""
    } else {
        "Switchboard starts when a client needs it. "
    };
    output.report(planned.clients.first().context("there is no plan")?, |report| {
        report.print_outcome(&folders);
        say!("{start}Restart {}. To undo this, run `sb client remove {}`.", client.title(), client.name());
    })
}
