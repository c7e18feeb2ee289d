//! `GET /healthz`. The core holds the token, so the core decides.

use http::{Method, StatusCode, header, request::Parts};
use switchboard_proto::{
    text::bearer,
    v1::{HealthzRequest, edge_client::EdgeClient},
};
use tokio::time::{Duration, timeout};
use tonic::Code;

use crate::{
    Edge,
    peer::{Peer, header_text},
    respond::{self, Response},
};

/// Shorter than a watchdog's patience, so that a stuck core reads as down.
const WAIT: Duration = Duration::from_secs(5);

pub async fn serve(edge: &Edge, peer: &Peer, head: &Parts) -> Result<Response, Response> {
    // Through the tunnel there is no health page, whatever the token.
    if !matches!(head.method, Method::GET | Method::HEAD) || head.headers.contains_key("cf-connecting-ip") {
        return Err(respond::not_found());
    }
    let token = bearer(header_text(&head.headers, header::AUTHORIZATION).unwrap_or_default()).to_owned();
    let ask = async {
        Some(
            EdgeClient::new(edge.link.channel().await.ok()?)
                .healthz(HealthzRequest { local: peer.is_local, token })
                .await,
        )
    };
    match timeout(WAIT, ask).await.ok().flatten() {
        Some(Ok(health)) => Ok(respond::json(StatusCode::OK, health.into_inner().json)),
        Some(Err(status)) if status.code() == Code::NotFound => Err(respond::not_found()),
        _ if !peer.is_local => Err(respond::not_found()),
        _ => Err(respond::json(
            StatusCode::SERVICE_UNAVAILABLE,
            r#"{"ok":false,"error":"the core is not answering"}"#,
        )),
    }
}
