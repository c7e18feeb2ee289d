//! Other machines that ask for their clients to become agents. Anyone may ask, so little is kept.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Map, Value, json};
use switchboard_config::{
    agents,
    edit::{self, Edit},
    yaml::Document,
};
use switchboard_model::{
    Error, ErrorCode,
    identity::{Credential, Origin, Via},
    inbox::Queue,
    random::random_hex,
    throttle::{Source, Throttle},
    time::iso_time,
};
use switchboard_proto::v1::{
    InboxDecision, InboxFilter, InboxItem, JoinProposal, JoinRequest, JoinStatus,
    inbox_item::{Detail, Kind},
    join_proposal, join_request,
    join_status::State,
};

use crate::{
    blocking,
    core::Core,
    error::{not_found, refused},
};

const LIFETIME: SignedDuration = SignedDuration::from_mins(10);
const MAX_WAITING: usize = 32;
const MAX_CLIENTS: usize = 16;
const MAX_NAME_BYTES: usize = 24;
const HOUR: Duration = Duration::from_secs(3600);
const REQUESTS_PER_SOURCE: u32 = 10;
/// From all sources. Past this, a request is still listed.
const NOTICES: u32 = 5;
/// What belongs to one key or one machine, and is not copied.
const OWN_KEYS: [&str; 8] =
    ["token_sha256", "enabled", "created", "revoked", "enabled_at", "oauth", "aliases", "own_entries"];

pub struct Joins {
    waiting: Mutex<Vec<Waiting>>,
    requests: Throttle,
    notices: Throttle,
}

#[derive(Clone)]
struct Waiting {
    request: JoinRequest,
    expires: Timestamp,
    is_denied: bool,
}

impl Default for Joins {
    fn default() -> Self {
        Self {
            waiting: Mutex::default(),
            requests: Throttle::new(REQUESTS_PER_SOURCE, HOUR),
            notices: Throttle::new(NOTICES, HOUR),
        }
    }
}

impl Joins {
    fn current(&self) -> MutexGuard<'_, Vec<Waiting>> {
        let mut waiting = self.waiting.lock();
        waiting.retain(|it| it.expires > Timestamp::now());
        waiting
    }
}

fn digest_of(client: &join_request::Client) -> Option<[u8; 32]> {
    hex::decode(&client.key_sha256).ok()?.try_into().ok()
}

fn is_sound(request: &JoinRequest) -> bool {
    let is_name = |name: &String| name.len() <= MAX_NAME_BYTES && agents::is_valid_name(name);
    let is_new = |(index, client): (usize, &join_request::Client)| {
        request.clients[..index]
            .iter()
            .all(|other| other.name != client.name && digest_of(other) != digest_of(client))
    };
    (1..=MAX_CLIENTS).contains(&request.clients.len())
        && is_name(&request.machine)
        && request
            .clients
            .iter()
            .all(|client| is_name(&client.name) && is_name(&client.lane) && digest_of(client).is_some())
        && request.clients.iter().enumerate().all(is_new)
}

impl Core {
    pub fn ask_to_join(&self, mut request: JoinRequest) -> Result<JoinStatus, Error> {
        if self.setting("SB_JOIN").is_some_and(|value| !value.eq_ignore_ascii_case("on")) {
            return Err(Error::new(ErrorCode::NotAllowed, "joining is turned off there, by SB_JOIN"));
        } else if !is_sound(&request) {
            return Err(Error::invalid_arguments(
                "a machine's name is up to 24 letters, digits, `_`, `.` and `-`, and it needs a client",
            ));
        }
        let (registry, origin) = (self.gateway.policy().registry.clone(), Origin::local(Via::Mcp));
        let agent_of = |client| {
            Some(registry.authenticate(&Credential::Bearer(digest_of(client)?), &origin)?.name.clone())
        };
        let status = |id: &str, state: State| JoinStatus {
            id: id.to_owned(),
            state: state.into(),
            agents: Vec::new(),
        };
        // By the keys, so that the answer outlives a restart.
        if let Some(agents) = request.clients.iter().map(agent_of).collect() {
            return Ok(JoinStatus { agents, ..status(&request.id, State::Approved) });
        }
        let mut waiting = self.joins.current();
        if let Some(known) = waiting.iter().find(|it| it.request.clients == request.clients) {
            return Ok(status(
                &known.request.id,
                if known.is_denied { State::Denied } else { State::Pending },
            ));
        } else if !request.id.is_empty() {
            return Ok(status("", State::Expired));
        } else if waiting.len() >= MAX_WAITING
            || self.joins.requests.take(Source::of(Some(&request.address))).is_err()
        {
            return Err(Error::new(
                ErrorCode::Busy,
                "too many machines have asked to join. Try again in 10 minutes.",
            ));
        }
        request.id = format!("j_{}", random_hex::<4>());
        let pending = status(&request.id, State::Pending);
        waiting.push(Waiting { request, expires: Timestamp::now() + LIFETIME, is_denied: false });
        tracing::info!(event = "join_requested", id = pending.id);
        if self.joins.notices.take(Source::of(None)).is_ok() {
            self.notices.send_about(
                "inbox",
                format!(
                    "A machine asks to join. If it is yours, and shows {0}, run `sb inbox show {0}`.",
                    pending.id
                ),
                None,
            );
        }
        Ok(pending)
    }

