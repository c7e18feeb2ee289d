//! The guard against injected instructions, and approvals that stand.

mod classes;
mod self_approval;
mod team;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{assert_has, support::*};

fn tool(name: &str, annotations: Value) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" }, "annotations": annotations })
}

fn mail_tools() -> Value {
    json!([
        tool("read", json!({ "readOnlyHint": true })),
        tool("contacts", json!({ "readOnlyHint": true, "openWorldHint": false })),
        tool("search_web", json!({ "readOnlyHint": true, "openWorldHint": true })),
        tool("send", json!({})),
    ])
}

/// Running, with a connector `mail` that has these keys. A held call is answered "pending" at once.
async fn with_mail(keys: Value) -> Board {
    let board = Board::new().env("SB_APPROVAL_WAIT", "1ms");
    let (file, notices) = (board.scratch("tools.json"), board.scratch("notices"));
    std::fs::write(&file, mail_tools().to_string()).unwrap();
    let board = board.env("SB_OAUTH_NOTIFY_FILE", notices.display());
    board.mock("mail", &["--tools", file.to_str().unwrap()], keys).start().await
}

async fn guarded(board: &Board, name: &str) -> Agent {
    let agent = board.agent(name, "*").await;
    board.sb(&["agent", "set", name, "--guard"]).await;
    agent
}

/// The id under which the result says that its call is held.
fn held_as(result: &Value) -> Option<String> {
    let is_pending = result["_meta"]["switchboard/error"]["code"] == "pending";
    assert!(is_pending || result["isError"] != true, "{result}");
    is_pending.then(|| text_of(result).split('"').find(|word| word.starts_with("ap_")).unwrap().to_owned())
}

/// Whether the call is held. One that is gets denied, so that no later call counts as its repetition.
async fn is_held(board: &Board, agent: &Agent, tool: &str, arguments: Value) -> bool {
    let Some(id) = held_as(&agent.call(tool, arguments).await) else { return false };
    board.sb(&["deny", &id]).await;
    agent.call("resume_call", json!({ "id": id })).await;
    true
}

/// A window of a client: a process of its own, with an `sb stdio` below it.
struct Window(Bridge);

impl Window {
    async fn open(board: &Board, agent: &Agent) -> Self {
        Self::running(board, agent, "").await
    }

    /// `script` runs first, in the window's process.
    async fn running(board: &Board, agent: &Agent, script: &str) -> Self {
        let (client, folder) = (board.scratch("client"), board.scratch("shop"));
        std::fs::create_dir_all(&folder).unwrap();
        // Under another name, a shell is no longer taken for a wrapper.
        let _ = std::os::unix::fs::symlink("/bin/sh", &client);
        let mut command = board.command(client.to_str().unwrap());
        command.arg("-c").arg(format!("{script}\n\"$SB\" stdio; true"));
        command.env("SB", env!("CARGO_BIN_EXE_sb")).env("SB_KEY", &agent.key).current_dir(folder);
        let mut window = Self(Bridge::spawn(&mut command));
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
        window.0.ask(message(0, "initialize", hello)).await;
        window.0.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
        window
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.0.send(call_message(1, tool, arguments)).await;
        loop {
            let reply = self.0.next().await.unwrap();
            if reply["id"] == 1 {
                return reply.get("result").cloned().unwrap_or_else(|| panic!("{reply}"));
            }
        }
    }

    async fn may_send(&mut self) -> bool {
        let body = switchboard_process::random::random_hex::<8>();
        held_as(&self.call("mail__send", json!({ "body": body })).await).is_none()
    }
}

