//! Other people's servers, and the official conformance suite.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{assert_has, support::*};

pub const NODE: &str = "node/node_modules/.bin/node";

fn script(name: &str) -> PathBuf {
    repository().join("tests/tools").join(name)
}

/// Runs a script of `tests/tools/`, and gives the origin that it prints.
pub async fn serve(tools: &Path, interpreter: &str, name: &str, mode: &str) -> (Child, String) {
    let mut command = Command::new(tools.join(interpreter));
    command.arg(script(name)).arg(mode).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    let mut origin = String::new();
    in_time("its address", BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut origin))
        .await
        .unwrap();
    assert!(origin.starts_with("http"), "{name} did not start");
    (child, origin.trim().to_owned())
}

#[tokio::test]
async fn the_typescript_sdk_is_detected_over_either_transport_with_progress_and_sampling() {
    let Some(tools) = third_party("the_typescript_sdk_is_detected") else { return };
    for (mode, path) in [("streamableHttp", "mcp"), ("sse", "sse")] {
        let (_server, origin) = serve(&tools, NODE, "everything-over-http.js", mode).await;
        let definition = json!({"url": format!("{origin}/{path}"), "interactive": mode == "sse"});
        let board = Board::new().connector("ts", definition).start().await;
        let agent = board.agent("a", "*").await.at("ts").window("2025-11-25", json!({"sampling": {}})).await;

        assert_eq!(text_of(&agent.call("echo", json!({"message": "héllo"})).await), "Echo: héllo");
        let uri = &agent.rpc("resources/list", json!({})).await["result"]["resources"][0]["uri"];
        assert_eq!(
            &agent.rpc("resources/read", json!({"uri": uri})).await["result"]["contents"][0]["uri"],
            uri
        );

        let mut slow =
            call_message(1, "trigger-long-running-operation", json!({"duration": 0.1, "steps": 2}));
        slow["params"]["_meta"] = json!({"progressToken": "mine"});
        assert_has!(agent.post(&slow).await.text, r#""progressToken":"mine""#);

        // It adds this tool after the handshake, and announces that.
        until("it is listed", async || agent.tool_names().await.contains(&"trigger-sampling-request".into()))
            .await;
        let mut call =
            agent.stream(&call_message(2, "trigger-sampling-request", json!({"prompt": "hi"}))).await;
        let question = call.expect().await;
        assert_eq!(question["method"], "sampling/createMessage", "{mode}: {question}");
        let sample =
            json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "sampled"}});
        agent.post(&json!({"jsonrpc": "2.0", "id": question["id"], "result": sample})).await;
        assert_has!(call.expect().await["result"], "sampled");
    }
}

#[tokio::test]
async fn the_python_sdks_are_detected_old_and_new() {
    let Some(tools) = third_party("the_python_sdks_are_detected") else { return };
    let servers = [
        ("old", "python-old", "streamable-http", "mcp/"),
        ("old-sse", "python-old", "sse", "sse"),
        ("new", "python", "streamable-http", "mcp"),
        ("new-sse", "python", "sse", "sse"),
    ];
    let (mut board, mut children) = (Board::new(), Vec::new());
    for (name, venv, mode, path) in servers {
        let (child, origin) = serve(&tools, &format!("{venv}/bin/python"), "python_over_http.py", mode).await;
        board.declare(name, json!({"url": format!("{origin}/{path}")}));
        children.push(child);
    }
    let board = board.start().await;
    let agent = board.agent("a", "*").await;

    for (name, ..) in servers {
        let mut call = call_message(1, &format!("{name}__echo"), json!({"message": name}));
        call["params"]["_meta"] = json!({"progressToken": "mine"});
        let answer = agent.post(&call).await;
        assert_has!(answer.text, r#""progressToken":"mine""#);
        assert_eq!(text_of(&answer.json()["result"]), format!("Echo: {name}"));
    }
}

async fn assert_conforms(revision: &str, scored: usize) {
    let Some(tools) = third_party(&format!("the client scenarios of {revision}")) else { return };
    let (node, dir) = (tools.join(NODE), tempfile::tempdir().unwrap());
    // The suite starts every scenario at once, and forty Switchboards would swamp the machine.
    let client = format!("flock turn '{}' '{}'", node.display(), script("conformance-client.js").display());
    let mut suite = Command::new(&node);
    suite.arg(tools.join("node/node_modules/@modelcontextprotocol/conformance/dist/index.js"));
    suite.args(["client", "--requirements", revision, "--timeout", "1200000", "--command", &client]);

    let output = suite.current_dir(&dir).env("SB", env!("CARGO_BIN_EXE_sb")).output().await.unwrap();

    let report = String::from_utf8_lossy(&output.stdout);
    let (all, unscored) = report.split_once("Not scored").unwrap_or_else(|| panic!("{output:?}"));
    let count = |mark| all.matches(mark).count() - unscored.matches(mark).count();
    let (passed, failed) = (count('✓'), count('✗'));
    println!(
        "{revision}: {passed} of {} scored client scenarios pass. Not scored{unscored}",
        passed + failed
    );
    assert_eq!((passed, failed, output.status.success()), (scored, 0, true), "{report}");
}

#[tokio::test]
async fn every_scored_client_scenario_of_2025_11_25_passes() {
    assert_conforms("2025-11-25", 18).await;
}

#[tokio::test]
async fn every_scored_client_scenario_of_2026_07_28_passes() {
    assert_conforms("2026-07-28", 32).await;
}
