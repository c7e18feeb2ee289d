//! How an HTTP request can fail, and whether it may have run.

use bytes::Bytes;
use reqwest::StatusCode;
use switchboard_model::{connector::ConnectorError, web};

use super::challenge::Challenge;

pub(crate) type HttpResult<T> = Result<T, HttpError>;

/// Why a request has no answer. No text holds the URL, a header or a body: any may be a secret.
#[derive(Clone, Debug)]
pub(crate) enum HttpError {
    /// No connection could be made.
    Unreachable(String),
    /// It was not sent, and nothing will be before `sb login`.
    SignedOut(String),
    /// The server rejected it without running it, and rejected a new handshake too.
    Down(String),
    /// A 401 within a session, which may be about the session and not about the sign-in.
    Unauthorized(Box<Challenge>),
    /// It was not sent, or the server rejected it without running it.
    Refused(String),
    /// A status that is not success, and the JSON-RPC error object that came with it.
    Status(StatusCode, Option<Bytes>),
    /// It was sent, and the answer did not come whole.
    Interrupted(String),
    /// It was sent, and what came back is not JSON-RPC.
    InvalidResponse,
}

impl HttpError {
    /// Whether the server is out of reach, perhaps only for a moment.
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Status(status, _) => matches!(status.as_u16(), 502..=504),
            other => matches!(other, Self::Unreachable(_) | Self::Interrupted(_)),
        }
    }

    /// The status, if it is a refusal rather than a timeout, a rate limit or an outage.
    pub(crate) fn refusal(&self) -> Option<StatusCode> {
        match self {
            Self::Status(StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS, _) => None,
            Self::Status(status, _) if !self.is_outage() => Some(*status),
            Self::Unauthorized(_) => Some(StatusCode::UNAUTHORIZED),
            _ => None,
        }
    }

    pub(crate) fn text(&self) -> String {
        match self {
            Self::Unreachable(why)
            | Self::SignedOut(why)
            | Self::Down(why)
            | Self::Refused(why)
            | Self::Interrupted(why) => why.clone(),
            Self::InvalidResponse => "its answer is not valid JSON-RPC".into(),
            Self::Unauthorized(_) => "it answered HTTP 401".into(),
            Self::Status(status, _) if status.is_redirection() => {
                format!("it redirects elsewhere (HTTP {status}); put its final address in `url`")
            }
            Self::Status(StatusCode::UNAUTHORIZED, _) => {
                "it refused its credentials (HTTP 401). Check its `headers`".into()
            }
            Self::Status(status, _) => format!("it answered HTTP {status}"),
        }
    }
}

impl From<HttpError> for ConnectorError {
    fn from(failure: HttpError) -> Self {
        use HttpError::*;
        match failure {
            Status(_, Some(error)) => Self::Rejected(error),
            Status(status, None) if status.is_client_error() => Self::NotSent(failure.text()),
            Status(..) | Interrupted(_) | InvalidResponse => Self::Lost(failure.text()),
            Unreachable(_) | SignedOut(_) | Down(_) | Unauthorized(_) | Refused(_) => {
                Self::NotSent(failure.text())
            }
        }
    }
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() {
            Self::Unreachable(format!("it cannot be reached: {}", web::describe(error)))
        } else if error.is_builder() {
            Self::Refused(format!("the request cannot be put in HTTP: {}", web::describe(error)))
        } else {
            Self::Interrupted(format!("the connection broke: {}", web::describe(error)))
        }
    }
}
