//! Clients of every revision in front of an old server, and whose question is whose.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{assert_has, support::*};

fn asking(id: u32, method: &str) -> Value {
    let params = json!({"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}});
    call_message(id, "mock__ask", json!({"method": method, "params": params}))
}

fn elicits() -> Value {
    json!({"elicitation": {}})
}

fn retry(mut call: Value, round: &Value, response: Value) -> Value {
    let key = round["inputRequests"].as_object().unwrap().keys().next().unwrap();
    call["params"]["inputResponses"] = json!({key: response});
    call["params"]["requestState"] = round["requestState"].clone();
    call
}

#[tokio::test]
async fn each_old_revision_is_agreed_and_gets_only_content_that_it_has() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let content = json!([{"type": "audio", "data": "", "mimeType": "audio/wav"}, {"type": "resource_link", "uri": "mock://note", "name": "n"}]);
    let result = json!({"result": json!({"content": content, "structuredContent": {"n": 1}}).to_string()});

    for (revision, types) in [
        ("2024-11-05", &["text", "text", "text"][..]),
        ("2025-03-26", &["audio", "text", "text"]),
        ("2025-06-18", &["audio", "resource_link"]),
        ("2025-11-25", &["audio", "resource_link"]),
    ] {
        assert_eq!(
            agent.rpc("initialize", json!({"protocolVersion": revision})).await["result"]["protocolVersion"],
            revision
        );
        for client in
            [agent.window(revision, json!({})).await, agent.with_header("mcp-protocol-version", revision)]
        {
            assert_eq!(
                each(&client.call("mock__raw", result.clone()).await["content"], "type"),
                types,
                "{revision}"
            );
        }
    }
    assert_eq!(
        agent.rpc("initialize", json!({"protocolVersion": "3000-01-01"})).await["result"]["protocolVersion"],
        "2025-11-25"
    );
    assert_eq!(
        agent.with_header("mcp-session-id", "from-another-server").rpc("ping", json!({})).await["result"],
        json!({})
    );
}

#[tokio::test]
async fn a_new_client_is_served_by_an_old_server_and_held_to_its_own_rules() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let new = |method, params| new_era(message(1, method, params), json!({}));

    for method in [
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    ] {
        let result = agent.post(&new(method, json!({"uri": "mock://note"}))).await.json()["result"].clone();
        assert_eq!(
            [&result["resultType"], &result["ttlMs"], &result["cacheScope"]],
            [&json!("complete"), &json!(0), &json!("private")],
            "{method}"
        );
    }
    let call = new("tools/call", json!({"name": "mock__echo", "_meta": {"traceparent": "t"}}));
    assert_eq!(agent.post(&call).await.json()["result"]["resultType"], "complete");
    assert_eq!(board.seen_by("mock", "tools/call")[0]["params"]["_meta"], json!({"traceparent": "t"}));

    let mut future = call.clone();
    future["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = "3000-01-01".into();
    for (agent, message, status, code) in [
        (agent.with_header("mcp-name", "mock__blob"), call.clone(), 400, -32020),
        (agent.with_header("mcp-method", "ping"), call.clone(), 400, -32020),
        (agent.with_header("mcp-protocol-version", "2025-11-25"), call, 400, -32020),
        (agent.clone(), future, 400, -32022),
        (
            agent.with_header("mcp-protocol-version", "2026-07-28"),
            message(1, "tools/list", json!({})),
            400,
            -32602,
        ),
        (agent.clone(), new("ping", json!({})), 404, -32601),
        (
            agent.clone(),
            new(
                "tools/call",
                json!({"name": "mock__fail", "arguments": {"error": {"code": -32002, "message": "gone"}}}),
            ),
            200,
            -32602,
        ),
    ] {
        let answer = agent.post(&message).await;
        assert_eq!((answer.status, &answer.json()["error"]["code"]), (status, &json!(code)), "{message}");
    }
    assert_eq!(agent.with_header("mcp-protocol-version", "2026-07-28").get("/mcp").await.status, 405);
}

#[tokio::test]
async fn on_a_shared_process_questions_and_logs_reach_no_agent_and_the_remedy_is_named() {
    let board = Board::with_mock().await;
    let window = board.agent("a", "mock").await.window("2025-11-25", elicits()).await;

    let answer = window.post(&asking(1, "elicitation/create")).await;

    assert!(!answer.text.contains("Name?") && json_of(&answer.json()["result"])["error"].is_object());
    assert_has!(board.events("backend_request_refused")[0]["error"], "`interactive: true`");
    let offered = board.seen_by("mock", "initialize")[0]["params"]["capabilities"].take();
    assert_eq!(offered.as_object().unwrap().keys().collect::<Vec<_>>(), ["extensions"]);
    let log = json!({"notify": {"method": "notifications/message", "params": {"level": "error", "data": "private"}}});
    assert!(!window.post(&call_message(2, "mock__blob", log)).await.text.contains("private"));
    assert_has!(board.read("logs/mock.stderr.log"), "private");
}

#[tokio::test]
async fn a_sole_caller_is_asked_and_only_it_can_answer_but_with_company_nobody_is() {
    let board = Board::new().mock("mock", &[], json!({"interactive": true})).start().await;
    let (a, b) = (
        board.agent("a", "mock").await.window("2025-11-25", elicits()).await,
        board.agent("b", "mock").await,
    );

    let mut events = a.stream(&asking(1, "elicitation/create")).await;
    let question = events.expect().await;
    assert_eq!(
        (&question["method"], &question["params"]["message"]),
        (&json!("elicitation/create"), &json!("Name?"))
    );
    b.post(&json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}})).await;
    a.post(&json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})).await;
    assert_eq!(json_of(&events.expect().await["result"])["result"]["action"], "accept");
    assert_has!(
        json_of(&a.post(&asking(2, "sampling/createMessage")).await.json()["result"])["error"],
        "does not support"
    );

    let company = b.start_call("mock__echo", json!({"until": board.scratch("never")}));
    board.until_seen("mock", "tools/call", 3).await;
    assert_has!(
        json_of(&a.post(&asking(3, "elicitation/create")).await.json()["result"])["error"],
        "cannot tell"
    );
    company.abort();
    board.until_seen("mock", "notifications/cancelled", 1).await;
    assert_has!(
        json_of(&a.post(&asking(4, "elicitation/create")).await.json()["result"])["error"],
        "cannot tell"
    );
}

