//! Other people's clients with other people's servers, through Switchboard.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    assert_has,
    support::{sdk::*, *},
};

async fn three_real_servers(tools: &Tools) -> Board {
    let board = Board::new();
    let (files, repository) = (board.scratch("files"), board.scratch("repository"));
    std::fs::create_dir(&files).unwrap();
    std::fs::write(files.join("note.txt"), "a real file").unwrap();
    Ran::of(Command::new("git").args(["init", "--initial-branch=trunk"]).arg(&repository)).await.ok();
    board
        .connector("everything", tools.node_server("mcp-server-everything", &[]))
        .connector("files", tools.node_server("mcp-server-filesystem", &[files.to_str().unwrap()]))
        .connector(
            "git",
            json!({ "command": tools.python_program("mcp-server-git"), "args": ["-r", repository] }),
        )
        .start()
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn three_agents_with_three_sdks_share_three_real_servers_at_once() {
    let Some(tools) = Tools::find("three real servers") else { return };
    let board = three_real_servers(&tools).await;
    let before = board.status().await.unwrap();
    let calls = [
        ("everything__get-sum", json!({ "a": 19, "b": 23 })),
        ("files__read_text_file", json!({ "path": board.scratch("files/note.txt") })),
        ("git__git_status", json!({ "repo_path": board.scratch("repository") })),
    ];
    let answers = ["42", "a real file", "trunk"];
    // Each agent lacks another of the three.
    let team = [
        (Sdk::TypeScriptOld, "typescript", "files git", 0),
        (Sdk::Python, "python", "everything git files:list_*", 1),
        (Sdk::RustOld, "rust", "everything files:read_*", 2),
    ];

    let work = team.map(async |(sdk, name, grants, lacks)| {
        let agent = board.agent(name, grants).await;
        let plan = |over| Plan { board: &board, agent: &agent, over, calls: &calls };
        let rest = calls
            .iter()
            .map(|(tool, arguments)| async { agent.rest(&tool.replace("__", "/"), arguments.clone()).await });
        let (http, stdio, rest) = tokio::join!(
            tools.follow(sdk, plan(Over::Http)),
            tools.follow(sdk, plan(Over::Stdio)),
            futures::future::join_all(rest),
        );
        for (index, (tool, _)) in calls.iter().enumerate() {
            let expected = if index == lacks { "not granted" } else { answers[index] };
            for report in [&http, &stdio] {
                assert_has!(text_of(&report["results"][index]), expected);
                assert_eq!(report["tools"].as_array().unwrap().contains(&json!(tool)), index != lacks);
            }
            assert_eq!(rest[index].status, if index == lacks { 403 } else { 200 });
            assert_has!(rest[index].text, expected);
        }
        let denied: Vec<Value> = board
            .audit()
            .into_iter()
            .filter(|line| line["agent"] == name && line["denied"] == true)
            .collect();
        assert!(denied.iter().all(|line| calls[lacks].0.ends_with(line["tool"].as_str().unwrap())));
        let mut ways = each(&denied.into(), "via");
        ways.sort();
        assert_eq!(ways, ["mcp-combined", "rest", "stdio"]);
    });
    futures::future::join_all(work).await;

    let pids = |status: &Value| -> Vec<u64> {
        status["connectors"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|connector| connector["pid"].as_u64())
            .collect()
    };
    assert_eq!(pids(&before).len(), 3);
    assert_eq!(pids(&board.status().await.unwrap()), pids(&before));
    assert_eq!(children_named(board.part("sb-core").await, "sb-keeper").len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_sdk_as_a_client_reaches_every_sdk_as_a_server_and_answers_its_questions() {
    let Some(tools) = Tools::find("the SDK matrix") else { return };
    let mut everything = tools.node_server("mcp-server-everything", &[]);
    everything["serialize"] = true.into();
    let board = Board::new()
        .connector("ts1", everything)
        .connector("ts2", tools.script_server("sdk/server.mjs"))
        .connector("py1", tools.script_server("sdk/server_old.py"))
        .connector("py2", tools.python_fixture(json!({})))
        .connector("pinned", tools.python_fixture(json!({ "protocol": "2025-06-18", "serialize": true })))
        .start()
        .await;
    let agent = board.agent("a", "ts1 ts2 py1 py2 pinned").await;
    let plain = [
        ("ts1__echo", json!({ "message": "TypeScript 1" }), "TypeScript 1"),
        ("ts1__get-structured-content", json!({ "location": "Chicago" }), "temperature"),
        ("ts2__hello", json!({}), "TypeScript 2"),
        ("py1__hello", json!({}), "Python 1"),
        ("py2__test_simple_text", json!({}), "simple text"),
        ("pinned__test_simple_text", json!({}), "simple text"),
    ];
    let asking = [
        ("ts1__trigger-sampling-request", json!({ "prompt": "?" }), SAMPLE),
        ("pinned__test_elicitation", json!({ "message": "?" }), FORM_ANSWER),
        ("pinned__test_sampling", json!({ "prompt": "?" }), SAMPLE),
        ("py2__test_input_required_result_elicitation", json!({}), FORM_ANSWER),
        ("py2__test_input_required_result_sampling", json!({}), SAMPLE),
    ];

    for sdk in [Sdk::TypeScriptOld, Sdk::TypeScript, Sdk::PythonOld, Sdk::Python, Sdk::RustOld, Sdk::Rust] {
        let can_answer = !matches!(sdk, Sdk::RustOld | Sdk::Rust);
        let cases: Vec<_> = plain.iter().chain(asking.iter().filter(|_| can_answer)).collect();
        let calls: Vec<_> = cases.iter().map(|(tool, arguments, _)| (*tool, arguments.clone())).collect();
        for over in [Over::Http, Over::Stdio] {
            let report = tools.follow(sdk, Plan { board: &board, agent: &agent, over, calls: &calls }).await;
            assert_eq!(report["is_new"], matches!(sdk, Sdk::TypeScript | Sdk::Python | Sdk::Rust), "{sdk:?}");
            for (index, (tool, _, expected)) in cases.iter().enumerate() {
                let text = text_of(&report["results"][index]);
                assert!(text.contains(expected), "{sdk:?} over {over:?}, {tool}: {text}");
            }
        }
    }
}

async fn assert_valid_openapi(tools: &Tools, board: &Board, agent: &Agent) {
    let document = agent.get("/api/openapi.json").await;
    assert_eq!(document.json()["paths"].as_object().unwrap().len(), agent.tool_names().await.len());
    std::fs::write(board.scratch("openapi.json"), document.text).unwrap();
    Ran::of(Command::new(tools.python_program("openapi-spec-validator")).arg(board.scratch("openapi.json")))
        .await
        .ok();
}

#[tokio::test]
async fn an_outside_validator_accepts_the_openapi_document() {
    let Some(tools) = Tools::find("OpenAPI validation") else { return };
    let board = three_real_servers(&tools).await;
    assert_valid_openapi(&tools, &board, &board.agent("a", "*").await).await;
}

#[tokio::test]
async fn strict_clients_see_every_one_of_hundreds_of_real_tools() {
    let Some(tools) = Tools::find("real tool lists") else { return };
    let Some(path) = outside_data("real tool lists", "fixtures/tool-search/livemcpbench-tools.json") else {
        return;
    };
    let servers: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let (mut board, mut count) = (Board::new(), 0);
    for (index, list) in servers.as_object().unwrap().values().enumerate() {
        let file = board.scratch(&format!("{index}.json"));
        std::fs::write(&file, list.to_string()).unwrap();
        board = board.mock(&format!("server-{index}"), &["--tools", file.to_str().unwrap()], json!({}));
        count += list.as_array().unwrap().len();
    }
    let board = board.start().await;
    let agent = board.agent("a", "server-*").await;

    for sdk in [Sdk::TypeScriptOld, Sdk::Python] {
        let report =
            tools.follow(sdk, Plan { board: &board, agent: &agent, over: Over::Http, calls: &[] }).await;
        assert_eq!(report["tools"].as_array().unwrap().len(), count);
    }
    assert_valid_openapi(&tools, &board, &agent).await;
}

#[tokio::test]
async fn the_edge_links_no_database_or_yaml_code() {
    let has = |program: &str, word: &str| {
        let binary = std::fs::read(std::path::Path::new(env!("CARGO_BIN_EXE_sb")).with_file_name(program));
        memchr::memmem::find(&binary.unwrap(), word.as_bytes()).is_some()
    };
    for word in ["SQLite format 3", "libyaml"] {
        assert!(has("sb-core", word) && !has("sb-edge", word), "{word}");
    }
    let tree = ["tree", "--offline", "--package=switchboard-edge", "--edges=normal", "--prefix=none"];
    let tree = Ran::of(Command::new(env!("CARGO")).args(tree).current_dir(repository())).await.ok();
    assert!(!tree.contains("sqlite") && !tree.contains("yaml"), "{tree}");
}
