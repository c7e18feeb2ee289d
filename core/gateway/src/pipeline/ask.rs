//! The stages for `ask:` and the guard, which hold a call until the operator decides.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use switchboard_audit::Record;
use switchboard_model::{
    Error, ErrorCode,
    call::Call,
    policy::{Decision, Permit},
};

use switchboard_proto::{json, v1::StandingApproval};

use super::authorize;
use crate::Gateway;

/// The folder on which the call acts, where that depends on the caller. An approval holds for no other.
pub(crate) fn folder_of(gateway: &Gateway, call: &Call) -> Option<PathBuf> {
    gateway.services.connectors.get(&call.connector).ok()?.folder_for(&call.caller).map(Path::to_owned)
}

/// A model may repeat a pending call instead of resuming it. The held call, which the operator saw,
/// then takes its place.
pub(super) async fn recognize_repeat(gateway: &Gateway, call: Arc<Call>) -> Result<Arc<Call>, Error> {
    let approvals = &gateway.approvals;
    match &call.resumes {
        Some(id) if approvals.is_held_elsewhere(id, &folder_of(gateway, &call)) => {
            let text = "that call was held in another workspace, and can be resumed only there";
            Err(Error::new(ErrorCode::HeldElsewhere, text))
        }
        None if approvals.has_pending(&call.caller.agent.name) => {
            let (policy, folder) = (gateway.policy(), folder_of(gateway, &call));
            Ok(Box::pin(approvals.repeated(&policy, &call, folder)).await.map_or(call, Arc::new))
        }
        _ => Ok(call),
    }
}

/// A call that is held already waits for its own decision.
async fn standing_for(gateway: &Gateway, call: &Arc<Call>, is_guarded: bool) -> Option<StandingApproval> {
    let (approvals, policy, folder) = (gateway.approvals.clone(), gateway.policy(), folder_of(gateway, call));
    let call = call.resumes.is_none().then(|| call.clone())?;
    json::off_thread_if_heavy(10 * call.size(), move || {
        approvals.standing.covering(&policy, &call, folder.as_deref(), is_guarded)
    })
    .await
}

/// The call is held `as_sent`, and its arguments are limited afresh when it is resumed.
pub(super) async fn permit(
    gateway: &Gateway,
    decision: Decision,
    as_sent: &Arc<Call>,
    record: &mut Record,
) -> Result<Permit, Error> {
    let call = decision.call().clone();
    let mark = match decision {
        Decision::Allow(permit) => return Ok(permit),
        Decision::Ask(pending) => pending.mark,
    };
    match Box::pin(standing_for(gateway, &call, mark.is_some())).await {
        Some(standing) => record.approval = Some(standing.id),
        None => {
            Box::pin(gateway.approvals.ask(
                &gateway.policy(),
                as_sent,
                folder_of(gateway, as_sent),
                mark,
                record,
            ))
            .await?
        }
    }
    // The policy may have changed during the wait.
    Ok(match authorize::decide(gateway, &call).await? {
        Decision::Allow(permit) => permit,
        Decision::Ask(pending) => pending.approved(),
    })
}
