//! `sb changes`.

use anyhow::{Result, ensure};
use switchboard_process::output::Output;
use switchboard_proto::{
    admin::AdminApi,
    v1::{ChangeFilter, ToolChange},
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
    let mut oversight = AdminApi::any().await?.oversight();
    let Some(Command::Accept { connector, tool, id }) = args.command else {
        let filter =
            ChangeFilter { connector: args.connector.unwrap_or_default(), ..ChangeFilter::default() };
        return output.report(&oversight.list_changes(filter).await?.into_inner().changes, |changes| {
            changes.iter().for_each(describe);
            match changes.is_empty() {
                true => say!("{NO_CHANGES}"),
                false => say!("Accept with `sb changes accept [CONNECTOR [TOOL]]`."),
            }
        });
    };
    let is_particular = tool.is_some() || id.is_some();
    let [connector, tool, id] = [connector, tool, id].map(Option::unwrap_or_default);
    let accepted = oversight.accept_changes(ChangeFilter { connector, tool, id }).await?.into_inner().changes;
    ensure!(!accepted.is_empty() || !is_particular, "there is no such change. See `sb changes`.");
    output.list(&accepted, NO_CHANGES, |it| say!("Accepted {}/{} ({}).", it.connector, it.tool, it.id))
}

fn describe(ToolChange { id, connector, tool, kind, held, diff, agents }: &ToolChange) {
    say!("{connector}/{tool}: {kind}{}  (id {id})", if *held { ", held" } else { "" });
    say!("  reaches: {}", if agents.is_empty() { "no agent".to_owned() } else { agents.join(", ") });
    diff.lines().for_each(|line| say!("  {line}"));
    say!("");
}
