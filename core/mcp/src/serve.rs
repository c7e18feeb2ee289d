//! One MCP message: in which revision it is, and which method it asks for.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;
use switchboard_gateway::{Gateway, catalog::check_offered, own::Handled};
use switchboard_model::{
    Error, ErrorCode,
    call::Call,
    catalog::List,
    identity::Caller,
    mcp::{Client, Level, Revision, TASK_METHODS, UNSUPPORTED_VERSION, meta, routing_headers},
};
use switchboard_proto::{
    json::{self, Object},
    jsonrpc::code,
    v1::{Fault, HttpFacts, Message, message::Kind},
};

use crate::{
    McpServer, Replies,
    context::Context,
    error::{RpcError, header_mismatch},
    forward::{Forwarded, forward},
    handshake, listen, lists, route, tasks, translate,
};

/// `/mcp/<connector>` is only for those with some grant on it. `request` is for the audit line.
pub(super) fn check_endpoint(gateway: &Gateway, caller: &Caller, request: &str) -> Result<(), Error> {
    let Some(name) = &caller.origin.endpoint else { return Ok(()) };
    gateway.services.connectors.get(name)?;
    if gateway.policy().reaches(&caller.agent, name) {
        return Ok(());
    }
    let error =
        Error::new(ErrorCode::NotGranted, format_args!("{} is not granted {name}", caller.agent.name));
    gateway.audit.open(&Arc::new(caller.clone()), name, request, None).failed(&error);
    Err(error)
}

/// Whether the endpoint's connector is offered where the caller works.
pub(super) fn check_workspace(gateway: &Gateway, caller: &Caller) -> Result<(), Error> {
    let Some(name) = &caller.origin.endpoint else { return Ok(()) };
    let Ok(connector) = gateway.services.connectors.get(name) else { return Ok(()) };
    check_offered(caller, name, &*connector).inspect_err(|error| {
        gateway.audit.open(&Arc::new(caller.clone()), name, "Exchange", None).failed(error)
    })
}

/// Takes a notification, or the answer to a question.
pub(super) async fn receive(server: &McpServer, caller: &Caller, message: Message) {
    if message.kind() != Kind::Notification {
        server.questions.settle(caller, checked_answer(message).await);
    // No other notification from one of many clients means anything to a shared server.
    } else if message.method == "notifications/cancelled"
        && let Some(id) = Object::parse(&message.body).unwrap_or_default().get("requestId")
    {
        server.gateway.services.access.in_flight.cancel(caller, &json::to_text(id));
    }
}

/// Answers a request. `initialize` fills in `session`.
pub(super) async fn answer(
    server: &McpServer,
    caller: Caller,
    http: Option<HttpFacts>,
    message: &Message,
    replies: &Replies,
    session: &mut String,
) -> Result<Bytes, RpcError> {
    let identify = |caller: &mut Caller, params: &Object, meta: &Object| {
        identify(server, caller, http.as_ref(), &message.method, params, meta)
    };
    let mut context = Context::open(server, caller, message, replies, identify).await?;
    let answer = if context.method == "tools/call" {
        call_tool(&mut context, http.as_ref()).await
    } else {
        // Boxed, so that the common call above does not carry the state of all the others.
        Box::pin(answer_other(&mut context, session)).await
    };
    answer.or_else(|error| translate::error(&context, error))
}

