//! The `Sessions` service.

use switchboard_proto::v1::{sessions_server::Sessions, *};

service!(Sessions(core) {
    fn list_sessions(_: Empty) -> SessionList { SessionList { sessions: core.team.tasks.open_sessions().await } }
    fn list_projects(_: Empty) -> ProjectList {
        let sessions = core.team.tasks.open_sessions().await;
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
