//! The sessions of clients on other machines. All that is known of them is their own word.

use std::sync::Arc;

use switchboard_proto::v1::{Elsewhere, LocalFacts};

use super::Sessions;
use crate::{
    identity::Agent,
    workspace::{LocateError, MAX_ID_BYTES, MAX_PROCESSES, Session, Workspace},
};

const MAX_FOLDER_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 1024;

impl Sessions {
    pub(super) async fn find_or_add_elsewhere(
        &self,
        agent: &Agent,
        local: &LocalFacts,
        there: &Elsewhere,
    ) -> Result<Arc<Session>, LocateError> {
        let mut ids = local.processes.iter().chain([&local.thread, &there.machine]);
        if local.processes.len() > MAX_PROCESSES
            || ids.any(|id| id.len() > MAX_ID_BYTES)
            || local.folder.len() > MAX_FOLDER_BYTES
            || there.remote().len().max(there.branch().len()) > MAX_NAME_BYTES
        {
            return Err(LocateError::TooLong);
        }
        // No id of a process or a thread here has this form.
        let own =
            |id: &String| if id.is_empty() { String::new() } else { format!("({}) {id}", there.machine) };
        let window = LocalFacts {
            processes: local.processes.iter().map(own).collect(),
            thread: own(&local.thread),
            ..LocalFacts::default()
        };
        let folder = Workspace::elsewhere(&there.machine, &local.folder, None).folder;
        // A hook's folder follows the session's shell, which may have left the project.
        let may_have_left = local.is_hook && !local.is_start;
        let found =
            self.of_window(&agent.name, &window, |session| may_have_left || session.start.folder == folder);
        if let Some(session) = found
            .into_iter()
            .max_by_key(|session| (session.is_open(), session.start.folder == folder, session.last_active()))
        {
            return Ok(session);
        }
        let project = match &there.remote {
            Some(remote) => self.projects.with_remote(remote, agent.settings.projects.as_ref()).await?,
            None => None,
        };
        let start = Arc::new(Workspace::elsewhere(&there.machine, &local.folder, project));
        self.add(Session::new(
            &agent.name,
            window.processes.last().map_or("", String::as_str),
            &window.thread,
            start,
        ))
    }
}
