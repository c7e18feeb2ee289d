//! `resume_call`: takes up a call that was answered "pending".

use serde_json::json;

use super::{Invocation, Outcome, OwnTool};
use crate::{pipeline::CallError, policy::Request};

pub(super) static TOOL: OwnTool = OwnTool {
    name: "resume_call",
    is_listed: |agent| !agent.settings.ask.is_empty(),
    // A lender's `ask:` holds its borrower's calls too.
    works_unlisted: true,
    describe: |_| {
        json!({
            "description": "Waits for the operator's decision on a call that was answered \"pending\". \
                            If it is approved, runs it once, with its original arguments.",
            "inputSchema": {
                "type": "object",
                "properties": { "id": { "type": "string", "description": "From the pending answer." } },
                "required": ["id"],
            },
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "openWorldHint": true },
        })
    },
    run: |call| Box::pin(run(call)),
};

async fn run(call: Invocation) -> Result<Outcome, String> {
    let stored = call.gateway.approvals.stored(&call.caller.agent.name, &call.text("id")?);
    let stored = stored.filter(|stored| call.scope.as_ref().is_none_or(|scope| *scope == stored.connector));
    let stored = stored.ok_or_else(|| CallError::NotHeld.to_string())?;
    let Request { params, meta, wants_progress, .. } = call.request;
    let mut request = Request { meta, wants_progress, ..stored };
    // These are the client's answers to a server's question, if the call has come to that.
    for key in ["requestState", "inputResponses"] {
        params.get(key).into_iter().for_each(|value| request.params.set_raw(key, value.clone()));
    }
    Ok(Outcome::Forward(request))
}
