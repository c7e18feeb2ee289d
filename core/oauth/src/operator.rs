//! What the operator does: decide requests, see sign-ins and end them.

use std::collections::HashSet;

use switchboard_config::agents::Agents;
use switchboard_model::ErrorCode;
use switchboard_proto::v1::{
    OauthOutcome, OauthRequest, OauthSignIn, oauth_outcome::State, oauth_reply::Reply, oauth_request::Status,
};
use switchboard_store::Error;

use crate::{
    Authority,
    call::HttpRequest,
    clients, digest, documents,
    error::OauthError,
    redirects, requests,
    requests::{Key, Request},
    sign_ins, timestamp,
};

fn not_found(text: String) -> switchboard_model::Error {
    switchboard_model::Error::new(ErrorCode::NotFound, text)
}

/// Whether things stand as this decision would have them.
fn agrees(state: State, approve: bool) -> bool {
    match state {
        State::Approved | State::SignedIn | State::Suspended => approve,
        State::Denied | State::Withdrawn => !approve,
        State::Expired | State::Abandoned | State::SignedOut => false,
    }
}

impl Authority {
    pub(crate) fn describe(&self, request: &Request) -> OauthRequest {
        let policy = self.services.policy();
        let reaches = |name: &&String| {
            request.connector.as_ref().is_none_or(|only| only == *name)
                && policy.registry.get(&request.agent).is_some_and(|agent| policy.reaches(agent, name))
        };
        OauthRequest {
            id: request.id.clone(),
            status: request.outcome().into(),
            agent: request.agent.clone(),
            client_id: request.client_id.clone(),
            client_name: request.client_name.clone(),
            publisher: documents::is_document(&request.client_id)
                .then(|| redirects::host(&request.client_id)),
            redirect_host: redirects::host(&request.redirect_uri),
            redirect_is_local: redirects::is_local(&request.redirect_uri),
            connectors: self.services.connectors.all().keys().filter(reaches).cloned().collect(),
            address: request.address.clone(),
            requested: timestamp(request.created_at).into(),
            expires: timestamp(request.expires_at).into(),
        }
    }

    async fn linked_request(&self, call: &HttpRequest) -> Result<Request, OauthError> {
        self.request(Key::Link(digest(call.optional("t")?.unwrap_or_default()))).await
    }

    /// What has become of it. `None` while it awaits a decision.
    async fn state(&self, request: &Request) -> Result<Option<State>, Error> {
        let state = match (request.status.as_str(), request.sign_in) {
            _ if request.is("pending") => return Ok(None),
            ("pending", _) => State::Expired,
            ("denied", _) if request.is_withdrawn => State::Withdrawn,
            ("denied", _) => State::Denied,
            _ if request.is("approved") || request.is("issued") => State::Approved,
            (_, None) => State::Abandoned,
            (_, Some(id)) if self.read(move |db| sign_ins::exists(db, id)).await? => State::SignedIn,
            (_, Some(_)) => State::SignedOut,
        };
        let is_open = self.services.policy().registry.open_to_sign_in(&request.agent).is_some();
        Ok(Some(if !is_open && matches!(state, State::Approved | State::SignedIn) {
            State::Suspended
        } else {
            state
        }))
    }

    fn page(&self, request: &Request, state: Option<State>, is_late: bool) -> Reply {
        let request = self.describe(request);
        match state {
            None => Reply::Review(request),
            Some(state) => {
                Reply::Outcome(OauthOutcome { request: Some(request), state: state.into(), is_late })
            }
        }
    }

    pub(crate) async fn review(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        let request = self.linked_request(call).await?;
        Ok(self.page(&request, self.state(&request).await?, false))
    }

    pub(crate) async fn decide_by_link(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        let (request, approve) =
            (self.linked_request(call).await?, call.optional("decision")? == Some("approve"));
        let (request, is_first) =
            self.settle(request.id, approve, "link").await?.ok_or(OauthError::UnknownLink)?;
        let already = (!is_first).then(|| request.outcome().to_string());
        self.audit
            .decided_by_link(
                &self.services.policy(),
                "Oauth.Decide",
                &request.id,
                approve,
                call.address.clone(),
            )
            .decided(already.as_deref());
        let state = self.state(&request).await?;
        Ok(self.page(&request, state, !is_first && !state.is_some_and(|state| agrees(state, approve))))
    }

    pub(crate) async fn decide_by_id(
        &self,
        id: &str,
        approve: bool,
    ) -> Result<OauthRequest, switchboard_model::Error> {
        let settled = self.settle(id.to_ascii_uppercase(), approve, "admin").await?;
        let (request, is_first) = settled
            .ok_or_else(|| not_found(format!("no sign-in has the id {id}. See `sb oauth pending`.")))?;
        let (outcome, is_in_force) = match self.state(&request).await? {
            Some(state) if is_first || agrees(state, approve) => return Ok(self.describe(&request)),
            Some(State::SignedOut) => ("signed out".to_owned(), false),
            Some(State::Withdrawn) => ("withdrawn".to_owned(), false),
            Some(State::Abandoned) => ("expired".to_owned(), false),
            _ => (request.outcome().to_string(), request.outcome() == Status::Approved),
        };
        let advice =
            if is_in_force { "To end it, use `sb oauth revoke`." } else { "Start another from the app." };
        Err(switchboard_model::Error::new(
            ErrorCode::Conflict,
            format_args!("sign-in {} is already {outcome}. {advice}", request.id),
        ))
    }

