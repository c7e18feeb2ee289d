//! Typed listing and calling, for agents and for the operator.

use std::{panic::AssertUnwindSafe, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;
use switchboard_gateway::{
    catalog::View,
    connector::Failure,
    delivery::{Arrival, Delivery},
    identity::{Agent, Caller, Credential, Origin, Via},
    own::{self, Handled},
    pipeline::{CallError, PANICKED},
    policy::Request,
    sessions::{LocateError, Location, Peer},
    shape::text_result,
};
use switchboard_proto::{
    json::{self, Object},
    limits::{self, TOO_MUCH_OPEN},
    tool_result::ToolResult,
    v1::{CallToolRequest, CallToolResponse, ListToolsResponse, LocalFacts, Tool},
};
use tonic::{Code, Response, Status};

use super::counted;
use crate::core::Core;

pub(super) async fn locate(core: &Core, mut caller: Caller, location: Location) -> Result<Caller, Status> {
    core.gateway.sessions.locate(&mut caller, location).await.map_err(|error| {
        let code = match error {
            LocateError::UnknownProject(_) => Code::NotFound,
            LocateError::NoFolder | LocateError::TooLong => Code::InvalidArgument,
            LocateError::TooManySessions | LocateError::TooManyProjects => Code::ResourceExhausted,
            LocateError::Store(_) => Code::FailedPrecondition,
        };
        Status::new(code, error.to_string())
    })?;
    Ok(caller)
}

/// The operator, in the project that it names, or else in that of its folder.
pub(super) async fn locate_operator(core: &Core, project: String, folder: String) -> Result<Caller, Status> {
    let local = Some(LocalFacts { folder, ..LocalFacts::default() });
    locate(core, Caller::clone(&core.operator()), Location { peer: Peer::Owner, local, project }).await
}

/// The agent, as if it called from where the operator is.
pub(super) fn stand_in(operator: Caller, agent: &Arc<Agent>) -> Caller {
    let caller = Caller::new(agent.clone(), Credential::Operator, Origin::local(Via::Admin));
    Caller { workspace: operator.workspace, ..caller }.with_agent(agent.clone())
}

/// What the agent is told of, as its settings have it.
pub(super) async fn list(core: &Core, caller: &Caller, connector: &str) -> Result<ListToolsResponse, Status> {
    let view = view(core, caller, connector).await?;
    let beside = view.only.as_deref().unwrap_or(own::CONNECTOR);
    let ours = core.gateway.own_definitions(&view, Some(beside));
    let theirs = view.listed_tools().map(|(offer, tool)| entry(&offer.connector, &view.definition(tool)));
    let tools = theirs.chain(ours.iter().map(|definition| entry(beside, definition))).collect();
    Ok(ListToolsResponse { agent: caller.agent.name.clone(), tools })
}

/// All that the agent may use, listed or not, for the operator.
pub(super) async fn granted(
    core: &Core,
    caller: &Caller,
    connector: &str,
) -> Result<ListToolsResponse, Status> {
    let view = view(core, caller, connector).await?;
    let tools = view.tools().map(|(offer, tool)| entry(&offer.connector, &tool.definition)).collect();
    Ok(ListToolsResponse { agent: caller.agent.name.clone(), tools })
}

async fn view(core: &Core, caller: &Caller, connector: &str) -> Result<View, Status> {
    let only = (!connector.is_empty()).then_some(connector);
    only.map(|name| core.gateway.connector(name)).transpose().map_err(status)?;
    Ok(core.gateway.settled_view(caller, only).await)
}

fn entry(connector: &str, definition: &Object) -> Tool {
    Tool {
        connector: connector.to_owned(),
        name: definition.string("name").unwrap_or_default(),
        description: definition.string("description").unwrap_or_default(),
        input_schema_json: definition.get("inputSchema").map(|json| json::to_text(json)).unwrap_or_default(),
        definition_json: json::to_text(&definition.to_bytes()),
    }
}

pub(super) async fn call(
    core: &Core,
    caller: Caller,
    peer: Peer,
    request: CallToolRequest,
) -> Result<Response<CallToolResponse>, Status> {
    let account = core.gateway.accounts.of(&caller.agent.name);
    let result = AssertUnwindSafe(result_of(core, caller, peer, request)).catch_unwind().await;
    let (result, delivery) = result.map_err(|_| Status::aborted(PANICKED))??;
    // The result and its text, and both again when they are encoded.
    let (result, room) =
        account.take_turn(result, 4).await.map_err(|error| Status::aborted(error.to_string()))?;
    let response = counted::reply(response(result).await, room);
    // A caller that hangs up has this future dropped. Nothing waits from here on.
    delivery.and_then(|delivery| delivery.settle(Arrival::Received));
    Ok(response)
}

async fn result_of(
    core: &Core,
    caller: Caller,
    peer: Peer,
    request: CallToolRequest,
) -> Result<(Bytes, Option<Delivery>), Status> {
    let CallToolRequest { connector, tool, arguments_json, local, project } = request;
    if core.stopping.is_cancelled() {
        return Err(Status::unavailable("the core is stopping; the call did not run"));
    }
    let caller = &Arc::new(locate(core, caller, Location { peer, local, project }).await?);
    let (arguments, values) = counted_arguments(arguments_json).await?;
    let account = core.gateway.accounts.of(&caller.agent.name);
    let _parsed = account.admit_values(values).ok_or_else(|| Status::resource_exhausted(TOO_MUCH_OPEN))?;
    let mut request = Request::tool_call(&connector, &tool, arguments);
    let addressed = Some(connector.as_str()).filter(|name| !name.is_empty());
    if let Some(own) = core.gateway.own_tool(caller, addressed, &tool) {
        let scope = addressed.filter(|name| *name != own::CONNECTOR);
        request = match Box::pin(core.gateway.call_own(own, caller, scope, request)).await.map_err(status)? {
            Handled::Answered(result) => return Ok((result.to_bytes(), None)),
            Handled::Forward(request) => request,
        };
    }
    let output = match core.gateway.call(caller, request).await {
        // As on every other way in, this is a result, which tells how to go on.
        Err(pending @ CallError::Pending(_)) => {
            let result = text_result(&format!("Switchboard: {pending}")).with("isError", true);
            return Ok((result.to_bytes(), None));
        }
        outcome => outcome.map_err(status)?,
    };
    if output.needs_input() {
        return Err(Status::aborted("the tool asks for input, which only an MCP client can give"));
    }
    Ok((output.raw, output.delivery))
}

pub(super) async fn arguments(json: String) -> Result<Bytes, Status> {
    Ok(counted_arguments(json).await?.0)
}

/// The arguments, and how many values they hold.
async fn counted_arguments(json: String) -> Result<(Bytes, usize), Status> {
    let json = Bytes::from(json);
    let arguments = json::off_thread_if_heavy(json.len(), move || {
        let values = limits::check_arguments(&json).map_err(|error| error.to_string())?;
        let object = Object::parse_optional(&json)
            .map_err(|error| format!("the arguments must be a JSON object: {error}"))?;
        Ok::<_, String>((object.to_bytes(), values))
    });
    arguments.await.map_err(Status::invalid_argument)
}

async fn response(raw: Bytes) -> CallToolResponse {
    json::off_thread_if_heavy(raw.len(), move || {
        let result = ToolResult::read(&raw);
        CallToolResponse {
            is_error: result.is_error,
            text: result.plain_text(),
            result_json: json::to_text(&raw),
        }
    })
    .await
}

pub(super) fn status(error: CallError) -> Status {
    let code = match &error {
        CallError::Unauthenticated => Code::Unauthenticated,
        CallError::UnknownConnector(_) | CallError::NotHeld => Code::NotFound,
        CallError::Denied(_) | CallError::Declined(_) => Code::PermissionDenied,
        CallError::Busy | CallError::TooManyGuesses | CallError::TooOften { .. } | CallError::TooManyHeld => {
            Code::ResourceExhausted
        }
        CallError::Unaudited | CallError::HeldElsewhere | CallError::Pending(_) | CallError::Withdrawn => {
            Code::FailedPrecondition
        }
        CallError::Failed { failure: Failure::NotSent(_), .. } => Code::FailedPrecondition,
        CallError::Failed { failure: Failure::TimedOut(_), .. } => Code::DeadlineExceeded,
        CallError::Failed { failure: Failure::Rejected(_), .. } => Code::Unknown,
        CallError::Failed { failure: Failure::Lost(_), .. } | CallError::Stopped(_) => Code::Aborted,
    };
    let way_out =
        if matches!(error, CallError::UnknownConnector(_)) { ". See `sb connect list`." } else { "" };
    // A status travels in a header, which has a size limit.
    Status::new(code, switchboard_process::text::clip(&format!("{error}{way_out}"), 1000))
}
