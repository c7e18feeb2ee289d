//! Taking known credentials out of any output.

mod context;
mod finder;
mod replace;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use finder::{Finder, Replacement};
use memchr::memmem;
use parking_lot::Mutex;

use crate::{Secret, secret::MAX_NAME_CHARS};

/// How a marker begins. The credential's name and `]` follow.
const MARKER: &str = "[redacted:";
/// The name in the marker of any agent's key.
const AGENT_KEY: &str = "agent_key";

/// How many credentials that were learnt from one source stay hidden, the latest first.
const MAX_ROTATED: usize = 32;

/// A set of credentials to hide. Clones share it.
#[derive(Clone, Default)]
pub struct Redactor(Arc<Mutex<RedactorState>>);

#[derive(Default)]
struct RedactorState {
    registered: BTreeMap<u64, Vec<Secret>>,
    last_id: u64,
    learnt: BTreeMap<String, VecDeque<Secret>>,
    /// Built at the first use after a change.
    finder: Option<Arc<Finder>>,
}

/// Keeps some credentials hidden until it is dropped.
pub struct Registration {
    redactor: Redactor,
    id: u64,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut known = self.redactor.0.lock();
        if known.registered.remove(&self.id).is_some() {
            known.finder = None;
        }
    }
}

impl Redactor {
    pub fn new(secrets: &[Secret]) -> Self {
        Self(Arc::new(Mutex::new(RedactorState {
            registered: [(0, secrets.to_vec())].into(),
            ..RedactorState::default()
        })))
    }

    #[must_use]
    pub fn register(&self, secrets: Vec<Secret>) -> Registration {
        let mut known = self.0.lock();
        known.last_id += 1;
        let id = known.last_id;
        if !secrets.is_empty() {
            known.registered.insert(id, secrets);
            known.finder = None;
        }
        Registration { redactor: self.clone(), id }
    }

    /// Hides credentials that `source` replaces from time to time, such as a sign-in's tokens.
    pub fn learn(&self, source: &str, secrets: &[Secret]) {
        let known = &mut *self.0.lock();
        let learnt = known.learnt.entry(source.to_owned()).or_default();
        for secret in secrets {
            match learnt.iter().position(|known| known == secret) {
                Some(place) => drop(learnt.remove(place)),
                None => known.finder = None,
            }
            learnt.push_front(secret.clone());
        }
        learnt.truncate(MAX_ROTATED.max(secrets.len()));
    }

    /// Valid JSON stays valid.
    pub fn json(&self, json: Bytes) -> Bytes {
        self.replace(&json, true).map_or(json, Bytes::from)
    }

    /// Any bytes. `None` if they hold no credential.
    pub fn bytes(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.replace(text, false)
    }

    pub fn text(&self, text: String) -> String {
        self.bytes(text.as_bytes()).map_or(text, |clean| String::from_utf8_lossy(&clean).into_owned())
    }

    /// The name in the first marker that `text` holds for a known credential.
    pub fn marker_in(&self, text: &[u8]) -> Option<String> {
        let after = |at: usize| &text[at + MARKER.len()..];
        static FINDER: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new(MARKER));
        let mut markers = FINDER.find_iter(text).map(after).peekable();
        markers.peek()?;
        let names: HashSet<String> = {
            let RedactorState { registered, learnt, .. } = &*self.0.lock();
            let all = registered.values().flatten().chain(learnt.values().flatten());
            all.map(Secret::name).chain([AGENT_KEY]).map(str::to_owned).collect()
        };
        markers.find_map(|rest| {
            let end = rest.iter().take(MAX_NAME_CHARS + 1).position(|byte| *byte == b']')?;
            names.get(str::from_utf8(&rest[..end]).ok()?).cloned()
        })
    }

    /// The name of a configured credential that `json` holds.
    pub fn credential_in(&self, json: &[u8]) -> Option<String> {
        self.finder().find(json, true).into_iter().find_map(|(_, replacement)| match replacement {
            Replacement::Marker(name) if name != AGENT_KEY => Some(name.to_owned()),
            _ => None,
        })
    }

    fn finder(&self) -> Arc<Finder> {
        let RedactorState { registered, learnt, finder, .. } = &mut *self.0.lock();
        let all = registered.values().flatten().chain(learnt.values().flatten());
        finder.get_or_insert_with(|| Arc::new(Finder::new(all))).clone()
    }

    fn replace(&self, text: &[u8], is_json: bool) -> Option<Vec<u8>> {
        let finder = self.finder();
        replace::replace(text, finder.find(text, is_json), is_json)
    }
}
