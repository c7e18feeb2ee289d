//! What a stateful client sets once and expects to last: its log level and its subscriptions. They are
//! stored, because after a restart of the core the client would not know to set them again.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use switchboard_model::{connector::Subscription, identity::Caller, mcp::Level};
use switchboard_proto::json;
use switchboard_store::{Error, Store};

/// Past this many for one agent, the one that was silent longest is forgotten.
const MAX_CLIENTS_PER_AGENT: usize = 256;
pub(super) const MAX_SUBSCRIPTIONS: usize = 256;
pub(super) const MAX_URI_BYTES: usize = 8 << 10;
/// A window that neither calls nor listens for this long is forgotten.
const EXPIRY: Duration = Duration::from_secs(3600);

/// One resource that a client wants to hear of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Wanted {
    pub connector: String,
    /// As the connector has it.
    pub uri: String,
    /// As the client has it.
    pub listed_uri: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Settings {
    log_level: Option<Level>,
    wanted: BTreeSet<Wanted>,
}

struct ClientState {
    settings: Settings,
    held: HashMap<Wanted, Subscription>,
    seen: Instant,
    /// Cloned by each listening stream.
    listeners: Arc<()>,
}

impl ClientState {
    fn new(settings: Settings) -> Self {
        Self { settings, held: HashMap::new(), seen: Instant::now(), listeners: Arc::new(()) }
    }
}

pub(super) struct ClientStates {
    store: Store,
    by_agent: Mutex<HashMap<String, HashMap<String, ClientState>>>,
}

/// A client without a session may use several endpoints, and each is a window of its own.
fn key(caller: &Caller) -> String {
    format!("{}/{}", caller.window, caller.origin.endpoint.as_deref().unwrap_or_default())
}

impl ClientStates {
    pub(super) async fn load(store: &Store) -> Result<Self, Error> {
        let rows = store.read(|db| {
            let mut query = db.prepare("SELECT agent, window, settings FROM windows")?;
            Ok::<Vec<(String, String, String)>, Error>(
                query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?,
            )
        });
        let mut by_agent = HashMap::<_, HashMap<_, _>>::new();
        for (agent, window, settings) in rows.await? {
            by_agent
                .entry(agent)
                .or_default()
                .insert(window, ClientState::new(serde_json::from_str(&settings).unwrap_or_default()));
        }
        Ok(Self { store: store.clone(), by_agent: Mutex::new(by_agent) })
    }

    fn peek<T>(&self, caller: &Caller, look: impl FnOnce(&mut ClientState) -> T) -> Option<T> {
        let mut by_agent = self.by_agent.lock();
        let window = by_agent.get_mut(&caller.agent.name)?.get_mut(&key(caller))?;
        window.seen = Instant::now();
        Some(look(window))
    }

    fn open<T>(&self, caller: &Caller, change: impl FnOnce(&mut ClientState) -> T) -> T {
        let (mut by_agent, key) = (self.by_agent.lock(), key(caller));
        let clients = by_agent.entry(caller.agent.name.clone()).or_default();
        if clients.len() >= MAX_CLIENTS_PER_AGENT
            && !clients.contains_key(&key)
            && let Some((oldest, _)) = clients
                .iter()
                .min_by_key(|(_, window)| (Arc::strong_count(&window.listeners) > 1, window.seen))
        {
            let oldest = oldest.clone();
            clients.remove(&oldest);
            self.forget(vec![(caller.agent.name.clone(), oldest)]);
        }
        change(clients.entry(key).or_insert_with(|| ClientState::new(Settings::default())))
    }

    async fn change(&self, caller: &Caller, change: impl FnOnce(&mut ClientState)) -> Result<(), Error> {
        let settings = self.open(caller, |window| {
            change(window);
            json::to_text(&json::encode(&window.settings))
        });
        let row = (caller.agent.name.clone(), key(caller), settings);
        self.store
            .write(move |db| {
                Ok(db.execute("INSERT OR REPLACE INTO windows VALUES (?, ?, ?)", row).map(drop)?)
            })
            .await
    }

    pub(super) fn log_level(&self, caller: &Caller) -> Option<Level> {
        self.peek(caller, |window| window.settings.log_level)?
    }

    pub(super) async fn set_log_level(&self, caller: &Caller, level: Level) -> Result<(), Error> {
        self.change(caller, |window| window.settings.log_level = Some(level)).await
    }

    pub(super) fn wanted(&self, caller: &Caller) -> BTreeSet<Wanted> {
        self.peek(caller, |window| window.settings.wanted.clone()).unwrap_or_default()
    }

    /// What it wants and no server has been asked for since the core started.
    pub(super) fn lapsed(&self, caller: &Caller) -> Vec<Wanted> {
        let lapsed = |window: &mut ClientState| {
            window
                .settings
                .wanted
                .iter()
                .filter(|wanted| !window.held.contains_key(wanted))
                .cloned()
                .collect()
        };
        self.peek(caller, lapsed).unwrap_or_default()
    }

    pub(super) async fn subscribe(
        &self,
        caller: &Caller,
        wanted: Wanted,
        held: Subscription,
    ) -> Result<(), Error> {
        let add = |window: &mut ClientState| {
            window.settings.wanted.insert(wanted.clone());
            window.held.insert(wanted, held);
        };
        self.change(caller, add).await
    }

    pub(super) async fn unsubscribe(&self, caller: &Caller, listed_uri: &str) -> Result<(), Error> {
        let remove = |window: &mut ClientState| {
            window.settings.wanted.retain(|wanted| wanted.listed_uri != listed_uri);
            window.held.retain(|wanted, _| wanted.listed_uri != listed_uri);
        };
        self.change(caller, remove).await
    }

    /// The window does not expire while this is held.
    pub(super) fn keep_alive(&self, caller: &Caller) -> Arc<()> {
        self.open(caller, |window| window.listeners.clone())
    }

    pub(super) fn sweep(&self) {
        let mut expired = Vec::new();
        for (agent, clients) in self.by_agent.lock().iter_mut() {
            let listening = clients.values_mut().filter(|window| Arc::strong_count(&window.listeners) > 1);
            listening.for_each(|window| window.seen = Instant::now());
            expired.extend(
                clients
                    .extract_if(|_, window| window.seen.elapsed() > EXPIRY)
                    .map(|(key, _)| (agent.clone(), key)),
            );
        }
        if !expired.is_empty() {
            self.forget(expired);
        }
    }

    /// A row that fails to go is loaded once more, and expires then.
    fn forget(&self, clients: Vec<(String, String)>) {
        let store = self.store.clone();
        tokio::spawn(async move {
            store
                .write(|db| {
                    let delete = |window| {
                        db.execute("DELETE FROM windows WHERE agent = ? AND window = ?", window).map(drop)
                    };
                    Ok::<_, Error>(clients.into_iter().try_for_each(delete)?)
                })
                .await
        });
    }
}
