//! Files that are copied, lost or damaged, a disk that is full, and a clock that is wrong.

use std::{fs, os::unix::fs::FileExt, path::PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{assert_has, oauth::sign_in, support::*};

const DATABASE: &str = "data/switchboard.db";

async fn titles(board: &Board) -> Vec<String> {
    let listed = board.sb(&["call", "tasks", "list", r#"{"limit":200}"#]).await;
    each(&serde_json::from_str::<Value>(&listed).unwrap()["tasks"], "title")
}

fn open(board: &Board) -> rusqlite::Connection {
    let db = rusqlite::Connection::open(board.path(DATABASE)).unwrap();
    db.busy_timeout(PATIENCE).unwrap();
    db
}

/// Read from a copy of the database's own file, without its log.
fn tasks_in_copy(board: &Board) -> Option<u32> {
    let copy = tempfile::tempdir().unwrap();
    fs::copy(board.path(DATABASE), copy.path().join("db")).unwrap();
    let db = rusqlite::Connection::open(copy.path().join("db")).unwrap();
    db.query_one("SELECT count(*) FROM tasks", [], |row| row.get(0)).ok()
}

fn zero_the_tasks_page(board: &Board) {
    let sql = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'tasks'";
    let at: u64 = open(board).query_one(sql, [], |row| row.get(0)).unwrap();
    fs::OpenOptions::new()
        .write(true)
        .open(board.path(DATABASE))
        .unwrap()
        .write_all_at(&[0; 4096], at)
        .unwrap();
}

/// The file in "Run `sb restore FILE`".
fn advised_backup(text: &str) -> String {
    text.split_once("sb restore ").unwrap_or_else(|| panic!("{text}")).1.split_once('`').unwrap().0.to_owned()
}

fn backups(board: &Board) -> Vec<String> {
    let name = |file: std::io::Result<fs::DirEntry>| file.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(board.path("data/backups")).unwrap().map(name).collect();
    names.sort();
    names
}

async fn until_backed_up(board: &Board) {
    until("the daily backup is made", async || backups(board).iter().any(|name| name.starts_with("daily-")))
        .await;
}

#[tokio::test]
async fn the_file_alone_is_the_database_after_a_stop_and_after_a_command() {
    let mut board = Board::new().start().await;
    let agent = board.agent("a", "tasks").await;
    let create = |n| agent.call("tasks__create", json!({ "title": format!("task {n}") }));
    futures::future::join_all((0..100).map(create)).await;
    board.stop().await;
    assert_eq!((tasks_in_copy(&board), board.read("data/switchboard.db-wal")), (Some(100), String::new()));

    board.sb(&["tasks", "add", "while stopped"]).await;
    assert_eq!(tasks_in_copy(&board), Some(101));
}

#[tokio::test]
async fn a_database_that_was_lost_while_stopped_is_refused_and_a_good_backup_is_named() {
    type Loss = fn(&Board);
    let losses: [(&str, Loss); 4] = [
        ("missing or empty", |board| fs::remove_file(board.path(DATABASE)).unwrap()),
        ("missing or empty", |board| board.write(DATABASE, "")),
        ("damaged", |board| board.write(DATABASE, "ruined".repeat(1000))),
        ("damaged", zero_the_tasks_page),
    ];
    let mut board = Board::new();
    board.sb(&["tasks", "add", "kept"]).await;
    let good = board.sb(&["backup"]).await;
    board.write("data/backups/daily-2020-01-01.db", "newer, and no good");
    for (why, lose) in losses {
        board.up().await;
        until("it is backed up", async || {
            backups(&board).iter().filter(|name| name.starts_with("daily")).count() == 2
        })
        .await;
        board.stop().await;
        lose(&board);
        let before = backups(&board);

        assert_has!(board.try_sb(&["up"]).await.failed(), why);
        let refusal = board.try_sb(&["tasks", "add", "lost"]).await.failed();
        let (salvaged, others): (Vec<_>, _) =
            backups(&board).into_iter().partition(|name| name.starts_with("salvaged-"));
        assert!(others == before && salvaged.len() <= 1, "{salvaged:?} {others:?}");
        board.sb(&["restore", &advised_backup(&refusal)]).await;
        assert_eq!(titles(&board).await, ["kept"]);
    }
    assert!(PathBuf::from(good.trim()).exists());
}

#[tokio::test]
async fn a_database_that_is_deleted_while_running_is_rescued_and_takes_no_more() {
    for lost in [DATABASE, "data/switchboard.db-wal", "data"] {
        let mut board = Board::with_mock().await;
        let agent = board.agent("a", "tasks mock").await;
        until_backed_up(&board).await;
        board.sb(&["tasks", "add", "acknowledged"]).await;
        fs::remove_file(board.path(lost)).or_else(|_| fs::remove_dir_all(board.path(lost))).unwrap();

        let refused = agent.call("tasks__create", json!({ "title": "refused" })).await;
        assert_has!(text_of(&refused), "Nothing was stored");
        assert_eq!(agent.rest("mock/echo", json!({})).await.status, 200);
        until("the operator is told", async || board.output().contains("nothing more is stored")).await;
        let examined = board.try_sb(&["doctor"]).await.stdout;
        assert_has!(examined, "deleted, emptied or replaced");

        board.stop().await;
        board.sb(&["restore", &advised_backup(&examined)]).await;
        assert_eq!(titles(&board).await, ["acknowledged"], "{lost}");
    }
}

#[tokio::test]
async fn a_page_that_is_damaged_while_running_is_noticed_before_the_next_write() {
    let board = Board::new();
    board.sb(&["tasks", "add", "kept"]).await;
    let board = board.start().await;
    until_backed_up(&board).await;
    zero_the_tasks_page(&board);

    assert_has!(board.try_sb(&["memory", "set", "shop.phone", "555"]).await.failed(), "is damaged");
    assert_has!(board.try_sb(&["backup"]).await.failed(), "malformed");
    until("the operator is told", async || board.output().contains("nothing more is stored")).await;
    assert_has!(board.try_sb(&["doctor"]).await.stdout, "sb restore");
    assert_has!(board.status().await.unwrap()["problems"], "is damaged");
}

#[tokio::test]
async fn a_copy_that_is_written_over_a_database_in_use_is_noticed() {
    let board = Board::new();
    board.sb(&["tasks", "add", "old"]).await;
    let older = fs::read(board.path(DATABASE)).unwrap();
    let board = board.start().await;
    until_backed_up(&board).await;
    board.sb(&["tasks", "add", "new"]).await;
    // A copy that is taken during a checkpoint may be torn.
    until("the log is in the database", async || tasks_in_copy(&board) == Some(2)).await;
    // The checkpoint has ended once the writer does something else.
    board.sb(&["reload"]).await;

    fs::write(board.path(DATABASE), &older).unwrap();

    assert_has!(board.try_sb(&["tasks", "add", "lost"]).await.failed(), "Nothing was stored");
}

#[tokio::test]
async fn a_lost_database_is_refused_in_a_home_that_has_no_backup_yet() {
    let board = Board::new();
    board.sb(&["tasks", "add", "only"]).await;
    fs::remove_file(board.path(DATABASE)).unwrap();
    assert_has!(board.try_sb(&["tasks", "list"]).await.failed(), "No good backup is here");
}

#[tokio::test]
async fn readers_that_overlap_do_not_let_the_log_grow() {
    let board = Board::new().start().await;
    let agent = board.agent("a", "tasks").await;
    let (path, is_done) =
        (board.path(DATABASE), std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false)));
    let reading = is_done.clone();
    // Each snapshot is taken before the last is let go.
    let readers = std::thread::spawn(move || {
        let connections = [0, 1].map(|_| rusqlite::Connection::open(&path).unwrap());
        for turn in (0..).take_while(|_| !reading.load(std::sync::atomic::Ordering::Relaxed)) {
            connections[turn % 2].execute_batch("BEGIN; SELECT 1 FROM tasks WHERE 0").unwrap();
            let _ = connections[(turn + 1) % 2].execute_batch("COMMIT");
            std::thread::sleep(std::time::Duration::from_millis(30));
        }
    });
    let log_bytes = || fs::metadata(board.path("data/switchboard.db-wal")).unwrap().len();
    let (mut largest, mut n) = (0, 0);
    // With slow writes it never grows, and so never shrinks. This many would pass the limit.
    while log_bytes() >= largest && n < 4000 {
        (largest, n) = (log_bytes(), n + 1);
        assert!(largest < 64 << 20, "the log has {largest} bytes");
        let body: String = (0..800).map(|word| format!("w{n}x{word} ")).collect();
        assert_ne!(agent.call("tasks__create", json!({ "title": "t", "body": body })).await["isError"], true);
    }
    is_done.store(true, std::sync::atomic::Ordering::Relaxed);
    readers.join().unwrap();
}

#[tokio::test]
async fn a_config_file_that_is_briefly_gone_or_empty_ends_nothing() {
    let board = Board::new().mock("mock", &[], json!({ "env": { "REGION": "${REGION:-none}" } }));
    board.write("config/secrets.env", "REGION=north\n");
    let board = board.start().await;
    board.agent("a", "mock").await;
    let (app, pid) = (sign_in(&board, "a").await.agent, board.connector_status("mock").await["pid"].take());

    for (file, is_emptied) in [
        ("agents.yaml", false),
        ("agents.yaml", true),
        ("connections.yaml", false),
        ("connections.yaml", true),
        ("secrets.env", false),
    ] {
        let (path, aside) = (board.path("config").join(file), board.scratch("aside"));
        fs::rename(&path, &aside).unwrap();
        if is_emptied {
            fs::write(&path, "").unwrap();
        }
        let refusal = board.try_sb(&["reload"]).await;
        assert_has!(refusal.stdout.clone() + &refusal.failed(), format!("{file}: it is"));
        match file {
            "agents.yaml" => drop(board.try_sb(&["agent", "add", "b"]).await.failed()),
            "connections.yaml" => {
                drop(board.try_sb(&["connect", "add", "other", "--", "true"]).await.failed())
            }
            _ => drop(
                board
                    .try_sb(&["connect", "add", "other", "--env", "DB_PASSWORD=Zz81kq0Pw5", "--", "true"])
                    .await
                    .failed(),
            ),
        }
        assert_eq!(path.exists(), is_emptied);
        fs::rename(&aside, &path).unwrap();
        board.sb(&["reload"]).await;
        assert_eq!(app.rest("mock/echo", json!({})).await.status, 200);
        assert_eq!(board.connector_status("mock").await["pid"], pid);
    }

    board.write("config/agents.yaml", "agents: {}\n");
    board.sb(&["reload"]).await;
    assert_eq!(app.rest("mock/echo", json!({})).await.status, 401);
}

#[tokio::test]
async fn a_revocation_that_was_not_saved_outlives_reloads_and_restarts_until_it_is_taken_back() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let good = board.read("config/agents.yaml");
    board.write("config/agents.yaml", good.clone() + "  b: [\n");
    board.try_sb(&["agent", "revoke", "a"]).await.failed();

    board.write("config/agents.yaml", good);
    board.sb(&["reload"]).await;
    assert_eq!(agent.get("/api/tools").await.status, 401);
    board.replace("sb-core", Signal::KILL).await;
    assert_eq!(agent.get("/api/tools").await.status, 401);
    assert_has!(board.status().await.unwrap()["problems"], "sb agent enable a");

    board.sb(&["agent", "enable", "a"]).await;
    assert_eq!(agent.get("/api/tools").await.status, 200);
}

