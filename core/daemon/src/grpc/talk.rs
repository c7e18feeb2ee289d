//! The `Mail` service.

use std::sync::Arc;

use switchboard_proto::v1::{
    AckMailRequest, AckMailResponse, ImportMailRequest, ImportMailResponse, ListMailRequest,
    ListMailResponse, MailMessage, SendMailRequest,
    mail_server::{Mail, MailServer},
};
use switchboard_team::talk::Talk;
use tonic::{Request, service::Routes};

use super::{MAX_UNARY_BYTES, Reply, reply};
use crate::core::Core;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(
        MailServer::new(Service(core.team.talk.clone())).max_decoding_message_size(MAX_UNARY_BYTES),
    )
}

struct Service(Arc<Talk>);

#[tonic::async_trait]
impl Mail for Service {
    async fn send_mail(&self, request: Request<SendMailRequest>) -> Reply<MailMessage> {
        reply(self.0.send_as_operator(request.into_inner()).await)
    }

    async fn list_mail(&self, request: Request<ListMailRequest>) -> Reply<ListMailResponse> {
        reply(self.0.list_for_operator(request.into_inner()).await)
    }

    async fn ack_mail(&self, request: Request<AckMailRequest>) -> Reply<AckMailResponse> {
        let acknowledged = self.0.ack_as_operator(request.into_inner().seqs).await;
        reply(acknowledged.map(|acknowledged| AckMailResponse { acknowledged }))
    }

    async fn import_mail(&self, request: Request<ImportMailRequest>) -> Reply<ImportMailResponse> {
        reply(self.0.import(request.into_inner().messages).await)
    }
}
