//! Where each caller works: its session, its workspace and its project.

mod elsewhere;
mod moves;

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use switchboard_process::text::clip;
use switchboard_proto::v1::LocalFacts;
use switchboard_store::Store;

use crate::{
    changes::Changes,
    identity::{Agent, Caller},
    workspace::{
        LocateError, MAX_ID_BYTES, MAX_PROCESSES, MAX_SESSIONS_PER_AGENT, Projects, Session, Workspace,
        projects::Folder,
    },
};

/// How long a closed session is kept, in case its client attaches again.
const KEPT_CLOSED: Duration = Duration::from_secs(3600);

/// Who is at the other end of a socket, as the kernel reports it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    Edge,
    /// The core's own user, or an operator.
    Owner,
    OtherUser(u32),
}

/// What a caller says of where it works.
#[derive(Debug)]
pub struct Location {
    pub peer: Peer,
    pub local: Option<LocalFacts>,
    /// Empty unless it names one.
    pub project: String,
}

pub struct Sessions {
    pub projects: Projects,
    store: Store,
    changes: Changes,
    by_agent: Mutex<HashMap<String, Vec<Arc<Session>>>>,
}

impl Sessions {
    pub(crate) async fn load(store: &Store, changes: Changes) -> Result<Self, switchboard_store::Error> {
        let projects = Projects::load(store).await?;
        Ok(Self { projects, store: store.clone(), changes, by_agent: Mutex::default() })
    }

    /// Oldest first.
    pub fn list_open(&self) -> Vec<Arc<Session>> {
        let mut all = Vec::new();
        for own in self.by_agent.lock().values() {
            let open: Vec<_> = own.iter().filter(|session| session.is_open()).collect();
            let threads: Vec<_> = open.iter().filter(|session| !session.thread.is_empty()).collect();
            let is_stand_in = |session: &Session| threads.iter().any(|other| session.stands_in_for(other));
            all.extend(open.iter().filter(|session| !is_stand_in(session)).map(|&session| session.clone()));
        }
        all.sort_by_key(|session| session.since);
        all
    }

    /// Also those that have closed lately.
    pub fn of_agent(&self, agent: &str) -> Vec<Arc<Session>> {
        self.by_agent.lock().get(agent).cloned().unwrap_or_default()
    }

    /// A session of the client that has this process id, also one that has closed lately.
    pub fn run_by(&self, process: &str) -> Option<Arc<Session>> {
        self.by_agent
            .lock()
            .values()
            .flatten()
            .filter(|session| session.is_run_by(process))
            .max_by_key(|session| session.last_active())
            .cloned()
    }

    /// Fills in the caller's session and workspace.
    pub async fn locate(&self, caller: &mut Caller, location: Location) -> Result<(), LocateError> {
        let Location { peer, local, project } = location;
        // The scratch folder of a run outside any project must not become a project.
        let is_placeless = caller.agent.is_lane_run()
            && caller.agent.settings.projects.as_ref().is_some_and(|it| it.written().is_empty());
        let local = local.filter(|local| {
            (peer == Peer::Edge) == local.elsewhere.is_some() && !local.folder.is_empty() && !is_placeless
        });
        let workspace = match local {
            _ if !project.is_empty() => Some(self.named(&caller.agent, &project)?),
            Some(ref local @ LocalFacts { elsewhere: Some(ref there), .. }) => {
                let session = Box::pin(self.find_or_add_elsewhere(&caller.agent, local, there)).await?;
                session.touch(local);
                Some(caller.session.insert(session).workspace())
            }
            Some(local) if caller.agent.is_operator => Box::pin(self.around(local.folder.as_ref())).await?,
            Some(local) => {
                caller.session = match self
                    .find_for_server(&caller.agent.name, &local)
                    .filter(|_| !local.is_hook && peer == Peer::Owner)
                {
                    Some(session) => Some(session),
                    None => Box::pin(self.find_or_add(&caller.agent.name, &local, peer)).await?,
                };
                caller
                    .session
                    .as_ref()
                    .inspect(|session| session.touch(&local))
                    .map(|session| session.workspace())
            }
            None => None,
        };
        caller.workspace = workspace.filter(|workspace| caller.agent.may_work_in(workspace));
        Ok(())
    }

    /// Has the caller work in a folder in which its agent worked before, if that is still possible.
    pub async fn return_to(&self, caller: &mut Caller, path: &Path) {
        if caller.workspace.as_ref().is_none_or(|workspace| workspace.folder != path)
            && let Ok(folder) = Folder::read(path).await
            && let Ok(workspace) = self.projects.workspace(folder).await
            && caller.agent.may_work_in(&workspace)
        {
            caller.workspace = Some(Arc::new(workspace));
        }
    }

    /// The root of a known project. One that the agent may not work in is as good as unknown.
    pub fn named(&self, agent: &Agent, project: &str) -> Result<Arc<Workspace>, LocateError> {
        let workspace =
            self.projects.named(project).map(Workspace::at_root).filter(|root| agent.may_work_in(root));
        workspace.map(Arc::new).ok_or_else(|| LocateError::UnknownProject(clip(project, 100).to_owned()))
    }

