//! Keys, grants, revocation and the audit trail.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::{assert_has, support::*};

#[tokio::test]
async fn grants_and_denies_shape_lists_and_calls_alike() {
    let board = Board::new().mock("mock", &[], json!({})).mock("other", &[], json!({})).start().await;
    let agent = board.agent("scout", "mo*:e*,delete_*").await;
    board.set("scout", &["deny: {mock: delete_*}"]).await;

    assert_eq!(agent.tool_names().await, ["mock__echo", "mock__environment"]);
    assert_eq!(agent.at("mock").tool_names().await, ["echo", "environment"]);
    for (connector, tool) in [("mock", "delete_all"), ("mock", "blob"), ("other", "echo")] {
        let result = agent.call(&format!("{connector}__{tool}"), json!({})).await;
        assert_eq!(result["isError"], true);
        assert_eq!(text_of(&result), format!("Switchboard: scout is not granted {connector}/{tool}"));
        let rest = agent.rest(&format!("{connector}/{tool}"), json!({})).await;
        assert_eq!(rest.status, 403);
        assert_has!(rest.text, format!("not granted {connector}/{tool}"));
    }
    assert_eq!(agent.at("other").post(&message(1, "ping", json!({}))).await.status, 403);
    assert_has!(agent.call("nowhere__echo", json!({})).await, "unknown tool");

    assert!(
        board.seen_by("mock", "tools/call").is_empty() && board.seen_by("other", "tools/call").is_empty()
    );
    let denials: Vec<_> =
        board.audit().into_iter().filter(|line| line["denied"] == true && line["agent"] == "scout").collect();
    assert_eq!(
        each(&json!(denials), "via"),
        ["mcp-combined", "rest", "mcp-combined", "rest", "mcp-combined", "rest", "mcp", "mcp-combined"]
    );
}

#[tokio::test]
async fn a_partial_grant_reaches_nothing_but_its_tools() {
    let board = Board::with_mock().await;
    let (partial, whole) =
        (board.agent("partial", "mock:echo").await.at("mock"), board.agent("whole", "mock").await.at("mock"));

    for (method, member) in [
        ("resources/list", "resources"),
        ("resources/templates/list", "resourceTemplates"),
        ("prompts/list", "prompts"),
    ] {
        assert_eq!(partial.rpc(method, json!({})).await["result"][member], json!([]));
        assert_eq!(whole.rpc(method, json!({})).await["result"][member].as_array().unwrap().len(), 1);
    }
    let params =
        json!({"uri": "mock://note", "name": "greet", "ref": {"type": "ref/prompt", "name": "greet"}});
    for method in
        ["resources/read", "resources/subscribe", "prompts/get", "completion/complete", "vendor/hello"]
    {
        let error = partial.rpc(method, params.clone()).await["error"].clone();
        assert_eq!(error["code"], -32603, "{method}");
        assert_has!(error, "unrestricted grant");
        assert!(board.seen_by("mock", method).is_empty());
        assert!(whole.rpc(method, params.clone()).await["result"].is_object(), "{method}");
    }
    for method in ["tasks/list", "Tools/Call"] {
        assert_eq!(whole.rpc(method, json!({})).await["error"]["code"], -32601);
    }
}

#[tokio::test]
async fn a_call_that_a_server_could_read_differently_is_refused() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock:echo").await.at("mock");
    for params in [
        r#"{}"#,
        r#"{"name":["echo"]}"#,
        r#"{"name":"delete_all","name":"echo"}"#,
        r#"{"name":"echo","Name":"delete_all"}"#,
        r#"{"name":"echo","ARGUMENTS":{}}"#,
        r#"{"name":"echo","arguments":[]}"#,
        r#"{"name":"echo","_meta":{"ProgressToken":1}}"#,
    ] {
        let answer = agent
            .post_text(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#))
            .await;
        assert_eq!(answer.json()["error"]["code"], -32602, "{params}");
    }
    assert!(board.seen_by("mock", "tools/call").is_empty());
}

#[tokio::test]
async fn revocation_ends_open_calls_and_streams_even_while_connections_yaml_is_broken() {
    let board = Board::with_mock().await;
    let (scout, other) = (board.agent("scout", "mock").await, board.agent("other", "mock").await);
    let mut stream = scout.listen().await;
    let held = json!({"until": board.scratch("go")});
    let (doomed, spared) =
        (scout.start_call("mock__echo", held.clone()), other.start_call("mock__echo", held));
    board.until_seen("mock", "tools/call", 2).await;
    board.write("config/connections.yaml", "connections: [");

    assert_has!(board.sb(&["agent", "revoke", "scout"]).await, "scout revoked.");

    assert_eq!(scout.post(&call_message(1, "mock__echo", json!({}))).await.status, 401);
    assert_has!(doomed.await.unwrap()["error"], "revoked");
    assert_eq!(stream.next().await, None);
    board.until_seen("mock", "notifications/cancelled", 1).await;
    board.open_gate("go");
    assert!(spared.await.unwrap()["result"].is_object());
    assert_eq!(board.seen_by("mock", "tools/call").len(), 2);

    board.sb(&["agent", "enable", "scout"]).await;
    scout.call("mock__echo", json!({})).await;
}

