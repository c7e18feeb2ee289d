//! `call_tool`: any tool by its name, whether or not the client was given it in a list.

use bytes::Bytes;
use serde_json::json;
use switchboard_config::agents::Listing;
use switchboard_process::text::clip;
use switchboard_proto::{json, json::Object, limits};

use super::{Invocation, Outcome, OwnTool};
use crate::policy::Request;

pub(super) static TOOL: OwnTool = OwnTool {
    name: "call_tool",
    is_listed: |agent| agent.settings.tools != Listing::All,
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
    run: |call| Box::pin(run(call)),
};

async fn run(call: Invocation) -> Result<Outcome, String> {
    let name = call.text("name")?;
    let given = call.arguments.get("arguments").cloned().unwrap_or_default();
    let arguments = json::off_thread_if_heavy(given.len(), move || inner_arguments(given)).await;
    let arguments = arguments?;
    let Invocation { gateway, caller, scope, mut request, .. } = call;
    if let Some(own) = gateway.own_tool(&caller, scope.as_deref(), &name) {
        return match own.name == TOOL.name {
            true => Err("call_tool cannot call itself; give the name of the tool to run".into()),
            false => Ok(Outcome::Instead(own, arguments)),
        };
    }
    let (connector, tool) = gateway
        .resolve_tool(&caller, scope.as_deref(), &name)
        .ok_or_else(|| format!("unknown tool {:?}; use a name that find_tools gave", clip(&name, 200)))?;
    request.params.set_raw("arguments", arguments);
    Ok(Outcome::Forward(Request { connector, tool: Some(tool), ..request }))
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
