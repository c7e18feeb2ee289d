//! `GET /healthz` and `GET /metrics`. The core holds the token, so the core decides.

use std::sync::atomic::Ordering::Relaxed;

use http::{Method, StatusCode, header, request::Parts};
use switchboard_process::text::bearer;
use switchboard_proto::{
    prometheus,
    prometheus::{Exposition, Kind},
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

pub enum Page {
    Health,
    Metrics,
}

impl Page {
    pub fn at(path: &str) -> Option<Self> {
        match path {
            "/healthz" => Some(Self::Health),
            "/metrics" => Some(Self::Metrics),
            _ => None,
        }
    }
}

pub async fn serve(edge: &Edge, peer: &Peer, head: &Parts, page: Page) -> Result<Response, Response> {
    // Through the tunnel there are no such pages, whatever the token.
    if !matches!(head.method, Method::GET | Method::HEAD) || head.headers.contains_key("cf-connecting-ip") {
        return Err(respond::not_found());
    }
    let token = bearer(header_text(&head.headers, header::AUTHORIZATION).unwrap_or_default()).to_owned();
    let request = HealthzRequest { local: peer.is_local, token };
    let ask = async {
        let mut core = EdgeClient::new(edge.link.channel().await.ok()?);
        Some(match page {
            Page::Health => core
                .healthz(request)
                .await
                .map(|health| respond::json(StatusCode::OK, health.into_inner().json)),
            Page::Metrics => {
                core.metrics(request).await.map(|from_core| metrics(edge, from_core.into_inner().text))
            }
        })
    };
    match timeout(WAIT, ask).await.ok().flatten() {
        Some(Ok(response)) => Ok(response),
        Some(Err(status)) if status.code() == Code::NotFound => Err(respond::not_found()),
        _ if !peer.is_local => Err(respond::not_found()),
        _ => Err(respond::json(
            StatusCode::SERVICE_UNAVAILABLE,
            r#"{"ok":false,"error":"the core is not answering"}"#,
        )),
    }
}

/// The core's metrics, and then this edge's own.
fn metrics(edge: &Edge, from_core: String) -> Response {
    let (mut page, seats) = (Exposition { text: from_core }, &edge.seats);
    for (name, kind, help, value) in [
        ("edge_connections", Kind::Gauge, "Open connections.", seats.count() as u64),
        (
            "edge_evicted_connections_total",
            Kind::Counter,
            "Closed to make room.",
            seats.evicted.load(Relaxed),
        ),
        (
            "edge_refused_connections_total",
            Kind::Counter,
            "Refused for want of room.",
            seats.refused.load(Relaxed),
        ),
        ("edge_held_bytes", Kind::Gauge, "Open requests and unread replies.", edge.held.total() as u64),
    ] {
        page.family(name, kind, help).sample(&[], value);
    }
    respond::with_header(
        respond::json(StatusCode::OK, page.text),
        header::CONTENT_TYPE,
        prometheus::CONTENT_TYPE,
    )
}
