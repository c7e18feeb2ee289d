//! `tools: search` and `tools: both`.

use serde_json::{Value, json};

use crate::{
    assert_has, meaning,
    shaping::{Grpc, agent_with, last_call, with_tools},
    support::*,
};

async fn found(agent: &Agent, query: &str) -> Vec<String> {
    each(&json_of(&agent.call("find_tools", json!({"query": query})).await)["tools"], "name")
}

fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object", "properties": {"to": {}}}})
}

async fn office() -> Board {
    let mail = json!([
        tool("sendMessage", "Sends an email."),
        tool("delete_message", "Deletes an email for good."),
        tool("list_inbox", "Lists email."),
    ]);
    let mut files: Vec<_> = (0..8).map(|number| tool(&format!("read_{number}"), "Reads a file.")).collect();
    files.push(tool("tianqi", "查询城市的天气预报"));
    with_tools(with_tools(Board::new(), "mail", &mail, json!({})), "files", &files.into(), json!({}))
        .start()
        .await
}

#[tokio::test]
async fn search_mode_lists_two_tools_and_the_pins_on_every_way_in() {
    let board = office().await;
    let settings = ["tools: search", "pin: {mail: [list_inbox, delete_message]}", "deny: {mail: delete_*}"];
    let agent = agent_with(&board, "a", "mail files", &settings).await;

    assert_eq!(agent.tool_names().await, ["mail__list_inbox", "find_tools", "call_tool"]);
    assert_eq!(agent.at("mail").tool_names().await, ["list_inbox", "find_tools", "call_tool"]);
    let listed = Bridge::start(&board, &agent.key, &[]).ask(message(1, "tools/list", json!({}))).await;
    assert_has!(listed["result"]["tools"][1]["description"], "Connectors: mail, files.");
    let paths = agent.get("/api/openapi.json").await.json()["paths"].clone();
    let expected = ["mail/list_inbox", "switchboard/find_tools", "switchboard/call_tool"];
    let paths: Vec<_> = paths.as_object().unwrap().keys().map(|path| &path["/api/call/".len()..]).collect();
    assert_eq!(paths, expected);
    let typed = Grpc::of(&board, &agent).await.list().await;
    assert_eq!(
        typed.iter().map(|tool| format!("{}/{}", tool.connector, tool.name)).collect::<Vec<_>>(),
        expected
    );
    assert_eq!(board.sb_json(&["tools", "--as", "a"]).await.as_array().unwrap().len(), 11);
}

#[tokio::test]
async fn a_search_finds_what_the_agent_may_use_and_nothing_else() {
    let board = office().await;
    let agent = agent_with(&board, "a", "mail files", &["tools: search", "deny: {mail: delete_*}"]).await;

    let best =
        json_of(&agent.call("find_tools", json!({"query": "sending messages"})).await)["tools"][0].clone();
    assert_eq!(
        (&best["name"], &best["inputSchema"]),
        (&json!("mail__sendMessage"), &tool("", "")["inputSchema"])
    );
    assert_eq!(
        (&last_call(&board)["server"], &last_call(&board)["args"]),
        (&json!("switchboard"), &json!({"query": 16}))
    );
    assert!(!found(&agent, "mail__delete_message").await.concat().contains("delete"));
    assert_eq!(found(&agent, "read a document").await.len(), 5);
    assert_eq!(found(&agent, "read_7").await[0], "files__read_7");
    assert_eq!(found(&agent, "北京天气").await, ["files__tianqi"]);
    assert_eq!(found(&agent.at("mail"), "read a file, or the inbox").await[0], "list_inbox");
    assert_has!(agent.call("find_tools", json!({"query": "\"zebra* OR"})).await, "Nothing matched");
    let many = agent.rest("switchboard/find_tools", json!({"query": "read", "limit": 7})).await.json();
    assert_eq!(json_of(&many)["tools"].as_array().unwrap().len(), 7);
    assert_has!(agent.call("find_tools", json!({})).await, "is required");
}

#[tokio::test]
async fn initials_find_the_tool_that_spells_them_out() {
    let tools = json!([
        tool("open_page", "Opens a page in the browser."),
        tool("create_issue", "Creates an issue."),
        tool("create_pull_request", "Creates a pull request."),
    ]);
    let mut boards = vec![Board::new()];
    boards.extend(meaning::model("initials").map(|model| meaning::with_model(Board::new(), &model)));
    for board in boards {
        let board = with_tools(board, "git", &tools, json!({})).start().await;
        let agent = agent_with(&board, "a", "git", &["tools: search"]).await;
        assert_eq!(found(&agent, "open a PR").await[0], "git__create_pull_request");
    }
}

