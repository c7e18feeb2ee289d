//! The `Arp` service.

use std::sync::Arc;

use switchboard_proto::v1::{
    arp_server::{Arp, ArpServer},
    *,
};
use switchboard_team::agents::Requests;
use tonic::{Request, service::Routes};

use super::{Reply, reply};
use crate::core::Core;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(ArpServer::new(Service(core.team.agents.clone())))
}

struct Service(Arc<Requests>);

#[tonic::async_trait]
impl Arp for Service {
    async fn list_requests(&self, _: Request<Empty>) -> Reply<ArpRequests> {
        reply(self.0.list_requests().await.map(|requests| ArpRequests { requests }))
    }

    async fn list_grants(&self, request: Request<ArpGrantFilter>) -> Reply<ArpGrants> {
        reply(self.0.list_grants(request.into_inner().agent).await.map(|grants| ArpGrants { grants }))
    }

    async fn revoke_grant(&self, request: Request<ArpGrantId>) -> Reply<Empty> {
        reply(self.0.revoke_grant(request.into_inner().grant_id).await.map(|()| Empty {}))
    }

    async fn reset_pair(&self, request: Request<ArpPair>) -> Reply<Empty> {
        reply(self.0.reset_pair(request.into_inner()).await.map(|()| Empty {}))
    }

    async fn list_audit(&self, request: Request<ArpAuditFilter>) -> Reply<ArpAudit> {
        reply(self.0.list_audit(request.into_inner().limit).await.map(|entries| ArpAudit { entries }))
    }

    async fn set_profile(&self, request: Request<ArpProfileChange>) -> Reply<ArpProfile> {
        reply(self.0.set_profile(request.into_inner()).await)
    }
}
