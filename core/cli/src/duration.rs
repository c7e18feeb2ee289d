//! Lengths of time, as flags take them.

use std::time::Duration;

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "give a length of time, such as 30s, 15m, 2h or 7d")
}
