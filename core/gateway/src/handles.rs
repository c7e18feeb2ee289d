//! What an agent can come back for by a handle, until it expires: a held call, a parked call or the
//! rest of a result. It is in memory only.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;

pub struct Handles<T> {
    /// Oldest first.
    entries: IndexMap<String, Entry<T>>,
    lifetime: Duration,
}

pub struct Entry<T> {
    pub agent: String,
    pub bytes: usize,
    pub expires: Timestamp,
    pub value: T,
}

impl<T> Handles<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self { entries: IndexMap::new(), lifetime }
    }

    pub fn insert(&mut self, handle: String, agent: &str, bytes: usize, value: T, now: Timestamp) {
        self.entries
            .insert(handle, Entry { agent: agent.to_owned(), bytes, expires: now + self.lifetime, value });
    }

    /// `None` also if it is another agent's, or has expired.
    pub fn get(&mut self, agent: &str, handle: &str, now: Timestamp) -> Option<&mut Entry<T>> {
        self.entries.get_mut(handle).filter(|entry| entry.agent == agent && now < entry.expires)
    }

    /// As [`Self::get`], and its lifetime begins again.
    pub fn renew(&mut self, agent: &str, handle: &str, now: Timestamp) -> Option<&mut Entry<T>> {
        let expires = now + self.lifetime;
        let entry = self.get(agent, handle, now)?;
        entry.expires = expires;
        Some(entry)
    }

    pub fn remove(&mut self, handle: &str) -> Option<Entry<T>> {
        self.entries.shift_remove(handle)
    }

    pub fn remove_if(&mut self, is_chosen: impl Fn(&str, &Entry<T>) -> bool) -> Vec<(String, Entry<T>)> {
        self.entries.extract_if(.., |handle, entry| is_chosen(handle, entry)).collect()
    }

    pub fn remove_expired(&mut self, now: Timestamp) -> Vec<(String, Entry<T>)> {
        self.remove_if(|_, entry| entry.expires <= now)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Entry<T>)> {
        self.entries.iter().map(|(handle, entry)| (handle.as_str(), entry))
    }

    /// How many handles the agent has, and their bytes.
    pub fn usage(&self, agent: &str) -> (usize, usize) {
        let own = self.entries.values().filter(|entry| entry.agent == agent);
        own.fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.bytes))
    }
}
