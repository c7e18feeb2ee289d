//! `/bridge/`: for `sb stdio` and its hooks on another machine, which have a session to keep.

use futures::{StreamExt, stream};
use http::{Method, StatusCode, request::Parts};
use switchboard_proto::{
    json::Object,
    v1::{AwaitWakeRequest, Empty, Message, Via, gateway_client::GatewayClient, open::RequestKind},
};

use crate::{
    Edge,
    body::Body,
    context::RequestContext,
    mcp,
    peer::Peer,
    respond::{self, Response},
};

/// `path` is what follows `/bridge/`.
pub async fn serve(
    edge: &Edge,
    peer: &Peer,
    head: &Parts,
    path: &str,
    body: &mut Body,
) -> Result<Response, Response> {
    let (step, connector) = path.split_once('/').unwrap_or((path, ""));
    let context = RequestContext::new(edge, peer, head, Via::Bridge, connector);
    match step {
        _ if head.method != Method::POST => Err(context.reject(respond::method_not_allowed("POST")).await),
        "message" => mcp::post(edge, &context, head, body).await,
        "check" => context.check().await.map(|()| respond::empty(StatusCode::ACCEPTED)),
        "listen" => mcp::listen(edge, &context, RequestKind::Listen(Empty {})).await,
        "attach" => mcp::listen(edge, &context, RequestKind::Attach(Empty {})).await,
        "wake" => wake(edge, &context, head).await,
        _ => Err(context.reject(respond::not_found()).await),
    }
}

/// The nudge comes as the one event. A stream that ends without it is to be opened again.
async fn wake(edge: &Edge, context: &RequestContext<'_>, head: &Parts) -> Result<Response, Response> {
    context.check().await?;
    let has = |flag: &str| head.uri.query().unwrap_or_default().split('&').any(|given| given == flag);
    let local = context.session().and_then(|(_, local)| local);
    let mut request =
        tonic::Request::new(AwaitWakeRequest { local, can_wake: has("can_wake"), from_now: has("from_now") });
    let authorization =
        format!("Bearer {}", context.credential()).parse().map_err(|_| respond::internal_error())?;
    request.metadata_mut().insert("authorization", authorization);
    let link = edge.link.clone();
    let nudge = async move {
        let nudge =
            GatewayClient::new(link.channel().await.ok()?).await_wake(request).await.ok()?.into_inner();
        Some(Message::result("1", Object::default().with("text", nudge.text).to_bytes()))
    };
    let events = stream::once(nudge).filter_map(std::future::ready);
    Ok(mcp::events(None, events.take_until(edge.stopping.clone().cancelled_owned())))
}
