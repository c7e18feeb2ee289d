//! `sb console`: its door over plain HTTP, and its pages in Chromium.

mod browser;
mod full_size;
mod types;

use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use crate::{assert_has, support::*};

struct Console {
    process: Child,
    printed: Lines<BufReader<ChildStdout>>,
    /// The latest link, parted at `/#link=`.
    origin: String,
    secret: String,
}

impl Console {
    async fn start(board: &Board) -> Self {
        let mut command = board.command("sb");
        command.arg("console").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let printed = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut console = Self { process, printed, origin: String::new(), secret: String::new() };
        console.read_link().await;
        console
    }

    async fn read_link(&mut self) {
        let link = in_time("a link", self.printed.next_line()).await.unwrap().unwrap();
        let (origin, secret) = link.split_once("/#link=").unwrap();
        (self.origin, self.secret) = (origin.into(), secret.into());
    }

    /// The page, as it asks with this token.
    fn page(&self, token: &str) -> Agent {
        Agent::new(&self.origin, token).with_header("origin", &self.origin)
    }

    async fn sign_in(&self) -> Agent {
        let opened = post(&self.page(&self.secret), "session", json!({})).await;
        self.page(opened.json()["token"].as_str().unwrap())
    }
}

async fn post(page: &Agent, path: &str, body: Value) -> Answer {
    Answer::of(page.http(Method::POST, &format!("/api/{path}")).body(body.to_string())).await
}

async fn read(page: &Agent, view: Value) -> Value {
    let answer = post(page, "view", view).await;
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json()
}

async fn status_of(page: &Agent) -> u16 {
    post(page, "view", json!({ "view": "status" })).await.status
}

#[tokio::test]
async fn a_link_opens_one_session_and_only_its_own_page_is_answered() {
    assert_has!(Board::new().try_sb(&["console"]).await.failed(), "sb up");
    let board = Board::with_mock().await;
    let agent = board.agent("scout", "*").await;
    let mut console = Console::start(&board).await;
    for token in ["", &agent.key, &console.secret] {
        assert_eq!(status_of(&console.page(token)).await, 401);
    }
    let elsewhere = console.page(&console.secret).with_header("origin", "https://example.com");
    assert_eq!(post(&elsewhere, "session", json!({})).await.status, 403);

    let page = console.sign_in().await;
    assert_eq!(status_of(&page).await, 200);
    assert_eq!(post(&console.page(&console.secret), "session", json!({})).await.status, 401);

    let rebound = console.origin.replace("127.0.0.1", "example.com");
    let rebound = page.with_header("origin", &rebound).with_header("host", &rebound["http://".len()..]);
    assert_eq!((status_of(&rebound).await, rebound.get("/").await.status), (403, 403));
    for origin in ["null", "https://example.com", &board.url] {
        assert_eq!(status_of(&page.with_header("origin", origin)).await, 403, "{origin}");
    }
    assert_eq!(status_of(&Agent::new(&console.origin, &page.key)).await, 403);
    assert_has!(
        page.get("/").await.header("content-security-policy"),
        "default-src 'none'; script-src 'self';"
    );
    assert_eq!(page.get("/shapes.d.ts").await.status, 404);
    assert_ne!(status_of(&Agent::new(&board.url, &page.key)).await, 200);

    console.process.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    console.read_link().await;
    assert_eq!((status_of(&console.sign_in().await).await, status_of(&page).await), (200, 200));
}

#[tokio::test]
async fn bad_requests_change_nothing_and_a_session_outlives_the_core() {
    let mut board = Board::with_mock().await;
    board.agent("scout", "mock:echo").await;
    let console = Console::start(&board).await;
    let (page, file) = (console.sign_in().await, board.read("config/agents.yaml"));
    let grant = |agent, connector, tool| json!({ "action": "set_access", "agent": agent, "connector": connector, "tool": tool, "allow": true });
    for (action, status) in [
        (json!({ "action": "reload" }), 422),
        (json!({ "action": "task", "tool": "reserve", "arguments": {} }), 422),
        (json!({ "action": "decide", "kind": "tool_change", "ids": ["/"], "approve": true }), 409),
        (json!({ "action": "decide", "kind": "call", "ids": ["ap_none"], "approve": true }), 409),
        (grant("nobody", "mock", "blob"), 409),
        (grant("scout", "*", "blob"), 409),
        (grant("scout", "mock", "*"), 409),
    ] {
        assert_eq!(post(&page, "action", action.clone()).await.status, status, "{action}");
    }
    assert_eq!(board.read("config/agents.yaml"), file);

    board.stop().await;
    assert_eq!(status_of(&page).await, 503);
    board.up().await;
    assert_eq!(status_of(&page).await, 200);
}

