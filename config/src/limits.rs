//! An agent's `rate` and `expires`.

use std::{fmt, time::Duration};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Deserializer, de::Error};

use crate::entry::Scalar;

/// The core remembers the time of each call that counts.
const MAX_CALLS: usize = 1_000_000;
const MAX_PERIOD: Duration = Duration::from_secs(31 * 24 * 3600);

/// `600/min`, `5/s`, `100/2h`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub calls: usize,
    pub period: Duration,
}

impl Rate {
    fn parse(text: &str) -> Option<Self> {
        let (calls, period) = text.split_once('/')?;
        let period = period.trim().to_lowercase();
        let count = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
        let period = humantime::parse_duration(&format!("{count}{period}")).ok()?;
        let calls = calls.trim().parse().ok().filter(|calls| (1..=MAX_CALLS).contains(calls))?;
        (!period.is_zero() && period <= MAX_PERIOD).then_some(Self { calls, period })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.calls, humantime::format_duration(self.period))
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Scalar::deserialize(deserializer)?.0).ok_or_else(|| {
            D::Error::custom(
                "expected a rate such as 600/min or 100/2h: 1 to 1000000 calls, in up to 31 days",
            )
        })
    }
}

/// A time with its offset, or a date, which means the start of that day in UTC.
pub(crate) fn timestamp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let Scalar(text) = Scalar::deserialize(deserializer)?;
    let date = || TimeZone::UTC.to_timestamp(Date::strptime("%F", &text)?.into());
    let wrong =
        |_| D::Error::custom("expected a date such as 2027-01-31, or a time such as 2027-01-31T18:00:00Z");
    text.parse().or_else(|_: jiff::Error| date()).map(Some).map_err(wrong)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_write_them() {
        let read = |text| Rate::parse(text).map(|rate| (rate.calls, rate.period.as_secs()));
        assert_eq!(
            ["600/min", "5 / s", "100/2h", "9/Day"].map(read),
            [(600, 60), (5, 1), (100, 7200), (9, 86400)].map(Some)
        );
        assert_eq!(["600", "0/min", "-1/s", "5/0s", "5/year", "x/y"].map(read), [None; 6]);
    }
}
