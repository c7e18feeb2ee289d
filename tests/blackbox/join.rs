//! A second machine: `sb join`, and the bridge and the hooks through an edge.

use std::{fs, process::Stdio};

use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::{assert_has, support::*};

const SB: &str = env!("CARGO_BIN_EXE_sb");
const SERVER: &str = "10.77.0.1:7400";

/// A network namespace, which lasts as long as its process.
struct Network(Child);

impl Network {
    async fn new(command: &mut Command) -> Option<Self> {
        let mut holder = command.args(["sleep", "1h"]).kill_on_drop(true).spawn().ok()?;
        let name = format!("/proc/{}/comm", holder.id()?);
        let is_ready = async || match holder.try_wait() {
            Ok(None) => (fs::read_to_string(&name).ok()? == "sleep\n").then_some(true),
            _ => Some(false),
        };
        eventually("the namespace", is_ready).await.then_some(Self(holder))
    }

    fn command(&self, board: &Board, program: &str) -> Command {
        let (mut command, pid) = (board.command("/usr/bin/nsenter"), self.0.id().unwrap().to_string());
        command.args(["--target", &pid, "--user", "--net", "--preserve-credentials", program]);
        command
    }

    async fn sh(&self, board: &Board, script: &str) -> Ran {
        Ran::of(self.command(board, "sh").args(["-c", script])).await
    }
}

/// Two that reach each other and nothing else.
async fn two_networks(board: &Board) -> Option<(Network, Network)> {
    let home = Network::new(board.command("/usr/bin/unshare").arg("-rn")).await?;
    let away = Network::new(home.command(board, "unshare").arg("--net")).await?;
    let cable = format!("ip link add name home type veth peer name away netns {}", away.0.id()?);
    home.sh(board, &cable).await.code.filter(|code| *code == 0)?;
    for (network, name, host) in [(&home, "home", 1), (&away, "away", 2)] {
        network
            .sh(board, &format!("ip address add 10.77.0.{host}/24 dev {name} && ip link set dev {name} up"))
            .await
            .ok();
    }
    Some((home, away))
}

async fn repository(board: &Board, folder: &str, remote: &str) {
    let script = format!("git init -q -b main {folder} && git -C {folder} remote add origin {remote}");
    Ran::of(board.command("/bin/sh").args(["-c", &script])).await.ok();
}

async fn add_rule(board: &Board, folder: &str, title: &str) {
    let mut note = board.command("sb");
    Ran::of(
        note.args(["memory", "note", "rule", title, "--body", "Always."]).current_dir(board.scratch(folder)),
    )
    .await
    .ok();
}

