//! An audit with no gaps.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{assert_has, support::*};

#[tokio::test]
async fn calls_cut_off_by_a_kill_get_their_lines_at_the_next_start_and_no_other_gets_two() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let slow =
        [0, 1].map(|_| agent.start_call("mock__delete_all", json!({ "until": board.scratch("never") })));
    board.until_seen("mock", "tools/call", 2).await;
    agent.call("mock__echo", json!({})).await;

    for _ in 0..2 {
        board.replace("sb-core", Signal::KILL).await;
        let lines: Vec<Value> = board.audit().into_iter().filter(|line| line["agent"] == "a").collect();
        assert_eq!(each(&json!(lines), "tool"), ["echo", "delete_all", "delete_all"]);
        assert_eq!(each(&json!(lines), "outcome"), ["", "unknown", "unknown"]);
    }
    for call in slow {
        let error = call.await.unwrap()["error"].clone();
        assert_has!(error["message"], "may have run");
        assert_eq!(error["code"], -32000);
    }
}

#[tokio::test]
async fn while_the_audit_cannot_be_written_no_call_runs_but_a_revocation_lands() {
    let board = Board::with_mock().await;
    let (agent, leaver) = (board.agent("a", "mock").await, board.agent("leaver", "mock").await);
    let (logs, kept) = (board.path("logs"), board.scratch("logs"));
    fs::rename(&logs, &kept).unwrap();
    fs::write(&logs, "not a folder").unwrap();

    assert_has!(agent.try_call("mock__echo", json!({})).await, "audit log cannot be written");
    assert_eq!(board.seen_by("mock", "tools/call").len(), 0);
    until("the operator is told", async || board.output().contains("Calls are refused")).await;
    assert_has!(board.status().await.unwrap()["problems"], "audit log");
    board.sb(&["agent", "revoke", "leaver"]).await;
    assert_eq!(leaver.rest("mock/echo", json!({})).await.status, 401);

    fs::remove_file(&logs).unwrap();
    fs::rename(&kept, &logs).unwrap();
    assert_eq!(agent.rest("mock/echo", json!({})).await.status, 200);
    assert!(board.audit().iter().any(|line| line["subject"] == "name=leaver revoke"));
}

#[tokio::test]
async fn the_operators_actions_are_audited_without_values_and_its_looking_is_not() {
    let board = Board::new().mock("mock", &[], json!({}));
    board.agent("a", "mock:echo").await;
    let board = board.start().await;
    board.sb(&["agent", "set", "a", "--require", r#"mock=args.pin == "private-value""#]).await;
    board.try_sb(&["agent", "revoke", "nobody"]).await.failed();
    for looking in
        ["status", "tools", "approvals", "changes", "log", "usage", "talk list", "oauth list", "arp list"]
    {
        board.sb(&looking.split(' ').collect::<Vec<_>>()).await;
    }
    board.sb(&["restart", "mock"]).await;
    kill(board.part("sb-core").await, Signal::HUP);
    until("it has reloaded", async || board.audit().len() >= 5).await;

    let lines: Vec<_> =
        board.audit().iter().map(|line| json!([line["method"], line["subject"], line["ok"]])).collect();
    let expected = json!([
        ["Admin.ChangeAgent", "name=a add grants=mock:echo", true],
        ["Admin.ChangeAgent", "name=a set keys=require keys=mock", true],
        ["Admin.ChangeAgent", "name=nobody revoke", false],
        ["Admin.RestartConnector", "name=mock", true],
        ["SIGHUP", null, true],
    ]);
    assert_eq!(json!(lines), expected);
    assert_has!(board.sb(&["log", "operator"]).await, "name=nobody revoke");
}

#[tokio::test]
async fn logs_are_kept_for_as_many_days_as_the_setting_says() {
    let board = Board::new().env("SB_LOG_DAYS", 7);
    let name = |prefix, days: i64| {
        let day = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
        format!("logs/{prefix}-{}.jsonl", day.strftime("%F"))
    };
    let names = [name("audit", 9), name("events", 9), name("audit", 6), name("mine", 9)];
    names.iter().for_each(|name| board.write(name, ""));
    let board = board.start().await;
    until("the old ones are gone", async || {
        names.each_ref().map(|name| board.path(name).exists()) == [false, false, true, true]
    })
    .await;
}

#[tokio::test]
async fn a_source_that_guesses_keys_is_limited_and_a_valid_key_from_it_is_not() {
    let board = Board::with_mock().await;
    let from = |agent: Agent, address| agent.with_header("x-forwarded-for", address);
    let guesser = from(Agent::new(&board.url, "sb_wrong"), "192.0.2.1");
    let answers = futures::future::join_all((0..200).map(|_| guesser.get("/api/tools"))).await;

    let refused = answers.iter().filter(|answer| answer.status == 401).count();
    assert_eq!(answers.iter().filter(|answer| answer.status == 429).count(), 200 - refused);
    assert!((60..200).contains(&refused), "{refused}");
    assert!(board.audit().len() <= refused + 2);
    assert_eq!(from(board.agent("a", "mock").await, "192.0.2.1").get("/api/tools").await.status, 200);
    assert_eq!(from(guesser, "192.0.2.2").get("/api/tools").await.status, 401);
}

#[tokio::test]
async fn an_agent_with_a_long_queue_at_a_serialized_connector_lets_another_in() {
    let board = Board::new().mock("mock", &[], json!({ "serialize": true })).start().await;
    let (greedy, modest) = (board.agent("greedy", "mock").await, board.agent("modest", "mock").await);
    let queued = async |count| {
        until("they are queued", async || board.connector_status("mock").await["inflight"] == count).await
    };
    let mut calls: Vec<_> =
        (0..20).map(|_| greedy.start_call("mock__echo", json!({ "until": board.scratch("gate") }))).collect();
    queued(20).await;
    calls.push(modest.start_call("mock__page", json!({})));
    queued(21).await;

    board.open_gate("gate");
    futures::future::join_all(calls).await;
    assert_eq!(board.seen_by("mock", "tools/call")[1]["params"]["name"], "page");
}