async fn call_tool(context: &mut Context<'_>, http: Option<&HttpFacts>) -> Result<Bytes, RpcError> {
    let not_an_object = || RpcError::invalid_params(r#""arguments" must be an object"#);
    let http = http.filter(|_| context.is_stateless());
    match route::tool(context, false, http, not_an_object).await? {
        Handled::Answered(result) => Ok(translate::own_result(context, result)),
        Handled::Forward(call) => relayed(context, call).await,
    }
}

async fn relayed(context: &Context<'_>, call: Call) -> Result<Bytes, RpcError> {
    Ok(match forward(context, call).await? {
        Forwarded::Done(output) => translate::result(context, output).await,
        Forwarded::Answered(result) => result,
    })
}

/// Works out the revision of this request, and what its client can do.
fn identify(
    server: &McpServer,
    caller: &mut Caller,
    http: Option<&HttpFacts>,
    method: &str,
    params: &Object,
    meta: &Object,
) -> Result<(), RpcError> {
    let bad = |error: RpcError| Err(error.with_fault(Fault::BadRequest));
    let header = http.map_or("", |http| &http.protocol_version);
    if !meta.has(meta::PROTOCOL_VERSION) {
        match Revision::parse(header) {
            Some(revision) if !revision.is_stateless() => caller.client.revision = revision,
            _ if method == "server/discover" => return Err(missing_meta()),
            _ if header.is_empty() || method == "initialize" => {}
            Some(_) => return Err(missing_meta()),
            None => {
                return bad(RpcError::new(
                    code::SERVER_ERROR,
                    format_args!(
                        "Unsupported protocol version {header:?}; try {}",
                        Revision::LATEST_STATEFUL.name()
                    ),
                ));
            }
        }
        caller.client.log_level = Some(server.clients.log_level(caller).unwrap_or(Level::Debug));
        return Ok(());
    }
    let version = meta.string(meta::PROTOCOL_VERSION).ok_or_else(missing_meta)?;
    caller.client = client_in(meta)?;
    let mismatch = http.and_then(|http| match header == version {
        true => routing_headers::mismatch(&http.mirrors, method, params, &[]),
        false => Some("mcp-protocol-version".to_owned()),
    });
    if let Some(header) = mismatch {
        return Err(header_mismatch(&header));
    }
    if version != Revision::LATEST.name() {
        let data = json!({ "supported": [Revision::LATEST.name()], "requested": version });
        return bad(RpcError::with_data(UNSUPPORTED_VERSION, "Unsupported protocol version", data));
    }
    Ok(())
}

/// Reads a stateless client's profile from its `_meta`.
fn client_in(meta: &Object) -> Result<Client, RpcError> {
    let mut client =
        Client::new(Revision::LATEST, &meta.object(meta::CLIENT_CAPABILITIES).ok_or_else(missing_meta)?);
    client.log_level = meta.read(meta::LOG_LEVEL);
    if client.log_level.is_none() && meta.has(meta::LOG_LEVEL) {
        return Err(RpcError::invalid_params(format!("{} is not a log level", meta::LOG_LEVEL)));
    }
    Ok(client)
}

fn missing_meta() -> RpcError {
    let text = format!("_meta needs {} and {}", meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES);
    RpcError::new(code::INVALID_PARAMS, text).with_fault(Fault::BadRequest)
}

async fn answer_other(context: &mut Context<'_>, session: &mut String) -> Result<Bytes, RpcError> {
    if let Some(list) = List::ALL.into_iter().find(|list| list.method() == context.method) {
        return lists::list(context, list).await;
    }
    match (context.method, context.is_stateless()) {
        ("initialize", false) => handshake::initialize(context, session).await,
        ("server/discover", true) => handshake::discover(context).await,
        ("ping", false) => Ok(Bytes::from_static(b"{}")),
        ("logging/setLevel", false) => listen::set_log_level(context).await,
        ("resources/subscribe", false) => listen::subscribe(context).await,
        ("resources/unsubscribe", false) => listen::unsubscribe(context).await,
        ("subscriptions/listen", true) => listen::to_stateless_client(context).await,
        (method, true) if TASK_METHODS.contains(&method) => tasks::answer(context).await,
        ("prompts/get" | "resources/read" | "completion/complete", _) => {
            let call = route::prompt_or_resource(context).await?;
            relayed(context, call).await
        }
        (method, _) => match context.endpoint().filter(|_| is_extension(method)).map(str::to_owned) {
            Some(connector) => {
                let call = route::take_call(context, connector);
                relayed(context, call).await
            }
            None => Err(RpcError::no_such_method(&context.caller)),
        },
    }
}

/// Whether the method is none of MCP's own. Any other under `tasks/` could reach another agent's task.
fn is_extension(method: &str) -> bool {
    const OWN: [&str; 13] = [
        "initialize",
        "ping",
        "server",
        "logging",
        "subscriptions",
        "notifications",
        "tools",
        "resources",
        "prompts",
        "completion",
        "tasks",
        "roots",
        "sampling",
    ];
    let family = method.split('/').next().unwrap_or_default().trim();
    !OWN.iter().any(|own| unicase::eq(*own, family))
}

/// A client's answer to a question, or an error in its place if it may not go to a server.
async fn checked_answer(answer: Message) -> Message {
    json::off_thread_if_heavy(answer.body.len(), move || match answer.check_limits() {
        Err(malformed) => malformed.reply(),
        // Over gRPC it has met no parser, and could otherwise write the rest of its envelope.
        Ok(_) if serde_json::from_slice::<serde::de::IgnoredAny>(&answer.body).is_err() => {
            Message::error(&answer.id, code::PARSE_ERROR, "The client's answer is not JSON")
        }
        Ok(_) => answer,
    })
    .await
}
