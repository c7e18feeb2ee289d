//! The console on its hundredth day: 10,000 tasks, messages and facts, and a million calls.

use std::{collections::BTreeMap, fmt::Write, fs};

use jiff::{SignedDuration, Timestamp};

use super::{browser::play_with, *};

const ITEMS: u32 = 10_000;
const CALLS: i64 = 1_000_000;
const SCENARIOS: &str = "finding,keeping,counting,standing,conflicts,pointing,retrying,remembering,states,granting,sorting,adding,fitting,accepting,capturing";

/// Through the API this would take minutes.
const ROWS: &str = "
    CREATE TEMP TABLE numbers AS
        WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 10000) SELECT n FROM up;
    INSERT INTO tasks (id, board, status, assignee, created_by, created_at, completed_at, title, body)
        SELECT printf('t_%08x', n), iif(n % 2, 'shop', 'site'), iif(n <= 6000, 'done', iif(n <= 9000, 'triage', 'ready')),
            iif(n BETWEEN 6001 AND 9000, NULL, 'codex'), 'codex', unixepoch() - 10000 + n,
            iif(n <= 6000, unixepoch() - 10000 + n, NULL), 'Old task number ' || n, 'As the others.' FROM numbers;
    INSERT INTO talk_messages (id, namespace, sender, recipient, type, body, thread, created, arrived)
        SELECT 'm' || n, '', 'codex', 'claude-code', 'info', 'Old message number ' || n, 'm' || (n / 4 * 4),
            strftime('%FT%TZ', 'now', '-1 hour'), strftime('%FT%TZ', 'now', '-1 hour') FROM numbers;";

/// Over the last 50 minutes. The failures come first, so that the latest calls show none of them.
fn write_calls(board: &Board) {
    let (now, mut days) = (Timestamp::now(), BTreeMap::<String, String>::new());
    for number in 0..CALLS {
        let (agent, server, tool, outcome) = match number {
            0..400 => ("codex", "github", "create_issue", r#""ok":false,"code":"connector_error""#),
            400..500 => ("gemini", "github", "search", r#""ok":false,"code":"timeout""#),
            500..610 => ("former", "mail", "send", r#""ok":false,"denied":true"#),
            _ => (
                "claude-code",
                "github",
                ["search", "read_file", "list_issues"][number as usize % 3],
                r#""ok":true"#,
            ),
        };
        let ts = (now - SignedDuration::from_millis(3 * (CALLS - number))).to_string();
        let (day, ms) = (days.entry(ts[..10].to_owned()).or_default(), 20 + number % 97 + number / 9000 % 40);
        writeln!(day, r#"{{"ts":"{ts}","agent":"{agent}","server":"{server}","method":"tools/call","tool":"{tool}","via":"stdio","ms":{ms},{outcome}}}"#).unwrap();
    }
    days.iter().for_each(|(day, lines)| board.write(&format!("logs/audit-{day}.jsonl"), lines));
}

#[tokio::test]
async fn the_daily_work_is_done_at_full_size() {
    let Some(tools) = third_party("the_daily_work_is_done_at_full_size") else { return };
    let board = Board::new().env("SB_APPROVAL_WAIT", "1ms").env("SB_OPERATOR_NAME", "owner");
    let description = "It reads one file of the repository, and returns its text with the line numbers that were asked for.";
    let tool = |n| json!({ "name": format!("tool_{n}"), "description": description, "inputSchema": { "type": "object" } });
    let tools_file = board.scratch("tools.json");
    fs::write(&tools_file, Value::from_iter((0..25).map(tool)).to_string()).unwrap();
    let mut board = board
        .mock("github", &["--tools", tools_file.to_str().unwrap()], json!({}))
        .mock("mail", &[], json!({ "read_only": ["echo"] }))
        .mock("shop", &[], json!({ "env": { "TOKEN": "${SHOP_TOKEN}" } }))
        .mock("browser", &[], json!({ "start": "lazy" }))
        .mock("broken", &["--exit"], json!({}))
        .start()
        .await;
    let scout = board.agent("scout", "mail tasks talk memory").await;
    board.sb(&["agent", "set", "scout", "--ask", "mail:delete_all"]).await;
    let claude = board.agent("claude-code", "*").await;
    for (name, grants) in [("codex", "*"), ("gemini", "github broken:fetch"), ("former", "mail")] {
        board.agent(name, grants).await;
    }
    for name in ["claude-desktop", "cursor", "nightly-reports", "claude-code-laptop", "chatgpt"] {
        board.agent(name, "tasks talk").await;
    }
    board.sb(&["agent", "revoke", "former"]).await;
    for project in ["shop", "site"] {
        let script = format!(
            r#"git init -q -b main {project} && cd {project} && "$0" tasks add 'Tidy the {project}'"#
        );
        Ran::of(board.command("/bin/sh").args(["-c", &script, env!("CARGO_BIN_EXE_sb")])).await.ok();
    }
    let fact = |n| json!({ "key": format!("stock.sku{n}"), "value": format!("{} in stock", n % 90), "note": "Counted in May." });
    fs::write(
        board.scratch("facts.json"),
        json!({ "facts": Value::from_iter((1..=ITEMS).map(fact)) }).to_string(),
    )
    .unwrap();
    board.sb(&["memory", "import", "facts.json"]).await;
    board.stop().await;
    rusqlite::Connection::open(board.path("data/switchboard.db")).unwrap().execute_batch(ROWS).unwrap();
    write_calls(&board);
    let board = board.start().await;

    let mut windows = Vec::new();
    for (project, title) in [("shop", "Add the tax to the checkout"), ("site", "Translate the front page")] {
        let mut client = board.command(AS_A_CLIENT[0]);
        client.args(&AS_A_CLIENT[1..]).args([env!("CARGO_BIN_EXE_sb"), "stdio"]).env("SB_KEY", &claude.key);
        let mut window = Bridge::spawn(client.current_dir(board.scratch(project)));
        window
            .ask(message(1, "initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} })))
            .await;
        window.ask(call_message(2, "tasks__start", json!({ "title": title }))).await;
        windows.push(window);
    }
    let scene = json!({ "key": scout.key, "tools": tools_file, "mock": mock_server() });
    play_with(&tools, "console_full.mjs", SCENARIOS, &board, scene).await;
}
