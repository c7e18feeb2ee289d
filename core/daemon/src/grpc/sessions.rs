//! The `Sessions` service.

use std::sync::Arc;

use switchboard_model::workspace::Session;
use switchboard_proto::v1::{sessions_server::Sessions, *};

use crate::core::Core;

impl Core {
    fn open_sessions(&self) -> Vec<SessionInfo> {
        let policy = self.gateway.policy();
        let describe = |session: Arc<Session>| {
            let workspace = session.workspace();
            SessionInfo {
                name: session.name.clone(),
                agent: session.agent.clone(),
                project: workspace.project_name().map(str::to_owned),
                workspace: workspace.folder.display().to_string(),
                since: session.since.into(),
                last_active: session.last_active().into(),
                allowed: policy
                    .registry
                    .get(&session.agent)
                    .is_some_and(|agent| agent.may_work_in(&workspace)),
            }
        };
        self.services().sessions.list_open().into_iter().map(describe).collect()
    }
}

service!(Sessions(core) {
    fn list_sessions(_: Empty) -> SessionList { SessionList { sessions: core.open_sessions() } }
    fn list_projects(_: Empty) -> ProjectList {
        let sessions = core.open_sessions();
        let projects = core.services().sessions.projects.all().into_iter().map(|project| {
            let own = sessions.iter().filter(|session| session.project.as_ref() == Some(&project.name));
            ProjectInfo {
                name: project.name.clone(),
                root: project.root.display().to_string(),
                remote: project.remote.clone(),
                former_roots: project.former_roots.iter().map(|root| root.display().to_string()).collect(),
                sessions: own.map(|session| session.name.clone()).collect(),
            }
        });
        ProjectList { projects: projects.collect() }
    }
});
