//! The console's HTTP: routes, access checks and security headers.

use std::{sync::Arc, time::Instant};

use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::{Next, from_fn_with_state, map_response},
    response::Response,
    routing::{get, post},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use switchboard_lanes::Source;
use switchboard_process::text::bearer;
use switchboard_proto::{
    admin::{AdminApi, explain_error},
    v1::{Empty, ReloadResponse},
};

use crate::{actions::Action, assets, keys::Keys, outcomes::Outcomes, views::View, watch::Watchers};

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

/// The core was asked, and its answer was lost.
pub const CUT_OFF: StatusCode = StatusCode::BAD_GATEWAY;

pub type HttpError = (StatusCode, String);

pub struct Shared {
    pub keys: Mutex<Keys>,
    pub watchers: Watchers,
    outcomes: Outcomes,
    lanes: Arc<Source>,
}

impl Shared {
    pub fn new(lanes: Source) -> Self {
        Self {
            keys: Mutex::default(),
            watchers: Watchers::default(),
            outcomes: Outcomes::default(),
            lanes: lanes.into(),
        }
    }
}

pub fn router(port: u16, shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/api/view", post(view))
        .route("/api/action", post(act))
        .route("/api/watch", post(watch))
        .route_layer(from_fn_with_state(shared.clone(), require_session))
        .route("/api/session", post(open_session))
        .fallback_service(get(assets::serve))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(port, require_own_page))
        .layer(map_response(with_headers))
        .with_state(shared)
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
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    if !shared.keys.lock().has_session(token(request.headers())) {
        return Err((StatusCode::UNAUTHORIZED, "This browser has no session.".into()));
    }
    Ok(next.run(request).await)
}

async fn open_session(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
) -> Result<Json<Value>, HttpError> {
    let token = shared.keys.lock().redeem(token(&headers), Instant::now());
    let used = || (StatusCode::UNAUTHORIZED, "This link has been used, or has expired.".into());
    Ok(Json(json!({ "token": token.ok_or_else(used)? })))
}

async fn with_headers(mut response: Response) -> Response {
    let headers =
        HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

async fn view(State(shared): State<Arc<Shared>>, Json(view): Json<View>) -> Result<Json<Value>, HttpError> {
    view.read(&core().await?, shared.lanes.clone()).await.map(Json).map_err(http_error)
}

async fn watch(State(shared): State<Arc<Shared>>) -> Body {
    Body::from_stream(shared.watchers.lines(shared.lanes.clone()))
}

#[derive(Deserialize)]
struct Order {
    /// The same for each try of one action.
    request_id: Option<String>,
    /// The version of the waiting edits that the operator has agreed to apply.
    #[serde(default)]
    edits: String,
    #[serde(flatten)]
    action: Value,
}

async fn act(State(shared): State<Arc<Shared>>, Json(order): Json<Order>) -> Result<Json<Value>, HttpError> {
    let action = Action::deserialize(&order.action)
        .map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))?;
    let work = perform(action, order.edits, shared.lanes.clone());
    match order.request_id {
        Some(id) => shared.outcomes.once(id, &order.action, work).await.map(Json),
        None => work.await.map(Json),
    }
}

async fn perform(action: Action, seen_edits: String, lanes: Arc<Source>) -> Result<Value, HttpError> {
    let (core, mut applied) = (core().await?, ReloadResponse::default());
    if action.applies_files() {
        let waiting = core.upkeep().read_pending(Empty {}).await.map_err(http_error)?.into_inner().version;
        if !waiting.is_empty() && waiting != seen_edits {
            return Err((
                StatusCode::PRECONDITION_REQUIRED,
                "Edits wait in the files, and this would apply them.".into(),
            ));
        } else if !waiting.is_empty() {
            applied = core.admin().reload(Empty {}).await.map_err(http_error)?.into_inner();
        }
    }
    let mut answer = action.perform(&core, &lanes, &applied).await.map_err(http_error)?;
    if !applied.errors.is_empty() {
        let own = answer["warning"].as_str().unwrap_or_default();
        answer["warning"] = format!("{own} Not applied: {}", applied.errors.join(" ")).trim().into();
    }
    Ok(answer)
}

/// A connection for each request, so that the page outlives a restart of the core.
async fn core() -> Result<AdminApi, HttpError> {
    AdminApi::running().await.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
}

fn http_error(error: impl Into<anyhow::Error>) -> HttpError {
    let error = error.into();
    let is_cut_off = error
        .downcast_ref::<tonic::Status>()
        .is_some_and(|status| std::error::Error::source(status).is_some());
    (if is_cut_off { CUT_OFF } else { StatusCode::CONFLICT }, explain_error(&error))
}
