//! Up means answering. A server that has gone quiet is pinged, and one that then stays silent is
//! restarted, unless it may be busy: many servers answer nothing while they work on a call.
//!
//! Time is counted in ticks that this core was awake for, so a suspended machine accuses nobody.

use std::{pin::pin, time::Duration};

use futures::{
    FutureExt,
    future::{Fuse, FusedFuture},
};
use switchboard_model::catalog::List;
use switchboard_proto::json::Object;
use tokio::time::sleep;

use crate::{
    instance::Instance,
    os::{Activity, Serving},
    outgoing::Outgoing,
    session::Session,
};

/// Ticks in `hang_timeout`.
const TICKS: u32 = 10;
/// Silent ticks before a server that owes an answer is pinged.
const PING_WHEN_OWED: u32 = 3;
/// The same for a local server that owes none.
const PING_WHEN_IDLE: u32 = 2 * TICKS;
/// Ticks that a ping may go unanswered before that is reported.
const REPORT_AFTER: u32 = 2;
/// One that may be at work, but for nobody who waits, gets this many times `hang_timeout`.
const WORKING_FACTOR: u32 = 10;
/// Timers and garbage collectors use less than this part of a tick.
const WORKING_SHARE: u32 = 20;

/// What a server that does not answer was seen to do during one tick.
#[derive(Clone, Copy, Debug, Default)]
struct Observation {
    /// A caller still waits for a call that it took before the ping.
    has_call: bool,
    /// It took such a call, which was then cancelled and is still within its `timeout`.
    has_cancelled_call: bool,
    /// Some call waits for it, taken or not.
    is_wanted: bool,
    is_working: bool,
    is_stopped: bool,
}

/// How near a silent server is to its restart.
#[derive(Default)]
struct Suspicion(u32);

impl Suspicion {
    /// Whether it is now taken for hung.
    fn after(&mut self, seen: Observation) -> bool {
        self.0 = match seen {
            Observation { is_stopped: true, is_working: false, .. } => self.0 + WORKING_FACTOR,
            Observation { has_call: true, .. } => 0,
            Observation { has_cancelled_call: true, is_wanted, .. } => self.0 + u32::from(is_wanted),
            Observation { is_working: true, .. } => self.0 + 1,
            _ => self.0 + WORKING_FACTOR,
        };
        self.0 >= TICKS * WORKING_FACTOR
    }
}

impl Observation {
    /// What `sb status` says of it. Nothing, while it is plainly at work on a call.
    fn describe(self, silence: Duration) -> Option<String> {
        let silence = Duration::from_millis(silence.as_millis() as u64);
        Some(match self {
            Self { is_stopped: true, is_working: false, .. } => {
                format!("it is stopped by a signal, and has not answered for {silence:?}")
            }
            Self { has_call: true, is_working: true, .. }
            | Self { has_cancelled_call: true, is_wanted: false, is_working: true, .. } => return None,
            Self { has_call: true, .. } => {
                format!("it has not answered for {silence:?}, and may be busy with a call")
            }
            Self { has_cancelled_call: true, .. } => {
                format!("it has not answered for {silence:?}, and may be busy with a cancelled call")
            }
            _ => format!("it has not answered for {silence:?}"),
        })
    }
}

struct Watch<'a> {
    instance: &'a Instance,
    session: &'a Session,
    serving: &'a Serving,
    tick: Duration,
    /// Of a local server, as last seen.
    activity: Activity,
}

/// Resolves, with the reason, when the server is taken for hung.
pub(crate) async fn hang(instance: &Instance, session: &Session, serving: &Serving) -> String {
    let tick = instance.setup.definition.hang_timeout / TICKS;
    let mut watch = Watch { instance, session, serving, tick, activity: Activity::default() };
    loop {
        watch.until_ping_is_due().await;
        if let Some(why) = watch.ping().await {
            return why;
        }
    }
}