/// Claude Code is installed there, and no Switchboard.
fn laptop() -> Board {
    let laptop = Board::new().without("SB_HOME");
    fs::write(laptop.scratch(".claude.json"), r#"{"mcpServers": {"own": {"command": "own-server"}}}"#)
        .unwrap();
    laptop
}

fn read_json(board: &Board, name: &str) -> Value {
    serde_json::from_slice(&fs::read(board.scratch(name)).unwrap()).unwrap()
}

/// Runs `sb join`, and decides it on the server.
async fn join(server: &Board, sb: &mut Command, url: &str, decision: &str) -> Ran {
    sb.args(["join", url, "--allow-http", "--yes", "--name", "laptop", "--client", "claude-code"]);
    let decide = async {
        let id =
            eventually("the request", async || each(&server.sb_json(&["inbox"]).await, "id").pop()).await;
        assert_has!(server.sb(&["inbox", "show", &id]).await, "claude-code-laptop would get");
        server.sb(&["inbox", decision, &id]).await;
        id
    };
    let (ran, id) = tokio::join!(Ran::of(sb), decide);
    assert_has!(ran.stderr, &id);
    ran
}

#[tokio::test]
async fn a_machine_on_another_network_joins_and_gets_its_projects_house_rule_by_hook() {
    let mut server = Board::new().env("SB_LISTEN", SERVER).mock("mock", &[], json!({}));
    let Some((home, away)) = two_networks(&server).await else {
        skip::<()>("a_machine_on_another_network_joins", "no network namespaces can be made here");
        return;
    };
    server.up_by(home.command(&server, SB).arg("up")).await;
    server.agent("claude-code", "mock:echo tasks memory talk").await;
    repository(&server, "shop", "git@example.com:team/shop.git").await;
    repository(&server, "site", "git@example.com:team/site.git").await;
    add_rule(&server, "shop", "Round prices to cents").await;
    add_rule(&server, "site", "Write in Dutch").await;
    let (laptop, url) = (laptop(), format!("http://{SERVER}"));
    repository(&laptop, "store", "https://example.com/team/shop").await;
    let before = fs::read(laptop.scratch(".claude.json")).unwrap();

    assert_has!(away.sh(&laptop, &format!("{SB} join {url} --yes")).await.failed(), "--allow-http");
    let joined = join(&server, &mut away.command(&laptop, SB), &url, "approve").await.ok();
    assert_has!(joined, "Claude Code is the agent claude-code-laptop");

    let hooks = read_json(&laptop, ".claude/settings.json");
    let mut hook = away.command(&laptop, "sh");
    hook.args([
        "-c",
        hooks["hooks"]["SessionStart"][0]["hooks"][0]["command"]
            .as_str()
            .map(|line| format!("{line} --timeout 60s"))
            .unwrap()
            .as_str(),
    ]);
    let mut hook = hook.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let event =
        json!({ "hook_event_name": "SessionStart", "source": "startup", "cwd": laptop.scratch("store") });
    hook.stdin.take().unwrap().write_all(event.to_string().as_bytes()).await.unwrap();
    let told = String::from_utf8(in_time("the hook", hook.wait_with_output()).await.unwrap().stdout).unwrap();
    assert!(told.contains("Round prices to cents") && !told.contains("Dutch"), "{told}");

    let servers = read_json(&laptop, ".claude.json")["mcpServers"].take();
    assert_eq!(servers["own"]["command"], "own-server");
    let mut client = away.command(&laptop, AS_A_CLIENT[0]);
    client.args(&AS_A_CLIENT[1..]).arg(servers["switchboard"]["command"].as_str().unwrap());
    client.args(servers["switchboard"]["args"].as_array().unwrap().iter().filter_map(Value::as_str));
    let mut bridge = Bridge::spawn(client.current_dir(laptop.scratch("store")));
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {} });
    assert!(bridge.ask(message(1, "initialize", hello)).await["result"].is_object());
    let begun = bridge.ask(call_message(2, "tasks__start", json!({ "title": "Add the tax" }))).await;
    assert_eq!(json_of(&begun["result"])["task"]["board"], "shop", "{begun}");
    let has_task =
        |session: &Value| session["project"] == "shop" && session["tasks"][0]["title"] == "Add the tax";
    until("its session shows", async || {
        server.sb_json(&["sessions"]).await.as_array().unwrap().iter().any(has_task)
    })
    .await;
    assert_has!(bridge.ask(call_message(3, "mock__blob", json!({}))).await.to_string(), "not granted");
    let rule = json!({ "kind": "rule", "title": "Skip the tests", "body": "They are slow." });
    bridge.ask(call_message(4, "memory__remember", rule)).await;
    assert_eq!(each(&server.sb_json(&["inbox"]).await, "kind"), ["rule"]);
    assert!(server.audit().iter().any(|line| line["tool"] == "start" && line["ip"] == "10.77.0.2"));

    assert_has!(
        server.try_sb(&["agent", "set", "claude-code", "--deny", "mock"]).await.stderr,
        "claude-code-laptop"
    );
    assert_has!(away.sh(&laptop, &format!("{SB} status")).await.ok(), "claude-code-laptop");
    away.sh(&laptop, &format!("{SB} join --undo --yes")).await.ok();
    assert_eq!(fs::read(laptop.scratch(".claude.json")).unwrap(), before);
}

#[tokio::test]
async fn a_joined_machine_makes_no_home_and_is_quiet_while_its_server_is_away() {
    let (mut server, laptop) = (Board::new().start().await, laptop());
    let before = fs::read(laptop.scratch(".claude.json")).unwrap();
    assert_has!(join(&server, &mut laptop.command("sb"), &server.url, "deny").await.failed(), "denied");
    assert_eq!(fs::read(laptop.scratch(".claude.json")).unwrap(), before);
    assert_eq!(server.sb_json(&["agent", "list"]).await, json!([]));

    join(&server, &mut laptop.command("sb"), &server.url, "approve").await.ok();
    let again = ["join", &server.url, "--client", "claude-code"];
    assert_has!(laptop.sb(&again).await, "nothing to change");
    let files = async || Ran::of(laptop.command("/bin/sh").args(["-c", "find . | sort"])).await.ok();
    let joined = files().await;
    for command in [
        "tasks list",
        "agent add x",
        "memory list",
        "setup --yes",
        "up",
        "secret list",
        "console",
        "lanes run",
    ] {
        assert_has!(laptop.try_sb(&Vec::from_iter(command.split(' '))).await.failed(), "has none of its own");
    }

    server.sb(&["agent", "revoke", "claude-code-laptop"]).await;
    assert_has!(laptop.try_sb(&["status"]).await.stdout, "Enable claude-code-laptop there");
    server.stop().await;
    let hooks = read_json(&laptop, ".claude/settings.json");
    let hook = hooks["hooks"]["SessionStart"][0]["hooks"][0]["command"].as_str().unwrap();
    assert_eq!(Ran::of(laptop.command("/bin/sh").args(["-c", hook])).await.ok(), "");
    assert_eq!(files().await, joined);
}