#[tokio::test]
async fn a_withdrawn_key_stays_dead_when_an_earlier_agents_file_is_put_back() {
    let board = Board::with_mock().await;
    let mut agents = Vec::new();
    for name in ["kept", "revoke", "rotate", "remove"] {
        agents.push(board.agent(name, "mock").await);
    }
    let earlier = board.read("config/agents.yaml");
    board.write("config/agents.yaml", earlier.replace("  remove:\n", "  remove:\n    rate: often\n"));
    for change in ["revoke", "rotate", "remove"] {
        board.sb(&["agent", change, change]).await;
    }
    board.write("config/agents.yaml", earlier);
    board.replace("sb-core", Signal::KILL).await;

    for (agent, status) in agents.iter().zip([200, 401, 401, 401]) {
        assert_eq!(agent.get("/api/tools").await.status, status);
    }
    assert_has!(board.status().await.unwrap()["problems"], "sb agent enable revoke");
    board.sb(&["agent", "enable", "revoke"]).await;
    assert_eq!(agents[1].get("/api/tools").await.status, 200);
}

#[tokio::test]
async fn damage_to_one_table_costs_nothing_of_the_others_or_of_the_last_backup() {
    for is_running in [true, false] {
        let board = Board::new();
        board.sb(&["tasks", "add", "backed up"]).await;
        let mut board = board.start().await;
        until_backed_up(&board).await;
        board.sb(&["memory", "note", "tip", "Since the backup", "--body", "Found by searching."]).await;
        board.stop().await;
        if is_running {
            board.up().await;
        }
        zero_the_tasks_page(&board);

        let told = board.try_sb(&["doctor"]).await;
        let advice = told.stdout + &told.stderr;
        if is_running {
            board.stop().await;
        } else {
            assert_has!(advice, "may lack rows of tasks");
        }
        board.sb(&["restore", &advised_backup(&advice)]).await;
        assert_eq!(titles(&board).await, ["backed up"]);
        assert_has!(
            board.sb(&["call", "memory", "recall", r#"{"q":"searching"}"#]).await,
            "Since the backup"
        );
        board.sb(&["tasks", "add", "and it works"]).await;
    }
}

#[tokio::test]
async fn a_revoked_sign_in_stays_revoked_however_an_earlier_backup_is_put_back() {
    let mut board = Board::with_mock().await;
    board.agent("kept", "mock").await;
    board.agent("revoked", "mock").await;
    let apps = [sign_in(&board, "kept").await.agent, sign_in(&board, "revoked").await.agent];
    let backup = board.sb(&["backup"]).await;
    board.sb(&["oauth", "revoke", "revoked"]).await;

    for is_by_hand in [false, true] {
        board.stop().await;
        fs::remove_file(board.path(DATABASE)).unwrap();
        match is_by_hand {
            true => drop(fs::copy(backup.trim(), board.path(DATABASE)).unwrap()),
            false => drop(board.sb(&["restore", backup.trim()]).await),
        }
        board.up().await;
        for (app, status) in apps.iter().zip([200, 401]) {
            assert_eq!(Agent::new(&board.url, &app.key).get("/api/tools").await.status, status);
        }
        assert!(!board.sb(&["oauth", "list"]).await.contains("revoked"));
    }
}

#[tokio::test]
async fn on_a_full_disk_revocations_hold_backups_leave_room_and_a_copy_can_go_elsewhere() {
    let board = Board::new();
    let run_dir = board.scratch("run");
    let mut board = board.env("SB_RUN_DIR", run_dir.display());
    let on_small_disk = |board: &Board, argv: &[&str]| {
        let script = r#"mount -t tmpfs -o size=16m tmpfs "$SB_HOME" && exec "$@""#;
        let mut command = board.command("/usr/bin/env");
        command.args(["unshare", "-rm", "sh", "-c", script, "sh"]).args(argv);
        command
    };
    fs::create_dir_all(board.path("")).unwrap();
    if Ran::of(&mut on_small_disk(&board, &["true"])).await.code != Some(0) {
        return skip("on_a_full_disk_revocations_hold", "it needs user namespaces").unwrap_or(());
    }
    board.up_by(&mut on_small_disk(&board, &[env!("CARGO_BIN_EXE_sb"), "up"])).await;
    let agent = board.agent("a", "tasks").await;
    board.agent("b", "tasks").await;
    let app = sign_in(&board, "b").await.agent;
    board.sb(&["tasks", "add", "kept"]).await;
    let ballast = format!("/proc/{}/root{}", board.pid(), board.path("ballast").display());

    assert!(fs::write(&ballast, vec![0; 16 << 20]).is_err());
    let file = fs::OpenOptions::new().write(true).open(&ballast).unwrap();
    file.set_len(file.metadata().unwrap().len() - (3 << 20)).unwrap();
    assert_has!(board.try_sb(&["backup"]).await.failed(), "too full");
    assert!(fs::write(&ballast, vec![0; 16 << 20]).is_err());

    assert_has!(board.try_sb(&["doctor"]).await.stdout, "is full");
    board.sb(&["backup", "elsewhere.db"]).await;
    let copy = rusqlite::Connection::open(board.scratch("elsewhere.db")).unwrap();
    assert_eq!(copy.query_one("SELECT title FROM tasks", [], |row| row.get::<_, String>(0)).unwrap(), "kept");
    assert_has!(board.sb(&["export"]).await, "kept");

    assert_has!(board.try_sb(&["agent", "revoke", "a"]).await.failed(), "is refused from now on");
    // Whether this can be stored depends on what is left of the log's last block.
    board.try_sb(&["oauth", "revoke", "b"]).await;
    let statuses = async || [agent.get("/api/tools").await.status, app.get("/api/tools").await.status];
    board.sb(&["reload"]).await;
    assert_eq!(statuses().await, [401, 401]);
    fs::remove_file(ballast).unwrap();
    drop(file);
    board.replace("sb-core", Signal::KILL).await;
    assert_eq!(statuses().await, [401, 401]);
}

#[tokio::test]
async fn a_clock_that_jumps_a_year_ahead_deletes_no_log_mail_or_sign_in() {
    let mut board = Board::new().start().await;
    board.agent("a", "talk").await;
    sign_in(&board, "a").await;
    board.sb(&["talk", "send", "all", "still here"]).await;
    board.stop().await;
    // All that the home holds is moved back a year, which is the same to the core.
    let year = 365 * 86_400;
    let day = |days_before: i64| {
        (jiff::Timestamp::now() - jiff::SignedDuration::from_secs(year + days_before * 86_400))
            .strftime("%F")
            .to_string()
    };
    let sql = format!(
        "UPDATE clock SET confirmed = confirmed - {year}, pending = pending - {year};
         UPDATE oauth_tokens SET expires_at = expires_at - {year};
         UPDATE talk_messages SET arrived = '{}T00:00:00.000Z'",
        day(0)
    );
    open(&board).execute_batch(&sql).unwrap();
    let [recent, outdated] = [1, 100].map(|days| format!("logs/audit-{}.jsonl", day(days)));
    [&recent, &outdated].into_iter().for_each(|name| board.write(name, ""));

    board.up().await;
    until("what was old before the jump is gone", async || !board.path(&outdated).exists()).await;
    board.stop().await;
    assert!(board.path(&recent).exists());
    let counts = "SELECT (SELECT count(*) FROM talk_messages), (SELECT count(*) FROM oauth_sign_ins)";
    assert_eq!(open(&board).query_one(counts, [], |row| <(u32, u32)>::try_from(row)).unwrap(), (1, 1));
}

#[tokio::test]
async fn daily_backups_from_the_future_push_out_none() {
    let board = Board::new();
    board.sb(&["tasks", "boards"]).await;
    for day in 1..=8 {
        ["2020", "2999"]
            .iter()
            .for_each(|year| board.write(&format!("data/backups/daily-{year}-01-0{day}.db"), ""));
    }
    let board = board.start().await;
    until("the oldest are gone", async || !board.path("data/backups/daily-2020-01-01.db").exists()).await;
    assert_eq!(backups(&board).len(), 7 + 8);
}

#[tokio::test]
async fn a_deleted_logs_folder_is_made_again() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    fs::remove_dir_all(board.path("logs")).unwrap();

    until("calls are audited", async || {
        assert_eq!(agent.rest("mock/echo", json!({})).await.status, 200);
        board.path("logs").exists() && board.audit().iter().any(|line| line["tool"] == "echo")
    })
    .await;
    board.sb(&["reload"]).await;
    assert_eq!(board.events("reloaded").len(), 1);
}

#[tokio::test]
async fn what_a_killed_backup_restore_or_edit_left_is_cleared() {
    let board = Board::new();
    let left = [
        "data/.unfinished-a",
        "data/backups/.unfinished-b-journal",
        "data/backups/.unfinished-c/tasks",
        "config/.unfinished-d",
    ];
    left.iter().for_each(|name| board.write(name, "x"));
    // No process has the highest id, and this one runs.
    let [abandoned, in_use] =
        [i32::MAX as u32, std::process::id()].map(|pid| board.scratch(&format!(".sb-unfinished-{pid}-x")));
    [&abandoned, &in_use].into_iter().for_each(|file| fs::write(file, "x").unwrap());

    board.sb(&["backup", "copy.db"]).await;

    assert_eq!(left.map(|name| board.path(name).exists()), [false; 4]);
    assert_eq!((abandoned.exists(), in_use.exists()), (false, true));
}
