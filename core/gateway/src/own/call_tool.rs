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
use crate::catalog::{View, resolve_tool};

pub(super) static TOOL: OwnTool = OwnTool {
    name: "call_tool",
    is_listed: |agent| agent.settings.tools != ToolListing::All,
    works_unlisted: false,
    describe: |view| {
        let is_for_team = view.agent.settings.tools == ToolListing::Common;
        (!is_for_team || view.searched_tools().next().is_some()).then(|| json!({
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
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "openWorldHint": !is_for_team }, }))
    },
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(invocation: Invocation) -> Result<Outcome, Error> {
    let name = invocation.text("name")?;
    let given = invocation.arguments.get("arguments").cloned().unwrap_or_default();
    let arguments = json::off_thread_if_heavy(given.len(), move || inner_arguments(given)).await;
    let arguments = arguments.map_err(Error::invalid_arguments)?;
    let Invocation { gateway, scope, mut call, .. } = invocation;
    // Through it, a listed tool would get past the client's own rules for that tool.
    let is_for_team = call.caller.agent.settings.tools == ToolListing::Common;
    let listed = || {
        Error::invalid_arguments(format_args!(
            "call {:?} directly; call_tool is only for the tools that find_tools names",
            clip(&name, 200)
        ))
    };
    if let Some(own) = super::find(&gateway.services, &call.caller, scope.as_deref(), &name) {
        return match own.name == TOOL.name {
            true => Err(Error::invalid_arguments(
                "call_tool cannot call itself; give the name of the tool to run",
            )),
            false if is_for_team => Err(listed()),
            false => Ok(Outcome::Instead(own, arguments)),
        };
    }
    let (connector, tool) = resolve_tool(&gateway.services, &call.caller, scope.as_deref(), &name)
        .ok_or_else(|| {
            let text = format!("unknown tool {:?}; use a name that find_tools gave", clip(&name, 200));
            Error::new(ErrorCode::UnknownTool, text)
        })?;
    let view = View::now(&gateway.services, &call.caller, Some(&connector));
    // Whether it is granted is for the pipeline to say.
    let known = view.catalogs.iter().find_map(|catalog| catalog.tool(&tool));
    if known.is_some_and(|tool| !tool.app.is_for_models) {
        return Err(Error::invalid_arguments(format_args!("{:?} is only for its app", clip(&name, 200))));
    }
    if is_for_team
        && (!known.is_some_and(|tool| tool.is_rare)
            || view.listed_tools().any(|(_, listed)| listed.name == tool))
    {
        return Err(listed());
    }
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
