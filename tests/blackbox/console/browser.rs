//! Each test sets the scene, lets a scenario of `tests/tools/console.mjs` play it, and looks at what is left.

use std::path::Path;

use super::*;

const MARKUP: &str = r#"<img src=x onerror="document.title='run'"><b>bold</b>"#;

/// With the agent `scout`, whose calls of `mock/delete_all` are held.
async fn team(board: Board, mock_flags: &[&str]) -> (Board, Agent) {
    let board = board.env("SB_APPROVAL_WAIT", "10m").mock("mock", mock_flags, json!({})).start().await;
    let scout = board.agent("scout", "mock tasks talk memory agents").await;
    board.sb(&["agent", "set", "scout", "--ask", "mock:delete_all"]).await;
    (board, scout)
}

async fn play(tools: &Path, scenario: &str, board: &Board, key: &str) {
    play_with(tools, "console.mjs", scenario, board, json!({ "key": key, "markup": MARKUP })).await;
}

pub async fn play_with(tools: &Path, script: &str, scenarios: &str, board: &Board, mut scene: Value) {
    let console = Console::start(board).await;
    scene["link"] = format!("{}/#link={}", console.origin, console.secret).into();
    scene["gateway"] = board.url.clone().into();
    scene["sb"] = json!({ "program": env!("CARGO_BIN_EXE_sb"), "env": board.variables() });
    let mut node = tokio::process::Command::new(tools.join("node/node_modules/.bin/node"));
    node.arg(repository().join("tests/tools").join(script)).args([scenarios, &scene.to_string()]);
    // Each of its steps has a time limit.
    let ran = node.kill_on_drop(true).output().await.unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}

#[tokio::test]
async fn a_held_call_is_approved_by_keyboard_and_another_is_denied() {
    let Some(tools) = third_party("a_held_call_is_approved_by_keyboard_and_another_is_denied") else {
        return;
    };
    let (board, scout) = team(Board::new(), &[]).await;
    play(&tools, "approvals", &board, &scout.key).await;

    let calls = board.seen_by("mock", "tools/call");
    assert_eq!((calls.len(), &calls[0]["params"]["arguments"]["folder"]), (1, &json!("drafts")));
    let decisions = board.audit().into_iter().filter(|line| line["method"] == "Inbox.Decide");
    assert_eq!(decisions.count(), 2);
}

#[tokio::test]
async fn a_task_is_added_claimed_released_and_completed_on_the_board() {
    let Some(tools) = third_party("a_task_is_added_claimed_released_and_completed_on_the_board") else {
        return;
    };
    let (board, scout) = team(Board::new(), &[]).await;
    play(&tools, "board", &board, &scout.key).await;

    let done = board.sb_json(&["tasks", "list", "--status", "done"]).await;
    assert_eq!(each(&done, "title"), ["Export the catalogue"]);
    let shown = board.sb_json(&["tasks", "show", done[0]["id"].as_str().unwrap()]).await;
    assert_eq!(
        (&shown["task"]["result"], &shown["task"]["priority"]),
        (&json!("It is in exports/"), &json!(3))
    );
}

#[tokio::test]
async fn questions_reviews_and_proposed_facts_are_decided() {
    let Some(tools) = third_party("questions_reviews_and_proposed_facts_are_decided") else { return };
    let (board, scout) = team(Board::new(), &[]).await;
    play(&tools, "deciding", &board, &scout.key).await;

    let cancelled = board.sb_json(&["tasks", "list", "--status", "cancelled"]).await;
    let shown = board.sb(&["tasks", "show", cancelled[0]["id"].as_str().unwrap(), "--json"]).await;
    ["Nineteen.", "Round it.", "Refunds."].iter().for_each(|words| assert_has!(shown, words));
    assert_eq!(board.sb_json(&["memory", "get", "shop.banner"]).await["value"], MARKUP);
}

#[tokio::test]
async fn access_connectors_calls_mail_and_memory_are_watched_and_changed() {
    let Some(tools) = third_party("access_connectors_calls_mail_and_memory_are_watched_and_changed") else {
        return;
    };
    let (board, scout) = team(Board::new(), &[]).await;
    board.sb(&["memory", "set", "shop.port", "8080"]).await;
    board.sb(&["memory", "set", "door.code", "4711", "--sensitivity", "secret"]).await;
    play(&tools, "steering", &board, &scout.key).await;

    assert_eq!(board.seen_by("mock", "started").len(), 2);
    assert_eq!(board.sb_json(&["memory", "get", "shop.port"]).await["value"], "9090");
    assert_eq!(board.sb_json(&["talk", "inbox"]).await, json!([]));
    assert_eq!(board.sb_json(&["agent", "list"]).await[0]["enabled"], false);
}