#[tokio::test]
async fn watching_writes_no_audit_line_and_shows_no_secret_but_revealing_does_both() {
    let board = Board::with_mock().await;
    board.sb(&["memory", "set", "door.code", "first-secret", "--sensitivity", "secret"]).await;
    board.sb(&["memory", "set", "door.code", "second-secret"]).await;
    let task = board.sb_json(&["tasks", "add", "Oil the door"]).await;
    let console = Console::start(&board).await;
    let (page, lines) = (console.sign_in().await, board.audit().len());

    let views = "frame inbox status sessions marks access standing sign_ins calls captures board task changes lanes runs mail memory entry log";
    let request = |view: &str| {
        json!({
            "view": view, "span_seconds": 60, "id": task["id"], "paging": {}, "reference": "door.code", "name": "mock",
        })
    };
    for view in views.split(' ') {
        assert!(!read(&page, request(view)).await.to_string().contains("-secret"), "{view}");
    }
    let found = async |words| read(&page, json!({ "view": "memory", "paging": { "words": words } })).await;
    assert_eq!((&found("DOOR").await["total"], &found("second").await["total"]), (&json!(1), &json!(0)));
    assert_eq!(board.audit().len(), lines);

    // Were a view to count as a change, an open page would never rest.
    let mut pushed = page.http(Method::POST, "/api/watch").send().await.unwrap();
    let is_quiet = async || {
        for view in views.split(' ') {
            read(&page, request(view)).await;
        }
        tokio::time::timeout(std::time::Duration::from_secs(2), pushed.chunk()).await.is_err()
    };
    until("reading pushes nothing", is_quiet).await;

    let revealed = post(&page, "action", json!({ "action": "reveal", "reference": "door.code" })).await;
    assert_eq!(revealed.json()["fact"]["value"], "second-secret");
    assert_has!(revealed.json()["changes"][0]["snapshot"], "first-secret");
    assert_eq!(board.audit()[lines]["subject"], "reference=door.code");
    assert!(in_time("a push", pushed.chunk()).await.unwrap().is_some());
}

#[tokio::test]
async fn the_timeline_counts_each_call_once_however_often_it_is_read() {
    let board = Board::with_mock().await;
    let (scout, other) = (board.agent("scout", "mock:echo,fail").await, board.agent("other", "mock").await);
    let console = Console::start(&board).await;
    let page = console.sign_in().await;
    let counts = async |agent: &str| {
        let request = json!({ "view": "calls", "span_seconds": 3600, "agent": agent, "connector": "" });
        let totals = read(&page, request).await["totals"].take();
        ["calls", "errors", "denied"].map(|count| totals[count].as_u64().unwrap())
    };
    for round in 1..=2 {
        other.call("mock__echo", json!({})).await;
        for tool in ["mock__echo", "mock__fail", "mock__blob"] {
            scout.try_call(tool, json!({ "error": { "code": 1, "message": "no" } })).await;
        }
        assert_eq!((counts("").await, counts("other").await), ([4 * round, round, round], [round, 0, 0]));
    }
}

