//! The audit line of a request that has not ended.

use std::{sync::Arc, time::Instant};

use switchboard_process::text::clip;
use switchboard_proto::jsonrpc;

use super::{
    Audit,
    journal::Entry,
    line::{Line, MAX_NAME_CHARS, Shapes},
};
use crate::{
    connector::Failure,
    identity::Caller,
    pipeline::{CallError, Stop},
    shape::Shaped,
};

const MAX_ERROR_CHARS: usize = 300;

/// If it is dropped, the caller went away.
pub struct Record {
    /// Taken when the line is written.
    audit: Option<Audit>,
    caller: Arc<Caller>,
    server: String,
    method: String,
    tool: Option<String>,
    subject: Option<String>,
    pub(crate) args: Option<Shapes>,
    pub(crate) approval: Option<String>,
    shaped: Option<Shaped>,
    entry: Option<Entry>,
    started: Instant,
}

impl Audit {
    /// Begins the line of one request. `server` is `-` if it is for no one connector.
    pub fn open(&self, caller: &Arc<Caller>, server: &str, method: &str, tool: Option<&str>) -> Record {
        let name = |text| clip(text, MAX_NAME_CHARS).to_owned();
        Record {
            audit: Some(self.clone()),
            caller: caller.clone(),
            server: name(server),
            method: name(method),
            tool: tool.map(name),
            subject: None,
            args: None,
            approval: None,
            shaped: None,
            entry: None,
            started: Instant::now(),
        }
    }

    /// Begins the line of something that the operator does.
    pub fn administered(&self, operator: &Arc<Caller>, action: &str, subject: &str) -> Record {
        let mut record = self.open(operator, "-", action, None);
        record.subject = (!subject.is_empty()).then(|| clip(subject, MAX_ERROR_CHARS).to_owned());
        record
    }
}

impl Record {
    /// The last step before a call is sent.
    pub(crate) fn promise(&mut self) -> Result<(), CallError> {
        self.entry = self.audit.as_ref().and_then(|audit| audit.promise(self.line(Line::default())));
        self.entry.map(drop).ok_or(CallError::Unaudited)
    }

    pub(crate) fn shaped(mut self, shaped: Option<Shaped>) -> Self {
        self.shaped = shaped;
        self
    }

    /// Writes no line, for a request that goes on as another.
    pub(crate) fn discard(mut self) {
        self.audit = None;
    }

    pub fn answered(mut self, bytes: usize, is_error: bool) {
        let error = is_error.then_some("the tool reported an error");
        let (shaped, bytes) = (self.shaped, self.shaped.map_or(bytes, |shaped| shaped.bytes));
        self.write(Line { ok: !is_error, bytes: Some(bytes), shaped, error, ..Line::default() });
    }

    /// Ends the line of an operator's action.
    pub fn done(mut self, error: Option<&str>) {
        self.write(Line { ok: error.is_none(), error, ..Line::default() });
    }

    pub fn denied(mut self, why: &str) {
        self.write(Line { denied: true, error: Some(why), ..Line::default() });
    }

    pub fn failed(mut self, error: &CallError) {
        let text = match error {
            // A server's own words may quote the arguments, and so may the operator's.
            CallError::Failed { failure: Failure::Rejected(error), .. } => {
                format!(
                    "the connector answered with error {}",
                    jsonrpc::error_code(error).unwrap_or_default()
                )
            }
            CallError::Declined(_) => "the operator denied it".to_owned(),
            CallError::Pending(_) => "held for the operator".to_owned(),
            other => other.to_string(),
        };
        self.write(Line {
            denied: matches!(
                error,
                CallError::Denied(_)
                    | CallError::Unauthenticated
                    | CallError::Declined(_)
                    | CallError::TooOften { .. }
            ),
            cancelled: matches!(error, CallError::Stopped(Stop::Cancelled | Stop::Revoked)),
            error: Some(&text),
            ..Line::default()
        });
    }

    fn line<'a>(&'a self, outcome: Line<'a>) -> Line<'a> {
        Line {
            agent: &self.caller.agent.name,
            session: self.caller.session_name(),
            project: self.caller.project(),
            server: &self.server,
            method: &self.method,
            tool: self.tool.as_deref(),
            subject: self.subject.as_deref(),
            via: self.caller.origin.via_name(),
            ip: self.caller.origin.address.as_deref(),
            approval: self.approval.as_deref(),
            args: self.args.as_ref(),
            ..outcome
        }
    }

    fn write(&mut self, outcome: Line) {
        let Some(audit) = self.audit.take() else { return };
        let ms = (!outcome.denied).then(|| self.started.elapsed().as_millis() as u64);
        let error = outcome.error.map(|error| clip(error, MAX_ERROR_CHARS));
        audit.write(self.line(Line { ms, error, ..outcome }), self.entry);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let error = if self.entry.is_some() {
            "the caller went away; it may have run"
        } else {
            "the caller went away"
        };
        self.write(Line { cancelled: true, error: Some(error), ..Line::default() });
    }
}
