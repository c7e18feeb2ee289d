//! Results and errors, made fit for the client's revision. One that needs no change keeps its bytes.

use bytes::Bytes;
use serde_json::json;
use switchboard_gateway::Output;
use switchboard_model::{
    catalog::{Catalog, List},
    mcp::{Revision, meta},
};
use switchboard_proto::{
    Form,
    json::{self, Object},
    tool_result::text_block,
};

use crate::{context::Context, error::RpcError};

pub(super) fn server_info(catalog: Option<&Catalog>) -> Bytes {
    let Some(catalog) = catalog else {
        return Bytes::from_static(br#"{"name":"switchboard","version":"1"}"#);
    };
    let mut info = catalog.description.server_info.clone();
    for (key, fallback) in [("name", catalog.connector.as_str()), ("version", "")] {
        if info.string(key).is_none() {
            info.set(key, fallback);
        }
    }
    info.to_bytes()
}

/// A result that we made ourselves.
pub(super) fn own_result(context: &Context, mut result: Object) -> Bytes {
    if context.is_stateless() {
        complete(context, &mut result);
    }
    result.to_bytes()
}

/// Words the error of a call. A refused tool is a result, so that the model reads why.
pub(super) fn error(context: &Context, error: RpcError) -> Result<Bytes, RpcError> {
    let RpcError::Call(error) = error else { return Err(error) };
    match error.code.form() {
        Form::Refused(_) => Err(RpcError::Call(error)),
        Form::ToolResult if context.method == "tools/call" => Ok(own_result(context, error.to_tool_result())),
        _ => Err(RpcError::of_call(&error, &context.caller, context.method)),
    }
}

/// A connector's result.
pub(super) async fn result(context: &Context<'_>, output: Output) -> Bytes {
    let Output { raw, members: mut result, revision: server, .. } = output;
    let client = context.caller.client.revision;
    if context.is_stateless() {
        if !server.is_stateless() {
            result.retain(|key| key != "ttlMs");
        }
        if context.method == "tools/call" && !result.has("content") {
            result.set("content", json!([]));
        }
        return own_result(context, result);
    }
    if !server.is_stateless() && (client >= Revision::V2025_06_18 || client >= server) {
        return raw;
    }

    json::off_thread_if_heavy(raw.len(), move || downgrade(result, client).to_bytes()).await
}

fn complete(context: &Context, result: &mut Object) {
    result.set("resultType", "complete");
    let is_list = List::ALL.iter().any(|list| list.method() == context.method);
    if is_list || matches!(context.method, "resources/read" | "server/discover") {
        if result.read::<u64>("ttlMs").is_none() {
            result.set("ttlMs", 0);
        }
        // Whatever the server says: what an agent gets depends on its grants.
        result.set("cacheScope", "private");
    }
    sign(context, result);
}

/// Names the server in a result for a stateless client.
pub(super) fn sign(context: &Context, result: &mut Object) {
    let connector = context.endpoint().and_then(|name| context.services().connectors.get(name).ok());
    let catalog = connector.and_then(|connector| connector.catalog(&context.caller));
    let meta = result
        .object("_meta")
        .unwrap_or_default()
        .with_raw(meta::SERVER_INFO, server_info(catalog.as_deref()));
    result.set_raw("_meta", meta.to_bytes());
}

/// Takes out what only later revisions have, keeping its meaning as text.
fn downgrade(mut result: Object, client: Revision) -> Object {
    result.retain(|key| !matches!(key, "resultType" | "ttlMs" | "cacheScope"));
    if let Some(mut meta) = result.object("_meta")
        && meta.remove(meta::SERVER_INFO).is_some()
    {
        match meta.is_empty() {
            true => drop(result.remove("_meta")),
            false => result.set_raw("_meta", meta.to_bytes()),
        }
    }
    let is_unreadable = |json: &&Bytes| client < Revision::V2025_06_18 || !json.starts_with(b"{");
    if let Some(structured) = result.get("structuredContent").filter(is_unreadable).cloned() {
        let mut content = result.array("content").unwrap_or_default();
        if !content.iter().any(|block| kind(block).as_deref() == Some("text")) {
            content.push(text_block(&json::to_text(&structured)));
            result.set_raw("content", json::array(content));
        }
        if !structured.starts_with(b"{") {
            result.remove("structuredContent");
        }
    }
    if client < Revision::V2025_06_18 {
        if let Some(content) = result.array("content") {
            result.set_raw("content", json::array(content.into_iter().map(|block| readable(block, client))));
        }
        if let Some(messages) = result.array("messages") {
            let message = |json: Bytes| match Object::parse(&json)
                .ok()
                .and_then(|message| Some((message.get("content")?.clone(), message)))
            {
                Some((block, message)) => message.with_raw("content", readable(block, client)).to_bytes(),
                None => json,
            };
            result.set_raw("messages", json::array(messages.into_iter().map(message)));
        }
    }
    result
}

fn kind(block: &Bytes) -> Option<String> {
    Object::parse(block).ok()?.string("type")
}

/// The block, or text in its place if the revision lacks its type.
fn readable(block: Bytes, client: Revision) -> Bytes {
    let members = Object::parse(&block).unwrap_or_default();
    let text = |key| members.string(key).unwrap_or_default();
    match text("type").as_str() {
        "audio" if client < Revision::V2025_03_26 => text_block(&format!(
            "[Switchboard: {} audio, which MCP {} cannot carry]",
            text("mimeType"),
            client.name()
        )),
        "resource_link" => text_block(
            format!("Resource {}: {} {}", text("name"), text("uri"), text("description")).trim_end(),
        ),
        _ => block,
    }
}
