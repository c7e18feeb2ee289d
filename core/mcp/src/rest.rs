//! The REST adapter. The edge sends `GET /api/tools` as `tools/list` and a call as `tools/call`, and
//! makes an HTTP status of a refusal.

use bytes::Bytes;
use switchboard_gateway::{
    Gateway,
    catalog::View,
    own::{self, Handled},
};
use switchboard_model::{Error, ErrorCode, Services, catalog::List, identity::Caller};
use switchboard_proto::{
    json::{self, Object},
    jsonrpc,
    v1::Message,
};

use crate::{
    McpServer, Replies,
    context::Context,
    error::RpcError,
    forward::{Forwarded, forward},
    lists, route, translate,
};

/// Grants are checked later, when the tool can be named.
pub(super) fn check_endpoint(gateway: &Gateway, caller: &Caller) -> Result<(), Error> {
    let connector = caller.origin.endpoint.as_ref().filter(|name| *name != own::CONNECTOR);
    connector.map_or(Ok(()), |name| gateway.services.connectors.get(name).map(drop))
}

pub(super) async fn answer(
    server: &McpServer,
    caller: Caller,
    message: &Message,
    replies: &Replies,
) -> Result<Bytes, RpcError> {
    let mut context = Context::open(server, caller, message, replies, |_, _, _| Ok(())).await?;
    let answer = match context.method {
        "tools/list" => lists::audited(&context, List::Tools, listing).await,
        "tools/call" => call(&mut context).await,
        _ => Err(RpcError::no_such_method(&context.caller)),
    };
    match answer {
        // The server's `data` is left out, so that a `code` in it is not taken for one of ours.
        Err(RpcError::Call(Error { upstream: Some(error), .. })) => {
            Err(RpcError::new(jsonrpc::code::SERVER_ERROR, jsonrpc::error_text(&error)))
        }
        Err(RpcError::Call(error)) if has_a_status(error.code) => Err(RpcError::Call(error)),
        answer => answer.or_else(|error| translate::error(&context, error)),
    }
}

/// Whether it is told by an HTTP status here, and by a result or an error in MCP.
fn has_a_status(code: ErrorCode) -> bool {
    let is_forbidden = code.is_denial() && !matches!(code, ErrorCode::Declined | ErrorCode::OutOfScope);
    is_forbidden || code == ErrorCode::UnknownConnector
}

async fn call(context: &mut Context<'_>) -> Result<Bytes, RpcError> {
    // A path always names a connector, so ours stands for all of them.
    let own_tools_see_all = context.endpoint() == Some(own::CONNECTOR);
    let not_an_object = || Error::new(ErrorCode::InvalidRequest, "the body must be a JSON object").into();
    Ok(match route::tool(context, own_tools_see_all, None, not_an_object).await? {
        Handled::Answered(result) => result.to_bytes(),
        Handled::Forward(call) => match forward(context, call).await? {
            Forwarded::Done(output) => output.raw,
            Forwarded::Answered(result) => result,
        },
    })
}

/// The body of `GET /api/tools`, which `compact` leaves alone.
fn listing(services: &Services, view: &View) -> Object {
    let entry = |connector: &str, definition: &Object| {
        Object::default()
            .with("connector", connector)
            .with("name", definition.string("name"))
            .with("description", definition.string("description").unwrap_or_default())
            .with_raw("input_schema", definition.get("inputSchema").cloned().unwrap_or_default())
            .to_bytes()
    };
    let ours = own::definitions(services, view, Some(own::CONNECTOR));
    let theirs = view.listed_tools().map(|(catalog, tool)| entry(&catalog.connector, &tool.definition));
    let tools = theirs.chain(ours.iter().map(|definition| entry(own::CONNECTOR, definition)));
    Object::default().with("agent", &view.agent.name).with_raw("tools", json::array(tools))
}
