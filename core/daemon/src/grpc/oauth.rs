//! The `Oauth` and `OauthAdmin` services.

use std::sync::Arc;

use switchboard_model::{Error, ErrorCode};
use switchboard_proto::{
    limits::MAX_FRAME_BYTES,
    v1::{
        Empty, OauthCall, OauthReply, OauthRevocation, OauthRevoked, OauthSignIns,
        oauth_admin_server::{OauthAdmin, OauthAdminServer},
        oauth_server::{Oauth, OauthServer},
    },
};
use tonic::{Request, Response, Status, service::Routes};

use crate::core::Core;

struct Service(Arc<Core>);

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(OauthAdminServer::new(Service(core.clone())))
}

pub(super) fn for_edge(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(OauthServer::new(Service(core.clone())).max_decoding_message_size(MAX_FRAME_BYTES))
}

#[tonic::async_trait]
impl Oauth for Service {
    async fn serve(&self, call: Request<OauthCall>) -> Result<Response<OauthReply>, Status> {
        Ok(Response::new(self.0.authority.serve(call.into_inner()).await))
    }
}

#[tonic::async_trait]
impl OauthAdmin for Service {
    async fn list_sign_ins(&self, _: Request<Empty>) -> Result<Response<OauthSignIns>, Status> {
        Ok(Response::new(OauthSignIns { sign_ins: self.0.authority.sign_ins().await.map_err(Error::from)? }))
    }

    async fn revoke(&self, request: Request<OauthRevocation>) -> Result<Response<OauthRevoked>, Status> {
        let name = request.into_inner().agent_or_client;
        let is_agent = self.0.loaded.lock().agents.entries.contains_key(&name);
        let tokens_revoked = self.0.authority.revoke(name, is_agent).await.map_err(|mut error| {
if error.code == ErrorCode::StorageFailed { error.message += ". The app may still be signed in. `sb agent revoke` stops its agent without the database."; }
error })?;
        Ok(Response::new(OauthRevoked { tokens_revoked }))
    }
}
