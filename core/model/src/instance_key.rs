//! A connector runs once for each instance key. One that is shared has none.

use std::path::PathBuf;

use crate::identity::Caller;

/// The callers that one process of an isolated connector serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstanceKey {
    Agent(String),
    /// The folder, and its id in case it is removed and made again.
    Workspace(PathBuf, Option<String>),
    /// `folder` is set if the session needs another process in each workspace.
    Session {
        agent: String,
        id: String,
        folder: Option<PathBuf>,
    },
}

impl InstanceKey {
    pub fn workspace_of(caller: &Caller) -> Self {
        let workspace = caller.workspace.as_ref();
        Self::Workspace(
            workspace.map(|own| own.folder.clone()).unwrap_or_default(),
            workspace.and_then(|own| own.file_id.clone()),
        )
    }

    /// Without a session, the window that a client names stands for one, in each project.
    pub fn session_of(caller: &Caller, is_by_folder: bool) -> Self {
        let workspace = caller.workspace.as_ref().filter(|_| is_by_folder || caller.session.is_none());
        Self::Session {
            agent: caller.agent.name.clone(),
            id: caller
                .session
                .as_ref()
                .map_or_else(|| format!("/{}", caller.window), |session| session.id.clone()),
            folder: workspace.map(|workspace| workspace.folder.clone()),
        }
    }

    pub fn agent(&self) -> Option<&str> {
        match self {
            Self::Agent(agent) | Self::Session { agent, .. } => Some(agent),
            Self::Workspace(..) => None,
        }
    }

    pub fn includes(&self, caller: &Caller) -> bool {
        match self {
            Self::Agent(agent) => *agent == caller.agent.name,
            Self::Workspace(..) => *self == Self::workspace_of(caller),
            Self::Session { folder, .. } => *self == Self::session_of(caller, folder.is_some()),
        }
    }
}
