//! `sb client`: a client's files before, after, and after undoing.

mod convert;
mod folder_variables;
mod layouts;
mod projects;
mod surroundings;
mod variables;

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    assert_has,
    import::{codex_mock, mock, put, sb_in_project, trust},
    support::*,
};

fn read(board: &Board, name: &str) -> String {
    fs::read_to_string(board.scratch(name)).unwrap()
}

fn key_file(client: &str) -> String {
    format!(".local/state/switchboard/clients/{client}/key")
}

pub fn agent_of(board: &Board, client: &str) -> Agent {
    Agent::new(&board.url, read(board, &key_file(client)).trim())
}

fn read_json(board: &Board, name: &str) -> Value {
    serde_json::from_str(&read(board, name)).unwrap()
}

/// One entry of Codex's own file.
fn codex_entry(board: &Board, file: &str, name: &str) -> Value {
    toml_edit::de::from_str::<Value>(&read(board, file)).unwrap()["mcp_servers"][name].clone()
}

/// Asks through an entry as a client in that folder would: by its command, with only the variables that it names.
async fn ask_through(board: &Board, folder: &str, entry: &Value, method: &str, params: Value) -> Value {
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    let mut command = Command::new(entry["command"].as_str().unwrap());
    command.args(entry["args"].as_array().unwrap().iter().filter_map(Value::as_str)).env_clear();
    command
        .envs(entry["env"].as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap())));
    command.current_dir(board.scratch(folder));
    command.stdin(fs::File::open(put(board, "call", format!("{call}\n"))).unwrap());
    serde_json::from_str(&Ran::of(&mut command).await.ok()).unwrap()
}

/// The arguments, variables and folder of the mock behind an entry.
async fn seen_through(board: &Board, folder: &str, entry: &Value) -> Value {
    let answer = ask_through(board, folder, entry, "tools/call", json!({ "name": "environment" })).await;
    assert!(answer["result"].is_object(), "{answer}");
    json_of(&answer["result"])
}

async fn tools_through(board: &Board, folder: &str, entry: &Value) -> Vec<String> {
    each(&ask_through(board, folder, entry, "tools/list", json!({})).await["result"]["tools"], "name")
}

/// Imports, and adds the client. Gives what the second command printed.
async fn move_in(board: &Board, client: &str) -> String {
    board.sb(&["import", "--yes"]).await;
    board.sb(&["client", "add", client, "--yes"]).await
}

pub async fn git(board: &Board, folder: &str, args: &[&str]) -> String {
    let mut git = Command::new("git");
    git.env_clear().env("PATH", std::env::var("PATH").unwrap()).current_dir(board.scratch(folder));
    Ran::of(git.args(["-c", "user.name=t", "-c", "user.email=t@example.com"]).args(args)).await.ok()
}

/// Makes the folder a repository, and commits what is in it.
async fn commit(board: &Board, folder: &str) {
    fs::create_dir_all(board.scratch(folder)).unwrap();
    for args in [&["init"][..], &["add", "-A"], &["commit", "--allow-empty", "-m", "work"]] {
        git(board, folder, args).await;
    }
}

fn real(board: &Board, folder: &str) -> String {
    board.scratch(folder).canonicalize().unwrap().display().to_string()
}

