//! From the names that a client uses to a call of one connector.

use std::{borrow::Cow, mem::take};

use switchboard_gateway::{
    catalog::{View, resolve_tool, route_resource, split_name},
    own::{self, Handled},
};
use switchboard_model::{Error, ErrorCode, call::Call, mcp::routing_headers};
use switchboard_process::text::clip;
use switchboard_proto::v1::HttpFacts;

use crate::{
    context::Context,
    error::{RpcError, header_mismatch},
};

/// Moves the client's request out of `context`, as a call of this connector.
pub(super) fn take_call(context: &mut Context, connector: String) -> Call {
    let method = if context.method == "tools/call" {
        "tools/call".into()
    } else {
        Cow::Owned(context.method.to_owned())
    };
    let mut call = Call::new(&context.caller, connector, method, take(&mut context.params));
    // It asks for a task of 2025-11-25, which could never be collected.
    call.params.remove("task");
    call.meta = take(&mut context.meta);
    call.wants_progress = context.progress_token.is_some();
    call
}

/// The call for `tools/call`, or the answer of one of our own tools. With `own_tools_see_all`, those see every
/// connector whatever the endpoint. The headers of `http` must agree with the arguments.
pub(super) async fn tool(
    context: &mut Context<'_>,
    own_tools_see_all: bool,
    http: Option<&HttpFacts>,
    not_an_object: fn() -> RpcError,
) -> Result<Handled, RpcError> {
    let (gateway, caller, name) = (context.gateway, context.caller.clone(), context.string("name")?);
    let (services, endpoint) = (&gateway.services, caller.origin.endpoint.as_deref());
    if let Some(tool) = own::find(services, &caller, endpoint, &name) {
        let call = take_call(context, String::new());
        if !call.arguments().starts_with(b"{") {
            return Err(not_an_object());
        }
        return Ok(Box::pin(own::run(gateway, tool, endpoint.filter(|_| !own_tools_see_all), call)).await?);
    }
    let of_an_app = || {
        let view = View::now(services, &caller, None);
        let (catalog, tool) = view.app_tools().into_iter().find(|(_, tool)| tool.name == name)?;
        Some((catalog.connector.clone(), tool.name.clone()))
    };
    let Some((connector, tool)) = resolve_tool(services, &caller, endpoint, &name).or_else(of_an_app) else {
        let text = format!(
            "unknown tool {:?}; tools are named <connector>__<tool>, and its connector may be disabled",
            clip(&name, 200)
        );
        let error = Error::new(ErrorCode::UnknownTool, text);
        gateway.audit.open(&caller, "-", context.method, Some(&name)).failed(&error);
        return Err(error.into());
    };
    let mut call = take_call(context, connector);
    // A caller without the grant learns only that, from the pipeline.
    let is_granted = || gateway.policy().may_use(&caller.agent, &call.connector, &tool);
    if !call.arguments().starts_with(b"{") && is_granted() {
        return Err(not_an_object());
    }
    if let Some(http) = http
        && let Some(catalog) =
            services.connectors.get(&call.connector).ok().and_then(|connector| connector.catalog(&caller))
        && let Some(tool) =
            catalog.tool(&tool).filter(|tool| !tool.header_arguments.is_empty() && is_granted())
        && let Some(header) =
            routing_headers::mismatch(&http.mirrors, context.method, &call.params, &tool.header_arguments)
    {
        return Err(header_mismatch(&header));
    }
    call.tool = Some(tool);
    Ok(Handled::Forward(call))
}

/// The call for `prompts/get`, `completion/complete` or a method with a `uri`.
pub(super) async fn prompt_or_resource(context: &mut Context<'_>) -> Result<Call, RpcError> {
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

    if context.method == "resources/read"
        && let Some((connector, tool)) = tool_shown_by(context, &given).await
    {
        let mut call = take_call(context, connector);
        call.on_behalf_of = Some(tool);
        return Ok(call);
    }
    let (connector, real) = match context.endpoint() {
        Some(connector) => (connector.to_owned(), given),
        None if is_prompt => split_name(context.services(), &given).ok_or_else(|| {
            RpcError::invalid_params(format_args!(
                "unknown prompt {:?}; prompts are named <connector>__<prompt>",
                clip(&given, 200)
            ))
        })?,
        None => resource(context, &given).await?,
    };
    subject.set(key, real);
    let mut call = take_call(context, connector);
    match is_completion {
        true => call.params.set_raw("ref", subject.to_bytes()),
        false => call.params.set_raw(key, subject.remove(key).unwrap_or_default()),
    }
    Ok(call)
}

/// An app's page need not be listed, and goes with the grant of its tool.
async fn tool_shown_by(context: &Context<'_>, uri: &str) -> Option<(String, String)> {
    if !uri.starts_with("ui://") {
        return None;
    }
    let view = View::settled(context.services(), &context.caller, context.endpoint()).await;
    view.tool_shown_by(uri).map(|(catalog, tool)| (catalog.connector.clone(), tool.name.clone()))
}

/// The connector that a URI belongs to, and its own name for it.
pub(super) async fn resource(context: &Context<'_>, uri: &str) -> Result<(String, String), RpcError> {
    if let Some(connector) = context.endpoint() {
        return Ok((connector.to_owned(), uri.to_owned()));
    }
    let view = View::settled(context.services(), &context.caller, None).await;
    route_resource(&view, uri).ok_or_else(|| RpcError::no_such_resource(&context.caller, uri))
}
