//! Who is calling.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use switchboard_config::{
    agents::{self, Agents, Clearance},
    grants::Patterns,
};

use crate::{
    mcp::Client,
    workspace::{Session, Workspace},
};

/// A new key, to be shown once.
#[derive(Debug)]
pub struct AgentKey(SecretString);

impl AgentKey {
    pub fn generate() -> Self {
        Self(crate::random::new_key().into())
    }

    pub fn sha256_hex(&self) -> String {
        hex::encode(Credential::digest(self.0.expose_secret()))
    }

    pub fn reveal(self) -> String {
        self.0.expose_secret().to_owned()
    }
}

/// What a caller proved, kept so that an open call can be authorized again.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum Credential {
    /// The SHA-256 of what it presented. Keys are long and random, so a fast hash is enough.
    Bearer([u8; 32]),
    /// The kernel has reported an operator's uid on the admin socket.
    Operator,
}

impl Credential {
    pub fn bearer(presented: &str) -> Self {
        Self::Bearer(Self::digest(presented))
    }

    pub fn digest(presented: &str) -> [u8; 32] {
        Sha256::digest(presented).into()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Agent {
    pub name: String,
    pub settings: agents::Agent,
    pub is_operator: bool,
    /// Set for an agent that is not in `agents.yaml`, and lasts as long as its process.
    pub lane_role: Option<LaneRole>,
}

#[derive(Clone, Debug)]
pub enum LaneRole {
    Runner,
    /// An unattended worker. Only the words of `trusted` agents reach it unasked; `None` is all.
    Run {
        task: String,
        /// The agent of its lane, whose standing approvals are its own. It may be empty.
        agent: String,
        trusted: Option<Vec<String>>,
    },
}

impl Agent {
    pub fn new(name: impl Into<String>, settings: agents::Agent) -> Self {
        Self { name: name.into(), settings, ..Self::default() }
    }

    pub fn is_lane_runner(&self) -> bool {
        matches!(self.lane_role, Some(LaneRole::Runner))
    }

    pub fn is_lane_run(&self) -> bool {
        matches!(self.lane_role, Some(LaneRole::Run { .. }))
    }

    /// The task of which it is the run.
    pub fn task(&self) -> Option<&str> {
        if let Some(LaneRole::Run { task, .. }) = &self.lane_role { Some(task) } else { None }
    }

    /// The name under which its standing approvals are kept. A run's own name ends with it.
    pub fn lasting_name(&self) -> &str {
        match &self.lane_role {
            Some(LaneRole::Run { agent, .. }) if !agent.is_empty() => agent,
            _ => &self.name,
        }
    }

    /// Whether it is shown the rules and comments that `author` wrote.
    pub fn listens_to(&self, author: &str) -> bool {
        match &self.lane_role {
            Some(LaneRole::Run { trusted: Some(trusted), .. }) => trusted.iter().any(|name| name == author),
            _ => true,
        }
    }

    pub fn may_work_in(&self, workspace: &Workspace) -> bool {
        self.settings.projects.as_ref().is_none_or(|allowed| workspace.is_among(allowed))
    }

    /// Its `max_result_kb`, in bytes.
    pub fn result_cap(&self) -> Option<usize> {
        let kb = self.settings.max_result_kb;
        (kb > 0.0).then_some((kb * 1024.0) as usize)
    }

    /// Whether its client has an entry for this connector alone.
    pub fn has_entry_for(&self, connector: &str) -> bool {
        self.settings.own_entries.iter().any(|name| name == connector)
    }
}

/// What an OAuth access token stands for.
#[derive(Clone, Debug)]
pub struct AccessToken {
    /// The same for every token that descends from one approval.
    pub sign_in: i64,
    pub agent: String,
    /// The one connector whose endpoint it was issued for, if any.
    pub connector: Option<String>,
    pub expires: Timestamp,
}

/// One key or one sign-in of an agent. It stays the same when a token is refreshed.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Principal {
    pub agent: String,
    proof: Proof,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
enum Proof {
    Key(Credential),
    SignIn(i64),
}

/// The agents that are enabled and whose entries have no mistake.
#[derive(Clone, Debug)]
pub struct AgentRegistry {
    agents: IndexMap<String, Arc<Agent>>,
    /// Every name in the file, of agents that are refused too.
    declared: HashSet<String>,
    /// Those whose entries have a mistake.
    broken: HashSet<String>,
    /// The lookup's timing can only tell of the digest, which tells nothing of a key.
    by_digest: HashMap<[u8; 32], Arc<Agent>>,
    /// By digest, as the database has them. Handed on from each registry to the next.
    pub(crate) access_tokens: Arc<RwLock<HashMap<[u8; 32], AccessToken>>>,
    /// The lane runner's and its runs', by digest. Handed on as well.
    pub(crate) lane_keys: HashMap<[u8; 32], Arc<Agent>>,
    operator: Arc<Agent>,
}

impl Default for AgentRegistry {
    fn default() -> Self {
        Self::new(&Agents::default(), "operator")
    }
}

impl AgentRegistry {
    pub fn new(file: &Agents, operator: &str) -> Self {
        let (mut agents, mut by_digest) = (IndexMap::new(), HashMap::new());
        for (name, entry) in &file.entries {
            let Some(settings) = entry.as_ref().ok().filter(|settings| settings.enabled) else { continue };
            let agent = Arc::new(Agent::new(name, settings.clone()));
            if let Some(digest) = settings.token_sha256.filter(|digest| *digest != Credential::digest("")) {
                by_digest.entry(digest).or_insert_with(|| agent.clone());
            }
            agents.insert(name.clone(), agent);
        }
        let settings = agents::Agent {
            grants: Patterns::parse(&["*"]).unwrap_or_default(),
            memory_clearance: Clearance::Secret,
            memory_admin: true,
            talk_admin: true,
            ..agents::Agent::default()
        };
        Self {
            agents,
            declared: file.entries.keys().cloned().collect(),
            broken: file
                .entries
                .iter()
                .filter(|(_, entry)| entry.is_err())
                .map(|(name, _)| name.clone())
                .collect(),
            by_digest,
            access_tokens: Arc::default(),
            lane_keys: HashMap::new(),
            operator: Arc::new(Agent { is_operator: true, ..Agent::new(operator, settings) }),
        }
    }

    pub(crate) fn succeeding(self, previous: &Self) -> Self {
        Self { access_tokens: previous.access_tokens.clone(), lane_keys: previous.lane_keys.clone(), ..self }
    }

    pub fn authenticate(&self, credential: &Credential, origin: &Origin) -> Option<&Arc<Agent>> {
        self.identify(credential, |token| {
            token.expires > Timestamp::now()
                && (token.connector.is_none() || token.connector == origin.endpoint)
        })
    }

    fn identify(
        &self,
        credential: &Credential,
        admits: impl Fn(&AccessToken) -> bool,
    ) -> Option<&Arc<Agent>> {
        let Credential::Bearer(digest) = credential else { return Some(&self.operator) };
        let keyed = self.by_digest.get(digest).or_else(|| self.lane_keys.get(digest));
        keyed.filter(|agent| !agent.settings.has_expired()).or_else(|| {
            let tokens = self.access_tokens.read();
            self.open_to_sign_in(&tokens.get(digest).filter(|token| admits(token))?.agent)
        })
    }

    pub fn principal(&self, caller: &Caller) -> Principal {
        let sign_in = match &caller.credential {
            Credential::Bearer(digest) => self.access_tokens.read().get(digest).map(|token| token.sign_in),
            Credential::Operator => None,
        };
        let proof = sign_in.map_or_else(|| Proof::Key(caller.credential.clone()), Proof::SignIn);
        Principal { agent: caller.agent.name.clone(), proof }
    }

    /// Its agent, unless the key or the sign-in has been ended.
    pub fn agent_of(&self, principal: &Principal) -> Option<&Arc<Agent>> {
        match &principal.proof {
            Proof::Key(credential) => {
                self.identify(credential, |_| true).filter(|agent| agent.name == principal.agent)
            }
            Proof::SignIn(id) => {
                let is_live = self.access_tokens.read().values().any(|token| token.sign_in == *id);
                self.open_to_sign_in(&principal.agent).filter(|_| is_live)
            }
        }
    }

    /// Whether a refused credential is a guess. None at all, or a token that is due for a refresh,
    /// is how an OAuth client learns to sign in.
    pub fn is_guess(&self, credential: &Credential) -> bool {
        *credential != Credential::bearer("") && self.identify(credential, |_| true).is_none()
    }

    /// The agent of this name, if it has `oauth: true`.
    pub fn open_to_sign_in(&self, name: &str) -> Option<&Arc<Agent>> {
        self.agents.get(name).filter(|agent| agent.settings.oauth && !agent.settings.has_expired())
    }

    /// An agent, or the operator, by name.
    pub fn get(&self, name: &str) -> Option<&Arc<Agent>> {
        self.agents.get(name).or((name == self.operator.name).then_some(&self.operator))
    }

    /// As [`Self::get`], or one that holds a lane key.
    pub fn caller_named(&self, name: &str) -> Option<&Arc<Agent>> {
        self.get(name).or_else(|| self.lane_keys.values().find(|agent| agent.name == name))
    }

    /// Whether the name is the operator's or an agent's, even one that is refused for now.
    pub fn is_taken(&self, name: &str) -> bool {
        self.declared.contains(name) || name == self.operator.name
    }

    /// Whether it is refused only until a mistake in its entry is mended.
    pub fn is_broken(&self, name: &str) -> bool {
        self.broken.contains(name)
    }

    pub fn agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.agents.values()
    }

    pub fn operator(&self) -> &Arc<Agent> {
        &self.operator
    }
}

/// The way a request came in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Mcp,
    Rest,
    Stdio,
    Grpc,
    Admin,
}

