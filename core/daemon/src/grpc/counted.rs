//! An agent's unary calls: the key is checked before the message is read, the message is counted as
//! it arrives, and the reply until it has been read.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use futures::StreamExt;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use switchboard_gateway::pipeline;
use switchboard_model::identity::{Caller, Credential, Origin, TraceHeaders, Via};
use switchboard_process::text::bearer;
use switchboard_proto::{
    ErrorCode, budget,
    budget::Hold,
    limits::{CHUNK_BYTES, EXCHANGE_BYTES, MAX_OPEN_REQUEST_BYTES, SHORT_REQUEST_RESERVE, TOO_MUCH_OPEN},
};
use tonic::Status;

use crate::core::Core;

/// A reply that carries the room that was taken for it.
pub(super) fn reply<T>(message: T, room: Hold) -> tonic::Response<T> {
    let mut response = tonic::Response::new(message);
    response.extensions_mut().insert(Arc::new(room));
    response
}

pub(super) async fn admit(State(core): State<Arc<Core>>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let caller = match pipeline::authenticate(
        &core.gateway,
        Credential::bearer(bearer(header("authorization"))),
        Origin::local(Via::Grpc),
        "gRPC",
    ) {
        Ok(caller) => {
            Caller { trace: TraceHeaders::new(header("traceparent"), header("tracestate")), ..caller }
        }
        Err(error) => return Status::from(error).into_http(),
    };
    let Some(hold) = core.gateway.accounts.of(&caller.agent.name).requests.admit(EXCHANGE_BYTES) else {
        return ErrorCode::Busy.status(TOO_MUCH_OPEN).into_http();
    };
    request.extensions_mut().insert(caller);
    let hold = Arc::new(Mutex::new(hold));
    let growing = hold.clone();
    let count = move |data: Result<bytes::Bytes, axum::Error>| {
        let (data, mut hold) =
            (data.map_err(|error| Status::from_error(error.into_inner()))?, growing.lock());
        let reserve = if hold.bytes() + data.len() <= CHUNK_BYTES { SHORT_REQUEST_RESERVE } else { 0 };
        match hold.try_grow(data.len(), MAX_OPEN_REQUEST_BYTES + reserve) {
            true => Ok(data),
            false => Err(ErrorCode::Busy.status(TOO_MUCH_OPEN)),
        }
    };
    let mut response =
        next.run(request.map(|body| Body::from_stream(body.into_data_stream().map(count)))).await;
    let holds = (hold, response.extensions_mut().remove::<Arc<Hold>>());
    response.map(|body| {
        Body::new(body.map_frame(move |frame| frame.map_data(|data| budget::attach(data, holds.clone()))))
    })
}
