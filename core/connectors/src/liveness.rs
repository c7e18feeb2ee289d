//! Detects hung servers. One that has gone quiet is pinged, and restarted if it stays silent, unless it may
//! be busy: many servers answer nothing while they work on a call.
//!
//! Time is counted in ticks of this process, so suspending the machine does not look like a hang.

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
    os::{Activity, ServerProcesses},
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
/// A server that may be working, though not on a call that anyone waits for, gets this many times
/// `hang_timeout`.
const WORKING_FACTOR: u32 = 10;
/// A server counts as working above 1/20 of a processor. Timers and garbage collectors use less.
const WORKING_SHARE: u32 = 20;

/// What a server that does not answer was seen to do during one tick.
#[derive(Clone, Copy, Debug, Default)]
struct Observation {
    /// A caller still waits for a call that the server read before the ping.
    has_call: bool,
    /// The server read a call before the ping that was then cancelled, and is still within its `timeout`.
    has_cancelled_call: bool,
    /// Some call is waiting, whether or not the server has read it.
    has_waiting_calls: bool,
    is_working: bool,
    is_stopped: bool,
}

/// How near a silent server is to its restart.
#[derive(Default)]
struct HangScore(u32);

impl HangScore {
    /// Adds one tick, and says whether the server now counts as hung.
    fn after(&mut self, seen: Observation) -> bool {
        self.0 = match seen {
            Observation { is_stopped: true, is_working: false, .. } => self.0 + WORKING_FACTOR,
            Observation { has_call: true, .. } => 0,
            Observation { has_cancelled_call: true, has_waiting_calls, .. } => {
                self.0 + u32::from(has_waiting_calls)
            }
            Observation { is_working: true, .. } => self.0 + 1,
            _ => self.0 + WORKING_FACTOR,
        };
        self.0 >= TICKS * WORKING_FACTOR
    }
}

