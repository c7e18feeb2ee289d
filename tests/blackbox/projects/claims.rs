//! Claims live with their session.

use jiff::Timestamp;
use rustix::process::Signal;

use super::*;
use crate::{
    assert_has,
    tasks::{Works, database, id_of},
};

fn expiry(task: &Value) -> i64 {
    task["claim_expires"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

fn set_expiry(board: &Board, seconds_from_now: i64) -> i64 {
    let expires = Timestamp::now().as_second() + seconds_from_now;
    database(board)
        .execute("UPDATE tasks SET claim_expires = ? WHERE claim_lock NOT NULL", [expires])
        .unwrap();
    expires
}

#[tokio::test]
async fn activity_renews_a_claim_and_the_end_of_its_session_frees_it() {
    let board = with_repositories().env("SB_CLAIM_GRACE", "1s").start().await;
    let (claude, cloud) = (board.agent("claude", "tasks talk").await, board.agent("cloud", "tasks").await);
    let mut beside = Client::open(&board, &claude, "shop").await;
    let mut window = Client::open(&board, &claude, "shop").await;
    let id = id_of(&window.json("tasks__start", json!({ "title": "long" })).await);
    window.json("tasks__reserve", json!({ "paths": ["src/**"] })).await;
    let leased = id_of(&cloud.tasks("start", json!({ "title": "remote" })).await);

    let soon = set_expiry(&board, 600);
    window.text("talk__check", json!({})).await;
    until("the claim is renewed", async || expiry(&cloud.task(&id).await) > soon + 2000).await;
    assert!(expiry(&cloud.task(&leased).await) < soon + 2000);

    window.close().await;
    until("the claim is freed", async || cloud.task(&id).await["status"] == "ready").await;
    let reservations = async || cloud.tasks("active", json!({ "project": "*" })).await["reservations"].take();
    until("the reservation is freed", async || reservations().await.is_null()).await;
    assert_eq!(cloud.task(&leased).await["status"], "running");
    assert_has!(beside.text("tasks__check_in", json!({})).await, "the session that held it has ended");
}

#[tokio::test]
async fn a_restarted_client_resumes_its_claims_and_another_window_does_not() {
    let board = with_repositories().start().await;
    let claude = board.agent("claude", "tasks").await;
    let mut older = Client::open(&board, &claude, "shop").await;
    let mut first = Client::open(&board, &claude, "shop").await;
    let id = id_of(&first.json("tasks__start", json!({ "title": "t" })).await);
    first.json("tasks__reserve", json!({ "paths": ["a.rs"] })).await;
    first.close().await;
    until_sessions(&board, 1).await;

    let mut elsewhere = Client::open(&board, &claude, "site").await;
    let done = json!({ "id": id, "result": "r" });
    for other in [&mut older, &mut elsewhere] {
        assert_has!(other.text("tasks__complete", done.clone()).await, "Another window of your key");
    }
    let mut restarted = Client::open(&board, &claude, "shop").await;
    assert_eq!(restarted.json("tasks__unreserve", json!({})).await["unreserved"], json!(["a.rs"]));
    assert_has!(older.text("tasks__complete", done.clone()).await, "Another window of your key");
    assert_eq!(restarted.json("tasks__complete", done).await["task"]["status"], "done");
}

#[tokio::test]
async fn a_codex_thread_that_ends_leaves_its_claim_to_the_one_opened_after_it() {
    let board = with_repositories().start().await;
    let codex = board.agent("codex", "tasks").await;
    let mut servers = Client::server(&board, &codex, "shop", &[]).await;
    let mut call = async |thread: &str, tool: &str, arguments: Value| {
        let mut request = call_message(1, tool, arguments);
        request["params"]["_meta"] = json!({ "threadId": thread });
        servers.0.ask(request).await["result"].take()
    };
    let id = id_of(&call("old", "tasks__start", json!({ "title": "t" })).await["structuredContent"]);
    let done = json!({ "id": id, "result": "r" });
    assert_has!(call("new", "tasks__complete", done.clone()).await, "Another window of your key");

    // A hook knows Codex by the name of its parent.
    std::os::unix::fs::symlink("/bin/sh", board.scratch("codex")).unwrap();
    let event = json!({ "hook_event_name": "SessionEnd", "session_id": "old", "cwd": real(&board, "shop") });
    let mut parent = board.command(board.scratch("codex").to_str().unwrap());
    parent.args([
        "-c",
        r#"echo "$1" | "$0" check-in --wake codex --timeout 60s; :"#,
        env!("CARGO_BIN_EXE_sb"),
    ]);
    Ran::of(parent.arg(event.to_string()).env("SB_KEY", &codex.key)).await.ok();

    assert_eq!(call("new", "tasks__complete", done).await["structuredContent"]["task"]["status"], "done");
}

#[tokio::test]
async fn time_in_which_the_machine_slept_does_not_count() {
    let board = with_repositories().start().await;
    let (claude, cloud) = (board.agent("claude", "tasks").await, board.agent("cloud", "tasks").await);
    let mut window = Client::open(&board, &claude, "shop").await;
    let held = id_of(&window.json("tasks__start", json!({ "title": "local" })).await);
    let leased = id_of(&cloud.tasks("start", json!({ "title": "remote" })).await);
    let core = board.part("sb-core").await;

    let expires = set_expiry(&board, 10);
    kill(core, Signal::STOP);
    until("both leases have run out by the clock", async || Timestamp::now().as_second() > expires).await;
    kill(core, Signal::CONT);

    let second = board.agent("codex", "tasks").await;
    for id in [held, leased] {
        assert_has!(second.refused("claim", json!({ "id": id })).await, "status=running");
    }
}

#[tokio::test]
async fn presence_says_where_each_session_is_and_what_it_does() {
    let board = with_repositories().start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let mut window = Client::server(&board, &claude, "fix", &[]).await;
    let (mut peer, mut far) =
        (Client::open(&board, &codex, "shop").await, Client::open(&board, &codex, "site").await);
    let id = id_of(&window.json("tasks__start", json!({ "title": "Mend the cart" })).await);

    for (event, state) in [("UserPromptSubmit", "working"), ("Stop", "idle")] {
        hook(
            &board,
            &claude,
            json!({ "hook_event_name": event, "session_id": "s", "cwd": real(&board, "fix") }),
        )
        .await;
        let sessions = peer.json("tasks__active", json!({})).await["sessions"].take();
        let seen = sessions.as_array().unwrap().iter().find(|it| it["tasks"] == json!([id])).unwrap();
        assert_eq!([&seen["project"], &seen["branch"], &seen["state"]], ["shop", "fix", state]);
    }
    assert_has!(board.sb(&["sessions"]).await, format!("on {id}  Mend the cart"));
    assert_eq!(each(&far.json("tasks__active", json!({})).await["sessions"], "project"), ["site"]);
}
