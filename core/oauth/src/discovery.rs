//! The two documents from which a client learns how to sign in (RFC 9728 and RFC 8414).

use serde_json::json;
use switchboard_process::public_path;
use switchboard_proto::v1::oauth_reply::Reply;

use crate::{Authority, call::HttpRequest, clients::AUTH_METHODS, error::OauthError, tokens};

impl Authority {
    pub(crate) fn resource_metadata(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        self.require_open()?;
        if call.address.is_some() && self.setting("SB_PUBLIC_URL").is_none() {
            let error =
                "An app on another machine wants to sign in, and cannot until the core has SB_PUBLIC_URL.";
            self.warned_of_no_url.call_once(|| tracing::info!(event = "config_warning", error));
        }
        // RFC 9728 puts the whole path after the well-known one, that of the public URL included.
        let asked = call.told.resource_path.as_str();
        let path = Some(public_path::strip(&call.issuer, asked).unwrap_or(asked))
            .filter(|path| !path.is_empty())
            .unwrap_or("/mcp");
        let metadata = json!({
            "resource": format!("{}{path}", call.issuer),
            "authorization_servers": [call.issuer],
            "bearer_methods_supported": ["header"],
            "resource_name": self.display_name(),
        });
        Ok(Reply::Json(metadata.to_string()))
    }

    pub(crate) fn server_metadata(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        self.require_open()?;
        let endpoint = |name| format!("{}/oauth/{name}", call.issuer);
        let metadata = json!({
            "issuer": call.issuer,
            "authorization_endpoint": endpoint("authorize"),
            "token_endpoint": endpoint("token"),
            "registration_endpoint": endpoint("register"),
            "revocation_endpoint": endpoint("revoke"),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": tokens::GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
            "scopes_supported": [tokens::DEFAULT_SCOPE],
            "client_id_metadata_document_supported": true,
            "authorization_response_iss_parameter_supported": true,
        });
        Ok(Reply::Json(metadata.to_string()))
    }
}
