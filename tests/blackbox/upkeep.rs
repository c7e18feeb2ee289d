//! Looking after servers without editing a file: `sb connect`, `sb secret`, `sb capture`, and desktop notices.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{assert_has, support::*};

/// Puts a shell script on the board's PATH.
fn with_program(board: Board, name: &str, script: &str) -> Board {
    let (folder, file) = (board.scratch("bin"), board.scratch("bin").join(name));
    fs::create_dir_all(&folder).unwrap();
    fs::write(&file, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    board.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
}

async fn set_secret(board: &Board, name: &str, value: &str) -> Ran {
    fs::write(board.scratch("typed"), value).unwrap();
    Ran::of(board.command("/bin/sh").args([
        "-c",
        r#""$0" secret set "$1" < typed"#,
        env!("CARGO_BIN_EXE_sb"),
        name,
    ]))
    .await
}

#[tokio::test]
async fn a_server_is_added_for_agents_disabled_and_enabled() {
    let board = Board::new().start().await;
    let (scout, other) = (board.agent("scout", "tasks").await, board.agent("other", "tasks").await);
    let mock = mock_server().display().to_string();
    let add = async |agent| board.try_sb(&["connect", "add", "mock", "--for", agent, "--", &mock]).await;
    assert_has!(add("scuot").await.failed(), "unknown agent scuot");
    assert_eq!(board.sb_json(&["connect", "list"]).await, json!([]));
    add("scout").await.ok();
    let pid = json_of(&scout.call("mock__echo", json!({})).await)["pid"].as_u64().unwrap() as u32;
    assert!(!other.tool_names().await.contains(&"mock__echo".into()));

    let file = format!("# Mine.\n{}", board.read("config/connections.yaml"));
    board.write("config/connections.yaml", &file);
    board.sb(&["connect", "disable", "mock"]).await;
    assert!(!is_alive(pid) && !scout.tool_names().await.contains(&"mock__echo".into()));
    assert_eq!(board.status().await.unwrap()["disabled"], json!(["mock"]));
    board.sb(&["connect", "enable", "mock"]).await;
    scout.done("mock__echo", json!({})).await;
    assert!(board.read("config/connections.yaml").starts_with("# Mine.\n"));
    assert_has!(board.try_sb(&["connect", "disable", "mokc"]).await.failed(), "mokc");
}

#[tokio::test]
async fn an_update_pins_a_version_that_works_and_no_other() {
    let board = Board::new();
    let tool = |name, text| json!({ "name": name, "description": text, "inputSchema": { "type": "object" } });
    for (version, tools) in [
        ("wiki", json!([tool("read", "Reads."), tool("old", "")])),
        ("wiki@2.0.0", json!([tool("read", "Reads all."), tool("new", "")])),
    ] {
        fs::write(board.scratch(version), tools.to_string()).unwrap();
    }
    fs::copy(board.scratch("wiki"), board.scratch("wiki@4.0.0")).unwrap();
    // The registry is out of reach. Its 3.0.0 never starts, and its 4.0.0 only for the trial.
    let npx = format!(
        r#"cd "$HOME"; [ -e "$2" ] || {{ echo "no $2" >&2; exit 1; }}
        cp "$2" "tools.$$"; [ "$2" != wiki@4.0.0 ] || rm "$2"; exec {} --tools "tools.$$""#,
        mock_server().display()
    );
    let board = with_program(with_program(board, "npx", &npx), "npm", "echo 2.0.0");
    let board = board
        .connector("wiki", json!({ "command": "npx", "args": ["-y", "wiki"] }))
        .mock("mock", &[], json!({}))
        .start()
        .await;
    let (scout, file) = (board.agent("scout", "wiki").await, board.read("config/connections.yaml"));

    assert_has!(board.sb(&["connect", "update", "wiki", "--dry-run"]).await, "+ new\n- old\n~ read\n");
    board.sb(&["agent", "set", "scout", "--deny", "wiki:old"]).await;
    assert_has!(
        board.try_sb(&["connect", "update", "wiki"]).await.failed(),
        "scout has a rule for old, and none for new"
    );
    assert_eq!(board.read("config/connections.yaml"), file);
    assert_has!(board.sb(&["connect", "update", "wiki", "--force"]).await, "now runs wiki@2.0.0");
    assert_eq!(scout.tool_names().await, ["wiki__read", "wiki__new"]);
    for version in ["3.0.0", "4.0.0"] {
        let refusal = board.try_sb(&["connect", "update", "wiki", "--to", version]).await.failed();
        assert_has!(refusal, "stays at wiki@2.0.0");
        assert_has!(refusal, format!("no wiki@{version}"));
        assert_eq!(board.sb_json(&["connect", "list"]).await[0]["args"], json!(["-y", "wiki@2.0.0"]));
        scout.done("wiki__new", json!({})).await;
    }
    assert!(!board.path("logs/wiki~trial.stderr.log").exists());
    assert!(board.events("operator_notify").iter().all(|notice| !notice.to_string().contains("~trial")));
    assert_has!(board.try_sb(&["connect", "update", "wiki", "--to", "^2"]).await.failed(), "no full version");
    assert_has!(board.try_sb(&["connect", "update", "mock"]).await.failed(), "no version to pin");
}

#[tokio::test]
async fn a_secret_restarts_what_uses_it_and_is_shown_nowhere() {
    let board = Board::new().mock("mock", &[], json!({ "env": { "TOKEN": "${env:SHOP_TOKEN}" } })).mock(
        "other",
        &[],
        json!({}),
    );
    let board = board.start().await;
    let (scout, other) =
        (board.agent("scout", "mock").await, board.connector_status("other").await["pid"].take());
    assert_has!(board.sb(&["secret", "list"]).await, "NOT SET");

    for value in ["first-0123456789", r#"it's "quoted" # $HOME \n 0123456789"#] {
        set_secret(&board, "SHOP_TOKEN", &format!("{value}\r\n")).await.ok();
        let pid = json_of(&scout.call("mock__echo", json!({})).await)["pid"].take();
        let variables = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
        assert!(variables.split('\0').any(|variable| variable == format!("TOKEN={value}")), "{value}");
    }
    assert_eq!(board.connector_status("other").await["pid"], other);
    assert_eq!(fs::metadata(board.path("config/secrets.env")).unwrap().permissions().mode() & 0o777, 0o600);
    let listed = board.sb_json(&["secret", "list"]).await;
    assert_eq!(listed[0]["connectors"], json!(["mock"]));
    assert!(!format!("{listed} {:?} {}", board.audit(), board.output()).contains("0123456789"));

    assert_has!(set_secret(&board, "SHOP_TOKEN", "two\nlines").await.failed(), "one line");
    assert_has!(set_secret(&board, "SHOP_TOKEN=x", "").await.failed(), "give only the name");
    assert_has!(board.try_sb(&["secret", "remove", "SHOP_TOKEN"]).await.stderr, "still needed by mock");
    assert!(!board.read("config/secrets.env").contains("0123456789"));
    assert_eq!(board.connector_status("mock").await["up"], false);
}

#[tokio::test]
async fn a_servers_log_is_followed_across_a_restart() {
    let board = Board::with_mock().await;
    let scout = board.agent("scout", "mock").await;
    scout.call("mock__echo", json!({ "stderr": 3 * 64 })).await;
    let lines =
        async |count| board.sb(&["connect", "logs", "mock", "-n", count]).await.matches("e\n").count();
    until("it is logged", async || lines("100").await == 3).await;
    assert_eq!(lines("2").await, 2);

    let mut follower = board
        .command("sb")
        .args(["connect", "logs", "mock", "-n", "1", "--follow"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut printed = BufReader::new(follower.stdout.take().unwrap()).lines();
    for _ in 0..2 {
        while !in_time("a line", printed.next_line()).await.unwrap().unwrap().contains("eeee") {}
        board.sb(&["restart", "mock"]).await;
        scout.call("mock__echo", json!({ "stderr": 64 })).await;
    }
    assert_has!(board.try_sb(&["connect", "logs", "../mock"]).await.failed(), "a connector's name");
}

#[tokio::test]
async fn a_capture_keeps_the_chosen_calls_redacted_and_a_replay_asks_unless_it_only_reads() {
    let keys = json!({ "read_only": ["echo"], "env": { "TOKEN": "${SHOP_TOKEN}" } });
    let board = Board::new().env("SHOP_TOKEN", "tok-0123456789").mock("mock", &[], keys).start().await;
    let (scout, other) = (board.agent("scout", "mock").await, board.agent("other", "mock").await);
    let kept = async || board.sb_json(&["capture", "list"]).await["calls"].take();
    scout.call("mock__echo", json!({ "text": "before" })).await;
    board.sb(&["capture", "on", "--for", "10m", "--agent", "scout"]).await;
    other.call("mock__echo", json!({})).await;
    scout.call("mock__echo", json!({ "text": "plain words" })).await;
    scout.call("mock__delete_all", json!({ "folder": "drafts" })).await;
    scout.call("mock__echo", json!({ "text": "tok-0123456789" })).await;
    scout.call("mock__blob", json!({ "bytes": 1 << 20 })).await;
    scout.try_call("mock__fail", json!({ "error": { "code": 1, "message": "out of stock" } })).await;

    assert_eq!(each(&kept().await, "tool"), ["fail", "blob", "echo", "delete_all", "echo"]);
    let [failed, big, secret, deletion, plain] = each(&kept().await, "id").try_into().unwrap();
    let show = async |id: &str| board.sb_json(&["capture", "show", id]).await;
    assert_has!(show(&failed).await.to_string(), "out of stock");
    assert_eq!(show(&big).await["result"].as_str().map(str::len), Some(256 << 10));
    assert!(!show(&secret).await.to_string().contains("tok-0123"));
    assert_has!(board.try_sb(&["capture", "replay", &secret]).await.failed(), "redacted");
    assert_has!(board.sb(&["capture", "replay", &plain]).await, "plain words");
    let calls = board.seen_by("mock", "tools/call").len();
    board.try_sb(&["capture", "replay", &deletion]).await.failed();
    assert_eq!(board.seen_by("mock", "tools/call").len(), calls);
    assert_has!(board.sb(&["capture", "replay", &deletion, "--yes"]).await, "drafts");
    let audit = board.audit();
    assert_eq!(audit.iter().rfind(|line| line["tool"] == "delete_all").unwrap()["agent"], "operator");
    let found = Ran::of(board.command("/bin/grep").args(["-rl", "plain words"]).arg(board.path(""))).await;
    assert_eq!(found.stdout, "");

    let pat = format!("ghp_{}", "a1B2c3D4e5F6".repeat(3));
    scout
        .call(
            "mock__page",
            json!({ "tokens": { &pat: "ci" }, "words": ["--password", "Xk29fjs8Qz", "--name", "kept"] }),
        )
        .await;
    let shown = show(&each(&kept().await, "id")[0]).await.to_string();
    assert!(!shown.contains(&pat) && !shown.contains("Xk29") && shown.contains("kept"), "{shown}");

    let calls = board.seen_by("mock", "tools/call").len();
    let running = scout.start_call("mock__echo", json!({ "until": board.scratch("gate") }));
    board.until_seen("mock", "tools/call", calls + 1).await;
    board.sb(&["capture", "off", "--erase"]).await;
    board.open_gate("gate");
    running.await.unwrap();
    scout.call("mock__echo", json!({})).await;
    assert_eq!(kept().await, json!([]));
    board.sb(&["capture", "on", "--for", "1s"]).await;
    until("it ends by itself", async || board.sb_json(&["capture", "list"]).await["state"].is_null()).await;
}

#[tokio::test]
async fn on_a_desktop_a_notice_shows_by_default_and_a_click_opens_the_inbox() {
    let board =
        with_program(Board::new(), "notify-send", r#"printf '%s\n' "$@" > "$HOME/shown"; echo default"#);
    let board = with_program(board, "xdg-open", r#"echo "$PPID $1" > "$HOME/opened""#);
    let board =
        board.env("DISPLAY", ":99").env("SB_APPROVAL_WAIT", "10m").mock("mock", &[], json!({})).start().await;
    let scout = board.agent("scout", "mock").await;
    board.sb(&["agent", "set", "scout", "--ask", "mock:delete_all"]).await;
    let held = scout.start_call("mock__delete_all", json!({}));
    let read = |name| fs::read_to_string(board.scratch(name)).ok().filter(|text| text.ends_with('\n'));

    let opened = eventually("the browser opens", async || read("opened")).await;
    let (console, link) = opened.trim().split_once(' ').unwrap();
    let (origin, secret) = link.strip_suffix("/inbox").unwrap().split_once("/#link=").unwrap();
    assert_has!(read("shown").unwrap(), "delete_all");
    let post = async |token: &str, path: &str, body: Value| {
        let page = Agent::new(origin, token).with_header("origin", origin);
        Answer::of(page.http(reqwest::Method::POST, path).body(body.to_string())).await
    };
    let token = post(secret, "/api/session", json!({})).await.json()["token"].take();
    let approval = json!({ "action": "decide", "kind": "call", "ids": each(&board.sb_json(&["inbox"]).await, "id"), "approve": true });
    let answer = post(token.as_str().unwrap(), "/api/action", approval).await;
    kill(console.parse().unwrap(), rustix::process::Signal::TERM);
    assert_eq!(answer.status, 200, "{answer:?}");
    assert_has!(held.await.unwrap().to_string(), "delete_all");

    fs::remove_file(board.scratch("bin/xdg-open")).unwrap();
    let board = with_program(board, "notify-send", r#"printf '%s\n' "$@" > "$HOME/shown""#);
    board.sb(&["notify", "--", "--icon=<a href='x'>&"]).await;
    assert_has!(
        fs::read_to_string(board.scratch("shown")).unwrap(),
        "--\nSwitchboard\n--icon=&lt;a href='x'&gt;&amp;\n"
    );
}
