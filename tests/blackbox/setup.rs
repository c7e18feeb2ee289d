//! `sb setup`, and undoing it.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    assert_has,
    import::{codex_mock, mock, put},
    support::*,
};

/// Answers as a user's systemd does, and notes what it is asked. `start` runs a core.
const SYSTEMCTL: &str = r#"#!/bin/sh
echo "$*" >>"$HOME/systemctl.log"
case "$2" in
show-environment) echo "HOME=${MANAGER_HOME:-$HOME}" ;;
enable | start) [ ! -e "$HOME/refuse" ] && exec "$HOME/bin/sb-for-systemd" up --detach >/dev/null ;;
esac
"#;

/// Claude Code and Codex, with a server each. No program of this machine is on its `PATH` but these.
async fn with_two_clients() -> Board {
    let board = Board::new();
    put(&board, ".claude.json", json!({ "theme": "dark", "mcpServers": { "a": mock(&["a"]) } }));
    put(&board, ".claude/CLAUDE.md", "# Mine\r\nBe brief.");
    put(&board, ".codex/config.toml", codex_mock("c", &["c"]));
    put(&board, "systemctl", SYSTEMCTL);
    // Copied by another process, lest one that is being forked here hold it open for writing.
    let script = r#"mkdir bin && install systemctl bin/ && ln -s "$(command -v git)" bin/ && ln -s "$0" bin/sb-for-systemd"#;
    let mut install = Command::new("sh");
    Ran::of(install.args(["-c", script, env!("CARGO_BIN_EXE_sb")]).current_dir(board.scratch(""))).await.ok();
    let path = board.scratch("bin");
    board.env("PATH", path.display())
}

/// Every file in these places.
fn snapshot(board: &Board, names: &[&str]) -> BTreeMap<PathBuf, String> {
    fn files(path: &Path) -> Vec<(PathBuf, String)> {
        match fs::read_dir(path) {
            Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
            Err(_) => fs::read_to_string(path).map(|text| (path.to_owned(), text)).into_iter().collect(),
        }
    }
    names.iter().flat_map(|name| files(&board.scratch(name))).collect()
}

fn client_files(board: &Board) -> BTreeMap<PathBuf, String> {
    snapshot(board, &[".claude.json", ".claude", ".codex", ".config"])
}

fn read(board: &Board, name: &str) -> String {
    fs::read_to_string(board.scratch(name)).unwrap_or_default()
}

/// Calls `echo` through Claude Code's entry `a`, with nothing in the environment but `HOME`.
async fn call_a(board: &Board) -> Value {
    let entry =
        serde_json::from_str::<Value>(&read(board, ".claude.json")).unwrap()["mcpServers"]["a"].take();
    let mut command = Command::new(AS_A_CLIENT[0]);
    command.args(&AS_A_CLIENT[1..]).arg(entry["command"].as_str().unwrap());
    command.args(entry["args"].as_array().unwrap().iter().filter_map(Value::as_str)).env_clear();
    command
        .envs(entry["env"].as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap())));
    command.env("HOME", board.scratch("")).current_dir(board.scratch(""));
    let call = put(board, "call", format!("{}\n", call_message(1, "echo", json!({}))));
    let answer = Ran::of(command.stdin(fs::File::open(call).unwrap())).await.ok();
    json_of(&serde_json::from_str::<Value>(&answer).unwrap()["result"])
}

#[tokio::test]
async fn without_a_yes_nothing_changes_and_no_home_is_made() {
    let board = with_two_clients().await;
    let before = client_files(&board);

    let plan = board.sb(&["setup", "--dry-run"]).await;
    for part in ["Claude Code", "Codex", "~/.claude/CLAUDE.md gets the lines", "launch.env keeps", "systemd"]
    {
        assert_has!(plan, part);
    }
    assert_eq!(board.sb_json(&["setup", "--dry-run"]).await["applied"], false);
    assert_has!(board.try_sb(&["setup"]).await.failed(), "--yes");
    let no = fs::File::open(put(&board, "answer", "n\n")).unwrap();
    let declined = Ran::of(board.command("sb").arg("setup").stdin(no)).await;
    assert_eq!(declined.stderr.matches("Go ahead?").count(), 1, "{declined:?}");
    assert_has!(board.sb(&["setup", "--undo"]).await, "nothing to undo");

    assert_eq!(client_files(&board), before);
    assert!(!board.path("").exists() && !board.scratch(".local").exists());
}

