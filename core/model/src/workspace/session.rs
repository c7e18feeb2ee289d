//! One open window of a client.

use std::{
    fmt,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use switchboard_process::procfs;
use switchboard_proto::v1::{HookEvent, LocalFacts};

use super::{Activity, MAX_ID_BYTES, Workspace};

/// A session that no `sb stdio` has attached to counts as open for this long after it was last heard.
const UNATTACHED_LIFETIME: Duration = Duration::from_secs(600);
const NAME_DIGITS: usize = 6;

pub struct Session {
    /// The same for the same window after a restart.
    pub id: String,
    /// Such as `claude-code@3f9a1c`.
    pub name: String,
    pub agent: String,
    pub since: Timestamp,
    pub(crate) process: String,
    /// Empty unless the client runs all its windows in one process.
    pub(crate) thread: String,
    /// The ids of the processes above the window's, one of which may be another window.
    pub(crate) ancestors: Vec<String>,
    pub(crate) start: Arc<Workspace>,
    state: Mutex<State>,
}

struct State {
    workspace: Arc<Workspace>,
    last_active: Timestamp,
    activity: Activity,
    /// The window of each `sb stdio` that is attached.
    attached: Vec<String>,
    was_attached: bool,
    /// When its client said that this thread is over.
    ended: Option<Instant>,
    open_until: Instant,
    /// A client names its thread only in calls, so until then its servers are attached to this one.
    stand_in: Option<Arc<Session>>,
    /// As its latest hook named it.
    conversation: String,
    /// As a session on another machine has reported it.
    branch: Option<String>,
}

/// Keeps a session open.
pub struct Attachment {
    session: Arc<Session>,
    window: String,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut state = self.session.state.lock();
        if let Some(index) = state.attached.iter().position(|window| *window == self.window) {
            state.attached.swap_remove(index);
        }
        state.open_until = Instant::now();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl Session {
    /// It is closed until it is heard from.
    pub(crate) fn new(agent: &str, process: &str, thread: &str, start: Arc<Workspace>) -> Self {
        let window = if thread.is_empty() { process } else { thread };
        let id = hex::encode(Sha256::digest(format!("{agent}\0{window}\0{}", start.folder.display())));
        let since = Timestamp::now();
        let state = State {
            workspace: start.clone(),
            last_active: since,
            activity: Activity::default(),
            attached: Vec::new(),
            was_attached: false,
            ended: None,
            open_until: Instant::now(),
            stand_in: None,
            conversation: String::new(),
            branch: None,
        };
        Self {
            name: format!("{agent}@{}", &id[..NAME_DIGITS]),
            id,
            agent: agent.to_owned(),
            since,
            process: process.to_owned(),
            thread: thread.to_owned(),
            ancestors: procfs::find(process)
                .into_iter()
                .flat_map(|window| procfs::lineage(window.parent))
                .map(|above| above.id())
                .collect(),
            start,
            state: Mutex::new(state),
        }
    }

    pub fn workspace(&self) -> Arc<Workspace> {
        self.state.lock().workspace.clone()
    }

    /// It may read the disk.
    pub fn branch(&self) -> Option<String> {
        self.workspace().branch().or_else(|| self.state.lock().branch.clone())
    }

    pub fn last_active(&self) -> Timestamp {
        self.state.lock().last_active
    }

    /// `None` while it is open.
    pub fn closed_for(&self) -> Option<Duration> {
        let state = self.state.lock();
        if let Some(ended) = state.ended {
            return Some(ended.elapsed());
        }
        let stand_in = state.stand_in.as_ref().filter(|_| !state.was_attached);
        if !state.attached.is_empty() || stand_in.is_some_and(|stand_in| stand_in.is_open()) {
            return None;
        }
        Instant::now().checked_duration_since(state.open_until)
    }

    pub fn is_open(&self) -> bool {
        self.closed_for().is_none()
    }

    /// The folder in which it started.
    pub fn start_folder(&self) -> &Path {
        &self.start.folder
    }

    /// The same for all the sessions of one window.
    pub(crate) fn window(&self) -> &str {
        if self.is_thread() { &self.thread } else { &self.process }
    }

    pub(crate) fn conversation(&self) -> String {
        self.state.lock().conversation.clone()
    }

    pub fn is_thread(&self) -> bool {
        !self.thread.is_empty()
    }

    /// Whether this process is its client, by the word of an `sb stdio` that it has run.
    pub(crate) fn is_run_by(&self, process: &str) -> bool {
        self.process == process && self.state.lock().was_attached
    }

    pub fn has_window(&self, window: &str) -> bool {
        self.state.lock().attached.iter().any(|attached| attached == window)
    }

    pub fn activity(&self) -> Activity {
        self.state.lock().activity
    }

    /// The operator's wakes are not counted.
    pub fn note_wake(&self, is_counted: bool) {
        self.state.lock().activity.wake(is_counted);
    }

    pub(crate) fn touch(&self, local: &LocalFacts) {
        let (mut state, event) = (self.state.lock(), local.event());
        if !local.conversation.is_empty() && local.conversation.len() <= MAX_ID_BYTES {
            state.conversation.clone_from(&local.conversation);
        }
        state.branch = local.elsewhere.as_ref().and_then(|there| there.branch.clone());
        state.ended = (event == HookEvent::End && self.is_thread()).then(Instant::now);
        if state.ended.is_some() {
            return;
        }
        state.activity.hear(event, Instant::now());
        state.last_active = Timestamp::now();
        if !state.was_attached {
            state.open_until = Instant::now() + UNATTACHED_LIFETIME;
        }
    }

    pub fn attach(self: &Arc<Self>, window: String) -> Attachment {
        let mut state = self.state.lock();
        state.attached.push(window.clone());
        state.was_attached = true;
        Attachment { session: self.clone(), window }
    }

    pub(crate) fn move_to(&self, workspace: Arc<Workspace>) {
        self.state.lock().workspace = workspace;
    }

    pub fn stands_in_for(&self, other: &Self) -> bool {
        self.thread.is_empty()
            && !other.thread.is_empty()
            && (&self.agent, &self.process, &self.start.folder)
                == (&other.agent, &other.process, &other.start.folder)
    }

    pub(crate) fn set_stand_in(&self, stand_in: &Arc<Self>) {
        self.state.lock().stand_in = Some(stand_in.clone());
    }
}
