//! The official conformance suite's server scenarios, through the edge to the Python SDK's fixture.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{
    assert_has,
    support::{sdk::*, *},
};

/// The fixture on a port of its own choosing, and its URL.
async fn fixture_over_http(tools: &Tools) -> (Child, String) {
    let mut command = Command::new(tools.python_program("mcp-everything-server"));
    command.args(["--port", "0"]).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut fixture = command.spawn().unwrap();
    let mut log = BufReader::new(fixture.stderr.take().unwrap()).lines();
    loop {
        let line =
            in_time("the fixture's address", log.next_line()).await.unwrap().expect("the fixture ended");
        if let Some((_, rest)) = line.split_once("Uvicorn running on ") {
            tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
            return (fixture, format!("{}/mcp", rest.split(' ').next().unwrap()));
        }
    }
}

/// The fixture has some tools only in one era, so the connector is held to the revision under test.
async fn assert_passes(tools: &Tools, mut connector: Value, revision: &str, scored: usize) {
    connector["protocol"] = revision.into();
    let board = Board::new().connector("fixture", connector).start().await;
    let agent = board.agent("suite", "fixture").await;
    let url = format!("{}/mcp/fixture", board.url);
    let mut suite = tools.script("server-conformance.mjs");
    let printed =
        Ran::of(suite.args([&url, &agent.key, "--requirements", revision]).current_dir(board.scratch("")))
            .await
            .ok();
    let (summary, unscored) = printed.split_once("Not scored").unwrap();
    let name = |line: &str| {
        line.split([' ', ':']).find(|word| word.is_ascii() && !word.is_empty()).map(str::to_owned)
    };
    let unscored: Vec<_> = unscored.lines().skip(1).filter_map(name).collect();
    let passed = summary.lines().filter(|line| line.starts_with('✓')).filter_map(name);
    assert_eq!(passed.filter(|name| !unscored.contains(name)).count(), scored, "{printed}");
}

#[tokio::test]
async fn every_scored_scenario_of_2025_11_25_passes_over_stdio() {
    let Some(tools) = Tools::find("conformance") else { return };
    assert_passes(&tools, tools.python_fixture(json!({ "interactive": true })), "2025-11-25", 30).await;
}

#[tokio::test]
async fn every_scored_scenario_of_2026_07_28_passes_over_stdio() {
    let Some(tools) = Tools::find("conformance") else { return };
    assert_passes(&tools, tools.python_fixture(json!({ "interactive": true })), "2026-07-28", 37).await;
}

#[tokio::test]
async fn every_scored_scenario_of_2025_11_25_passes_over_http() {
    let Some(tools) = Tools::find("conformance") else { return };
    let (_fixture, url) = fixture_over_http(&tools).await;
    assert_passes(&tools, json!({ "url": url }), "2025-11-25", 30).await;
}

#[tokio::test]
async fn every_scored_scenario_of_2026_07_28_passes_over_http() {
    let Some(tools) = Tools::find("conformance") else { return };
    let (_fixture, url) = fixture_over_http(&tools).await;
    assert_passes(&tools, json!({ "url": url }), "2026-07-28", 37).await;
}

const TASK_SCENARIOS: [&str; 9] = [
    "lifecycle",
    "capability-negotiation",
    "wire-fields",
    "request-state-removal",
    "mrtr-input",
    "request-headers",
    "dispatch-and-envelope",
    "required-task-error",
    "mrtr-composition",
];

async fn assert_task_scenarios_pass(tools: &Tools, board: &Board, url: &str, key: &str) {
    for scenario in TASK_SCENARIOS {
        let mut suite = tools.script("server-conformance.mjs");
        suite.args([url, key, "--scenario", &format!("tasks-{scenario}")]).current_dir(board.scratch(""));
        assert_has!(Ran::of(&mut suite).await.ok(), ", 0 failed, 0 warnings");
    }
}

#[tokio::test]
async fn the_task_scenarios_pass_directly_and_through_the_gateway_over_http() {
    let Some(tools) = Tools::find("conformance") else { return };
    let (_fixture, url) = tools.script_over_http("sdk/tasks.mjs").await;
    let board = Board::new().connector("fixture", json!({ "url": url })).start().await;
    let agent = board.agent("suite", "fixture").await;
    assert_task_scenarios_pass(&tools, &board, &url, "none").await;
    assert_task_scenarios_pass(&tools, &board, &format!("{}/mcp/fixture", board.url), &agent.key).await;
}

#[tokio::test]
async fn the_task_scenarios_pass_over_stdio() {
    let Some(tools) = Tools::find("conformance") else { return };
    let board = Board::new().connector("fixture", tools.script_server("sdk/tasks.mjs")).start().await;
    let agent = board.agent("suite", "fixture").await;
    assert_task_scenarios_pass(&tools, &board, &format!("{}/mcp/fixture", board.url), &agent.key).await;
}
