//! The one error of a call.

use std::fmt::Display;

use bytes::Bytes;
use switchboard_proto::{ErrorCode, json::Object, tool_result::error_result, v1::Refusal};

/// The message is for people and models. Programs go by the code, which also says whether the call
/// may have run.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
    /// With [`ErrorCode::ConnectorRejected`]: the server's JSON-RPC error object.
    pub upstream: Option<Bytes>,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { code, message: message.to_string(), upstream: None }
    }

    pub fn unauthenticated() -> Self {
        Self::new(ErrorCode::Unauthenticated, "invalid or missing token")
    }

    pub fn invalid_arguments(message: impl Display) -> Self {
        Self::new(ErrorCode::InvalidArguments, message)
    }

    /// What a caller is told of a panic.
    pub fn panicked() -> Self {
        Self::new(ErrorCode::Internal, "internal error; the call may have run")
    }

    pub fn to_tool_result(&self) -> Object {
        error_result(self.code, &format!("Switchboard: {self}"))
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let way_out = if error.code == ErrorCode::UnknownConnector { ". See `sb connect list`." } else { "" };
        error.code.status(&format!("{error}{way_out}"))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(error.code, error)
    }
}

impl From<switchboard_store::Error> for Error {
    fn from(error: switchboard_store::Error) -> Self {
        Self::new(ErrorCode::StorageFailed, error)
    }
}

impl From<switchboard_store::rusqlite::Error> for Error {
    fn from(error: switchboard_store::rusqlite::Error) -> Self {
        switchboard_store::Error::from(error).into()
    }
}
