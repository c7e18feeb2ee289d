//! What a sign-in yields: getting it from the token endpoint, and storing it.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, header::HeaderValue};
use serde::{Deserialize, Serialize};
use switchboard_config::connections::OAuthClient;
use switchboard_gateway::redact::Redactor;
use switchboard_proto::text::clip;
use switchboard_store::{Error, Store};
use url::form_urlencoded::byte_serialize;

use super::requests::{Reply, Requests};
use crate::remote::secrets;

/// The pause before each further try at a token endpoint that failed without refusing.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
/// A token is renewed a tenth of its life early, and at most this early.
const EARLY_MS: i64 = 60_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    /// From registration. A configured one stays in its file, where it can be changed.
    pub secret: Option<String>,
    /// `client_secret_post` instead of `client_secret_basic`.
    pub posts_secret: bool,
}

#[derive(Clone, Serialize, Deserialize)]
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
    /// Why it is dead, once it is.
    pub(super) refusal: Option<String>,
}

pub(super) enum TokenError {
    /// The authorization server said no, and would again.
    Refused(String),
    Failed(String),
}

impl Grant {
    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.access_token)).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    pub(crate) fn hide_from(&self, redactor: &Redactor) {
        redactor.learn("access_token", &self.access_token);
        self.refresh_token.iter().for_each(|token| redactor.learn("refresh_token", token));
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.access_token).chain(&self.refresh_token).chain(&self.client.secret).cloned()
    }

    pub(crate) fn is_renewable(&self) -> bool {
        self.refresh_token.is_some()
    }

    pub(super) fn is_due(&self) -> bool {
        self.is_renewable() && self.renew_at.is_some_and(|at| at <= Timestamp::now().as_millisecond())
    }

    /// This grant, with the tokens that `form` buys.
    pub(super) async fn exchange(
        &self,
        requests: &Requests,
        configured: &OAuthClient,
        form: &[(&str, &str)],
    ) -> Result<Self, TokenError> {
        let form = [form, &[("resource", &self.resource)]].concat();
        let mut pauses = RETRY_PAUSES.iter();
        let (asked_at, reply) = loop {
            let request = self.as_client(requests, configured, &self.token_endpoint, &form);
            let (asked_at, reply) = (Timestamp::now(), Reply::to(request.map_err(TokenError::Failed)?).await);
            match pauses.next() {
                Some(pause) if reply.as_ref().map_or(true, Reply::is_passing_fault) => {
                    tokio::time::sleep(*pause).await
                }
                _ => break (asked_at, reply.map_err(TokenError::Failed)?),
            }
        };
        let Some(access_token) = reply.text("access_token").filter(|_| reply.status.is_success()) else {
            let known: Vec<String> = self.secrets().chain(configured.client_secret.clone()).collect();
            let why = clip(&secrets::without(&known, &reply.complaint()), 200).to_owned();
            // A firewall's 403 page is not the authorization server's word.
            let is_refusal = reply.text("error").is_some() && !reply.is_passing_fault();
            return Err(if is_refusal { TokenError::Refused(why) } else { TokenError::Failed(why) });
        };
        let seconds = reply.json["expires_in"].as_f64().or_else(|| reply.text("expires_in")?.parse().ok());
        let life = seconds.filter(|seconds| *seconds > 0.0).map(|seconds| (seconds * 1000.0) as i64);
        let renewed = Self {
            access_token: access_token.to_owned(),
            refresh_token: reply.text("refresh_token").map(str::to_owned).or(self.refresh_token.clone()),
            renew_at: life
                .map(|life| asked_at.as_millisecond().saturating_add(life - EARLY_MS.min(life / 10))),
            ..self.clone()
        };
        match renewed.authorization() {
            Some(_) => Ok(renewed),
            None => Err(TokenError::Failed("its token has a character that HTTP does not allow".into())),
        }
    }

    /// Asks the authorization server to end it (RFC 7009), and says whether it did.
    pub(super) async fn revoke(&self, requests: &Requests, configured: &OAuthClient) -> bool {
        let form = [("token", self.refresh_token.as_deref().unwrap_or(&self.access_token))];
        let endpoint = self.revocation_endpoint.as_deref();
        match endpoint.map(|endpoint| self.as_client(requests, configured, endpoint, &form)) {
            Some(Ok(request)) => Reply::to(request).await.is_ok_and(|reply| reply.status.is_success()),
            _ => false,
        }
    }

    fn as_client(
        &self,
        requests: &Requests,
        configured: &OAuthClient,
        endpoint: &str,
        form: &[(&str, &str)],
    ) -> Result<RequestBuilder, String> {
        let Client { id, secret, posts_secret } = &self.client;
        let is_configured = configured.client_id.as_ref() == Some(id);
        let secret = if is_configured { &configured.client_secret } else { secret };
        let request = requests.to(Method::POST, &requests.checked("token endpoint", endpoint)?);
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        Ok(match secret {
            None => request.form(&[form, &[("client_id", id)]].concat()),
            Some(secret) if *posts_secret => {
                request.form(&[form, &[("client_id", id), ("client_secret", secret)]].concat())
            }
            // Some servers look for the id in the form whatever the method.
            Some(secret) => request
                .basic_auth(encoded(id), Some(encoded(secret)))
                .form(&[form, &[("client_id", id)]].concat()),
        })
    }
}

pub(super) async fn load_all(store: &Store) -> Result<Vec<(String, Grant)>, Error> {
    let rows = store.read(|db| {
        let mut query = db.prepare("SELECT connector, tokens FROM connector_logins")?;
        let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok::<Vec<(String, String)>, Error>(rows.collect::<Result<_, _>>()?)
    });
    let read = |(connector, json): (String, String)| Some((connector, serde_json::from_str(&json).ok()?));
    Ok(rows.await?.into_iter().filter_map(read).collect())
}

/// `None` removes it.
pub(super) async fn save(store: &Store, connector: &str, grant: Option<&Grant>) -> Result<(), Error> {
    let (connector, json) = (connector.to_owned(), grant.map(|grant| serde_json::json!(grant).to_string()));
    store
        .write(move |db| {
            match json {
                Some(json) => {
                    db.execute("INSERT OR REPLACE INTO connector_logins VALUES (?, ?)", (connector, json))
                }
                None => db.execute("DELETE FROM connector_logins WHERE connector = ?", [connector]),
            }?;
            Ok(())
        })
        .await
}
