//! The MCP tasks that one process has started: whose each is, and whether the process is needed for it.

use std::time::Duration;

use bytes::Bytes;
use indexmap::IndexMap;
use parking_lot::Mutex;
use switchboard_model::{call::Call, connector::ConnectorError};
use switchboard_proto::{
    json::{self, Object},
    jsonrpc::{code, error_object},
    limits::MAX_NAME_BYTES,
};
use tokio::time::Instant;

/// How long after it was last asked about an unfinished task keeps its process running.
const NEEDED_FOR: Duration = Duration::from_secs(3600);
/// Past this many, the one that was asked about longest ago is forgotten.
const MAX_TASKS: usize = 4096;

#[derive(Default)]
pub(crate) struct Tasks(Mutex<IndexMap<String, Task>>);

struct Task {
    /// Its agent and its tool, if it was started while this process or connection ran.
    started_by: Option<(String, String)>,
    /// `None` once its agent has seen its end, or has cancelled it.
    needed_until: Option<Instant>,
}

impl Tasks {
    /// A server that counts its ids from one gives another task the same id after a restart, and so
    /// does its process in another workspace. That may be too soon for their times to tell them apart.
    pub(crate) fn check_owner(&self, call: &Call) -> Result<(), ConnectorError> {
        let id = call.is_about_a_task().then(|| call.params.string("taskId")).flatten();
        let started_by = id.and_then(|id| self.0.lock().get(&id)?.started_by.clone());
        match started_by
            .is_some_and(|(agent, tool)| agent != call.caller.agent.name || Some(tool) != call.on_behalf_of)
        {
            true => {
                Err(ConnectorError::Rejected(error_object(code::INVALID_PARAMS, "Task not found").to_bytes()))
            }
            false => Ok(()),
        }
    }

    /// Notes what the result of `call` says of a task.
    pub(crate) async fn observe(&self, call: &Call, result: Bytes) {
        let result = json::off_thread_if_heavy(result.len(), move || Object::split(&result)).await;
        let result = result.unwrap_or_default();
        let id = match call.is_about_a_task() {
            true => call.params.string("taskId"),
            false => {
                result.string("taskId").filter(|_| result.string("resultType").as_deref() == Some("task"))
            }
        };
        let Some(id) = id.filter(|id| id.len() <= MAX_NAME_BYTES) else { return };
        let has_ended = match &*call.method {
            "tasks/get" => !matches!(result.string("status").as_deref(), Some("working" | "input_required")),
            method => method == "tasks/cancel",
        };
        let needed_until = (!has_ended).then(|| Instant::now() + NEEDED_FOR);
        let mut tasks = self.0.lock();
        let earlier = tasks.shift_remove(&id).and_then(|task| task.started_by);
        let started_by = call.tool.clone().map(|tool| (call.caller.agent.name.clone(), tool)).or(earlier);
        if tasks.len() == MAX_TASKS {
            tasks.shift_remove_index(0);
        }
        tasks.insert(id, Task { started_by, needed_until });
    }

    pub(crate) fn need_the_process(&self) -> bool {
        let now = Instant::now();
        self.0.lock().values().any(|task| task.needed_until.is_some_and(|until| now < until))
    }
}
