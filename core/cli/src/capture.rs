//! `sb capture`.

use std::time::Duration;

use anyhow::Result;
use switchboard_process::output::{self, Output};
use switchboard_proto::{
    admin::AdminApi,
    json,
    v1::{CaptureId, CaptureRequest, CaptureState, CapturedCall, CapturedCalls, Paging, StopCaptureRequest},
};

use crate::{
    consent::Consent,
    sessions::ago,
    table::{self, Left},
    tools,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep the arguments and results of the calls that follow, redacted, each for an hour
    On {
        /// How long to go on: 10m, 2h
        #[arg(long = "for", value_name = "TIME", default_value = "10m", value_parser = crate::duration::parse)]
        span: Duration,
        /// Only this agent's calls
        #[arg(long)]
        agent: Option<String>,
        /// Only calls to this connector
        #[arg(long)]
        connector: Option<String>,
    },
    /// Keep no more calls
    Off {
        /// Also forget those that are kept
        #[arg(long)]
        erase: bool,
    },
    /// List the calls that are kept, newest first
    List {
        /// Only those whose agent, connector or tool has these
        words: Vec<String>,
    },
    /// Show a call's arguments and its result
    Show { id: String },
    /// Make the call again, as the operator. It asks first, unless the tool is read-only
    Replay {
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let mut core = AdminApi::running().await?.capture();
    match command {
        Command::On { span, agent, connector } => {
            let (agent, connector) = (agent.unwrap_or_default(), connector.unwrap_or_default());
            let state = core.start(CaptureRequest { for_seconds: span.as_secs(), agent, connector }).await?;
            output.report(state.get_ref(), |state| {
                say!("{} `sb capture list` shows them.", describe_state(state))
            })
        }
        Command::Off { erase } => {
            core.stop(StopCaptureRequest { erase }).await?;
            let rest = if erase {
                "Nothing is kept."
            } else {
                "What is kept expires within an hour; --erase forgets it now."
            };
            output.report(&serde_json::json!({ "erased": erase }), |_| say!("Capture is off. {rest}"))
        }
        Command::List { words } => {
            let mut paging = Paging { words: words.join(" "), limit: u32::MAX, ..Paging::default() };
            let mut all = core.list(paging.clone()).await?.into_inner();
            // Calls that arrive meanwhile push others on to the next page.
            let mut seen: std::collections::HashSet<String> =
                all.calls.iter().map(|call| call.id.clone()).collect();
            paging.offset = all.calls.len() as u32;
            while let page = core.list(paging.clone()).await?.into_inner().calls
                && !page.is_empty()
            {
                paging.offset += page.len() as u32;
                all.calls.extend(page.into_iter().filter(|call| seen.insert(call.id.clone())));
            }
            output.report(&all, list)
        }
        Command::Show { id } => output.report(core.show(CaptureId { id }).await?.get_ref(), show),
        Command::Replay { id, consent } => {
            let call = core.show(CaptureId { id }).await?.into_inner();
            let request = call.clone().replay()?;
            if !call.is_read_only || consent.dry_run {
                if !output.json {
                    let risk = if call.is_read_only { "" } else { ", which is not declared read-only," };
                    say!("This calls {}/{}{risk} as you, with:", call.connector, call.tool);
                    indented(&call.arguments);
                }
                if !consent.is_given(output).await? {
                    return Ok(());
                }
            }
            tools::make_call(request, output).await
        }
    }
}

fn describe_state(CaptureState { until, agent, connector }: &CaptureState) -> String {
    let part =
        |word: &str, name: &str| if name.is_empty() { String::new() } else { format!(" {word} {name}") };
    let until = until.get().to_zoned_datetime(jiff::tz::TimeZone::system());
    format!(
        "Capturing calls{}{} until {}.",
        part("by", agent),
        part("to", connector),
        until.strftime("%H:%M")
    )
}

fn list(CapturedCalls { state, calls, dropped, .. }: &CapturedCalls) {
    for call in calls {
        let tool = format!("{}/{}", call.connector, call.tool);
        table::row(
            &[Left(12), Left(8), Left(3), Left(16)],
            &[&call.id, &ago(call.at.get()), &if call.ok { "ok" } else { "ERR" }, &call.agent, &tool],
        );
    }
    if *dropped > 0 {
        output::warn(&format!("{dropped} earlier call(s) have made room for these"));
    }
    eprintln!(
        "{}",
        state
            .as_ref()
            .map_or("Capture is off. `sb capture on` keeps the calls that follow.".into(), describe_state)
    );
}

fn indented(text: &str) {
    json::indented(text).lines().for_each(|line| say!("    {line}"));
}

fn show(call: &CapturedCall) {
    let place = call.project.as_ref().map(|project| format!(" in {project}")).unwrap_or_default();
    say!(
        "{}  {} called {}/{}{place}, {}",
        call.id,
        call.agent,
        call.connector,
        call.tool,
        ago(call.at.get())
    );
    say!("Arguments:");
    indented(&call.arguments);
    match &call.error {
        Some(error) => say!("Error: {error}"),
        None => {
            say!("Result:");
            indented(&call.result);
        }
    }
    if call.is_cut {
        output::warn("this is not all of it: 256 KiB of the arguments are kept, and as much of the result");
    }
}
