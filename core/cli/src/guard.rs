//! `sb marks`, and the offer of the guard.

use anyhow::Result;
use switchboard_process::output::Output;
use switchboard_proto::{
    admin::{AdminApi, setting},
    v1::{ChangeAgentRequest, Empty, Mark, MarkList, MarkName, Marked, change_agent_request::Change},
};

use crate::{consent, sessions::ago};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say that what was read is harmless. The next untrusted result marks its reader again
    Clear {
        /// A session, an agent with all its sessions, or the id of a message, task, note or request
        #[arg(required = true)]
        names: Vec<String>,
    },
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let mut core = AdminApi::any().await?.guard();
    let Some(Command::Clear { names }) = args.command else {
        return output.report(&core.list_marks(Empty {}).await?.into_inner(), list);
    };
    let mut cleared = Vec::new();
    for name in names {
        let names = core.clear_mark(MarkName { name }).await?.into_inner().names;
        if !output.json {
            say!("Cleared: {}.", names.join(", "));
        }
        cleared.extend(names);
    }
    output.report(&cleared, |_| ())
}

fn list(MarkList { readers, items, total_items }: &MarkList) {
    if readers.is_empty() {
        say!("(no agent or open session is marked)");
    }
    for Marked { name, mark, is_guarded } in readers {
        say!("{name}  ({})", if *is_guarded { "guarded" } else { "not guarded, so nothing is held" });
        mark.iter().for_each(describe);
    }
    if !items.is_empty() {
        let shown = if items.len() < *total_items as usize {
            format!("the newest {} of ", items.len())
        } else {
            String::new()
        };
        say!("Written by marked sessions, and so marking their readers ({shown}{total_items}):");
    }
    for Marked { name, mark, .. } in items {
        let reads: Vec<_> = mark.iter().flat_map(|mark| &mark.reads).map(ToString::to_string).collect();
        say!("    {name}  after {}", reads.join("; "));
    }
}

pub fn describe(mark: &Mark) {
    mark.reads.iter().for_each(|read| say!("    - {read}, {}", ago(read.at.get())));
    if mark.has_more {
        say!("    - and more");
    }
}

pub async fn turn_on(agents: &[String], output: Output) -> Result<()> {
    let mut core = AdminApi::any().await?.admin();
    for name in agents.iter().cloned() {
        let settings = vec![setting(&["guard"], true.into())];
        core.change_agent(ChangeAgentRequest { name, change: Some(Change::Set(Empty {})), settings }).await?;
    }
    if !agents.is_empty() && !output.json {
        eprintln!("The guard is on for {}.", agents.join(", "));
    }
    Ok(())
}

/// Asks whether to guard these agents. Without a yes, it says how to do so later.
pub async fn offer(agents: &[String], may_ask: bool, output: Output) -> Result<()> {
    let names = agents.join(", ");
    let question = format!(
        "Guard {names} against injected instructions? After reading a connector's content, such as mail or a web page, \
         a session then needs your approval to write or send."
    );
    if may_ask && consent::offer(&question, output).await? {
        turn_on(agents, output).await?;
    } else if !output.json {
        let name = if let [only] = agents { only } else { "NAME" };
        eprintln!(
            "The guard against injected instructions is off for {names}. `sb agent set {name} --guard` turns it on."
        );
    }
    Ok(())
}
