//! `sb`, with Switchboard running and not.

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{assert_has, support::*};

#[tokio::test]
async fn up_makes_a_home_and_says_what_to_do_next() {
    let board = Board::new().env("SB_HOME", "");
    let mut board = board.start().await;
    assert_has!(board.output(), format!("Switchboard is up at {}/mcp", board.url));
    assert_has!(board.output(), "sb agent add");
    assert!(board.scratch(".switchboard/config/connections.yaml").exists());
    assert_ne!(board.part("sb-core").await, board.part("sb-edge").await);
    board.stop().await;
    assert_has!(board.try_sb(&["status"]).await.failed(), "sb up");
}

#[tokio::test]
async fn what_stops_a_start_is_named_with_its_way_out() {
    let board = Board::new();
    let long = board.scratch(&"x".repeat(120));
    for (program, args) in [("sb", &["up"][..]), ("sb", &["status"]), ("sb-core", &[]), ("sb-edge", &[])] {
        assert_has!(
            Ran::of(board.command(program).args(args).env("SB_HOME", &long)).await.failed(),
            "SB_RUN_DIR"
        );
    }
    Ran::of(
        board
            .command("sb")
            .args(["agent", "list"])
            .env("SB_HOME", &long)
            .env("SB_RUN_DIR", board.scratch("run")),
    )
    .await
    .ok();

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert_has!(
        Ran::of(board.command("sb").arg("up").env("SB_LISTEN", taken.local_addr().unwrap().to_string()))
            .await
            .failed(),
        "SB_LISTEN"
    );
    board.write("config/connections.yaml", "connections:\n  a:\n    command: x\n    args: x\n");
    assert_has!(board.try_sb(&["up"]).await.failed(), "connections.yaml:4: connections.a.args");
}

#[tokio::test]
async fn agents_are_managed_with_nothing_running_and_no_parallel_edit_is_lost() {
    let board = Board::new().mock("mock", &[], json!({}));
    board.write(
        "config/agents.yaml",
        "# Who may call.\nagents:\n  first: # the first\n    grants:\n      mock: [echo]\n",
    );

    let names: Vec<String> = (0..8).map(|number| format!("bot{number}")).collect();
    join_all(names.iter().map(|name| board.agent(name, "mock"))).await;
    board.sb(&["agent", "grant", "first", "--grant", "mock:blob", "--grant", "mock:raw other"]).await;
    let revoked = board.sb(&["agent", "revoke", "bot0"]).await;
    board.sb(&["agent", "oauth", "bot1", "on"]).await;

    assert!(revoked.starts_with('(') && revoked.ends_with(")\nbot0 revoked.\n"), "{revoked}");
    assert!(board.read("config/agents.yaml").starts_with("# Who may call.\nagents:\n  first: # the first\n"));
    let listed = board.sb(&["agent", "list"]).await;
    assert_has!(listed, format!("✓ {:22} mock:echo,blob,raw other\n", "first"));
    assert_has!(listed, format!("✗ {:22} mock\n", "bot0"));
    let agents = board.sb_json(&["agent", "list"]).await;
    assert_eq!(agents.as_array().unwrap().len(), 9);
    assert_eq!(agents.as_array().unwrap().iter().filter(|agent| agent["oauth"] == true).count(), 1);
    assert!(board.seen_by("mock", "started").is_empty() && board.status().await.is_none());
}

#[tokio::test]
async fn typos_fail_with_one_line_and_change_nothing() {
    let board = Board::new();
    board.agent("a", "*").await;
    let before = board.read("config/agents.yaml");
    for (args, expected) in [
        (&["agnet"][..], "agent"),
        (&["agent", "add", "b", "--grnat", "x"], "--grant"),
        (&["agent", "add", "a"], "already exists"),
        (&["agent", "add", "operator"], "reserved operator identity"),
        (&["agent", "add", "b c"], "an agent's name"),
        (&["agent", "add", "b", "--grant", "mock:"], "is not a grant"),
        (&["agent", "revoke", "b"], "unknown agent b"),
        (&["log", "--since", "soon"], "--since"),
        (&["snippet", "b"], "unknown agent b"),
        (&["reload"], "sb up"),
    ] {
        assert_has!(board.try_sb(args).await.failed(), expected);
    }
    assert_eq!(board.read("config/agents.yaml"), before);
    assert_has!(board.sb(&[]).await, "Usage: sb");
    for shell in ["bash", "zsh", "fish"] {
        assert_has!(board.sb(&["completions", shell]).await, "rotate");
    }
}

