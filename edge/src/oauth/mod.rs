//! The OAuth endpoints. Decodes each request for the core, and renders its reply as JSON or a page.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod pages;
mod parameters;

use std::time::Duration;

use http::{Method, StatusCode, header, request::Parts};
use switchboard_process::public_path;
use switchboard_proto::{
    json::Object,
    limits::HOLD_FOR_CORE,
    v1::{
        OauthCall, OauthFault, OauthReply, oauth_call::Step, oauth_client::OauthClient, oauth_reply::Reply,
    },
};
use tokio::time::{sleep, timeout};

use crate::{
    Edge,
    body::Body,
    context::RESOURCE_METADATA,
    page,
    peer::{Peer, header_text},
    respond::{self, Response},
};

const SERVER_METADATA: [&str; 2] =
    ["/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"];
const REDIAL: Duration = Duration::from_millis(25);
/// Well past the core's own limit on fetching a client's document.
const ANSWER_WAIT: Duration = Duration::from_secs(30);

/// Everything under `/oauth/` and `/.well-known/`.
pub async fn serve(
    edge: &Edge,
    peer: &Peer,
    head: &Parts,
    path: &str,
    body: &mut Body,
) -> Result<Response, Response> {
    let mut call = OauthCall {
        step: route(&head.method, path)?.into(),
        address: peer.remote_address(),
        base_url: peer.base_url(&head.headers, &edge.settings).await,
        resource_path: strip_path_prefix(path, RESOURCE_METADATA).unwrap_or_default().to_owned(),
        ..OauthCall::default()
    };
    let content = if head.method == Method::POST { Some(body.read_public().await?) } else { None };
    let read = match content {
        None => parameters::of_form(head.uri.query().unwrap_or_default().as_bytes()),
        Some(metadata) if call.step() == Step::Register => {
            call.metadata = metadata;
            Ok(Vec::new())
        }
        Some(json)
            if header_text(&head.headers, header::CONTENT_TYPE).is_some_and(|kind| kind.contains("json")) =>
        {
            parameters::of_json(&json)
        }
        Some(form) => parameters::of_form(&form),
    };
    let reply = match read {
        Ok(read) => {
            let basic = header_text(&head.headers, header::AUTHORIZATION)
                .filter(|_| matches!(call.step(), Step::Token | Step::Revoke));
            call.parameters =
                read.into_iter().chain(basic.and_then(parameters::of_basic).into_iter().flatten()).collect();
            call_core(edge, call.clone()).await
        }
        Err(why) => error_reply(400, "invalid_request", why),
    };
    Ok(page::private(render(&call, reply)))
}

fn strip_path_prefix<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A HEAD, as link checkers send, must not begin a sign-in or use up its code.
fn route(method: &Method, path: &str) -> Result<Step, Response> {
    let (step, allowed) = match path {
        "/oauth/register" => (Step::Register, "POST"),
        "/oauth/authorize" => (Step::Authorize, "GET"),
        "/oauth/authorize/poll" => (Step::Poll, "GET"),
        "/oauth/authorize/finish" => (Step::Finish, "GET"),
        "/oauth/approve" => {
            (if method == Method::POST { Step::Decide } else { Step::Review }, "GET, HEAD, POST")
        }
        "/oauth/token" => (Step::Token, "POST"),
        "/oauth/revoke" => (Step::Revoke, "POST"),
        _ if strip_path_prefix(path, RESOURCE_METADATA).is_some() => (Step::ResourceMetadata, "GET, HEAD"),
        _ if SERVER_METADATA.iter().any(|known| strip_path_prefix(path, known).is_some()) => {
            (Step::ServerMetadata, "GET, HEAD")
        }
        _ => return Err(respond::not_found()),
    };
    if allowed.split(", ").any(|allowed| method == allowed) {
        return Ok(step);
    }
    Err(respond::method_not_allowed(allowed))
}

/// Waits for a core as any request does, and sends the call once.
async fn call_core(edge: &Edge, call: OauthCall) -> OauthReply {
    let connected = async {
        loop {
            match edge.link.channel().await {
                Ok(channel) => return channel,
                Err(_) => sleep(REDIAL).await,
            }
        }
    };
    let answered = async {
        let mut core = OauthClient::new(timeout(HOLD_FOR_CORE, connected).await.ok()?);
        Some(timeout(ANSWER_WAIT, core.serve(call)).await.ok()?.ok()?.into_inner())
    };
    answered
        .await
        .unwrap_or_else(|| error_reply(503, "temporarily_unavailable", "The server's core is not answering."))
}

fn error_reply(http_status: u32, code: &str, description: &str) -> OauthReply {
    let (code, description) = (code.into(), description.into());
    let fault = OauthFault { http_status, code, description, retry_after_seconds: 0 };
    OauthReply { display_name: "Switchboard".into(), reply: Some(Reply::Fault(fault)) }
}

fn render(call: &OauthCall, reply: OauthReply) -> Response {
    let site = &reply.display_name;
    match reply.reply {
        Some(Reply::Json(json)) if call.step() == Step::Register => respond::json(StatusCode::CREATED, json),
        Some(Reply::Json(json)) => respond::json(StatusCode::OK, json),
        Some(Reply::Redirect(url)) => {
            respond::with_header(respond::empty(StatusCode::FOUND), header::LOCATION, url)
        }
        Some(Reply::Choice(choice)) => pages::choice(site, &choice, &call.parameters),
        Some(Reply::Waiting(waiting)) => pages::waiting(site, public_path::of(&call.base_url), waiting),
        Some(Reply::Review(request)) => {
            let link = call.parameters.iter().find(|given| given.name == "t" && !given.value.is_empty());
            pages::review(site, &request, link.map_or("", |link| &link.value))
        }
        Some(Reply::Outcome(outcome)) => pages::outcome(site, outcome),
        Some(Reply::Fault(fault)) => render_error(site, call.step(), &fault),
        None => respond::internal_error(),
    }
}

fn render_error(site: &str, step: Step, fault: &OauthFault) -> Response {
    let status = u16::try_from(fault.http_status).ok().and_then(|status| StatusCode::from_u16(status).ok());
    let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let response = match (step, status) {
        (Step::Authorize | Step::Finish | Step::Review | Step::Decide, _) => {
            pages::error(site, status, &fault.description)
        }
        (Step::Poll, StatusCode::NOT_FOUND) => respond::json(status, r#"{"status":"unknown"}"#),
        (_, StatusCode::NOT_FOUND) => respond::not_found(),
        _ => {
            let error = Object::default().with("error", &fault.code);
            respond::json(status, error.with("error_description", &fault.description).to_bytes())
        }
    };
    match status {
        StatusCode::UNAUTHORIZED => {
            respond::with_header(response, header::WWW_AUTHENTICATE, r#"Basic realm="oauth""#)
        }
        StatusCode::TOO_MANY_REQUESTS => {
            respond::with_header(response, header::RETRY_AFTER, fault.retry_after_seconds)
        }
        _ => response,
    }
}
