//! The gRPC API, its client, and the wire formats that pass through it.

pub mod admin;
pub mod admin_inbox;
pub mod bridge;
pub mod budget;
mod capture;
pub mod dial;
mod error_code;
pub mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod guard;
pub mod json;
pub mod jsonrpc;
pub mod limits;
pub mod link;
mod names;
pub mod operator_tasks;
pub mod paging;
pub mod readable;
mod timestamp;
pub mod tool_result;
pub mod turns;

pub use error_code::{ErrorCode, Form};
pub use timestamp::Timestamp;

/// The generated `switchboard.v1` package.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("switchboard.v1");

    impl Open {
        /// Its bytes, with those that follow in chunks.
        pub fn size(&self) -> usize {
            let remaining = if let Some(open::RequestKind::Message(message)) = &self.request_kind {
                message.remaining
            } else {
                0
            };
            prost::Message::encoded_len(self).saturating_add(usize::try_from(remaining).unwrap_or(usize::MAX))
        }
    }

    impl InboxItem {
        pub fn new(id: String, summary: String, detail: inbox_item::Detail) -> Self {
            use inbox_item::{Detail, Kind};
            let kind = match detail {
                Detail::Call(_) => Kind::Call,
                Detail::SignIn(_) => Kind::SignIn,
                Detail::Request(_) => Kind::Request,
                Detail::ToolChange(_) => Kind::ToolChange,
                Detail::Question(_) => Kind::Question,
                Detail::Review(_) => Kind::Review,
                Detail::Merge(_) => Kind::Merge,
                Detail::Fact(_) => Kind::Fact,
                Detail::Rule(_) => Kind::Rule,
                Detail::Join(_) => Kind::Join,
            };
            Self { kind: kind.into(), id, summary, detail: Some(detail), grant_id: None }
        }
    }

    impl std::fmt::Display for SignInAdvice {
        fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            write!(out, "{}. {}", self.cause, self.remedy)
        }
    }

    impl From<serde_json::Value> for Value {
        fn from(json: serde_json::Value) -> Self {
            use value::{Kind, List};
            let items = json.as_array().and_then(|_| serde::Deserialize::deserialize(&json).ok());
            let kind = match (json.as_i64(), items, json) {
                (Some(number), ..) => Kind::Number(number),
                (_, Some(items), _) => Kind::List(List { items }),
                (.., serde_json::Value::Bool(flag)) => Kind::Flag(flag),
                (.., serde_json::Value::String(text)) => Kind::Text(text),
                (.., other) => Kind::Text(other.to_string()),
            };
            Self { kind: Some(kind) }
        }
    }

    impl From<value::Kind> for serde_json::Value {
        fn from(kind: value::Kind) -> Self {
            match kind {
                value::Kind::Text(text) => text.into(),
                value::Kind::Number(number) => number.into(),
                value::Kind::Flag(flag) => flag.into(),
                value::Kind::List(list) => list.items.into(),
            }
        }
    }

    impl Refusal {
        pub fn new(code: crate::ErrorCode, text: impl std::fmt::Display) -> Self {
            use crate::{ErrorCode, Form};
            let reason = match (code.form(), code) {
                (Form::Refused(reason), _) => reason,
                (_, ErrorCode::UnknownConnector) => refusal::Reason::UnknownConnector,
                (_, ErrorCode::RateLimited | ErrorCode::StorageFailed) => refusal::Reason::Busy,
                _ if code.is_denial() => refusal::Reason::Forbidden,
                _ => refusal::Reason::Invalid,
            };
            Self { reason: reason.into(), text: text.to_string(), code: code.name().to_owned() }
        }
    }
}

/// The encoded file descriptors, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// What [`v1::ApiLevel`] is for this build.
pub const API_LEVEL: u32 = 8;
