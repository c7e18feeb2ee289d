//! One exchange from start to end: who is asking, from where, and by which protocol.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use switchboard_gateway::pipeline;
use switchboard_model::{
    Error,
    identity::{Caller, Credential, Origin, TraceHeaders, Via},
    mcp::{Client, MAX_WINDOW_BYTES},
    sessions::{Location, Peer},
};
use switchboard_process::text::clip;
use switchboard_proto::{
    jsonrpc::code,
    v1::{self, Fault, HttpFacts, Message, message::Kind, open::RequestKind},
};

use crate::{McpServer, Replies, error::RpcError, listen, rest, serve};

/// A caller that has been let in, before its message is read.
pub struct Authenticated {
    caller: Caller,
    /// Present for MCP over HTTP, whose headers must agree with the body.
    http: Option<HttpFacts>,
    location: Location,
}

impl Authenticated {
    pub fn agent(&self) -> &str {
        &self.caller.agent.name
    }
}

impl McpServer {
    /// Checks the credential and the endpoint. Only the edge is believed about HTTP.
    pub fn admit(&self, claims: v1::Caller, peer: Peer) -> Result<Authenticated, Error> {
        let from_edge = peer == Peer::Edge;
        let has_mirrors = from_edge && claims.via() == v1::Via::Mcp;
        let via = match claims.via() {
            v1::Via::Mcp | v1::Via::Bridge if from_edge => Via::Mcp,
            v1::Via::Rest if from_edge => Via::Rest,
            v1::Via::Stdio => Via::Stdio,
            _ => Via::Grpc,
        };
        let mut http = claims.http.filter(|_| from_edge).unwrap_or_default();
        let given = |text: String| (!text.is_empty()).then_some(text);
        let origin = Origin {
            via,
            endpoint: given(claims.connector),
            address: given(std::mem::take(&mut http.address)),
        };
        let request = if http.request.is_empty() { "Exchange" } else { &http.request };
        let mut caller =
            pipeline::authenticate(&self.gateway, Credential::bearer(&claims.credential), origin, request)?;
        match via {
            Via::Rest => rest::check_endpoint(&self.gateway, &caller)?,
            _ => serve::check_endpoint(&self.gateway, &caller, request)?,
        }
        let (window, client) = Client::from_session(&claims.session).unwrap_or_default();
        caller.window =
            clip(if claims.window.is_empty() { window } else { &claims.window }, MAX_WINDOW_BYTES).to_owned();
        caller.client = client;
        caller.trace = TraceHeaders::new(&http.traceparent, &http.tracestate);
        let location = Location {
            peer,
            local: claims.local.filter(|_| !from_edge || via == Via::Mcp),
            project: claims.project,
        };
        Ok(Authenticated { caller, http: has_mirrors.then_some(http), location })
    }

    /// Answers one exchange. Dropping the future cancels it.
    pub async fn serve(
        self: Arc<Self>,
        authenticated: Authenticated,
        request_kind: RequestKind,
        replies: Replies,
    ) {
        let Authenticated { mut caller, http, location } = authenticated;
        let is_rest = caller.origin.via == Via::Rest;
        let located = self.gateway.services.sessions.locate(&mut caller, location).await.map_err(Error::from);
        if let Err(error) = located
            .and_then(|()| if is_rest { Ok(()) } else { serve::check_workspace(&self.gateway, &caller) })
        {
            return replies.refuse(error).await;
        }
        let message = match request_kind {
            RequestKind::Message(message) if message.kind() == Kind::Request => message,
            RequestKind::Message(message) => {
                Box::pin(serve::receive(&self, &caller, message)).await;
                return replies.accept().await;
            }
            RequestKind::Check(_) => return replies.accept().await,
            RequestKind::Listen(_) => {
                return Box::pin(listen::to_stateful_client(&self, caller, &replies)).await;
            }
            RequestKind::Attach(_) => return Box::pin(listen::attach(&self.gateway, caller, &replies)).await,
        };
        let mut session = String::new();
        let answer = async {
            match is_rest {
                // Boxed, so that an MCP call does not carry its state.
                true => Box::pin(rest::answer(&self, caller, &message, &replies)).await,
                false => serve::answer(&self, caller, http, &message, &replies, &mut session).await,
            }
        };
        let answer = AssertUnwindSafe(answer).catch_unwind().await;
        let (reply, fault) =
            match answer.unwrap_or_else(|_| Err(RpcError::own(code::SERVER_ERROR, &Error::panicked()))) {
                Ok(result) => (Message::result(&message.id, result), Fault::None),
                Err(RpcError::Error(error, fault)) => (Message::raw_error(&message.id, error), fault),
                Err(RpcError::Call(error)) => return replies.refuse(error).await,
            };
        replies.send(reply, session, fault).await;
    }
}
