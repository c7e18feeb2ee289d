//! Limits in bytes: what one key sends or leaves unread costs no other agent anything.

use futures::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::{Value, json};
use switchboard_proto::{
    dial,
    v1::{
        CallToolRequest, Caller, ClientFrame, Message, Open, client_frame, core_frame,
        gateway_client::GatewayClient, open::RequestKind,
    },
};
use tokio::io::AsyncWriteExt;
use tonic::{Code, Status};

use crate::{
    assert_has,
    pressure::{assert_served, begin, metric, post_head, rest_of},
    support::*,
};

/// Together, more than the core keeps in memory for one agent.
const CALLS: usize = 12;
const RESULT_BYTES: usize = 4_000_000;

async fn board() -> (Board, Agent, Agent) {
    let board = Board::new().env("SB_CLIENT_TIMEOUT", 600).mock("mock", &[], json!({})).start().await;
    let (greedy, modest) = (board.agent("greedy", "*").await, board.agent("modest", "*").await);
    (board, greedy, modest)
}

fn batch_of_blobs(board: &Board) -> Value {
    let arguments = json!({"bytes": RESULT_BYTES, "until": board.scratch("go")});
    (0..CALLS).map(|id| call_message(id, "mock__blob", arguments.clone())).collect()
}

async fn until_answered(board: &Board, tool: &str, calls: usize) {
    let answered = || board.audit().iter().filter(|line| line["tool"] == tool && line["ok"] == true).count();
    until("the server has answered", async || answered() >= calls).await;
}

/// Whether the core has a file open that has no name.
async fn has_spool(board: &Board) -> bool {
    let open = std::fs::read_dir(format!("/proc/{}/fd", board.part("sb-core").await)).unwrap();
    let mut paths = open.filter_map(|fd| std::fs::read_link(fd.ok()?.path()).ok());
    paths.any(|path| path.starts_with(board.path("data")) && path.to_string_lossy().ends_with("(deleted)"))
}

async fn by_grpc(board: &Board, agent: &Agent, tool: &str, arguments: &str) -> Result<String, Status> {
    let (connector, tool, arguments_json) = ("mock".into(), tool.into(), arguments.into());
    let mut request =
        tonic::Request::new(CallToolRequest { connector, tool, arguments_json, ..Default::default() });
    request.metadata_mut().insert("authorization", format!("Bearer {}", agent.key).parse().unwrap());
    let channel = dial::connect(&board.path("run/core.sock")).await.unwrap();
    Ok(GatewayClient::new(channel).call_tool(request).await?.into_inner().text)
}

