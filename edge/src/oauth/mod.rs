use crate::{
    Edge,
    body::Body,
    peer::Peer,
    respond::{self, Response},
};

/// Everything under `/oauth/` and `/.well-known/`.
pub async fn serve(
    _edge: &Edge,
    _peer: &Peer,
    _head: &http::request::Parts,
    _path: &str,
    _body: &mut Body,
) -> Result<Response, Response> {
    Err(respond::not_found())
}
