//! A new agent inherits nothing from an earlier one of its name, and the same agent loses nothing.

use serde_json::{Value, json};

use crate::{assert_has, support::*};

const TEAM: &str = "tasks talk memory agents";

/// Gives the agent `a` one of everything, each with the word "private". Returns its claimed task.
async fn furnish(board: &Board, a: &Agent, b: &Agent) -> Value {
    b.done("talk__send", json!({"to": "a", "message": "private mail"})).await;
    a.done("talk__send", json!({"to": "b", "message": "private question"})).await;
    b.done(
        "memory__remember",
        json!({"kind": "tip", "title": "private note", "body": "b", "applies_to": "A, b"}),
    )
    .await;
    b.done("agents__agents.request", json!({"to": "a", "type": "info", "subject": "private request"})).await;
    board.sb(&["arp", "approve", "1"]).await;
    a.done("agents__agents.update_profile", json!({"display_name": "private name"})).await;
    a.done("tasks__reserve", json!({"repo": "shop", "paths": ["private.py"]})).await;
    let task = a.done_json("tasks__start", json!({"title": "private claim"})).await["task"]["id"].take();
    a.done("tasks__check_in", json!({"session": "s"})).await;
    task
}

/// The tools that show this agent something private.
async fn holdings(agent: &Agent) -> Vec<&'static str> {
    let mut found = Vec::new();
    for (tool, arguments) in [
        ("talk__check", json!({})),
        ("talk__list", json!({})),
        ("memory__recall", json!({"kind": "tip"})),
        ("agents__agents.inbox", json!({})),
        ("agents__agents.list", json!({})),
        ("tasks__active", json!({})),
        ("tasks__check_in", json!({"session": "other"})),
    ] {
        found.extend(agent.done(tool, arguments).await.contains("private").then_some(tool));
    }
    found
}

async fn inherits_nothing(heir: &Agent, b: &Agent, task: Value) {
    assert_eq!(holdings(heir).await, [""; 0]);
    assert_eq!(heir.done_json("agents__agents.audit_log", json!({})).await["entries"], json!([]));
    assert_has!(heir.refusal("tasks__complete", json!({"id": task, "result": "r"})).await, "status=ready");
    let request = json!({"to": "b", "type": "info", "subject": "s"});
    assert_eq!(heir.done_json("agents__agents.request", request).await["status"], "awaiting_operator");
    assert_has!(b.done("talk__check", json!({})).await, "a(removed) -> b");
    assert_has!(b.done("memory__recall", json!({"kind": "tip"})).await, "private note");
}

#[tokio::test]
async fn a_rotation_or_an_absence_loses_nothing_and_a_namesake_inherits_nothing() {
    let board = Board::new().start().await;
    let (a, b) = (board.agent("a", TEAM).await, board.agent("b", TEAM).await);
    let task = furnish(&board, &a, &b).await;
    let all = holdings(&a).await;
    assert_eq!(all.len(), 7);

    let a = Agent::new(&board.url, board.sb(&["agent", "rotate", "a"]).await.lines().last().unwrap());
    assert_eq!(holdings(&a).await, all);
    let file = board.read("config/agents.yaml");
    std::fs::remove_file(board.path("config/agents.yaml")).unwrap();
    board.try_sb(&["reload"]).await;
    board.write("config/agents.yaml", file);
    board.sb(&["reload"]).await;
    assert_eq!(holdings(&a).await, all);

    board.sb(&["agent", "remove", "a"]).await;
    b.done_locally(
        &board,
        "memory__remember",
        json!({"kind": "rule", "title": "Never push main", "body": "b", "applies_to": "a"}),
    )
    .await;
    let added = board.try_sb(&["agent", "add", "a", "--grant", TEAM]).await;
    assert_has!(added.stderr, "an earlier agent was named a");
    let heir = Agent::new(&board.url, added.ok().lines().last().unwrap());
    inherits_nothing(&heir, &b, task).await;
    assert_has!(heir.done("tasks__check_in", json!({})).await, "Never push main");
}

#[tokio::test]
async fn nor_does_one_that_is_put_in_by_hand_while_no_core_runs() {
    let (mut board, elsewhere) = (Board::new().start().await, Board::new());
    let (a, b) = (board.agent("a", TEAM).await, board.agent("b", TEAM).await);
    let task = furnish(&board, &a, &b).await;
    board.stop().await;

    let heir = elsewhere.agent("a", TEAM).await;
    let entry_of_b = board.read("config/agents.yaml").split_once("\n  b:\n").unwrap().1.to_owned();
    board.write("config/agents.yaml", format!("{}  b:\n{entry_of_b}", elsewhere.read("config/agents.yaml")));
    board.up().await;

    inherits_nothing(&Agent::new(&board.url, &heir.key), &Agent::new(&board.url, &b.key), task).await;
}