fn call_text(tool: &str, arguments: &str) -> String {
    call_message(7, tool, json!("ARGS")).to_string().replace(r#""ARGS""#, arguments)
}

fn zeros(count: usize) -> String {
    format!("[{}0]", "0,".repeat(count - 1))
}

fn keys(count: usize) -> String {
    format!("{{{}}}", (0..count).map(|key| format!(r#""{key}":0"#)).collect::<Vec<_>>().join(","))
}

#[tokio::test]
async fn an_unread_batch_waits_on_disk_and_arrives_whole_when_it_is_read() {
    let (board, greedy, modest) = board().await;
    let batch = batch_of_blobs(&board).to_string();
    let head = post_head(&greedy.key, batch.len()).replace("HTTP/1.1", "HTTP/1.0");
    board.open_gate("go");
    let mut unread = begin(&board, head + &batch).await;

    until_answered(&board, "blob", CALLS).await;
    until("some wait on disk", async || has_spool(&board).await).await;
    assert!(metric(&board, "edge_held_bytes").await < (CALLS * RESULT_BYTES / 2) as u64);
    assert_served(&modest).await;
    assert_eq!(text_of(&greedy.call("mock__blob", json!({"bytes": 100_000})).await).len(), 100_000);

    let (events, whole) = (rest_of(&mut unread).await, format!(r#""text":"{}""#, "x".repeat(RESULT_BYTES)));
    let results = events
        .lines()
        .filter(|line| line.find(r#""text":"#).is_some_and(|at| line[at..].starts_with(&whole)));
    assert_eq!(results.count(), CALLS);
    until("the disk is free again", async || !has_spool(&board).await).await;
}

#[tokio::test]
async fn a_stopped_bridge_costs_no_other_call_and_gets_every_result_when_it_goes_on() {
    let (board, greedy, modest) = board().await;
    let mut bridge = Bridge::start(&board, &greedy.key, &[]);
    bridge.send(batch_of_blobs(&board)).await;
    board.until_seen("mock", "tools/call", CALLS).await;

    kill(bridge.process.id().unwrap(), Signal::STOP);
    board.open_gate("go");
    until_answered(&board, "blob", CALLS).await;
    until("some wait on disk", async || has_spool(&board).await).await;
    assert_served(&modest).await;
    kill(bridge.process.id().unwrap(), Signal::CONT);

    let mut ids = Vec::new();
    while ids.len() < CALLS {
        for answer in bridge.next().await.unwrap().as_array().unwrap() {
            assert_eq!(text_of(&answer["result"]).len(), RESULT_BYTES);
            ids.push(answer["id"].as_u64().unwrap() as usize);
        }
    }
    ids.sort();
    assert!(ids.into_iter().eq(0..CALLS));
}

#[tokio::test]
async fn a_flood_of_progress_that_nobody_reads_is_thinned_and_its_result_is_kept() {
    let (board, greedy, modest) = board().await;
    let mut call =
        call_message(1, "mock__blob", json!({"bytes": 3, "progress": 80, "label": "p".repeat(500_000)}));
    call["params"]["_meta"]["progressToken"] = 1.into();
    let call = call.to_string();
    let mut unread = begin(&board, post_head(&greedy.key, call.len()).replace("HTTP/1.1", "HTTP/1.0")).await;
    unread.write_all(call.as_bytes()).await.unwrap();

    until_answered(&board, "blob", 1).await;
    assert_served(&modest).await;

    let events = rest_of(&mut unread).await;
    let events: Vec<_> = events.lines().filter(|line| line.starts_with("data: ")).collect();
    assert!((10..80).contains(&events.len()), "{}", events.len());
    assert_has!(events.last().unwrap(), r#""text":"xxx""#);
}

#[tokio::test]
async fn json_past_a_limit_is_refused_on_every_way_in_and_reaches_no_server() {
    let (board, agent, _) = board().await;
    let mut bridge = Bridge::start(&board, &agent.key, &[]);
    let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));

    for (arguments, why) in [
        (nested(126), "nested more than 128 levels"),
        (format!(r#"{{"a":{}}}"#, zeros(2_000_001)), "more than 2000000 values"),
        (keys(100_001), "more than 100000 keys"),
    ] {
        let by_http = agent.post_text(call_text("mock__echo", &arguments)).await;
        assert_eq!(by_http.json()["error"]["code"], -32600);
        let by_stdio = bridge.ask(call_text("mock__echo", &arguments)).await;
        assert_eq!((&by_stdio["id"], &by_stdio["error"]["code"]), (&json!(7), &json!(-32600)));
        let by_rest =
            Answer::of(agent.http(reqwest::Method::POST, "/api/call/mock/echo").body(arguments.clone()))
                .await;
        let typed = by_grpc(&board, &agent, "echo", &arguments).await.unwrap_err();
        assert_eq!((by_rest.status, typed.code()), (400, Code::InvalidArgument));
        for refusal in [&by_http.text, &by_stdio.to_string(), &by_rest.text, typed.message()] {
            assert_has!(refusal, why);
        }
    }
    assert_has!(agent.post_text(zeros(1_000_000)).await.text, "a batch holds 1 to 100 messages");
    assert_has!(bridge.ask(zeros(1_000_000)).await, "a batch holds 1 to 100 messages");
    let wide_meta = call_text("mock__echo", &format!(r#"{{}},"_meta":{}"#, keys(1001)));
    assert_has!(agent.post_text(wide_meta).await.text, "_meta has more than 1000 keys");
    board.sb(&["agent", "set", "greedy", "--tools", "both"]).await;
    let as_text = agent.call("call_tool", json!({"name": "mock__echo", "arguments": nested(300)})).await;
    assert_has!(as_text, "nested more than 128 levels");
    assert!(board.seen_by("mock", "tools/call").is_empty());

    assert!(by_grpc(&board, &agent, "blob", &nested(120)).await.is_ok());
}

#[tokio::test]
async fn what_would_be_parsed_whole_is_refused_or_left_as_it_is_if_it_has_too_many_values() {
    let (board, ruled, compact) = board().await;
    board.set("greedy", &[r#"require: {"mock:echo": "has(args.a)"}"#]).await;
    board.set("modest", &["compact: true"]).await;
    let arguments = |count| format!(r#"{{"a":{}}}"#, zeros(count));

    assert_has!(
        ruled.post_text(call_text("mock__echo", &arguments(250_000))).await.text,
        "more than 250000 values"
    );
    assert_has!(
        ruled.post_text(call_text("tasks__boards", &arguments(10_000))).await.text,
        "more than 10000 values"
    );
    assert!(board.seen_by("mock", "tools/call").is_empty());

    let text = zeros(500_001).replace('[', "[ ");
    let result = json!({"content": [{"type": "text", "text": text}]}).to_string();
    assert!(text_of(&compact.call("mock__raw", json!({"result": result})).await) == text);
}

#[tokio::test]
async fn an_agents_open_requests_are_limited_in_bytes_across_its_connections() {
    let (board, greedy, modest) = board().await;
    // Each announces a long request and sends none of it, and then asks for the verdict on that.
    let announce = async || {
        let caller = Some(Caller { credential: greedy.key.clone(), ..Caller::default() });
        let long = Message { remaining: 20_000_000, ..Message::request("1", "tools/call", "{".into()) };
        let frames = [(1, RequestKind::Message(long)), (2, RequestKind::Check(Default::default()))].map(
            |(tag, ask)| {
                let open = Open { caller: caller.clone(), request_kind: Some(ask), ..Open::default() };
                ClientFrame { tag, frame: Some(client_frame::Frame::Open(open)) }
            },
        );
        let frames = stream::iter(frames).chain(stream::pending());
        let mut gateway = GatewayClient::new(dial::connect(&board.path("run/core.sock")).await.unwrap());
        let mut replies = gateway.exchange(frames).await.unwrap().into_inner();
        let first = in_time("a verdict", replies.message()).await.unwrap().unwrap();
        (matches!(first.frame, Some(core_frame::Frame::Accepted(_))), replies)
    };
    let mut open = Vec::new();
    for _ in 0..6 {
        open.push(announce().await);
    }

    assert_eq!(
        open.iter().map(|(is_admitted, _)| *is_admitted).collect::<Vec<_>>(),
        [true, true, true, true, true, false]
    );
    let long = json!({"padding": "x".repeat(1_000_000)});
    assert_eq!(greedy.rest("mock/blob", long.clone()).await.status, 429);
    assert_eq!(
        by_grpc(&board, &greedy, "blob", &long.to_string()).await.unwrap_err().code(),
        Code::ResourceExhausted
    );
    assert_served(&greedy).await;
    assert_eq!(modest.rest("mock/blob", long).await.status, 200);
}
