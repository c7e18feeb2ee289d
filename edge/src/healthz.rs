//! `GET /healthz` and `GET /metrics`. The core holds the token, so the core decides.

use std::sync::atomic::Ordering::Relaxed;

use http::{Method, StatusCode, header, request::Parts};
use prometheus::{Registry, TextEncoder};
use switchboard_proto::v1::{HealthzRequest, edge_client::EdgeClient};
use tokio::time::{Duration, timeout};
use tonic::Code;

use crate::{
    Edge,
    peer::{Peer, bearer_token},
    respond::{self, Response},
};

/// Shorter than a watchdog's timeout, so that a stuck core reads as down.
const WAIT: Duration = Duration::from_secs(5);
const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub enum Endpoint {
    Health,
    Metrics,
}

impl Endpoint {
    pub fn at(path: &str) -> Option<Self> {
        match path {
            "/healthz" => Some(Self::Health),
            "/metrics" => Some(Self::Metrics),
            _ => None,
        }
    }
}

pub async fn serve(edge: &Edge, peer: &Peer, head: &Parts, endpoint: Endpoint) -> Result<Response, Response> {
    // Requests through Cloudflare get 404, whatever their token.
    if !matches!(head.method, Method::GET | Method::HEAD) || head.headers.contains_key("cf-connecting-ip") {
        return Err(respond::not_found());
    }
    let token = bearer_token(&head.headers).to_owned();
    let request = HealthzRequest { local: peer.is_local, token };
    let fetch = async {
        let mut core = EdgeClient::new(edge.link.channel().await.ok()?);
        Some(match endpoint {
            Endpoint::Health => core
                .healthz(request)
                .await
                .map(|health| respond::json(StatusCode::OK, health.into_inner().json)),
            Endpoint::Metrics => core.metrics(request).await.map(|from_core| {
                metrics(edge, from_core.into_inner().text).unwrap_or_else(|_| respond::internal_error())
            }),
        })
    };
    match timeout(WAIT, fetch).await.ok().flatten() {
        Some(Ok(response)) => Ok(response),
        Some(Err(status)) if status.code() == Code::NotFound => Err(respond::not_found()),
        _ if !peer.is_local => Err(respond::not_found()),
        _ => Err(respond::json(
            StatusCode::SERVICE_UNAVAILABLE,
            r#"{"ok":false,"error":"the core is not answering"}"#,
        )),
    }
}

/// Appends this edge's metrics to the core's.
fn metrics(edge: &Edge, mut page: String) -> prometheus::Result<Response> {
    let (registry, slots) = (Registry::new_custom(Some("switchboard".into()), None)?, &edge.slots);
    let gauge = |name, help| prometheus::register_int_gauge_with_registry!(name, help, registry);
    let counter = |name, help| prometheus::register_int_counter_with_registry!(name, help, registry);
    gauge("edge_connections", "Open connections.")?.set(slots.count() as i64);
    gauge("edge_held_bytes", "Open requests and unread replies.")?.set(edge.accounts.total() as i64);
    counter("edge_evicted_connections_total", "Closed to make room.")?.inc_by(slots.evicted.load(Relaxed));
    counter("edge_refused_connections_total", "Refused for want of room.")?
        .inc_by(slots.refused.load(Relaxed));
    TextEncoder.encode_utf8(&registry.gather(), &mut page)?;
    Ok(respond::with_header(respond::json(StatusCode::OK, page), header::CONTENT_TYPE, METRICS_TYPE))
}
