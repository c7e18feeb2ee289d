//! What the files have in common: a map of named entries, each read into a type, with mistakes
//! and unknown keys reported by line.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use crate::{ConfigError, value::ValueReader, yaml::Document};

/// The keys that `T` takes.
pub(crate) fn keys_of<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys).cloned().collect()
}

/// The map at `at`. Nothing there is an empty map.
pub(crate) fn map_at(document: &Document, at: &[&str]) -> Result<Map<String, Value>, ConfigError> {
    match at.iter().fold(&document.root, |value, key| &value[key]) {
        Value::Null => Ok(Map::new()),
        Value::Object(map) => Ok(map.clone()),
        _ => Err(document.problem(at, "expected a map, with `name: value` on each line")),
    }
}

/// One problem for each key of `entry` that is not in `known`.
pub(crate) fn unknown_keys(
    document: &Document,
    at: &[&str],
    entry: &Map<String, Value>,
    known: &[String],
) -> Vec<ConfigError> {
    let problem = |key: &String| {
        let similarity = |known: &&String| (strsim::jaro_winkler(&key.to_lowercase(), known) * 1e6) as u32;
        let nearest = known.iter().max_by_key(similarity).map_or("", String::as_str);
        let text = format!("unknown key; the nearest known one is `{nearest}`");
        document.problem(&[at, &[key]].concat(), text)
    };
    entry.keys().filter(|key| !known.contains(key)).map(problem).collect()
}

/// Reads an entry. A key with no value counts as absent.
pub(crate) fn read<T: DeserializeOwned>(
    document: &Document,
    at: &[&str],
    mut entry: Map<String, Value>,
) -> Result<T, ConfigError> {
    entry.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(ValueReader(Value::Object(entry))).map_err(|error| {
        let inner = error.path().iter().filter_map(|segment| match segment {
            Segment::Map { key } => Some(key.clone()),
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        let keys: Vec<String> = at.iter().map(|key| (*key).to_owned()).chain(inner).collect();
        document.problem(&keys, error.inner())
    })
}

pub(crate) fn is_http_url(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// Text that may be written as a number or a boolean. `null` is empty.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(with = "Value", description = "", extend("type" = ["string", "number", "boolean", "null"]))]
pub(crate) struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Null => Ok(Self::default()),
            Value::String(text) => Ok(Self(text)),
            Value::Array(_) | Value::Object(_) => Err(D::Error::custom("expected text; put it in quotes")),
            other => Ok(Self(other.to_string())),
        }
    }
}

/// A length of time: seconds, or text such as `30m`. Zero means "not set".
#[derive(Clone, Copy, Debug, Default, JsonSchema)]
#[schemars(rename = "Span", with = "Value", extend("type" = ["string", "number"]))]
#[schemars(description = "Seconds, or a time such as 30m.")]
pub(crate) struct TimeSpan(pub Option<Duration>);

impl<'de> Deserialize<'de> for TimeSpan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let Scalar(text) = Scalar::deserialize(deserializer)?;
        let span = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text).ok(),
        };
        let wrong = || D::Error::custom("expected seconds, or a time such as 90s, 30m or 2h, up to a year");
        let span = span.filter(|span| *span <= YEAR).ok_or_else(wrong)?;
        Ok(Self((!span.is_zero()).then_some(span)))
    }
}
