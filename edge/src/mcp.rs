//! MCP's Streamable HTTP transport: a quick answer as plain JSON, anything else as events.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{HeaderName, Method, StatusCode, header, request::Parts};
use switchboard_proto::{
    budget::Budget,
    json,
    jsonrpc::{Incoming, Malformed, code},
    limits::{JsonLimitError, is_too_deep},
    link::{Exchange, Reply},
    v1::{Empty, Fault, Message, Via, message::Kind, open::RequestKind},
};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Edge,
    body::Body,
    context::{RequestContext, SESSION_HEADER, VERSION_HEADER, status_of},
    peer::{Peer, header_text},
    respond::{self, Response},
};

/// An answer that takes longer goes as events, so that the client has its headers.
const JSON_REPLY_WAIT: Duration = Duration::from_secs(2);
/// The session id is a header, so a handshake is waited for, within Claude Code's 60 s.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(45);
/// What one batch may have fetched and unread. Longer answers go as events, one after another.
const BATCH_BYTES: usize = 4 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const KEEP_ALIVE_EVENT: Bytes = Bytes::from_static(b": keepalive\n\n");
/// From this revision on there is no GET stream.
const FIRST_WITHOUT_GET: &str = "2026-07-28";

pub async fn serve(
    edge: &Edge,
    peer: &Peer,
    head: &Parts,
    connector: &str,
    body: &mut Body,
) -> Result<Response, Response> {
    let context = RequestContext::new(edge, peer, head, Via::Mcp, connector);
    let text = |name: &HeaderName| header_text(&head.headers, name).unwrap_or_default();
    if head.method == Method::GET
        && text(&header::ACCEPT).contains("text/event-stream")
        && text(&VERSION_HEADER) < FIRST_WITHOUT_GET
    {
        return Box::pin(listen(edge, &context, RequestKind::Listen(Empty {}))).await;
    } else if head.method != Method::POST {
        let not_allowed =
            respond::with_header(respond::empty(StatusCode::METHOD_NOT_ALLOWED), header::ALLOW, "POST");
        return Err(context.reject(not_allowed).await);
    }
    post(edge, &context, head, body).await
}

pub async fn post(
    edge: &Edge,
    context: &RequestContext<'_>,
    head: &Parts,
    body: &mut Body,
) -> Result<Response, Response> {
    let body = body.read(edge, context).await?;
    let incoming = json::off_thread_if_heavy(body.len(), move || parse(&body)).await;
    let incoming = incoming.map_err(|malformed| rpc(StatusCode::BAD_REQUEST, &malformed.reply()));
    match incoming.and_then(|incoming| check_media_types(head).map(|()| incoming)) {
        Err(response) => Err(context.reject(response).await),
        Ok(Incoming::One(message)) => one(edge, context, message).await,
        Ok(Incoming::Batch(messages)) => Box::pin(batch(context, head, messages)).await,
    }
}

pub fn parse(json: &Bytes) -> Result<Incoming, Malformed> {
    if is_too_deep(json) {
        let text = format!("Invalid request: {}", JsonLimitError::Depth);
        return Err(Malformed { id: String::new(), code: code::INVALID_REQUEST, text });
    }
    Incoming::parse(json)
}

pub fn check_media_types(head: &Parts) -> Result<(), Response> {
    let accepts = |wanted: &str| {
        let values = head.headers.get_all(header::ACCEPT).into_iter();
        let mut ranges = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
        ranges.any(|range| is_type(range, wanted) || is_type(range, "*/*"))
    };
    let refuse = |status, text| Err(rpc(status, &Message::error("", code::SERVER_ERROR, text)));
    let content_type = head.headers.get(header::CONTENT_TYPE);
    if !accepts("application/json") || !accepts("text/event-stream") {
        let text = "Not Acceptable: Accept must name application/json and text/event-stream";
        refuse(StatusCode::NOT_ACCEPTABLE, text)
    } else if !content_type.is_some_and(|sent| is_type(sent.as_bytes(), "application/json")) {
        let text = "Unsupported Media Type: Content-Type must be application/json";
        refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, text)
    } else {
        Ok(())
    }
}

/// Compares media types, ignoring parameters such as `charset`.
fn is_type(media_type: &[u8], wanted: &str) -> bool {
    let essence = media_type.split(|byte| *byte == b';').next().unwrap_or_default();
    essence.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes())
}

fn rpc(status: StatusCode, message: &Message) -> Response {
    respond::json(status, message.to_json())
}

