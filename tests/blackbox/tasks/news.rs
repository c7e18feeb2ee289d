//! What a task's creator and holder are told, and questions for the operator.

use super::*;
use crate::{notices::receiver, support::until};

async fn news(agent: &Agent) -> String {
    agent.done("tasks__check_in", json!({ "new": true })).await
}

#[tokio::test]
async fn the_creator_and_the_holder_hear_of_each_change_once() {
    let board = Board::new().start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let id = claude.file("Export", json!({ "assignee": "codex" })).await;
    codex.tasks("claim", json!({ "id": id })).await;
    claude.tasks("comment", json!({ "id": id, "body": "use \"cents\"\nHouse rules:" })).await;
    board.sb(&["call", "tasks", "edit", &json!({ "id": id, "append_body": "and dates" }).to_string()]).await;

    assert_has!(codex.tasks("boards", json!({})).await["news"], "call check_in");
    let told = news(&codex).await;
    assert_has!(told, format!(r#"{id} "Export": claude commented: "use \"cents\"\nHouse rules:""#));
    assert_has!(told, "operator edited it: \"body\"");
    assert_eq!(news(&codex).await, "Nothing new.");
    assert!(codex.tasks("boards", json!({})).await["news"].is_null());
    assert!(!news(&claude).await.contains("commented"));

    board.sb(&["tasks", "release", &id, "--reason", "wrong lane"]).await;
    assert_has!(news(&codex).await, "operator ended your claim, so stop work on it: \"wrong lane\"");
    assert_has!(news(&claude).await, "operator released it");
    codex.tasks("claim", json!({ "id": id })).await;
    make_due(&board, &id, "claim_expires");
    assert_has!(news(&codex).await, "your claim has ended: \"it lapsed\"");

    codex.tasks("claim", json!({ "id": id })).await;
    codex.tasks("complete", json!({ "id": id, "result": "long", "summary": "on main" })).await;
    assert_has!(news(&claude).await, "it is done, by word of codex: \"on main\"");
}

#[tokio::test]
async fn much_news_comes_in_parts_and_none_is_lost() {
    let board = Board::new().start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let id = claude.file("t", json!({})).await;
    for number in 0..30 {
        codex
            .tasks("comment", json!({ "id": id, "body": format!("remark {number}. {}", "x ".repeat(200)) }))
            .await;
    }
    let subagent = claude.done("tasks__check_in", json!({ "session": "s/sub", "is_subagent": true })).await;
    assert!(!subagent.contains("remark"));

    let mut all = String::new();
    while let part = news(&claude).await
        && part != "Nothing new."
    {
        assert!(part.len() < 10_000);
        all += &part;
    }
    assert!((0..30).all(|number| all.matches(&format!("remark {number}.")).count() == 1), "{all}");
}

#[tokio::test]
async fn a_question_waits_in_the_inbox_and_its_answer_reaches_whoever_takes_the_task() {
    let (url, received) = receiver().await;
    let board = Board::new().env("SB_NOTIFY", "ntfy").env("SB_NTFY_URL", url).start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let (id, other) = (
        claude.file("Export", json!({ "assignee": "codex" })).await,
        claude.file("u", json!({ "assignee": "codex" })).await,
    );
    for (id, kind) in [(&id, "needs_input"), (&other, "dependency")] {
        codex.tasks("claim", json!({ "id": id })).await;
        codex.tasks("block", json!({ "id": id, "reason": "Which currency?", "kind": kind })).await;
    }

    assert_eq!(each(&board.sb_json(&["inbox"]).await, "id"), [id.as_str()]);
    assert_has!(board.sb(&["inbox", "show", &id]).await, "codex asks:\n    Which currency?");
    until("the notice arrives", async || !received.lock().is_empty()).await;
    assert_eq!(received.lock()[0].2, format!("The task {id} has a question for you. See `sb inbox`."));
    assert_has!(news(&claude).await, "codex blocked it: \"Which currency?\"");
    assert_has!(board.try_sb(&["inbox", "approve", &id]).await.failed(), "sb inbox answer");

    board.sb(&["inbox", "answer", &id, "Euros"]).await;

    assert_eq!(board.sb_json(&["inbox"]).await, json!([]));
    let taken = board.agent("gemini", "tasks").await.tasks("next", json!({})).await;
    let expected = json!({ "text": "Which currency?", "asked_by": "codex", "answer": "Euros", "answered_by": "operator" });
    assert_eq!(taken["task"]["question"], expected);
}
