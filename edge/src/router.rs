//! Routes a request to the handler for its path.

use std::net::IpAddr;

use bytes::Bytes;
use http::{HeaderValue, Version, header};
use http_body_util::{BodyExt, Either};
use hyper::{Request, body::Incoming};
use switchboard_process::{home::Scheme, public_path};
use switchboard_proto::{
    budget,
    budget::{Budget, Hold},
};

use crate::{
    Edge, approve,
    body::Body,
    bridge,
    healthz::{self, Endpoint},
    join, mcp, oauth,
    peer::Peer,
    respond::{self, Response},
    rest,
    slots::RequestGuard,
};

pub async fn route(
    edge: &Edge,
    socket: IpAddr,
    scheme: Scheme,
    running: RequestGuard,
    request: Request<Incoming>,
) -> Response {
    let (mut head, body) = request.into_parts();
    if head.version == Version::HTTP_2
        && let Some(Ok(host)) = head.uri.authority().map(|authority| authority.as_str().parse())
    {
        head.headers.insert(header::HOST, host);
    }
    let beneath = head.uri.path_and_query().and_then(|target| {
        public_path::strip(&edge.settings.now().public_url, target.as_str())?.parse().ok()
    });
    if let Some(uri) = beneath {
        head.uri = uri;
    }
    let peer = Peer::new(socket, scheme, &head.headers, &edge.settings.now().limits.trusted_proxies);
    let mut body = Body::new(body, &head.headers);
    let path = head.uri.path();
    let path = path.strip_suffix('/').unwrap_or(path);
    let mut admitted = None;
    let outcome = async {
        peer.check_site(&head.headers, &edge.settings).await?;
        if path.starts_with("/mcp")
            || path.starts_with("/api/")
            || path.starts_with(switchboard_proto::bridge::PATH)
        {
            let account = edge.accounts.account(&head.headers);
            admitted = Some((account.admit(&head.headers, 1)?, account.replies));
        }
        let response = if path == "/mcp" {
            mcp::serve(edge, &peer, &head, "", &mut body).await?
        } else if let Some(connector) =
            path.strip_prefix("/mcp/").filter(|name| !name.is_empty() && !name.contains('/'))
        {
            mcp::serve(edge, &peer, &head, connector, &mut body).await?
        } else if let Some(rest) = path.strip_prefix("/api/") {
            Box::pin(rest::serve(edge, &peer, &head, rest, &mut body)).await?
        } else if let Some(rest) = path.strip_prefix(switchboard_proto::bridge::PATH) {
            Box::pin(bridge::serve(edge, &peer, &head, rest, &mut body)).await?
        } else if path == "/join" {
            return Box::pin(join::serve(edge, &peer, &head, &mut body)).await;
        } else if path.starts_with("/oauth/") || path.starts_with("/.well-known/") {
            return Box::pin(oauth::serve(edge, &peer, &head, path, &mut body)).await;
        } else if path == "/approve" {
            return Box::pin(approve::serve(edge, &peer, &head, &mut body)).await;
        } else if let Some(endpoint) = Endpoint::at(path) {
            return Box::pin(healthz::serve(edge, &peer, &head, endpoint)).await;
        } else {
            return Err(respond::not_found());
        };
        running.mark_authenticated();
        Ok(response)
    };
    let (Ok(mut response) | Err(mut response)) = outcome.await;
    body.discard_rest();
    // With this header a client sends its next request to the next edge, and not into a closing connection.
    if edge.stopping.is_cancelled() && head.version != Version::HTTP_2 {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    match admitted {
        Some((request, replies)) => counted(response, request, replies, running),
        None => response,
    }
}

/// An agent's response is counted until it has been read, and a streamed one runs until it ends.
fn counted(response: Response, request: Hold, replies: Budget, running: RequestGuard) -> Response {
    response.map(|body| match body {
        // Counted now, since HTTP/2 does not ask for a body that its client has no room for.
        Either::Left(mut whole) => {
            let reply = replies.hold(whole.last.len());
            whole.last = budget::attach(whole.last, (request, reply));
            Either::Left(whole)
        }
        Either::Right(events) => {
            let count = move |data: Bytes| {
                let _open = (&running, &request);
                replies.count(data)
            };
            Either::Right(events.map_frame(move |frame| frame.map_data(&count)).boxed_unsync())
        }
    })
}
