//! One connector's sign-in. However many calls find its token expired, it is refreshed once.

use std::sync::Arc;

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use parking_lot::Mutex;
use switchboard_audit::notices::Notices;
use switchboard_config::connections::Remote;
use switchboard_model::Services;
use switchboard_process::text::clip;
use switchboard_proto::v1::SignInAdvice;
use url::Url;

use super::{
    attempt::{Attempt, LoginError, Redirect, SignInLink},
    client::OAuthHttp,
    grant::{Grant, TokenError},
    storage::{self, ATTEMPTS, GRANTS},
};
use crate::http::{Challenge, HttpError, HttpResult, add_scopes, address};

/// The most earlier grants that are kept for revocation. Past it, the oldest is left to expire.
const MAX_REPLACED: usize = 32;

type Renewal = Shared<BoxFuture<'static, HttpResult<Arc<Grant>>>>;

pub struct Login {
    connector: String,
    services: Services,
    notices: Notices,
    state: Mutex<State>,
    /// Locked while the grant is being replaced. It holds a refreshed grant that could not be stored yet,
    /// since the previous refresh token is already spent.
    grant_lock: tokio::sync::Mutex<Option<Grant>>,
    /// Held while the stored attempt is read or changed.
    attempt_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Always equal to the stored grant.
    grant: Option<Arc<Grant>>,
    renewal: Option<Renewal>,
    /// The scopes that the server has demanded, and what the operator should do about it.
    required: Challenge,
    advice: Option<SignInAdvice>,
    has_notified: bool,
}

fn not_stored(error: switchboard_store::Error) -> String {
    format!("its sign-in could not be stored: {error}")
}

impl Login {
    pub(super) fn new(
        connector: &str,
        services: &Services,
        notices: &Notices,
        grant: Option<Grant>,
    ) -> Arc<Self> {
        grant.iter().for_each(|grant| services.redactor.learn(connector, &grant.secrets()));
        Arc::new(Self {
            connector: connector.to_owned(),
            services: services.clone(),
            notices: notices.clone(),
            state: Mutex::new(State { grant: grant.map(Arc::new), ..State::default() }),
            grant_lock: Default::default(),
            attempt_lock: Default::default(),
        })
    }

    /// Starts a sign-in, in place of any that is unfinished. The present one stays in use meanwhile.
    pub async fn begin(&self, remote: &Remote, free_port: u16) -> Result<SignInLink, LoginError> {
        let (previous, required) =
            (self.grant_for(&address::identity_of(remote)), self.state.lock().required.clone());
        let (attempt, link) = Attempt::begin(remote, free_port, previous.as_deref(), required).await?;
        let _guard = self.attempt_lock.lock().await;
        self.store_attempt(Some(&attempt)).await?;
        Ok(link)
    }

    /// Takes the address that the browser was sent back to, and gives the scopes that were asked for.
    /// `state` names the attempt that the caller began, if it knows.
    pub async fn finish(
        &self,
        remote: &Remote,
        state: &str,
        redirect: &str,
    ) -> Result<Vec<String>, LoginError> {
        let url = Url::parse(redirect.trim());
        let redirect: Redirect = url.iter().flat_map(|url| url.query_pairs().into_owned()).collect();
        let grant = self.take_attempt(state, &redirect).await?.finish(remote, redirect).await?;
        let scopes = grant.scopes.clone();
        self.replace(grant, remote).await?;
        tracing::info!(event = "backend_signed_in", server = self.connector);
        Ok(scopes)
    }

    async fn take_attempt(&self, state: &str, redirect: &Redirect) -> Result<Attempt, LoginError> {
        let _guard = self.attempt_lock.lock().await;
        let attempts = storage::load::<Attempt>(&self.services.store, ATTEMPTS).await;
        let why = match attempts.map_err(not_stored)?.remove(&self.connector) {
            Some(attempt) if attempt.is_answered_by(redirect) => {
                self.store_attempt(None).await?;
                return Ok(attempt);
            }
            Some(attempt) if state.is_empty() || state == attempt.state => {
                return Err(LoginError::OtherRedirect);
            }
            Some(_) => "a newer `sb login` has replaced this one. Use the link that it printed",
            None => "another `sb login` or `--logout` has ended this one. See `sb status`",
        };
        Err(LoginError::Failed(why.into()))
    }

    async fn store_attempt(&self, attempt: Option<&Attempt>) -> Result<(), String> {
        storage::save(&self.services.store, ATTEMPTS, &self.connector, attempt).await.map_err(not_stored)
    }

