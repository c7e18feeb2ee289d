//! Starting on a home of the original Switchboard.

use std::{collections::BTreeMap, fs};

use serde_json::json;

use crate::{assert_has, support::*};

fn original() -> Board {
    let board = Board::new();
    copy_fixture("original-home", &board.path(""));
    board
}

fn original_files(board: &Board) -> BTreeMap<String, Vec<u8>> {
    let files = fs::read_dir(board.path("data")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.to_string_lossy().contains(".sqlite"));
    files.map(|path| (path.display().to_string(), fs::read(path).unwrap())).collect()
}

fn count(board: &Board, table: &str) -> usize {
    let db = rusqlite::Connection::open(board.path("data/switchboard.db")).unwrap();
    db.query_one(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn every_row_arrives_once_the_old_files_stay_and_old_keys_work() {
    let board = original();
    let before = original_files(&board);
    let mut board = board.start().await;

    let counts = json!({
        "tasks": {"boards": 4, "tasks": 35, "task parents": 5, "task comments": 49, "task events": 111},
        "memory": {"facts": 25, "memory notes": 24, "memory changes": 66, "logged reads": 24},
        "directory": {"directory entries": 30},
        "notes": {"indexed notes": 24},
        "arp": {"profiles": 7, "pairs": 7, "requests": 30, "responses": 20, "grants": 7, "approvals": 37, "audit entries": 77},
        // The other 14 tokens are revoked, or belong to sign-ins that have ended.
        "oauth": {"OAuth clients": 4, "OAuth sign-ins": 2, "OAuth tokens": 10},
    });
    assert_eq!(board.events("moved_in")[0]["imported"], counts);
    let agent = |key: &str| Agent::new(&board.url, key);
    let shown =
        agent("sb_fixture-codex-000000000000000000").call("tasks__show", json!({ "id": "t_3c6f5da2" })).await;
    assert_eq!(json_of(&shown)["comments"].as_array().unwrap().len(), 30);
    assert_eq!(agent("sb_fixture-old-bot-0000000000000000").get("/api/tools").await.status, 401);
    let signed_in = agent("sbo_fixture-public-3-00000000000000000000000000");
    assert!(signed_in.tool_names().await.contains(&"memory__recall".into()));

    board.stop().await;
    board.up().await;
    let counts =
        ["tasks", "task_comments", "memory_entries", "arp_requests"].map(|table| count(&board, table));
    assert_eq!((counts, board.events("moved_in").len()), ([35, 49, 25 + 24, 30], 1));
    assert!(original_files(&board) == before);
}

#[tokio::test]
async fn nothing_is_imported_while_the_original_runs_or_from_a_home_with_a_damaged_file() {
    let board = original();
    let running = rusqlite::Connection::open(board.path("data/tasks.sqlite")).unwrap();
    running.execute("UPDATE tasks SET title = 'only in the log' WHERE id = 't_3c6f5da2'", []).unwrap();
    assert_has!(Ran::of(&mut board.command("sb-core")).await.failed(), "still running");

    // As when the original is killed, its last write is in the -wal file alone.
    running.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    drop(running);
    let whole = fs::read(board.path("data/arp.sqlite")).unwrap();
    board.write("data/arp.sqlite", &whole[..5000]);
    assert_has!(Ran::of(&mut board.command("sb-core")).await.failed(), "arp.sqlite, so nothing was imported");
    assert_eq!(count(&board, "tasks"), 0);

    board.write("data/arp.sqlite", whole);
    assert_has!(board.sb(&["tasks", "show", "t_3c6f5da2"]).await, "only in the log");
}
