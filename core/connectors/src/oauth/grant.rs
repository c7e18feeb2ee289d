//! The tokens of a sign-in: requesting, refreshing and revoking them.
//!
//! These requests do not use the `oauth2` crate: it cannot read an error sent with status 200 or an
//! `expires_in` sent as text, hides the status that decides a retry, and revokes only over https.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, header::HeaderValue};
use serde::{Deserialize, Serialize};
use switchboard_config::connections::{OAuthClient, Remote};
use switchboard_process::text::clip;
use switchboard_secrets::{Redactor, Secret};
use url::form_urlencoded::byte_serialize;

use super::client::{OAuthHttp, Reply};
use crate::http::address;

/// The pause before each further try at a token endpoint that failed without refusing.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
/// A token is renewed a tenth of its life early, and at most this early.
const EARLY_MS: i64 = 60_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    /// From dynamic registration. A configured secret is read from the configuration and never stored.
    pub secret: Option<String>,
    /// `client_secret_post` instead of `client_secret_basic`.
    pub posts_secret: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// The only server that the tokens may be sent to.
    pub(super) address: String,
    pub(super) resource: String,
    pub(super) issuer: String,
    pub(super) token_endpoint: String,
    pub(super) revocation_endpoint: Option<String>,
    pub(super) client: Client,
    pub(super) scopes: Vec<String>,
    pub(super) access_token: String,
    pub(super) refresh_token: Option<String>,
    /// In Unix milliseconds.
    pub(super) renew_at: Option<i64>,
    /// Why it can no longer be used, once the authorization server has refused it.
    pub(super) refusal: Option<String>,
    /// Earlier grants that are still live, to be revoked with this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) replaced: Vec<Grant>,
}

pub(super) enum TokenError {
    /// The authorization server said no, and would again.
    Refused { code: String, why: String },
    /// It may work if it is tried again.
    Failed(String),
}

impl Grant {
    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.access_token)).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    pub(super) fn secrets(&self) -> Vec<Secret> {
        let named = [
            ("access_token", Some(&self.access_token)),
            ("refresh_token", self.refresh_token.as_ref()),
            ("client_secret", self.client.secret.as_ref()),
        ];
        named.into_iter().filter_map(|(name, value)| Some(Secret::new(name, value?))).collect()
    }

    pub(crate) fn is_renewable(&self) -> bool {
        self.refresh_token.is_some()
    }

    pub(super) fn is_due(&self) -> bool {
        self.is_renewable() && self.renew_at.is_some_and(|at| at <= Timestamp::now().as_millisecond())
    }

    /// RFC 8707.
    pub(super) fn resource_parameter(&self, configured: &OAuthClient) -> Option<(&str, &str)> {
        (configured.resource != Some(false)).then_some(("resource", &self.resource))
    }

    fn revocable_token(&self) -> &str {
        self.refresh_token.as_deref().unwrap_or(&self.access_token)
    }

    /// Some providers, Google among them, answer a revocation by ending all that the user has granted
    /// to that client. Registering again may give the same client.
    pub(super) fn may_be_revoked_with(&self, earlier: &Self) -> bool {
        let shares_client = self.issuer == earlier.issuer && self.client.id == earlier.client.id;
        shares_client || self.revocable_token() == earlier.revocable_token()
    }

    /// This grant and those that it replaced, oldest first.
    pub(super) fn with_replaced(mut self) -> Vec<Self> {
        let mut all = std::mem::take(&mut self.replaced);
        all.push(self);
        all
    }

    /// Posts `form` to the token endpoint, and returns this grant with the new tokens.
    pub(super) async fn exchange(
        &self,
        http: &OAuthHttp,
        configured: &OAuthClient,
        form: &[(&str, &str)],
    ) -> Result<Self, TokenError> {
        let form: Vec<_> = form.iter().copied().chain(self.resource_parameter(configured)).collect();
        let mut pauses = RETRY_PAUSES.iter();
        let (sent_at, reply) = loop {
            let request = self.authenticated_post(http, configured, &self.token_endpoint, &form);
            let (sent_at, reply) = (Timestamp::now(), Reply::to(request.map_err(TokenError::Failed)?).await);
            match pauses.next() {
                Some(pause) if reply.as_ref().map_or(true, Reply::is_transient_error) => {
                    tokio::time::sleep(*pause).await
                }
                _ => break (sent_at, reply.map_err(TokenError::Failed)?),
            }
        };
        let Some(access_token) = reply.text("access_token").filter(|_| reply.status.is_success()) else {
            let mut known = self.secrets();
            known.extend(configured.client_secret.iter().map(|it| Secret::new("client_secret", it)));
            let why = clip(&Redactor::new(&known).text(reply.error_text()), 200).to_owned();
            // Only an OAuth error is a refusal. A firewall's 403 page is not.
            return Err(match reply.text("error").filter(|_| !reply.is_transient_error()) {
                Some(code) => TokenError::Refused { code: code.to_owned(), why },
                None => TokenError::Failed(why),
            });
        };
        let seconds = reply.json["expires_in"].as_f64().or_else(|| reply.text("expires_in")?.parse().ok());
        let life = seconds.filter(|seconds| *seconds > 0.0).map(|seconds| (seconds * 1000.0) as i64);
        let renewed = Self {
            access_token: access_token.to_owned(),
            refresh_token: reply.text("refresh_token").map(str::to_owned).or(self.refresh_token.clone()),
            renew_at: life
                .map(|life| sent_at.as_millisecond().saturating_add(life - EARLY_MS.min(life / 10))),
            ..self.clone()
        };
        match renewed.authorization() {
            Some(_) => Ok(renewed),
            None => Err(TokenError::Failed("its token has a character that HTTP does not allow".into())),
        }
    }

    /// Asks the authorization server to end it (RFC 7009), and says whether it did.
    /// `remote` is the connector as it is configured now, which may be another server or none.
    pub(super) async fn revoke(&self, remote: Option<&Remote>) -> bool {
        let remote = remote.filter(|remote| address::identity_of(remote) == self.address).cloned();
        let remote = remote.unwrap_or_else(|| Remote { url: self.address.clone(), ..Remote::default() });
        let Ok(http) = OAuthHttp::new(&remote).await else { return false };
        let (form, endpoint) = ([("token", self.revocable_token())], self.revocation_endpoint.as_deref());
        match endpoint.map(|endpoint| self.authenticated_post(&http, &remote.oauth, endpoint, &form)) {
            Some(Ok(request)) => Reply::to(request).await.is_ok_and(|reply| reply.status.is_success()),
            _ => false,
        }
    }

    fn authenticated_post(
        &self,
        http: &OAuthHttp,
        configured: &OAuthClient,
        endpoint: &str,
        form: &[(&str, &str)],
    ) -> Result<RequestBuilder, String> {
        let Client { id, secret, posts_secret } = &self.client;
        let is_configured = configured.client_id.as_ref() == Some(id);
        let secret = if is_configured { &configured.client_secret } else { secret };
        let mut request = http.to(Method::POST, &http.secure_url("token endpoint", endpoint)?);
        // Some servers look for the id in the form whatever the method.
        let mut form = [form, &[("client_id", id)]].concat();
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        match secret {
            Some(secret) if *posts_secret => form.push(("client_secret", secret)),
            Some(secret) => request = request.basic_auth(encoded(id), Some(encoded(secret))),
            None => {}
        }
        Ok(request.form(&form))
    }
}
