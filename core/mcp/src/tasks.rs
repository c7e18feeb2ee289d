//! MCP's tasks extension. A client never gives a server's own task id: the id that it gets is sealed
//! to its agent, and names the connector and the tool. So the core stores nothing, and a task that its
//! server keeps outlives a restart.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use switchboard_gateway::{Output, pipeline};
use switchboard_model::{call::Call, mcp::extension};
use switchboard_proto::{
    json::{self, Object},
    v1::Fault,
};

use crate::{
    context::Context,
    error::{MISSING_CAPABILITY, RpcError},
    rounds, route, translate,
};

const ID: &str = "taskId";
const GET: &str = "tasks/get";

#[derive(Deserialize, Serialize)]
struct Task {
    connector: String,
    tool: String,
    /// The server's own.
    id: String,
    created_ms: Option<i64>,
    /// Where it was started, since the connector may have a process for each workspace.
    folder: Option<String>,
}

fn created_ms(task: &Object) -> Option<i64> {
    task.string("createdAt")?.parse().ok().map(Timestamp::as_millisecond)
}

/// A later agent of the same name is another agent.
fn binding(context: &Context) -> Bytes {
    json::encode(&(ID, &context.caller.agent.name, &context.caller.agent.settings.created))
}

/// The result of a call that has started a task.
pub(super) fn started(context: &Context, call: &Call, output: Output) -> Bytes {
    let mut result = output.members;
    let workspace = call.caller.workspace.as_ref().filter(|workspace| workspace.is_here());
    let task = Task {
        connector: call.connector.clone(),
        tool: call.tool.clone().unwrap_or_default(),
        id: result.string(ID).unwrap_or_default(),
        created_ms: created_ms(&result),
        folder: workspace.and_then(|workspace| workspace.folder.to_str()).map(str::to_owned),
    };
    result.set(ID, context.server.seal.seal(&binding(context), &task));
    translate::sign(context, &mut result);
    result.to_bytes()
}

pub(super) fn require_capability(context: &Context) -> Result<(), RpcError> {
    if context.caller.client.takes_tasks() {
        return Ok(());
    }
    let needed = json!({ "requiredCapabilities": { "extensions": { extension::TASKS: {} } } });
    let text = "This request needs the tasks extension among the client's capabilities";
    Err(RpcError::with_data(MISSING_CAPABILITY, text, needed).with_fault(Fault::BadRequest))
}

/// Answers `tasks/get`, `tasks/update` or `tasks/cancel`.
pub(super) async fn answer(context: &mut Context<'_>) -> Result<Bytes, RpcError> {
    require_capability(context)?;
    let given = context.string(ID)?;
    let task = context.server.seal.open::<Task>(&binding(context), &given);
    let no_such_task =
        || RpcError::invalid_params("no such task: this agent has started none with this id here");
    let Task { connector, tool, id, created_ms: created, folder } = task
        .filter(|task| context.endpoint().is_none_or(|endpoint| endpoint == task.connector))
        .ok_or_else(no_such_task)?;
    let mut call = route::take_call(context, connector);
    call.params.set(ID, id);
    call.on_behalf_of = Some(tool);
    if let Some(folder) = folder {
        context.gateway.services.sessions.return_to(Arc::make_mut(&mut call.caller), folder.as_ref()).await;
    }

    // A restarted server may have given the id to another task, so it is looked at before it is changed.
    let mut get = call.clone();
    get.method = GET.into();
    get.params.remove("inputResponses");
    let mut task = pipeline::call(context.gateway.clone(), get).await?.members;
    // A server's store may round the time.
    if created.is_some_and(|then| created_ms(&task).is_none_or(|now| now.abs_diff(then) >= 1000)) {
        return Err(no_such_task());
    }
    if call.method != GET {
        task = pipeline::call(context.gateway.clone(), call.clone()).await?.members;
    }
    if task.has(ID) {
        task.set(ID, given);
    }
    if let Some(error) = task.get("error").filter(|error| *error != "null")
        && let RpcError::Error(error, _) = RpcError::from_server(error.clone(), true, "tools/call")
    {
        task.set_raw("error", error);
    }
    give_roots(context, call, &mut task).await?;
    Ok(translate::own_result(context, task))
}

/// A connector's own roots are ours to give, here as in any other request for input.
async fn give_roots(context: &Context<'_>, mut call: Call, task: &mut Object) -> Result<(), RpcError> {
    let mut asking = task.object("inputRequests").unwrap_or_default();
    let responses = rounds::take_roots_requests(context, &call, &mut asking);
    if responses.is_empty() {
        return Ok(());
    }
    call.method = "tasks/update".into();
    call.params.set_raw("inputResponses", responses.to_bytes());
    pipeline::call(context.gateway.clone(), call).await?;
    task.set_raw("inputRequests", asking.to_bytes());
    if asking.is_empty() {
        task.remove("inputRequests");
        task.set("status", "working");
    }
    Ok(())
}
