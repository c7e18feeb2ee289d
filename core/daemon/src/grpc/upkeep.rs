//! The `Upkeep` service.

use switchboard_proto::v1::{upkeep_server::Upkeep, *};

use super::detached;

service!(Upkeep(core) {
    fn set_enabled(request: SetEnabledRequest) -> ReloadResponse {
        let core = core.clone();
        detached(async move { core.set_enabled(request).await }).await?
    }
    fn update_connector(request: UpdateRequest) -> UpdateReport {
        let core = core.clone();
        detached(async move { core.update_connector(request).await }).await?
    }
    fn read_log(request: LogRequest) -> LogText { core.read_log(request).await? }
    fn list_secrets(_: Empty) -> SecretList { core.list_secrets().await? }
    fn set_secret(request: SetSecretRequest) -> ReloadResponse {
        let core = core.clone();
        detached(async move { core.set_secret(request).await }).await?
    }
    fn read_pending(_: Empty) -> PendingEdits { core.pending_edits().await }
});
