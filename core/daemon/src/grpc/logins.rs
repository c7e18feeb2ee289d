//! The `Logins` service.

use std::sync::Arc;

use switchboard_config::connections::{Remote, Transport};
use switchboard_connectors::{Server, remote::LoginError};
use switchboard_model::connector::Connector;
use switchboard_proto::v1::{
    logins_server::{Logins, LoginsServer},
    *,
};
use tonic::{Request, Response, Status, service::Routes};

use super::{Reply, detached};
use crate::core::Core;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(LoginsServer::new(Service(core.clone())))
}

#[derive(Clone)]
struct Service(Arc<Core>);

fn refusal(connector: &str, error: LoginError) -> Status {
    match error {
        LoginError::OtherRedirect => Status::invalid_argument(error.to_string()),
        LoginError::Failed(why) => Status::failed_precondition(format!("connector {connector}: {why}.")),
    }
}

impl Service {
    fn remote(&self, name: &str) -> Result<(Arc<Server>, Remote), Status> {
        let server = self.0.loaded.lock().servers.get(name).cloned().ok_or_else(|| {
            Status::not_found(format!(
                "no connector in force is named {name}. See `sb connect list`; a new one needs `sb reload`."
            ))
        })?;
        match server.settings().transport.clone() {
            Transport::Remote(remote) => Ok((server, remote)),
            Transport::Stdio(_) => Err(Status::failed_precondition(format!(
                "connector {name} runs a command. Only one with a `url` has a sign-in."
            ))),
        }
    }

    async fn finish(
        self,
        FinishLoginRequest { connector, redirect, attempt }: FinishLoginRequest,
    ) -> Result<FinishLoginResponse, Status> {
        let (_, remote) = self.remote(&connector)?;
        let login = self.0.connector_context.logins.of(&connector);
        let scopes =
            login.finish(&remote, &attempt, &redirect).await.map_err(|error| refusal(&connector, error))?;
        let mut report = FinishLoginResponse { connector, scopes, tools: None, error: None };
        // Its session and its tools may be those of another account.
        if let (false, Ok((server, _))) = (self.0.is_ephemeral(), self.remote(&report.connector)) {
            match server.restart().await {
                Ok(()) => report.tools = Some(server.status().tools),
                Err(_) => report.error = server.status().error,
            }
        }
        Ok(report)
    }

    async fn log_out(self, connector: String) -> Result<LogoutResponse, Status> {
        let configured = self.remote(&connector);
        // A connector that has left the file can still be signed out of.
        let logins = &self.0.connector_context.logins;
        let revoked =
            match configured.is_ok().then(|| logins.of(&connector)).or_else(|| logins.find(&connector)) {
                Some(login) => {
                    let remote = configured.as_ref().ok().map(|(_, remote)| remote);
                    login.log_out(remote).await.map_err(|error| refusal(&connector, error))?
                }
                None => None,
            };
        match (revoked, configured) {
            (None, Err(unknown)) => return Err(unknown),
            // It will most likely fail to connect, as it should.
            (Some(_), Ok((server, _))) if !self.0.is_ephemeral() => drop(server.restart().await),
            _ => {}
        }
        Ok(LogoutResponse { connector, was_signed_in: revoked.is_some(), revoked: revoked == Some(true) })
    }
}

#[tonic::async_trait]
impl Logins for Service {
    async fn begin_login(&self, request: Request<BeginLoginRequest>) -> Reply<BeginLoginResponse> {
        let BeginLoginRequest { connector, free_port } = request.into_inner();
        let port =
            u16::try_from(free_port).map_err(|_| Status::invalid_argument("free_port is not a port"))?;
        let (_, remote) = self.remote(&connector)?;
        let invitation = self.0.connector_context.logins.of(&connector).begin(&remote, port).await;
        let invitation = invitation.map_err(|error| refusal(&connector, error))?;
        Ok(Response::new(BeginLoginResponse {
            url: invitation.url,
            attempt: invitation.state,
            redirect_port: invitation.redirect_port.into(),
            expires_in_seconds: invitation.lifetime.as_secs(),
        }))
    }

    async fn finish_login(&self, request: Request<FinishLoginRequest>) -> Reply<FinishLoginResponse> {
        detached(self.clone().finish(request.into_inner())).await
    }

    async fn logout(&self, request: Request<ConnectorName>) -> Reply<LogoutResponse> {
        detached(self.clone().log_out(request.into_inner().name)).await
    }
}
