//! The shapes of responses.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Either, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use switchboard_proto::json::Object;

pub type Response = http::Response<Either<Full<Bytes>, UnsyncBoxBody<Bytes, Infallible>>>;

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, json: impl Into<Bytes>) -> Response {
    with_header(
        empty(status).map(|_| Either::Left(Full::new(json.into()))),
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    )
}

/// `{"error": text}`.
pub fn error(status: StatusCode, text: &str) -> Response {
    json(status, Object::default().with("error", text).to_bytes())
}

pub fn not_found() -> Response {
    error(StatusCode::NOT_FOUND, "not found")
}

/// Server-sent events, which proxies are asked not to buffer.
pub fn events(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let body = StreamBody::new(events.map(|event| Ok(Frame::data(event))));
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    headers.into_iter().fold(Response::new(Either::Right(body.boxed_unsync())), |response, (name, value)| {
        with_header(response, HeaderName::from_static(name), value)
    })
}

/// A value that cannot be a header is left out.
pub fn with_header(mut response: Response, name: HeaderName, value: impl TryInto<HeaderValue>) -> Response {
    if let Ok(value) = value.try_into() {
        response.headers_mut().insert(name, value);
    }
    response
}
