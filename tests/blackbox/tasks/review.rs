//! Review, cancelling, reopening and schedules.

use super::*;

async fn hand_in(agent: &Agent, id: &str) -> Value {
    agent.tasks("claim", json!({ "id": id })).await;
    agent.tasks("complete", json!({ "id": id, "result": "made it" })).await["task"].take()
}

#[tokio::test]
async fn only_the_reviewer_ends_a_review_and_children_wait_for_it() {
    let board = Board::new().start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let id = claude.file("t", json!({ "assignee": "codex", "reviewer": "operator" })).await;
    let child = claude.file("child", json!({ "assignee": "codex", "parents": [id] })).await;
    assert_has!(codex.refused("edit", json!({ "id": id, "clear": ["reviewer"] })).await, "only its creator");
    assert_eq!(hand_in(&codex, &id).await["status"], "review");

    for agent in [&claude, &codex] {
        assert_has!(
            agent.refused("review", json!({ "id": id, "verdict": "accept" })).await,
            "is the operator"
        );
        assert_has!(
            agent.refused("complete", json!({ "id": id, "result": "r" })).await,
            "Its reviewer ends that"
        );
        assert_has!(
            agent.refused("park", json!({ "id": id, "reason": "r" })).await,
            "Its reviewer ends that"
        );
    }
    assert_has!(board.try_sb(&["inbox", "deny", &id]).await.failed(), "--reason");
    board.sb(&["inbox", "deny", &id, "--reason", "add a test"]).await;
    let again = codex.task(&id).await;
    assert_eq!((&again["status"], &again["sent_back"]["comment"]), (&json!("ready"), &json!("add a test")));

    assert_eq!(hand_in(&codex, &id).await["status"], "review");
    assert_eq!(claude.task(&child).await["status"], "todo");
    board.sb(&["inbox", "approve", &id]).await;
    assert_eq!([&claude.task(&id).await["status"], &claude.task(&child).await["status"]], ["done", "ready"]);

    board.sb(&["tasks", "reopen", &id, "--reason", "it broke"]).await;
    assert_eq!([&claude.task(&id).await["status"], &claude.task(&child).await["status"]], ["ready", "todo"]);
}

#[tokio::test]
async fn another_lane_reviews_and_nobody_reviews_their_own_work() {
    let board = Board::new().start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let id = codex.file("t", json!({ "assignee": "codex", "reviewer": "claude" })).await;
    hand_in(&codex, &id).await;

    let accept = json!({ "id": id, "verdict": "accept" });
    assert_has!(codex.refused("review", accept.clone()).await, "you handed it in");
    assert_has!(
        board.agent("stranger", "tasks").await.refused("review", accept.clone()).await,
        "not one of your own"
    );
    assert_eq!(board.sb_json(&["inbox"]).await, json!([]));
    database(&board).execute("UPDATE task_events SET ts = ts - 1801", []).unwrap();
    assert_eq!(each(&board.sb_json(&["inbox"]).await, "id"), [id.as_str()]);
    assert_has!(claude.done("tasks__check_in", json!({})).await, "1 for your lanes to review");
    assert_has!(
        claude.refused("review", json!({ "id": id, "verdict": "send_back" })).await,
        "comment is required"
    );
    assert_eq!(claude.tasks("review", accept).await["task"]["status"], "done");
}

#[tokio::test]
async fn a_cancelled_task_is_closed_and_names_what_waits_for_it() {
    let board = Board::new().start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let id = claude.file("t", json!({ "assignee": "codex" })).await;
    let child = claude.file("child", json!({ "assignee": "codex", "parents": [id] })).await;
    let cancel = json!({ "id": id, "reason": "not needed" });
    assert_has!(codex.refused("cancel", cancel.clone()).await, "only its creator");
    codex.tasks("claim", json!({ "id": id })).await;
    codex.tasks("reserve", json!({ "repo": "shop", "paths": ["a.rs"], "task": id })).await;

    assert_has!(claude.tasks("cancel", cancel).await["warning"], child);

    assert_has!(codex.done("tasks__check_in", json!({})).await, "claude cancelled it, so stop work on it");
    assert!(codex.tasks("active", json!({})).await["reservations"].is_null());
    assert_eq!(each(&codex.tasks("list", json!({})).await["tasks"], "id"), [child]);
    assert_eq!(
        codex.tasks("reopen", json!({ "id": id, "reason": "after all" })).await["task"]["status"],
        "ready"
    );
    assert_eq!(codex.task(&id).await["editors"], json!(["codex"]));
}

#[tokio::test]
async fn a_recurring_task_files_one_copy_at_a_time() {
    let board = Board::new().env("SB_TZ", "Asia/Tokyo").start().await;
    let codex = board.agent("codex", "tasks").await;
    for bad in ["every day", "* * * * * *", "0 0 30 2 *"] {
        assert_has!(codex.refused("create", json!({ "title": "t", "repeat": bad })).await, "repeat: ");
    }
    let id = codex.file("Yearly audit", json!({ "assignee": "codex", "repeat": "0 9 1 JUL *" })).await;
    let ready = async || each(&codex.tasks("list", json!({ "status": "ready" })).await["tasks"], "id");
    assert!(codex.task(&id).await["parked_until"].as_str().unwrap().ends_with("-07-01T00:00:00Z"));
    assert!(ready().await.is_empty());

    make_due(&board, &id, "parked_until");
    let first = ready().await;
    assert_eq!(codex.task(&first[0]).await["copy_of"], id);
    make_due(&board, &id, "parked_until");
    assert_eq!(ready().await, first);
    hand_in(&codex, &first[0]).await;
    make_due(&board, &id, "parked_until");
    assert!(matches!(&ready().await[..], [second] if *second != first[0]));

    codex.tasks("park", json!({ "id": id, "reason": "not this year" })).await;
    assert!(codex.task(&id).await["parked_until"].is_null());
    codex.tasks("unpark", json!({ "id": id })).await;
    assert!(codex.task(&id).await["parked_until"].is_string());
    codex.tasks("cancel", json!({ "id": id, "reason": "enough" })).await;
    assert!(codex.task(&id).await["parked_until"].is_null());
}
