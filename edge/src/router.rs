//! Which path is what.

use std::net::IpAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Version, header};
use http_body_util::{BodyExt, Either};
use hyper::{
    Request,
    body::{Body as _, Incoming},
};
use switchboard_proto::home::Scheme;

use crate::{
    Edge, approve,
    body::Body,
    healthz::{self, Page},
    held::LONG_BYTES,
    mcp, oauth,
    peer::Peer,
    respond::{self, Response},
    rest,
    seats::Running,
};

pub async fn route(
    edge: &Edge,
    socket: IpAddr,
    scheme: Scheme,
    running: Running,
    request: Request<Incoming>,
) -> Response {
    let (mut head, body) = request.into_parts();
    if head.version == Version::HTTP_2
        && let Some(Ok(host)) = head.uri.authority().map(|authority| authority.as_str().parse())
    {
        head.headers.insert(header::HOST, host);
    }
    let peer = Peer::new(socket, scheme, &head.headers, &edge.settings.now().limits.trusted_proxies);
    let mut body = Body::new(body, &head.headers);
    let path = head.uri.path();
    let path = path.strip_suffix('/').unwrap_or(path);
    let outcome = async {
        peer.check_site(&head.headers, &edge.settings).await?;
        edge.held.admit(&head.headers)?;
        let for_agent = if path == "/mcp" {
            mcp::serve(edge, &peer, &head, "", &mut body).await?
        } else if let Some(connector) =
            path.strip_prefix("/mcp/").filter(|name| !name.is_empty() && !name.contains('/'))
        {
            mcp::serve(edge, &peer, &head, connector, &mut body).await?
        } else if let Some(rest) = path.strip_prefix("/api/") {
            Box::pin(rest::serve(edge, &peer, &head, rest, &mut body)).await?
        } else if path.starts_with("/oauth/") || path.starts_with("/.well-known/") {
            return Box::pin(oauth::serve(edge, &peer, &head, path, &mut body)).await;
        } else if path == "/approve" {
            return Box::pin(approve::serve(edge, &peer, &head, &mut body)).await;
        } else if let Some(page) = Page::at(path) {
            return Box::pin(healthz::serve(edge, &peer, &head, page)).await;
        } else {
            return Err(respond::not_found());
        };
        running.credit_to_agent();
        Ok(for_agent)
    };
    let (Ok(mut response) | Err(mut response)) = outcome.await;
    body.discard_rest();
    // Told so, a client sends its next request to the next edge, and not into a closing connection.
    if edge.stopping.is_cancelled() && head.version != Version::HTTP_2 {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    match response.body().size_hint().exact() {
        Some(length) if length <= LONG_BYTES as u64 => response,
        _ => watched(edge, &head.headers, running, response),
    }
}

/// A long or streamed response: its request runs until it ends, and it is counted until it is read.
fn watched(edge: &Edge, headers: &HeaderMap, running: Running, mut response: Response) -> Response {
    if let Some(length) = response.body().size_hint().exact() {
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    }
    let account = edge.held.account(headers);
    let count = move |data: Bytes| {
        let _running = &running;
        if data.len() > LONG_BYTES { account.hold(data.len()).until_dropped(data) } else { data }
    };
    response.map(|body| {
        let body = body.map_frame(move |frame| frame.map_data(&count));
        Either::Right(body.map_err(|_| unreachable!("neither kind of body can fail")).boxed_unsync())
    })
}
