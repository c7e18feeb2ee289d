//! MCP Apps: what a server is told, and how an app finds its page and its tools.

use serde_json::{Value, json};

use crate::{
    assert_has,
    support::{sdk::*, *},
};

fn shows_apps() -> Value {
    json!({ "extensions": { "io.modelcontextprotocol/ui": { "mimeTypes": ["text/html;profile=mcp-app"] } } })
}

fn with_app(board: Board, connector: &str, private_tool: &str) -> Board {
    let tool = |name, ui| json!({ "name": name, "inputSchema": { "type": "object" }, "_meta": { "ui": ui } });
    let tools = [
        tool("show", json!({ "resourceUri": format!("ui://{connector}") })),
        tool(private_tool, json!({ "visibility": ["app"] })),
    ];
    let file = board.scratch(&format!("{connector}.json"));
    std::fs::write(&file, json!(tools).to_string()).unwrap();
    board.mock(connector, &["--tools", file.to_str().unwrap()], json!({}))
}

#[tokio::test]
async fn the_official_example_shows_in_a_browser_and_its_button_calls_its_tool() {
    let Some(tools) = Tools::find("MCP Apps") else { return };
    let example = tools.node_server("mcp-server-basic-vanillajs", &["--stdio"]);
    let board = Board::new().connector("clock", example).mock("mock", &[], json!({})).start().await;
    let agent = board.agent("a", "clock:get-time mock").await;
    board.sb(&["agent", "set", "a", "--compact"]).await;
    for (path, tool) in [("/mcp", "clock__get-time"), ("/mcp/clock", "get-time")] {
        let mut host = tools.script("sdk/app_host.mjs");
        host.args([&format!("{}{path}", board.url), &agent.key, tool]);
        let shown: Value = serde_json::from_str(&Ran::of(&mut host).await.ok()).unwrap();
        let time = |key: &str| shown[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert!(time("first") < time("second"));
        assert!(
            shown["forApps"]
                .as_array()
                .unwrap()
                .iter()
                .all(|name| name.as_str().unwrap().ends_with("get-time")),
            "{shown}"
        );
    }
    assert_eq!(
        board.audit().iter().filter(|line| line["tool"] == "get-time" && line["ok"] == true).count(),
        4
    );
}

#[tokio::test]
async fn a_server_is_told_of_apps_unless_its_entry_says_not_to() {
    let board =
        Board::new().mock("told", &[], json!({})).mock("not", &[], json!({ "apps": false })).start().await;
    let extensions =
        |mock| board.seen_by(mock, "initialize")[0]["params"]["capabilities"]["extensions"].take();
    assert_eq!(extensions("told"), shows_apps()["extensions"]);
    assert_eq!(extensions("not"), Value::Null);
}

#[tokio::test]
async fn an_apps_own_tools_are_for_hosts_alone_and_under_the_agents_grants() {
    let board = with_app(with_app(Board::new(), "map", "pan"), "chart", "zoom").start().await;
    let agent = board.agent("a", "map chart:show").await;
    assert_eq!(agent.tool_names().await, ["map__show", "chart__show"]);
    assert_has!(agent.call("pan", json!({})).await, "unknown tool");

    let searcher = board.agent("b", "map").await;
    board.sb(&["agent", "set", "b", "--tools", "search"]).await;
    assert_has!(searcher.call("call_tool", json!({ "name": "map__pan" })).await, "only for its app");

    let host = agent.window("2025-11-25", shows_apps()).await;
    // Both apps have a `show`, so that name would mean either.
    assert_eq!(host.tool_names().await, ["map__show", "map__pan", "chart__show", "pan"]);
    assert_eq!(host.done_json("pan", json!({})).await["tool"], "pan");
    for refused in ["show", "zoom"] {
        assert_eq!(host.call(refused, json!({})).await["isError"], true);
    }
    assert!(board.seen_by("chart", "tools/call").is_empty());

    let read = async |uri| host.rpc("resources/read", json!({ "uri": uri })).await;
    assert_eq!(read("ui://chart").await["result"]["contents"][0]["uri"], "ui://chart");
    assert_eq!(board.seen_by("chart", "resources/read").len(), 1);
    let narrow = host.at("chart").rpc("resources/read", json!({ "uri": "mock://note" })).await;
    assert_eq!(narrow["error"]["data"]["code"], "not_granted");
}
