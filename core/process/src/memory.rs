//! Giving memory back to the system.

use std::time::Duration;

use crate::os;
pub use crate::os::trim_heap;

const EVERY: Duration = Duration::from_secs(3);
/// By then a process has usually done all that it does only once.
const START_UP: Duration = Duration::from_secs(10);

/// Lets go of what only the start needed, such as the code that reads arguments and opens the home.
/// It is done once: after every pause, it would slow each call that follows one.
pub fn release_start_up() {
    trim_heap();
    os::unmap_program();
}

/// For a process that runs on after its start.
pub async fn release_start_up_soon() {
    tokio::time::sleep(START_UP).await;
    release_start_up();
}

/// The allocator gives freed memory back only while it is in use, so a process that goes idle after
/// a large result would keep it all. Runs for ever, on the serving thread.
pub async fn give_back() {
    tokio::spawn(release_start_up_soon());
    loop {
        tokio::time::sleep(EVERY).await;
        mimalloc::collect(true);
    }
}