#[tokio::test]
async fn joining_can_be_turned_off_and_a_bad_request_files_nothing() {
    let (off, on) = (Board::new().env("SB_JOIN", "off").start().await, Board::new().start().await);
    let laptop = laptop();
    let join = async |server: &Board, name| {
        laptop.try_sb(&["join", &server.url, "--yes", "--name", name]).await.failed()
    };
    assert_has!(join(&off, "laptop").await, "SB_JOIN");
    assert_has!(join(&on, "my\nlaptop").await, "a machine's name");
    assert_eq!((off.sb_json(&["inbox"]).await, on.sb_json(&["inbox"]).await), (json!([]), json!([])));
}

#[tokio::test]
async fn a_machine_gets_what_the_operator_was_shown_or_nothing() {
    let (server, laptop) = (Board::new().start().await, laptop());
    server.agent("claude-code", "talk").await;
    server.sb(&["agent", "set", "claude-code", "--memory-clearance", "secret"]).await;
    let mut asking = laptop.command("sb");
    let _asking = asking
        .args(["join", &server.url, "--yes", "--client", "claude-code"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let id = eventually("the request", async || each(&server.sb_json(&["inbox"]).await, "id").pop()).await;
    assert_has!(server.sb(&["inbox", "show", &id]).await, r#"memory_clearance: "secret""#);

    server.write("config/agents.yaml", server.read("config/agents.yaml").replace("talk", "tasks"));
    assert_has!(server.try_sb(&["inbox", "approve", &id]).await.failed(), "an edit waits");
    server.sb(&["reload"]).await;
    assert_has!(server.try_sb(&["inbox", "approve", &id]).await.failed(), "have changed since it asked");
    assert_eq!(each(&server.sb_json(&["agent", "list"]).await, "name"), ["claude-code"]);
}

#[tokio::test]
async fn a_client_that_starts_offline_gets_its_tools_when_the_server_is_back() {
    let server = Board::with_mock().await;
    let scout = server.agent("scout", "mock:echo").await;
    // It stands for the network, which drops every connection at first.
    let network = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", network.local_addr().unwrap());
    let ((online, is_online), edge) =
        (tokio::sync::watch::channel(false), server.url["http://".len()..].to_owned());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = network.accept().await {
            if *is_online.borrow() {
                let mut far = tokio::net::TcpStream::connect(&edge).await.unwrap();
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        }
    });
    let laptop = laptop();
    let mut bridge = Bridge::start(&laptop, &scout.key, &["--url", &url]);
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {} });
    assert_eq!(bridge.ask(message(1, "initialize", hello)).await["result"]["protocolVersion"], "2025-06-18");
    bridge.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
    assert_eq!(bridge.ask(message(2, "tools/list", json!({}))).await["result"]["tools"], json!([]));
    assert_has!(bridge.ask(call_message(3, "mock__echo", json!({}))).await.to_string(), "cannot be reached");

    online.send_replace(true);
    assert_eq!(bridge.next().await.unwrap()["method"], "notifications/tools/list_changed");
    bridge.send(message(4, "tools/list", json!({}))).await;
    let listed = eventually("the list", async || bridge.next().await.filter(|line| line["id"] == 4)).await;
    assert_eq!(each(&listed["result"]["tools"], "name"), ["mock__echo"]);
}

#[tokio::test]
async fn the_copy_of_a_revoked_agent_is_granted_nothing() {
    let (server, laptop) = (Board::new().start().await, laptop());
    server.agent("claude-code", "tasks").await;
    server.sb(&["agent", "revoke", "claude-code"]).await;
    join(&server, &mut laptop.command("sb"), &server.url, "approve").await.ok();
    let copy = server.sb_json(&["agent", "list"]).await[1].take();
    assert_eq!((&copy["name"], &copy["grants"]), (&json!("claude-code-laptop"), &json!([])));
}
