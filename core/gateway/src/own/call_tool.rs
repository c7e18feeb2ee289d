//! `call_tool`: any tool by its name, whether or not the client was given it in a list.

use bytes::Bytes;
use serde_json::json;
use switchboard_config::agents::ToolListing;
use switchboard_model::{Error, ErrorCode};
use switchboard_process::text::clip;
use switchboard_proto::{
    json::{self, Object},
    limits,
};

use super::{Invocation, Outcome, OwnTool};
use crate::catalog::resolve_tool;

pub(super) static TOOL: OwnTool = OwnTool {
    name: "call_tool",
    is_listed: |agent| agent.settings.tools != ToolListing::All,
    works_unlisted: false,
    describe: |_| {
        json!({
            "description": "Calls a tool that find_tools returned.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "name": { "type": "string", "description": "The tool's name, as find_tools gave it." },
                    "arguments": {
                        "type": "object",
                        "description": "The arguments that its inputSchema asks for.",
                        "additionalProperties": true,
                    },
                },
                "required": ["name"],
            },
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "openWorldHint": true },
        })
    },
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(invocation: Invocation) -> Result<Outcome, Error> {
    let name = invocation.text("name")?;
    let given = invocation.arguments.get("arguments").cloned().unwrap_or_default();
    let arguments = json::off_thread_if_heavy(given.len(), move || inner_arguments(given)).await;
    let arguments = arguments.map_err(Error::invalid_arguments)?;
    let Invocation { gateway, scope, mut call, .. } = invocation;
    if let Some(own) = super::find(&gateway.services, &call.caller, scope.as_deref(), &name) {
        return match own.name == TOOL.name {
            true => Err(Error::invalid_arguments(
                "call_tool cannot call itself; give the name of the tool to run",
            )),
            false => Ok(Outcome::Instead(own, arguments)),
        };
    }
    let (connector, tool) = resolve_tool(&gateway.services, &call.caller, scope.as_deref(), &name)
        .ok_or_else(|| {
            let text = format!("unknown tool {:?}; use a name that find_tools gave", clip(&name, 200));
            Error::new(ErrorCode::UnknownTool, text)
        })?;
    (call.connector, call.tool) = (connector, Some(tool));
    call.set_arguments(arguments);
    Ok(Outcome::Forward(call))
}

/// Models often write an object that has no schema as a string of JSON.
fn inner_arguments(given: Bytes) -> Result<Bytes, String> {
    if given.starts_with(b"{") {
        return Ok(given);
    }
    let json = serde_json::from_slice::<String>(&given).map_or(given, Bytes::from);
    limits::check_arguments(&json).map_err(|error| error.to_string())?;
    Ok(Object::parse_optional(&json).map_err(|_| r#""arguments" must be an object"#)?.to_bytes())
}
