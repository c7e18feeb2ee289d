//! The ways in which a request is refused, in OAuth's words.

use std::time::Duration;

use switchboard_proto::v1::OauthFault;
use switchboard_store::rusqlite;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("")]
    Closed,
    /// An OAuth error code, and its description.
    #[error("{1}")]
    Invalid(&'static str, String),
    #[error("The client is unknown, or its secret is wrong.")]
    UnknownClient,
    #[error("This link is wrong, or too old.")]
    UnknownLink,
    #[error("{0}")]
    Conflict(&'static str),
    #[error("Too many requests have come from this address. Try again in {} s.", .0.as_secs() + 1)]
    Throttled(Duration),
    #[error("{0}")]
    Unavailable(&'static str),
    /// The cause goes to the log alone.
    #[error("The server cannot use its database. Try again later.")]
    Store(#[from] switchboard_store::Error),
}

impl Fault {
    pub(crate) fn request(description: impl Into<String>) -> Self {
        Self::Invalid("invalid_request", description.into())
    }

    pub(crate) fn grant(description: &str) -> Self {
        Self::Invalid("invalid_grant", description.into())
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<Fault> for OauthFault {
    fn from(fault: Fault) -> Self {
        let (http_status, code) = match fault {
            Fault::Closed => (404, "not found"),
            Fault::Invalid(code, _) => (400, code),
            Fault::UnknownClient => (401, "invalid_client"),
            Fault::UnknownLink => (404, "unknown"),
            Fault::Conflict(_) => (409, "conflict"),
            Fault::Throttled(_) => (429, "temporarily_unavailable"),
            Fault::Unavailable(_) | Fault::Store(_) => (503, "temporarily_unavailable"),
        };
        let retry_after_seconds = if let Fault::Throttled(wait) = fault { wait.as_secs() + 1 } else { 0 };
        Self { http_status, code: code.into(), description: fault.to_string(), retry_after_seconds }
    }
}
