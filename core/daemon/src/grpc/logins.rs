//! Signing in: to remote connectors by `Logins`, and to Switchboard by `Oauth` and `OauthAdmin`.

use std::sync::Arc;

use switchboard_config::connections::{Remote, Transport};
use switchboard_connectors::{Server, remote::LoginError};
use switchboard_model::{Error, ErrorCode, connector::Connector};
use switchboard_proto::v1::{logins_server::Logins, oauth_admin_server::OauthAdmin, oauth_server::Oauth, *};

use super::detached;
use crate::{
    core::Core,
    error::{not_found, refused},
};

fn refusal(connector: &str, error: LoginError) -> Error {
    match error {
        LoginError::OtherRedirect => Error::invalid_arguments(error),
        LoginError::Failed(why) => refused(format!("connector {connector}: {why}.")),
    }
}

impl Core {
    fn remote(&self, name: &str) -> Result<(Arc<Server>, Remote), Error> {
        let server = self.loaded.lock().servers.get(name).cloned().ok_or_else(|| {
            not_found(format!(
                "no connector in force is named {name}. See `sb connect list`; a new one needs `sb reload`."
            ))
        })?;
        match server.settings().transport.clone() {
            Transport::Remote(remote) => Ok((server, remote)),
            Transport::Stdio(_) => {
                Err(refused(format!("connector {name} runs a command. Only one with a `url` has a sign-in.")))
            }
        }
    }

    async fn finish_login(
        self: Arc<Self>,
        FinishLoginRequest { connector, redirect, attempt }: FinishLoginRequest,
    ) -> Result<FinishLoginResponse, Error> {
        let (_, remote) = self.remote(&connector)?;
        let login = self.connector_context.logins.of(&connector);
        let scopes =
            login.finish(&remote, &attempt, &redirect).await.map_err(|error| refusal(&connector, error))?;
        let mut report = FinishLoginResponse { connector, scopes, tools: None, error: None };
        // Its session and its tools may be those of another account.
        if let (false, Ok((server, _))) = (self.is_ephemeral(), self.remote(&report.connector)) {
            match server.restart().await {
                Ok(()) => report.tools = Some(server.status().tools),
                Err(_) => report.error = server.status().error,
            }
        }
        Ok(report)
    }

    async fn log_out(self: Arc<Self>, connector: String) -> Result<LogoutResponse, Error> {
        let configured = self.remote(&connector);
        // A connector that has left the file can still be signed out of.
        let logins = &self.connector_context.logins;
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
            (Some(_), Ok((server, _))) if !self.is_ephemeral() => drop(server.restart().await),
            _ => {}
        }
        Ok(LogoutResponse { connector, was_signed_in: revoked.is_some(), revoked: revoked == Some(true) })
    }
}

service!(Logins(core) {
    fn begin_login(request: BeginLoginRequest) -> BeginLoginResponse {
        let BeginLoginRequest { connector, free_port } = request;
        let port = free_port.try_into().map_err(|_| Error::invalid_arguments("free_port is not a port"))?;
        let (_, remote) = core.remote(&connector)?;
        let invitation = core.connector_context.logins.of(&connector).begin(&remote, port).await;
        let invitation = invitation.map_err(|error| refusal(&connector, error))?;
        BeginLoginResponse {
            url: invitation.url,
            attempt: invitation.state,
            redirect_port: invitation.redirect_port.into(),
            expires_in_seconds: invitation.lifetime.as_secs(),
        }
    }
    fn finish_login(request: FinishLoginRequest) -> FinishLoginResponse {
        detached(core.clone().finish_login(request)).await?
    }
    fn logout(request: ConnectorName) -> LogoutResponse {
        detached(core.clone().log_out(request.name)).await?
    }
});

service!(Oauth(core) {
    fn serve(call: OauthCall) -> OauthReply { core.authority.serve(call).await }
});

service!(OauthAdmin(core) {
    fn list_sign_ins(_: Empty) -> OauthSignIns {
        OauthSignIns { sign_ins: core.authority.sign_ins().await.map_err(Error::from)? }
    }
    fn revoke(request: OauthRevocation) -> OauthRevoked {
        let is_agent = core.loaded.lock().agents.entries.contains_key(&request.agent_or_client);
        let revoked = core.authority.revoke(request.agent_or_client, is_agent).await.map_err(|mut error| {
            if error.code == ErrorCode::StorageFailed {
                error.message += ". The app may still be signed in. \
                                  `sb agent revoke` stops its agent without the database.";
            }
            error
        });
        OauthRevoked { tokens_revoked: revoked? }
    }
});
