//! What the runner asks and tells the core on this machine, as its operator.

use switchboard_proto::{
    admin::{AdminApi, explain, explain_error},
    v1::{Empty, NotifyRequest, RunRecord, TaskId, TaskLocation},
};
use tonic::Code;

use crate::api::{Api, ApiError};

async fn core() -> Result<AdminApi, ApiError> {
    AdminApi::running().await.map_err(|error| ApiError::Outage(explain_error(&error)))
}

/// `None` if the runner works for a Switchboard that is another user's, or elsewhere.
pub async fn locate(api: &Api, id: &str) -> Result<Option<TaskLocation>, ApiError> {
    let may_be_elsewhere = matches!(api, Api::Rest(_));
    let core = match core().await {
        Err(_) if may_be_elsewhere => return Ok(None),
        core => core?,
    };
    match core.tasks().locate_task(TaskId { id: id.to_owned() }).await {
        Ok(location) => Ok(Some(location.into_inner())),
        Err(status)
            if may_be_elsewhere && matches!(status.code(), Code::NotFound | Code::PermissionDenied) =>
        {
            Ok(None)
        }
        Err(status) => Err(ApiError::Outage(explain(&status))),
    }
}

pub async fn is_enabled(agent: &str) -> Result<bool, ApiError> {
    let names = core()
        .await?
        .console()
        .read_names(Empty {})
        .await
        .map_err(|status| ApiError::Outage(explain(&status)))?;
    Ok(names.get_ref().agents.iter().any(|name| name == agent))
}

pub async fn record(record: RunRecord) -> Result<(), ApiError> {
    match core().await?.tasks().record_run(record).await {
        Err(status) if status.code() != Code::NotFound => Err(ApiError::Outage(explain(&status))),
        _ => Ok(()),
    }
}

/// The journal has it too, so a failure is not reported.
pub async fn notify(text: String) {
    if let Ok(core) = core().await {
        let _ = core.admin().notify(NotifyRequest { text }).await;
    }
}