#[tokio::test]
async fn call_tool_is_the_real_call_to_the_server_the_client_and_the_log() {
    let board = Board::with_mock().await;
    let agent = agent_with(&board, "a", "mock", &["tools: search"]).await;
    let arguments = r#"{"z":1.10,"a":10000000000000000000001}"#;
    let wrapped = |inner: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"call_tool","arguments":{inner}}}}}"#
        )
    };

    for given in [arguments.to_owned(), json!(arguments).to_string()] {
        let answer =
            agent.post_text(wrapped(&format!(r#"{{"name":"mock__echo","arguments":{given}}}"#))).await;
        assert_has!(json_of(&answer.json()["result"])["line"].as_str().unwrap(), arguments);
    }
    let calls: Value = board.audit().into_iter().filter(|line| line["method"] == "tools/call").collect();
    assert_eq!(
        (each(&calls, "server"), each(&calls, "tool")),
        (vec!["mock".into(); 2], vec!["echo".into(); 2])
    );
    assert_eq!(calls[0]["args"], json!({"z": "number", "a": "number"}));

    let mut slow = call_message(1, "call_tool", json!({"name": "mock__echo", "arguments": {"progress": 1}}));
    slow["params"]["_meta"] = json!({"progressToken": "p"});
    assert_eq!(agent.stream(&slow).await.expect().await["params"]["progressToken"], "p");

    for (wrong, why) in [
        (r#"{"name":"mock__echo","name":"mock__delete_all"}"#, "twice"),
        (r#"{"name":"mock__echo","arguments":[1]}"#, "must be an object"),
        (r#"{"name":"call_tool","arguments":{"name":"mock__echo"}}"#, "cannot call itself"),
        (r#"{"name":"nowhere"}"#, "unknown tool"),
    ] {
        let result = agent.post_text(wrapped(wrong)).await.json()["result"].clone();
        assert!(result["isError"] == true && text_of(&result).contains(why), "{result}");
    }
    assert_eq!(board.seen_by("mock", "tools/call").len(), 3);
}

#[tokio::test]
async fn call_tool_meets_a_deny_on_every_way_in() {
    let board = Board::with_mock().await;
    let agent = agent_with(&board, "a", "mock", &["tools: both", "deny: {mock: delete_all}"]).await;
    let (combined, alone) = (json!({"name": "mock__delete_all"}), json!({"name": "delete_all"}));

    assert_has!(agent.call("call_tool", combined.clone()).await, "not granted mock/delete_all");
    assert_has!(agent.at("mock").call("call_tool", alone.clone()).await, "not granted mock/delete_all");
    assert_eq!(agent.rest("switchboard/call_tool", combined.clone()).await.status, 403);
    assert_eq!(agent.rest("mock/call_tool", alone).await.status, 403);
    let grpc = Grpc::of(&board, &agent).await;
    let refusal = grpc.call("switchboard", "call_tool", combined).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::PermissionDenied);

    assert_eq!(
        board.audit().iter().filter(|line| line["tool"] == "delete_all" && line["denied"] == true).count(),
        5
    );
    assert!(board.seen_by("mock", "tools/call").is_empty());
    assert!(!grpc.call("switchboard", "call_tool", json!({"name": "mock__echo"})).await.unwrap().is_error);
    assert_eq!(agent.rest("switchboard/call_tool", json!({"name": "mock__echo"})).await.json()["ok"], true);
    assert_eq!(board.agent("b", "mock").await.rest("switchboard/call_tool", json!({})).await.status, 404);
}

#[tokio::test]
async fn a_client_that_lists_once_reaches_a_later_grant() {
    let board = office().await;
    let agent = agent_with(&board, "a", "mail:list_inbox", &["tools: both"]).await;
    assert_eq!(agent.tool_names().await, ["mail__list_inbox", "find_tools", "call_tool"]);

    board.sb(&["agent", "grant", "a", "--grant", "files"]).await;

    let name = found(&agent, "read a file").await.remove(0);
    assert_eq!(json_of(&agent.call("call_tool", json!({"name": name})).await)["tool"], "read_0");
}

#[tokio::test]
async fn a_listening_client_hears_of_a_setting_that_changes_its_list() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let mut events = agent.listen().await;
    for setting in ["max_result_kb: 8", "compact: true", "tools: search", "pin: {mock: echo}"] {
        board.set("a", &[setting]).await;
        assert_eq!(events.expect().await["method"], "notifications/tools/list_changed", "{setting}");
    }
}

/// Public tool lists and labelled queries, which are kept outside the repository.
fn public_data(name: &str) -> Option<Value> {
    let text = std::fs::read(repository().join("../shared/fixtures/tool-search").join(name)).ok();
    text.map(|text| serde_json::from_slice(&text).unwrap())
        .or_else(|| skip(name, "the public data is absent"))
}

#[tokio::test]
async fn search_mode_shrinks_527_real_tools_by_98_percent() {
    let Some(servers) = public_data("livemcpbench-tools.json") else { return };
    let (mut board, mut names) = (Board::new(), Vec::new());
    for (name, tools) in servers.as_object().unwrap() {
        // One of them has a built-in's name.
        names.push(name.replace(' ', "-").replace("memory", "graph"));
        board = with_tools(board, names.last().unwrap(), tools, json!({}));
    }
    let (board, mut sizes) = (board.start().await, Vec::new());
    for (name, setting) in [("all", "tools: all"), ("compact", "compact: true"), ("search", "tools: search")]
    {
        let agent = agent_with(&board, name, &names.join(" "), &[setting]).await;
        let listing = agent.post(&message(1, "tools/list", json!({}))).await;
        sizes.push((listing.json()["result"]["tools"].as_array().unwrap().len(), listing.text.len()));
    }
    println!("tools and bytes in full, compact and in search mode: {sizes:?}");
    assert!(sizes[0].0 == 527 && sizes[2].1 * 50 <= sizes[0].1, "{sizes:?}");
}

#[tokio::test]
async fn five_results_hold_four_fifths_of_the_labelled_tools() {
    labelled_tools(Board::new(), "without a model").await;
}

#[tokio::test]
async fn so_they_do_with_the_model() {
    let Some(model) = meaning::model("five results with the model") else { return };
    labelled_tools(meaning::with_model(Board::new(), &model), "with the model").await;
}

async fn labelled_tools(board: Board, title: &str) {
    let Some((corpus, queries)) =
        public_data("mcpproxy-tools.json").zip(public_data("mcpproxy-queries.json"))
    else {
        return;
    };
    let connector = |server: &str| format!("{server}-mcp");
    let mut servers = json!({});
    for entry in corpus["tools"].as_array().unwrap() {
        let list = servers
            .as_object_mut()
            .unwrap()
            .entry(connector(entry["server"].as_str().unwrap()))
            .or_insert(json!([]));
        let definition = json!({"name": entry["tool"], "description": entry["description"], "inputSchema": {"type": "object"}});
        list.as_array_mut().unwrap().push(definition);
    }
    let servers = servers.as_object().unwrap().iter();
    let board = servers.fold(board, |board, (name, tools)| with_tools(board, name, tools, json!({})));
    let board = board.start().await;
    let agent = agent_with(&board, "a", "*-mcp", &["tools: search"]).await;

    found(&agent, "anything").await;
    meaning::until_indexed(&board).await;

    let (queries, mut recall, mut hits) = (queries["queries"].as_array().unwrap(), 0.0, 0);
    for query in queries {
        let results = found(&agent, query["query"].as_str().unwrap()).await;
        let labels =
            query["labels"].as_array().unwrap().iter().filter(|label| label["relevance"].as_u64() > Some(0));
        let wanted: Vec<_> =
            labels.map(|label| label["tool_id"].as_str().unwrap().split_once(':').unwrap()).collect();
        let is_found =
            |(server, tool): &&(&str, &str)| results.contains(&format!("{}__{tool}", connector(server)));
        let count = wanted.iter().filter(is_found).count();
        recall += count as f64 / wanted.len() as f64 / queries.len() as f64;
        hits += usize::from(count > 0);
    }
    println!("{title}: recall@5 {recall:.3}; {hits} of {} queries found a labelled tool", queries.len());
    assert!(recall >= 0.80, "recall@5 is {recall:.3}");
}