/// What is known of a request before its credential is checked.
#[derive(Clone, Debug)]
pub struct Origin {
    pub via: Via,
    /// The connector of `/mcp/<connector>`; `None` where all are combined.
    pub endpoint: Option<String>,
    /// `None` on this machine.
    pub address: Option<String>,
}

impl Origin {
    pub fn local(via: Via) -> Self {
        Self { via, endpoint: None, address: None }
    }

    /// As the audit log has it.
    pub fn via_name(&self) -> &'static str {
        match self.via {
            Via::Mcp if self.endpoint.is_some() => "mcp",
            Via::Mcp => "mcp-combined",
            Via::Rest => "rest",
            Via::Stdio => "stdio",
            Via::Grpc => "grpc",
            Via::Admin => "admin",
        }
    }
}

/// An authenticated caller.
#[derive(Clone, Debug)]
pub struct Caller {
    pub agent: Arc<Agent>,
    pub credential: Credential,
    pub origin: Origin,
    /// Which of several clients sharing the key this is; empty if it did not say.
    pub window: String,
    pub client: Client,
    /// Only a client that runs `sb stdio` or its hooks has one.
    pub session: Option<Arc<Session>>,
    /// Where this request is made, if its agent may work there.
    pub workspace: Option<Arc<Workspace>>,
    pub trace: Option<Arc<TraceHeaders>>,
}