    /// The workspace at a path. A repository becomes a project by this, and a plain folder does not.
    pub async fn around(&self, path: &Path) -> Result<Option<Arc<Workspace>>, LocateError> {
        let Ok(folder) = Folder::read(path).await else { return Ok(None) };
        Ok(match folder.checkout {
            Some(_) => Some(self.projects.workspace(folder).await?),
            None => self.projects.around(&folder.path).map(Workspace::at_root),
        }
        .map(Arc::new))
    }

    /// One process or thread may have sessions in several folders.
    fn of_window(
        &self,
        agent: &str,
        local: &LocalFacts,
        keep: impl Fn(&Session) -> bool,
    ) -> Vec<Arc<Session>> {
        let is_same = |session: &Session| {
            session.thread == local.thread
                && (!local.thread.is_empty() || local.processes.contains(&session.process))
        };
        let by_agent = self.by_agent.lock();
        by_agent
            .get(agent)
            .into_iter()
            .flatten()
            .filter(|session| is_same(session) && keep(session))
            .cloned()
            .collect()
    }

    fn find_for_server(&self, agent: &str, local: &LocalFacts) -> Option<Arc<Session>> {
        let folder = Path::new(&local.folder);
        self.of_window(agent, local, |session| {
            session.start.folder == folder || session.workspace().folder == folder
        })
        .pop()
    }

    /// A hook's folder follows the session's shell, which may have left the project.
    fn find_for_hook(
        &self,
        agent: &str,
        local: &LocalFacts,
        folder: Option<&Folder>,
    ) -> Option<Arc<Session>> {
        let is_in_project =
            |session: &Session| folder.is_some_and(|folder| folder.root() == session.start.root());
        let depth = |workspace: &Workspace| {
            Path::new(&local.folder).starts_with(&workspace.top).then(|| workspace.top.as_os_str().len())
        };
        let found = self.of_window(agent, local, |session| !local.is_start || is_in_project(session));
        found.into_iter().max_by_key(|session| {
            (
                session.is_open(),
                is_in_project(session),
                depth(&session.start).max(depth(&session.workspace())),
                session.last_active(),
            )
        })
    }

    fn find(&self, agent: &str, local: &LocalFacts, folder: Option<&Folder>) -> Option<Arc<Session>> {
        if local.is_hook {
            self.find_for_hook(agent, local, folder)
        } else {
            self.find_for_server(agent, local)
        }
    }

    async fn find_or_add(
        &self,
        agent: &str,
        local: &LocalFacts,
        peer: Peer,
    ) -> Result<Option<Arc<Session>>, LocateError> {
        let ids = || local.processes.iter().chain([&local.thread]);
        if local.processes.len() > MAX_PROCESSES || ids().any(|id| id.len() > MAX_ID_BYTES) {
            return Err(LocateError::TooLong);
        }
        // Servers run as the core's user, so nobody else may point one at a folder that is not theirs.
        let is_own = |folder: &Folder| !matches!(peer, Peer::OtherUser(uid) if uid != folder.owner);
        let Some(folder) = Folder::read(local.folder.as_ref()).await.ok().filter(is_own) else {
            return Ok(self.find(agent, local, None).filter(|_| peer == Peer::Owner));
        };
        let local = &LocalFacts { folder: folder.path.to_string_lossy().into_owned(), ..local.clone() };
        let process = local.processes.last().map_or("", String::as_str);
        let session = match self.find(agent, local, Some(&folder)) {
            Some(session) => session,
            None => match self
                .restore(
                    agent,
                    process,
                    &local.thread,
                    (!local.is_hook || local.is_start).then_some(&folder.path),
                )
                .await?
            {
                Some(session) => self.add(session)?,
                None => {
                    let start = Arc::new(self.projects.workspace(folder).await?);
                    return self.add(Session::new(agent, process, &local.thread, start)).map(Some);
                }
            },
        };
        if local.is_hook && !local.is_subagent {
            self.follow(&session, folder).await?;
        }
        Ok(Some(session))
    }

    /// Several of a window's servers may arrive at once, and the first one's session stands.
    fn add(&self, session: Session) -> Result<Arc<Session>, LocateError> {
        let mut by_agent = self.by_agent.lock();
        let own = by_agent.entry(session.agent.clone()).or_default();
        if let Some(known) = own.iter().find(|known| known.id == session.id) {
            return Ok(known.clone());
        }
        if own.len() >= MAX_SESSIONS_PER_AGENT {
            own.remove(own.iter().position(|known| !known.is_open()).ok_or(LocateError::TooManySessions)?);
        }
        let session = Arc::new(session);
        for known in own.iter() {
            if known.stands_in_for(&session) {
                session.set_stand_in(known);
            } else if session.stands_in_for(known) {
                known.set_stand_in(&session);
            }
        }
        own.push(session.clone());
        Ok(session)
    }

    pub fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        self.by_agent.lock().retain(|agent, _| is_known(agent));
    }

    pub fn sweep(&self) {
        for own in self.by_agent.lock().values_mut() {
            own.retain(|session| session.closed_for().is_none_or(|closed| closed < KEPT_CLOSED));
        }
    }
}
