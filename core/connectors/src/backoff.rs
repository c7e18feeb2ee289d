//! Exponential backoff. Retry crates wrap one operation; these delays are also reset by uptime, and their
//! count is reported.

use std::time::Duration;

const DELAYS_IN_SECONDS: [u64; 6] = [1, 2, 4, 8, 16, 30];
/// A process that stayed up this long was healthy, so its end starts the delays afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Backoff {
    failures: usize,
}

impl Backoff {
    /// The wait after a process that was up for `uptime` ended, or never came up.
    pub(crate) fn after_failure(&mut self, uptime: Duration) -> Duration {
        self.failures = if uptime >= HEALTHY_AFTER { 1 } else { self.failures + 1 };
        Duration::from_secs(DELAYS_IN_SECONDS[self.failures.min(DELAYS_IN_SECONDS.len()) - 1])
    }

    /// Failures in a row.
    pub(crate) fn failures(&self) -> usize {
        self.failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_to_thirty_seconds_and_start_afresh_after_a_minute_up() {
        let mut backoff = Backoff::default();
        let delays =
            [0, 0, 59, 0, 0, 0, 0, 60, 0].map(|up| backoff.after_failure(Duration::from_secs(up)).as_secs());
        assert_eq!(delays, [1, 2, 4, 8, 16, 30, 30, 1, 2]);
    }
}
