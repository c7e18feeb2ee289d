//! JSON-RPC errors for clients, in the codes of their revision.

use std::fmt::Display;

use bytes::Bytes;
use serde_json::Value;
use switchboard_model::{Error, ErrorCode, identity::Caller};
use switchboard_proto::{
    json::Object,
    jsonrpc::{self, code, error_object},
    v1::Fault,
};

pub(super) const HEADER_MISMATCH: i64 = -32020;
pub(super) const MISSING_CAPABILITY: i64 = -32021;
pub(super) const URL_ELICITATION_REQUIRED: i64 = -32042;
const STATEFUL_RESOURCE_NOT_FOUND: i64 = -32002;
const TIMED_OUT: i64 = -32001;
/// 2026-07-28 keeps -32768 to -32000 for itself, so our two codes move there: -31000 and -31001.
const STATELESS_CODE_SHIFT: i64 = 1000;

/// How a request ends without a result.
#[derive(Debug)]
pub(super) enum RpcError {
    /// A JSON-RPC error object.
    Error(Bytes, Fault),
    /// Not yet translated. If `translate::error` leaves it so, the exchange is refused.
    Call(Error),
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl RpcError {
    pub(super) fn new(code: i64, text: impl Display) -> Self {
        Self::Error(error_object(code, text).to_bytes(), Fault::None)
    }

    pub(super) fn with_data(code: i64, text: impl Display, data: Value) -> Self {
        Self::Error(error_object(code, text).with("data", data).to_bytes(), Fault::None)
    }

    pub(super) fn with_fault(self, fault: Fault) -> Self {
        match self {
            Self::Error(error, _) => Self::Error(error, fault),
            other => other,
        }
    }

    /// One of our own, under this JSON-RPC number.
    pub(super) fn own(number: i64, error: &Error) -> Self {
        Self::Error(jsonrpc::own_error_object(number, error.code, error), Fault::None)
    }

    pub(super) fn invalid_params(text: impl Display) -> Self {
        Self::own(code::INVALID_PARAMS, &Error::new(ErrorCode::InvalidRequest, text))
    }

    pub(super) fn needs_input(text: impl Display) -> Self {
        Self::own(code::INTERNAL_ERROR, &Error::new(ErrorCode::NeedsInput, text))
    }

    pub(super) fn no_such_method(caller: &Caller) -> Self {
        let fault = if caller.client.revision.is_stateless() { Fault::NoSuchMethod } else { Fault::None };
        Self::new(code::METHOD_NOT_FOUND, "Method not found").with_fault(fault)
    }

    pub(super) fn no_such_resource(caller: &Caller, uri: &str) -> Self {
        let code = if caller.client.revision.is_stateless() {
            code::INVALID_PARAMS
        } else {
            STATEFUL_RESOURCE_NOT_FOUND
        };
        Self::with_data(code, "Resource not found", serde_json::json!({ "uri": uri }))
    }

    /// The JSON-RPC error for a call that failed.
    pub(super) fn of_call(error: &Error, caller: &Caller, method: &str) -> Self {
        let is_stateless = caller.client.revision.is_stateless();
        if let Some(upstream) = &error.upstream {
            return Self::from_server(upstream.clone(), is_stateless, method);
        }
        let shift = if is_stateless { STATELESS_CODE_SHIFT } else { 0 };
        let number = match error.code {
            ErrorCode::UnknownConnector => code::INVALID_PARAMS,
            ErrorCode::Cancelled => code::CANCELLED,
            ErrorCode::TimedOut => TIMED_OUT + shift,
            other if other.may_have_run() => code::SERVER_ERROR + shift,
            _ => code::INTERNAL_ERROR,
        };
        let is_down = matches!(error.code, ErrorCode::ConnectorUnavailable | ErrorCode::ToolHeld)
            && caller.origin.endpoint.is_some();
        Self::own(number, error).with_fault(if is_down { Fault::Unavailable } else { Fault::None })
    }

    /// A server's error keeps its code, unless the client's revision has retired that code.
    pub(super) fn from_server(error: Bytes, is_stateless: bool, method: &str) -> Self {
        let mut members = Object::parse(&error).unwrap_or_default();
        // Only we can say that a call did not run, or a program would send it again.
        let error = match members.object("data").filter(|data| data.has("mayHaveRun")) {
            Some(data) => {
                let data = data.with("code", ErrorCode::ConnectorRejected.name()).with("mayHaveRun", true);
                members.set_raw("data", data.to_bytes());
                members.to_bytes()
            }
            None => error,
        };
        let recoded = |code: i64| Self::Error(members.clone().with("code", code).to_bytes(), Fault::None);
        let names_a_uri = || members.object("data").is_some_and(|data| data.has("uri"));
        match (members.read("code").filter(|_| members.string("message").is_some()), is_stateless) {
            (None, _) => {
                let text = format!("the connector failed: {}", jsonrpc::error_text(&error));
                Self::own(code::INTERNAL_ERROR, &Error::new(ErrorCode::ConnectorRejected, text))
            }
            (Some(STATEFUL_RESOURCE_NOT_FOUND), true) => recoded(code::INVALID_PARAMS),
            (Some(URL_ELICITATION_REQUIRED), true) => recoded(code::INTERNAL_ERROR),
            (Some(MISSING_CAPABILITY), true) => Self::Error(error, Fault::BadRequest),
            (Some(code::METHOD_NOT_FOUND), true) => Self::Error(error, Fault::NoSuchMethod),
            (Some(code::INVALID_PARAMS), false) if method == "resources/read" && names_a_uri() => {
                recoded(STATEFUL_RESOURCE_NOT_FOUND)
            }
            _ => Self::Error(error, Fault::None),
        }
    }
}

pub(super) fn header_mismatch(header: &str) -> RpcError {
    RpcError::new(HEADER_MISMATCH, format_args!("The header {header} is missing or does not match the body"))
        .with_fault(Fault::BadRequest)
}
