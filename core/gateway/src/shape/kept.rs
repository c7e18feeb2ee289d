//! The whole of each result that was cut: in memory, for its agent alone, for a while.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::Source;
use crate::{Gateway, identity::Agent};

/// Since it was made or last read.
pub(crate) const LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_RESULTS_PER_AGENT: usize = 64;
pub(super) const MAX_BYTES_PER_AGENT: usize = 64 << 20;
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone)]
struct Entry {
    handle: String,
    connector: String,
    tool: Option<String>,
    text: Arc<String>,
    used: Instant,
}

/// By agent, the least recently used first.
#[derive(Default)]
pub(crate) struct Kept(Mutex<HashMap<String, VecDeque<Entry>>>);

fn bytes(entries: &VecDeque<Entry>) -> usize {
    entries.iter().map(|entry| entry.text.len()).sum()
}

impl Kept {
    pub(super) fn keep(&self, source: &Source, handle: String, mut text: String, now: Instant) {
        text.shrink_to_fit();
        let (connector, tool) = (source.connector.clone(), source.tool.clone());
        self.insert(
            &source.caller.agent.name,
            Entry { handle, connector, tool, text: text.into(), used: now },
        );
    }

    fn insert(&self, agent: &str, entry: Entry) {
        let mut agents = self.0.lock();
        let own = agents.entry(agent.to_owned()).or_default();
        own.push_back(entry);
        while own.len() > MAX_RESULTS_PER_AGENT || bytes(own) > MAX_BYTES_PER_AGENT {
            own.pop_front();
        }
        // Whoever holds most gives way, so that a greedy agent costs a modest one nothing.
        while agents.values().map(bytes).sum::<usize>() > MAX_BYTES {
            agents.values_mut().max_by_key(|entries| bytes(entries)).and_then(VecDeque::pop_front);
        }
    }

    fn take_up(&self, agent: &str, handle: &str, now: Instant) -> Option<Entry> {
        let mut agents = self.0.lock();
        let own = agents.get_mut(agent)?;
        let entry = own.remove(own.iter().position(|entry| entry.handle == handle)?)?;
        let entry = (now < entry.used + LIFETIME).then_some(Entry { used: now, ..entry })?;
        own.push_back(entry.clone());
        Some(entry)
    }

    pub(super) fn sweep(&self, now: Instant) {
        self.0.lock().retain(|_, entries| {
            entries.retain(|entry| now < entry.used + LIFETIME);
            !entries.is_empty()
        });
    }

    /// A later agent of the same name is another agent.
    pub(crate) fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        self.0.lock().retain(|agent, _| is_known(agent));
    }
}

impl Gateway {
    /// A result is the agent's for as long as the tool that gave it is.
    pub(crate) fn kept_result(&self, agent: &Agent, handle: &str) -> Option<Arc<String>> {
        let entry = self.shaping.kept.take_up(&agent.name, handle, Instant::now())?;
        let is_granted = entry.tool.is_none_or(|tool| self.policy().may_use(agent, &entry.connector, &tool));
        is_granted.then_some(entry.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(handle: impl ToString, text: &Arc<String>, used: Instant) -> Entry {
        Entry { handle: handle.to_string(), connector: "c".into(), tool: None, text: text.clone(), used }
    }

    #[test]
    fn a_result_lasts_while_its_own_agent_reads_it() {
        let (kept, start, almost) = (Kept::default(), Instant::now(), LIFETIME - Duration::from_secs(1));
        kept.insert("a", entry("read", &Arc::default(), start));
        kept.insert("a", entry("idle", &Arc::default(), start));
        assert!(kept.take_up("b", "read", start).is_none());
        assert!(kept.take_up("a", "read", start + almost).is_some());
        assert!(kept.take_up("a", "idle", start + LIFETIME).is_none());
        assert!(kept.take_up("a", "read", start + 2 * almost).is_some());
        kept.sweep(start + 3 * LIFETIME);
        assert!(kept.0.lock().is_empty());
    }

    #[test]
    fn the_limits_fall_on_the_oldest_results_of_the_greediest_agents() {
        let (kept, now) = (Kept::default(), Instant::now());
        let (small, large) = (Arc::new("x".to_owned()), Arc::new("x".repeat(MAX_BYTES_PER_AGENT / 8)));
        (0..=MAX_RESULTS_PER_AGENT).for_each(|number| kept.insert("modest", entry(number, &small, now)));
        for agent in ["a", "b", "c", "d", "e"] {
            (0..10).for_each(|number| kept.insert(agent, entry(number, &large, now)));
            assert!(bytes(&kept.0.lock()[agent]) <= MAX_BYTES_PER_AGENT);
            assert!(kept.take_up(agent, "9", now).is_some());
        }
        assert!(kept.0.lock().values().map(bytes).sum::<usize>() <= MAX_BYTES);
        assert!(kept.take_up("modest", "0", now).is_none() && kept.take_up("modest", "1", now).is_some());
    }
}