#[tokio::test]
async fn revoking_a_borrowed_tool_ends_the_loan() {
    let board = Board::with_mock().await;
    let (borrower, lender) =
        (board.agent("borrower", "agents").await, board.agent("lender", "agents mock").await);
    let console = Console::start(&board).await;
    let page = console.sign_in().await;
    let approve = async || {
        let card = read(&page, json!({ "view": "inbox" })).await["items"][0]["id"].take();
        let decided = post(
            &page,
            "action",
            json!({ "action": "decide", "kind": "request", "ids": [card], "approve": true }),
        );
        assert_eq!(decided.await.status, 200);
    };
    let request = json!({ "to": "lender", "type": "tool_access", "subject": "echo, please" });
    let id = json_of(&borrower.call("agents__agents.request", request).await)["request_id"].take();
    approve().await;
    let offer = json!({ "request_id": id, "status": "fulfilled", "payload": { "connector": "mock", "tool": "echo" } });
    lender.call("agents__agents.respond", offer).await;
    approve().await;
    let grid = read(&page, json!({ "view": "access", "connector": "mock" })).await;
    let echo = &grid["connectors"].as_array().unwrap().last().unwrap()["tools"][0];
    assert_eq!((&echo["name"], &echo["access"]), (&json!("echo"), &json!(["loan", "allow"])));

    let revoke = json!({ "action": "set_access", "agent": "borrower", "connector": "mock", "tool": "echo", "allow": false });
    assert_eq!(post(&page, "action", revoke).await.status, 200);
    assert!(!borrower.tool_names().await.contains(&"mock__echo".to_owned()));
    assert_eq!(board.sb_json(&["arp", "grants"]).await[0]["live"], false);
}

/// Of each status on the board: how many tasks are shown, and their total.
async fn shown<const N: usize>(board: &Board, statuses: [&str; N]) -> [(usize, u64); N] {
    let console = Console::start(board).await;
    let request = json!({ "view": "board", "columns": statuses[..] });
    let columns = read(&console.sign_in().await, request).await["columns"].take();
    std::array::from_fn(|at| {
        (each(&columns[at]["tasks"], "title").len(), columns[at]["total"].as_u64().unwrap())
    })
}

#[tokio::test]
async fn a_long_column_is_cut_and_hides_no_other() {
    let board = Board::new().start().await;
    let codex = board.agent("codex", "tasks").await;
    let urgent = json!({ "board": "default", "title": "urgent", "assignee": "codex", "priority": 1 });
    futures::future::join_all((0..51).map(|_| codex.call("tasks__create", urgent.clone()))).await;
    codex.call("tasks__start", json!({ "board": "default", "title": "begun" })).await;
    assert_eq!(shown(&board, ["ready", "running", "done"]).await, [(50, 51), (1, 1), (0, 0)]);
}

#[tokio::test]
async fn the_board_shows_the_tasks_of_hermes() {
    let Some(board) = crate::tasks::hermes::board("the_board_shows_the_tasks_of_hermes") else { return };
    let board = board.start().await;
    board.sb(&["tasks", "add", "Oil the door", "--lane", "codex"]).await;
    assert_eq!(shown(&board, ["ready", "running", "done"]).await, [(1, 1), (0, 0), (0, 0)]);
}

#[tokio::test]
async fn an_action_that_is_sent_again_is_done_once_and_one_that_was_refused_can_be_mended() {
    let board = Board::new().start().await;
    let scout = board.agent("scout", "talk").await;
    let console = Console::start(&board).await;
    let page = console.sign_in().await;
    let send = async |to, message| {
        post(&page, "action", json!({ "action": "send", "request_id": "one", "to": to, "message": message }))
            .await
            .status
    };
    assert_eq!(send("nobody", "first").await, 409);
    assert_eq!(tokio::join!(send("scout", "first"), send("scout", "first")), (200, 200));
    assert_eq!(send("scout", "second").await, 409);
    let mail = scout.done("talk__check", json!({})).await;
    assert!(mail.matches("first").count() == 1 && !mail.contains("second"), "{mail}");
}

#[tokio::test]
async fn a_waiting_edit_shows_no_credential_even_with_a_mistake_in_it() {
    let board = Board::with_mock().await;
    let console = Console::start(&board).await;
    let page = console.sign_in().await;
    for (mistake, shown) in [("", "shop-server"), ("  - [", "not valid YAML")] {
        let server = "{command: shop-server, args: [--api-key, Xk29fjs8Qz77], env: {DB_PASS: Zq81hhTT0p}}";
        board.write(
            "config/connections.yaml",
            format!("connections:\n  shop: {server}\n{mistake}")
                .replace(", env", ",\n    env")
                .replace(", args", ",\n    args"),
        );
        let edits = read(&page, json!({ "view": "frame" })).await["edits"].to_string();
        assert!(edits.contains(shown) && !edits.contains("Xk29") && !edits.contains("Zq81"), "{edits}");
    }
}