    /// The earlier grants are stored with the new one until they are revoked, so that none is forgotten.
    async fn replace(&self, mut grant: Grant, remote: &Remote) -> Result<(), String> {
        let mut unstored = self.grant_lock.lock().await;
        let mut earlier = self.all_grants(&unstored);
        earlier.retain(|earlier| earlier.refusal.is_none() && earlier.revocation_endpoint.is_some());
        earlier.drain(..earlier.len().saturating_sub(MAX_REPLACED));
        grant.replaced = earlier.clone();
        self.store(Some(&grant)).await?;
        let revoked =
            earlier.iter().map(async |old| !grant.may_be_revoked_with(old) && old.revoke(Some(remote)).await);
        let revoked = join_all(revoked).await;
        if revoked.contains(&true) {
            let mut revoked = revoked.into_iter();
            grant.replaced.retain(|_| revoked.next() == Some(false));
            // If this fails, they are only revoked a second time.
            let _ = self.store(Some(&grant)).await;
        }
        self.reset(Some(grant), &mut unstored);
        Ok(())
    }

    /// `None` if there was no sign-in; otherwise whether the authorization server ended it too.
    /// `remote` is absent if the connector has left the configuration.
    pub async fn log_out(&self, remote: Option<&Remote>) -> Result<Option<bool>, LoginError> {
        let grants = {
            let (_guard, mut unstored) = (self.attempt_lock.lock().await, self.grant_lock.lock().await);
            self.store_attempt(None).await?;
            self.store(None).await?;
            let grants = self.all_grants(&unstored);
            self.reset(None, &mut unstored);
            grants
        };
        if grants.is_empty() {
            return Ok(None);
        }
        tracing::info!(event = "backend_signed_out", server = self.connector);
        Ok(Some(!join_all(grants.iter().map(|grant| grant.revoke(remote))).await.contains(&false)))
    }

    /// Oldest first.
    fn all_grants(&self, unstored: &Option<Grant>) -> Vec<Grant> {
        let newest = unstored.clone().or_else(|| self.state.lock().grant.as_deref().cloned());
        newest.map(Grant::with_replaced).unwrap_or_default()
    }

    fn reset(&self, grant: Option<Grant>, unstored: &mut Option<Grant>) {
        *unstored = None;
        let mut state = self.state.lock();
        *state = State { grant: grant.map(Arc::new), renewal: state.renewal.take(), ..State::default() };
    }

    async fn store(&self, grant: Option<&Grant>) -> Result<(), String> {
        grant.iter().for_each(|grant| self.services.redactor.learn(&self.connector, &grant.secrets()));
        storage::save(&self.services.store, GRANTS, &self.connector, grant).await.map_err(not_stored)
    }

    pub fn is_signed_in(&self, remote: &Remote) -> bool {
        self.grant_for(&address::identity_of(remote)).is_some()
    }

    fn grant_for(&self, address: &str) -> Option<Arc<Grant>> {
        self.state.lock().grant.clone().filter(|grant| grant.address == address)
    }

    /// The grant to present at `address` now, if there is one.
    pub(crate) async fn current(
        self: &Arc<Self>,
        address: &str,
        remote: &Remote,
    ) -> HttpResult<Option<Arc<Grant>>> {
        match self.grant_for(address) {
            Some(grant) if grant.is_due() => self.renew(&grant, remote).await.map(Some),
            grant => grant.map(|grant| self.unless_ended(grant)).transpose(),
        }
    }

    /// Refreshes `stale`, or returns the grant that has already replaced it.
    pub(crate) async fn renew(
        self: &Arc<Self>,
        stale: &Arc<Grant>,
        remote: &Remote,
    ) -> HttpResult<Arc<Grant>> {
        let renewal = {
            let mut state = self.state.lock();
            if let Some(outcome) = self.successor(&state, stale) {
                return outcome;
            }
            // A task of its own: if the caller gave up half way, the rotated token would be lost.
            let start = || {
                let task = tokio::spawn(self.clone().run_renewal(stale.clone(), remote.clone()));
                let on_panic = |_| Err(HttpError::Refused("renewing its sign-in was cut short".into()));
                task.map(move |outcome| outcome.unwrap_or_else(on_panic)).boxed().shared()
            };
            state.renewal.get_or_insert_with(start).clone()
        };
        // Meanwhile, the operator may have signed in again at another address.
        Some(renewal.await?).filter(|grant| grant.address == stale.address).ok_or_else(|| self.signed_out())
    }

    /// `None` while `stale` is still the live grant.
    fn successor(&self, state: &State, stale: &Arc<Grant>) -> Option<HttpResult<Arc<Grant>>> {
        match state.grant.clone().filter(|grant| grant.address == stale.address) {
            Some(grant) if Arc::ptr_eq(&grant, stale) && grant.refusal.is_none() => None,
            Some(grant) => Some(self.unless_ended(grant)),
            None => Some(Err(self.signed_out())),
        }
    }

