//! Which sessions are open, where, and on what.

use std::{collections::HashMap, time::Instant};

use serde_json::{Value, json};
use switchboard_proto::v1::{
    SessionInfo,
    session_info::{HeldTask, State},
};
use switchboard_store::{Error, rusqlite::Connection};

use super::Tasks;
use crate::scope::Scope;

const MAX_LISTED: usize = 50;

/// By the name of a session, or of the agent of a lane's run.
fn held_tasks(db: &Connection) -> Result<HashMap<String, Vec<HeldTask>>, Error> {
    let mut query = db.prepare_cached(
        "SELECT coalesce(run.agent, held.session), id, title
         FROM task_windows held CROSS JOIN tasks ON id = held.task_id
         LEFT JOIN task_watchers run ON run.task_id = id AND role = 'run' AND held.session = ''
         WHERE claim_lock NOT NULL ORDER BY number",
    )?;
    let mut held = HashMap::<String, Vec<HeldTask>>::new();
    for row in query.query_map([], |row| row.try_into())? {
        let (holder, id, title) = row?;
        held.entry(holder).or_default().push(HeldTask { id, title });
    }
    Ok(held)
}

impl Tasks {
    /// Oldest first.
    pub async fn open_sessions(&self) -> Vec<SessionInfo> {
        let (sessions, policy) = (self.context.sessions().list_open(), self.context.policy());
        // The sessions are in memory, and a lost database must not hide them.
        let mut held = self.context.store().read(held_tasks).await.unwrap_or_default();
        let bell = self.context.bell.clone();
        let describing = tokio::task::spawn_blocking(move || {
            let described = sessions.into_iter().map(|session| {
                let (workspace, agent) = (session.workspace(), policy.registry.caller_named(&session.agent));
                let can_be_woken = agent.is_some_and(|agent| bell.can_wake(&session, agent));
                let state = match session.activity().state(Instant::now()) {
                    // Its hook has waited since before the core started.
                    State::Open if can_be_woken => State::Idle,
                    state => state,
                };
                SessionInfo {
                    name: session.name.clone(),
                    agent: session.agent.clone(),
                    project: workspace.project_name().map(str::to_owned),
                    workspace: workspace.folder.display().to_string(),
                    since: session.since.into(),
                    last_active: session.last_active().into(),
                    allowed: agent.is_some_and(|agent| agent.may_work_in(&workspace)),
                    state: state.into(),
                    branch: session.branch(),
                    tasks: held
                        .remove(&session.name)
                        .or_else(|| held.remove(&session.agent))
                        .unwrap_or_default(),
                    can_be_woken,
                }
            });
            described.collect()
        });
        describing.await.unwrap_or_default()
    }

    /// The latest to be active, for an agent, and how many there are.
    pub(super) async fn sessions_in(&self, scope: &Scope) -> (Vec<Value>, usize) {
        let mut sessions = self.open_sessions().await;
        sessions.retain(|session| session.allowed && scope.shows(session.project()));
        sessions.sort_by_key(|session| std::cmp::Reverse(session.last_active.get()));
        let short = |session: &SessionInfo| {
            let tasks: Vec<&String> = session.tasks.iter().map(|task| &task.id).collect();
            let SessionInfo { name, project, branch, .. } = session;
            json!({ "name": name, "project": project, "branch": branch, "state": session.state(), "tasks": tasks })
        };
        (sessions.iter().take(MAX_LISTED).map(short).collect(), sessions.len())
    }
}
