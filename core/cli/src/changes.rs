//! `sb changes`.

use anyhow::{Result, ensure};
use switchboard_process::output::Output;
use switchboard_proto::{
    admin::AdminApi,
    admin_inbox::ItemDetail,
    v1::{
        InboxDecision, InboxFilter, InboxItem, ToolChange,
        inbox_item::{Detail, Kind},
    },
};

const NO_CHANGES: &str = "(no tool has changed)";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only this connector's
    connector: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Accept every change, or those of one connector or tool
    Accept {
        connector: Option<String>,
        tool: Option<String>,
        /// Only the very definition that `sb changes` showed with this id
        #[arg(long)]
        id: Option<String>,
    },
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let mut inbox = AdminApi::any().await?.inbox();
    let kind = Kind::ToolChange.into();
    let filter = |connector: Option<String>| InboxFilter {
        kind: Some(kind),
        connector: connector.unwrap_or_default(),
    };
    let details = |items: Vec<InboxItem>| items.into_iter().filter_map(ToolChange::of).collect::<Vec<_>>();
    let Some(Command::Accept { connector, tool, id }) = args.command else {
        return output.report(
            &details(inbox.list(filter(args.connector)).await?.into_inner().items),
            |changes| {
                changes.iter().for_each(describe);
                match changes.is_empty() {
                    true => say!("{NO_CHANGES}"),
                    false => say!("Accept with `sb changes accept [CONNECTOR [TOOL]]`."),
                }
            },
        );
    };
    let is_chosen = |item: &InboxItem| {
        let fits =
            |wanted: &Option<String>, actual: &String| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        matches!(&item.detail, Some(Detail::ToolChange(change)) if fits(&tool, &change.tool) && fits(&id, &change.id))
    };
    let chosen = inbox.list(filter(connector)).await?.into_inner().items.into_iter().filter(is_chosen);
    let ids: Vec<_> = chosen.map(|item| item.id).collect();
    ensure!(!ids.is_empty() || tool.is_none() && id.is_none(), "there is no such change. See `sb changes`.");
    let accepted = inbox.decide(InboxDecision { kind, ids, approve: true, ..Default::default() }).await?;
    output.list(&details(accepted.into_inner().items), NO_CHANGES, |it| {
        say!("Accepted {}/{} ({}).", it.connector, it.tool, it.id)
    })
}

pub fn describe(change @ ToolChange { id, connector, tool, held, diff, agents, .. }: &ToolChange) {
    say!("{connector}/{tool}: {}{}  (id {id})", change.kind(), if *held { ", held" } else { "" });
    say!("  reaches: {}", if agents.is_empty() { "no agent".to_owned() } else { agents.join(", ") });
    diff.lines().for_each(|line| say!("  {line}"));
    say!("");
}
