//! Claims live with their session: its activity renews them, a restarted client resumes them, and
//! its end frees them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use switchboard_model::{Error, workspace::Session};

use super::{
    holders::RESUMED,
    sqlite::{Hold, Sqlite, Step},
};

const TICK: Duration = Duration::from_secs(1);
const DEFAULT_GRACE: Duration = Duration::from_secs(90);
/// After a start of the core, open clients have this long to attach before another may resume for them.
const ATTACH_TIME: Duration = Duration::from_secs(3);
/// A smaller gain is not worth a write.
const LEAST_RENEWAL_SECONDS: i64 = 10;

#[derive(Clone)]
pub struct Keeper {
    sqlite: Sqlite,
    started: Instant,
}

impl Keeper {
    pub fn new(sqlite: Sqlite) -> Self {
        Self { sqlite, started: Instant::now() }
    }

    /// It rests while nothing is held.
    pub async fn run(self) {
        let mut leases = self.sqlite.may_have_leases.subscribe();
        while leases.wait_for(|may_have| *may_have).await.is_ok() {
            // A failure, such as a full disk, is met again at the next tick.
            if self.tend(None).await.is_ok() {
                let _ = self.sqlite.rest_if_idle().await;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// For one agent, or for all.
    pub async fn tend(&self, agent: Option<String>) -> Result<(), Error> {
        let holds = self.sqlite.read(move |transaction| transaction.holds(agent.as_deref())).await?;
        let steps: Vec<Step> = holds.into_iter().filter_map(|hold| self.step(hold)).collect();
        if steps.is_empty() {
            return Ok(());
        }
        self.sqlite
            .write(|transaction| steps.into_iter().try_for_each(|step| transaction.take_step(step)))
            .await
    }

    fn step(&self, hold: Hold) -> Option<Step> {
        let sessions = self.sqlite.context.sessions().of_agent(&hold.holder.agent);
        let own = sessions.iter().find(|session| session.name == hold.holder.session);
        let has_settled = self.started.elapsed() >= ATTACH_TIME;
        let Some(closed_for) = own.map_or(Some(self.started.elapsed()), |own| own.closed_for()) else {
            let own = own?;
            // A restarted Codex names its conversation only after its servers have attached.
            if let Some(thread) = sessions.iter().find(|other| other.is_open() && own.stands_in_for(other))
                && hold.holder.id == RESUMED
            {
                return Some(Step::Resume(hold.holder, thread.name.clone()));
            }
            // The client has started its `sb stdio` anew.
            if has_settled && hold.holder.id != RESUMED && !own.has_window(&hold.holder.id) {
                return Some(Step::Resume(hold.holder, own.name.clone()));
            }
            let until = own.last_active().as_second() + hold.ttl;
            return hold
                .task
                .filter(|_| until - hold.expires >= LEAST_RENEWAL_SECONDS)
                .map(|task| Step::Renew { task, until });
        };
        // Codex tells of a thread's end a minute after its window has closed.
        let closed_at = match own.filter(|own| own.is_thread()) {
            Some(thread) => thread.last_active(),
            None => Timestamp::now().checked_sub(closed_for).unwrap_or_default(),
        };
        // A window that was open beside it is about other work.
        let is_restart = |session: &&Arc<Session>| {
            session.is_open()
                && (own.is_none() || session.since >= closed_at)
                && session.start_folder().as_os_str() == hold.holder.folder.as_str()
        };
        let heir = sessions.iter().filter(is_restart).max_by_key(|session| session.since);
        match heir.filter(|_| own.is_some() || has_settled) {
            Some(heir) => Some(Step::Resume(hold.holder, heir.name.clone())),
            None => {
                (closed_for >= self.grace() && (own.is_some() || has_settled)).then_some(Step::Free(hold))
            }
        }
    }

    fn grace(&self) -> Duration {
        let setting = self.sqlite.context.setting("SB_CLAIM_GRACE");
        let parse = |grace: String| {
            grace.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(&grace).ok())
        };
        setting.and_then(parse).unwrap_or(DEFAULT_GRACE)
    }
}
