//! The token and revocation endpoints. What is presented is first looked up by a reader, so that
//! guesses never queue for the writer.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::json;
use switchboard_model::Services;
use switchboard_proto::v1::oauth_reply::Reply;

use crate::{
    Authority,
    call::HttpRequest,
    digest,
    error::OauthError,
    now, requests,
    requests::Key,
    resource::Resource,
    sign_ins,
    sign_ins::{SignIn, StoredToken, Tokens},
};

pub(crate) const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
/// Scopes change nothing here: an agent's grants decide.
pub(crate) const DEFAULT_SCOPE: &str = "switchboard";
/// How long a replaced refresh token still works, for a lost reply or two windows refreshing at
/// once. Longer than the 10 s after which hosted clients give up and retry.
const RETRY_SECONDS: i64 = 30;

const DEAD_CODE: &str = "The code is unknown, used or expired.";
const DEAD_TOKEN: &str = "The refresh token is unknown, revoked or expired.";

/// A refusal that is not a [`OauthError`] keeps what the transaction did.
enum Outcome {
    Issued(SignIn, Tokens),
    Burnt(&'static str),
    Replayed { event: &'static str, agent: String },
}

#[derive(Debug, PartialEq)]
enum ClientState {
    Current,
    Retry,
    Replay,
    Dead,
}

fn standing(sign_in: &SignIn, held: StoredToken, now: i64) -> ClientState {
    match held {
        StoredToken::Access => ClientState::Dead,
        StoredToken::Refresh { expires_at, .. } if expires_at <= now => ClientState::Dead,
        StoredToken::Refresh { generation, .. } if generation == sign_in.generation => ClientState::Current,
        StoredToken::Refresh { generation, .. }
            if generation + 1 == sign_in.generation && now - sign_in.refreshed_at <= RETRY_SECONDS =>
        {
            ClientState::Retry
        }
        StoredToken::Refresh { .. } | StoredToken::Forgotten => ClientState::Replay,
    }
}

/// A closed agent has no sign-ins, so this one's entry has a mistake. `invalid_grant` would make
/// the client throw away a token that will work again.
fn require_open(services: &Services, agent: &str) -> Result<(), OauthError> {
    let is_open = services.policy().registry.open_to_sign_in(agent).is_some();
    if is_open { Ok(()) } else { Err(OauthError::Unavailable("The agent cannot be used at the moment.")) }
}

impl Authority {
    pub(crate) async fn token(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        let client_id = self.authenticated_client(call).await?.id;
        let grant_type = call.optional("grant_type")?;
        let outcome = match grant_type {
            Some("authorization_code") => self.exchange_code(call, &client_id).await?,
            Some("refresh_token") => self.refresh(call, &client_id).await?,
            _ => {
                let known = "grant_type must be authorization_code or refresh_token.";
                return Err(OauthError::Invalid("unsupported_grant_type", known.into()));
            }
        };
        match outcome {
            Outcome::Issued(sign_in, tokens) => {
                tracing::info!(
                    event = "oauth_token_issued",
                    agent = sign_in.agent,
                    client_id,
                    grant = grant_type
                );
                let reply = json!({
                    "access_token": tokens.access,
                    "token_type": "Bearer",
                    "expires_in": sign_ins::ACCESS_SECONDS,
                    "refresh_token": tokens.refresh,
                    "scope": sign_in.scope.as_deref().unwrap_or(DEFAULT_SCOPE),
                });
                Ok(Reply::Json(reply.to_string()))
            }
            Outcome::Burnt(why) => Err(OauthError::grant(why)),
            Outcome::Replayed { event, agent } => {
                tracing::info!(event = event, agent, client_id, ip.json = %json!(call.address));
                let text = format!(
                    "A sign-in of {client_id} as {agent} was ended: a code or refresh token was used twice, so it may \
                     have been stolen. The app must sign in again."
                );
                self.notices.send_about("access", text, None);
                Err(OauthError::grant("This was already used, so the sign-in has been ended."))
            }
        }
    }

    async fn exchange_code(&self, call: &HttpRequest, client_id: &str) -> Result<Outcome, OauthError> {
        let key = Key::Code(digest(call.required("code")?));
        let challenge = URL_SAFE_NO_PAD.encode(digest(call.required("code_verifier")?));
        let (redirect_uri, resource) =
            (call.optional("redirect_uri")?.map(str::to_owned), Resource::asked(call)?);
        let (sought, services) = (key.clone(), self.services.clone());
        let known = self.read(move |db| requests::find(db, &sought)).await?;
        known.filter(|request| request.client_id == client_id).ok_or_else(|| OauthError::grant(DEAD_CODE))?;

        self.write(move |db, changes| {
            let request = requests::find(db, &key)?.ok_or_else(|| OauthError::grant(DEAD_CODE))?;
            let mismatch = if request.challenge != challenge {
                Some("code_verifier does not match the challenge.")
            } else {
                redirect_uri
                    .filter(|uri| *uri != request.redirect_uri)
                    .map(|_| "redirect_uri is not the one that was used.")
            };
            // Without the verifier, whoever saw the code in a URL cannot end the sign-in with it.
            if let (Some(sign_in), None) = (request.sign_in, mismatch)
                && sign_ins::end(db, changes, sign_in)? > 0
            {
                return Ok(Outcome::Replayed { event: "oauth_code_reuse", agent: request.agent });
            } else if !request.is("issued") {
                return Ok(Outcome::Burnt(DEAD_CODE));
            } else if let Some(why) = mismatch {
                requests::spend(db, &request.id, None)?;
                return Ok(Outcome::Burnt(why));
            }
            require_open(&services, &request.agent)?;
            let connector = Resource::bind(resource, request.connector.as_deref())?;
            let sign_in = sign_ins::begin(db, &request)?;
            requests::spend(db, &request.id, Some(sign_in.id))?;
            let tokens = sign_ins::issue(db, changes, &sign_in, connector, None)?;
            Ok(Outcome::Issued(sign_in, tokens))
        })
        .await
    }

    async fn held(&self, client_id: &str, token: &str) -> Result<Option<(SignIn, StoredToken)>, OauthError> {
        let (client_id, token) = (client_id.to_owned(), token.to_owned());
        Ok(self.read(move |db| sign_ins::find(db, &client_id, &token)).await?)
    }

    async fn refresh(&self, call: &HttpRequest, client_id: &str) -> Result<Outcome, OauthError> {
        let (token, resource) = (call.required("refresh_token")?.to_owned(), Resource::asked(call)?);
        self.held(client_id, &token).await?.ok_or_else(|| OauthError::grant(DEAD_TOKEN))?;
        let (client_id, services) = (client_id.to_owned(), self.services.clone());

        self.write(move |db, changes| {
            let (sign_in, held) =
                sign_ins::find(db, &client_id, &token)?.ok_or_else(|| OauthError::grant(DEAD_TOKEN))?;
            let sign_in = match standing(&sign_in, held, now()) {
                ClientState::Dead => return Err(OauthError::grant(DEAD_TOKEN)),
                ClientState::Replay => {
                    sign_ins::end(db, changes, sign_in.id)?;
                    return Ok(Outcome::Replayed { event: "oauth_refresh_reuse", agent: sign_in.agent });
                }
                ClientState::Current => sign_ins::rotate(db, sign_in.id)?,
                // Both replies hold good tokens, since either may be the one that the client keeps.
                ClientState::Retry => sign_in,
            };
            require_open(&services, &sign_in.agent)?;
            let connector = Resource::bind(resource, sign_in.connector.as_deref())?;
            let tokens = sign_ins::issue(db, changes, &sign_in, connector, Some(&token))?;
            Ok(Outcome::Issued(sign_in, tokens))
        })
        .await
    }

    /// RFC 7009. A refresh token takes its whole sign-in with it, and an unknown token is no error.
    pub(crate) async fn revoke_token(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        let (client_id, token) =
            (self.authenticated_client(call).await?.id, call.required("token")?.to_owned());
        match self.held(&client_id, &token).await? {
            None => self.limits.failures.take(call.source).map_err(OauthError::Throttled)?,
            Some((sign_in, held)) => {
                let revoke = self.write(move |db, changes| {
                    Ok::<_, OauthError>(match held {
                        StoredToken::Access => sign_ins::revoke_access_token(db, changes, &token),
                        _ => sign_ins::end(db, changes, sign_in.id).map(drop),
                    }?)
                });
                revoke.await?;
                tracing::info!(event = "oauth_revoked", agent = sign_in.agent, client_id, by = "client");
            }
        }
        Ok(Reply::Json("{}".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_replaced_token_may_be_retried_and_only_briefly() {
        let (client_id, agent) = Default::default();
        let sign_in = SignIn {
            id: 1,
            client_id,
            agent,
            connector: None,
            scope: None,
            generation: 5,
            refreshed_at: 100,
        };
        let judge =
            |generation, now| standing(&sign_in, StoredToken::Refresh { generation, expires_at: 1000 }, now);
        assert_eq!([judge(5, 999), judge(5, 1000)], [ClientState::Current, ClientState::Dead]);
        assert_eq!(
            [judge(4, 130), judge(4, 131), judge(3, 100)],
            [ClientState::Retry, ClientState::Replay, ClientState::Replay]
        );
        assert_eq!(standing(&sign_in, StoredToken::Access, 100), ClientState::Dead);
    }
}
