//! A point in time is a [`Timestamp`]. This is how one is written.

use jiff::Timestamp;

/// A time as the logs and files have it: `2026-10-01T12:00:00.000Z`.
pub fn iso_time(time: Timestamp) -> String {
    format!("{time:.3}")
}
