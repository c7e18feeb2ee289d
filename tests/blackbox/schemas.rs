//! What Switchboard says in its own name, checked against the published schema of each revision.

use serde_json::{Value, json};

use crate::support::{sdk::*, *};

const OLD: [&str; 3] = ["2025-03-26", "2025-06-18", "2025-11-25"];
const NEW: &str = "2026-07-28";

/// Each is a revision, the name of a definition in its schema, and a value that must fit it.
#[derive(Default)]
struct Samples(Vec<Value>);

impl Samples {
    fn add(&mut self, revision: &str, name: &str, value: &Value) {
        self.0.push(json!([revision, name, value]));
    }

    /// `result` names the result's definition; without one, an error is expected.
    fn response(&mut self, revision: &str, result: Option<&str>, response: &Value) {
        self.add(revision, "JSONRPCMessage", response);
        assert_eq!(response.get("error").is_some(), result.is_none(), "{revision}: {response}");
        result.iter().for_each(|name| self.add(revision, name, &response["result"]));
    }
}

fn requests() -> Vec<(Option<&'static str>, Value)> {
    let call = |tool, arguments| call_message(1, tool, arguments);
    let completion = json!({ "ref": { "type": "ref/prompt", "name": "mock__greet" }, "argument": { "name": "a", "value": "" } });
    let sound = json!({ "content": [{ "type": "audio", "data": "", "mimeType": "audio/wav" }, { "type": "resource_link", "uri": "a://b", "name": "b" }] });
    vec![
        (Some("ListToolsResult"), message(1, "tools/list", json!({}))),
        (Some("ListPromptsResult"), message(1, "prompts/list", json!({}))),
        (Some("ListResourcesResult"), message(1, "resources/list", json!({}))),
        (Some("ListResourceTemplatesResult"), message(1, "resources/templates/list", json!({}))),
        (Some("GetPromptResult"), message(1, "prompts/get", json!({ "name": "mock__greet" }))),
        (Some("ReadResourceResult"), message(1, "resources/read", json!({ "uri": "mock://note" }))),
        (Some("CompleteResult"), message(1, "completion/complete", completion)),
        (Some("CallToolResult"), call("mock__echo", json!({}))),
        (Some("CallToolResult"), call("mock__raw", json!({ "result": sound.to_string() }))),
        (Some("CallToolResult"), call("tasks__active", json!({}))),
        (Some("CallToolResult"), call("tasks__show", json!({}))),
        (Some("CallToolResult"), call("memory__recall", json!({}))),
        (Some("CallToolResult"), call("no_such_tool", json!({}))),
        (None, call("mock__fail", json!({ "error": "not an error object" }))),
        (None, message(1, "prompts/get", json!({ "name": "unknown" }))),
        (None, message(1, "tools/call", json!({}))),
        (None, message(1, "no/such", json!({}))),
    ]
}

fn question() -> Value {
    let form = json!({ "message": "?", "requestedSchema": { "type": "object", "properties": {} } });
    call_message(1, "mock__ask", json!({ "method": "elicitation/create", "params": form }))
}

async fn old_client(samples: &mut Samples, agent: &Agent, revision: &str) {
    let hello = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": { "name": "a", "version": "1" } });
    samples.response(revision, Some("InitializeResult"), &agent.rpc("initialize", hello).await);
    let window = agent.window(revision, json!({})).await;
    let own = [
        message(1, "ping", json!({})),
        message(1, "logging/setLevel", json!({ "level": "info" })),
        message(1, "resources/subscribe", json!({ "uri": "mock://note" })),
    ];
    for (result, request) in requests().into_iter().chain(own.map(|request| (Some("EmptyResult"), request))) {
        samples.response(revision, result, &window.post(&request).await.json());
    }
    let mut listening = window.listen().await;
    let mut changing = call_message(1, "mock__add_tool", json!({ "name": revision, "progress": 1 }));
    changing["params"]["_meta"] = json!({ "progressToken": "p" });
    samples.add(revision, "ProgressNotification", &window.stream(&changing).await.expect().await);
    samples.add(revision, "ToolListChangedNotification", &listening.expect().await);
}

async fn new_client(samples: &mut Samples, agent: &Agent) {
    let own = [
        (Some("DiscoverResult"), message(1, "server/discover", json!({}))),
        (Some("InputRequiredResult"), question()),
    ];
    let mut listening = {
        let filter = json!({ "notifications": { "toolsListChanged": true, "resourceSubscriptions": ["mock://note"] } });
        agent.stream(&new_era(message(1, "subscriptions/listen", filter), json!({}))).await
    };
    samples.add(NEW, "SubscriptionsAcknowledgedNotification", &listening.expect().await);
    agent.call("mock__add_tool", json!({ "name": "added" })).await;
    samples.add(NEW, "ToolListChangedNotification", &listening.expect().await);
    let update = json!({ "method": "notifications/resources/updated", "params": { "uri": "mock://note" } });
    agent.call("mock__echo", json!({ "notify": update })).await;
    samples.add(NEW, "ResourceUpdatedNotification", &listening.expect().await);

    let listing = new_era(message(1, "tools/list", json!({})), json!({}));
    samples.add(
        NEW,
        "HeaderMismatchError",
        &agent.with_header("mcp-method", "ping").post(&listing).await.json(),
    );
    let mut future = listing;
    future["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2099-01-01".into();
    samples.add(NEW, "UnsupportedProtocolVersionError", &agent.post(&future).await.json());
    for (result, request) in requests().into_iter().chain(own) {
        samples.response(
            NEW,
            result,
            &agent.post(&new_era(request, json!({ "elicitation": {} }))).await.json(),
        );
    }
}

#[tokio::test]
async fn our_own_messages_fit_the_schema_of_their_revision() {
    let Some(tools) = Tools::find("schema validation") else { return };
    let Some(schemas) = outside_data("schema validation", "mcp-schema") else { return };
    let board = Board::new().mock("mock", &[], json!({ "interactive": true })).start().await;
    let agent = board.agent("a", "mock tasks talk lookup notes agents memory:get").await;
    let mut samples = Samples::default();
    for revision in OLD {
        old_client(&mut samples, &agent, revision).await;
    }
    new_client(&mut samples, &agent).await;

    samples.add(NEW, "DiscoverRequest", &board.seen_by("mock", "server/discover")[0]);
    samples.add(
        "2025-11-25",
        "InitializedNotification",
        &board.seen_by("mock", "notifications/initialized")[0],
    );
    for method in ["initialize", "tools/list", "tools/call", "resources/subscribe", "resources/read"] {
        board
            .seen_by("mock", method)
            .iter()
            .for_each(|sent| samples.add("2025-11-25", "ClientRequest", sent));
    }

    let file = board.scratch("samples.json");
    std::fs::write(&file, Value::from(samples.0).to_string()).unwrap();
    Ran::of(tools.script("validate_messages.py").args([schemas, file])).await.ok();
}
