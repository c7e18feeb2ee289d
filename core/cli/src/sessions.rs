//! `sb sessions` and `sb projects`.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use switchboard_process::output::Output;
use switchboard_proto::{admin::AdminApi, v1::Empty};

use crate::table::{self, Gap, Left, Right};

pub async fn sessions(output: Output) -> Result<()> {
    let list = AdminApi::running().await?.sessions().list_sessions(Empty {}).await?;
    output.report(&list.into_inner().sessions, |sessions| {
        if sessions.is_empty() {
            return eprintln!("No session is open. Each window of a client that runs `sb stdio` is one.");
        }
        let columns = [Left(24), Left(16), Left(20), Left(8), Left(10)];
        table::row(&columns, &[&"SESSION", &"PROJECT", &"BRANCH", &"STATE", &"ACTIVE", &"WORKSPACE"]);
        for session in sessions {
            let (project, active) =
                (session.project.as_deref().unwrap_or("-"), ago(session.last_active.get()));
            let remark = if session.allowed { "" } else { " (outside its agent's `projects`)" };
            let (branch, workspace) =
                (session.branch.as_deref().unwrap_or("-"), session.workspace.clone() + remark);
            table::row(&columns, &[&session.name, &project, &branch, &session.state(), &active, &workspace]);
            session.tasks.iter().for_each(|task| say!("  on {}  {}", task.id, task.title));
        }
    })
}

pub async fn projects(output: Output) -> Result<()> {
    let mut client = AdminApi::any().await?.sessions();
    output.report(&client.list_projects(Empty {}).await?.into_inner().projects, |projects| {
        if projects.is_empty() {
            return eprintln!("No projects yet. One appears when a client is opened in its folder.");
        }
        let columns = [Left(24), Right(8), Gap];
        table::row(&columns, &[&"PROJECT", &"SESSIONS", &"FOLDER"]);
        for project in projects {
            let remote = project
                .remote
                .as_ref()
                .filter(|remote| !project.root.ends_with(*remote))
                .map(|remote| format!(" ({remote})"))
                .unwrap_or_default();
            let folder = format!("{}{remote}", project.root);
            table::row(&columns, &[&project.name, &project.sessions.len(), &folder]);
        }
    })
}

/// In its largest unit, such as `3m ago`.
pub fn ago(time: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(time).as_secs();
    let whole = humantime::format_duration(Duration::from_secs(seconds.max(0).unsigned_abs())).to_string();
    format!("{} ago", whole.split(' ').next().unwrap_or_default())
}
