//! What an audit line holds.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use switchboard_process::text::clip;
use switchboard_proto::{json, json::Object};

/// Names come from the caller, and must not let it write lines of any length.
pub(super) const MAX_NAME_CHARS: usize = 200;
const MAX_ARGUMENTS: usize = 64;

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Line<'a> {
    pub ts: &'a str,
    /// Only a call that was sent to its connector has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    pub agent: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<&'a str>,
    pub server: &'a str,
    pub method: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<&'a str>,
    /// What an operator's action was about, or the tool whose task or app a request was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<&'a str>,
    pub via: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ms: Option<u64>,
    pub ok: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
    /// The id under which the operator was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<usize>,
    #[serde(flatten)]
    pub shaped: Option<Shaped>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<&'a Shapes>,
}

impl Line<'_> {
    pub(super) fn encode(self, now: Timestamp) -> Vec<u8> {
        let mut text = Vec::with_capacity(256);
        json::write(&mut text, &Line { ts: &switchboard_model::time::iso_time(now), ..self });
        text.push(b'\n');
        text
    }
}

/// Each argument's name, with its length if it is text and otherwise its type.
pub(crate) struct Shapes(Vec<(String, Shape)>);

#[derive(Serialize)]
#[serde(untagged)]
enum Shape {
    Length(usize),
    Type(&'static str),
}

impl Serialize for Shapes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, shape)| (name, shape)))
    }
}

pub(crate) fn argument_shapes(arguments: &Object) -> Shapes {
    let shape = |value: &Bytes| match value.first() {
        Some(b'"') => {
            let text = serde_json::from_slice::<String>(value);
            Shape::Length(text.map_or(value.len() - 2, |text| text.chars().count()))
        }
        Some(b't' | b'f') => Shape::Type("boolean"),
        Some(b'{' | b'[' | b'n') => Shape::Type("object"),
        _ => Shape::Type("number"),
    };

    let shapes = arguments.iter().map(|(name, value)| (clip(name, MAX_NAME_CHARS).to_owned(), shape(value)));
    Shapes(shapes.take(MAX_ARGUMENTS).collect())
}

/// What shaping did to a result, for the audit log.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Shaped {
    /// The size that the connector gave it.
    #[serde(skip)]
    pub bytes: usize,
    pub sent: usize,
    /// It was over `max_result_kb`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub capped: bool,
    /// It was over what clients take.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trimmed: bool,
}
