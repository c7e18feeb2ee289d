//! Giving freed memory back to the system.

use std::time::Duration;

const EVERY: Duration = Duration::from_secs(3);

/// The allocator does so only while it is in use, so a process that goes idle after a large result
/// would keep it all. Runs for ever, on the serving thread.
pub async fn give_back() {
    loop {
        tokio::time::sleep(EVERY).await;
        mimalloc::collect(true);
    }
}
