//! MCP's tasks extension: whose a task is, and what its result passes on the way out.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    assert_has,
    support::{sdk::*, *},
};

async fn board_with(keys: Value) -> Option<Board> {
    let mut jobs = Tools::find("MCP tasks")?.script_server("sdk/tasks.mjs");
    jobs["env"]["API_TOKEN"] = "a-credential-to-hide".into();
    jobs.as_object_mut()?.extend(keys.as_object()?.clone());
    Some(Board::new().connector("jobs", jobs).start().await)
}

pub fn with_tasks(message: Value) -> Value {
    let capabilities = json!({ "elicitation": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } });
    new_era(message, capabilities)
}

async fn ask(agent: &Agent, message: Value) -> Value {
    agent.post(&with_tasks(message)).await.json()
}

async fn start(agent: &Agent, tool: &str, arguments: Value) -> Value {
    let mut reply = ask(agent, call_message(1, tool, arguments)).await;
    assert_eq!(reply["result"]["resultType"], "task", "{reply}");
    reply["result"]["taskId"].take()
}

async fn compute(agent: &Agent, seconds: u32, label: &str) -> Value {
    start(agent, "jobs__slow_compute", json!({ "seconds": seconds, "label": label })).await
}

async fn about(agent: &Agent, method: &str, id: &Value) -> Value {
    ask(agent, message(1, method, json!({ "taskId": id, "inputResponses": {} }))).await
}

async fn until_status(agent: &Agent, id: &Value, status: &str) -> Value {
    eventually(status, async || {
        Some(about(agent, "tasks/get", id).await["result"].take()).filter(|task| task["status"] == status)
    })
    .await
}

#[tokio::test]
async fn a_task_answers_only_the_agent_that_started_it_and_only_while_it_has_the_grant() {
    let Some(board) = board_with(json!({})).await else { return };
    let (owner, other) = (board.agent("owner", "jobs").await, board.agent("other", "jobs").await);
    let id = compute(&owner, 600, "a").await;
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        assert_eq!(about(&other, method, &id).await["error"]["code"], -32602);
        assert_eq!(about(&other, method, &json!("task-1")).await["error"]["code"], -32602);
    }
    assert_eq!(about(&owner, "tasks/get", &id).await["result"]["status"], "working");
    let line = board.audit().pop().unwrap();
    assert_eq!([&line["agent"], &line["method"], &line["subject"]], ["owner", "tasks/get", "slow_compute"]);

    board.set("owner", &["deny: {jobs: slow_compute}"]).await;
    assert_eq!(about(&owner, "tasks/get", &id).await["error"]["data"]["code"], "not_granted");
}

#[tokio::test]
async fn an_id_that_a_restarted_server_gives_again_does_not_open_the_new_task() {
    let Some(board) = board_with(json!({})).await else { return };
    let (first, second) = (board.agent("first", "jobs").await, board.agent("second", "jobs").await);
    let old = compute(&first, 600, "a").await;
    board.sb(&["restart", "jobs"]).await;
    let new = compute(&second, 0, "private").await;
    until_status(&second, &new, "completed").await;
    assert_eq!(about(&first, "tasks/get", &old).await["error"]["code"], -32602);

    board.sb(&["restart", "jobs"]).await;
    start(&first, "jobs__failing_job", json!({})).await;
    assert_eq!(about(&first, "tasks/get", &old).await["error"]["code"], -32602);
}

#[tokio::test]
async fn a_tasks_result_is_scrubbed_and_capped_like_any_other() {
    let Some(board) = board_with(json!({})).await else { return };
    let agent = board.agent("a", "jobs").await;
    board.sb(&["agent", "set", "a", "--max-result-kb", "2"]).await;
    let id = compute(&agent, 0, &format!("a-credential-to-hide {}", "word ".repeat(5000))).await;
    let task = until_status(&agent, &id, "completed").await;
    assert_eq!(task["taskId"], id);
    assert_has!(task["result"], "read_result");
    assert!(
        task["result"].to_string().len() < 3000 && !task.to_string().contains("a-credential-to-hide"),
        "{task}"
    );
}

#[tokio::test]
async fn an_unfinished_task_keeps_its_server_from_stopping_idle() {
    let Some(board) = board_with(json!({ "idle_stop": "1s" })).await else { return };
    let agent = board.agent("a", "jobs").await;
    let id = compute(&agent, 3, "late").await;
    // Nobody asks meanwhile, which is the point.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(text_of(&until_status(&agent, &id, "completed").await["result"]), "Computed late");
    until("it has stopped", async || board.connector_status("jobs").await["state"] == "idle").await;
}

#[tokio::test]
async fn a_task_on_a_remote_server_outlives_the_core_and_stays_its_agents() {
    let Some(tools) = Tools::find("MCP tasks") else { return };
    let (_first, url) = tools.script_over_http("sdk/tasks.mjs").await;
    let mut board = Board::new().connector("jobs", json!({ "url": url })).start().await;
    let (agent, other) = (board.agent("a", "jobs").await, board.agent("b", "jobs").await);
    let id = compute(&agent, 1, "kept").await;
    board.replace("sb-core", Signal::KILL).await;
    assert_eq!(text_of(&until_status(&agent, &id, "completed").await["result"]), "Computed kept");

    // As if it had restarted: the id is given again, and the new core has seen neither task begin.
    let (_second, url) = tools.script_over_http("sdk/tasks.mjs").await;
    board.declare("jobs", json!({ "url": url }));
    board.sb(&["reload"]).await;
    let others = compute(&other, 600, "private").await;
    board.replace("sb-core", Signal::KILL).await;
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        assert_eq!(about(&agent, method, &id).await["error"]["code"], -32602);
    }
    assert_eq!(about(&other, "tasks/get", &others).await["result"]["status"], "working");
}

#[tokio::test]
async fn a_client_without_the_extension_gets_the_result_itself() {
    let Some(board) = board_with(json!({})).await else { return };
    let agent = board.agent("a", "jobs").await;
    assert_eq!(
        agent.done("jobs__slow_compute", json!({ "seconds": 0, "label": "now" })).await,
        "Computed now"
    );
}

#[tokio::test]
async fn a_server_that_starts_slowly_runs_tasks_too() {
    let Some(tools) = Tools::find("MCP tasks") else { return };
    let mut jobs = tools.script_server("sdk/tasks.mjs");
    jobs["args"] = json!(["-c", r#"sleep 1; exec "$0" "$1""#, jobs["command"], jobs["args"][0]]);
    jobs["command"] = "sh".into();
    let board = Board::new().connector("jobs", jobs).start().await;
    let agent = board.agent("a", "jobs").await;
    until_status(&agent, &compute(&agent, 0, "a").await, "completed").await;
}
