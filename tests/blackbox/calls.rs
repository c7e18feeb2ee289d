//! A call's way there and back: whole, to the right caller, and cancellable.

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{assert_has, support::*};

fn with_progress(mut call: Value, token: Value) -> Value {
    call["params"]["_meta"]["progressToken"] = token;
    call
}

fn cancel(id: u32) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

#[tokio::test]
async fn payloads_pass_through_byte_for_byte() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let odd = r#"{"z":1.10,"a":10000000000000000000001,"e":1e3,"novel":{"b":1,"a":2}}"#;
    let params = format!(
        r#"{{"name":"mock__echo","arguments":{odd},"extra":1,"_meta":{{"traceparent":"00-1-2-01"}}}}"#
    );

    let answer = agent
        .post_text(format!(
            r#"{{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call","params":{params}}}"#
        ))
        .await;
    assert_has!(answer.text, r#""id":9007199254740993"#);
    assert_has!(json_of(&answer.json()["result"])["line"].as_str().unwrap(), params.replace("mock__", ""));

    let result = format!(
        r#"{{"content":[{{"type":"text","text":"\ud83d","novel":1}}],"structuredContent":{odd},"novel":1}}"#
    );
    assert_has!(agent.post(&call_message(1, "mock__raw", json!({"result": result}))).await.text, result);
    assert_has!(agent.rest("mock/raw", json!({"result": result})).await.text, odd);
    let error = json!({"code": -32050, "message": "no", "data": {"why": 1}});
    assert_eq!(agent.try_call("mock__fail", json!({"error": error})).await["error"], error);
}

#[tokio::test]
async fn a_quick_call_is_plain_json_and_a_slow_one_with_the_same_id_is_events() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let slow = call_message(1, "mock__echo", json!({"until": board.scratch("go"), "who": "slow"}));

    // The headers arrive while the call is still held.
    let mut events = agent.stream(&slow).await;
    let quick = eventually("a call is quick", async || {
        let answer = agent.post(&call_message(1, "mock__echo", json!({"who": "quick"}))).await;
        (answer.header("content-type") == "application/json").then_some(answer)
    });
    assert_eq!(json_of(&quick.await.json()["result"])["args"]["who"], "quick");
    board.open_gate("go");
    assert_eq!(json_of(&events.expect().await["result"])["args"]["who"], "slow");
    assert_eq!(events.next().await, None);
}

#[tokio::test]
async fn progress_and_cancellation_find_their_window_when_key_id_and_token_are_shared() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let mut windows = Vec::new();
    for label in ["left", "right"] {
        let window = agent.window("2025-06-18", json!({})).await;
        let call = call_message(
            1,
            "mock__echo",
            json!({"progress": 300, "label": label, "until": board.scratch("go")}),
        );
        windows.push((label, window.stream(&with_progress(call, json!("t"))).await, window));
    }
    for (label, events, _) in &mut windows {
        for step in 1..=300 {
            assert_eq!(
                events.expect().await["params"],
                json!({"progressToken": "t", "progress": step, "message": label})
            );
        }
    }

    board.agent("stranger", "mock").await.post(&cancel(1)).await;
    agent.post(&cancel(1)).await;
    assert_eq!(windows[0].2.post(&cancel(1)).await.status, 202);

    assert_eq!(windows[0].1.expect().await["error"]["code"], -32800);
    board.until_seen("mock", "notifications/cancelled", 1).await;
    board.open_gate("go");
    assert_eq!(json_of(&windows[1].1.expect().await["result"])["args"]["label"], "right");
    let cancelled = board.seen_by("mock", "notifications/cancelled");
    assert_eq!(
        (cancelled.len(), &cancelled[0]["params"]["requestId"]),
        (1, &board.seen_by("mock", "tools/call")[0]["id"])
    );
}

#[tokio::test]
async fn closing_the_connection_cancels_the_call_on_mcp_and_rest() {
    let board = Board::with_mock().await;
    let (agent, held) = (board.agent("a", "mock").await, json!({"until": board.scratch("never")}));
    let mcp = agent.start_call("mock__echo", held.clone());
    let rest = tokio::spawn(async move { agent.rest("mock/echo", held).await });
    board.until_seen("mock", "tools/call", 2).await;

    mcp.abort();
    rest.abort();

    board.until_seen("mock", "notifications/cancelled", 2).await;
    until("both are audited", async || {
        board.audit().iter().filter(|line| line["cancelled"] == true).count() == 2
    })
    .await;
    assert_eq!(board.connector_status("mock").await["inflight"], 0);
}

#[tokio::test]
async fn a_batch_gets_an_answer_for_each_request() {
    let board = Board::with_mock().await;
    let batch = json!([
        call_message("a", "mock__blob", json!({"bytes": 2})),
        cancel(5),
        7,
        message(0, "ping", json!({}))
    ]);
    let answer = board.agent("a", "mock").await.post(&batch).await;

    let events = || {
        answer
            .text
            .lines()
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
            .collect()
    };
    let answers: Vec<Value> = serde_json::from_str(&answer.text).unwrap_or_else(|_| events());
    let by_id = |id: Value| answers.iter().find(|answer| answer["id"] == id).unwrap();
    assert_eq!(answers.len(), 3);
    assert_eq!((text_of(&by_id(json!("a"))["result"]), &by_id(json!(0))["result"]), ("xx", &json!({})));
    assert_eq!(by_id(Value::Null)["error"]["code"], -32600);
}

#[tokio::test]
async fn a_reader_that_has_stopped_reading_delays_nobody() {
    let board = Board::with_mock().await;
    let (slow, quick) = (board.agent("slow", "mock").await, board.agent("quick", "mock").await);
    let flood =
        with_progress(call_message(1, "mock__blob", json!({"progress": 5000, "bytes": 8_000_000})), json!(1));
    let mut unread = join_all([slow.stream(&flood), slow.stream(&flood)]).await;
    until("the floods have been sent", async || {
        board.audit().iter().filter(|line| line["tool"] == "blob").count() == 2
    })
    .await;

    assert_eq!(text_of(&quick.call("mock__blob", json!({"bytes": 1_000_000})).await).len(), 1_000_000);

    let mut last = Value::Null;
    while let Some(event) = unread[0].next().await {
        last = event;
    }
    assert_eq!(text_of(&last["result"]).len(), 8_000_000);
}