#[tokio::test]
async fn notes_tasks_mail_and_sign_ins_are_tidied_up() {
    let Some(tools) = third_party("notes_tasks_mail_and_sign_ins_are_tidied_up") else { return };
    let (board, scout) = team(Board::new(), &[]).await;
    let note = json!({ "kind": "tip", "title": "Deploy days", "body": "Any day." });
    scout.call("memory__remember", note).await;
    let id = board.sb_json(&["memory", "list"]).await[0]["id"].take();
    scout.call("memory__flag", json!({ "id_or_key": id, "problem": "out of date" })).await;
    scout.call("talk__send", json!({ "to": "operator", "message": "Done." })).await;
    board.sb(&["tasks", "add", "Oil the door"]).await;
    board.agent("resting", "tasks").await;
    board.sb(&["agent", "revoke", "resting"]).await;
    let app = crate::oauth::sign_in(&board, "scout").await.agent;
    play(&tools, "tidying", &board, "").await;

    let history = board.sb_json(&["memory", "history", id.as_str().unwrap()]).await;
    assert_eq!(each(&history, "action"), ["retire", "update", "verify", "unflag", "flag", "insert"]);
    assert_eq!(each(&board.sb_json(&["tasks", "list"]).await, "status"), ["scheduled"]);
    assert_eq!(board.sb_json(&["talk", "inbox"]).await, json!([]));
    assert_eq!(app.post(&message(1, "ping", json!({}))).await.status, 401);
}

#[tokio::test]
async fn markup_stays_text_and_every_page_fits_a_phone() {
    let Some(tools) = third_party("markup_stays_text_and_every_page_fits_a_phone") else { return };
    let board = Board::new();
    let file = board.scratch("tools.json");
    let tool = |name| json!({ "name": name, "description": MARKUP, "inputSchema": { "type": "object" } });
    std::fs::write(&file, json!([tool("delete_all"), tool("add_tool")]).to_string()).unwrap();
    let (board, scout) = team(board, &["--tools", file.to_str().unwrap()]).await;
    board.agent("other", "agents").await;
    board.sb(&["agent", "oauth", "scout", "on"]).await;
    board.sb(&["memory", "set", "shop.banner", MARKUP]).await;
    play(&tools, "markup", &board, &scout.key).await;

    assert_eq!(board.sb_json(&["oauth", "pending"]).await, json!([]));
    assert_eq!(board.sb_json(&["changes"]).await, json!([]));
    assert_eq!(board.sb_json(&["arp", "list"]).await["approvals"], json!([]));
}

#[tokio::test]
async fn an_empty_switchboard_says_what_to_do_and_a_used_link_lets_nobody_in() {
    let Some(tools) = third_party("an_empty_switchboard_says_what_to_do_and_a_used_link_lets_nobody_in")
    else {
        return;
    };
    let board = Board::new().start().await;
    let before = board.audit().len();
    play(&tools, "empty", &board, "").await;

    assert_eq!(board.audit().len(), before);
}

#[tokio::test]
async fn a_lanes_run_is_watched_and_cancelled_and_only_the_diff_that_was_seen_is_merged() {
    let Some(tools) = third_party("a_lanes_run_is_watched_and_cancelled") else { return };
    let board = Board::new();
    let work = r#"if grep -q Slowly "$1"; then echo first step; until [ -e "$HOME/gate" ]; do sleep 0.1; done; echo second step; sleep 600; fi
        echo 'The price is 12 euros' > price.txt; echo 'RECEIPT: PASS - repriced'"#;
    let lanes = json!({ "codex": { "command": ["sh", "-c", work, "worker", "{prompt_file}"] }, "claude": { "enabled": false } });
    board.write("config/lane_runner.json", json!({ "lanes": lanes }).to_string());
    std::fs::write(board.scratch(".gitconfig"), "[user]\nname = test\nemail = test@example.com\n").unwrap();
    let board = board.start().await;
    let script = r#"git init -q -b main shop && cd shop && echo 'The price is 10 euros' > price.txt && git add . && git commit -qm first &&
        "$0" tasks add 'Slowly count the stock' --lane codex --priority 1 && "$0" tasks add 'Reprice' --lane codex"#;
    Ran::of(board.command("/bin/sh").args(["-c", script, env!("CARGO_BIN_EXE_sb")])).await.ok();
    let _runner = board
        .command("sb")
        .args(["lanes", "watch"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    play(&tools, "lanes", &board, "").await;

    let read = |name| std::fs::read_to_string(board.scratch(name)).unwrap();
    assert_eq!([read("shop/price.txt"), read("shop/late.txt")], ["The price is 12 euros\n", "Slipped in\n"]);
    assert_eq!(each(&board.sb_json(&["tasks", "list", "--status", "done"]).await, "title"), ["Reprice"]);
}

#[tokio::test]
async fn a_core_without_an_edge_and_one_that_has_gone_are_told_apart() {
    let Some(tools) = third_party("a_core_without_an_edge_and_one_that_has_gone_are_told_apart") else {
        return;
    };
    let board = Board::new();
    let core = board.command("sb-core").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until("the core answers", async || board.status().await.is_some()).await;
    play_with(&tools, "console.mjs", "edgeless", &board, json!({ "core": core.id() })).await;
}
