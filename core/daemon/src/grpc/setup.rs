//! The `Setup` service.

use std::sync::Arc;

use switchboard_proto::v1::{
    setup_server::{Setup, SetupServer},
    *,
};
use tonic::{Request, Response, service::Routes};

use super::{Reply, detached};
use crate::core::Core;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(
        SetupServer::new(Service(core.clone())).max_decoding_message_size(super::MAX_UNARY_BYTES),
    )
}

struct Service(Arc<Core>);

#[tonic::async_trait]
impl Setup for Service {
    async fn add_connectors(&self, request: Request<AddConnectorsRequest>) -> Reply<AddConnectorsResponse> {
        let core = self.0.clone();
        detached(async move { core.add_connectors(request.into_inner()).await }).await
    }

    async fn try_connector(&self, request: Request<ConnectorCandidate>) -> Reply<ConnectorTrial> {
        self.0.try_connector(request.into_inner()).await.map(Response::new)
    }

    async fn check_connector(&self, request: Request<CheckConnectorRequest>) -> Reply<ConnectorTrial> {
        self.0.check_connector(request.into_inner()).await.map(Response::new)
    }

    async fn compare_variables(
        &self,
        request: Request<CompareVariablesRequest>,
    ) -> Reply<CompareVariablesResponse> {
        self.0.compare_variables(request.into_inner()).await.map(Response::new)
    }

    async fn compare_shell(&self, request: Request<CompareShellRequest>) -> Reply<CompareShellResponse> {
        self.0.compare_shell(request.into_inner()).await.map(Response::new)
    }

    async fn remove_connector(&self, request: Request<ConnectorName>) -> Reply<RemoveConnectorResponse> {
        let core = self.0.clone();
        detached(async move { core.remove_connector(request.into_inner().name).await }).await
    }
}
