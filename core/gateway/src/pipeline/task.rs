//! The stage for MCP's tasks. A task's result comes inside the answer to `tasks/get`, and there gets
//! what the tool's own result would have got.

use std::sync::Arc;

use switchboard_model::{
    call::Call,
    connector::{Answer, ConnectorError},
};
use switchboard_proto::json;

use crate::{Gateway, Output, shape::Lookup};

/// An empty success would tell the caller that the work is done.
pub(super) fn check_expected(call: &Call, output: &Output) -> Result<(), ConnectorError> {
    match output.is_task() && !(call.tool.is_some() && call.caller.client.takes_tasks()) {
        true => Err(ConnectorError::Lost("it started a task, which this caller cannot collect".into())),
        false => Ok(()),
    }
}

pub(super) async fn shape_result(
    gateway: &Gateway,
    call: &Call,
    mut task: Output,
    lookup: impl Lookup,
) -> Result<Output, ConnectorError> {
    let Some((tool, result)) =
        call.on_behalf_of.as_ref().zip(task.members.get("result").filter(|it| *it != "null"))
    else {
        return Ok(task);
    };
    let answer = Answer::new(result.clone(), task.revision);
    let mut result = json::off_thread_if_heavy(answer.result.len(), move || Output::open(answer)).await?;
    result.drop_error_code();
    let of_tool = Arc::new(Call::of_tool(&call.caller, &call.connector, tool, "{}".into()));
    let result = gateway.shaper.shape(&of_tool, Vec::new(), result, lookup).await;
    task.members.set_raw("result", result.raw);
    Ok(Output { raw: task.members.to_bytes(), shaped: result.shaped, ..task })
}