#[tokio::test]
async fn inspection_commands_report_for_people_and_as_json() {
    let board = Board::new().mock("mock", &[], json!({"serialize": true, "serialise": true}));
    let board = board
        .connector("off", json!({"command": "run", "args": ["${TOKEN}"], "enabled": false}))
        .start()
        .await;
    board.agent("a", "m*k:echo off").await;

    assert_has!(
        board.sb(&["connect", "list"]).await,
        format!("  [serialized]\n✗ {:22} run ${{TOKEN}}\n", "off")
    );
    assert_eq!(each(&board.sb_json(&["connect", "list"]).await, "name"), ["mock", "off"]);
    let status = board.sb(&["status"]).await;
    assert_has!(
        status,
        format!("● {:22} pid={} restarts=0 inflight=0", "mock", board.connector_status("mock").await["pid"])
    );
    assert_has!(status, "the nearest known one is `serialize`");
    assert_eq!(each(&board.sb_json(&["tools", "--as", "a"]).await, "name"), ["echo"]);
    assert_has!(board.sb(&["tools"]).await, "delete_all");
    let entry = json!({"type": "http", "url": format!("{}/mcp/mock", board.url), "headers": {"Authorization": "Bearer <token>"}});
    assert_eq!(board.sb_json(&["snippet", "a"]).await, json!({"mcpServers": {"mock": entry}}));

    assert_eq!(board.sb(&["call", "mock", "blob", r#"{"bytes":3}"#]).await, "xxx\n");
    assert_eq!(text_of(&board.sb_json(&["call", "mock", "blob", r#"{"bytes":3}"#]).await), "xxx");
    let escape =
        json!({"result": r#"{"content":[{"type":"text","text":"\u001b[2Jno"}],"isError":true}"#}).to_string();
    assert_has!(board.try_sb(&["call", "mock", "raw", &escape]).await.failed(), r"\u{1b}[2Jno");
    assert_has!(board.try_sb(&["call", "mock", "echo", "{"]).await.failed(), "must be a JSON object");
}

#[tokio::test]
async fn the_log_filters_skips_torn_lines_and_escapes_agents_text() {
    let mut board = Board::with_mock().await;
    let (a, b) = (board.agent("a", "mock").await, board.agent("b", "mock:echo").await);
    a.call("mock__echo", json!({})).await;
    b.call("mock__\u{1b}[2J", json!({})).await;
    board.stop().await;
    let today = format!("logs/audit-{}.jsonl", &board.audit().pop().unwrap()["ts"].as_str().unwrap()[..10]);
    board.write(&today, board.read(&today) + r#"{"ts":"torn"#);
    board.write(
        "logs/audit-2020-01-01.jsonl",
        "{\"ts\":\"2020-01-01T00:00:00.000Z\",\"agent\":\"a\",\"server\":\"mock\",\"ok\":true}\n",
    );

    let lines = board.sb(&["log", "--server", "mock"]).await;

    let lines: Vec<&str> = lines.lines().map(|line| &line[20..]).collect();
    assert!(lines.len() == 2 && lines[0].starts_with(&format!("ok  {:16} mock/echo ", "a")), "{lines:?}");
    assert_eq!(lines[1], format!(r"DENY {:16} mock/\u{{1b}}[2J — b is not granted mock/\u{{1b}}[2J", "b"));
    assert_eq!(each(&board.sb_json(&["log", "a", "--since", "36500d"]).await, "tool"), ["", "echo"]);
    assert_eq!(board.sb_json(&["log", "nobody"]).await, json!([]));
}

#[tokio::test]
async fn following_the_log_survives_restarts_and_repeats_nothing() {
    let mut board = Board::new().mock("mock", &[], json!({}));
    let key = board.agent("a", "mock").await.key;
    let output = std::fs::File::create(board.scratch("follow")).unwrap();
    let _follower =
        board.command("sb").args(["log", "a", "--follow", "--json"]).stdout(output).spawn().unwrap();
    let followed = |board: &Board| -> Vec<Value> {
        std::fs::read_to_string(board.scratch("follow"))
            .unwrap()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    };
    board.up().await;
    let agent = Agent::new(&board.url, &key);

    agent.call("mock__echo", json!({})).await;
    until("the first call is shown", async || followed(&board).len() == 1).await;
    board.replace("sb-core", Signal::KILL).await;
    agent.call("mock__blob", json!({})).await;

    until("the second is", async || followed(&board).len() >= 2).await;
    assert_eq!(each(&json!(followed(&board)), "tool"), ["echo", "blob"]);
}
