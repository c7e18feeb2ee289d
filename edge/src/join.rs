//! `/join`: where `sb join` asks for its clients to be let in, and asks again for the answer.

use http::{Method, StatusCode, request::Parts};
use switchboard_proto::{
    json,
    v1::{JoinRequest, join_client::JoinClient},
};
use tonic::Code;

use crate::{
    Edge,
    body::Body,
    page,
    peer::Peer,
    respond::{self, Response},
};

pub async fn serve(edge: &Edge, peer: &Peer, head: &Parts, body: &mut Body) -> Result<Response, Response> {
    if head.method != Method::POST {
        return Err(respond::method_not_allowed("POST"));
    }
    let request: JoinRequest = serde_json::from_slice(&body.read_public().await?)
        .map_err(|_| respond::error(StatusCode::BAD_REQUEST, "this is no request of `sb join`"))?;
    let unavailable = || respond::error(StatusCode::SERVICE_UNAVAILABLE, "its core is not answering");
    let mut core = JoinClient::new(edge.link.channel().await.map_err(|_| unavailable())?);
    match core.ask(JoinRequest { address: peer.remote_address(), ..request }).await {
        Ok(status) => Ok(page::private(respond::json(StatusCode::OK, json::encode(status.get_ref())))),
        Err(refusal) => Err(match refusal.code() {
            Code::InvalidArgument => respond::error(StatusCode::BAD_REQUEST, refusal.message()),
            Code::PermissionDenied => respond::error(StatusCode::FORBIDDEN, refusal.message()),
            Code::ResourceExhausted => respond::error(StatusCode::TOO_MANY_REQUESTS, refusal.message()),
            _ => unavailable(),
        }),
    }
}
