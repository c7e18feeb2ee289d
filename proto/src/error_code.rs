//! The codes by which programs tell errors apart. `docs/errors.md` lists them.

use bytes::Bytes;
use tonic::{Code as Grpc, Status};

use crate::{json::Object, v1::refusal::Reason};

/// Holds an error's details in the `_meta` of a tool result.
pub const META_KEY: &str = "switchboard/error";
/// Holds an error's code in the metadata of a gRPC status.
const METADATA_KEY: &str = "switchboard-error-code";
/// A status travels in a header, which has a size limit.
const MAX_STATUS_CHARS: usize = 1000;

/// The form in which an MCP client gets an error of `tools/call`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// A result with `isError`, so that the model reads why.
    ToolResult,
    /// A JSON-RPC error.
    RpcError,
    /// No JSON-RPC answer: over HTTP it is a status.
    Refused(Reason),
}

macro_rules! codes {
    ($($variant:ident = $name:literal, $grpc:ident, $form:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorCode { $($variant),* }

        impl ErrorCode {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            fn row(self) -> (&'static str, Grpc, Form) {
                use {Form::*, Reason::*};
                match self { $(Self::$variant => ($name, Grpc::$grpc, $form)),* }
            }
        }
    };
}

// Each code, its name for programs, its gRPC status and its form in MCP. The status also says
// whether the call may have run, and whether the audit log counts it as denied.
codes! {
    Unauthenticated = "unauthenticated", Unauthenticated, Refused(Unauthenticated);
    TooManyGuesses = "too_many_guesses", ResourceExhausted, Refused(Busy);
    Busy = "busy", ResourceExhausted, Refused(Busy);
    Restarting = "restarting", Unavailable, Refused(Restarting);
    InvalidRequest = "invalid_request", InvalidArgument, Refused(Invalid);
    TooLarge = "too_large", InvalidArgument, Refused(TooLarge);
    UnknownProject = "unknown_project", NotFound, Refused(Forbidden);
    UnknownConnector = "unknown_connector", NotFound, RpcError;
    UnknownTool = "unknown_tool", NotFound, ToolResult;
    NotGranted = "not_granted", PermissionDenied, ToolResult;
    NotOffered = "not_offered", PermissionDenied, ToolResult;
    OutOfScope = "out_of_scope", PermissionDenied, ToolResult;
    RuleNotMet = "rule_not_met", PermissionDenied, ToolResult;
    ToolHeld = "tool_held", FailedPrecondition, RpcError;
    RedactionMarker = "redaction_marker", FailedPrecondition, ToolResult;
    RateLimited = "rate_limited", ResourceExhausted, ToolResult;
    Guarded = "guarded", PermissionDenied, ToolResult;
    Pending = "pending", FailedPrecondition, ToolResult;
    Declined = "declined", PermissionDenied, ToolResult;
    NotHeld = "not_held", NotFound, ToolResult;
    HeldElsewhere = "held_elsewhere", FailedPrecondition, ToolResult;
    TooManyHeld = "too_many_held", ResourceExhausted, ToolResult;
    Withdrawn = "withdrawn", FailedPrecondition, RpcError;
    Unaudited = "unaudited", FailedPrecondition, RpcError;
    ConnectorUnavailable = "connector_unavailable", FailedPrecondition, RpcError;
    ConnectorRejected = "connector_rejected", Unknown, RpcError;
    ConnectorLost = "connector_lost", Aborted, RpcError;
    TimedOut = "timed_out", DeadlineExceeded, RpcError;
    Cancelled = "cancelled", Aborted, RpcError;
    Revoked = "revoked", Aborted, RpcError;
    CoreStopped = "core_stopped", Aborted, RpcError;
    NeedsInput = "needs_input", Aborted, RpcError;
    ResultDropped = "result_dropped", Aborted, RpcError;
    Internal = "internal", Aborted, RpcError;
    InvalidArguments = "invalid_arguments", InvalidArgument, ToolResult;
    NotFound = "not_found", NotFound, ToolResult;
    NotAllowed = "not_allowed", PermissionDenied, ToolResult;
    Conflict = "conflict", FailedPrecondition, ToolResult;
    ClaimLost = "claim_lost", FailedPrecondition, ToolResult;
    StorageFailed = "storage_failed", FailedPrecondition, ToolResult;
}

impl ErrorCode {
    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.name() == name)
    }

    pub fn form(self) -> Form {
        self.row().2
    }

    pub fn may_have_run(self) -> bool {
        matches!(self.row().1, Grpc::Aborted | Grpc::DeadlineExceeded | Grpc::Unknown)
    }

    /// Whether the caller was not let in, or the operator's rules stopped the call.
    pub fn is_denial(self) -> bool {
        matches!(self.row().1, Grpc::PermissionDenied | Grpc::Unauthenticated) || self == Self::RateLimited
    }

    /// `{code, mayHaveRun}`, for the `data` of a JSON-RPC error and the `_meta` of a result.
    pub fn details(self) -> Bytes {
        Object::default().with("code", self.name()).with("mayHaveRun", self.may_have_run()).to_bytes()
    }

    /// The code in the [`Self::details`] that `parent` has under `key`.
    pub fn in_member(parent: &Object, key: &str) -> Option<Self> {
        Self::parse(&parent.object(key)?.string("code")?)
    }

    pub fn status(self, message: &str) -> Status {
        // The end of a long message is its way out, so the middle goes.
        let chars: Vec<char> = message.chars().collect();
        let shortened = (chars.len() > MAX_STATUS_CHARS).then(|| {
            let (head, tail) = (&chars[..MAX_STATUS_CHARS / 2], &chars[chars.len() - MAX_STATUS_CHARS / 2..]);
            head.iter().chain(&[' ', '\u{2026}', ' ']).chain(tail).collect::<String>()
        });
        let mut status = Status::new(self.row().1, shortened.as_deref().unwrap_or(message));
        status.metadata_mut().insert(METADATA_KEY, tonic::metadata::MetadataValue::from_static(self.name()));
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_status_keeps_its_cause_and_its_way_out() {
        let status = ErrorCode::Conflict.status(&format!("cause{}way out", "é".repeat(5000)));
        assert!(status.message().starts_with("cause") && status.message().ends_with("way out"));
        assert!(status.message().chars().count() < MAX_STATUS_CHARS + 10);
    }
}