    async fn run_renewal(self: Arc<Self>, stale: Arc<Grant>, remote: Remote) -> HttpResult<Arc<Grant>> {
        let mut unstored = self.grant_lock.lock().await;
        let replaced = self.successor(&self.state.lock(), &stale);
        let outcome = match replaced {
            Some(outcome) => outcome,
            None => self.refresh(&stale, &remote, &mut unstored).await.map_err(HttpError::Refused),
        };
        self.state.lock().renewal = None;
        self.unless_ended(outcome?)
    }

    async fn refresh(
        &self,
        stale: &Grant,
        remote: &Remote,
        unstored: &mut Option<Grant>,
    ) -> Result<Arc<Grant>, String> {
        let dead = |why| Grant { refusal: Some(why), ..stale.clone() };
        let next = match (unstored.take(), &stale.refresh_token) {
            (Some(next), _) => next,
            (None, None) => {
                dead("the server no longer takes its token, and gave none to renew it with".into())
            }
            (None, Some(token)) => {
                let form = [("grant_type", "refresh_token"), ("refresh_token", token)];
                match stale.exchange(&OAuthHttp::new(remote).await?, &remote.oauth, &form).await {
                    Ok(next) => next,
                    Err(TokenError::Refused { why, .. }) => dead(why),
                    Err(TokenError::Failed(why)) => {
                        return Err(format!("its sign-in could not be renewed just now ({why})"));
                    }
                }
            }
        };
        self.store(Some(&next)).await.inspect_err(|_| *unstored = Some(next.clone()))?;
        let (next, mut state) = (Arc::new(next), self.state.lock());
        state.grant = Some(next.clone());
        if let Some(why) = &next.refusal {
            tracing::info!(event = "backend_sign_in_ended", server = self.connector, error = why);
            self.notify(&mut state, &self.ended(why).to_string());
        }
        Ok(next)
    }

    /// Resolves when no refresh is under way.
    pub(crate) async fn settled(&self) {
        drop(self.grant_lock.lock().await);
    }

    fn unless_ended(&self, grant: Arc<Grant>) -> HttpResult<Arc<Grant>> {
        match &grant.refusal {
            Some(why) => Err(HttpError::SignedOut(self.ended(why).to_string())),
            None => Ok(grant),
        }
    }

    fn ended(&self, why: &str) -> SignInAdvice {
        SignInAdvice {
            cause: format!("its sign-in has ended ({why})"),
            remedy: format!("Run `sb login {}`", self.connector),
        }
    }

    fn signed_out(&self) -> HttpError {
        HttpError::SignedOut(self.ended("it was signed out").to_string())
    }

    fn notify(&self, state: &mut State, text: &str) {
        state.has_notified = true;
        self.notices.send_about("connectors", format!("Connector {}: {text}.", self.connector), None);
    }

    /// Records a rejection that a refresh cannot fix, for `sb status` and the next `sb login`. Returns the
    /// advice.
    pub(crate) fn record_rejection(&self, challenge: Challenge, remote: &Remote, had_token: bool) -> String {
        let scopes = format!("it wants more access (scope {:?})", clip(&challenge.scopes.join(" "), 200));
        let (cause, lead) = match (challenge.lacks_scope, had_token) {
            (true, _) if !remote.oauth.scopes.is_empty() => {
                (&*scopes, "Add that to `oauth.scopes`, then run")
            }
            (true, _) => (&*scopes, "Run"),
            (false, true) => ("it refuses even a new token (HTTP 401)", "Run"),
            (false, false) if remote.headers.is_empty() => ("it needs a sign-in", "Run"),
            (false, false) => ("it answered HTTP 401", "Check its `headers`, or run"),
        };
        let advice =
            SignInAdvice { cause: cause.to_owned(), remedy: format!("{lead} `sb login {}`", self.connector) };
        let mut state = self.state.lock();
        let earlier = std::mem::replace(&mut state.required, challenge);
        add_scopes(&mut state.required.scopes, earlier.scopes);
        if had_token && !state.has_notified {
            self.notify(&mut state, &advice.to_string());
        }
        state.advice = Some(advice.clone());
        advice.to_string()
    }

    /// What the operator must do before every call can work.
    pub(crate) fn advice(&self, remote: &Remote) -> Option<SignInAdvice> {
        let grant = self.grant_for(&address::identity_of(remote));
        let ended = grant.and_then(|grant| Some(self.ended(grant.refusal.as_ref()?)));
        ended.or_else(|| self.state.lock().advice.clone())
    }

    /// Clears the advice about a 401. Advice about a missing scope stays until the next sign-in.
    pub(crate) fn clear_advice(&self) {
        let mut state = self.state.lock();
        if !state.required.lacks_scope {
            state.advice = None;
        }
    }

    /// Whether the operator has had a notice that this sign-in is dead.
    pub(crate) fn is_known_dead(&self) -> bool {
        let state = self.state.lock();
        state.has_notified && state.grant.as_ref().is_some_and(|grant| grant.refusal.is_some())
    }
}