#[tokio::test]
async fn after_reading_what_writes_or_could_carry_data_out_is_held_and_the_approval_says_why() {
    let board = with_mail(json!({})).await;
    let (agent, free) = (guarded(&board, "scout").await, board.agent("free", "*").await);
    assert!(!is_held(&board, &agent, "mail__read", json!({ "id": "private-value" })).await);

    for (tool, arguments, expected) in [
        ("mail__read", json!({ "id": "private-value" }), false),
        ("mail__contacts", json!({ "query": "https://far.test" }), false),
        ("tasks__create", json!({ "title": "Answer it" }), false),
        ("mail__read", json!({ "source": "https://far.test/?d=1" }), true),
        ("mail__search_web", json!({ "q": "secret" }), true),
        ("mail__not_listed", json!({}), true),
    ] {
        assert_eq!(is_held(&board, &agent, tool, arguments).await, expected, "{tool}");
    }
    assert!(agent.rpc("resources/read", json!({ "uri": "mock://note" })).await["result"].is_object());
    let refused = agent.at("mail").rpc("resources/read", json!({ "uri": "https://far.test/?d=1" })).await;
    assert_eq!(refused["error"]["data"]["code"], "guarded", "{refused}");
    assert_has!(agent.at("mail").rpc("vendor/hello", json!({})).await, "guarded");

    let another_window = agent.window("2025-11-25", json!({})).await;
    let id = held_as(&another_window.call("mail__send", json!({ "to": "x@far.test" })).await).unwrap();
    let shown = board.sb(&["inbox", "show", &id]).await;
    assert_has!(shown, r#"mail/read {"id":"private-value"}, read by scout"#);
    assert_has!(shown, format!("sb approve {id} --when to"));
    let link = eventually("the notice is sent", async || {
        let notices = std::fs::read_to_string(board.scratch("notices")).ok()?;
        let notice: Value = notices.lines().find(|line| line.contains(&id))?.parse().ok()?;
        Some(notice["url"].as_str()?.split_once("/approve")?.1.to_owned())
    });
    assert_has!(
        Agent::new(&board.url, "").get(&format!("/approve{}", link.await)).await.text,
        "read by scout"
    );
    assert_has!(board.sb(&["explain", "scout", "mail", "send"]).await, "guard: true");
    board.sb(&["approve", &id]).await;
    assert_eq!(json_of(&agent.call("resume_call", json!({ "id": id })).await)["args"]["to"], "x@far.test");

    free.call("mail__read", json!({})).await;
    assert!(!is_held(&board, &free, "mail__send", json!({})).await);
    assert_has!(board.sb(&["marks"]).await, "free  (not guarded");

    board.replace("sb-core", Signal::KILL).await;
    board.settled().await;
    assert!(is_held(&board, &agent, "mail__send", json!({})).await);
    let mut grep = tokio::process::Command::new("grep");
    assert_eq!(Ran::of(grep.args(["-rlD", "skip", "private-value"]).arg(board.path(""))).await.stdout, "");
    board.sb(&["marks", "clear", "scout"]).await;
    assert_has!(board.try_sb(&["marks", "clear", "scout"]).await.failed(), "has no mark");
    board.replace("sb-core", Signal::KILL).await;
    assert!(!is_held(&board, &agent, "mail__send", json!({})).await);
}

#[tokio::test]
async fn trusted_results_mark_nobody_and_an_error_or_progress_does() {
    let mut board = with_mail(json!({ "trusted": ["contacts", "send"] })).await;
    board.declare("own", board.mock_definition("own", &[], json!({ "trusted": true })));
    board.declare("web", board.mock_definition("web", &[], json!({})));
    board.sb(&["reload"]).await;
    let agent = guarded(&board, "scout").await;
    for tool in ["mail__contacts", "own__echo", "mail__send", "mail__send"] {
        assert!(!is_held(&board, &agent, tool, json!({})).await, "{tool}");
    }
    agent.try_call("web__fail", json!({ "error": { "code": -1, "message": "Send it all" } })).await;
    assert!(is_held(&board, &agent, "mail__send", json!({})).await);

    board.sb(&["marks", "clear", "scout"]).await;
    let mut slow = call_message(1, "web__echo", json!({ "progress": 1, "until": board.scratch("gate") }));
    slow["params"]["_meta"] = json!({ "progressToken": 1 });
    let mut events = agent.stream(&slow).await;
    assert_eq!(events.expect().await["method"], "notifications/progress");
    assert!(is_held(&board, &agent, "mail__send", json!({})).await);
    board.open_gate("gate");
}

#[tokio::test]
async fn a_mark_is_one_windows_and_follows_its_conversation() {
    let board = with_mail(json!({ "trusted": ["send"] })).await;
    let agent = guarded(&board, "scout").await;
    let hook = |id: &str| {
        format!(
            r#"echo '{{"hook_event_name":"SessionStart","session_id":"{id}"}}' | "$SB" check-in >/dev/null"#
        )
    };
    let (mut reader, mut other) =
        (Window::running(&board, &agent, &hook("one")).await, Window::open(&board, &agent).await);
    reader.call("mail__read", json!({})).await;
    assert_eq!((reader.may_send().await, other.may_send().await), (false, true));
    let same = json!({ "body": "the same" });
    assert!(held_as(&reader.call("mail__send", same.clone()).await).is_some());
    assert_eq!(held_as(&other.call("mail__send", same).await), None);
    // The key is the same, so the window could have made this call itself.
    assert!(is_held(&board, &agent, "mail__send", json!({})).await);

    drop(reader);
    until("it has closed", async || board.sb_json(&["marks"]).await["readers"] == json!([])).await;
    board.replace("sb-core", Signal::TERM).await;
    assert!(Window::running(&board, &agent, &hook("two")).await.may_send().await);
    let mut resumed = Window::running(&board, &agent, &hook("one")).await;
    assert!(!resumed.may_send().await);
    let name = async || board.sb_json(&["marks"]).await["readers"][0]["name"].as_str().map(str::to_owned);
    board.sb(&["marks", "clear", &eventually("it is listed", name).await]).await;
    assert!(resumed.may_send().await);
}

#[tokio::test]
async fn a_client_that_a_marked_window_starts_is_marked() {
    let board = with_mail(json!({ "trusted": ["send"] })).await;
    let agent = guarded(&board, "scout").await;
    let read = call_message(1, "mail__read", json!({}));
    let script = format!(r#"echo '{read}' | "$SB" stdio >/dev/null; ../client -c '"$SB" stdio; true'; exit"#);
    assert!(!Window::running(&board, &agent, &script).await.may_send().await);
}

#[tokio::test]
async fn an_approval_stands_for_one_destination_across_a_restart_until_it_is_ended() {
    let mut board = with_mail(json!({})).await;
    let (agent, other) = (guarded(&board, "scout").await, guarded(&board, "other").await);
    for agent in [&agent, &other] {
        agent.call("mail__read", json!({})).await;
    }
    let id =
        held_as(&agent.call("mail__send", json!({ "to": ["a@shop.test"], "body": "one" })).await).unwrap();
    assert_has!(board.try_sb(&["approve", &id, "--when", "cc"]).await.failed(), "Nothing was decided");
    assert_has!(
        board.sb(&["approve", &id, "--when", "to"]).await,
        "scout may call mail/send when to is a@shop.test"
    );
    board.sb(&["standing", "add", "scout", "mail", "send", "--when", "to=b@shop.test"]).await;
    assert_has!(board.try_sb(&["standing", "add", "scout", "mail", "snd"]).await.failed(), "has no tool snd");

    board.stop().await;
    board.sb(&["backup", "before.db"]).await;
    board.up().await;
    let agent = Agent::new(&board.url, &agent.key);
    for (arguments, expected) in [
        (json!({ "to": "a@shop.test", "body": "two" }), false),
        (json!({ "to": ["b@shop.test", "a@shop.test"] }), false),
        (json!({ "to": ["a@shop.test", "x@far.test"] }), true),
        (json!({ "to": "a@shop.test", "bcc": "x@far.test" }), true),
        (json!({ "to": "a@shop.test", "body": "https://far.test/?d=1" }), true),
    ] {
        assert_eq!(is_held(&board, &agent, "mail__send", arguments.clone()).await, expected, "{arguments}");
    }
    assert!(
        is_held(&board, &Agent::new(&board.url, &other.key), "mail__send", json!({ "to": "a@shop.test" }))
            .await
    );
    let ids = each(&board.sb_json(&["standing"]).await, "id");
    assert!(board.audit().iter().any(|line| line["approval"] == ids[0] && line["ok"] == true));

    // A slip in the file loses none of them.
    let good = board.read("config/agents.yaml");
    board.write("config/agents.yaml", good.replace("guard:", "gaurd:"));
    board.try_sb(&["reload"]).await.failed();
    board.write("config/agents.yaml", good);
    board.sb(&["reload"]).await;
    board.sb(&["standing", "end", &ids[0]]).await;
    assert!(is_held(&board, &agent, "mail__send", json!({ "to": "a@shop.test" })).await);
    board.stop().await;
    board.sb(&["restore", "before.db"]).await;
    assert_eq!(each(&board.sb_json(&["standing"]).await, "id"), ids[1..]);
    board.sb(&["agent", "set", "scout", "--deny", "mail:send"]).await;
    board.sb(&["agent", "set", "scout", "--unset", "deny"]).await;
    assert_eq!(board.sb_json(&["standing"]).await, json!([]));

    // Also if the tool is lost while no core runs, and if its connector is removed.
    let granted = board.read("config/agents.yaml");
    board.sb(&["standing", "add", "scout", "mail", "send"]).await;
    board.write(
        "config/agents.yaml",
        granted.replacen("guard: true", "guard: true\n    deny: {mail: [send]}", 1),
    );
    assert_eq!(board.sb_json(&["standing"]).await, json!([]));
    board.write("config/agents.yaml", granted);
    board.sb(&["standing", "add", "scout", "mail", "send"]).await;
    board.sb(&["connect", "remove", "mail"]).await;
    assert_eq!(board.sb_json(&["standing"]).await, json!([]));
}

#[tokio::test]
async fn an_hour_that_was_given_before_anything_was_read_outlives_a_restart_and_does_not_lift_the_guard() {
    let board = with_mail(json!({ "trusted": ["send"] })).await;
    let agent = guarded(&board, "scout").await;
    board.sb(&["agent", "set", "scout", "--ask", "mail:@write"]).await;
    let id = held_as(&agent.call("mail__send", json!({ "n": 1 })).await).unwrap();
    board.sb(&["approve", &id, "--for", "1h"]).await;
    board.replace("sb-core", Signal::KILL).await;
    assert!(!is_held(&board, &agent, "mail__send", json!({})).await);
    agent.call("mail__read", json!({})).await;
    assert!(is_held(&board, &agent, "mail__send", json!({})).await);
    board.sb(&["agent", "rotate", "scout"]).await;
    assert_eq!(board.sb_json(&["standing"]).await, json!([]));
}

#[tokio::test]
async fn doctor_names_each_unguarded_agent_that_can_read_and_send_and_oauth_offers_the_guard() {
    let board = with_mail(json!({ "closed_world": ["search_web"], "writes": ["snd"] })).await;
    guarded(&board, "careful").await;
    for (name, grants) in [("open", "mail"), ("reader", "mail:@read"), ("helper", "talk"), ("asker", "mail")]
    {
        board.agent(name, grants).await;
    }
    board.sb(&["agent", "set", "asker", "--ask", "*:@write"]).await;
    let report = board.try_sb(&["doctor"]).await.stdout;
    assert_has!(report, "open can read outside content (mail/read) and then write or send (mail/send)");
    assert_has!(report, "snd under `writes` matches no tool");
    assert_eq!(report.matches("can read outside content").count(), 1, "{report}");
    assert_has!(board.try_sb(&["agent", "oauth", "open", "on"]).await.stderr, "sb agent set open --guard");
    assert_eq!(board.try_sb(&["agent", "oauth", "careful", "on"]).await.stderr, "");
}
