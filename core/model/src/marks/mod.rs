//! Who has read untrusted content. A mark is a window's, or else its agent's. It outlives a restart,
//! and travels with the [`items`] that its holder writes.

pub mod items;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchboard_process::procfs;
use switchboard_proto::v1::{Mark, MarkList, Marked, Paging};
use switchboard_store::{Error, Store, rusqlite::Connection};

use crate::{
    identity::{Agent, AgentRegistry, Caller},
    sessions::Sessions,
    workspace::Session,
};

/// How long after its last read a closed window's conversation may be resumed with its mark.
const KEPT: SignedDuration = SignedDuration::from_hours(90 * 24);
/// Past this many windows of one agent, the closed ones that read longest ago are forgotten.
const MAX_WINDOWS: usize = 2000;
const MAX_CONVERSATIONS: usize = 32;
/// A stuck disk must not hold up results. The mark is in force meanwhile.
const SAVE_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Default, Deserialize, Serialize)]
struct Holder {
    /// A session's or the agent's.
    name: String,
    process: String,
    /// The conversations that the window has read in, oldest first.
    conversations: Vec<String>,
    mark: Mark,
    /// A lane's run is stored as its task, which passes the mark to the next run and to the reviewer.
    #[serde(skip)]
    task: Option<String>,
    #[serde(skip)]
    is_unsaved: bool,
}

impl Holder {
    fn last_read(&self) -> Timestamp {
        self.mark.reads.iter().map(|read| read.at.get()).max().unwrap_or_default()
    }

    /// Whether what was read in `window` may be in this session's context. A client that was started
    /// from a marked one got its prompt from it, and a call that names no thread may be any thread's.
    fn reaches(&self, window: &str, session: &Session, is_own_agent: bool) -> bool {
        let shares_process =
            self.process == session.process && (window == self.process || !session.is_thread());
        is_own_agent && (window.is_empty() || window == session.window() || shares_process)
            || session.ancestors.contains(&self.process)
    }
}

#[derive(Default)]
struct State {
    /// By agent and window. The agent's own has the empty window.
    holders: HashMap<String, HashMap<String, Holder>>,
    /// Those whose rows are still to be deleted.
    removed: HashSet<(String, String)>,
}

impl State {
    /// Returns the names of those that it removes.
    fn remove(&mut self, is_chosen: impl Fn(&str, &str, &Holder) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        for (agent, own) in &mut self.holders {
            for (window, holder) in own.extract_if(|window, holder| is_chosen(agent, window, holder)) {
                self.removed.insert((agent.clone(), window));
                names.push(holder.name);
            }
        }
        self.holders.retain(|_, own| !own.is_empty());
        names
    }
}

pub struct Marks {
    store: Store,
    sessions: Arc<Sessions>,
    state: Mutex<State>,
    /// Held while changes are written, so that they land in order.
    saving: tokio::sync::Mutex<()>,
}

/// Neither is a model: the operator reads for themselves, and the runner only hands tasks on.
fn is_exempt(agent: &Agent) -> bool {
    agent.is_operator || agent.is_lane_runner()
}

/// A run is one conversation, however many processes it has.
fn session_of(caller: &Caller) -> Option<&Session> {
    caller.local_session().filter(|_| !caller.agent.is_lane_run())
}

impl Marks {
    pub(crate) async fn load(store: &Store, sessions: Arc<Sessions>) -> Result<Self, Error> {
        let rows = store.read(|db| {
            let mut query = db.prepare("SELECT agent, window, holder FROM session_marks")?;
            let rows = query.query_map([], |row| row.try_into())?;
            Ok::<Vec<(String, String, Value)>, Error>(rows.collect::<Result<_, _>>()?)
        });
        let mut state = State::default();
        for (agent, window, holder) in rows.await? {
            state
                .holders
                .entry(agent)
                .or_default()
                .insert(window, serde_json::from_value(holder).unwrap_or_default());
        }
        Ok(Self { store: store.clone(), sessions, state: Mutex::new(state), saving: Default::default() })
    }

