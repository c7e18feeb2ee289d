//! The limit on connections. At the limit, a new connection evicts the one that was served least
//! recently, so idle and slow connections cannot lock other clients out.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::AbortHandle;

const WANTED_DESCRIPTORS: u64 = 65_536;
/// For the listeners, the link to the core and the runtime.
const SPARE_DESCRIPTORS: u64 = 64;

/// Orders connections without reading a clock.
static TICKS: AtomicU64 = AtomicU64::new(0);

fn tick() -> u64 {
    TICKS.fetch_add(1, Relaxed)
}

pub struct ConnectionSlots {
    taken: Mutex<HashMap<u64, (Arc<ConnectionSlot>, AbortHandle)>>,
    /// What the limit on open files allows.
    possible: usize,
    pub evicted: AtomicU64,
    pub refused: AtomicU64,
}

/// What is known of one connection.
#[derive(Default)]
pub struct ConnectionSlot {
    number: u64,
    /// The tick at which it was accepted, or last finished an authenticated request.
    last_served: AtomicU64,
    /// The core has accepted a credential on it.
    is_authenticated: AtomicBool,
    running: AtomicUsize,
    ended: AtomicU64,
}

impl ConnectionSlots {
    /// Raises the limit on open files first, which the sandbox would forbid.
    pub fn within_file_limit() -> Self {
        let limit = getrlimit(Resource::Nofile);
        let current = Some(WANTED_DESCRIPTORS.min(limit.maximum.unwrap_or(u64::MAX)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(WANTED_DESCRIPTORS);
        let possible = descriptors.saturating_sub(SPARE_DESCRIPTORS).max(1) as usize;
        Self { taken: Mutex::default(), possible, evicted: 0.into(), refused: 0.into() }
    }

    pub fn count(&self) -> usize {
        self.taken.lock().len()
    }

    /// Ends another connection if need be. False if every connection has an agent's request running.
    pub fn make_room(&self, limit: usize) -> bool {
        let mut taken = self.taken.lock();
        if taken.len() < limit.min(self.possible) {
            return true;
        }
        let idle = taken.values().map(|(slot, _)| slot).filter(|slot| !slot.is_serving_agent());
        let longest = idle.min_by_key(|slot| slot.last_served.load(Relaxed)).map(|slot| slot.number);
        let Some((_, task)) = longest.and_then(|number| taken.remove(&number)) else {
            self.refused.fetch_add(1, Relaxed);
            return false;
        };
        drop(taken);
        task.abort();
        self.evicted.fetch_add(1, Relaxed);
        true
    }

    /// Gives a slot to the task that `start` spawns, which must call [`Self::release`] when it ends.
    pub fn acquire(&self, start: impl FnOnce(Arc<ConnectionSlot>) -> AbortHandle) {
        let number = tick();
        let slot =
            Arc::new(ConnectionSlot { number, last_served: number.into(), ..ConnectionSlot::default() });
        let task = start(slot.clone());
        self.taken.lock().insert(number, (slot, task));
    }

    pub fn release(&self, slot: &ConnectionSlot) {
        self.taken.lock().remove(&slot.number);
    }
}

impl ConnectionSlot {
    fn is_serving_agent(&self) -> bool {
        self.is_authenticated.load(Relaxed) && self.running.load(Relaxed) > 0
    }

    pub fn begin(self: &Arc<Self>) -> RequestGuard {
        self.running.fetch_add(1, Relaxed);
        RequestGuard(self.clone())
    }

    /// Resolves once a whole `period` has passed with no request.
    pub async fn until_idle(&self, period: Duration) {
        loop {
            let ended = self.ended.load(Relaxed);
            tokio::time::sleep(period).await;
            if self.running.load(Relaxed) == 0 && self.ended.load(Relaxed) == ended {
                return;
            }
        }
    }
}

/// Counts a request as running until it is dropped.
pub struct RequestGuard(Arc<ConnectionSlot>);

impl RequestGuard {
    pub fn mark_authenticated(&self) {
        self.0.is_authenticated.store(true, Relaxed);
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let slot = &self.0;
        slot.running.fetch_sub(1, Relaxed);
        slot.ended.fetch_add(1, Relaxed);
        if slot.is_authenticated.load(Relaxed) {
            slot.last_served.store(tick(), Relaxed);
        }
    }
}
