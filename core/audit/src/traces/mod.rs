//! An OpenTelemetry span for each call, by the semantic conventions for MCP. Like an audit line, it
//! has names and no values: not a resource's URI, nor a server's error text.

mod export;

use std::time::{Instant, SystemTime};

use opentelemetry::{
    Context, KeyValue,
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::{Span, SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{self, SdkTracer, SdkTracerProvider},
};
use switchboard_model::{call::Call, identity::Via};
use switchboard_process::text::clip;
use switchboard_proto::json::Object;

use crate::line::{Line, MAX_NAME_CHARS};

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// What W3C asks that every part of a trace carry. A longer one is left out.
const MAX_TRACESTATE_BYTES: usize = 512;

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    failure: export::Failure,
}

pub(crate) struct CallSpan {
    span: trace::Span,
    /// The code of the server's JSON-RPC error.
    pub rpc_error: Option<i64>,
}

impl Traces {
    /// `None` unless this process's `OTEL_*` variables ask for traces.
    pub fn from_environment() -> Result<Option<Self>, String> {
        let failure = export::Failure::default();
        let provider = export::provider(failure.clone())?;
        Ok(provider.map(|provider| Self { tracer: provider.tracer("switchboard"), provider, failure }))
    }

    /// Why the latest spans were not exported, if they were not.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// Exports the spans that wait.
    pub async fn shut_down(&self) {
        let provider = self.provider.clone();
        let _ =
            tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(export::LAST_EXPORT)).await;
    }

    pub(crate) fn start(&self, call: &Call, request_id: &str, started: Instant) -> CallSpan {
        let (caller, method) = (&call.caller, clip(&call.method, MAX_NAME_CHARS));
        let prompt = (method == "prompts/get").then(|| call.params.string("name")).flatten();
        let target = call.tool.as_deref().or(prompt.as_deref()).map(|name| clip(name, MAX_NAME_CHARS));
        let is_mcp = matches!(caller.origin.via, Via::Mcp | Via::Stdio);
        let transport = match caller.origin.via {
            Via::Mcp | Via::Rest => "tcp",
            Via::Stdio => "pipe",
            Via::Grpc | Via::Admin => "unix",
        };
        let attributes = [
            ("mcp.method.name", Some(method)),
            ("gen_ai.operation.name", call.tool.as_ref().map(|_| "execute_tool")),
            (if prompt.is_some() { "gen_ai.prompt.name" } else { "gen_ai.tool.name" }, target),
            ("mcp.protocol.version", is_mcp.then(|| caller.client.revision.name())),
            ("jsonrpc.request.id", (is_mcp && !request_id.is_empty()).then(|| request_id.trim_matches('"'))),
            ("network.transport", Some(transport)),
            ("client.address", caller.origin.address.as_deref()),
            ("switchboard.agent", Some(&caller.agent.name)),
            ("switchboard.connector", Some(&call.connector)),
            ("switchboard.session", caller.session_name()),
            ("switchboard.project", caller.project()),
        ];
        let builder = self
            .tracer
            .span_builder(target.map_or_else(|| method.to_owned(), |target| format!("{method} {target}")))
            .with_kind(SpanKind::Server)
            .with_start_time(SystemTime::now() - started.elapsed())
            .with_attributes(attributes.into_iter().filter_map(|(key, value)| Some(attribute(key, value?))));
        CallSpan { span: builder.start_with_context(&self.tracer, &parent_of(call)), rpc_error: None }
    }
}

fn attribute(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, clip(value, MAX_NAME_CHARS).to_owned())
}

/// The message's own context comes first, since one HTTP request may carry several messages.
fn parent_of(call: &Call) -> Context {
    let (parent, state) = match (call.meta.string(TRACEPARENT), &call.caller.trace) {
        (None, Some(headers)) => (Some(headers.traceparent.clone()), Some(headers.tracestate.clone())),
        (parent, _) => (parent, call.meta.string(TRACESTATE)),
    };
    let state = state.filter(|state| state.len() <= MAX_TRACESTATE_BYTES);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &Given { parent, state })
}

struct Given {
    parent: Option<String>,
    state: Option<String>,
}

impl Extractor for Given {
    fn get(&self, key: &str) -> Option<&str> {
        if key == TRACEPARENT { self.parent.as_deref() } else { self.state.as_deref() }
    }

    fn keys(&self) -> Vec<&str> {
        vec![TRACEPARENT, TRACESTATE]
    }
}

struct Meta<'a>(&'a mut Object);

impl Injector for Meta<'_> {
    fn set(&mut self, key: &str, value: String) {
        if !value.is_empty() {
            self.0.set(key, value);
        }
    }
}

impl CallSpan {
    /// Puts its context in a request's `_meta`.
    pub(crate) fn inject(&self, meta: &mut Object) {
        let context = Context::new().with_remote_span_context(self.span.span_context().clone());
        TraceContextPropagator::new().inject_context(&context, &mut Meta(meta));
    }

    pub(crate) fn end(mut self, line: &Line) {
        if !line.ok {
            let rpc_error = self.rpc_error.map(|code| code.to_string());
            let own = line.code.unwrap_or(if line.cancelled { "cancelled" } else { "tool_error" });
            self.span.set_attribute(attribute("error.type", rpc_error.as_deref().unwrap_or(own)));
            self.span.set_attributes(rpc_error.map(|code| attribute("rpc.response.status_code", &code)));
            self.span.set_status(Status::error(""));
        }
        self.span.end();
    }
}
