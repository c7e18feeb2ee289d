//! The core's part in search by meaning: the model's status, and vectors for the tools.

use std::{sync::Arc, time::Duration};

use switchboard_config::agents::ToolListing;
use switchboard_gateway::catalog::{View, ranking};
use switchboard_model::Error;
use switchboard_process::embedding;
use switchboard_proto::v1::ModelStatus;

use crate::{blocking, core::Core};

/// Connectors come up one after another.
const SETTLING: Duration = Duration::from_secs(2);

impl Core {
    pub async fn model_status(&self) -> Result<ModelStatus, Error> {
        let status = self.services().meaning.status().await?;
        Ok(ModelStatus {
            name: status.state.model,
            folder: self.layout.data.join(embedding::FOLDER).display().to_string(),
            indexed: status.vectors.into_iter().map(|(name, count)| (name, count as u64)).collect(),
            waiting: status.waiting as u64,
            failure: status.state.failure,
            helper_pid: status.state.helper_pid,
        })
    }

    /// So that no search has to wait for them. Those of a single project's connectors are made at its first.
    pub async fn index_tools(&self) -> Result<(), Error> {
        let is_searched = self
            .gateway
            .policy()
            .registry
            .agents()
            .any(|agent| matches!(agent.settings.tools, ToolListing::Search | ToolListing::Both));
        if is_searched && self.services().meaning.has_model() {
            let view = View::now(self.services(), &self.operator(), None);
            self.services().meaning.prepare(blocking(move || ranking::sentences(&view)).await).await?;
        }
        Ok(())
    }
}

pub async fn follow_tools(core: Arc<Core>) {
    let mut lists = core.services().changes.watch_lists();
    loop {
        tokio::time::sleep(SETTLING).await;
        lists.mark_unchanged();
        // A search asks for what is missing.
        let _ = core.index_tools().await;
        if lists.changed().await.is_err() {
            return;
        }
    }
}
