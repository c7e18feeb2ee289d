//! The `tasks` connector and `sb tasks`.

mod engines;
pub mod hermes;
mod news;
mod race;
mod review;
mod waiting;

use serde_json::{Value, json};

use crate::{
    assert_has,
    support::{Agent, Board, each, json_of, text_of},
};

/// The verbs of an agent that works on tasks.
pub trait Works {
    /// What a call that succeeds returns.
    async fn tasks(&self, tool: &str, arguments: Value) -> Value;
    /// The text of a call that is refused.
    async fn refused(&self, tool: &str, arguments: Value) -> String;

    /// Creates a task on the default board, and returns its id.
    async fn file(&self, title: &str, mut more: Value) -> String {
        (more["board"], more["title"]) =
            (more.get("board").cloned().unwrap_or("default".into()), title.into());
        id_of(&self.tasks("create", more).await)
    }

    async fn task(&self, id: &str) -> Value {
        self.tasks("show", json!({ "id": id })).await["task"].take()
    }

    async fn comments(&self, id: &str) -> Vec<String> {
        each(&self.tasks("show", json!({ "id": id })).await["comments"], "body")
    }
}

impl Works for Agent {
    async fn tasks(&self, tool: &str, arguments: Value) -> Value {
        let result = self.call(&format!("tasks__{tool}"), arguments).await;
        assert_ne!(result["isError"], true, "{tool}: {result}");
        assert_eq!(json_of(&result), result["structuredContent"]);
        json_of(&result)
    }

    async fn refused(&self, tool: &str, arguments: Value) -> String {
        let result = self.call(&format!("tasks__{tool}"), arguments).await;
        assert!(
            result["isError"] == true && text_of(&result).starts_with("Switchboard: "),
            "{tool}: {result}"
        );
        text_of(&result).to_owned()
    }
}

pub fn id_of(result: &Value) -> String {
    result["task"]["id"].as_str().unwrap_or_else(|| panic!("no task in {result}")).to_owned()
}

pub fn database(board: &Board) -> rusqlite::Connection {
    rusqlite::Connection::open(board.path("data/switchboard.db")).unwrap()
}

/// Moves one of a task's times into the past, since the shortest claim lasts five minutes.
pub fn make_due(board: &Board, id: &str, column: &str) {
    let sql = format!("UPDATE tasks SET {column} = 1 WHERE id = ? AND {column} NOT NULL");
    assert_eq!(database(board).execute(&sql, [id]).unwrap(), 1);
}

#[tokio::test]
async fn the_tools_carry_truthful_hints_and_plain_schemas() {
    let board = Board::new().start().await;
    let listed = board.agent("codex", "tasks").await.at("tasks").rpc("tools/list", json!({})).await;
    let tools = listed["result"]["tools"].as_array().unwrap();

    let named = |is_read_only: bool| {
        let chosen = tools.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == is_read_only);
        let names = chosen.map(|tool| tool["name"].as_str().unwrap()).filter(|name| *name != "check_in");
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(named(true), "boards active list find show");
    assert_eq!(
        named(false),
        "create start next claim heartbeat comment complete release block edit park unpark answer review cancel \
         reopen reserve unreserve"
    );
    for tool in tools {
        let hints = &tool["annotations"];
        assert!(hints["destructiveHint"] == false && hints["openWorldHint"] == false, "{tool}");
    }
    let block = &tools.iter().find(|tool| tool["name"] == "block").unwrap()["inputSchema"];
    assert_eq!(block["required"], json!(["id", "reason"]));
    assert_eq!(
        block["properties"]["kind"]["enum"],
        json!(["needs_input", "dependency", "capability", "transient"])
    );
}

