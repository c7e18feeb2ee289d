//! Typed listing and calling, for agents and for the operator.

use std::sync::Arc;

use bytes::Bytes;
use switchboard_gateway::{
    connector::Failure,
    identity::{Agent, Caller},
    pipeline::CallError,
    policy::Request,
};
use switchboard_proto::{
    json::{self, Object},
    tool_result::ToolResult,
    v1::{CallToolRequest, CallToolResponse, ListToolsResponse, Tool},
};
use tonic::{Code, Status};

use crate::core::Core;

pub(super) async fn list(
    core: &Core,
    agent: &Arc<Agent>,
    connector: &str,
) -> Result<ListToolsResponse, Status> {
    let only = (!connector.is_empty()).then_some(connector);
    only.map(|name| core.gateway.connector(name)).transpose().map_err(status)?;
    let view = core.gateway.settled_view(agent, only).await;
    let tools = view.tools().map(|(offer, tool)| Tool {
        connector: offer.connector.clone(),
        name: tool.name.clone(),
        description: tool.description(),
        input_schema_json: json::to_text(&tool.input_schema()),
        definition_json: json::to_text(&tool.definition.to_bytes()),
    });
    Ok(ListToolsResponse { agent: agent.name.clone(), tools: tools.collect() })
}

pub(super) async fn call(
    core: &Core,
    caller: &Arc<Caller>,
    request: CallToolRequest,
) -> Result<CallToolResponse, Status> {
    let CallToolRequest { connector, tool, arguments_json } = request;
    if core.stopping.is_cancelled() {
        return Err(Status::unavailable("the core is stopping; the call did not run"));
    }
    let arguments = Bytes::from(arguments_json);
    let arguments = json::off_thread_if_heavy(arguments.len(), move || {
        Object::parse_optional(&arguments).map(|object| object.to_bytes())
    });
    let arguments = arguments
        .await
        .map_err(|error| Status::invalid_argument(format!("the arguments must be a JSON object: {error}")))?;
    let output =
        core.gateway.call(caller, Request::tool_call(&connector, &tool, arguments)).await.map_err(status)?;
    if output.needs_input() {
        return Err(Status::aborted("the tool asks for input, which only an MCP client can give"));
    }
    Ok(json::off_thread_if_heavy(output.raw.len(), move || {
        let result = ToolResult::read(&output.raw);
        CallToolResponse {
            is_error: result.is_error,
            text: result.plain_text(),
            result_json: json::to_text(&output.raw),
        }
    })
    .await)
}

pub(super) fn status(error: CallError) -> Status {
    let code = match &error {
        CallError::Unauthenticated => Code::Unauthenticated,
        CallError::UnknownConnector(_) => Code::NotFound,
        CallError::Denied(_) => Code::PermissionDenied,
        CallError::Busy => Code::ResourceExhausted,
        CallError::Failed { failure: Failure::NotSent(_), .. } => Code::FailedPrecondition,
        CallError::Failed { failure: Failure::TimedOut(_), .. } => Code::DeadlineExceeded,
        CallError::Failed { failure: Failure::Rejected(_), .. } => Code::Unknown,
        CallError::Failed { failure: Failure::Lost(_), .. } | CallError::Stopped(_) => Code::Aborted,
    };
    // A status travels in a header, which has a size limit.
    Status::new(code, switchboard_proto::text::clip(&error.to_string(), 1000))
}
