//! The audit line of a request that has not ended.

use std::{sync::Arc, time::Instant};

use switchboard_model::{
    Error, ErrorCode,
    call::Call,
    identity::{Caller, Credential, Origin, Via},
    policy::Policy,
};
use switchboard_process::text::clip;
use switchboard_proto::{
    json::{self, Object},
    jsonrpc, tool_result,
};

use crate::{
    Audit, QueuedLine,
    journal::Entry,
    line::{Line, MAX_NAME_CHARS, Shaped, Shapes, argument_shapes},
    traces::CallSpan,
};

const MAX_ERROR_CHARS: usize = 300;

/// If it is dropped, the caller went away.
pub struct Record {
    /// Taken when the line is written.
    audit: Option<Audit>,
    call: Arc<Call>,
    /// What an operator's action is about.
    subject: Option<String>,
    args: Option<Shapes>,
    /// The id under which the operator was asked.
    pub approval: Option<String>,
    pub shaped: Option<Shaped>,
    entry: Option<Entry>,
    started: Instant,
    span: Option<Box<CallSpan>>,
}

impl Audit {
    /// Begins the line of a call, with the names and sizes of its arguments.
    pub async fn open_call(&self, call: &Arc<Call>) -> Record {
        let mut record = self.record(call.clone());
        if call.tool.is_some() {
            let call = call.clone();
            let size = call.arguments().len();
            let shapes = move || call.argument_members().map(|arguments| argument_shapes(&arguments));
            record.args = json::off_thread_if_heavy(size, shapes).await;
        }
        record
    }

    /// Begins the line of a request that the core answers itself. `server` is `-` if it is for no one
    /// connector.
    pub fn open(&self, caller: &Arc<Caller>, server: &str, method: &str, tool: Option<&str>) -> Record {
        let mut call = Call::new(caller, server, method.to_owned(), Object::default());
        call.tool = tool.map(|tool| clip(tool, MAX_NAME_CHARS).to_owned());
        self.record(Arc::new(call))
    }

    /// Begins the line of something that the operator does.
    pub fn administered(&self, operator: &Arc<Caller>, action: &str, subject: &str) -> Record {
        let mut record = self.open(operator, "-", action, None);
        record.subject = (!subject.is_empty()).then(|| clip(subject, MAX_ERROR_CHARS).to_owned());
        record
    }

    /// Begins the line of a decision that the operator makes by a notice's link, from `address`.
    pub fn decided_by_link(
        &self,
        policy: &Policy,
        action: &str,
        id: &str,
        approve: bool,
        address: Option<String>,
    ) -> Record {
        let origin = Origin { address, ..Origin::local(Via::Admin) };
        let operator =
            Arc::new(Caller::new(policy.registry.operator().clone(), Credential::Operator, origin));
        self.administered(&operator, action, &format!("id={id} approve={approve}"))
    }

    fn record(&self, call: Arc<Call>) -> Record {
        let (subject, args, approval, shaped, entry) = Default::default();
        Record {
            audit: Some(self.clone()),
            call,
            subject,
            args,
            approval,
            shaped,
            entry,
            started: Instant::now(),
            span: None,
        }
    }
}

impl Record {
    /// Gives the call a span, if traces are exported. Returns it as it should be sent, with that span
    /// as the parent of its server's.
    pub fn trace(&mut self, request_id: &str) -> Arc<Call> {
        let mut call = self.call.clone();
        if let Some(traces) = self.audit.as_ref().and_then(Audit::traces) {
            let span = self.span.insert(Box::new(traces.start(&call, request_id, self.started)));
            span.inject(&mut Arc::make_mut(&mut call).meta);
        }
        call
    }

    /// Makes sure of room for the line. It is the last step before a call is sent.
    pub fn reserve(&mut self) -> Result<(), Error> {
        self.entry = self.audit.as_ref().and_then(|audit| audit.reserve(self.line(Line::default())));
        let error =
            || Error::new(ErrorCode::Unaudited, "the audit log cannot be written; the call did not run");
        self.entry.map(drop).ok_or_else(error)
    }

