//! Starting in the background, by hand or for a client, and `sb down`.

use std::{fs, net::TcpListener, process::Stdio};

use command_fds::{CommandFdExt, FdMapping};
use futures::future::join_all;
use rustix::process::{Pid, Signal, getsid, kill_process_group};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::{assert_has, support::*};

/// A home with a mock and an agent, and nothing running. Returns the agent's key too.
async fn stopped() -> (Board, String) {
    let board = Board::new().mock("mock", &[], json!({ "env": { "REGION": "${REGION:-none}" } }));
    let key = board.agent("a", "*").await.key;
    (board, key)
}

fn client(board: &Board, key: &str) -> Bridge {
    let mut command = board.command(AS_A_CLIENT[0]);
    Bridge::spawn(
        command.args(&AS_A_CLIENT[1..]).args([env!("CARGO_BIN_EXE_sb"), "stdio"]).env("SB_KEY", key),
    )
}

async fn echo(bridge: &mut Bridge) -> Value {
    bridge.send(call_message(7, "mock__echo", json!({}))).await;
    loop {
        let message = bridge.next().await.unwrap();
        if message["id"] == 7 {
            return message;
        }
    }
}

async fn server_pid(bridge: &mut Bridge) -> u32 {
    json_of(&echo(bridge).await["result"])["pid"].as_u64().unwrap() as u32
}

fn environment_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/environ")).unwrap().replace('\0', "\n")
}

#[tokio::test]
async fn ten_bridges_at_once_start_one_switchboard() {
    let (board, key) = stopped().await;
    let mut bridges: Vec<_> = (0..10).map(|_| Bridge::start(&board, &key, &[])).collect();

    let servers = join_all(bridges.iter_mut().map(server_pid)).await;

    assert!(servers.iter().all(|pid| *pid == servers[0]), "{servers:?}");
    assert_eq!(board.seen_by("mock", "started").len(), 1);
    assert_eq!(board.read("logs/up.log"), "");
}

#[tokio::test]
async fn it_outlives_its_client_and_has_nothing_of_the_clients() {
    let (board, key) = stopped().await;
    board.write("launch.env", "PATH=\"/saved bin:/usr/bin\"\nSB_LISTEN=127.0.0.1:0\nREGION='eu $1'\n");
    let (mut leaked, for_client) = tokio::net::UnixStream::pair().unwrap();
    let mut command = board.command("sb");
    command.arg("stdio").env("SB_KEY", &key).env("CLIENT_SECRET", "hush").env("DISPLAY", ":7");
    command
        .fd_mappings(vec![FdMapping { parent_fd: for_client.into_std().unwrap().into(), child_fd: 9 }])
        .unwrap();
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut client = command.spawn().unwrap();
    let _input = client.stdin.take();
    drop(command);
    board.until_seen("mock", "started", 1).await;
    let (supervisor, bridge) = (board.background().unwrap(), client.id().unwrap());
    until("it is no descendant of the client", async || !descendants(bridge).contains(&supervisor)).await;

    kill_process_group(Pid::from_raw(bridge.cast_signed()).unwrap(), Signal::KILL).unwrap();

    in_time("the client's pipes to close", client.wait_with_output()).await.unwrap();
    assert_eq!(in_time("a leaked descriptor to close", leaked.read(&mut [0])).await.unwrap(), 0);
    let pid = Pid::from_raw(supervisor.cast_signed());
    assert_eq!(getsid(pid).ok(), pid);
    assert_eq!(fs::read_link(format!("/proc/{supervisor}/cwd")).unwrap().to_str(), Some("/"));
    let variables = environment_of(supervisor);
    assert!(!variables.contains("hush") && !variables.contains(&key), "{variables}");
    assert_has!(variables, "DISPLAY=:7\n");
    let server = environment_of(server_pid(&mut Bridge::start(&board, &key, &[])).await);
    assert_has!(server, "PATH=/saved bin:/usr/bin\n");
    assert_has!(server, "REGION=eu $1\n");
    assert_eq!(board.background(), Some(supervisor));
}

#[tokio::test]
async fn an_open_client_works_again_after_everything_was_killed() {
    let (board, key) = stopped().await;
    let mut bridge = Bridge::start(&board, &key, &[]);
    let before = server_pid(&mut bridge).await;
    let supervisor = board.background().unwrap();
    let everything = [vec![supervisor], descendants(supervisor)].concat();

    everything.iter().for_each(|pid| kill(*pid, Signal::KILL));
    until("all have gone", async || !everything.iter().any(|pid| is_alive(*pid))).await;
    // A call that crosses the news of the kill is lost, like any that was running.
    bridge.ask(message(1, "tools/list", json!({}))).await;

    assert_ne!(server_pid(&mut bridge).await, before);
}

#[tokio::test]
async fn a_call_that_meets_a_core_on_its_way_out_starts_the_next() {
    let (board, key) = stopped().await;
    let mut bridge = Bridge::start(&board, &key, &[]);
    for _ in 0..10 {
        server_pid(&mut bridge).await;
        let old = board.background().unwrap();
        // Its core notices, and stops as it would on SIGTERM.
        kill(old, Signal::KILL);
        until("a call has started another", async || {
            server_pid(&mut bridge).await;
            board.background().is_some_and(|pid| pid != old)
        })
        .await;
    }
}