impl Observation {
    /// The text for `sb status`. `None` while the server is clearly working on a call.
    fn describe(self, silence: Duration) -> Option<String> {
        let silence = Duration::from_millis(silence.as_millis() as u64);
        Some(match self {
            Self { is_stopped: true, is_working: false, .. } => {
                format!("it is stopped by a signal, and has not answered for {silence:?}")
            }
            Self { has_call: true, is_working: true, .. }
            | Self { has_cancelled_call: true, has_waiting_calls: false, is_working: true, .. } => {
                return None;
            }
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

struct Monitor<'a> {
    instance: &'a Instance,
    session: &'a Session,
    server_processes: &'a ServerProcesses,
    tick: Duration,
    /// The latest sample, for a local server.
    activity: Activity,
}

/// Resolves, with the reason, when the server counts as hung.
pub(crate) async fn hang(
    instance: &Instance,
    session: &Session,
    server_processes: &ServerProcesses,
) -> String {
    let tick = instance.connector.definition.hang_timeout / TICKS;
    let mut monitor = Monitor { instance, session, server_processes, tick, activity: Activity::default() };
    loop {
        monitor.until_ping_is_due().await;
        if let Some(why) = monitor.ping().await {
            return why;
        }
    }
}

impl Monitor<'_> {
    async fn sample_activity(&mut self) {
        if let Some(pid) = self.session.peer.connection.pid() {
            self.activity = Activity::of(pid).await;
        }
    }

    /// Whether a request of ours would break `serialize`, or could be read as the answer to a question.
    fn must_not_ping(&self) -> bool {
        let router = &self.session.peer.router;
        router.oldest_call().is_some()
            && (self.instance.connector.definition.serialize || router.has_open_question())
    }

    async fn until_ping_is_due(&self) {
        let (router, is_local) = (&self.session.peer.router, self.session.peer.connection.pid().is_some());
        let (mut count, mut silent) = (router.activity_count(), 0);
        loop {
            sleep(self.tick).await;
            silent =
                if std::mem::replace(&mut count, router.activity_count()) == count { silent + 1 } else { 0 };
            if is_local && silent >= PING_WHEN_IDLE
                || silent >= PING_WHEN_OWED && (router.awaits_answer() || self.server_processes.is_stopped())
            {
                return;
            }
        }
    }

    /// Pings until the server counts as hung, and gives the reason. `None` as soon as it responds.
    async fn ping(&mut self) -> Option<String> {
        let (instance, peer, catalog) = (self.instance, &self.session.peer, self.session.catalog());
        let (description, count) = (&catalog.description, peer.router.activity_count());
        let send = |method| peer.request(Outgoing::own(method, Object::default(), description.revision));
        let method = if description.revision.is_stateless() { "server/discover" } else { "ping" };
        // Some servers ignore pings, so a list is requested too: every server has answered that before.
        let list = List::ALL.into_iter().find(|list| description.has(list.capability(), None));
        let mut ping = pin!(Fuse::terminated());
        let mut listing = pin!(Fuse::terminated());
        let _guard = SilenceGuard(instance);
        let (mut score, mut last_call) = (HangScore::default(), None);
        self.sample_activity().await;
        for ticks in 1.. {
            if !self.must_not_ping() {
                if ping.is_terminated() {
                    ping.set(send(method).fuse());
                } else if listing.is_terminated() {
                    listing.set(send(list.unwrap_or(List::Tools).method()).fuse());
                }
            }
            tokio::select! {
                biased;
                _ = &mut ping => break,
                _ = &mut listing => break,
                () = sleep(self.tick) => {}
            }
            let before = self.activity.cpu_time;
            self.sample_activity().await;
            if peer.router.activity_count() != count {
                break;
            }
            let is_pinged = !ping.is_terminated();
            // A call that came just after the ping may have been begun first.
            last_call = last_call.or_else(|| is_pinged.then(|| peer.router.last_id()));
            let is_taken = |id: u64| last_call.is_none_or(|last| id <= last) && peer.connection.has_read(id);
            let Activity { cpu_time, is_runnable } = self.activity;
            let has_waiting_calls = instance.usage.lock().calls > 0;
            let seen = Observation {
                has_call: peer.router.oldest_call().is_some_and(is_taken),
                has_cancelled_call: peer.router.oldest_cancelled_call().is_some_and(is_taken),
                has_waiting_calls,
                is_working: is_runnable || cpu_time.saturating_sub(before) > self.tick / WORKING_SHARE,
                is_stopped: self.server_processes.is_stopped(),
            };
            let report = seen.describe(self.tick.saturating_mul(ticks));
            if score.after(seen) {
                return report;
            }
            // A server that is busy with a call and was not pinged has nothing overdue.
            let is_overdue = ticks >= REPORT_AFTER && (is_pinged || seen.is_stopped || !seen.has_call);
            instance.history.lock().silence = report.filter(|_| is_overdue);
        }
        None
    }
}

/// Clears the silence from `sb status` when dropped.
struct SilenceGuard<'a>(&'a Instance);

impl Drop for SilenceGuard<'_> {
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
        let mut score = HangScore::default();
        (1..10_000).find(|_| score.after(seen))
    }

    #[test]
    fn a_server_busy_with_a_cancelled_call_is_restarted_only_if_other_calls_wait() {
        let cancelled = Observation { has_cancelled_call: true, ..Observation::default() };
        assert_eq!(ticks_of(cancelled), None);
        assert_eq!(ticks_of(Observation { is_working: true, ..cancelled }), None);
        assert_eq!(
            ticks_of(Observation { has_waiting_calls: true, ..cancelled }),
            Some(TICKS * WORKING_FACTOR)
        );
        assert_eq!(ticks_of(Observation { is_stopped: true, ..cancelled }), Some(TICKS));
    }

    #[test]
    fn a_silent_server_is_restarted_unless_it_is_running_a_call() {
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
        fn a_restart_follows_a_whole_timeout_with_no_call_running(ticks in prop::collection::vec((0..8, any::<[bool; 4]>()), 0..200)) {
            let (mut score, mut idle_ticks) = (HangScore::default(), 0);
            for (call, [has_cancelled_call, has_waiting_calls, is_working, is_stopped]) in ticks {
                let seen = Observation { has_call: call == 0, has_cancelled_call, has_waiting_calls, is_working, is_stopped };
                idle_ticks = if seen.has_call && (is_working || !is_stopped) { 0 } else { idle_ticks + 1 };
                if score.after(seen) {
                    prop_assert!(idle_ticks >= TICKS && seen.describe(Duration::ZERO).is_some());
                    break;
                }
            }
        }
    }
}
