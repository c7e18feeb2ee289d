//! What requests to a remote server and to its authorization server have in common.

pub(crate) mod address;
pub(crate) mod body;
mod challenge;
mod error;

pub(crate) use challenge::{Challenge, add_scopes};
pub(crate) use error::{HttpError, HttpResult};

pub(crate) const SESSION_HEADER: &str = "mcp-session-id";
pub(crate) const VERSION_HEADER: &str = "mcp-protocol-version";
pub(crate) const JSON_OR_EVENTS: &str = "application/json, text/event-stream";
