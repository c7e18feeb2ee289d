//! The `Gateway` service.

use std::sync::Arc;

use axum::middleware::from_fn_with_state;
use futures::StreamExt;
use switchboard_model::{
    Error,
    identity::Caller,
    sessions::{Location, Peer},
};
use switchboard_proto::{
    ErrorCode,
    frames::Outbox,
    limits::MAX_FRAME_BYTES,
    v1::{
        AwaitWakeRequest, CallToolRequest, CallToolResponse, ClientFrame, CoreFrame, ListToolsRequest,
        ListToolsResponse, Nudge,
        gateway_server::{Gateway, GatewayServer},
    },
};
use switchboard_team::wake;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use super::{MAX_UNARY_BYTES, Reply, Streamed, counted, exchange, is_operator, tools, uid_of};
use crate::core::Core;

#[derive(Clone)]
struct Service {
    core: Arc<Core>,
    from_edge: bool,
}

/// A unary call's key is checked before its message is read. The shared stream has none of its
/// own, so it is routed apart, and takes only small frames.
pub(super) fn routes(core: &Arc<Core>, from_edge: bool) -> Routes {
    let server = GatewayServer::new(Service { core: core.clone(), from_edge });
    let unary = Routes::new(server.clone().max_decoding_message_size(MAX_UNARY_BYTES)).into_axum_router();
    let stream = server.max_decoding_message_size(MAX_FRAME_BYTES);
    let unary = unary.route_layer(from_fn_with_state(core.clone(), counted::admit));
    unary.route_service("/switchboard.v1.Gateway/Exchange", stream).into()
}

impl Service {
    fn peer<T>(&self, request: &Request<T>) -> Peer {
        match uid_of(request) {
            _ if self.from_edge => Peer::Edge,
            Some(uid) if is_operator(&self.core, uid) => Peer::Owner,
            uid => Peer::OtherUser(uid.unwrap_or(u32::MAX)),
        }
    }
}

fn caller<T>(request: &Request<T>) -> Result<Caller, Status> {
    request.extensions().get().cloned().ok_or_else(|| Error::unauthenticated().into())
}

#[tonic::async_trait]
impl Gateway for Service {
    async fn list_tools(&self, request: Request<ListToolsRequest>) -> Reply<ListToolsResponse> {
        let ListToolsRequest { connector, project } = request.get_ref();
        let location = Location { peer: self.peer(&request), local: None, project: project.clone() };
        let caller = Arc::new(tools::locate(&self.core, caller(&request)?, location).await?);
        let listing = tools::list(&self.core, &caller, connector).await?;
        let size = listing.tools.iter().map(|tool| tool.definition_json.len()).sum();
        let server = if connector.is_empty() { "-" } else { connector };
        self.core.gateway.audit.open(&caller, server, "tools/list", None).listed(size);
        // The definitions, the fields that repeat them, and all that once more when it is encoded.
        Ok(counted::reply(listing, self.core.gateway.accounts.of(&caller.agent.name).requests.hold(4 * size)))
    }

    async fn call_tool(&self, request: Request<CallToolRequest>) -> Reply<CallToolResponse> {
        tools::call(&self.core, caller(&request)?, self.peer(&request), request.into_inner()).await
    }

    async fn await_wake(&self, request: Request<AwaitWakeRequest>) -> Reply<Nudge> {
        let AwaitWakeRequest { local, can_wake, from_now } = request.get_ref().clone();
        let location = Location { peer: self.peer(&request), local, project: String::new() };
        let caller = tools::locate(&self.core, caller(&request)?, location).await?;
        if !can_wake {
            return Ok(Response::new(Nudge::default()));
        }
        let waiting =
            self.core.stopping.run_until_cancelled(wake::wait(&self.core.team.context, &caller, from_now));
        let text = waiting.await.ok_or_else(|| ErrorCode::Restarting.status("the core is stopping"))??;
        Ok(Response::new(Nudge { text }))
    }

    type ExchangeStream = Streamed<CoreFrame>;

    async fn exchange(&self, request: Request<Streaming<ClientFrame>>) -> Reply<Self::ExchangeStream> {
        let (outbox, frames) = Outbox::new();
        tokio::spawn(exchange::run(self.core.clone(), self.peer(&request), request.into_inner(), outbox));
        Ok(Response::new(Box::pin(frames.map(Ok))))
    }
}