#[tokio::test]
async fn after_down_it_stays_down_until_a_client_asks_for_something() {
    let (board, key) = stopped().await;
    let mut bridge = client(&board, &key);
    bridge.ask(message(0, "initialize", json!({}))).await;
    bridge.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
    server_pid(&mut bridge).await;
    let everything = descendants(board.background().unwrap());

    assert_eq!(board.sb_json(&["down"]).await["stopped"], true);

    assert!(!everything.iter().any(|pid| is_alive(*pid)));
    let mut opted_out = Bridge::start(&board, &key, &["--no-start"]);
    let (pinged, refused) = tokio::join!(bridge.ask(message(1, "ping", json!({}))), echo(&mut opted_out));
    assert_eq!(pinged["id"], 1);
    assert_has!(refused["error"], "did not run");
    assert_has!(board.sb(&["down"]).await, "not running");
    server_pid(&mut bridge).await;
}

#[tokio::test]
async fn down_stops_a_foreground_up_and_a_lone_core_and_makes_no_home() {
    let board = Board::new();
    assert_eq!(board.sb_json(&["down"]).await["stopped"], false);
    assert!(!board.path("").exists());

    let board = board.start().await;
    board.sb(&["down"]).await;
    assert!(!is_alive(board.pid()) && board.status().await.is_none());

    let mut core = board.command("sb-core").stdout(Stdio::null()).spawn().unwrap();
    until("the core answers", async || board.status().await.is_some()).await;
    board.sb(&["down"]).await;
    assert!(in_time("the core to end", core.wait()).await.unwrap().success());
}

#[tokio::test]
async fn sb_up_and_a_services_core_take_over_from_the_background() {
    let (mut board, key) = stopped().await;
    let mut bridge = client(&board, &key);
    server_pid(&mut bridge).await;

    let mut core = board.command("sb-core").stdout(Stdio::null()).spawn().unwrap();
    until("it serves", async || board.status().await.is_some_and(|status| status["pid"] == json!(core.id())))
        .await;
    assert_eq!(board.background(), None);
    board.sb(&["down"]).await;
    core.wait().await.unwrap();

    assert_eq!(board.sb_json(&["up", "--detach"]).await["started"], true);
    assert_eq!(board.sb_json(&["up", "--detach"]).await["started"], false);
    board.up().await;
    let core = board.part("sb-core").await;
    until("it serves", async || board.status().await.is_some_and(|status| status["pid"] == core)).await;
    let server = server_pid(&mut bridge).await;
    assert!(descendants(core).contains(&server) && board.background().is_none());
}

#[tokio::test]
async fn a_busy_port_costs_only_http_and_only_while_it_is_busy() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (board, key) = stopped().await;
    let board = board.env("SB_LISTEN", taken.local_addr().unwrap());

    server_pid(&mut Bridge::start(&board, &key, &[])).await;

    assert_has!(board.sb(&["status"]).await, "there is no HTTP");
    assert_has!(board.read("logs/up.log"), "SB_LISTEN");
    drop(taken);
    until("the edge has the port", async || board.status().await.unwrap()["urls"][0].is_string()).await;
}

#[tokio::test]
async fn a_start_that_fails_tells_the_client_why_and_is_tried_again() {
    let (board, key) = stopped().await;
    let good = board.read("config/connections.yaml");
    board.write("config/connections.yaml", "connections:\n  a:\n    command: x\n    args: x\n");
    let mut bridge = Bridge::start(&board, &key, &[]);

    assert_has!(echo(&mut bridge).await["error"], "connections.yaml:4: connections.a.args");
    assert_has!(board.try_sb(&["up", "--detach"]).await.failed(), "connections.yaml:4");

    board.write("config/connections.yaml", good);
    server_pid(&mut bridge).await;
}

#[tokio::test]
async fn a_bridge_starts_no_home_that_has_no_agents_and_none_but_its_own() {
    let board = Board::new();
    let ran = Ran::of(board.command("sb").arg("stdio").env("SB_KEY", "sb_any")).await;
    assert_has!(ran.stderr, "not running");
    assert!(!board.path("").exists());

    let (board, key) = stopped().await;
    board.write("launch.env", "SB_LISTEN=127.0.0.1:0\n");
    let elsewhere = board.scratch("system");
    Ran::of(board.command("sb").arg("stdio").env("SB_KEY", key).env("SB_RUN_DIR", &elsewhere)).await.ok();
    assert!(!elsewhere.exists() && board.background().is_none());
}

#[tokio::test]
async fn only_the_hook_at_a_sessions_start_starts_it_and_only_after_setup() {
    let (board, key) = stopped().await;
    let hook = async |event: &str| {
        fs::write(board.scratch("hook"), json!({ "hook_event_name": event }).to_string()).unwrap();
        let mut command = board.command("sb");
        command.args(["check-in", "--timeout", "80s"]).env("SB_KEY", &key);
        Ran::of(command.stdin(fs::File::open(board.scratch("hook")).unwrap())).await.ok()
    };
    assert_eq!(hook("SessionStart").await, "");
    board.write("launch.env", "SB_LISTEN=127.0.0.1:0\n");
    assert_eq!(hook("PostToolUse").await, "");
    assert_eq!(board.background(), None);

    assert_has!(hook("SessionStart").await, "Switchboard check-in for a");
}
