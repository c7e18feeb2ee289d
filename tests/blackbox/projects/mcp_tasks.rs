//! An MCP task stays with the process of the workspace in which it was started.

use super::*;
use crate::{mcp_tasks::with_tasks, support::sdk::Tools};

#[tokio::test]
async fn a_task_is_found_from_another_workspace_unless_its_own_is_closed_to_the_agent() {
    let Some(tools) = Tools::find("MCP tasks") else { return };
    let mut jobs = tools.script_server("sdk/tasks.mjs");
    jobs["isolate"] = "workspace".into();
    let board = with_repositories().connector("jobs", jobs).start().await;
    let agent = board.agent("a", "jobs").await;
    let (mut fix, mut site) =
        (Client::open(&board, &agent, "fix").await, Client::open(&board, &agent, "site").await);
    let mut ids = Vec::new();
    for (window, label) in [(&mut fix, "fix"), (&mut site, "site")] {
        let call = call_message(1, "jobs__slow_compute", json!({ "seconds": 0, "label": label }));
        ids.push(window.0.ask(with_tasks(call)).await["result"]["taskId"].take());
    }
    let get = with_tasks(message(2, "tasks/get", json!({ "taskId": ids[0] })));
    let result = eventually("it has ended", async || site.0.ask(&get).await["result"].get("result").cloned());
    assert_eq!(text_of(&result.await), "Computed fix");

    board.sb(&["agent", "set", "a", "--projects", "site"]).await;
    assert!(!site.0.ask(&get).await.to_string().contains("Computed fix"));
}
