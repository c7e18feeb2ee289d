//! The OAuth 2.1 authorization server: its rules and its tables. The edge turns HTTP into an
//! [`OauthCall`] and the reply into JSON or a page; every secret is minted and checked here.

mod addresses;
mod authorize;
mod call;
mod clients;
mod discovery;
mod documents;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod inbox;
mod operator;
mod redirects;
mod requests;
mod resource;
mod sign_ins;
mod tokens;

use std::{
    sync::{Arc, Once, Weak},
    time::Duration,
};

use call::HttpRequest;
pub use documents::is_document;
use error::OauthError;
use jiff::Timestamp;
use sign_ins::Changes;
use switchboard_audit::{Audit, notices::Notices};
use switchboard_config::env::Env;
use switchboard_model::{Services, identity::Credential, throttle::Throttle};
use switchboard_proto::v1::{OauthCall, OauthReply, oauth_call::Step, oauth_reply::Reply};
use switchboard_store::{Error, Revoked, rusqlite::Connection};
use tokio::sync::{Mutex, Semaphore, watch};

const HOUR: Duration = Duration::from_secs(3600);
/// The longest that the timer sleeps, since the clock may jump while it does.
const TICK: Duration = Duration::from_secs(60);

pub struct Authority {
    services: Services,
    audit: Audit,
    notices: Notices,
    env: watch::Receiver<Env>,
    limits: Limits,
    /// Held from a change of tokens on disk until the gateway has it, so both see one order.
    changing: Arc<Mutex<()>>,
    /// Held from the search for an earlier request until the new one is stored.
    beginning: Mutex<()>,
    warned_of_no_url: Once,
}

struct Limits {
    registrations: Throttle,
    requests: Throttle,
    fetches: Throttle,
    failures: Throttle,
    /// For all sources together. Past it a request still waits, and `sb oauth pending` shows it.
    notices: Throttle,
    fetching: Semaphore,
}

impl Authority {
    pub async fn start(
        services: Services,
        audit: Audit,
        notices: Notices,
        env: watch::Receiver<Env>,
        is_ephemeral: bool,
    ) -> Result<Arc<Self>, Error> {
        let limits = Limits {
            registrations: Throttle::new(30, HOUR),
            requests: Throttle::new(10, HOUR),
            fetches: Throttle::new(30, HOUR),
            failures: Throttle::new(60, HOUR / 6),
            notices: Throttle::new(30, HOUR),
            fetching: Semaphore::new(16),
        };
        let authority = Arc::new(Self {
            services,
            audit,
            notices,
            env,
            limits,
            changing: Arc::default(),
            beginning: Mutex::default(),
            warned_of_no_url: Once::new(),
        });
        if !is_ephemeral {
            let tokens = authority.read(sign_ins::access_tokens).await?;
            authority.services.access.change_access_tokens(tokens, &[]);
        }
        // Every write first ends the sign-ins that a restore has brought back.
        let _ = authority.write(|_, _| Ok::<_, Error>(())).await;
        if !is_ephemeral {
            tokio::spawn(expire_tokens(Arc::downgrade(&authority)));
        }
        Ok(authority)
    }

    /// Answers one request from a client or a browser.
    pub async fn serve(&self, call: OauthCall) -> OauthReply {
        let (step, call) = (call.step(), HttpRequest::new(call, self.setting("SB_PUBLIC_URL")));
        let outcome = match step {
            Step::ServerMetadata => self.server_metadata(&call),
            Step::ResourceMetadata => self.resource_metadata(&call),
            Step::Register => self.register(&call).await,
            Step::Authorize => self.authorize(&call).await,
            Step::Poll => self.poll(&call).await,
            Step::Finish => self.finish(&call).await,
            Step::Review => self.review(&call).await,
            Step::Decide => self.decide_by_link(&call).await,
            Step::Token => self.token(&call).await,
            Step::Revoke => self.revoke_token(&call).await,
        };
        let reply = outcome.unwrap_or_else(|error| Reply::Fault(self.count(error, &call).into()));
        OauthReply { display_name: self.display_name(), reply: Some(reply) }
    }

