//! Cancelled calls that the server has not answered. It may still be running one, or may have dropped it
//! silently, so each is remembered for a limited time.

use std::collections::BTreeMap;

use tokio::time::Instant;

const MAX_CALLS: usize = 1024;

pub(crate) struct CancelledCall {
    pub agent: String,
    pub session: String,
    /// When its `timeout` ends.
    pub deadline: Instant,
    /// Until when a question or a log message may have come from this call.
    pub expires: Instant,
}

#[derive(Default)]
pub(crate) struct Cancelled {
    /// By request id.
    calls: BTreeMap<u64, CancelledCall>,
    /// Calls were dropped at the limit, so until this time any caller's call may be running.
    overflowed_until: Option<Instant>,
}

impl Cancelled {
    pub(crate) fn add(&mut self, id: u64, call: CancelledCall) {
        self.calls.insert(id, call);
        if self.calls.len() > MAX_CALLS {
            let oldest = self.calls.pop_first().map(|(_, call)| call.expires);
            self.overflowed_until = self.overflowed_until.max(oldest);
        }
    }

    pub(crate) fn answered(&mut self, id: u64) {
        self.calls.remove(&id);
    }

    /// The id of the earliest whose `timeout` has not passed.
    pub(crate) fn oldest(&self, now: Instant) -> Option<u64> {
        self.calls.iter().find(|(_, call)| now < call.deadline).map(|(id, _)| *id)
    }

    pub(crate) fn are_all_from(&self, agent: &str, session: &str, now: Instant) -> bool {
        let mut current = self.calls.values().filter(|call| now < call.expires);
        self.overflowed_until.is_none_or(|until| until <= now)
            && current.all(|call| call.agent == agent && call.session == session)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn call(agent: &str, deadline: Instant) -> CancelledCall {
        CancelledCall { agent: agent.into(), session: "w".into(), deadline, expires: deadline }
    }

    #[test]
    fn a_cancelled_call_counts_until_it_is_answered_or_expires() {
        let (mut cancelled, now) = (Cancelled::default(), Instant::now());
        let (later, deadline) = (now + Duration::from_secs(31), now + Duration::from_secs(1800));
        cancelled.add(1, call("a", deadline));

        assert!(cancelled.are_all_from("a", "w", later));
        assert!(!cancelled.are_all_from("a", "other", later) && !cancelled.are_all_from("b", "w", later));
        assert!(cancelled.are_all_from("b", "w", deadline));
        assert_eq!((cancelled.oldest(later), cancelled.oldest(deadline)), (Some(1), None));
        cancelled.answered(1);
        assert!(cancelled.are_all_from("b", "w", now));
    }

    #[test]
    fn a_call_dropped_at_the_limit_could_be_any_callers_until_it_expires() {
        let (mut cancelled, now) = (Cancelled::default(), Instant::now());
        let deadline = now + Duration::from_secs(1);
        (0..=MAX_CALLS as u64).for_each(|id| cancelled.add(id, call("a", deadline)));

        assert!(!cancelled.are_all_from("a", "w", now));
        assert!(cancelled.are_all_from("b", "w", deadline));
    }
}