/// The W3C trace context in a request's HTTP headers or gRPC metadata.
#[derive(Debug)]
pub struct TraceHeaders {
    pub traceparent: String,
    pub tracestate: String,
}

impl TraceHeaders {
    pub fn new(traceparent: &str, tracestate: &str) -> Option<Arc<Self>> {
        (!traceparent.is_empty()).then(|| {
            Arc::new(Self { traceparent: traceparent.to_owned(), tracestate: tracestate.to_owned() })
        })
    }
}

impl Caller {
    /// One that has said nothing of its window or its client.
    pub fn new(agent: Arc<Agent>, credential: Credential, origin: Origin) -> Self {
        Self {
            agent,
            credential,
            origin,
            window: String::new(),
            client: Client::default(),
            session: None,
            workspace: None,
            trace: None,
        }
    }

    /// This caller under its agent's new settings.
    pub fn with_agent(&self, agent: Arc<Agent>) -> Self {
        let workspace = self.workspace.clone().filter(|workspace| agent.may_work_in(workspace));
        Self { agent, workspace, ..self.clone() }
    }

    /// As [`Self::with_agent`], in the workspace to which its session has moved since.
    pub fn moved_on(&self, agent: Arc<Agent>) -> Self {
        let workspace = self.session.as_ref().map(|session| session.workspace()).or(self.workspace.clone());
        Self { workspace, ..self.clone() }.with_agent(agent)
    }

    /// As `window`, but for one thread of a client that shares a server among several.
    pub fn conversation(&self) -> String {
        let thread = self.session.as_ref().map_or("", |session| &session.thread);
        [&self.window, thread].concat()
    }

    pub fn project(&self) -> Option<&str> {
        self.workspace.as_ref()?.project_name()
    }

    /// Its session, unless that is only the word of a caller through the edge.
    pub fn local_session(&self) -> Option<&Session> {
        self.session.as_deref().filter(|_| !matches!(self.origin.via, Via::Mcp | Via::Rest))
    }

    pub fn session_name(&self) -> Option<&str> {
        self.session.as_ref().map(|session| session.name.as_str())
    }

    /// This caller under another registry, if its credential still names the same agent.
    pub fn renewed<'a>(&self, registry: &'a AgentRegistry) -> Option<&'a Arc<Agent>> {
        registry.authenticate(&self.credential, &self.origin).filter(|agent| agent.name == self.agent.name)
    }

    /// As [`Self::renewed`], but an access token may have expired since it was admitted.
    pub(crate) fn unrevoked<'a>(&self, registry: &'a AgentRegistry) -> Option<&'a Arc<Agent>> {
        registry.identify(&self.credential, |_| true).filter(|agent| agent.name == self.agent.name)
    }
}
