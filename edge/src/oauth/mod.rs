//! OAuth's HTTP. Each request is decoded for the core, and its reply made JSON or a page.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod pages;
mod parameters;

use std::time::Duration;

use http::{Method, StatusCode, header, request::Parts};
use switchboard_process::{home::DEFAULT_LISTEN, public_path};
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
    page,
    peer::{Peer, header_text},
    respond::{self, Response},
};

pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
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
        address: if peer.is_local { String::new() } else { peer.address.to_string() },
        base_url: base_url(edge, peer, head).await,
        resource_path: beneath(path, RESOURCE_METADATA).unwrap_or_default().to_owned(),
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
            ask(edge, call.clone()).await
        }
        Err(why) => refusal(400, "invalid_request", why),
    };
    Ok(page::private(render(&call, reply)))
}

/// `SB_PUBLIC_URL`. Without one, a client on this machine is sent to the name and port that it used.
pub async fn base_url(edge: &Edge, peer: &Peer, head: &Parts) -> String {
    let public_url = &edge.settings.get().await.public_url;
    let is_default = public_url.strip_prefix("http://") == Some(DEFAULT_LISTEN);
    let host = header_text(&head.headers, header::HOST).filter(|_| is_default && peer.is_local);
    host.map_or_else(|| public_url.clone(), |host| format!("http://{host}"))
}

fn beneath<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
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
        _ if beneath(path, RESOURCE_METADATA).is_some() => (Step::ResourceMetadata, "GET, HEAD"),
        _ if SERVER_METADATA.iter().any(|known| beneath(path, known).is_some()) => {
            (Step::ServerMetadata, "GET, HEAD")
        }
        _ => return Err(respond::not_found()),
    };
    if allowed.split(", ").any(|allowed| method == allowed) {
        return Ok(step);
    }
    let refusal = respond::error(StatusCode::METHOD_NOT_ALLOWED, &format!("use {allowed}"));
    Err(respond::with_header(refusal, header::ALLOW, allowed))
}

/// Waits for a core as any request does, and sends the call once.
async fn ask(edge: &Edge, call: OauthCall) -> OauthReply {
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
        .unwrap_or_else(|| refusal(503, "temporarily_unavailable", "The server's core is not answering."))
}

fn refusal(http_status: u32, code: &str, description: &str) -> OauthReply {
    let fault = OauthFault {
        http_status,
        code: code.into(),
        description: description.into(),
        retry_after_seconds: 0,
    };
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
        Some(Reply::Fault(fault)) => render_fault(site, call.step(), &fault),
        None => respond::error(StatusCode::INTERNAL_SERVER_ERROR, "internal error"),
    }
}

fn render_fault(site: &str, step: Step, fault: &OauthFault) -> Response {
    let status = u16::try_from(fault.http_status).ok().and_then(|status| StatusCode::from_u16(status).ok());
    let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let response = match (step, status) {
        (Step::Authorize | Step::Finish | Step::Review | Step::Decide, _) => {
            pages::problem(site, status, &fault.description)
        }
        (Step::Poll, StatusCode::NOT_FOUND) => respond::json(status, r#"{"status":"unknown"}"#),
        (_, StatusCode::NOT_FOUND) => respond::not_found(),
        _ => respond::json(
            status,
            Object::default()
                .with("error", &fault.code)
                .with("error_description", &fault.description)
                .to_bytes(),
        ),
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
