//! Each agent's `rate`: at most so many calls in any span of its period.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use switchboard_config::limits::Rate;

/// When each limited agent made the calls that still count.
#[derive(Default)]
pub(crate) struct Rates(Mutex<HashMap<String, VecDeque<Instant>>>);

impl Rates {
    /// Counts one call, or says how long it is until one may be made. A refusal does not count.
    pub(crate) fn take(&self, agent: &str, rate: Rate, now: Instant) -> Result<(), Duration> {
        let mut agents = self.0.lock();
        let calls = agents.entry(agent.to_owned()).or_default();
        while calls.pop_front_if(|call| now - *call >= rate.period).is_some() {}
        if let Some(blocking) = calls.len().checked_sub(rate.calls).and_then(|index| calls.get(index)) {
            return Err(*blocking + rate.period - now);
        }
        calls.push_back(now);
        Ok(())
    }

    pub(crate) fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        self.0.lock().retain(|agent, _| is_known(agent));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_call_is_refused_exactly_when_the_last_period_is_full(gaps in prop::collection::vec(0..40_u64, 1..60), calls in 1..6_usize) {
            let (rates, rate) = (Rates::default(), Rate { calls, period: Duration::from_secs(60) });
            let (mut now, mut made) = (Instant::now(), Vec::new());
            for gap in gaps {
                now += Duration::from_secs(gap);
                made.retain(|call| now - *call < rate.period);
                match rates.take("a", rate, now) {
                    Ok(()) => made.push(now),
                    Err(wait) => prop_assert_eq!((made.len(), now + wait), (calls, made[0] + rate.period)),
                }
                prop_assert!(made.len() <= calls);
            }
        }
    }
}