#[tokio::test]
async fn under_serialize_a_cancelled_calls_question_reaches_nobody_until_it_is_known_to_have_ended() {
    let board = Board::new().mock("mock", &[], json!({"serialize": true})).start().await;
    let a = board.agent("a", "mock").await;
    let b = board.agent("b", "mock").await.window("2025-11-25", elicits()).await;
    let log = json!({"method": "notifications/message", "params": {"level": "error", "data": "for a"}});
    let question = json!({"method": "elicitation/create", "params": {"message": "For a?"}, "until": board.scratch("late")});
    let cancel = async |tool, arguments, count| {
        let call = a.start_call(tool, arguments);
        board.until_seen("mock", "tools/call", count).await;
        call.abort();
    };
    cancel("mock__ask", question, 1).await;
    cancel("mock__echo", json!({"until": board.scratch("never")}), 2).await;
    board.until_seen("mock", "notifications/cancelled", 2).await;

    let next = call_message(1, "mock__echo", json!({"until": board.scratch("end"), "notify": log}));
    let (mut events, ()) = tokio::join!(b.stream(&next), async {
        board.until_seen("mock", "tools/call", 3).await;
        board.open_gate("late");
        until("it is refused", async || !board.events("backend_request_refused").is_empty()).await;
        board.open_gate("end");
    });
    assert_eq!(json_of(&events.expect().await["result"])["tool"], "echo");

    // The second cancelled call never ends, and only the operator may end everybody's process.
    let refused = b.post(&asking(2, "elicitation/create")).await.json();
    assert_has!(json_of(&refused["result"])["error"], "`sb restart mock`");
    assert_has!(board.sb(&["status"]).await, "`sb restart mock`");
    assert_eq!(board.seen_by("mock", "started").len(), 1);
    board.sb(&["restart", "mock"]).await;
    assert_eq!(b.stream(&asking(3, "elicitation/create")).await.expect().await["params"]["message"], "Name?");
}

#[tokio::test]
async fn after_a_cancelled_call_its_own_window_is_asked_at_once_and_others_after_its_timeout() {
    let board = Board::new().mock("mock", &[], json!({"serialize": true, "timeout": 5})).start().await;
    let a = board.agent("a", "mock").await.window("2025-11-25", elicits()).await;
    let b = board.agent("b", "mock").await.window("2025-11-25", elicits()).await;
    let call = call_message(1, "mock__echo", json!({"until": board.scratch("never")}));
    let _cancelled = tokio::join!(a.stream(&call), async {
        board.until_seen("mock", "tools/call", 1).await;
        a.post(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}))
            .await;
    });
    board.until_seen("mock", "notifications/cancelled", 1).await;

    let mut events = a.stream(&asking(2, "elicitation/create")).await;
    let question = events.expect().await;
    assert_eq!(question["params"]["message"], "Name?");
    a.post(&json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})).await;
    events.expect().await;

    let log =
        json!({"notify": {"method": "notifications/message", "params": {"level": "error", "data": "for b"}}});
    let logs = call_message(1, "mock__blob", log);
    until("another's logs arrive", async || b.post(&logs).await.text.contains("for b")).await;
    assert_eq!(b.stream(&asking(2, "elicitation/create")).await.expect().await["params"]["message"], "Name?");
    assert_eq!(board.seen_by("mock", "started").len(), 1);
}

