//! The `Search` service.

use switchboard_proto::v1::{search_server::Search, *};

service!(Search(core) {
    fn read_model(_: Empty) -> ModelStatus { core.model_status().await? }
    fn reload_model(_: Empty) -> ModelStatus {
        core.services().meaning.reload().await;
        core.index_tools().await?;
        core.model_status().await?
    }
});
