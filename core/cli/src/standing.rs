//! `sb standing`.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use jiff::Timestamp;
use switchboard_process::output::Output;
use switchboard_proto::{
    admin::AdminApi,
    v1::{Condition, Empty, StandingApproval, StandingIds},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Approve a tool's calls ahead, so that neither `ask:` nor the guard holds them
    Add {
        agent: String,
        connector: String,
        tool: String,
        /// Only with this value, such as to=orders@example.com. Repeat it for more values or arguments
        #[arg(long, value_name = "ARGUMENT=VALUE", value_parser = condition)]
        when: Vec<(String, String)>,
        /// Only for a while: 30m, 1h
        #[arg(long = "for", value_name = "TIME", value_parser = crate::duration::parse)]
        span: Option<Duration>,
    },
    /// Be asked again
    End {
        #[arg(required = true)]
        ids: Vec<String>,
    },
}

fn condition(text: &str) -> Result<(String, String), &'static str> {
    let (argument, value) =
        text.split_once('=').ok_or("write the argument's name, then =, then its value")?;
    Ok((argument.trim().to_owned(), value.trim().to_owned()))
}

pub fn describe(approval: &StandingApproval) {
    let limit = if approval.lifts_guard { "" } else { " (but not past the guard)" };
    say!("{}  {approval}{limit}", approval.id);
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let mut core = AdminApi::any().await?.guard();
    match args.command {
        None => output.list(
            &core.list_standing(Empty {}).await?.into_inner().approvals,
            "(no standing approvals)",
            describe,
        ),
        Some(Command::Add { agent, connector, tool, when, span }) => {
            let mut values = IndexMap::<String, Vec<String>>::new();
            when.into_iter().for_each(|(argument, value)| values.entry(argument).or_default().push(value));
            let when = values.into_iter().map(|(argument, values)| Condition { argument, values }).collect();
            let until =
                span.map(|span| Timestamp::now().saturating_add(span).unwrap_or(Timestamp::MAX).into());
            let approval = StandingApproval { agent, connector, tool, when, until, ..Default::default() };
            output.report(&core.add_standing(approval).await?.into_inner(), describe)
        }
        Some(Command::End { ids }) => {
            let ended = core.end_standing(StandingIds { ids }).await?.into_inner().approvals;
            output.list(&ended, "", |approval| say!("Ended {}: {approval}", approval.id))
        }
    }
}
