//! The tools' arguments. A model reads the doc comments of the fields.

use schemars::JsonSchema;
use serde::Deserialize;

use super::mailbox::Range;

const DEFAULT_LIMIT: i64 = 5;
const MAX_LIMIT: i64 = 50;

// Each part is parsed alone, since an error inside a flattened struct cannot name its field.
#[derive(JsonSchema)]
pub(super) struct Both<A, B> {
    #[serde(flatten)]
    _first: A,
    #[serde(flatten)]
    _second: B,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Namespaced {
    /// Keeps one subject's mail apart.
    pub namespace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct MessageArgs {
    pub message: String,
    /// Not needed: your key says who you are.
    pub from_agent: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct SendArgs {
    /// An agent's name, a session's, `operator` or `all`.
    pub to: String,
    /// The id of a message whose conversation this continues.
    pub thread: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct MessageId {
    /// The message's id.
    pub id: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Paging {
    /// Default 5, at most 50.
    limit: Option<i64>,
    offset: Option<i64>,
}

impl Paging {
    pub fn range(self) -> Range {
        Range {
            limit: self.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT) as u32,
            offset: self.offset.unwrap_or(0).clamp(0, u32::MAX.into()) as u32,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct CheckArgs {
    /// Not needed: your key says who you are.
    pub agent: Option<String>,
    /// Default true.
    pub include_broadcasts: Option<bool>,
    /// Whole messages instead of previews.
    pub include_body: Option<bool>,
    /// Return whole messages and mark them as read.
    pub auto_ack: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct WaitArgs {
    /// Default 45, at most 55. If nothing came, call again.
    #[serde(alias = "timeout", default, deserialize_with = "crate::arguments::unlisted_number")]
    pub timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListArgs {
    /// Whole messages instead of previews.
    pub include_body: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct CleanArgs {
    /// Drop mail older than this. Default 24; 0 drops all.
    pub hours: Option<u32>,
}