#[tokio::test]
async fn it_moves_every_client_in_survives_a_reboot_and_is_undone() {
    let board =
        with_two_clients().await.env("https_proxy", "http://proxy.test:3128").env("SHELL_SECRET", "hush");
    let before = client_files(&board);

    let report = board.sb_json(&["setup", "--yes", "--no-service"]).await;

    assert_eq!((&report["applied"], &report["service"]), (&json!(true), &json!("none")));
    assert_eq!(each(&report["clients"], "client"), ["claude-code", "codex"]);
    assert!(!each(&report["checks"], "result").contains(&"problem".into()), "{report:#}");
    assert!(read(&board, ".claude/CLAUDE.md").starts_with("# Mine\r\nBe brief.\r\n<!--"));
    assert_has!(read(&board, ".codex/AGENTS.md"), "tasks__check_in");
    assert_eq!(fs::metadata(board.path("launch.env")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!board.read("launch.env").contains("hush"));

    let (moved, supervisor) = (client_files(&board), board.background().unwrap());
    board.sb(&["setup", "--no-service"]).await;
    assert_eq!((client_files(&board), board.background()), (moved, Some(supervisor)));

    let everything = [vec![supervisor], descendants(supervisor)].concat();
    everything.iter().for_each(|pid| kill(*pid, Signal::KILL));
    until("all have gone", async || !everything.iter().any(|pid| is_alive(*pid))).await;
    let variables = fs::read_to_string(format!("/proc/{}/environ", call_a(&board).await["pid"])).unwrap();
    assert_has!(variables, format!("PATH={}\0", board.scratch("bin").display()));
    assert_has!(variables, "https_proxy=http://proxy.test:3128\0");

    assert_has!(board.sb(&["setup", "--undo", "--yes"]).await, "the team's data stay");

    assert_eq!(client_files(&board), before);
    assert!(board.background().is_none() && !board.path("launch.env").exists());
    assert_eq!(board.sb_json(&["agent", "list"]).await, json!([]));
    assert_has!(board.read("config/connections.yaml"), "mock-server");
    // A window that is still open does not bring it back.
    Ran::of(board.command("sb").arg("stdio").env("SB_KEY", "sb_gone")).await.ok();
    assert_eq!(board.background(), None);
}

#[tokio::test]
async fn a_changed_shell_restarts_it_but_a_foreground_one_is_left_running() {
    let board = with_two_clients().await;
    board.sb(&["setup", "--yes", "--no-service"]).await;
    let first = board.background().unwrap();
    board.write("launch.env", board.read("launch.env") + "MINE=kept\n");

    let mut board = board.env("NODE_EXTRA_CA_CERTS", "/etc/corporate.pem");
    assert_has!(board.sb(&["setup", "--yes", "--no-service"]).await, "it restarts");
    assert_ne!(board.background().unwrap(), first);
    assert_has!(board.read("launch.env"), "MINE=\"kept\"\nNODE_EXTRA_CA_CERTS=\"/etc/corporate.pem\"\n");

    board.sb(&["down"]).await;
    board.up().await;
    let (core, board) = (board.part("sb-core").await, board.env("NO_PROXY", "example.test"));
    assert_eq!(board.sb_json(&["setup", "--yes"]).await["service"], "none");
    assert_eq!(board.status().await.unwrap()["pid"], core);
}

/// A unit needs a fixed port. This one is taken, so the stand-in's Switchboard runs without HTTP.
fn on_a_fixed_port(board: Board) -> (Board, std::net::TcpListener) {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    (board.env("SB_LISTEN", taken.local_addr().unwrap()), taken)
}

#[tokio::test]
async fn the_service_is_installed_started_for_a_client_stopped_and_removed() {
    let (board, _port) = on_a_fixed_port(with_two_clients().await);
    let before = client_files(&board);

    assert_eq!(board.sb_json(&["setup", "--yes"]).await["service"], "new");
    assert_has!(read(&board, ".config/systemd/user/switchboard.service"), board.path("launch.env").display());
    assert_eq!(board.sb_json(&["setup", "--yes"]).await["service"], "present");

    board.sb(&["down"]).await;
    let stop = "--user stop switchboard-edge.socket switchboard-edge.service switchboard.service\n";
    assert!(read(&board, "systemctl.log").ends_with(stop));
    assert_eq!(call_a(&board).await["tool"], "echo");
    assert!(read(&board, "systemctl.log").ends_with("--user start switchboard.service\n"));

    board.sb(&["down"]).await;
    put(&board, "refuse", "");
    assert_eq!(call_a(&board).await["tool"], "echo");

    board.sb(&["setup", "--undo", "--yes"]).await;
    assert_has!(read(&board, "systemctl.log"), "--user disable --now");
    assert_eq!((client_files(&board), board.background()), (before, None));
}

#[tokio::test]
async fn a_service_that_cannot_be_had_costs_nothing() {
    let (board, _port) = on_a_fixed_port(with_two_clients().await);
    let mut of_another_home = board.command("sb");
    of_another_home.args(["setup", "--dry-run"]).env("MANAGER_HOME", "/home/other");
    assert!(!Ran::of(&mut of_another_home).await.ok().contains("systemd"));
    put(&board, "refuse", "");

    let ran = board.try_sb(&["setup", "--yes"]).await;

    assert_has!(ran.stderr, "there is no service");
    ran.ok();
    assert!(snapshot(&board, &[".config"]).is_empty());
    assert_eq!(call_a(&board).await["tool"], "echo");
}

#[tokio::test]
async fn instruction_files_that_git_tracks_are_left_and_linked_ones_get_the_lines_once() {
    let board = with_two_clients().await;
    put(&board, "dotfiles/CLAUDE.md", "Tracked.\n");
    for args in [&["init", "-q"][..], &["add", "."]] {
        Ran::of(Command::new("git").args(args).current_dir(board.scratch("dotfiles"))).await.ok();
    }
    fs::remove_file(board.scratch(".claude/CLAUDE.md")).unwrap();
    symlink(board.scratch("dotfiles/CLAUDE.md"), board.scratch(".claude/CLAUDE.md")).unwrap();
    put(&board, ".gemini/GEMINI.md", "Shared.\n");
    symlink(board.scratch(".gemini/GEMINI.md"), board.scratch(".codex/AGENTS.override.md")).unwrap();

    board.sb(&["setup", "--yes", "--no-service", "--no-instructions"]).await;
    assert_eq!(read(&board, ".gemini/GEMINI.md"), "Shared.\n");
    assert_has!(
        board.sb(&["setup", "--yes", "--no-service"]).await,
        "CLAUDE.md is left as it is: Git tracks it"
    );

    assert_eq!(read(&board, "dotfiles/CLAUDE.md"), "Tracked.\n");
    assert_eq!(read(&board, ".gemini/GEMINI.md").matches("## Working with").count(), 1);
    assert!(!board.scratch(".codex/AGENTS.md").exists());
    board.sb(&["setup", "--undo", "--yes"]).await;
    assert_eq!(read(&board, ".codex/AGENTS.override.md"), "Shared.\n");
    assert!(board.scratch(".codex/AGENTS.override.md").is_symlink());
}

#[tokio::test]
async fn a_client_with_a_broken_file_holds_up_no_other_in_either_direction() {
    let board = with_two_clients().await;
    put(&board, ".gemini/settings.json", "{ broken");
    let ran = board.try_sb(&["setup", "--yes", "--no-service"]).await;
    assert_has!(ran.stderr, "settings.json");
    ran.ok();
    assert_eq!(read(&board, ".gemini/settings.json"), "{ broken");

    let moved = read(&board, ".claude.json");
    put(&board, ".claude.json", "{ broken");
    assert_has!(board.try_sb(&["setup", "--undo", "--yes"]).await.failed(), "Claude Code is not undone");
    assert_eq!(read(&board, ".codex/config.toml"), codex_mock("c", &["c"]));
    put(&board, ".claude.json", moved);
    assert_eq!(call_a(&board).await["tool"], "echo");

    board.sb(&["setup", "--undo", "--yes"]).await;
    assert!(!read(&board, ".claude.json").contains("stdio") && board.background().is_none());
}

#[tokio::test]
async fn adding_one_client_by_hand_saves_the_path_too() {
    let board = with_two_clients().await;
    board.sb(&["import", "--yes"]).await;
    board.sb(&["client", "add", "claude-code", "--yes"]).await;

    let variables = fs::read_to_string(format!("/proc/{}/environ", call_a(&board).await["pid"])).unwrap();

    assert_has!(variables, format!("PATH={}\0", board.scratch("bin").display()));
}

#[tokio::test]
async fn the_guard_and_the_deny_rules_are_added_only_when_wanted_and_undone_with_the_rest() {
    let board = with_two_clients().await;
    put(&board, ".claude/settings.json", r#"{ "permissions": { "deny": ["Bash(rm *)"] } }"#);
    put(&board, ".gemini/settings.json", "{}");
    let before = (client_files(&board), snapshot(&board, &[".gemini"]));
    let guards = async || {
        Vec::from_iter(
            board.sb_json(&["agent", "list"]).await.as_array().unwrap().iter().map(|it| it["guard"] == true),
        )
    };
    let offers = board.try_sb(&["setup", "--yes", "--no-service"]).await.stderr;
    assert_has!(offers, "--guard");
    assert_has!(offers, "--deny-rules");
    assert_eq!(guards().await, [false; 3]);
    assert!(!read(&board, ".claude/settings.json").contains("sb approve"));

    board.sb(&["client", "add", "codex", "--guard", "--deny-rules"]).await;
    assert_eq!(guards().await, [false, true, false]);
    board.sb(&["setup", "--yes", "--no-service", "--guard", "--deny-rules"]).await;
    assert_eq!(guards().await, [true; 3]);
    let denied =
        read(&board, ".claude/settings.json").parse::<Value>().unwrap()["permissions"]["deny"].take();
    for rule in
        ["Bash(rm *)", "Bash(sb approve*)", "Read(~/home/**)", "Edit(~/.local/state/switchboard/clients/**)"]
    {
        assert!(denied.as_array().unwrap().contains(&json!(rule)), "{rule} in {denied}");
    }
    assert_has!(
        read(&board, ".codex/rules/switchboard.rules"),
        r#"["sb","inbox","approve"], decision="forbidden""#
    );
    assert_has!(read(&board, ".gemini/policies/switchboard.toml"), "run_shell_command");
    assert!(!board.try_sb(&["setup", "--yes", "--no-service"]).await.stderr.contains("--"));

    board.sb(&["setup", "--undo", "--yes"]).await;
    assert_eq!((client_files(&board), snapshot(&board, &[".gemini"])), before);
}
