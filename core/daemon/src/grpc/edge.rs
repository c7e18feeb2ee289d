//! The `Edge` service.

use std::sync::Arc;

use futures::StreamExt;
use serde_json::json;
use subtle::ConstantTimeEq;
use switchboard_config::env::Env;
use switchboard_proto::{
    text::clip,
    v1::{AttachRequest, EdgeSettings, HealthzRequest, HealthzResponse, edge_server::Edge},
};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use super::Streamed;
use crate::core::Core;

/// The only variables that leave the core. None is a secret.
const SHARED_VARIABLES: [&str; 5] =
    ["SB_LISTEN", "SB_PUBLIC_URL", "SB_URL", "SB_ALLOWED_HOSTS", "SB_ALLOWED_ORIGINS"];
const MAX_ADDRESSES: usize = 32;

pub(super) struct Service(pub Arc<Core>);

pub(super) fn settings(env: &Env) -> EdgeSettings {
    let variable = |name: &&str| Some(((*name).to_owned(), env.get(name)?.to_owned()));
    EdgeSettings { variables: SHARED_VARIABLES.iter().filter_map(variable).collect() }
}

#[tonic::async_trait]
impl Edge for Service {
    type AttachStream = Streamed<EdgeSettings>;

    async fn attach(&self, request: Request<AttachRequest>) -> Result<Response<Self::AttachStream>, Status> {
        let addresses = request
            .get_ref()
            .addresses
            .iter()
            .take(MAX_ADDRESSES)
            .map(|address| clip(address, 100).to_owned());
        let addresses: Arc<Vec<String>> = Arc::new(addresses.collect());
        for address in addresses.iter() {
            self.0.services().events.record("listening", json!({ "addr": address }));
        }
        let mut edges = self.0.edges.lock();
        edges.retain(|edge| edge.strong_count() > 0);
        edges.push(Arc::downgrade(&addresses));
        let updates = WatchStream::new(self.0.env.subscribe()).map(move |env| {
            let _attached = &addresses;
            Ok(settings(&env))
        });
        Ok(Response::new(Box::pin(updates.take_until(self.0.stopping.clone().cancelled_owned()))))
    }

    async fn healthz(&self, request: Request<HealthzRequest>) -> Result<Response<HealthzResponse>, Status> {
        let HealthzRequest { local, token } = request.into_inner();
        let has_token = self
            .0
            .setting("SB_HEALTHZ_TOKEN")
            .is_some_and(|ours| ours.as_bytes().ct_eq(token.as_bytes()).into());
        match local || has_token {
            true => Ok(Response::new(HealthzResponse { json: self.0.health().to_string() })),
            false => Err(Status::not_found("not found")),
        }
    }
}
