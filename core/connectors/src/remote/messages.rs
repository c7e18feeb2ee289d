//! Parsing what a remote server sends, and passing it to the router.

use bytes::Bytes;
use sse_stream::Sse;
use switchboard_proto::{
    json,
    jsonrpc::{self, Incoming, code},
    v1::message::Kind,
};

use crate::router::{Router, parse_id};

/// The JSON of an event that is a message.
pub(super) fn message_in(event: Sse) -> Option<Bytes> {
    let is_message = matches!(event.event.as_deref(), None | Some("" | "message"));
    event.data.filter(|data| is_message && !data.trim().is_empty()).map(Bytes::from)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delivered {
    /// The answer to the request whose response this is.
    Answer,
    /// The answer to that request, but an error that may be about the session.
    Error,
    Other,
    Invalid,
}

/// Whether a JSON-RPC error blames the request's method or params.
pub(super) fn is_about_request(error: &Bytes) -> bool {
    matches!(jsonrpc::error_code(error), Some(code::METHOD_NOT_FOUND | code::INVALID_PARAMS))
}

pub(super) async fn deliver(router: &Router, json: Bytes, during: Option<u64>) -> Delivered {
    let text = json.clone();
    let messages = match json::off_thread_if_heavy(json.len(), move || Incoming::parse(&text)).await {
        Ok(Incoming::One(message)) => vec![message],
        Ok(Incoming::Batch(messages)) => messages.into_iter().flatten().collect(),
        Err(_) => {
            router.connector.log.note("skipped", b"a message that is not JSON-RPC");
            return Delivered::Invalid;
        }
    };
    let mut delivered = Delivered::Other;
    for message in messages {
        let is_ours = message.id.is_empty() || parse_id(message.id.as_bytes()) == during;
        if message.is_response() && during.is_some() && is_ours {
            let is_error = message.kind() == Kind::Error && !is_about_request(&message.body);
            delivered = if is_error { Delivered::Error } else { Delivered::Answer };
        }
        router.receive(message, during);
    }
    delivered
}
