//! Where work happens: projects, the workspaces in them, and the sessions that work there.

mod activity;
pub(crate) mod projects;
mod session;

pub use activity::Activity;
use projects::MAX_PROJECTS;
pub use projects::{Project, Projects, Workspace};
pub use session::Session;

use crate::{Error, ErrorCode};

pub(crate) const MAX_SESSIONS_PER_AGENT: usize = 1024;
pub(crate) const MAX_PROCESSES: usize = 16;
pub(crate) const MAX_ID_BYTES: usize = 200;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LocateError {
    #[error("the folder in which this client works does not exist, or Switchboard cannot read it")]
    NoFolder,
    #[error("no project that this agent may work in is named {0:?}. `sb projects` has the names.")]
    UnknownProject(String),
    #[error(
        "the session's description has over {MAX_PROCESSES} processes, or an id over {MAX_ID_BYTES} bytes"
    )]
    TooLong,
    #[error("this agent already has {MAX_SESSIONS_PER_AGENT} sessions open")]
    TooManySessions,
    #[error("Switchboard already knows {MAX_PROJECTS} projects")]
    TooManyProjects,
    #[error(transparent)]
    Store(#[from] switchboard_store::Error),
}

impl From<LocateError> for Error {
    fn from(error: LocateError) -> Self {
        let code = match error {
            LocateError::UnknownProject(_) => ErrorCode::UnknownProject,
            LocateError::NoFolder | LocateError::TooLong => ErrorCode::InvalidRequest,
            LocateError::TooManySessions | LocateError::TooManyProjects => ErrorCode::Busy,
            LocateError::Store(_) => ErrorCode::StorageFailed,
        };
        Self::new(code, error)
    }
}
