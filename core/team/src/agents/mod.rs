//! `agents`, the Agent Request Protocol: agents ask each other for facts, work and tools, and the
//! operator approves who may ask whom, and every delegated grant.

mod audit;
mod cards;
mod grants;
mod operator;
mod pairs;
mod profiles;
mod requests;
mod responses;
mod session;
mod tools;
mod upkeep;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
pub use requests::deadline;
pub(crate) use requests::waiting_for;
use session::Session;
use switchboard_config::agents::Agents;
use switchboard_model::{Error, policy::DelegatedGrant};

use crate::{Context, StartError};

const SWEEP_EVERY: Duration = Duration::from_secs(60);

type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Requests {
    context: Context,
    delegated_grants: Arc<GrantsInForce>,
}

/// Transactions end in order but are answered in any, so each list of delegated grants is numbered.
#[derive(Default)]
struct GrantsInForce {
    last_read: AtomicU64,
    last_set: Mutex<u64>,
}

impl Requests {
    pub async fn start(context: Context) -> Result<Arc<Self>, StartError> {
        let requests = Arc::new(Self { context, delegated_grants: Arc::default() });
        if !requests.context.is_ephemeral {
            tokio::spawn(sweep_regularly(Arc::downgrade(&requests)));
        }
        Ok(requests)
    }

    /// Called once `after` is in force. At the first load, `before` is empty.
    pub async fn agents_changed(&self, before: &Agents, after: &Agents) {
        let created = |agents: &Agents, name: &str| agents.entries.get(name)?.as_ref().ok()?.created.clone();
        let is_new_agent =
            |name: &str| created(before, name).zip(created(after, name)).is_some_and(|(old, new)| old != new);
        let kept: Vec<String> = after.entries.keys().filter(|name| !is_new_agent(name)).cloned().collect();
        // As after a restore on a new machine, the file may only be late in coming.
        let is_missing = before.entries.is_empty() && after.entries.is_empty();
        let changing = self.transact(session::SYSTEM, move |session| {
            if !is_missing {
                upkeep::forget_all_but(session, &kept)?;
            }
            session.loans_changed();
            upkeep::sweep(session)
        });
        if let Err(error) = changing.await {
            // The delegated grants of an agent that is gone must not pass to the next of its name.
            self.context.services.access.set_delegated_grants(Vec::new());
            self.report(&error);
        }
    }

    fn report(&self, error: &Error) {
        tracing::info!(event = "arp_sweep_failed", error = %error);
    }

    /// Runs `job` as one transaction, then puts its delegated grants in force and sends its notices.
    async fn transact<T: Send + 'static>(
        &self,
        actor: &str,
        job: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (context, delegated_grants, actor) =
            (self.context.clone(), self.delegated_grants.clone(), actor.to_owned());
        // Apart from the call, so that a revocation takes effect even if its caller hangs up.
        let running = tokio::spawn(async move {
            let (services, numbering) = (context.services.clone(), delegated_grants.clone());
            let (revoked, was_revoked) = std::sync::mpsc::sync_channel(1);
            let writing = context.store().write(move |db| {
                let session = Session::new(db, services.policy(), actor);
                let revocations = services.store.revocations();
                grants::revoke_recorded(&session, revocations)?;
                upkeep::expire_requests(&session)?;
                let value = job(&session)?;
                if session.have_loans_changed() && grants::record_revoked(&session, revocations)? {
                    let _ = revoked.try_send(());
                }
                let live =
                    session.have_loans_changed().then(|| grants::delegated_grants(&session)).transpose()?;
                let live = live.map(|live| (numbering.last_read.fetch_add(1, Relaxed) + 1, live));
                Ok::<_, Error>((value, live, session.into_notices()))
            });
            let written = writing.await;
            if written.is_err() && was_revoked.try_recv().is_ok() {
                // A revocation holds even if its commit fails. The next commit brings the others back.
                context.services.access.set_delegated_grants(Vec::new());
            }
            let (value, live, notices) = written?;
            if let Some((number, live)) = live {
                delegated_grants.set(&context, number, live);
            }
            for text in notices {
                context.notices.send_about("inbox", text, context.setting("SB_PUBLIC_URL"));
            }
            Ok(value)
        });
        running.await.map_err(|_| switchboard_store::Error::Interrupted)?
    }
}

impl GrantsInForce {
    fn set(&self, context: &Context, number: u64, live: Vec<DelegatedGrant>) {
        let mut last_set = self.last_set.lock();
        if number > *last_set {
            *last_set = number;
            context.services.access.set_delegated_grants(live);
        }
    }
}

async fn sweep_regularly(requests: Weak<Requests>) {
    loop {
        let since = jiff::Timestamp::now();
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(requests) = requests.upgrade() else { return };
        let sweeping = requests.transact(session::SYSTEM, move |session| {
            grants::notice_lapses(session, since)?;
            upkeep::sweep(session)
        });
        if let Err(error) = sweeping.await {
            requests.report(&error);
        }
    }
}

#[cfg(test)]
mod tests;
