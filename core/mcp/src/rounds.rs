//! Input from the client in the middle of a call. Stateful peers do it with a request from the server,
//! stateless ones with an `input_required` result and a retry; here each pairing is made to work.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use switchboard_gateway::pipeline::RunningCall;
use switchboard_model::{Error, ErrorCode, call::Call, events::Question, in_flight::Purpose};
use switchboard_proto::{json::Object, jsonrpc, v1::Fault};
use tokio::sync::oneshot;

use crate::{
    context::Context,
    error::{MISSING_CAPABILITY, RpcError},
    parked::TIMEOUT,
    questions::Asked,
    translate,
};

/// The key of the one input request that stands for a stateful server's question.
const QUESTION: &str = "input";

/// What our `requestState` holds, under seal.
#[derive(Serialize, Deserialize)]
enum Round {
    /// A stateless server's own state, and the keys of its requests that we answer with the roots.
    Relayed { state: Option<String>, roots: Vec<String> },
    /// A stateful server's call that is still open.
    Parked { handle: String },
    /// A stateful server wants its user to open a page, and then the call again.
    OpenPage,
}

pub(super) enum Resumed {
    Afresh,
    Parked(Box<RunningCall>),
    Answered(Bytes),
}

pub(super) fn allows_input(method: &str) -> bool {
    matches!(method, "tools/call" | "prompts/get" | "resources/read")
}

/// An earlier round reached the server, so the call may have run.
fn cannot_resume(why: &str) -> RpcError {
    RpcError::own(switchboard_proto::jsonrpc::code::INVALID_PARAMS, &Error::new(ErrorCode::NeedsInput, why))
}

/// Opens the state of a retry, and leaves in `call` what its server should see.
pub(super) async fn resume(
    context: &Context<'_>,
    call: &mut Call,
    state: Bytes,
) -> Result<Resumed, RpcError> {
    let state = serde_json::from_slice::<String>(&state).unwrap_or_default();
    let round = context.server.seal.open_round(call, &state);
    let mut responses = call.params.object("inputResponses").unwrap_or_default();
    match round.ok_or_else(|| cannot_resume("requestState is not valid for this request, or has expired"))? {
        Round::Relayed { state, roots } => {
            if let Some(result) = configured_roots(context, call).filter(|_| !roots.is_empty()) {
                roots.iter().for_each(|key| responses.set_raw(key, result.clone()));
                call.params.set_raw("inputResponses", responses.to_bytes());
            }
            state.into_iter().for_each(|state| call.params.set("requestState", state));
            Ok(Resumed::Afresh)
        }
        Round::OpenPage => {
            call.params.remove("inputResponses");
            let action = |response: &Bytes| Object::parse(response).ok()?.string("action");
            if responses.iter().all(|(_, response)| action(response).as_deref() == Some("accept")) {
                Ok(Resumed::Afresh)
            } else if context.method == "tools/call" {
                let text = "the user did not open the page that this tool needs";
                Ok(Resumed::Answered(translate::own_result(
                    context,
                    Error::new(ErrorCode::NeedsInput, text).to_tool_result(),
                )))
            } else {
                Err(RpcError::needs_input("the user did not open the page that this request needs"))
            }
        }
        Round::Parked { handle } => {
            let gone = "the call that asked for this input has ended, and may have run; it is not sent again";
            let (running, question) = context
                .server
                .parked
                .take(&context.caller.agent.name, &handle)
                .await
                .ok_or_else(|| cannot_resume(gone))?;
            let Some(response) = responses.remove(QUESTION) else {
                return Ok(Resumed::Answered(park(context, call, running, question)));
            };
            let _ = question.answer.send(Ok(response));
            running.rename(context.id);
            Ok(Resumed::Parked(Box::new(running)))
        }
    }
}

/// Stateful server, stateless client: keeps the call open, and returns its question as a result.
pub(super) fn park(context: &Context, call: &Call, running: RunningCall, question: Question) -> Bytes {
    let asking = Object::default().with_raw(QUESTION, input_request(&question.method, &question.params));
    let handle = context.server.parked.park(
        &context.caller.agent.name,
        running,
        question,
        &context.replies.account.requests,
    );
    input_required(context, call, Object::default(), &asking, Some(Round::Parked { handle }))
}

/// Stateful server, stateless client: turns error -32042 into URL elicitations.
pub(super) fn ask_to_open_page(context: &Context, call: &Call, error: &Bytes) -> Result<Bytes, RpcError> {
    let pages = Object::parse(error)
        .ok()
        .and_then(|error| error.object("data")?.array("elicitations"))
        .unwrap_or_default();
    if pages.is_empty() || !allows_input(context.method) {
        return Err(RpcError::needs_input(jsonrpc::error_text(error)));
    }
    let mut asking = Object::default();
    for (index, page) in pages.iter().enumerate() {
        require_ability(context, call, "elicitation/create", page)?;
        asking.set_raw(&format!("page{index}"), input_request("elicitation/create", page));
    }
    Ok(input_required(context, call, Object::default(), &asking, Some(Round::OpenPage)))
}

