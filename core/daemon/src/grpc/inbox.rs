//! The `Inbox` service.

use std::sync::Arc;

use switchboard_model::inbox::Queue;
use switchboard_proto::v1::{
    InboxDecision, InboxFilter, InboxItems,
    inbox_server::{Inbox, InboxServer},
};
use tonic::{Request, service::Routes};

use super::{Reply, detached, reply};
use crate::core::Core;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    let queues: [Arc<dyn Queue>; 2] = [core.authority.clone(), core.team.agents.clone()];
    routes.add_service(InboxServer::new(Service(
        switchboard_gateway::inbox::Inbox::new(&core.gateway, queues).into(),
    )))
}

struct Service(Arc<switchboard_gateway::inbox::Inbox>);

#[tonic::async_trait]
impl Inbox for Service {
    async fn list(&self, request: Request<InboxFilter>) -> Reply<InboxItems> {
        reply(self.0.list(request.get_ref()).await)
    }

    async fn decide(&self, request: Request<InboxDecision>) -> Reply<InboxItems> {
        let inbox = self.0.clone();
        detached(async move { inbox.decide(request.get_ref()).await }).await
    }
}