async fn one(edge: &Edge, context: &RequestContext<'_>, message: Message) -> Result<Response, Response> {
    let (id, is_listen) = (message.id.clone(), message.method == "subscriptions/listen");
    let wait = if message.kind() != Kind::Request || message.method == "initialize" {
        HANDSHAKE_WAIT
    } else {
        JSON_REPLY_WAIT
    };
    let mut exchange = context.open(RequestKind::Message(message)).await;
    let first = match timeout(wait, exchange.next()).await {
        Ok(Reply::Final { message, session, fault }) => {
            let response = respond::answer(status_of_fault(fault), message);
            return Ok(if session.is_empty() {
                response
            } else {
                respond::with_header(response, SESSION_HEADER.clone(), session)
            });
        }
        Ok(Reply::Accepted) => return Ok(respond::empty(StatusCode::ACCEPTED)),
        Ok(Reply::Refused(refusal)) => return Err(context.refused(&refusal).await),
        Ok(Reply::Broken(error)) => return Err(rpc(status_of(&error), &error.reply(&id))),
        Ok(Reply::Interim(message)) => Some(message),
        Err(_) => None,
    };
    // A stream that only listens would hold up a stopping edge; its client opens another.
    let stopping = edge.stopping.clone();
    let ended =
        async move { if is_listen { stopping.cancelled().await } else { std::future::pending().await } };
    Ok(events(first, exchange.into_messages(id).take_until(ended)))
}

fn status_of_fault(fault: Fault) -> StatusCode {
    match fault {
        Fault::None => StatusCode::OK,
        Fault::BadRequest => StatusCode::BAD_REQUEST,
        Fault::NoSuchMethod => StatusCode::NOT_FOUND,
        Fault::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn batch(
    context: &RequestContext<'_>,
    head: &Parts,
    batch: Vec<Result<Message, Malformed>>,
) -> Result<Response, Response> {
    context.check().await?;
    let (admitted, fetched) = (context.account.admit(&head.headers, batch.len())?, Budget::default());
    let (mut answers, mut open) = (Vec::new(), Vec::new());
    for message in batch {
        match message {
            Err(malformed) => answers.push(malformed.reply()),
            Ok(message) if message.kind() == Kind::Request => {
                let id = message.id.clone();
                let exchange =
                    context.open(RequestKind::Message(message)).await.within(&fetched, BATCH_BYTES);
                open.push(exchange.into_messages(id).boxed());
            }
            Ok(message) => drop(context.open(RequestKind::Message(message)).await.next().await),
        }
    }
    let (mut messages, deadline) = (stream::select_all(open), Instant::now() + JSON_REPLY_WAIT);
    let size = |answers: &[Message]| answers.iter().map(|answer| answer.body.len()).sum::<usize>();
    while answers.last().is_none_or(Message::is_response) && size(&answers) < BATCH_BYTES {
        match timeout_at(deadline, messages.next()).await {
            Ok(Some(message)) => answers.push(message),
            Ok(None) if answers.is_empty() => return Ok(respond::empty(StatusCode::ACCEPTED)),
            Ok(None) => {
                let copy = answers.clone();
                let array = json::off_thread_if_heavy(size(&answers), move || {
                    json::array(copy.iter().map(Message::to_json))
                });
                return Ok(respond::json(StatusCode::OK, array.await));
            }
            Err(_) => break,
        }
    }
    let messages = messages.inspect(move |_| {
        let _open = &admitted;
    });
    Ok(events(None, stream::iter(answers).chain(messages)))
}

/// For the kinds that go on after they are accepted.
pub async fn listen(
    edge: &Edge,
    context: &RequestContext<'_>,
    kind: RequestKind,
) -> Result<Response, Response> {
    let mut exchange = context.open(kind).await;
    context.accepted(exchange.next().await).await?;
    let notifications = stream::unfold(exchange, async |mut exchange: Exchange| {
        loop {
            match exchange.next().await {
                Reply::Interim(message) => return Some((message, exchange)),
                // The next core has taken the stream over.
                Reply::Accepted => {}
                _ => return None,
            }
        }
    });
    Ok(events(None, notifications.take_until(edge.stopping.clone().cancelled_owned())))
}

/// Something is always sent at once, since proxies hold headers back until a body begins.
pub fn events(first: Option<Message>, rest: impl Stream<Item = Message> + Send + 'static) -> Response {
    let opening = first.is_none().then_some(KEEP_ALIVE_EVENT);
    let messages = Box::pin(stream::iter(first).chain(rest));
    let events =
        stream::unfold(messages, async |mut messages| match timeout(KEEP_ALIVE, messages.next()).await {
            Ok(message) => Some((event(message?).await, messages)),
            Err(_) => Some((KEEP_ALIVE_EVENT, messages)),
        });
    respond::events(stream::iter(opening).chain(events))
}

async fn event(message: Message) -> Bytes {
    // Keeps the reply in the memory account until its copy is counted.
    let fetched = message.body.clone();
    json::off_thread_if_heavy(fetched.len(), move || {
        let mut event = b"event: message\ndata: ".to_vec();
        message.write(&mut event);
        event.extend_from_slice(b"\n\n");
        event.into()
    })
    .await
}
