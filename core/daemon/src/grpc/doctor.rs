//! The `Doctor` service.

use std::sync::Arc;

use switchboard_proto::v1::{
    Empty, Examination,
    doctor_server::{Doctor, DoctorServer},
};
use tonic::{Request, Response, Status, service::Routes};

use crate::{core::Core, doctor};

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(DoctorServer::new(Service(core.clone())))
}

struct Service(Arc<Core>);

#[tonic::async_trait]
impl Doctor for Service {
    async fn examine(&self, _: Request<Empty>) -> Result<Response<Examination>, Status> {
        Ok(Response::new(Examination { checks: doctor::examine(self.0.clone()).await }))
    }
}
