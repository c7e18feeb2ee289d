//! The `Sessions` service.

use std::sync::Arc;

use switchboard_model::{time::iso_time, workspace::Session};
use switchboard_proto::v1::{
    Empty, ProjectInfo, ProjectList, SessionInfo, SessionList,
    sessions_server::{Sessions, SessionsServer},
};
use tonic::{Request, Response, Status, service::Routes};

use crate::core::Core;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(SessionsServer::new(Service(core.clone())))
}

struct Service(Arc<Core>);

impl Service {
    fn sessions(&self) -> Vec<SessionInfo> {
        let policy = self.0.gateway.policy();
        let describe = |session: Arc<Session>| {
            let workspace = session.workspace();
            SessionInfo {
                name: session.name.clone(),
                agent: session.agent.clone(),
                project: workspace.project_name().map(str::to_owned),
                workspace: workspace.folder.display().to_string(),
                since: iso_time(session.since),
                last_active: iso_time(session.last_active()),
                allowed: policy
                    .registry
                    .get(&session.agent)
                    .is_some_and(|agent| agent.may_work_in(&workspace)),
            }
        };
        self.0.services().sessions.list_open().into_iter().map(describe).collect()
    }
}

#[tonic::async_trait]
impl Sessions for Service {
    async fn list_sessions(&self, _: Request<Empty>) -> Result<Response<SessionList>, Status> {
        Ok(Response::new(SessionList { sessions: self.sessions() }))
    }

    async fn list_projects(&self, _: Request<Empty>) -> Result<Response<ProjectList>, Status> {
        let sessions = self.sessions();
        let projects = self.0.services().sessions.projects.all().into_iter().map(|project| {
            let own = sessions.iter().filter(|session| session.project.as_ref() == Some(&project.name));
            ProjectInfo {
                name: project.name.clone(),
                root: project.root.display().to_string(),
                remote: project.remote.clone(),
                former_roots: project.former_roots.iter().map(|root| root.display().to_string()).collect(),
                sessions: own.map(|session| session.name.clone()).collect(),
            }
        });
        Ok(Response::new(ProjectList { projects: projects.collect() }))
    }
}
