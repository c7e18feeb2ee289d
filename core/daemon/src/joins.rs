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
const OWN_KEYS: [&str; 9] = [
    "token_sha256",
    "enabled",
    "created",
    "revoked",
    "enabled_at",
    "copy_of",
    "oauth",
    "aliases",
    "own_entries",
];

pub struct Joins {
    waiting: Mutex<Vec<Waiting>>,
    requests: Throttle,
    notices: Throttle,
}

#[derive(Clone)]
struct Waiting {
    request: JoinRequest,
    /// As it was when it was filed, which is how the operator is shown it.
    agents: Vec<Planned>,
    expires: Timestamp,
    is_denied: bool,
}

#[derive(Clone, PartialEq)]
struct Planned {
    agent: join_proposal::Agent,
    entry: Map<String, Value>,
}

impl Waiting {
    fn item(&self) -> InboxItem {
        let JoinRequest { id, machine, address, .. } = self.request.clone();
        let agents: Vec<_> = self.agents.iter().map(|planned| planned.agent.clone()).collect();
        let names = Vec::from_iter(agents.iter().map(|agent| agent.name.as_str())).join(", ");
        let address = (!address.is_empty()).then_some(address);
        let summary = format!(
            "a machine at {} asks to join, as {names}",
            address.as_deref().unwrap_or("this one's address")
        );
        let proposal =
            JoinProposal { id: id.clone(), machine, address, expires: self.expires.into(), agents };
        InboxItem::new(id, summary, Detail::Join(proposal))
    }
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
        } else if waiting.iter().filter(|it| !it.is_denied).count() >= MAX_WAITING
            || self.joins.requests.take(Source::of(Some(&request.address))).is_err()
        {
            return Err(Error::new(
                ErrorCode::Busy,
                "too many machines have asked to join. Try again in 10 minutes.",
            ));
        }
        request.id = format!("j_{}", random_hex::<4>());
        let pending = status(&request.id, State::Pending);
        waiting.push(Waiting {
            agents: self.plan(&request),
            request,
            expires: Timestamp::now() + LIFETIME,
            is_denied: false,
        });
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

    fn plan(&self, request: &JoinRequest) -> Vec<Planned> {
        let (registry, text) =
            (self.gateway.policy().registry.clone(), self.loaded.lock().agents_text.clone());
        let root =
            Document::parse(&self.layout.agents_file(), &text).map(|read| read.root).unwrap_or_default();
        let team: Vec<String> = self
            .team
            .connectors
            .keys()
            .filter(|name| !self.loaded.lock().servers.contains_key(*name))
            .cloned()
            .collect();
        let mut all = Vec::<Planned>::new();
        for client in &request.clients {
            let plain = format!("{}-{}", client.name, request.machine);
            let mut names =
                [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}-{number}")));
            let name = names
                .find(|name| !registry.is_taken(name) && all.iter().all(|other| other.agent.name != *name));
            let model = registry
                .get(&client.name)
                .filter(|agent| !agent.is_operator && !agent.settings.has_expired());
            let (grants, entry) = match &model {
                Some(model) => (model.settings.grants.to_words(), root["agents"][&model.name].clone()),
                // It is revoked, has expired or has a mistake, and its copy must not have more.
                None if self.loaded.lock().agents.entries.contains_key(&client.name) => {
                    (Vec::new(), json!({ "grants": {} }))
                }
                None => (
                    team.clone(),
                    json!({ "grants": Map::from_iter(team.iter().map(|name| (name.clone(), json!("*")))), "lanes": [client.lane], "tools": "common" }),
                ),
            };
            let mut entry = entry.as_object().cloned().unwrap_or_default();
            entry.retain(|key, _| !OWN_KEYS.contains(&key.as_str()));
            let settings = entry
                .iter()
                .filter(|(key, _)| *key != "grants")
                .map(|(key, value)| format!("{key}: {value}"))
                .collect();
            let agent = join_proposal::Agent {
                name: name.unwrap_or_default(),
                copy_of: model.map(|agent| agent.name.clone()),
                grants,
                settings,
            };
            all.push(Planned { agent, entry });
        }
        all
    }

    /// All of its agents are saved as they were shown, or none.
    async fn admit(&self, Waiting { request, agents, .. }: &Waiting) -> Result<(), Error> {
        if self.read_agents().await.map_err(refused)?.entries != self.loaded.lock().agents.entries {
            return Err(refused(
                "an edit waits in agents.yaml, and this would apply it. Run `sb reload` first.",
            ));
        } else if self.plan(request) != *agents {
            return Err(refused(
                "the agents have changed since it asked, so it would not get what is shown. Deny it, and run `sb join` there again.",
            ));
        }
        let add = |(Planned { agent, entry }, client): (&Planned, &join_request::Client)| {
            let mut whole = json!({ "token_sha256": client.key_sha256.to_lowercase(), "enabled": true, "created": iso_time(Timestamp::now()) });
            entry.iter().for_each(|(key, value)| whole[key] = value.clone());
            agent.copy_of.iter().for_each(|model| whole["copy_of"] = json!(model));
            Edit::set(&["agents", &agent.name], whole)
        };
        let (path, edits) =
            (self.layout.agents_file(), Vec::from_iter(agents.iter().zip(&request.clients).map(add)));
        blocking(move || edit::edit_file(&path, &edits)).await.map_err(refused)?;
        self.apply_agents(Ok(self.read_agents().await.map_err(refused)?)).await;
        Ok(())
    }
}

pub struct JoinQueue(pub Arc<Core>);

#[tonic::async_trait]
impl Queue for JoinQueue {
    fn kind(&self) -> Kind {
        Kind::Join
    }

    async fn list(&self, _: &InboxFilter) -> Result<Vec<InboxItem>, Error> {
        Ok(self.0.joins.current().iter().filter(|it| !it.is_denied).map(Waiting::item).collect())
    }

    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error> {
        let (core, mut items) = (&self.0, Vec::new());
        let _configuring = core.configuring.lock().await;
        for id in &decision.ids {
            let found = core.joins.current().iter().find(|it| it.request.id == *id && !it.is_denied).cloned();
            let waiting = found.ok_or_else(|| {
                not_found(format!("no machine waits to join as {id}. Run `sb join` there again."))
            })?;
            if decision.approve {
                core.admit(&waiting).await?;
            }
            items.push(waiting.item());
            // Only the latest denials are kept, for their machines to hear of.
            let mut all = core.joins.current();
            let is_full = all.iter().filter(|it| it.is_denied).count() >= MAX_WAITING;
            all.retain(|it| it.request.id != *id && !(is_full && it.is_denied));
            all.extend((!decision.approve).then_some(Waiting { is_denied: true, ..waiting }));
        }
        Ok(items)
    }
}
