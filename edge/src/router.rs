//! Which path is what.

use std::net::IpAddr;

use hyper::{Request, body::Incoming};

use crate::{
    Edge,
    body::Body,
    healthz, mcp, oauth,
    peer::Peer,
    respond::{self, Response},
    rest,
};

pub async fn route(edge: &Edge, socket: IpAddr, request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let (peer, mut body) = (Peer::new(socket, &head.headers), Body::new(body, &head.headers));
    let path = head.uri.path();
    let path = path.strip_suffix('/').unwrap_or(path);
    let outcome = async {
        peer.check_site(&head.headers, &edge.settings).await?;
        if path == "/mcp" {
            mcp::serve(edge, &peer, &head, "", &mut body).await
        } else if let Some(connector) =
            path.strip_prefix("/mcp/").filter(|name| !name.is_empty() && !name.contains('/'))
        {
            mcp::serve(edge, &peer, &head, connector, &mut body).await
        } else if let Some(rest) = path.strip_prefix("/api/") {
            Box::pin(rest::serve(edge, &peer, &head, rest, &mut body)).await
        } else if path.starts_with("/oauth/") || path.starts_with("/.well-known/") {
            Box::pin(oauth::serve(edge, &peer, &head, path, &mut body)).await
        } else if path == "/healthz" {
            Box::pin(healthz::serve(edge, &peer, &head)).await
        } else {
            Err(respond::not_found())
        }
    };
    let (Ok(response) | Err(response)) = outcome.await;
    body.discard_rest();
    response
}
