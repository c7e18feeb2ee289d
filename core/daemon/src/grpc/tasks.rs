//! The `Tasks` service.

use std::sync::Arc;

use futures::{StreamExt, stream};
use switchboard_model::{Error, identity::Agent};
use switchboard_proto::v1::{tasks_server::Tasks, *};
use tonic::{Request, Response};

use super::{Reply, Service, Streamed};
use crate::core::Core;

/// Ends a lane key when dropped.
struct HeldKey(Arc<Core>, [u8; 32], Arc<Agent>);

impl Drop for HeldKey {
    fn drop(&mut self) {
        self.0.services().access.end_lane_key(self.1, &self.2);
        self.0.gateway.forget_absent_agents();
    }
}

#[tonic::async_trait]
impl Tasks for Service {
    async fn add_board(&self, request: Request<AddBoardRequest>) -> Reply<AddBoardResponse> {
        let AddBoardRequest { slug, name } = request.into_inner();
        self.0.team.tasks.add_board(slug.clone(), name).await?;
        Ok(Response::new(AddBoardResponse { slug }))
    }

    async fn locate_task(&self, request: Request<TaskId>) -> Reply<TaskLocation> {
        Ok(Response::new(self.0.team.tasks.locate(request.into_inner().id).await?))
    }

    type HoldLaneKeyStream = Streamed<Empty>;

    async fn hold_lane_key(&self, request: Request<LaneKey>) -> Reply<Self::HoldLaneKeyStream> {
        let LaneKey { sha256, run } = request.into_inner();
        let digest =
            sha256[..].try_into().map_err(|_| Error::invalid_arguments("sha256 must have 32 bytes"))?;
        let agent = self.0.team.tasks.lane_agent(run).await?;
        self.0.services().access.add_lane_key(digest, agent.clone());
        let held = HeldKey(self.0.clone(), digest, agent);
        let until_stop = async move {
            held.0.stopping.cancelled().await;
            drop(held)
        };
        let messages = stream::iter([Ok(Empty {})]).chain(stream::pending());
        Ok(Response::new(Box::pin(messages.take_until(until_stop))))
    }

    async fn record_run(&self, request: Request<RunRecord>) -> Reply<Empty> {
        self.0.team.tasks.record_run(request.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn settle_branch(&self, request: Request<BranchSettlement>) -> Reply<Empty> {
        self.0.team.tasks.settle_branch(request.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }
}