    pub fn is_sent(&self) -> bool {
        self.entry.is_some()
    }

    /// Writes no line, for a request that goes on as another.
    pub fn discard(mut self) {
        self.audit = None;
    }

    /// Ends the line of a request whose result has this size.
    pub fn listed(mut self, bytes: usize) {
        self.write(Line { ok: true, bytes: Some(bytes), ..Line::default() });
    }

    /// Ends the line of a call whose result has this size and these members.
    pub fn answered(mut self, bytes: usize, result: &Object) -> Option<QueuedLine> {
        let is_error = result.read("isError") == Some(true);
        let error = is_error.then_some("the tool reported an error");
        let code = is_error.then(|| tool_result::error_code(result)).flatten().map(ErrorCode::name);
        let (shaped, bytes) = (self.shaped, self.shaped.map_or(bytes, |shaped| shaped.bytes));
        self.write(Line { ok: !is_error, bytes: Some(bytes), shaped, error, code, ..Line::default() })
    }

    /// Ends the line of an operator's action.
    pub fn done(mut self, error: Option<&str>) {
        self.write(Line { ok: error.is_none(), error, ..Line::default() });
    }

    /// Ends the line of a decision. `already` is what had become of the item, if it came too late.
    pub fn decided(self, already: Option<&str>) {
        self.done(already.map(|state| format!("it was already {state}; nothing changed")).as_deref());
    }

    pub fn failed(mut self, error: &Error) {
        if let Some((span, upstream)) = self.span.as_mut().zip(error.upstream.as_ref()) {
            span.rpc_error = jsonrpc::error_code(upstream);
        }
        let text = match (error.code, &error.upstream) {
            // A server's own words may quote the arguments, and so may the operator's.
            (_, Some(upstream)) => &format!(
                "the connector answered with error {}",
                jsonrpc::error_code(upstream).unwrap_or_default()
            ),
            (ErrorCode::Declined, _) => "the operator denied it",
            (ErrorCode::Pending, _) => "held for the operator",
            (ErrorCode::UnknownTool, _) => "unknown tool",
            _ => &error.message,
        };
        self.write(Line {
            denied: error.code.is_denial() || error.code == ErrorCode::UnknownTool,
            cancelled: matches!(error.code, ErrorCode::Cancelled | ErrorCode::Revoked),
            error: Some(text),
            code: Some(error.code.name()),
            ..Line::default()
        });
    }

    fn line<'a>(&'a self, outcome: Line<'a>) -> Line<'a> {
        let (call, caller) = (&self.call, &self.call.caller);
        Line {
            agent: &caller.agent.name,
            session: caller.session_name(),
            project: caller.project(),
            server: clip(&call.connector, MAX_NAME_CHARS),
            method: clip(&call.method, MAX_NAME_CHARS),
            tool: call.tool.as_deref().map(|tool| clip(tool, MAX_NAME_CHARS)),
            subject: self
                .subject
                .as_deref()
                .or(call.on_behalf_of.as_deref().map(|tool| clip(tool, MAX_NAME_CHARS))),
            via: caller.origin.via_name(),
            ip: caller.origin.address.as_deref(),
            approval: self.approval.as_deref(),
            args: self.args.as_ref(),
            ..outcome
        }
    }

    fn write(&mut self, outcome: Line) -> Option<QueuedLine> {
        let audit = self.audit.take()?;
        let ms = (!outcome.denied).then(|| self.started.elapsed().as_millis() as u64);
        let error = outcome.error.map(|error| clip(error, MAX_ERROR_CHARS));
        let (span, line) = (self.span.take(), self.line(Line { ms, error, ..outcome }));
        span.into_iter().for_each(|span| span.end(&line));
        Some(audit.queue(line, self.entry))
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let error =
            if self.is_sent() { "the caller went away; it may have run" } else { "the caller went away" };
        self.write(Line { cancelled: true, error: Some(error), ..Line::default() });
    }
}
