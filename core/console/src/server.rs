//! The console's HTTP: routes, access checks and security headers.

use std::{sync::Arc, time::Instant};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::{Next, from_fn_with_state, map_response},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use switchboard_process::text::bearer;
use switchboard_proto::admin::{AdminApi, explain};

use crate::{actions::Action, assets, keys::Keys, views::View};

const MAX_BODY_BYTES: usize = 256 << 10;

/// With Trusted Types and no policy, the browser itself refuses to turn any text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

type SharedKeys = Arc<Mutex<Keys>>;
type HttpError = (StatusCode, String);

pub fn router(port: u16, keys: SharedKeys) -> Router {
    Router::new()
        .route("/api/view", post(view))
        .route("/api/action", post(act))
        .route_layer(from_fn_with_state(keys.clone(), require_session))
        .route("/api/session", post(open_session))
        .fallback_service(get(assets::serve))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(port, require_own_page))
        .layer(map_response(with_headers))
        .with_state(keys)
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Host keeps out a site whose name resolves to loopback; Origin, any other page in the browser.
async fn require_own_page(
    State(port): State<u16>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let host = text(request.headers(), header::HOST).unwrap_or_default();
    let (name, given_port) = host.split_once(':').unwrap_or((host, "80"));
    if !matches!(name, "127.0.0.1" | "localhost") || given_port != port.to_string() {
        return Err((StatusCode::FORBIDDEN, format!("The console answers only as 127.0.0.1:{port}.")));
    }
    let is_own = match text(request.headers(), header::ORIGIN) {
        Some(origin) => origin.strip_prefix("http://") == Some(host),
        None => matches!(*request.method(), Method::GET | Method::HEAD),
    };
    if !is_own {
        return Err((StatusCode::FORBIDDEN, "The console answers only its own page.".into()));
    }
    Ok(next.run(request).await)
}

/// The token is no cookie, since a browser sends those to every port of a host.
fn token(headers: &HeaderMap) -> &str {
    bearer(text(headers, header::AUTHORIZATION).unwrap_or_default())
}

async fn require_session(
    State(keys): State<SharedKeys>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    if !keys.lock().has_session(token(request.headers())) {
        return Err((StatusCode::UNAUTHORIZED, "This browser has no session.".into()));
    }
    Ok(next.run(request).await)
}

async fn open_session(State(keys): State<SharedKeys>, headers: HeaderMap) -> Result<Json<Value>, HttpError> {
    let token = keys.lock().redeem(token(&headers), Instant::now());
    let used = || (StatusCode::UNAUTHORIZED, "This link has been used, or has expired.".into());
    Ok(Json(json!({ "token": token.ok_or_else(used)? })))
}

async fn with_headers(mut response: Response) -> Response {
    let headers =
        HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

async fn view(Json(view): Json<View>) -> Result<impl IntoResponse, HttpError> {
    view.read(&core().await?).await.map(Json).map_err(http_error)
}

async fn act(Json(action): Json<Action>) -> Result<impl IntoResponse, HttpError> {
    action.perform(&core().await?).await.map(Json).map_err(http_error)
}

/// A connection for each request, so that the page outlives a restart of the core.
async fn core() -> Result<AdminApi, HttpError> {
    AdminApi::running().await.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
}

fn http_error(error: anyhow::Error) -> HttpError {
    match error.downcast_ref::<tonic::Status>() {
        Some(status) if std::error::Error::source(status).is_some() => {
            (StatusCode::SERVICE_UNAVAILABLE, explain(status))
        }
        Some(status) => (StatusCode::CONFLICT, explain(status)),
        None => (StatusCode::CONFLICT, error.to_string()),
    }
}
