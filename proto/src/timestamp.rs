//! A point in time, as messages hold it.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// A `google.protobuf.Timestamp`. It is written as `2026-10-01T12:00:00.000Z`, in JSON too.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, prost::Message)]
#[serde(from = "jiff::Timestamp")]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

impl Timestamp {
    /// One that is out of range reads as the start of 1970.
    pub fn get(self) -> jiff::Timestamp {
        jiff::Timestamp::new(self.seconds, self.nanos).unwrap_or_default()
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        let nanos = time.as_nanosecond();
        Self {
            seconds: nanos.div_euclid(NANOS_PER_SECOND) as i64,
            nanos: nanos.rem_euclid(NANOS_PER_SECOND) as i32,
        }
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.3}", self.get())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::v1::{ArpProfile, ContactPolicy};

    #[test]
    fn json_has_times_in_milliseconds_and_enums_by_name() {
        for text in ["2026-10-01T12:00:00.000Z", "1969-12-31T23:59:59.250Z"] {
            let last_seen = Some(text.parse::<jiff::Timestamp>().unwrap().into());
            let contact_policy = ContactPolicy::InfoAuto.into();
            let shown = json!(ArpProfile { last_seen, contact_policy, ..Default::default() });
            assert_eq!([&shown["last_seen"], &shown["contact_policy"]], [text, "info-auto"]);
        }
    }
}