    fn proposal(&self, Waiting { request, expires, .. }: &Waiting) -> JoinProposal {
        let (registry, mut agents) =
            (self.gateway.policy().registry.clone(), Vec::<join_proposal::Agent>::new());
        for client in &request.clients {
            let plain = format!("{}-{}", client.name, request.machine);
            let mut names =
                [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}-{number}")));
            let name =
                names.find(|name| !registry.is_taken(name) && agents.iter().all(|other| other.name != *name));
            let model = registry
                .get(&client.name)
                .filter(|agent| !agent.is_operator && !agent.settings.has_expired());
            let team = || {
                self.team
                    .connectors
                    .keys()
                    .filter(|name| !self.loaded.lock().servers.contains_key(*name))
                    .cloned()
                    .collect()
            };
            agents.push(join_proposal::Agent {
                name: name.unwrap_or_default(),
                copy_of: model.map(|agent| agent.name.clone()),
                grants: model.map_or_else(team, |agent| agent.settings.grants.to_words()),
            });
        }
        let JoinRequest { id, machine, address, .. } = request.clone();
        JoinProposal {
            id,
            machine,
            address: (!address.is_empty()).then_some(address),
            expires: (*expires).into(),
            agents,
        }
    }

    /// All of its agents are saved, or none.
    async fn admit(&self, waiting: &Waiting) -> Result<JoinProposal, Error> {
        self.apply_agents(Ok(self.read_agents().await.map_err(refused)?)).await;
        let (proposal, path, clients) =
            (self.proposal(waiting), self.layout.agents_file(), waiting.request.clients.clone());
        let agents = proposal.agents.clone();
        let saving = blocking(move || {
            let root = Document::read(&path)?.root;
            let add = |(agent, client): (&join_proposal::Agent, &join_request::Client)| {
                let grants: Map<_, _> = agent.grants.iter().map(|name| (name.clone(), json!("*"))).collect();
                let settings = agent
                    .copy_of
                    .as_ref()
                    .map_or(json!({ "grants": grants, "lanes": [client.lane] }), |model| {
                        root["agents"][model].clone()
                    });
                let mut entry = json!({ "token_sha256": client.key_sha256.to_lowercase(), "enabled": true, "created": iso_time(Timestamp::now()) });
                for (key, value) in settings
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| !OWN_KEYS.contains(&key.as_str()))
                {
                    entry[key] = Value::clone(value);
                }
                Edit::set(&["agents", &agent.name], entry)
            };
            edit::edit_file(&path, &agents.iter().zip(&clients).map(add).collect::<Vec<_>>())
        });
        saving.await.map_err(refused)?;
        self.apply_agents(Ok(self.read_agents().await.map_err(refused)?)).await;
        Ok(proposal)
    }
}

fn item(proposal: JoinProposal) -> InboxItem {
    let names = Vec::from_iter(proposal.agents.iter().map(|agent| agent.name.as_str())).join(", ");
    let summary = format!(
        "a machine at {} asks to join, as {names}",
        proposal.address.as_deref().unwrap_or("this one's address")
    );
    InboxItem::new(proposal.id.clone(), summary, Detail::Join(proposal))
}

pub struct JoinQueue(pub Arc<Core>);

#[tonic::async_trait]
impl Queue for JoinQueue {
    fn kind(&self) -> Kind {
        Kind::Join
    }

    async fn list(&self, _: &InboxFilter) -> Result<Vec<InboxItem>, Error> {
        let waiting = self.0.joins.current().clone();
        Ok(waiting.iter().filter(|it| !it.is_denied).map(|it| item(self.0.proposal(it))).collect())
    }

    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error> {
        let (core, mut items) = (&self.0, Vec::new());
        let _configuring = core.configuring.lock().await;
        for id in &decision.ids {
            let found = core.joins.current().iter().find(|it| it.request.id == *id && !it.is_denied).cloned();
            let waiting = found.ok_or_else(|| {
                not_found(format!("no machine waits to join as {id}. Run `sb join` there again."))
            })?;
            items.push(item(if decision.approve {
                core.admit(&waiting).await?
            } else {
                core.proposal(&waiting)
            }));
            core.joins.current().retain_mut(|it| {
                it.is_denied |= it.request.id == *id;
                it.request.id != *id || !decision.approve
            });
        }
        Ok(items)
    }
}
