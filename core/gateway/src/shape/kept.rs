//! The whole of each result that was cut: in memory, for its agent alone, for a while.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use switchboard_model::call::Call;

use crate::handles::Handles;

/// Since it was made or last read.
pub(crate) const LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_RESULTS_PER_AGENT: usize = 64;
pub(super) const MAX_BYTES_PER_AGENT: usize = 64 << 20;
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(super) struct KeptResult {
    pub connector: String,
    /// `None` for one of our own.
    pub tool: Option<String>,
    pub text: Arc<String>,
}

pub(super) struct Kept(Mutex<Handles<KeptResult>>);

impl Default for Kept {
    fn default() -> Self {
        Self(Mutex::new(Handles::new(LIFETIME)))
    }
}

/// Returns whether the agent had a result.
fn drop_least_recent(results: &mut Handles<KeptResult>, agent: &str) -> bool {
    let oldest =
        results.iter().filter(|(_, entry)| entry.agent == agent).min_by_key(|(_, entry)| entry.expires);
    oldest.map(|(handle, _)| handle.to_owned()).is_some_and(|handle| results.remove(&handle).is_some())
}

/// If all results together are too large, the agent that has most.
fn greediest(results: &Handles<KeptResult>) -> Option<String> {
    let mut bytes = HashMap::<&str, usize>::new();
    results.iter().for_each(|(_, entry)| *bytes.entry(&entry.agent).or_default() += entry.bytes);
    let is_full = bytes.values().sum::<usize>() > MAX_BYTES;
    bytes.into_iter().max_by_key(|(_, bytes)| *bytes).filter(|_| is_full).map(|(agent, _)| agent.to_owned())
}

impl Kept {
    pub(super) fn keep(&self, call: &Call, handle: String, mut text: String, now: Timestamp) {
        text.shrink_to_fit();
        let result =
            KeptResult { connector: call.connector.clone(), tool: call.tool.clone(), text: text.into() };
        self.insert(&call.caller.agent.name, handle, result, now);
    }

    fn insert(&self, agent: &str, handle: String, result: KeptResult, now: Timestamp) {
        let results = &mut *self.0.lock();
        results.insert(handle, agent, result.text.len(), result, now);
        let is_over = |(count, bytes)| count > MAX_RESULTS_PER_AGENT || bytes > MAX_BYTES_PER_AGENT;
        while is_over(results.usage(agent)) && drop_least_recent(results, agent) {}
        // Whoever holds most gives way, so that a greedy agent costs a modest one nothing.
        while greediest(results).is_some_and(|agent| drop_least_recent(results, &agent)) {}
    }

    pub(super) fn read(&self, agent: &str, handle: &str, now: Timestamp) -> Option<KeptResult> {
        self.0.lock().renew(agent, handle, now).map(|entry| entry.value.clone())
    }

    pub(super) fn sweep(&self, now: Timestamp) {
        self.0.lock().remove_expired(now);
    }

    pub(super) fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        self.0.lock().remove_if(|_, entry| !is_known(&entry.agent));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insert(kept: &Kept, agent: &str, handle: impl ToString, text: &Arc<String>, now: Timestamp) {
        kept.insert(
            agent,
            handle.to_string(),
            KeptResult { connector: "c".into(), tool: None, text: text.clone() },
            now,
        );
    }

    #[test]
    fn a_result_lasts_while_its_own_agent_reads_it() {
        let (kept, start, almost) = (Kept::default(), Timestamp::now(), LIFETIME - Duration::from_secs(1));
        insert(&kept, "a", "read", &Arc::default(), start);
        insert(&kept, "a", "idle", &Arc::default(), start);
        assert!(kept.read("b", "read", start).is_none());
        assert!(kept.read("a", "read", start + almost).is_some());
        assert!(kept.read("a", "idle", start + LIFETIME).is_none());
        assert!(kept.read("a", "read", start + 2 * almost).is_some());
        kept.sweep(start + 3 * LIFETIME);
        assert_eq!(kept.0.lock().iter().count(), 0);
    }

    #[test]
    fn the_limits_fall_on_the_oldest_results_of_the_greediest_agents() {
        let (kept, now) = (Kept::default(), Timestamp::now());
        let (small, large) = (Arc::new("x".to_owned()), Arc::new("x".repeat(MAX_BYTES_PER_AGENT / 8)));
        (0..=MAX_RESULTS_PER_AGENT).for_each(|number| insert(&kept, "modest", number, &small, now));
        for agent in ["a", "b", "c", "d", "e"] {
            (0..10).for_each(|number| insert(&kept, agent, format!("{agent}{number}"), &large, now));
            assert!(kept.0.lock().usage(agent).1 <= MAX_BYTES_PER_AGENT);
            assert!(kept.read(agent, &format!("{agent}9"), now).is_some());
        }
        assert!(kept.0.lock().iter().map(|(_, entry)| entry.bytes).sum::<usize>() <= MAX_BYTES);
        assert!(kept.read("modest", "0", now).is_none() && kept.read("modest", "1", now).is_some());
    }
}