/// A stateless server wants input. Returns the result that asks a stateless client for it; or gets it from an
/// stateful client, puts it in `call` for the retry, and returns `None`.
pub(super) async fn gather(
    context: &Context<'_>,
    call: &mut Call,
    result: Object,
) -> Result<Option<Bytes>, RpcError> {
    let mut asking = result.object("inputRequests").unwrap_or_default();
    let state = result.string("requestState");
    let mut responses = take_roots_requests(context, call, &mut asking);
    let only_roots = asking.is_empty() && !responses.is_empty();
    if context.is_stateless() && !only_roots {
        let roots: Vec<String> = responses.iter().map(|(key, _)| key.to_owned()).collect();
        let round = (state.is_some() || !roots.is_empty()).then_some(Round::Relayed { state, roots });
        return Ok(Some(input_required(context, call, result, &asking, round)));
    }
    for (key, entry) in asking.iter() {
        responses.set_raw(key, ask_stateful_client(context, call, entry).await?);
    }
    call.params.retain(|key| !matches!(key, "inputResponses" | "requestState"));
    if !responses.is_empty() {
        call.params.set_raw("inputResponses", responses.to_bytes());
    }
    state.into_iter().for_each(|state| call.params.set("requestState", state));
    Ok(None)
}

/// Takes the requests for roots out of `asking` if the connector has its own, and answers them.
pub(super) fn take_roots_requests(context: &Context, call: &Call, asking: &mut Object) -> Object {
    let Some(roots) = configured_roots(context, call) else { return Object::default() };
    let wanted = asking.iter().filter(|(_, entry)| parts(entry).0 == "roots/list");
    let responses: Object = wanted.map(|(key, _)| (key.to_owned(), roots.clone())).collect();
    asking.retain(|key| !responses.has(key));
    responses
}

async fn ask_stateful_client(context: &Context<'_>, call: &Call, entry: &Bytes) -> Result<Bytes, RpcError> {
    let (method, mut params) = parts(entry);
    require_ability(context, call, &method, &params.to_bytes())?;
    if params.string("mode").as_deref() == Some("url") && !params.has("elicitationId") {
        params.set("elicitationId", switchboard_model::random::random_token::<12>());
    }
    let purpose = Purpose::Call(Arc::new(call.clone()));
    let (_guard, mut stopped) =
        context.services().access.in_flight.enter(&context.caller, context.id, purpose)?;
    let (answer, answered) = oneshot::channel();
    let asked =
        Asked::ask(context, Question { method: method.clone(), params: params.to_bytes(), answer }).await;
    let outcome = tokio::select! {
        stop = stopped.wait() => Err(Error::from(stop).into()),
        answer = tokio::time::timeout(TIMEOUT, answered) => match answer {
            Ok(Ok(Ok(result))) => Ok(result),
            Ok(Ok(Err(error))) => Err(RpcError::needs_input(format_args!("the client refused {method}: {}", jsonrpc::error_text(&error)))),
            _ => Err(RpcError::needs_input(format_args!("the client did not answer {method}"))),
        },
    };
    asked.withdraw(context);
    outcome
}

fn require_ability(context: &Context, call: &Call, method: &str, params: &Bytes) -> Result<(), RpcError> {
    let Some(needed) = context.caller.client.lacks(method, params) else { return Ok(()) };
    let text = format!("connector {} needs {method}, which this client does not support", call.connector);
    Err(match context.is_stateless() {
        true => RpcError::with_data(MISSING_CAPABILITY, text, json!({ "requiredCapabilities": needed }))
            .with_fault(Fault::BadRequest),
        false => RpcError::needs_input(text),
    })
}

fn configured_roots(context: &Context, call: &Call) -> Option<Bytes> {
    context.services().connectors.get(&call.connector).ok()?.roots(&context.caller)
}

fn parts(input_request: &Bytes) -> (String, Object) {
    let entry = Object::parse(input_request).unwrap_or_default();
    (entry.string("method").unwrap_or_default(), entry.object("params").unwrap_or_default())
}

fn input_request(method: &str, params: &Bytes) -> Bytes {
    let params = Object::parse(params).unwrap_or_default().to_bytes();
    Object::default().with("method", method).with_raw("params", params).to_bytes()
}

fn input_required(
    context: &Context,
    call: &Call,
    mut result: Object,
    asking: &Object,
    round: Option<Round>,
) -> Bytes {
    result.set("resultType", "input_required");
    result.retain(|key| !matches!(key, "inputRequests" | "requestState"));
    if !asking.is_empty() {
        result.set_raw("inputRequests", asking.to_bytes());
    }
    if let Some(round) = round {
        result.set("requestState", context.server.seal.seal_round(call, &round));
    }
    translate::sign(context, &mut result);
    result.to_bytes()
}
