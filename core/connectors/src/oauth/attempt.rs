//! One `sb login`: the authorization code flow with PKCE, from the link to the tokens.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, RedirectUrl, Scope, basic::BasicClient};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use switchboard_config::connections::{OAuthClient, Remote};
use switchboard_process::text::clip;
use url::Url;

use super::{
    client::{OAuthHttp, Reply},
    discovery::{self, AuthorizationServer, Discovered, lists},
    grant::{Client, Grant, TokenError},
};
use crate::http::{Challenge, add_scopes, address};

const LIFETIME: Duration = Duration::from_secs(10 * 60);
/// How providers without the scope `offline_access` are asked for a refresh token: Google by the first
/// two, Dropbox by the last. The rest must ignore what they do not know (RFC 6749, 3.1).
const OFFLINE_PARAMETERS: [(&str, &str); 3] =
    [("access_type", "offline"), ("prompt", "consent"), ("token_access_type", "offline")];
const SECRET_IN_FORM: &str = "client_secret_post";
const SECRET_IN_HEADER: &str = "client_secret_basic";

/// The link that the operator opens to sign in.
pub struct SignInLink {
    pub url: String,
    /// Names this attempt.
    pub state: String,
    pub redirect_port: u16,
    pub lifetime: Duration,
}

/// Each text continues "connector <name>: ".
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// The attempt stays open.
    #[error("that is not the address that this sign-in's link leads back to")]
    OtherRedirect,
    #[error("{0}")]
    Failed(String),
}

impl From<String> for LoginError {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

/// An unfinished sign-in. It is stored, so that it survives a restart of the core.
#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    /// The grant, still without its tokens.
    grant: Grant,
    redirect_uri: String,
    pub state: String,
    verifier: String,
    expects_iss: bool,
    expires: Timestamp,
}

/// The query of the address that the browser was sent back to.
pub(super) type Redirect = HashMap<String, String>;

impl Attempt {
    /// `required` holds the scopes that the server has demanded since `previous` was granted.
    pub(super) async fn begin(
        remote: &Remote,
        free_port: u16,
        previous: Option<&Grant>,
        required: Challenge,
    ) -> Result<(Self, SignInLink), String> {
        if address::has_authorization(remote) {
            return Err(
                "it has an Authorization header of its own. Remove that from `headers` to sign in".into()
            );
        }
        let http = OAuthHttp::new(remote).await?;
        let Discovered { resource, scopes: suggested, server } =
            discovery::discover(&http, &remote.oauth, required.clone()).await?;
        let endpoint = http.secure_url("authorization endpoint", &server.authorization_endpoint)?;
        http.secure_url("token endpoint", &server.token_endpoint)?;
        // With `oauth.issuer` set, any server could claim that issuer, so the token endpoint is compared
        // too.
        let origin = |endpoint: &str| Url::parse(endpoint).ok().map(|url| url.origin());
        let has_moved = |previous: &&Grant| {
            previous.issuer != server.issuer
                || remote.oauth.issuer.is_some()
                    && origin(&previous.token_endpoint) != origin(&server.token_endpoint)
        };
        if let Some(previous) = previous.filter(has_moved)
            && remote.oauth.client_id.as_ref() == Some(&previous.client.id)
            && !is_metadata_document(&previous.client.id)
        {
            return Err(format!(
                "its client belongs to {}, and it now names {} at {}. If that is right, use --logout first",
                previous.issuer, server.issuer, server.token_endpoint
            ));
        }

        let mut scopes = remote.oauth.scopes.clone();
        if scopes.is_empty() {
            let granted = previous.filter(|previous| previous.issuer == server.issuer);
            add_scopes(
                &mut scopes,
                suggested.iter().chain(granted.iter().flat_map(|granted| &granted.scopes)),
            );
            add_scopes(&mut scopes, &required.scopes);
        }
        // As the only scope, `offline_access` would replace the server's default scopes.
        if !scopes.is_empty() && lists(&server.scopes_supported, "offline_access") {
            add_scopes(&mut scopes, ["offline_access"]);
        }

        let (redirect_uri, redirect_port) = redirect(&remote.oauth, free_port)?;
        let client = choose_client(&http, &remote.oauth, &server, &redirect_uri, &scopes).await?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (mut url, state) = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(endpoint))
            .set_redirect_uri(RedirectUrl::new(redirect_uri.clone()).map_err(|error| error.to_string())?)
            .authorize_url(|| CsrfToken::new_random_len(24))
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        let (state, verifier) = (state.into_secret(), verifier.into_secret());
        if !scopes.iter().any(|scope| scope == "offline_access") {
            url.query_pairs_mut().extend_pairs(OFFLINE_PARAMETERS);
        }
        let grant = Grant {
            address: address::identity(&http.server),
            issuer: server.issuer,
            token_endpoint: server.token_endpoint,
            revocation_endpoint: server.revocation_endpoint,
            resource,
            client,
            scopes,
            ..Grant::default()
        };
        let expects_iss = server.authorization_response_iss_parameter_supported == Some(true);
        url.query_pairs_mut().extend_pairs(grant.resource_parameter(&remote.oauth));
        let expires = Timestamp::now() + LIFETIME;
        let link = SignInLink { url: url.into(), state: state.clone(), redirect_port, lifetime: LIFETIME };
        Ok((Self { grant, redirect_uri, state, verifier, expects_iss, expires }, link))
    }

    pub(super) fn is_answered_by(&self, query: &Redirect) -> bool {
        query.get("state") == Some(&self.state) && (query.contains_key("code") || query.contains_key("error"))
    }

    pub(super) async fn finish(self, remote: &Remote, query: Redirect) -> Result<Grant, String> {
        if Timestamp::now() > self.expires {
            return Err("the sign-in's link has expired. Run `sb login` again".into());
        } else if address::identity_of(remote) != self.grant.address {
            return Err("its `url` has changed since the link was made. Run `sb login` again".into());
        }
        // RFC 8707 has its own error code for a refused `resource`. Older providers use the general one.
        let advice = |code: &str| match code {
            "invalid_target" | "invalid_resource" | "invalid_request"
                if remote.oauth.resource != Some(false) =>
            {
                ". If it is the `resource` parameter that it refuses, set `oauth.resource: false`"
            }
            _ => "",
        };
        // RFC 9207: neither a code nor an error counts if it may be another server's.
        if query.get("iss").map_or(self.expects_iss, |iss| *iss != self.grant.issuer) {
            return Err(format!("the redirect does not name {} as its issuer", self.grant.issuer));
        }
        let Some(code) = query.get("code").filter(|_| !query.contains_key("error")) else {
            let words = ["error", "error_description"].iter().filter_map(|key| query.get(*key));
            let words: Vec<&str> = words.map(|text| clip(text, 200)).collect();
            let advice = query.get("error").map_or("", |code| advice(code));
            return Err(format!("the sign-in was refused ({}){advice}", words.join(": ")));
        };
        let form: [(&str, &str); 4] = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &self.verifier),
            ("redirect_uri", &self.redirect_uri),
        ];
        let http = OAuthHttp::new(remote).await?;
        self.grant.exchange(&http, &remote.oauth, &form).await.map_err(|error| match error {
            TokenError::Refused { code, why } => {
                format!("its authorization server gave no token ({why}){}", advice(&code))
            }
            TokenError::Failed(why) => format!("its token endpoint failed ({why})"),
        })
    }
}

