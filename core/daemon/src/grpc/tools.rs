//! Typed listing and calling, for agents and for the operator.

use std::{panic::AssertUnwindSafe, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;
use switchboard_gateway::{
    catalog::View,
    own::{self, Handled},
    pipeline,
};
use switchboard_model::{
    Error, ErrorCode,
    call::Call,
    delivery::{Arrival, Delivery},
    identity::{Agent, Caller, Credential, Origin, Via},
    sessions::{Location, Peer},
};
use switchboard_proto::{
    json::{self, Object},
    limits::{self, TOO_MUCH_OPEN},
    tool_result::ToolResult,
    v1::{CallToolRequest, CallToolResponse, ListToolsResponse, LocalFacts, Tool},
};
use tonic::{Response, Status};

use super::counted;
use crate::core::Core;

pub(super) async fn locate(core: &Core, mut caller: Caller, location: Location) -> Result<Caller, Status> {
    core.services().sessions.locate(&mut caller, location).await.map_err(Error::from)?;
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
    let (services, agent) = (core.services().clone(), caller.agent.name.clone());
    let tools = json::off_thread_if_heavy(view.cost(), move || {
        let beside = view.only.as_deref().unwrap_or(own::CONNECTOR);
        let ours = own::definitions(&services, &view, Some(beside));
        let theirs =
            view.listed_tools().map(|(catalog, tool)| entry(&catalog.connector, &view.definition(tool)));
        theirs.chain(ours.iter().map(|definition| entry(beside, definition))).collect()
    });
    Ok(ListToolsResponse { agent, tools: tools.await })
}

/// All that the agent may use, listed or not, for the operator.
pub(super) async fn granted(
    core: &Core,
    caller: &Caller,
    connector: &str,
) -> Result<ListToolsResponse, Status> {
    let view = view(core, caller, connector).await?;
    let tools = view.tools().map(|(catalog, tool)| entry(&catalog.connector, &tool.definition)).collect();
    Ok(ListToolsResponse { agent: caller.agent.name.clone(), tools })
}

async fn view(core: &Core, caller: &Caller, connector: &str) -> Result<View, Status> {
    let only = (!connector.is_empty()).then_some(connector);
    only.map(|name| core.services().connectors.get(name)).transpose()?;
    Ok(View::settled(core.services(), caller, only).await)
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
    let (result, delivery) = result.map_err(|_| Error::panicked())??;
    // The result and its text, and both again when they are encoded.
    let (result, room) = account.take_turn(result, 4).await.map_err(Error::from)?;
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
        return Err(ErrorCode::Restarting.status("the core is stopping; the call did not run"));
    }
    let caller = &Arc::new(locate(core, caller, Location { peer, local, project }).await?);
    let (arguments, values) = counted_arguments(arguments_json).await?;
    let account = core.gateway.accounts.of(&caller.agent.name);
    let _parsed = account.admit_values(values).ok_or_else(|| ErrorCode::Busy.status(TOO_MUCH_OPEN))?;
    let mut call = Call::of_tool(caller, &connector, &tool, arguments);
    let addressed = Some(connector.as_str()).filter(|name| !name.is_empty());
    if let Some(own) = own::find(core.services(), caller, addressed, &tool) {
        let scope = addressed.filter(|name| *name != own::CONNECTOR);
        call = match Box::pin(own::run(&core.gateway, own, scope, call)).await? {
            Handled::Answered(result) => return Ok((result.to_bytes(), None)),
            Handled::Forward(call) => call,
        };
    }
    let output = match pipeline::call(core.gateway.clone(), call).await {
        // As on every other way in, these are results, which tell how to go on.
        Err(error) if matches!(error.code, ErrorCode::Pending | ErrorCode::RedactionMarker) => {
            return Ok((error.to_tool_result().to_bytes(), None));
        }
        outcome => outcome?,
    };
    if output.needs_input() {
        return Err(
            ErrorCode::NeedsInput.status("the tool asks for input, which only an MCP client can give")
        );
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
    arguments.await.map_err(|why| ErrorCode::InvalidRequest.status(&why))
}

async fn response(raw: Bytes) -> CallToolResponse {
    json::off_thread_if_heavy(raw.len(), move || {
        let result = ToolResult::read(&raw);
        CallToolResponse {
            is_error: result.is_error,
            error_code: result.error_code.map_or("", ErrorCode::name).to_owned(),
            text: result.plain_text(),
            result_json: json::to_text(&raw),
        }
    })
    .await
}
