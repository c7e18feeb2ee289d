//! `sb tools`, `sb call` and `sb explain`.

use std::io::Read;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::value::RawValue;
use switchboard_process::{
    output::{self, Output},
    text::printable_lines,
};
use switchboard_proto::{
    admin::AdminApi,
    limits::MAX_REQUEST_BYTES,
    v1::{CallToolRequest, ExplainRequest, OperatorListToolsRequest},
};

use crate::{
    location,
    table::{self, Left},
};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only this connector's
    connector: Option<String>,
    /// Only those that this agent may use
    #[arg(long = "as", value_name = "AGENT")]
    agent: Option<String>,
    /// As in this project, instead of this folder's
    #[arg(long)]
    project: Option<String>,
}

#[derive(clap::Args)]
pub struct CallArgs {
    connector: String,
    tool: String,
    /// A JSON object, or - to read one from standard input
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// In this project, instead of this folder's
    #[arg(long)]
    project: Option<String>,
}

#[derive(clap::Args)]
pub struct ExplainArgs {
    agent: String,
    #[command(flatten)]
    call: CallArgs,
}

#[derive(Serialize)]
struct Listed {
    connector: String,
    name: String,
    description: String,
    input_schema: Box<RawValue>,
}

pub async fn list(args: ListArgs, output: Output) -> Result<()> {
    let core = AdminApi::any().await?;
    let request = OperatorListToolsRequest {
        agent: args.agent.unwrap_or_default(),
        connector: args.connector.unwrap_or_default(),
        project: args.project.unwrap_or_default(),
        folder: location::current_folder(),
    };
    let tools = core.admin().list_tools(request).await?.into_inner().tools.into_iter().map(|tool| {
        let input_schema = RawValue::from_string(tool.input_schema_json)?;
        Ok(Listed { connector: tool.connector, name: tool.name, description: tool.description, input_schema })
    });
    if !core.is_running {
        output::warn("Switchboard is not running, so these are the tools as they were last seen.");
    }
    output.report(&tools.collect::<Result<Vec<_>>>()?, |tools| {
        for tool in tools {
            let summary = table::summary(&tool.description);
            table::row(&[Left(16), Left(32)], &[&tool.connector, &tool.name, &summary]);
        }
    })
}

fn request(args: CallArgs) -> Result<CallToolRequest> {
    let mut arguments_json = args.arguments.unwrap_or_default();
    if arguments_json == "-" {
        arguments_json.clear();
        std::io::stdin().take(MAX_REQUEST_BYTES as u64 + 1).read_to_string(&mut arguments_json)?;
        ensure!(arguments_json.len() <= MAX_REQUEST_BYTES, "the arguments are over the limit of 20 MiB");
        arguments_json = arguments_json.trim_start_matches('\u{feff}').to_owned();
    }
    Ok(CallToolRequest {
        connector: args.connector,
        tool: args.tool,
        arguments_json,
        local: location::of_command(),
        project: args.project.unwrap_or_default(),
    })
}

pub async fn explain(ExplainArgs { agent, call }: ExplainArgs, output: Output) -> Result<()> {
    let request = ExplainRequest { agent, call: Some(request(call)?) };
    output.report(&AdminApi::any().await?.oversight().explain(request).await?.into_inner(), |explained| {
        say!("{}: {}", explained.decision(), explained.why);
        say!("  {}", explained.rule);
    })
}

pub async fn call(args: CallArgs, output: Output) -> Result<()> {
    make_call(request(args)?, output).await
}

pub async fn make_call(request: CallToolRequest, output: Output) -> Result<()> {
    let result = AdminApi::any().await?.admin().call_tool(request).await?.into_inner();
    if output.json || result.text.is_empty() {
        output::write_json(&result.result_json);
        ensure!(!result.is_error, "the tool reported an error");
    } else {
        ensure!(!result.is_error, "{}", result.text);
        output::write(&(printable_lines(&result.text) + "\n"));
    }
    Ok(())
}