    /// What this caller has read. One without a session could be any of its agent's open ones.
    pub fn of(&self, caller: &Caller) -> Option<Mark> {
        let (agent, state) = (&caller.agent.name, self.state.lock());
        let mut found: Vec<&Holder> = Vec::new();
        match session_of(caller) {
            _ if is_exempt(&caller.agent) => {}
            Some(session) => {
                for (owner, own) in &state.holders {
                    let reaching =
                        own.iter().filter(|(window, holder)| holder.reaches(window, session, owner == agent));
                    found.extend(reaching.map(|(_, holder)| holder));
                }
            }
            None => {
                let (own, sessions) = (state.holders.get(agent)?, self.sessions.of_agent(agent));
                let open =
                    sessions.iter().filter(|session| session.is_open()).map(|session| session.window());
                found.extend([""].into_iter().chain(open).filter_map(|window| own.get(window)));
            }
        }
        found.into_iter().map(|holder| holder.mark.clone()).reduce(|mut all, mark| {
            all.merge(mark);
            all
        })
    }

    /// In force on return. True if it is the caller's first, which [`Self::settle`] should then store.
    pub fn add(&self, caller: &Caller, mark: Mark) -> bool {
        if is_exempt(&caller.agent) {
            return false;
        }
        let (agent, session, mut state) = (&caller.agent, session_of(caller), self.state.lock());
        let own = state.holders.entry(agent.name.clone()).or_default();
        let mut is_first = false;
        let holder = own.entry(session.map_or("", Session::window).to_owned()).or_insert_with(|| {
            is_first = true;
            Holder {
                name: session.map_or(&agent.name, |session| &session.name).clone(),
                process: session.map(|session| session.process.clone()).unwrap_or_default(),
                task: agent.task().map(str::to_owned),
                ..Holder::default()
            }
        });
        let conversation = session.map(Session::conversation).filter(|id| !id.is_empty());
        if let Some(conversation) = conversation.filter(|id| !holder.conversations.contains(id)) {
            holder.conversations.drain(..holder.conversations.len().saturating_sub(MAX_CONVERSATIONS - 1));
            holder.conversations.push(conversation);
            is_first = true;
        }
        holder.mark.merge(mark);
        holder.is_unsaved = true;
        is_first
    }

    /// Adds the mark, and returns once a restart would find the caller marked.
    pub async fn record(self: &Arc<Self>, caller: &Caller, mark: Mark) {
        if self.add(caller, mark) {
            self.settle().await;
        }
    }

    /// A window that resumes a conversation takes over what was read in it.
    pub async fn resume(self: &Arc<Self>, caller: &Caller) {
        let Some(session) = session_of(caller) else { return };
        let (conversation, mut earlier) = (session.conversation(), Vec::new());
        for (window, holder) in self.state.lock().holders.get_mut(&caller.agent.name).into_iter().flatten() {
            if window != session.window() && holder.conversations.contains(&conversation) {
                holder.conversations.retain(|id| *id != conversation);
                holder.is_unsaved = true;
                earlier.push(holder.mark.clone());
            }
        }
        // Also when the conversation has got a new id, or the window has read nothing itself.
        earlier.extend(self.of(caller).filter(|_| !conversation.is_empty()));
        for mark in earlier {
            self.record(caller, mark).await;
        }
    }

    /// Saves, but does not wait long. What fails is tried again by [`Self::sweep`].
    pub fn settle(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let marks = self.clone();
        let saving = tokio::spawn(async move { marks.save().await });
        async { drop(tokio::time::timeout(SAVE_WAIT, saving).await) }
    }

    async fn save(&self) -> Result<(), Error> {
        let _turn = self.saving.lock().await;
        let (mut changed, removed) = (Vec::new(), self.state.lock().removed.clone());
        for (agent, own) in &mut self.state.lock().holders {
            for (window, holder) in own.iter_mut().filter(|(_, holder)| holder.is_unsaved) {
                holder.is_unsaved = false;
                changed.push((agent.clone(), window.clone(), holder.clone()));
            }
        }
        if changed.is_empty() && removed.is_empty() {
            return Ok(());
        }
        let rows = (changed.clone(), removed.clone());
        let saved = self.store.write(move |db| write(db, rows.0, rows.1)).await;
        let mut state = self.state.lock();
        if saved.is_ok() {
            state.removed.retain(|key| !removed.contains(key));
        } else {
            for (agent, window, _) in changed {
                let holder = state.holders.get_mut(&agent).and_then(|own| own.get_mut(&window));
                holder.into_iter().for_each(|holder| holder.is_unsaved = true);
            }
        }
        saved
    }

