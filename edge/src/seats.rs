//! The limit on connections. When it is reached, a newcomer takes the seat of whoever has gone
//! longest without being served, so idle and dripping connections can shut nobody out.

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

pub struct Seats {
    taken: Mutex<HashMap<u64, (Arc<Seat>, AbortHandle)>>,
    /// What the limit on open files allows.
    possible: usize,
    pub evicted: AtomicU64,
    pub refused: AtomicU64,
}

/// What is known of one connection.
#[derive(Default)]
pub struct Seat {
    number: u64,
    /// When it arrived, or last ended a request as an agent.
    last_served: AtomicU64,
    /// The core has accepted a credential on it.
    is_agent: AtomicBool,
    running: AtomicUsize,
    ended: AtomicU64,
}

impl Seats {
    /// Raises that limit first, which cannot be done in the cage.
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

    /// Ends another connection if need be. False if every seat has an agent's request running.
    pub fn make_room(&self, limit: usize) -> bool {
        let mut taken = self.taken.lock();
        if taken.len() < limit.min(self.possible) {
            return true;
        }
        let idle = taken.values().map(|(seat, _)| seat).filter(|seat| !seat.is_serving_agent());
        let longest = idle.min_by_key(|seat| seat.last_served.load(Relaxed)).map(|seat| seat.number);
        let Some((_, task)) = longest.and_then(|number| taken.remove(&number)) else {
            self.refused.fetch_add(1, Relaxed);
            return false;
        };
        drop(taken);
        task.abort();
        self.evicted.fetch_add(1, Relaxed);
        true
    }

    /// Seats the task that `start` spawns, which must [`Self::leave`] when it ends.
    pub fn take(&self, start: impl FnOnce(Arc<Seat>) -> AbortHandle) {
        let number = tick();
        let seat = Arc::new(Seat { number, last_served: number.into(), ..Seat::default() });
        let task = start(seat.clone());
        self.taken.lock().insert(number, (seat, task));
    }

    pub fn leave(&self, seat: &Seat) {
        self.taken.lock().remove(&seat.number);
    }
}

impl Seat {
    fn is_serving_agent(&self) -> bool {
        self.is_agent.load(Relaxed) && self.running.load(Relaxed) > 0
    }

    pub fn begin(self: &Arc<Self>) -> Running {
        self.running.fetch_add(1, Relaxed);
        Running(self.clone())
    }

    /// Resolves once a whole `period` has passed with no request.
    pub async fn until_quiet(&self, period: Duration) {
        loop {
            let ended = self.ended.load(Relaxed);
            tokio::time::sleep(period).await;
            if self.running.load(Relaxed) == 0 && self.ended.load(Relaxed) == ended {
                return;
            }
        }
    }
}

/// A request, until this is dropped.
pub struct Running(Arc<Seat>);

impl Running {
    pub fn credit_to_agent(&self) {
        self.0.is_agent.store(true, Relaxed);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let seat = &self.0;
        seat.running.fetch_sub(1, Relaxed);
        seat.ended.fetch_add(1, Relaxed);
        if seat.is_agent.load(Relaxed) {
            seat.last_served.store(tick(), Relaxed);
        }
    }
}
