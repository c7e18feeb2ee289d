//! The ways in which a request is refused, in OAuth's words.

use std::time::Duration;

use switchboard_proto::v1::OauthFault;
use switchboard_store::rusqlite;

#[derive(Debug, thiserror::Error)]
pub(crate) enum OauthError {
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

impl OauthError {
    pub(crate) fn request(description: impl Into<String>) -> Self {
        Self::Invalid("invalid_request", description.into())
    }

    pub(crate) fn grant(description: &str) -> Self {
        Self::Invalid("invalid_grant", description.into())
    }
}

impl From<rusqlite::Error> for OauthError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<OauthError> for OauthFault {
    fn from(error: OauthError) -> Self {
        let (http_status, code) = match error {
            OauthError::Closed => (404, "not found"),
            OauthError::Invalid(code, _) => (400, code),
            OauthError::UnknownClient => (401, "invalid_client"),
            OauthError::UnknownLink => (404, "unknown"),
            OauthError::Conflict(_) => (409, "conflict"),
            OauthError::Throttled(_) => (429, "temporarily_unavailable"),
            OauthError::Unavailable(_) | OauthError::Store(_) => (503, "temporarily_unavailable"),
        };
        let retry_after_seconds =
            if let OauthError::Throttled(wait) = error { wait.as_secs() + 1 } else { 0 };
        Self { http_status, code: code.into(), description: error.to_string(), retry_after_seconds }
    }
}
