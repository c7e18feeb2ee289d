//! Showing that a slow step is under way.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use switchboard_process::text::printable;

/// Turns on a terminal's standard error until it is dropped; elsewhere it prints nothing.
pub fn spinner(text: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let bar = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_message(printable(text))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