    /// Failures are counted only once they have failed, so a valid credential is never refused
    /// for what else came from its address.
    fn count(&self, error: OauthError, call: &HttpRequest) -> OauthError {
        match &error {
            OauthError::Closed | OauthError::Throttled(_) | OauthError::Unavailable(_) => error,
            OauthError::Store(cause) => {
                tracing::info!(event = "oauth_failed", error = %cause);
                error
            }
            _ => self.limits.failures.take(call.source).map_or_else(OauthError::Throttled, |()| error),
        }
    }

    fn setting(&self, name: &str) -> Option<String> {
        self.env.borrow().get(name).map(str::to_owned)
    }

    fn display_name(&self) -> String {
        self.setting("SB_DISPLAY_NAME").unwrap_or_else(|| "Switchboard".into())
    }

    fn open_agents(&self) -> Vec<String> {
        let policy = self.services.policy();
        policy
            .registry
            .agents()
            .map(|agent| &agent.name)
            .filter(|name| policy.registry.open_to_sign_in(name).is_some())
            .cloned()
            .collect()
    }

    /// While no agent is open to sign-in, there is nothing here for an unauthenticated caller to find.
    fn require_open(&self) -> Result<(), OauthError> {
        if self.open_agents().is_empty() { Err(OauthError::Closed) } else { Ok(()) }
    }

    async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> switchboard_store::rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.services.store.read(|db| Ok(job(db)?)).await
    }

    /// One transaction, whose changes to access tokens are in force on return. It runs as a task
    /// of its own: a caller that hangs up must not leave a revoked token working.
    async fn write<T, E>(
        &self,
        job: impl FnOnce(&Connection, &mut Changes) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let (services, turn) = (self.services.clone(), self.changing.clone().lock_owned().await);
        let task = tokio::spawn(async move {
            let (store, (ended, was_ended)) = (services.store.clone(), std::sync::mpsc::sync_channel(1));
            let written = services.store.write(move |db| {
                let mut changes = Changes::default();
                sign_ins::end_revoked(db, &mut changes, store.revocations()).map_err(Error::from)?;
                let value = job(db, &mut changes)?;
                for &(id, created_at) in &changes.ended {
                    // If only this fails, the commit still ends it.
                    let _ = store.revocations().record(Revoked::SignIn { id, created_at });
                }
                let _ = ended.try_send(changes.removed);
                Ok::<_, E>((value, changes.added))
            });
            let written = written.await;
            // A revocation holds even if its commit fails.
            let removed = was_ended.try_recv().unwrap_or_default();
            let (value, added) =
                written.inspect_err(|_| services.access.change_access_tokens(Vec::new(), &removed))?;
            services.access.change_access_tokens(added, &removed);
            drop(turn);
            Ok(value)
        });
        task.await.map_err(|_| Error::Interrupted)?
    }
}

/// Ends streams as their tokens expire, and deletes what is of no more use.
async fn expire_tokens(authority: Weak<Authority>) {
    let mut purged_at = None::<Timestamp>;
    while let Some(authority) = authority.upgrade() {
        if purged_at.is_none_or(|last| last + HOUR <= Timestamp::now()) {
            purged_at = Some(Timestamp::now());
            let purge = authority.write(|db, changes| {
                requests::purge(db)?;
                Ok::<_, Error>(sign_ins::purge(db, changes)?)
            });
            if let Err(error) = purge.await {
                tracing::info!(event = "oauth_failed", error = %error);
            }
        }
        let next = authority.services.access.end_expired_streams();
        drop(authority);
        let wait = next.map(|next| next.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        tokio::time::sleep(wait.unwrap_or(TICK).min(TICK)).await;
    }
}

type Digest = [u8; 32];

fn digest(secret: &str) -> Digest {
    Credential::digest(secret)
}

fn mint(prefix: &str) -> String {
    format!("{prefix}{}", switchboard_model::random::random_token::<32>())
}

/// The tables hold times as whole seconds since 1970.
fn now() -> i64 {
    Timestamp::now().as_second()
}

fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}