/// The address that the browser is sent back to, and the port on which `sb login` waits for it.
fn redirect(client: &OAuthClient, free_port: u16) -> Result<(String, u16), String> {
    let Some(registered) = &client.redirect_uri else {
        let port = client.redirect_port.filter(|port| *port != 0).unwrap_or(free_port);
        return Ok((format!("http://127.0.0.1:{port}/callback"), port));
    };
    let is_loopback =
        |url: &Url| url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1"));
    let port = Url::parse(registered).ok().filter(is_loopback).and_then(|url| url.port_or_known_default());
    let port =
        port.ok_or("`oauth.redirect_uri` should be on this machine, such as http://localhost:8080/callback")?;
    Ok((registered.clone(), port))
}

fn is_metadata_document(client_id: &str) -> bool {
    client_id.starts_with("https://")
}

/// The configured client if this server supports it, and otherwise a newly registered one.
async fn choose_client(
    http: &OAuthHttp,
    configured: &OAuthClient,
    server: &AuthorizationServer,
    redirect_uri: &str,
    scopes: &[String],
) -> Result<Client, String> {
    let methods = &server.token_endpoint_auth_methods_supported;
    let posts_secret = lists(methods, SECRET_IN_FORM) && !lists(methods, SECRET_IN_HEADER);
    let is_usable = |id: &&String| {
        !is_metadata_document(id)
            || server.client_id_metadata_document_supported == Some(true)
            || server.registration_endpoint.is_none()
            || configured.client_secret.is_some()
    };
    if let Some(id) = configured.client_id.as_ref().filter(is_usable) {
        return Ok(Client { id: id.clone(), secret: None, posts_secret });
    }
    let advice = format!(
        "Register a client there with a redirect such as {redirect_uri}, and set `oauth.client_id` and `oauth.redirect_port`"
    );
    let endpoint = server.registration_endpoint.as_ref();
    let endpoint =
        endpoint.ok_or_else(|| format!("its authorization server takes no new clients. {advice}"))?;
    let method = ["none", SECRET_IN_HEADER, SECRET_IN_FORM].into_iter().find(|method| lists(methods, method));
    let mut metadata = json!({
        "client_name": "Switchboard",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method.unwrap_or("none"),
    });
    if !scopes.is_empty() {
        metadata["scope"] = scopes.join(" ").into();
    }
    let request = http.to(Method::POST, &http.secure_url("registration endpoint", endpoint)?);
    let reply =
        Reply::to(request.json(&metadata)).await.map_err(|why| format!("registering failed: {why}"))?;
    let Some(id) = reply.text("client_id").filter(|_| reply.status.is_success()) else {
        return Err(format!("registering was refused ({}). {advice}", clip(&reply.error_text(), 200)));
    };
    let method = reply.text("token_endpoint_auth_method").or(method);
    Ok(Client {
        id: id.to_owned(),
        secret: reply.text("client_secret").filter(|_| method != Some("none")).map(str::to_owned),
        posts_secret: method == Some(SECRET_IN_FORM),
    })
}