#[tokio::test]
async fn a_client_reaches_its_own_servers_by_their_names_and_its_key_is_in_no_file_of_its_own() {
    let board = Board::new();
    let servers = json!({ "My Server": mock(&["a"]), "here": mock(&["."]) });
    put(&board, ".claude.json", json!({ "theme": "dark", "mcpServers": servers }));
    put(&board, "project/.mcp.json", json!({ "mcpServers": { "b": mock(&["b"]) } }));
    put(&board, ".codex/config.toml", codex_mock("c", &["c"]));
    trust(&board, &["project"]);
    let board = board.start().await;
    sb_in_project(&board, &["import", "--yes"]).await.ok();

    let printed = sb_in_project(&board, &["client", "add", "claude-code", "--yes"]).await.ok();

    let own = read_json(&board, ".claude.json")["mcpServers"].clone();
    assert_eq!(own.as_object().unwrap().keys().collect::<Vec<_>>(), ["My Server", "here", "switchboard"]);
    assert_eq!(seen_through(&board, "project", &own["My Server"]).await["args"][1], "a");
    assert_eq!(seen_through(&board, "project", &own["here"]).await["cwd"], real(&board, "project"));
    let in_project = read_json(&board, "project/.mcp.json")["mcpServers"]["b"].clone();
    assert_eq!(seen_through(&board, "project", &in_project).await["args"][1], "b");
    let combined = tools_through(&board, "project", &own["switchboard"]).await;
    assert!(
        combined.contains(&"talk__send".into()) && !combined.iter().any(|it| it.contains("echo")),
        "{combined:?}"
    );
    let other =
        ask_through(&board, "project", &own["switchboard"], "tools/call", json!({ "name": "c__echo" })).await;
    assert!(!other.to_string().contains("pid"), "{other}");
    let agents = board.read("config/agents.yaml");
    ["lanes: [\"claude\"]", "aliases: [\"claude\"]", "talk: '*'", "tasks: '*'"]
        .iter()
        .for_each(|line| assert_has!(agents, line));

    let key = read(&board, &key_file("claude-code"));
    for text in [".claude.json", ".claude/settings.json", "project/.mcp.json"].map(|file| read(&board, file))
    {
        assert!(!text.contains(key.trim()) && !printed.contains(key.trim()));
    }
    assert_eq!(
        fs::metadata(board.scratch(&key_file("claude-code"))).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

const JSON: &str = "\u{feff}// top\r\n{\r\n\t\"before\": 1, // one\r\n\t\"SERVERS\": {\r\n\t\t// above\r\n\t\t\"tool\": { \"command\": \"run\" }\r\n\t},\r\n\t/* end */\r\n\t\"after\": 2\r\n}\r\n";
const TOML: &str =
    "# top\nbefore = 1 # one\n\n# above\n[mcp_servers.tool]\ncommand = \"run\"\n\n# end\n[after]\nx = 2\n";
const YAML: &str = "# top\nbefore: 1 # one\nmcp_servers:\n  # above\n  tool:\n    command: run\nhooks:\n  pre_llm_call:\n    - command: theirs # end\nafter: 2\n";

fn runnable(text: &str) -> String {
    text.replace("run", mock_server().to_str().unwrap())
}

/// Each client, its file, what that holds, and the file with its hooks.
fn clients() -> [(&'static str, &'static str, String, &'static str); 7] {
    let json = |key| runnable(&JSON.replace("SERVERS", key));
    [
        ("claude-code", ".claude.json", json("mcpServers"), ".claude/settings.json"),
        ("claude-desktop", ".config/Claude/claude_desktop_config.json", json("mcpServers"), ""),
        ("codex", ".codex/config.toml", runnable(TOML), ".codex/hooks.json"),
        ("gemini", ".gemini/settings.json", json("mcpServers"), ".gemini/settings.json"),
        ("cursor", ".cursor/mcp.json", json("mcpServers"), ".cursor/hooks.json"),
        ("vscode", ".config/Code/User/mcp.json", json("servers"), ".copilot/hooks/switchboard.json"),
        ("hermes", ".hermes/config.yaml", runnable(YAML), ".hermes/config.yaml"),
    ]
}

#[tokio::test]
async fn every_clients_file_keeps_its_comments_and_order_and_comes_back_byte_for_byte() {
    for (client, file, text, hooks) in clients() {
        let board = Board::new();
        fs::set_permissions(put(&board, file, &text), fs::Permissions::from_mode(0o640)).unwrap();
        board.sb(&["import", "--yes"]).await;

        let report = board.sb_json(&["client", "add", client, "--yes"]).await;

        let after = read(&board, file);
        let places = ["top", "before", " one", " above", " end", "after"].map(|part| after.find(part));
        assert!(places[0].is_some() && places.is_sorted() && !after.contains("mock-server"), "{after}");
        assert_eq!(after.matches("tool").count(), 2, "its name, and its connector's: {after}");
        assert_eq!(after.contains('\u{feff}'), text.contains('\u{feff}'));
        assert_eq!(
            after.matches("\r\n").count(),
            if text.contains('\r') { after.matches('\n').count() } else { 0 }
        );
        assert_has!(after, "--key-file");
        assert!(hooks.is_empty() || read(&board, hooks).contains("check-in"), "{client}");
        assert_eq!(fs::read_to_string(report["copies"][0].as_str().unwrap()).unwrap(), text);
        assert_eq!(fs::metadata(board.scratch(file)).unwrap().permissions().mode() & 0o777, 0o640);
        assert_has!(board.sb(&["client", "add", client]).await, "nothing to change");

        board.sb(&["client", "remove", client, "--yes"]).await;

        assert_eq!(read(&board, file), text);
        assert!(hooks.is_empty() || hooks == file || !board.scratch(hooks).exists());
        assert!(!board.scratch(&key_file(client)).exists());
        assert_eq!(board.sb_json(&["agent", "list"]).await, json!([]));
    }
}

#[tokio::test]
async fn undoing_keeps_what_the_user_has_changed_since() {
    for (client, file, text, _) in clients() {
        let board = Board::new();
        put(&board, file, &text);
        board.sb(&["import", "--yes"]).await;
        board.sb(&["client", "add", client, "--yes"]).await;
        put(&board, file, read(&board, file).replacen("before", "changed", 1));

        board.sb(&["client", "remove", client, "--yes"]).await;

        let after = read(&board, file);
        assert!(!after.contains("switchboard") && !after.contains("check-in"), "{after}");
        ["changed", " one", " above", " end"].iter().for_each(|part| assert_has!(after, part));
        let report = board.sb_json(&["import", "--dry-run"]).await;
        assert_eq!(report["connectors"][0]["definition"]["command"], json!(mock_server()), "{after}");
        assert!(report["connectors"][0]["new"] == false && !after.contains("stdio"), "{after}");
    }
}

#[tokio::test]
async fn undoing_gives_back_a_comment_inside_an_entry_and_never_drops_a_later_one() {
    let args = "args = [\n  \"a\", # why\n]\n";
    for (later, kept) in [("", args), ("# mine\n", "# mine")] {
        let board = Board::new();
        put(&board, ".codex/config.toml", runnable("[mcp_servers.tool]\ncommand = \"run\"\n") + args);
        move_in(&board, "codex").await;
        let added = format!("\n{later}[hooks.state.first]\ntrusted_hash = \"abc\"\n");
        put(&board, ".codex/config.toml", read(&board, ".codex/config.toml") + &added);

        board.sb(&["client", "remove", "codex", "--yes"]).await;

        for part in [kept, "trusted_hash = \"abc\""] {
            assert_has!(read(&board, ".codex/config.toml"), part);
        }
        assert_eq!(codex_entry(&board, ".codex/config.toml", "tool"), mock(&["a"]));
    }
}

#[tokio::test]
async fn both_commands_ask_first() {
    let board = Board::new();
    put(&board, ".codex/config.toml", TOML);
    board.sb(&["import", "--yes"]).await;

    assert_has!(
        board.sb(&["client", "add", "codex", "--dry-run"]).await,
        "~ tool (~/.codex/config.toml:5) moves"
    );
    assert_has!(board.try_sb(&["client", "add", "codex"]).await.failed(), "Pass --yes");
    assert_has!(board.try_sb(&["client", "remove", "codex"]).await.failed(), "nothing to undo");
    assert_eq!(
        (read(&board, ".codex/config.toml"), board.read("config/agents.yaml")),
        (TOML.into(), String::new())
    );

    assert_has!(board.sb(&["client", "add", "codex", "--yes"]).await, "until you trust it");
    assert_has!(board.try_sb(&["client", "remove", "codex"]).await.failed(), "Pass --yes");
    assert_has!(read(&board, ".codex/config.toml"), "[mcp_servers.switchboard]");
}

#[tokio::test]
async fn a_server_stays_until_it_has_been_seen_to_work_and_then_keeps_its_other_keys() {
    let board = Board::new().start().await;
    let tools = board.scratch("tools.json");
    let guards = "tool_timeout_sec = 9\nenabled_tools = [\"echo\", \"blob\"]\ndisabled_tools = [\"blob\"]\n\n\
                  [mcp_servers.tool.tools.echo]\napproval_mode = \"prompt\"\n";
    let text = codex_mock("tool", &["--tools", tools.to_str().unwrap()]) + guards;
    put(&board, ".codex/config.toml", &text);
    let add = async || board.sb(&["client", "add", "codex", "--yes"]).await;

    assert_has!(add().await, "stays: Switchboard does not have it. Run `sb import`");
    board.sb(&["import", "--yes"]).await;
    assert_has!(add().await, "stays: tool does not work in Switchboard");
    assert!(
        read(&board, ".codex/config.toml").starts_with(&text)
            && !board.read("config/agents.yaml").replace("tools: common", "").contains("tool")
    );
    fs::write(&tools, "[]").unwrap();
    assert_has!(add().await, "1 server(s) moved");

    assert_has!(read(&board, ".codex/config.toml"), guards.split("\n\n").next().unwrap());
    let entry = codex_entry(&board, ".codex/config.toml", "tool");
    assert_eq!(
        (&entry["args"][0], &entry["tools"]["echo"]["approval_mode"]),
        (&json!("stdio"), &json!("prompt"))
    );
    board.sb(&["client", "remove", "codex", "--yes"]).await;
    assert_eq!(read(&board, ".codex/config.toml"), text);
}

#[tokio::test]
async fn a_remote_entry_keeps_no_key_of_a_remote_one_and_gets_it_all_back() {
    let far = Board::with_mock().await;
    let (url, key) = (format!("{}/mcp/mock", far.url), far.agent("near", "mock").await.key);
    let board = Board::new().env("FAR_TOKEN", &key);
    let codex = format!(
        "[mcp_servers.far]\nurl = {url:?}\nbearer_token_env_var = \"FAR_TOKEN\"\n\n[mcp_servers.far.http_headers]\nAccept-Language = \"en\"\n"
    );
    put(&board, ".codex/config.toml", &codex);
    let gemini = json!({ "httpUrl": url, "headers": { "Authorization": "Bearer $FAR_TOKEN" }, "trust": true, "excludeTools": ["blob"] });
    put(&board, ".gemini/settings.json", json!({ "mcpServers": { "far": gemini } }));
    move_in(&board, "codex").await;
    move_in(&board, "gemini").await;

    let keys = |entry: &Value| entry.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(
        keys(&codex_entry(&board, ".codex/config.toml", "far")),
        ["command", "args", "env", "env_vars"]
    );
    let mut settings = read_json(&board, ".gemini/settings.json");
    assert_eq!(keys(&settings["mcpServers"]["far"]), ["trust", "excludeTools", "command", "args", "env"]);
    settings["mcpServers"]["far"]["timeout"] = 5.into();
    put(&board, ".gemini/settings.json", settings);

    board.sb(&["client", "remove", "gemini", "--yes"]).await;

    let mut expected = gemini;
    expected["timeout"] = 5.into();
    assert_eq!(read_json(&board, ".gemini/settings.json"), json!({ "mcpServers": { "far": expected } }));
}

#[tokio::test]
async fn an_agent_made_by_hand_is_never_taken_over() {
    let board = Board::new();
    board.sb(&["agent", "add", "gemini"]).await;
    let before = board.read("config/agents.yaml");

    assert_has!(board.try_sb(&["client", "add", "gemini", "--yes"]).await.failed(), "--agent");
    let report = board.sb_json(&["client", "add", "gemini", "--agent", "second", "--yes"]).await;
    assert_eq!(report["agent"]["alias"], Value::Null);
    board.sb(&["client", "remove", "gemini", "--yes"]).await;

    assert_eq!(board.read("config/agents.yaml"), before);
}

#[tokio::test]
async fn a_file_that_cannot_be_edited_stops_everything_before_anything_changes() {
    let board = Board::new();
    put(&board, ".codex/config.toml", TOML);
    put(&board, ".codex/hooks.json", r#"{"hooks": {"SessionStart": "x"}}"#);
    board.sb(&["import", "--yes"]).await;

    let error = board.try_sb(&["client", "add", "codex", "--yes"]).await.failed();

    assert_has!(error, "hooks.json: `hooks.SessionStart` should be a list");
    assert_eq!(
        (read(&board, ".codex/config.toml"), board.read("config/agents.yaml")),
        (TOML.into(), String::new())
    );
}

#[tokio::test]
async fn a_hook_checks_in_from_a_shell_whatever_its_paths_hold() {
    let board = Board::new();
    let state = board.scratch("it's $(a) b");
    let board = board.env("XDG_STATE_HOME", state.display()).start().await;
    board.sb(&["client", "add", "claude-code", "--yes"]).await;
    board.sb(&["talk", "send", "claude", "the build is red"]).await;

    let settings: Value = serde_json::from_str(&read(&board, ".claude/settings.json")).unwrap();
    let hook = settings["hooks"]["SessionStart"][0]["hooks"][0]["command"].as_str().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", &hook.replace("check-in", "check-in --timeout 90s")])
        .env_clear()
        .stdin(std::process::Stdio::null());

    assert_has!(Ran::of(&mut shell).await.ok(), "the build is red");
}

#[tokio::test]
async fn the_examples_by_hand_are_read_as_entries_for_switchboard() {
    let board = Board::new();
    let mut count = 0;
    for example in fs::read_dir(repository().join("config/examples/clients")).unwrap() {
        let path = example.unwrap().path();
        if path.extension().is_some_and(|ending| ending != "md") {
            assert_has!(fs::read_to_string(&path).unwrap(), "--key-file");
            let report = board.sb_json(&["import", path.to_str().unwrap(), "--dry-run"]).await;
            assert_eq!((&report["connectors"], &report["left"]), (&json!([]), &json!([])), "{path:?}");
            count += 1;
        }
    }
    assert!(count >= 7);
}

#[tokio::test]
async fn a_new_client_lists_the_common_team_tools_in_15_kb_and_can_call_the_rest() {
    let board = Board::new().mock("mock", &[], json!({})).start().await;
    board.sb(&["client", "add", "codex", "--yes"]).await;
    let agent = agent_of(&board, "codex");
    let list = agent.rpc("tools/list", json!({})).await["result"].to_string();
    assert!(list.len() <= 15_000, "{} bytes", list.len());
    let listed = agent.tool_names().await;

    board.sb(&["agent", "set", "codex", "--tools", "all"]).await;
    println!(
        "common: {} bytes, all: {}",
        list.len(),
        agent.rpc("tools/list", json!({})).await.to_string().len()
    );
    let rare: Vec<_> = agent.tool_names().await.into_iter().filter(|name| !listed.contains(name)).collect();
    board.sb(&["agent", "set", "codex", "--tools", "common"]).await;
    board.sb(&["agent", "grant", "codex", "--grant", "mock"]).await;
    assert!(rare.len() > 10, "{rare:?}");
    for name in &rare {
        assert_has!(list, name);
        assert_eq!(agent.done_json("find_tools", json!({ "query": name })).await["tools"][0]["name"], *name);
    }
    let through = async |name| agent.call("call_tool", json!({ "name": name })).await;
    assert_eq!(through("tasks__active").await, agent.call("tasks__active", json!({})).await);
    // The client's own rules for a listed tool must not be got round.
    for name in ["mock__delete_all", "tasks__list"] {
        assert_has!(through(name).await, "directly");
    }
    assert!(board.seen_by("mock", "tools/call").is_empty());
}