impl Watch<'_> {
    async fn look(&mut self) {
        if let Some(pid) = self.session.peer.wire.pid() {
            self.activity = Activity::of(pid).await;
        }
    }

    /// Whether a request of ours would break `serialize`, or could be read as the answer to a question.
    fn must_hold_back(&self) -> bool {
        let inbox = &self.session.peer.inbox;
        inbox.oldest_call().is_some()
            && (self.instance.setup.definition.serialize || inbox.has_open_question())
    }

    async fn until_ping_is_due(&self) {
        let (inbox, is_local) = (&self.session.peer.inbox, self.session.peer.wire.pid().is_some());
        let (mut heard, mut silent) = (inbox.heard(), 0);
        loop {
            sleep(self.tick).await;
            silent = if std::mem::replace(&mut heard, inbox.heard()) == heard { silent + 1 } else { 0 };
            if is_local && silent >= PING_WHEN_IDLE
                || silent >= PING_WHEN_OWED && (inbox.is_owed_an_answer() || self.serving.is_stopped())
            {
                return;
            }
        }
    }

    /// `None` as soon as anything is heard from it.
    async fn ping(&mut self) -> Option<String> {
        let (instance, peer, catalog) = (self.instance, &self.session.peer, self.session.catalog());
        let (description, heard) = (&catalog.description, peer.inbox.heard());
        let ask = |method| peer.request(Outgoing::own(method, Object::default(), description.revision));
        let method = if description.revision.is_stateless() { "server/discover" } else { "ping" };
        // Some servers ignore what they do not know, but each has answered for its lists before.
        let list = List::ALL.into_iter().find(|list| description.has(list.capability(), None));
        let mut ping = pin!(Fuse::terminated());
        let mut listing = pin!(Fuse::terminated());
        let _reported = Reported(instance);
        let (mut suspicion, mut last_call) = (Suspicion::default(), None);
        self.look().await;
        for ticks in 1.. {
            if !self.must_hold_back() {
                if ping.is_terminated() {
                    ping.set(ask(method).fuse());
                } else if listing.is_terminated() {
                    listing.set(ask(list.unwrap_or(List::Tools).method()).fuse());
                }
            }
            tokio::select! {
                biased;
                _ = &mut ping => break,
                _ = &mut listing => break,
                () = sleep(self.tick) => {}
            }
            let before = self.activity.cpu_time;
            self.look().await;
            if peer.inbox.heard() != heard {
                break;
            }
            let is_pinged = !ping.is_terminated();
            // A call that came just after the ping may have been begun first.
            last_call = last_call.or_else(|| is_pinged.then(|| peer.inbox.last_id()));
            let is_taken = |id: u64| last_call.is_none_or(|last| id <= last) && peer.wire.has_read(id);
            let Activity { cpu_time, is_runnable } = self.activity;
            let is_wanted = instance.usage.lock().calls > 0;
            let seen = Observation {
                has_call: peer.inbox.oldest_call().is_some_and(is_taken),
                has_cancelled_call: peer.inbox.oldest_cancelled_call().is_some_and(is_taken),
                is_wanted,
                is_working: is_runnable || cpu_time.saturating_sub(before) > self.tick / WORKING_SHARE,
                is_stopped: self.serving.is_stopped(),
            };
            let report = seen.describe(self.tick.saturating_mul(ticks));
            if suspicion.after(seen) {
                return report;
            }
            // With the ping held back, one that has its call has left nothing unanswered.
            let is_overdue = ticks >= REPORT_AFTER && (is_pinged || seen.is_stopped || !seen.has_call);
            instance.history.lock().silence = report.filter(|_| is_overdue);
        }
        None
    }
}

/// Takes the report of a silence back when dropped.
struct Reported<'a>(&'a Instance);

impl Drop for Reported<'_> {
    fn drop(&mut self) {
        self.0.history.lock().silence = None;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn ticks_to_restart(has_call: bool, is_working: bool, is_stopped: bool) -> Option<u32> {
        ticks_of(Observation { has_call, is_working, is_stopped, ..Observation::default() })
    }

    fn ticks_of(seen: Observation) -> Option<u32> {
        let mut suspicion = Suspicion::default();
        (1..10_000).find(|_| suspicion.after(seen))
    }

    #[test]
    fn a_cancelled_call_excuses_silence_unless_others_wait_for_long() {
        let cancelled = Observation { has_cancelled_call: true, ..Observation::default() };
        assert_eq!(ticks_of(cancelled), None);
        assert_eq!(ticks_of(Observation { is_working: true, ..cancelled }), None);
        assert_eq!(ticks_of(Observation { is_wanted: true, ..cancelled }), Some(TICKS * WORKING_FACTOR));
        assert_eq!(ticks_of(Observation { is_stopped: true, ..cancelled }), Some(TICKS));
    }

    #[test]
    fn only_a_call_excuses_silence_for_good_and_nothing_excuses_a_stop() {
        assert_eq!(ticks_to_restart(false, false, false), Some(TICKS));
        assert_eq!(ticks_to_restart(false, true, false), Some(TICKS * WORKING_FACTOR));
        assert_eq!(ticks_to_restart(true, false, false), None);
        assert_eq!(ticks_to_restart(true, false, true), Some(TICKS));
        // It works, so what is stopped is only its wrapper.
        assert_eq!(ticks_to_restart(true, true, true), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_restart_follows_a_whole_timeout_with_no_excuse(ticks in prop::collection::vec((0..8, any::<[bool; 4]>()), 0..200)) {
            let (mut suspicion, mut unexcused) = (Suspicion::default(), 0);
            for (call, [has_cancelled_call, is_wanted, is_working, is_stopped]) in ticks {
                let seen = Observation { has_call: call == 0, has_cancelled_call, is_wanted, is_working, is_stopped };
                unexcused = if seen.has_call && (is_working || !is_stopped) { 0 } else { unexcused + 1 };
                if suspicion.after(seen) {
                    prop_assert!(unexcused >= TICKS && seen.describe(Duration::ZERO).is_some());
                    break;
                }
            }
        }
    }
}
