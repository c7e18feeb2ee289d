//! `sb stdio`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{assert_has, support::*};

#[tokio::test]
async fn it_needs_no_edge_and_finishes_its_calls_when_its_input_ends() {
    let board = Board::new().mock("mock", &[], json!({}));
    let key = board.agent("a", "mock").await.key;
    let _core = board.command("sb-core").stdout(std::process::Stdio::null()).spawn().unwrap();
    std::fs::write(board.scratch("key"), format!("\u{feff}{key}\r\n")).unwrap();
    let mut bridge = Bridge::start(&board, "", &["mock", "--key-file", "key", "--no-start"]);

    assert_eq!(
        bridge.ask(message(0, "initialize", json!({"protocolVersion": "2024-11-05"}))).await["result"]["protocolVersion"],
        "2024-11-05"
    );
    bridge.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
    assert_eq!(bridge.ask("\r\nnot json\r").await["error"]["code"], -32700);
    assert_has!(bridge.ask("x".repeat(21 << 20)).await["error"], "20 MiB");
    assert_eq!(
        bridge.ask(json!([message(1, "ping", json!({}))])).await,
        json!([{"jsonrpc": "2.0", "id": 1, "result": {}}])
    );
    bridge.send(call_message(2, "echo", json!({"until": board.scratch("go")}))).await;
    drop(bridge.process.stdin.take());
    board.until_seen("mock", "tools/call", 1).await;
    board.open_gate("go");

    assert_eq!(json_of(&bridge.next().await.unwrap()["result"])["tool"], "echo");
    assert_eq!(bridge.next().await, None);
    assert!(bridge.process.wait().await.unwrap().success());
    assert_eq!(board.audit().last().unwrap()["via"], "stdio");
}

#[tokio::test]
async fn it_outlives_a_core_restart_and_goes_on_listening() {
    let board = Board::with_mock().await;
    let mut bridge = Bridge::start(&board, &board.agent("a", "mock").await.key, &[]);
    bridge.ask(message(0, "initialize", json!({}))).await;
    bridge.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
    bridge.ask(message(1, "resources/subscribe", json!({"uri": "mock://note"}))).await;
    bridge.send(call_message(2, "mock__echo", json!({"until": board.scratch("never")}))).await;
    board.until_seen("mock", "tools/call", 1).await;

    board.replace("sb-core", Signal::KILL).await;

    assert_has!(bridge.next().await.unwrap()["error"], "may have run");
    assert_eq!(bridge.next().await.unwrap()["method"], "notifications/tools/list_changed");
    board.until_seen("mock", "resources/subscribe", 2).await;
    let updated = json!({"method": "notifications/resources/updated", "params": {"uri": "mock://note"}});
    bridge.send(call_message(3, "mock__echo", json!({"notify": updated}))).await;
    let both = [bridge.next().await.unwrap(), bridge.next().await.unwrap()];
    assert!(
        both.iter().any(|message| message["id"] == 3)
            && both.iter().any(|message| message["params"] == updated["params"]),
        "{both:?}"
    );
    assert_eq!(board.seen_by("mock", "tools/call").len(), 2);
}

#[tokio::test]
async fn a_cancellation_stays_in_its_own_bridge() {
    let board = Board::with_mock().await;
    let key = board.agent("a", "mock").await.key;
    let mut bridges = [Bridge::start(&board, &key, &[]), Bridge::start(&board, &key, &[])];
    for (count, bridge) in bridges.iter_mut().enumerate() {
        bridge.send(call_message(1, "mock__echo", json!({"until": board.scratch("go")}))).await;
        board.until_seen("mock", "tools/call", count + 1).await;
    }

    bridges[0]
        .send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}))
        .await;
    board.until_seen("mock", "notifications/cancelled", 1).await;
    board.open_gate("go");

    assert!(bridges[1].next().await.unwrap()["result"].is_object());
    assert_eq!(bridges[0].ask(message(2, "ping", json!({}))).await["id"], 2);
}

#[tokio::test]
async fn a_missing_wrong_or_revoked_key_is_said_plainly() {
    let board = Board::with_mock().await;
    assert_has!(board.try_sb(&["stdio"]).await.failed(), "SB_KEY");
    assert_has!(
        Ran::of(board.command("sb").arg("stdio").env("SB_KEY", "sb_wrong")).await.failed(),
        "invalid or missing token"
    );

    let mut bridge = Bridge::start(&board, &board.agent("a", "mock").await.key, &[]);
    assert!(bridge.ask(call_message(1, "mock__echo", json!({}))).await["result"].is_object());
    board.sb(&["agent", "revoke", "a"]).await;
    assert_has!(
        bridge.ask(call_message(2, "mock__echo", json!({}))).await["error"],
        "invalid or missing token"
    );
}

#[tokio::test]
async fn a_question_that_is_open_when_the_input_ends_is_refused() {
    let board = Board::new().mock("mock", &[], json!({"serialize": true})).start().await;
    let mut bridge = Bridge::start(&board, &board.agent("a", "mock").await.key, &["mock"]);
    bridge.ask(message(0, "initialize", json!({"capabilities": {"elicitation": {}}}))).await;
    let question = json!({"method": "elicitation/create", "params": {"message": "Name?"}});
    assert_eq!(bridge.ask(call_message(1, "ask", question)).await["method"], "elicitation/create");

    drop(bridge.process.stdin.take());
    assert_has!(bridge.next().await.unwrap(), "The client has gone");
    assert!(bridge.process.wait().await.unwrap().success());
}

#[tokio::test]
async fn pipes_and_sockets_that_others_may_share_stay_blocking() {
    use std::{
        fs::File,
        io::{BufRead, BufReader, Write},
        os::{fd::OwnedFd, unix::net::UnixStream},
    };
    let board = Board::with_mock().await;
    let key = board.agent("a", "mock").await.key;
    let pipe: fn() -> (OwnedFd, OwnedFd) =
        || std::io::pipe().map(|(from, to)| (from.into(), to.into())).unwrap();
    let socket = || UnixStream::pair().map(|(from, to)| (from.into(), to.into())).unwrap();
    for make in [pipe, socket] {
        let ((input, requests), (replies, output)) = (make(), make());
        let mut command = board.command("sb");
        command.arg("stdio").env("SB_KEY", &key).stdin(input.try_clone().unwrap());
        let mut bridge = command.stdout(output.try_clone().unwrap()).spawn().unwrap();
        let exchange = tokio::task::spawn_blocking(move || {
            let mut requests = File::from(requests);
            writeln!(requests, "{}", call_message(1, "mock__blob", json!({ "bytes": 3_000_000 }))).unwrap();
            (BufReader::new(File::from(replies)).lines().next().unwrap().unwrap(), requests)
        });
        let (reply, requests) = in_time("the reply", exchange).await.unwrap();
        assert_eq!(text_of(&serde_json::from_str::<Value>(&reply).unwrap()["result"]).len(), 3_000_000);
        for shared in [input, output] {
            assert!(!rustix::fs::fcntl_getfl(shared).unwrap().contains(rustix::fs::OFlags::NONBLOCK));
        }
        drop(requests);
        assert!(in_time("sb stdio to end", bridge.wait()).await.unwrap().success());
    }
}
