//! `connect_timeout`, without the time that a server spends waiting for a processor. Otherwise many
//! that start together would time out together, and do so again at each retry.

use std::{sync::OnceLock, time::Duration};

use tokio::time::sleep;

use crate::os::{self, Activity};

const MIN_STEP: Duration = Duration::from_millis(10);
const MAX_STEP: Duration = Duration::from_secs(1);
/// However busy the machine, a start ends after this many times its limit.
const MAX_STRETCH: u32 = 30;

/// `None` if `work` took longer than `limit`. `keeper` is set once there is a local process.
pub(crate) async fn within<T>(
    limit: Duration,
    keeper: &OnceLock<u32>,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        value = work => Some(value),
        () = use_up(limit, keeper) => None,
        () = sleep(limit.saturating_mul(MAX_STRETCH)) => None,
    }
}

async fn use_up(limit: Duration, keeper: &OnceLock<u32>) {
    let (step, mut left, mut cpu_time) = ((limit / 10).clamp(MIN_STEP, MAX_STEP), limit, Duration::ZERO);
    while !left.is_zero() {
        sleep(step).await;
        let Some(keeper) = keeper.get() else {
            left = left.saturating_sub(step);
            continue;
        };
        let activity = Activity::of(*keeper).await;
        let used = activity.cpu_time.saturating_sub(std::mem::replace(&mut cpu_time, activity.cpu_time));
        // Behind `docker run`, the process that waits for a processor is no descendant.
        let elapsed = if activity.is_runnable { used.min(step) } else { step.mul_f64(os::processor_share()) };
        left = left.saturating_sub(elapsed);
    }
}
