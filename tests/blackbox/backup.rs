//! Backups, restoring, exporting, and a disk that is full.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::{Value, json};

use crate::{assert_has, support::*};

async fn titles(board: &Board) -> Vec<String> {
    let listed = board.sb(&["call", "tasks", "list", r#"{"limit":200}"#]).await;
    each(&serde_json::from_str::<Value>(&listed).unwrap()["tasks"], "title")
}

#[tokio::test]
async fn a_backup_made_under_writes_restores_over_a_ruined_database() {
    let mut board = Board::new().start().await;
    let agent = board.agent("a", "tasks").await;
    board.sb(&["tasks", "add", "before"]).await;
    let writing = (0..100)
        .map(|n| agent.call("tasks__create", json!({ "board": "default", "title": format!("during {n}") })));
    tokio::join!(futures::future::join_all(writing), board.sb(&["backup", "copy.db"]));
    board.sb(&["tasks", "add", "after"]).await;
    assert_eq!(fs::metadata(board.scratch("copy.db")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_has!(board.try_sb(&["backup", "copy.db"]).await.failed(), "exists already");
    assert_has!(board.try_sb(&["restore", "copy.db"]).await.failed(), "is running");

    board.stop().await;
    board.write("data/switchboard.db", "ruined".repeat(1000));
    let replaced = board.sb_json(&["restore", "copy.db"]).await["replaced"].clone();
    assert!(fs::read_to_string(replaced.as_str().unwrap()).unwrap().starts_with("ruined"));
    let restored = titles(&board).await;
    assert!(restored.contains(&"before".into()) && !restored.contains(&"after".into()), "{restored:?}");
}

#[tokio::test]
async fn a_file_that_is_no_backup_of_ours_restores_nothing() {
    let board = Board::new();
    board.sb(&["tasks", "add", "kept"]).await;
    fs::write(board.scratch("text"), "not a database, but long enough to have a header").unwrap();
    rusqlite::Connection::open(board.scratch("other")).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    board.sb(&["backup", "newer"]).await;
    rusqlite::Connection::open(board.scratch("newer"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();

    for (file, why) in [
        ("absent", "No such file"),
        ("text", "not a database"),
        ("other", "not a backup"),
        ("newer", "upgrade first"),
    ] {
        assert_has!(board.try_sb(&["restore", file]).await.failed(), why);
    }
    assert_eq!(titles(&board).await, ["kept"]);
}

#[tokio::test]
async fn seven_daily_backups_are_kept_and_every_other() {
    let board = Board::new();
    let manual = board.sb(&["backup"]).await;
    (1..=9).for_each(|day| board.write(&format!("data/backups/daily-2020-01-0{day}.db"), ""));
    let board = board.start().await;

    until("the oldest are gone", async || !board.path("data/backups/daily-2020-01-01.db").exists()).await;
    assert_eq!(fs::read_dir(board.path("data/backups")).unwrap().count(), 7 + 1);
    assert!(board.path("data/backups/daily-2020-01-04.db").exists() && Path::new(manual.trim()).exists());
}

#[tokio::test]
async fn an_export_has_the_teams_rows_as_lines() {
    let board = Board::new();
    board.agent("a", "talk").await;
    board.sb(&["tasks", "add", "two\nlines"]).await;
    board.sb(&["memory", "set", "shop.phone", "555"]).await;
    board.sb(&["talk", "send", "a", "héllo"]).await;

    let printed = board.sb(&["export"]).await;
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = |table: &str| lines.iter().find(|line| line["table"] == table).unwrap()["row"].clone();
    assert_has!(first("tasks")["title"], "lines");
    assert_eq!(
        (&first("memory_entries")["body"], &first("talk_messages")["body"]),
        (&json!("555"), &json!("héllo"))
    );
    board.sb(&["export", "team.jsonl"]).await;
    assert_eq!(fs::read_to_string(board.scratch("team.jsonl")).unwrap(), printed);
}

#[tokio::test]
async fn a_full_disk_gives_an_error_and_loses_nothing() {
    let mut board = Board::new();
    let script = r#"mount -t tmpfs -o size=8m tmpfs "$SB_HOME/data" && exec "$@""#;
    let on_small_disk = |board: &Board, argv: &[&str]| {
        let mut command = board.command("/usr/bin/env");
        command.args(["unshare", "-rm", "sh", "-c", script, "sh"]).args(argv);
        command
    };
    fs::create_dir_all(board.path("data")).unwrap();
    if Ran::of(&mut on_small_disk(&board, &["true"])).await.code != Some(0) {
        return skip("a_full_disk_gives_an_error_and_loses_nothing", "it needs user namespaces")
            .unwrap_or(());
    }
    board.up_by(&mut on_small_disk(&board, &[env!("CARGO_BIN_EXE_sb"), "up"])).await;
    let agent = board.agent("a", "tasks").await;
    let create = async |title: &str| {
        agent
            .call("tasks__create", json!({ "board": "default", "title": title, "body": "x ".repeat(4000) }))
            .await
    };
    let ballast = format!("/proc/{}/root{}", board.pid(), board.path("data/ballast").display());

    let mut acknowledged = vec!["first".to_owned()];
    assert_ne!(create("first").await["isError"], true);
    assert!(fs::write(&ballast, vec![0; 8 << 20]).is_err());
    let refusal = loop {
        let title = format!("task {}", acknowledged.len());
        match create(&title).await {
            result if result["isError"] == true => break result,
            _ => acknowledged.push(title),
        }
    };
    assert_has!(text_of(&refusal), "full");
    assert_eq!(titles(&board).await, acknowledged);

    fs::remove_file(ballast).unwrap();
    assert_ne!(create("last").await["isError"], true);
    acknowledged.push("last".into());
    board.replace("sb-core", rustix::process::Signal::KILL).await;
    assert_eq!(titles(&board).await, acknowledged);
}
