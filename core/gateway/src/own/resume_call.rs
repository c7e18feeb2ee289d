//! `resume_call`: takes up a call that was answered "pending".

use serde_json::json;
use switchboard_model::Error;

use super::{Invocation, Outcome, OwnTool};
use crate::approvals::{ROUND_KEYS, not_held};

pub(super) static TOOL: OwnTool = OwnTool {
    name: "resume_call",
    is_listed: |agent| !agent.settings.ask.is_empty() || agent.settings.guard,
    // A lender's `ask:` and guard hold its borrower's calls too.
    works_unlisted: true,
    describe: |_| {
        Some(json!({
            "description": "Waits for the operator's decision on a call that was answered \"pending\". \
                            If it is approved, runs it once, with its original arguments.",
            "inputSchema": {
                "type": "object",
                "properties": { "id": { "type": "string", "description": "From the pending answer." } },
                "required": ["id"],
            },
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "openWorldHint": true },
        }))
    },
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(invocation: Invocation) -> Result<Outcome, Error> {
    let (id, Invocation { gateway, scope, call: now, .. }) = (invocation.text("id")?, invocation);
    let is_answering = now.params.string("requestState").is_some();
    let stored = gateway.approvals.stored(&gateway.policy(), &id, &now, is_answering);
    let mut call =
        stored.filter(|call| scope.is_none_or(|scope| scope == call.connector)).ok_or_else(not_held)?;
    if is_answering {
        call.params.retain(|key| !ROUND_KEYS.contains(&key));
        let answers = now.params.iter().filter(|(key, _)| ROUND_KEYS.contains(key));
        answers.for_each(|(key, value)| call.params.set_raw(key, value.clone()));
    }
    Ok(Outcome::Forward(call))
}
