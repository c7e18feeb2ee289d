//! The operator's part of tasks that no tool offers.

use std::sync::Arc;

use switchboard_proto::v1::{
    AddBoardRequest, AddBoardResponse,
    tasks_server::{Tasks, TasksServer},
};
use tonic::{Request, Response, Status, service::Routes};

use crate::core::Core;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(TasksServer::new(Service(core.clone())))
}

struct Service(Arc<Core>);

#[tonic::async_trait]
impl Tasks for Service {
    async fn add_board(
        &self,
        request: Request<AddBoardRequest>,
    ) -> Result<Response<AddBoardResponse>, Status> {
        let AddBoardRequest { slug, name } = request.into_inner();
        self.0.team.tasks.add_board(slug.clone(), name).await?;
        Ok(Response::new(AddBoardResponse { slug }))
    }
}
