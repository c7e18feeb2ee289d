//! The gRPC API, its client, and the wire formats that pass through it.

pub mod admin;
pub mod budget;
pub mod dial;
pub mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod json;
pub mod jsonrpc;
pub mod limits;
pub mod link;
pub mod operator_tasks;
pub mod prometheus;
pub mod tool_result;
pub mod turns;

/// The generated `switchboard.v1` package.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("switchboard.v1");

    impl Open {
        /// Its bytes, with those that follow in chunks.
        pub fn size(&self) -> usize {
            let remaining =
                if let Some(open::Ask::Message(message)) = &self.ask { message.remaining } else { 0 };
            prost::Message::encoded_len(self).saturating_add(usize::try_from(remaining).unwrap_or(usize::MAX))
        }
    }

    impl Refusal {
        pub fn new(reason: refusal::Reason, text: impl std::fmt::Display) -> Self {
            Self { reason: reason.into(), text: text.to_string() }
        }
    }
}

/// The encoded file descriptors, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// What [`v1::ApiLevel`] is for this build.
pub const API_LEVEL: u32 = 2;
