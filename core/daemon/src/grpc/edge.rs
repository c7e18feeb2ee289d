//! The `Edge` service.

use futures::StreamExt;
use subtle::ConstantTimeEq;
use switchboard_proto::v1::{
    AttachRequest, EdgeSettings, HealthzRequest, HealthzResponse, MetricsResponse, SignHandshakeRequest,
    SignHandshakeResponse, edge_server::Edge,
};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service, Streamed};
pub(super) use crate::edges::shared_variables as settings;

impl Service {
    fn require_monitor(&self, HealthzRequest { local, token }: &HealthzRequest) -> Result<(), Status> {
        let is_ours = |ours: String| ours.as_bytes().ct_eq(token.as_bytes()).into();
        match *local || self.0.setting("SB_HEALTHZ_TOKEN").is_some_and(is_ours) {
            true => Ok(()),
            false => Err(Status::not_found("not found")),
        }
    }
}

#[tonic::async_trait]
impl Edge for Service {
    type AttachStream = Streamed<EdgeSettings>;

    async fn attach(&self, request: Request<AttachRequest>) -> Reply<Self::AttachStream> {
        let attach =
            |edge| self.0.edges.attach(edge).ok_or_else(|| Status::resource_exhausted("too many edges"));
        let attached = request.get_ref().edge.as_ref().map(attach).transpose()?;
        // A mistake in the settings has been reported at their reading.
        let _ = self.0.configure_approvals();
        for url in attached.iter().flat_map(|edge| &edge.urls) {
            // The edge has printed it.
            tracing::debug!(event = "listening", addr = url.rsplit('/').next());
        }
        let updates = WatchStream::new(self.0.edges.settings.subscribe()).map(move |settings| {
            let _attached = &attached;
            Ok(settings)
        });
        Ok(Response::new(Box::pin(updates.take_until(self.0.stopping.clone().cancelled_owned()))))
    }

    async fn healthz(&self, request: Request<HealthzRequest>) -> Reply<HealthzResponse> {
        self.require_monitor(request.get_ref())?;
        Ok(Response::new(HealthzResponse { json: self.0.health().to_string() }))
    }

    async fn metrics(&self, request: Request<HealthzRequest>) -> Reply<MetricsResponse> {
        self.require_monitor(request.get_ref())?;
        Ok(Response::new(MetricsResponse { text: self.0.metrics().await }))
    }

    async fn sign_handshake(&self, request: Request<SignHandshakeRequest>) -> Reply<SignHandshakeResponse> {
        let signature = self.0.edges.signer.sign(request.into_inner()).await?;
        Ok(Response::new(SignHandshakeResponse { signature: signature.into() }))
    }
}