#[tokio::test]
async fn each_client_gets_logs_at_its_own_level() {
    let board = Board::new().mock("mock", &[], json!({"serialize": true})).start().await;
    let agent = board.agent("a", "mock").await;
    let (chatty, quiet) =
        (agent.window("2025-11-25", json!({})).await, agent.window("2025-11-25", json!({})).await);
    quiet.rpc("logging/setLevel", json!({"level": "error"})).await;
    let call = call_message(
        1,
        "mock__blob",
        json!({"notify": {"method": "notifications/message", "params": {"level": "info", "data": "hello"}}}),
    );
    let mut asking_for_logs = new_era(call.clone(), json!({}));
    asking_for_logs["params"]["_meta"]["io.modelcontextprotocol/logLevel"] = "info".into();

    for (client, call, hears) in [
        (&chatty, &call, true),
        (&quiet, &call, false),
        (&agent, &new_era(call.clone(), json!({})), false),
        (&agent, &asking_for_logs, true),
    ] {
        assert_eq!(client.post(call).await.text.contains("hello"), hears, "{call}");
    }
}

#[tokio::test]
async fn an_old_servers_question_is_a_round_trip_bound_to_its_agent_and_used_once() {
    let board = Board::new().mock("mock", &[], json!({"serialize": true})).start().await;
    let (agent, thief) = (board.agent("a", "mock").await, board.agent("thief", "mock").await);
    let call = new_era(asking(1, "elicitation/create"), elicits());

    let round = agent.post(&call).await.json()["result"].clone();

    assert_eq!(
        (&round["resultType"], &round["inputRequests"]["input"]["params"]["message"]),
        (&json!("input_required"), &json!("Name?"))
    );
    let again = retry(call.clone(), &round, json!({"action": "accept"}));
    let mut altered = again.clone();
    altered["params"]["arguments"]["more"] = 1.into();
    assert_eq!(thief.post(&again).await.json()["error"]["code"], -32602);
    assert_eq!(agent.post(&altered).await.json()["error"]["code"], -32602);
    assert_eq!(json_of(&agent.post(&again).await.json()["result"])["result"]["action"], "accept");
    assert_has!(agent.post(&again).await.text, "not sent again");

    let round = agent.post(&call).await.json()["result"].clone();
    board.replace("sb-core", Signal::KILL).await;
    assert_has!(agent.post(&retry(call, &round, json!({"action": "accept"}))).await.text, "not sent again");
    assert_eq!(board.seen_by("mock", "tools/call").len(), 2);
}

#[tokio::test]
async fn an_old_servers_demand_for_a_visit_is_a_url_elicitation() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let page =
        json!({"mode": "url", "url": "https://site.example", "message": "Sign in", "elicitationId": "e"});
    let call = call_message(
        1,
        "mock__fail",
        json!({"error": {"code": -32042, "message": "Visit", "data": {"elicitations": [page]}}}),
    );

    let unable = agent.post(&new_era(call.clone(), elicits())).await;
    assert_eq!(
        (unable.status, &unable.json()["error"]["data"]),
        (400, &json!({"requiredCapabilities": {"elicitation": {"url": {}}}}))
    );
    let call = new_era(call, json!({"elicitation": {"url": {}}}));
    let round = agent.post(&call).await.json()["result"].clone();
    assert_eq!(round["inputRequests"]["page0"]["params"], page);
    assert_eq!(
        agent.post(&retry(call, &round, json!({"action": "decline"}))).await.json()["result"]["isError"],
        true
    );
    assert_eq!(board.seen_by("mock", "tools/call").len(), 2);
}

#[tokio::test]
async fn an_old_server_gets_the_operators_roots_and_never_an_agents() {
    let board = Board::new()
        .mock("mock", &[], json!({"roots": ["/srv/my files"], "interactive": true, "protocol": "2025-06-18"}))
        .start()
        .await;
    let window = board.agent("a", "mock").await.window("2025-11-25", json!({"roots": {}})).await;
    let answer = json_of(&window.post(&asking(1, "roots/list")).await.json()["result"]);
    assert_eq!(answer["result"], json!({"roots": [{"uri": "file:///srv/my%20files"}]}));
    assert!(board.seen_by("mock", "server/discover").is_empty());
    assert_eq!(board.seen_by("mock", "initialize")[0]["params"]["protocolVersion"], "2025-06-18");
}