#[tokio::test]
async fn a_repeat_by_the_holder_keeps_the_expiry_and_a_heartbeat_moves_it() {
    let board = Board::new().start().await;
    let codex = board.agent("codex", "tasks").await;
    let started = codex.tasks("start", json!({ "board": "default", "title": "t", "ttl_minutes": "1" })).await;
    let id = id_of(&started);
    let time =
        |result: &Value, key: &str| result["task"][key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let lasts =
        |result: &Value| time(result, "claim_expires").as_second() - time(&started, "started_at").as_second();

    assert_eq!(lasts(&started), 300);
    assert_eq!(lasts(&codex.tasks("claim", json!({ "id": id, "ttl_minutes": 100 })).await), 300);
    assert!((3600..3900).contains(&lasts(&codex.tasks("heartbeat", json!({ "id": id })).await)));
}

#[tokio::test]
async fn a_parked_task_comes_back_on_its_day() {
    let board = Board::new().env("SB_TZ", "Asia/Tokyo").start().await;
    let codex = board.agent("codex", "tasks").await;
    let id = codex.file("later", json!({ "assignee": "codex" })).await;
    codex.tasks("park", json!({ "id": id, "reason": "r", "until": "2099-01-02" })).await;
    assert_eq!(codex.task(&id).await["parked_until"], "2099-01-01T15:00:00Z");

    make_due(&board, &id, "parked_until");

    assert_eq!(codex.task(&id).await["status"], "ready");
}

#[tokio::test]
async fn a_reservation_ends_at_its_own_expiry() {
    let board = Board::new().start().await;
    let (claude, codex) = (board.agent("claude", "tasks").await, board.agent("codex", "tasks").await);
    let wanted = json!({ "repo": "shop", "paths": ["src/"], "ttl_minutes": 5 });
    assert!(claude.tasks("reserve", wanted.clone()).await["expires"].is_string());
    assert_has!(
        codex.refused("reserve", wanted.clone()).await,
        "claude has reserved 'src/**' in shop until 2"
    );

    database(&board).execute("UPDATE task_reservations SET expires = 1", []).unwrap();

    assert_eq!(codex.tasks("active", json!({})).await.get("reservations"), None);
    codex.tasks("reserve", wanted).await;
}

#[tokio::test]
async fn the_operator_adds_lists_and_releases_with_the_core_up_or_down() {
    let mut board = Board::new().env("SB_TASK_LANES", "Codex, human");
    assert_eq!(board.sb(&["tasks", "board-add", "shop", "--name", "Web shop"]).await, "Board shop ready.\n");
    assert_has!(board.try_sb(&["tasks", "board-add", "Bad slug"]).await.failed(), "bad board slug");
    assert_eq!(
        board.sb(&["tasks", "boards"]).await,
        format!("{:20} Default\n{:20} Web shop\n", "default", "shop")
    );
    let add = ["tasks", "add", "Fix\x1b[2J it", "--board", "shop", "--lane", "codex", "--priority", "-1"];
    let id = board.sb_json(&add).await["id"].as_str().unwrap().to_owned();
    assert_has!(
        board.try_sb(&["tasks", "add", "x", "--lane", "claude"]).await.failed(),
        "lanes are: codex, human"
    );

    board.up().await;
    let codex = board.agent("codex", "tasks").await;
    let (idea, chore) =
        (codex.file("Idea", json!({})).await, codex.file("Sign", json!({ "assignee": "human" })).await);
    codex.tasks("claim", json!({ "id": id })).await;
    board.sb(&["tasks", "complete", &chore, "--result", "signed"]).await;
    assert_eq!(
        board.sb(&["tasks", "list"]).await,
        format!(
            "{idea}  default        triage    -          Idea\n\
             {id}  shop           running   codex      Fix\\u{{1b}}[2J it\n"
        )
    );
    assert_eq!(each(&board.sb_json(&["tasks", "list", "--status", "done"]).await, "id"), [chore]);

    assert_eq!(board.sb_json(&["tasks", "release", &id]).await["status"], "ready");
    assert_has!(codex.refused("heartbeat", json!({ "id": id })).await, "don't hold its claim");
    let shown: Value = serde_json::from_str(&board.sb(&["tasks", "show", &id]).await).unwrap();
    assert_eq!(shown["comments"][0]["author"], "operator");
    assert_has!(board.try_sb(&["tasks", "show", "t_0"]).await.failed(), "no task t_0");
    assert_has!(codex.refused("show", json!({ "id": id, "board": "default" })).await, "no task");
}

#[tokio::test]
async fn an_unknown_back_end_stops_the_start() {
    let board = Board::new().env("SB_TASKS_BACKEND", "redis");
    assert_has!(board.try_sb(&["tasks", "list"]).await.failed(), "Set it to sqlite or hermes");
}
