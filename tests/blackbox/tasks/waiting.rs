//! `next` that waits.

use serde_json::{Value, json};

use super::{Works, database, id_of, make_due};
use crate::support::{Board, each, json_of, until};

async fn until_open(board: &Board, calls: u32) {
    until("the calls are open", async || board.connector_status("tasks").await["inflight"] == calls).await;
}

#[tokio::test]
async fn each_ready_task_wakes_one_waiter() {
    let board = Board::new().start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let parent = id_of(&claude.tasks("start", json!({ "board": "default", "title": "parent" })).await);
    let silent = id_of(&claude.tasks("start", json!({ "board": "default", "title": "silent" })).await);
    let child = claude.file("child", json!({ "assignee": "codex", "parents": [parent] })).await;
    let waiters = [(); 3].map(|()| codex.start_call("tasks__next", json!({ "wait_seconds": 50 })));
    until_open(&board, 3).await;

    let new = claude.file("new", json!({ "assignee": "codex" })).await;
    claude.tasks("complete", json!({ "id": parent, "result": "r" })).await;
    make_due(&board, &silent, "claim_expires");

    let mut missing = vec![new, child, silent];
    for waiter in waiters {
        let id = id_of(&json_of(&waiter.await.unwrap()["result"]));
        missing.retain(|other| *other != id);
    }
    assert_eq!(missing, [""; 0]);
    assert_eq!(codex.tasks("next", json!({ "wait_seconds": 1 })).await["task"], Value::Null);
}

#[tokio::test]
async fn a_caller_that_goes_away_takes_no_task_with_it() {
    let board = Board::new().start().await;
    let codex = board.agent("codex", "tasks").await;
    let waiter = codex.start_call("tasks__next", json!({ "wait_seconds": 50 }));
    until_open(&board, 1).await;
    waiter.abort();
    until_open(&board, 0).await;
    let id = codex.file("t", json!({ "assignee": "codex" })).await;
    assert_eq!(codex.task(&id).await["status"], "ready");

    // The lock holds the claim in the writer while its caller leaves.
    let lock = database(&board);
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let caller = codex.start_call("tasks__next", json!({}));
    until_open(&board, 1).await;
    caller.abort();
    until_open(&board, 0).await;
    drop(lock);

    let shown = async || codex.tasks("show", json!({ "id": id })).await;
    until("it is released", async || {
        each(&shown().await["recent_events"], "kind") == ["created", "claimed", "released"]
    })
    .await;
    assert_eq!(codex.task(&id).await["status"], "ready");
}
