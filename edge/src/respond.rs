//! Builds HTTP responses.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Either, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use switchboard_proto::{json::Object, limits::CHUNK_BYTES, v1::Message};

use crate::whole::Whole;

pub type Response = http::Response<Either<Whole, UnsyncBoxBody<Bytes, Infallible>>>;

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Whole::default()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, json: impl Into<Bytes>) -> Response {
    let response = empty(status).map(|_| Either::Left(json.into().into()));
    with_header(response, header::CONTENT_TYPE, HeaderValue::from_static("application/json"))
}

/// A long answer is sent in the memory into which it was fetched, where it is counted already.
pub fn answer(status: StatusCode, message: Message) -> Response {
    if message.body.len() <= CHUNK_BYTES {
        return json(status, message.to_json());
    }
    let [opening, body, last] = message.into_parts();
    json(status, Bytes::new()).map(|_| Either::Left(Whole { earlier: [opening, body].into(), last }))
}

/// `{"error": text}`.
pub fn error(status: StatusCode, text: &str) -> Response {
    json(status, Object::default().with("error", text).to_bytes())
}

pub fn coded_error(status: StatusCode, code: &str, text: &str) -> Response {
    json(status, Object::default().with("error", text).with("code", code).to_bytes())
}

/// For a request that the edge itself refuses.
pub fn refusal(status: StatusCode, code: switchboard_proto::ErrorCode, text: &str) -> Response {
    coded_error(status, code.name(), text)
}

pub fn not_found() -> Response {
    error(StatusCode::NOT_FOUND, "not found")
}

pub fn internal_error() -> Response {
    error(StatusCode::INTERNAL_SERVER_ERROR, "internal error")
}

pub fn method_not_allowed(allowed: &str) -> Response {
    with_header(error(StatusCode::METHOD_NOT_ALLOWED, &format!("use {allowed}")), header::ALLOW, allowed)
}

/// Server-sent events, which proxies are asked not to buffer.
pub fn events(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let body = StreamBody::new(events.map(|event| Ok(Frame::data(event))));
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    with_headers(Response::new(Either::Right(body.boxed_unsync())), &headers)
}

/// Each name must be in lower case.
pub fn with_headers(response: Response, headers: &[(&'static str, &str)]) -> Response {
    let add = |response, &(name, value)| with_header(response, HeaderName::from_static(name), value);
    headers.iter().fold(response, add)
}

/// A value that cannot be a header is left out.
pub fn with_header(mut response: Response, name: HeaderName, value: impl TryInto<HeaderValue>) -> Response {
    if let Ok(value) = value.try_into() {
        response.headers_mut().insert(name, value);
    }
    response
}