    /// The request as it then stands, and whether this decided it. The first decision is final.
    async fn settle(&self, id: String, approve: bool, via: &str) -> Result<Option<(Request, bool)>, Error> {
        let settled = self.write(move |db, _| {
            let Some(mut request) = requests::find(db, &Key::Id(id))? else { return Ok(None) };
            let is_first = request.is("pending");
            if is_first {
                requests::decide(db, &mut request, approve)?;
            }
            Ok::<_, Error>(Some((request, is_first)))
        });
        let Some((request, is_first)) = settled.await? else { return Ok(None) };
        if is_first {
            let event = if approve { "oauth_approved" } else { "oauth_denied" };
            tracing::info!(event, id = request.id, agent = request.agent, client_id = request.client_id, via);
            if approve {
                self.limits.requests.give_back(request.source());
            }
        }
        Ok(Some((request, is_first)))
    }

    pub async fn sign_ins(&self) -> Result<Vec<OauthSignIn>, Error> {
        self.read(sign_ins::list).await
    }

    /// Ends the sign-ins of an agent, or else of a client, or else of every app that is shown under
    /// this name. Returns how many tokens that revoked.
    pub async fn revoke(&self, name: String, is_known_agent: bool) -> Result<u32, switchboard_model::Error> {
        let sought = name.clone();
        let (users, is_client) =
            self.read(move |db| Ok((clients::in_use(db)?, clients::find(db, &sought)?.is_some()))).await?;
        // While agents.yaml cannot be read no agent is known, and its sign-ins must still end.
        if users.iter().any(|user| user.agent == name) {
            return Ok(self.end_where(move |agent, _| agent == name).await?);
        } else if is_client && !is_known_agent {
            return Ok(self.end_where(move |_, client_id| client_id == name).await?);
        }
        let is_shown_so = |shown: &str| {
            shown == name || !is_known_agent && shown.trim().to_lowercase() == name.trim().to_lowercase()
        };
        let named: HashSet<_> =
            users.into_iter().filter(|user| is_shown_so(&user.name)).map(|user| user.client_id).collect();
        if named.is_empty() && !is_known_agent {
            return Err(not_found(format!(
                "no agent, client or signed-in app is named {name:?}. See `sb oauth list`."
            )));
        }
        Ok(self.end_where(move |_, client_id| named.contains(client_id)).await?)
    }

    /// Called once `after` is in force; at the first load, `before` is empty. Returns how many tokens that revoked.
    ///
    /// An agent that is gone, disabled, closed or has a new key loses its sign-ins for good. One
    /// whose entry has a mistake is only refused until that is mended.
    pub async fn agents_changed(&self, before: &Agents, after: &Agents) -> u32 {
        // Starting once without agents.yaml must not sign everyone out.
        if before.entries.is_empty() && after.entries.is_empty() {
            return 0;
        }
        let keeps = |name: &&String| match (before.entries.get(*name), &after.entries[*name]) {
            (_, Err(_)) => true,
            (Some(Ok(old)), Ok(new)) if old.token_sha256 != new.token_sha256 => false,
            (_, Ok(new)) => new.enabled && new.oauth,
        };
        let kept: HashSet<String> = after.entries.keys().filter(keeps).cloned().collect();
        self.end_where(move |agent, _| !kept.contains(agent)).await.unwrap_or_else(|error| {
            let text = format!("OAuth sign-ins may not have been ended ({error}). Check `sb oauth list`.");
            self.notices.send_about("access", text, None);
            0
        })
    }

    /// `is_chosen` picks by agent and client id.
    async fn end_where(&self, is_chosen: impl Fn(&str, &str) -> bool + Send + 'static) -> Result<u32, Error> {
        let ended = self.write(move |db, changes| {
            requests::withdraw(db, &is_chosen)?;
            let mut ended = Vec::new();
            for sign_in in sign_ins::all(db)? {
                if is_chosen(&sign_in.agent, &sign_in.client_id) {
                    ended.push((sign_ins::end(db, changes, sign_in.id)?, sign_in));
                }
            }
            Ok::<_, Error>(ended)
        });
        let ended = ended.await?;
        for (_, sign_in) in &ended {
            tracing::info!(
                event = "oauth_revoked",
                agent = sign_in.agent,
                client_id = sign_in.client_id,
                by = "operator"
            );
        }
        Ok(ended.iter().map(|(tokens, _)| tokens).sum())
    }
}
