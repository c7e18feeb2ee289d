//! `/api/`: the same tools for clients that do not speak MCP.

use bytes::Bytes;
use http::{Method, StatusCode, header, request::Parts};
use percent_encoding::percent_decode_str;
use switchboard_process::text::clip;
use switchboard_proto::{
    ErrorCode, json,
    json::Object,
    jsonrpc, limits,
    limits::JsonLimitError,
    link::Reply,
    tool_result::ToolResult,
    v1::{Message, Via, message::Kind, open::RequestKind},
};

use crate::{
    Edge,
    body::Body,
    context::{RequestContext, status_of},
    openapi,
    peer::{Peer, header_text},
    respond::{self, Response},
};

const MAX_ERROR_CHARS: usize = 500;

/// `path` is what follows `/api/`.
pub async fn serve(
    edge: &Edge,
    peer: &Peer,
    head: &Parts,
    path: &str,
    body: &mut Body,
) -> Result<Response, Response> {
    let context = |connector| RequestContext::new(edge, peer, head, Via::Rest, connector);
    let call = path
        .strip_prefix("call/")
        .and_then(|rest| rest.split_once('/'))
        .filter(|(connector, tool)| !connector.is_empty() && !tool.is_empty() && !tool.contains('/'));
    match (&head.method, path, call) {
        (&Method::GET, "tools", _) => {
            Ok(respond::json(StatusCode::OK, request(&context(""), "tools/list", Bytes::new()).await?))
        }
        (&Method::GET, "openapi.json", _) => {
            let (listing, url) =
                (request(&context(""), "tools/list", Bytes::new()).await?, own_url(peer, head));
            let url = url + switchboard_process::public_path::of(&edge.settings.now().public_url);
            // Schemas are parsed whole, which costs about ten times a scan.
            let copy = listing.clone();
            let document =
                json::off_thread_if_heavy(10 * listing.len(), move || openapi::document(&copy, &url));
            Ok(respond::json(StatusCode::OK, document.await))
        }
        (&Method::POST, _, Some((connector, tool))) => {
            let context = context(connector);
            let body = body.read(edge, &context).await?;
            call_tool(&context, &percent_decode_str(tool).decode_utf8_lossy(), body).await
        }
        (_, _, Some(_)) => Err(context("").reject(respond::method_not_allowed("POST")).await),
        _ => Err(context("").reject(respond::not_found()).await),
    }
}

fn own_url(peer: &Peer, head: &Parts) -> String {
    let scheme =
        match header_text(&head.headers, "x-forwarded-proto").and_then(|schemes| schemes.split(',').next()) {
            Some(scheme) if scheme.trim().eq_ignore_ascii_case("https") => "https",
            None if head.headers.contains_key("cf-connecting-ip") => "https",
            _ => peer.scheme.word(),
        };
    format!("{scheme}://{}", header_text(&head.headers, header::HOST).unwrap_or("localhost"))
}

async fn call_tool(context: &RequestContext<'_>, tool: &str, body: Bytes) -> Result<Response, Response> {
    let (tool, requests) = (tool.to_owned(), context.account.requests.clone());
    let params = json::off_thread_if_heavy(body.len(), move || {
        limits::check_arguments(&body)?;
        // What is not an object goes as `false`, and the core refuses it once it has checked the grant.
        let arguments = Object::parse_optional(&json::without_bom(&body))
            .map_or(Bytes::from_static(b"false"), |arguments| arguments.to_bytes());
        let params = Object::default().with("name", tool).with_raw("arguments", arguments);
        Ok::<_, JsonLimitError>(requests.count(params.to_bytes()))
    });
    let params = match params.await {
        Ok(params) => params,
        Err(error) => {
            return Err(context
                .reject(respond::refusal(StatusCode::BAD_REQUEST, ErrorCode::TooLarge, &error.to_string()))
                .await);
        }
    };
    // Keeps the reply in the memory account until its copy is counted.
    let fetched = request(context, "tools/call", params).await?;
    let result = fetched.clone();
    let reply = json::off_thread_if_heavy(result.len(), move || {
        let ToolResult { is_error, text, content, structured, error_code, .. } = ToolResult::read(&result);
        let reply =
            Object::default().with("ok", !is_error).with_raw("text", text).with_raw("content", content);
        let reply = error_code.into_iter().fold(reply, |reply, code| reply.with("code", code.name()));
        structured
            .into_iter()
            .fold(reply, |reply, structured| reply.with_raw("structured", structured))
            .to_bytes()
    });
    Ok(respond::json(StatusCode::OK, reply.await))
}

async fn request(context: &RequestContext<'_>, method: &str, params: Bytes) -> Result<Bytes, Response> {
    let failed = |status, code: ErrorCode, text: &str| {
        let body = Object::default()
            .with("ok", false)
            .with("error", clip(text, MAX_ERROR_CHARS))
            .with("code", code.name());
        respond::json(status, body.to_bytes())
    };
    let mut exchange = context.open(RequestKind::Message(Message::request("1", method, params))).await;
    loop {
        match exchange.next().await {
            Reply::Final { message, .. } if message.kind() == Kind::Result => return Ok(message.body),
            Reply::Final { message, .. } => {
                let own =
                    Object::parse(&message.body).ok().and_then(|error| ErrorCode::in_member(&error, "data"));
                let code = own.unwrap_or(ErrorCode::ConnectorRejected);
                return Err(failed(StatusCode::BAD_GATEWAY, code, &jsonrpc::error_text(&message.body)));
            }
            Reply::Refused(refusal) => return Err(context.refused(&refusal).await),
            Reply::Broken(error) => return Err(failed(status_of(&error), error.code(), &error.to_string())),
            Reply::Interim(_) | Reply::Accepted => {}
        }
    }
}
