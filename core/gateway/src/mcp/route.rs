//! From the names that a client uses to a request for one connector.

use bytes::Bytes;
use serde_json::json;
use switchboard_process::text::clip;
use switchboard_proto::{
    json::Object,
    v1::{HttpFacts, Refusal, refusal::Reason},
};

use super::{
    error::RpcError,
    forward, mirrors,
    serve::{Context, header_mismatch},
    translate,
};
use crate::{
    catalog,
    identity::Via,
    own::{self, Handled, OwnTool},
    pipeline::CallError,
    policy::{Denial, Request},
};

/// The client's request, for this connector.
pub(super) fn as_sent(context: &Context, connector: &str) -> Request {
    let mut request = Request::new(connector, context.method, context.params.clone());
    // We offer no tasks, and one that a server made could never be collected.
    request.params.remove("task");
    request.meta = context.meta.clone();
    request.wants_progress = context.progress_token.is_some();
    request
}

pub(super) async fn call_tool(context: &Context<'_>, http: Option<&HttpFacts>) -> Result<Bytes, RpcError> {
    let (gateway, caller) = (context.gateway, &context.caller);
    let name = context.string("name")?;
    if let Some(tool) = gateway.own_tool(caller, context.endpoint(), &name) {
        return Box::pin(call_own(context, tool)).await;
    }
    let Some((connector, tool)) = gateway.resolve_tool(caller, context.endpoint(), &name) else {
        gateway.audit.open(caller, "-", context.method, Some(&name)).denied("unknown tool");
        return Ok(refused_tool(
            context,
            &format!("unknown tool {:?}; tools are named <connector>__<tool>", clip(&name, 200)),
        ));
    };
    let request = Request { tool: Some(tool.clone()), ..as_sent(context, &connector) };
    // A caller without the grant learns only that, from the pipeline.
    let is_granted = || gateway.policy().may_use(&caller.agent, &connector, &tool);
    if !request.arguments().starts_with(b"{") && is_granted() {
        return Err(not_an_object(context));
    }
    if let Some(http) = http.filter(|_| context.is_new())
        && let Some(offer) = gateway.connector(&connector).ok().and_then(|connector| connector.offer(caller))
        && let Some(tool) = offer.tool(&tool).filter(|tool| !tool.marks.is_empty() && is_granted())
        && let Some(header) = mirrors::mismatch(&http.mirrors, context.method, &context.params, &tool.marks)
    {
        return Err(header_mismatch(&header));
    }
    forward::forward(context, request).await
}

fn not_an_object(context: &Context) -> RpcError {
    match context.caller.origin.via {
        Via::Rest => RpcError::Refused(Refusal::new(Reason::Invalid, "the body must be a JSON object")),
        _ => RpcError::invalid_params(r#""arguments" must be an object"#),
    }
}

async fn call_own(context: &Context<'_>, tool: &'static OwnTool) -> Result<Bytes, RpcError> {
    let request = as_sent(context, own::CONNECTOR);
    if !request.arguments().starts_with(b"{") {
        return Err(not_an_object(context));
    }
    // A REST path always names a connector, so ours stands for all of them.
    let is_for_all = context.caller.origin.via == Via::Rest && context.endpoint() == Some(own::CONNECTOR);
    let scope = context.endpoint().filter(|_| !is_for_all);
    match context.gateway.call_own(tool, &context.caller, scope, request).await {
        Ok(Handled::Answered(result)) => Ok(translate::own_result(context, result)),
        Ok(Handled::Forward(request)) => forward::forward(context, request).await,
        Err(error) => failure(context, error),
    }
}

/// How a call that failed is told. A denied tool is a result, so that the model reads why.
pub(super) fn failure(context: &Context, error: CallError) -> Result<Bytes, RpcError> {
    let is_rest = context.caller.origin.via == Via::Rest;
    match error {
        CallError::Denied(Denial::NotGranted { .. } | Denial::Withheld { .. } | Denial::Unmet { .. })
            if is_rest =>
        {
            Err(RpcError::Refused(Refusal::new(Reason::Forbidden, error)))
        }
        CallError::TooOften { .. } if is_rest => Err(RpcError::Refused(Refusal::new(Reason::Busy, error))),
        CallError::Denied(_)
        | CallError::TooOften { .. }
        | CallError::Pending(_)
        | CallError::Declined(_)
        | CallError::NotHeld
        | CallError::HeldElsewhere
        | CallError::TooManyHeld
            if context.method == "tools/call" =>
        {
            Ok(refused_tool(context, &error.to_string()))
        }
        error => Err(RpcError::of_call(error, &context.caller, context.method)),
    }
}

pub(super) fn refused_tool(context: &Context, why: &str) -> Bytes {
    let content = json!([{ "type": "text", "text": format!("Switchboard: {why}") }]);
    translate::own_result(context, Object::default().with("content", content).with("isError", true))
}

/// The request for `prompts/get`, `completion/complete` or a method with a `uri`.
pub(super) async fn request(context: &Context<'_>) -> Result<Request, RpcError> {
    let is_completion = context.method == "completion/complete";
    let mut subject = match is_completion {
        true => context
            .params
            .object("ref")
            .filter(|reference| reference.ambiguous_key(&["type", "name", "uri"]).is_none()),
        false => Some(context.params.clone()),
    }
    .ok_or_else(|| RpcError::invalid_params(r#""ref" must be an object"#))?;
    let is_prompt = context.method == "prompts/get"
        || is_completion && subject.string("type").as_deref() == Some("ref/prompt");
    let key = if is_prompt { "name" } else { "uri" };
    let given = subject
        .string(key)
        .ok_or_else(|| RpcError::invalid_params(format_args!("{key:?} must be a string")))?;

    let (connector, real) = match context.endpoint() {
        Some(connector) => (connector.to_owned(), given),
        None if is_prompt => context.gateway.split_name(&given).ok_or_else(|| {
            RpcError::invalid_params(format_args!(
                "unknown prompt {:?}; prompts are named <connector>__<prompt>",
                clip(&given, 200)
            ))
        })?,
        None => resource(context, &given).await?,
    };
    subject.set(key, real);
    let mut request = as_sent(context, &connector);
    match is_completion {
        true => request.params.set_raw("ref", subject.to_bytes()),
        false => request.params.set_raw(key, subject.remove(key).unwrap_or_default()),
    }
    Ok(request)
}

/// The connector that a URI belongs to, and its own name for it.
pub(super) async fn resource(context: &Context<'_>, uri: &str) -> Result<(String, String), RpcError> {
    if let Some(connector) = context.endpoint() {
        return Ok((connector.to_owned(), uri.to_owned()));
    }
    let view = context.gateway.settled_view(&context.caller, None).await;
    catalog::route_resource(&view, uri).ok_or_else(|| RpcError::no_such_resource(&context.caller, uri))
}