    /// Forgets windows that closed long ago, and saves. For a timer.
    pub fn sweep(self: &Arc<Self>) {
        let (mut state, long_ago) = (self.state.lock(), Timestamp::now() - KEPT);
        let cutoff = |own: &HashMap<String, Holder>| {
            let mut times: Vec<_> = own.values().map(Holder::last_read).collect();
            times.sort_unstable();
            times.iter().nth_back(MAX_WINDOWS).map_or(long_ago, |oldest| long_ago.max(*oldest))
        };
        let cutoffs: HashMap<String, Timestamp> =
            state.holders.iter().map(|(agent, own)| (agent.clone(), cutoff(own))).collect();
        state.remove(|agent, window, holder| {
            !window.is_empty()
                && Some(&holder.last_read()) <= cutoffs.get(agent)
                && procfs::find(&holder.process).is_none()
        });
        drop(state);
        drop(self.settle());
    }

    /// The marks of runs that have ended live on in their tasks.
    pub fn retain_runs(&self, is_known: &dyn Fn(&str) -> bool) {
        self.state
            .lock()
            .remove(|agent, _, holder| holder.task.is_some() && !holder.is_unsaved && !is_known(agent));
    }

    /// Clears a session's, all of an agent's, or an item's. Returns the names of what was marked.
    pub async fn clear(&self, name: &str) -> Result<Vec<String>, Error> {
        let owner = name.split('@').next().unwrap_or_default();
        let session = self.sessions.of_agent(owner).into_iter().find(|session| session.name == name);
        let is_named = |agent: &str, window: &str, holder: &Holder| {
            agent == name
                || holder.name == name
                || agent == owner && session.as_ref().is_some_and(|it| it.window() == window)
        };
        let mut names = self.state.lock().remove(is_named);
        self.save().await?;
        let item = name.to_owned();
        if self.store.write(move |db| Ok::<_, Error>(items::clear_with_parts(db, &item)?)).await? {
            names.push(name.to_owned());
        }
        names.sort();
        Ok(names)
    }

    /// The readers are searched, and only the items are paged.
    pub async fn list(&self, registry: &AgentRegistry, paging: Paging) -> Result<MarkList, Error> {
        let words = paging.search();
        let (items, total_items) =
            self.store.read(move |db| Ok::<_, Error>(items::search(db, &paging)?)).await?;
        let (open, mut readers) = (self.sessions.list_open(), Vec::new());
        for (agent, own) in &self.state.lock().holders {
            let Some(agent) = registry.caller_named(agent) else { continue };
            let is_open = |window: &str| {
                open.iter().any(|session| session.agent == agent.name && session.window() == window)
            };
            readers.extend(own.iter().filter(|(window, _)| window.is_empty() || is_open(window)).map(
                |(_, holder)| Marked {
                    name: holder.name.clone(),
                    mark: Some(holder.mark.clone()),
                    is_guarded: agent.settings.guard,
                },
            ));
        }
        readers.retain(|reader| words.are_in(&[&reader.name, &json!(reader.mark).to_string()]));
        readers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(MarkList { readers, items, total_items })
    }
}

fn write(
    db: &Connection,
    changed: Vec<(String, String, Holder)>,
    removed: HashSet<(String, String)>,
) -> Result<(), Error> {
    for key in removed {
        db.prepare_cached("DELETE FROM session_marks WHERE agent = ? AND window = ?")?.execute(key)?;
    }
    for (agent, window, holder) in changed {
        match &holder.task {
            Some(task) => items::stamp(db, task, Some(&holder.mark))?,
            None => {
                let holder = json!(Holder { mark: holder.mark.without_arguments(), ..holder });
                db.prepare_cached("REPLACE INTO session_marks VALUES (?, ?, ?)")?
                    .execute((agent, window, holder))?;
            }
        }
    }
    Ok(())
}
