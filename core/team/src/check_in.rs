use crate::{
    Context,
    builtin::{Call, Refusal, Reply},
    tasks::Tasks,
};

/// The `check_in` tool of `tasks`.
pub(crate) fn tool() -> rmcp::model::Tool {
    crate::builtin::tool::<serde_json::Map<String, serde_json::Value>>(
        "check_in",
        "",
        crate::builtin::Effect::Reads,
    )
}

pub(crate) async fn call(_context: &Context, _tasks: &Tasks, call: Call) -> Result<Reply, Refusal> {
    Err(Refusal::new(call.tool))
}