#[tokio::test]
async fn a_new_deny_ends_the_call_that_it_covers() {
    let board = Board::with_mock().await;
    let call = board
        .agent("a", "mock")
        .await
        .start_call("mock__delete_all", json!({"until": board.scratch("never")}));
    board.until_seen("mock", "tools/call", 1).await;
    board.set("a", &["deny: {mock: delete_*}"]).await;
    assert_has!(call.await.unwrap()["error"], "revoked");
}

#[tokio::test]
async fn a_key_is_stopped_even_when_its_revocation_cannot_be_saved() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    board.write("config/agents.yaml", board.read("config/agents.yaml") + "  b: [\n");

    let error = board.try_sb(&["agent", "revoke", "a"]).await.failed();

    assert_has!(error, "agents.yaml:");
    assert_has!(error, "not saved");
    assert_eq!(agent.get("/api/tools").await.status, 401);
}

#[tokio::test]
async fn rotation_and_removal_end_the_old_key() {
    let board = Board::with_mock().await;
    let old = board.agent("a", "mock").await;
    let new = Agent::new(&board.url, board.sb(&["agent", "rotate", "a"]).await.lines().last().unwrap());
    assert_eq!((old.get("/api/tools").await.status, new.get("/api/tools").await.status), (401, 200));
    board.sb(&["agent", "remove", "a"]).await;
    assert_eq!(new.get("/api/tools").await.status, 401);
}

#[tokio::test]
async fn a_misspelt_deny_refuses_its_agent_and_no_other() {
    let board = Board::with_mock().await;
    let (careless, other) = (board.agent("careless", "mock").await, board.agent("other", "mock").await);
    board.write(
        "config/agents.yaml",
        board
            .read("config/agents.yaml")
            .replace("  careless:\n", "  careless:\n    denny: {mock: delete_*}\n"),
    );

    assert_has!(
        board.try_sb(&["reload"]).await.failed(),
        "agents.yaml:3: agents.careless.denny: unknown key; the nearest known one is `deny`"
    );
    assert_eq!((careless.get("/api/tools").await.status, other.get("/api/tools").await.status), (401, 200));
    assert_has!(board.sb(&["status"]).await, "refused until this is mended");
}

#[tokio::test]
async fn the_audit_has_shapes_and_never_values() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await.with_header("cf-connecting-ip", "192.0.2.1").at("mock");

    agent.call("echo", json!({"text": "hunter2é", "n": 1, "on": true, "list": ["hunter2"]})).await;
    agent.try_call("fail", json!({"error": {"code": -32602, "message": "bad password hunter2"}})).await;
    Agent::new(&board.url, "sb_wrong").at("mock").post(&message(1, "ping", json!({}))).await;

    let mut lines = board.audit();
    lines.retain(|line| line["via"] != "admin");
    assert!(!json!(lines).to_string().contains("hunter2"));
    assert!(
        lines[0]["ms"].is_u64()
            && lines[0]["bytes"].as_u64() > Some(0)
            && lines[0]["ts"].as_str().unwrap().len() == 24
    );
    lines.iter_mut().for_each(|line| {
        line.as_object_mut().unwrap().retain(|key, _| !["ts", "id", "ms", "bytes"].contains(&key.as_str()))
    });
    let expected = json!([
        {"agent": "a", "server": "mock", "method": "tools/call", "tool": "echo", "via": "mcp", "ip": "192.0.2.1", "ok": true,
         "args": {"text": 8, "n": "number", "on": "boolean", "list": "object"}},
        {"agent": "a", "server": "mock", "method": "tools/call", "tool": "fail", "via": "mcp", "ip": "192.0.2.1", "ok": false,
         "error": "the connector answered with error -32602", "code": "connector_rejected", "args": {"error": "object"}},
        {"agent": "?", "server": "mock", "method": "POST /mcp/mock", "via": "mcp", "ok": false, "denied": true, "error": "invalid or missing token", "code": "unauthenticated"},
    ]);
    assert_eq!(json!(lines), expected);
}

#[tokio::test]
async fn a_new_home_is_private_and_holds_no_key() {
    let board = Board::new().start().await;
    let key = board.agent("a", "*").await.key;
    assert!(key.starts_with("sb_") && key.len() == 35);
    for folder in ["", "config", "data", "logs", "run"] {
        assert_eq!(board.path(folder).metadata().unwrap().permissions().mode() & 0o777, 0o700, "{folder}");
        for file in std::fs::read_dir(board.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file())
        {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
            assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(&key));
        }
    }
}
