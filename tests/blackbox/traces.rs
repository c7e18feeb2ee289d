//! OpenTelemetry: a span for each call, as a collector receives it.

use std::{
    net::{Ipv4Addr, TcpListener},
    process::Stdio,
    sync::Arc,
};

use axum::{Router, routing::post};
use bytes::Bytes;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, common::v1::any_value, trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};

use crate::{assert_has, support::*};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

/// Keeps what is exported to it by OTLP over HTTP.
#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<Vec<u8>>>);

impl Receiver {
    async fn start() -> (Self, String) {
        let (receiver, listener) =
            (Self::default(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (kept, url) = (receiver.clone(), format!("http://{}", listener.local_addr().unwrap()));
        let routes =
            Router::new().route("/v1/traces", post(async move |body: Bytes| kept.0.lock().extend(body)));
        tokio::spawn(async move { axum::serve(listener, routes).await });
        (receiver, url)
    }

    fn spans(&self) -> Vec<Span> {
        // Protobuf messages that follow one another read as one.
        let all = ExportTraceServiceRequest::decode(self.0.lock().as_slice()).unwrap();
        all.resource_spans.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect()
    }
}

fn attributes(span: &Span) -> Value {
    let texts = span.attributes.iter().filter_map(|pair| match pair.value.clone()?.value? {
        any_value::Value::StringValue(text) => Some((pair.key.clone(), text)),
        _ => None,
    });
    texts.collect()
}

fn traced(url: &str) -> Board {
    Board::new().env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_BSP_SCHEDULE_DELAY", 20).mock(
        "mock",
        &[],
        json!({}),
    )
}

#[tokio::test]
async fn each_call_is_a_span_in_its_callers_trace_with_names_and_no_values() {
    let (receiver, url) = Receiver::start().await;
    let board = traced(&url).start().await;
    let agent = board.agent("a", "mock:echo,fail").await;
    let traceparent = format!("00-{TRACE}-{PARENT}-01");
    let mut call = call_message(7, "mock__echo", json!({ "to": "a-private-value" }));
    call["params"]["_meta"] = json!({ "traceparent": traceparent });
    agent.post(&new_era(call, json!({}))).await;
    let by_header = agent.with_header("traceparent", &traceparent);
    by_header.rest("mock/fail", json!({ "error": { "code": 7, "message": "a-private-value" } })).await;
    agent.try_call("mock__blob", json!({})).await;

    let spans =
        eventually("three spans", async || Some(receiver.spans()).filter(|spans| spans.len() == 3)).await;
    let [echo, fail, refused] = &spans[..] else { unreachable!() };
    assert_eq!(
        [&echo.name, &fail.name, &refused.name],
        ["tools/call echo", "tools/call fail", "tools/call blob"]
    );
    for span in [echo, fail] {
        assert_eq!([hex::encode(&span.trace_id), hex::encode(&span.parent_span_id)], [TRACE, PARENT]);
    }
    assert!(refused.parent_span_id.is_empty());
    for (key, value) in [
        ("mcp.method.name", "tools/call"),
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "echo"),
        ("mcp.protocol.version", "2026-07-28"),
        ("jsonrpc.request.id", "7"),
        ("switchboard.agent", "a"),
        ("switchboard.connector", "mock"),
    ] {
        assert_eq!(attributes(echo)[key], value, "{key}");
    }
    assert_eq!(
        spans.iter().map(|span| attributes(span)["error.type"].take()).collect::<Value>(),
        json!([null, "7", "not_granted"])
    );
    let sent = board.seen_by("mock", "tools/call");
    assert_eq!(
        sent[0]["params"]["_meta"]["traceparent"],
        format!("00-{TRACE}-{}-01", hex::encode(&echo.span_id))
    );
    assert!(memchr::memmem::find(&receiver.0.lock(), b"a-private-value").is_none());
}

#[tokio::test]
async fn the_saved_settings_hold_and_spans_that_wait_are_exported_when_it_stops() {
    let (receiver, url) = Receiver::start().await;
    let board = Board::new().mock("mock", &[], json!({}));
    board.write(
        "launch.env",
        format!("OTEL_EXPORTER_OTLP_ENDPOINT=\"{url}\"\nOTEL_BSP_SCHEDULE_DELAY=\"3600000\"\n"),
    );
    let mut board = board.start().await;
    board.agent("a", "mock").await.call("mock__echo", json!({})).await;
    board.stop().await;
    assert_eq!(receiver.spans().len(), 1);
}

#[tokio::test]
async fn a_collector_that_refuses_costs_no_call_and_is_reported() {
    let (_receiver, url) = Receiver::start().await;
    let board = traced(&format!("{url}/elsewhere")).start().await;
    board.agent("a", "mock").await.done("mock__echo", json!({})).await;
    until("status says so", async || {
        board.status().await.unwrap()["problems"].to_string().contains("no traces are exported")
    })
    .await;
    assert_eq!(board.events("trace_export_failed").len(), 1);
}

#[tokio::test]
async fn without_the_variables_no_thread_runs_and_the_callers_context_passes_as_it_is() {
    let board = Board::with_mock().await;
    let mut call = call_message(1, "mock__echo", json!({}));
    call["params"]["_meta"] = json!({ "traceparent": format!("00-{TRACE}-{PARENT}-01") });
    board.agent("a", "mock").await.post(&call).await;
    assert_has!(board.seen_by("mock", "tools/call")[0], PARENT);
    for thread in std::fs::read_dir(format!("/proc/{}/task", board.part("sb-core").await)).unwrap() {
        let name = std::fs::read_to_string(thread.unwrap().path().join("comm")).unwrap_or_default();
        assert!(!name.starts_with("OpenTelemetry"), "{name}");
    }
}

/// otel-tui is the OpenTelemetry Collector's own receiver, with a screen in place of an exporter.
#[tokio::test]
async fn a_real_collector_takes_the_spans_by_either_protocol() {
    let Some(tools) = third_party("a real collector") else { return };
    let program = tools.join("collector/env/bin/otel-tui");
    if !program.exists() {
        return skip("a real collector", "it needs otel-tui, which is installed with micromamba")
            .unwrap_or_default();
    }
    // An address of its own, on which no other test can take a port meanwhile.
    let host = Ipv4Addr::new(127, 43, fastrand::u8(..), fastrand::u8(1..255));
    let [http, grpc] =
        [(); 2].map(|()| TcpListener::bind((host, 0)).unwrap()).map(|it| it.local_addr().unwrap());
    let scratch = Board::new();
    let screen = scratch.scratch("screen");
    let line = format!(
        r#"stty cols 200 rows 40; exec setpriv --pdeathsig KILL "$PROGRAM" --host {host} --http {} --grpc {} --disable-internal-metrics"#,
        http.port(),
        grpc.port()
    );
    let mut terminal = scratch.command("/usr/bin/script");
    terminal
        .args(["--quiet", "--flush", "--command", &line])
        .arg(&screen)
        .env("PROGRAM", program)
        .env("TERM", "xterm");
    let _collector = terminal.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();

    for (protocol, address, tool) in [("http/protobuf", http, "environment"), ("grpc", grpc, "delete_all")] {
        until("it listens", async || std::net::TcpStream::connect(address).is_ok()).await;
        let board =
            traced(&format!("http://{address}")).env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).start().await;
        board.agent("a", "mock").await.done(&format!("mock__{tool}"), json!({})).await;
        until("it shows the span", async || {
            memchr::memmem::find(&std::fs::read(&screen).unwrap(), tool.as_bytes()).is_some()
        })
        .await;
        assert_eq!(board.events("trace_export_failed"), [] as [Value; 0]);
    }
}
