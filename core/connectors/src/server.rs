//! One entry of `connections.yaml`, as a connector.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use switchboard_config::connections::{self, Isolate, OnChange, Transport};
use switchboard_gateway::{
    catalog::{List, Offer},
    connector::{Answer, Connector, Events, Failure},
    iso_time,
    mcp::{Revision, upstream::Greeting},
    policy::Permit,
    redact::Redactor,
    shape,
};
use switchboard_proto::{
    json,
    v1::{ConnectorStatus, ProcessStatus, ToolChange},
};
use tokio::time::Instant;

use crate::{
    Surroundings,
    instance::{Instance, Order, Phase},
    log::Log,
    offers,
    review::Review,
    session,
    subscriptions::Wanted,
    supervisor::{RESTART_GRACE, supervise},
};

/// An old stdio server may ignore the probe. Over HTTP there is always an answer.
const STDIO_PROBE_PATIENCE: Duration = Duration::from_millis(300);
const MAX_WARNINGS: usize = 100;

/// What the instances of one connector share.
pub(crate) struct Setup {
    pub name: String,
    pub definition: connections::Connector,
    pub surroundings: Surroundings,
    pub log: Log,
    /// The subscriptions of each owner's process. They outlive the process, and a change of definition.
    pub wanted: Arc<Mutex<BTreeMap<Option<String>, Wanted>>>,
    pub redactor: Redactor,
    pub review: Review,
    /// The latest offer, of this run or a stored one.
    known: Mutex<Option<Arc<Offer>>>,
    warnings: Mutex<Vec<String>>,
}

impl Setup {
    pub(crate) fn known(&self) -> Option<Arc<Offer>> {
        self.known.lock().clone()
    }

    /// Makes an offer the one that is listed, now and after a restart.
    pub(crate) async fn learn(&self, offer: Arc<Offer>) {
        let services = &self.surroundings.services;
        let before = self.known.lock().replace(offer.clone());
        services.changes.lists_may_differ();
        self.review_tools(&offer, before.as_deref()).await;
        if before.as_ref().is_some_and(|before| before.description == offer.description) {
            return;
        }
        let is_new =
            |warning: &&String| before.as_ref().is_none_or(|before| !before.warnings.contains(warning));
        let warnings: Vec<&String> = offer.warnings.iter().take(MAX_WARNINGS).filter(is_new).collect();
        warnings.iter().for_each(|warning| self.emit("backend_warning", json!({ "error": warning })));
        if let Some(first) = warnings.first() {
            let more = if warnings.len() > 1 {
                format!(" (and {} more)", warnings.len() - 1)
            } else {
                String::new()
            };
            services.notices.send(format!("Connector {}: {first}{more}. See `sb status`.", self.name), None);
        }
        if let Err(error) =
            offers::save(&services.store, &self.name, &self.definition.fingerprint(), &offer.description)
                .await
        {
            self.emit("backend_error", json!({ "error": format!("its tool list was not stored: {error}") }));
        }
    }

    /// Tells the operator of tools that are new or changed in `offer`.
    pub(crate) async fn review_tools(&self, offer: &Offer, before: Option<&Offer>) {
        match self.review.notice(offer, before).await {
            Ok(None) => {}
            Ok(Some(text)) => {
                self.emit("tools_changed", json!({}));
                self.surroundings.services.notices.send(text, None);
            }
            Err(error) => {
                self.emit("backend_error", json!({ "error": format!("its tools were not stored: {error}") }))
            }
        }
    }

    pub(crate) fn emit(&self, event: &str, mut fields: Value) {
        fields["server"] = self.name.as_str().into();
        self.surroundings.services.events.emit(event, fields);
    }

    /// Keeps a warning for `sb status`, and says whether it is a new one.
    pub(crate) fn warn(&self, text: &str) -> bool {
        let mut warnings = self.warnings.lock();
        let is_new = warnings.len() < MAX_WARNINGS && !warnings.iter().any(|known| known == text);
        warnings.extend(is_new.then(|| text.to_owned()));
        is_new
    }

    /// Whether the operator has allowed a message to be given to the only caller that there is.
    pub(crate) fn has_sole_callers(&self) -> bool {
        self.definition.serialize || self.definition.interactive || self.definition.isolate == Isolate::Agent
    }

    pub(crate) fn roots(&self) -> Option<Bytes> {
        let roots: Vec<Value> = self.definition.roots.iter().map(|uri| json!({ "uri": uri })).collect();
        (!roots.is_empty()).then(|| json::encode(&json!({ "roots": roots })))
    }

    pub(crate) fn greeting(&self, probes: bool) -> Greeting {
        let is_remote = matches!(self.definition.transport, Transport::Remote(_));
        Greeting {
            pinned: self.definition.protocol.as_deref().and_then(Revision::parse),
            probes,
            probe_patience: if is_remote {
                self.definition.connect_timeout / 2
            } else {
                STDIO_PROBE_PATIENCE
            },
            takes_questions: is_remote || self.has_sole_callers(),
            has_roots: !self.definition.roots.is_empty(),
        }
    }

    pub(crate) fn why_stopped(&self) -> &'static str {
        if self.surroundings.starts {
            "it was stopped"
        } else {
            "Switchboard is not running (start it with `sb up`)"
        }
    }
}

pub struct Server {
    pub(crate) setup: Arc<Setup>,
    /// Serves every agent; under `isolate: agent` it only learns the offer.
    shared: Arc<Instance>,
    isolated: Mutex<BTreeMap<String, Arc<Instance>>>,
    /// The server of the same name that this one replaces, until it has stopped.
    predecessor: Mutex<Option<Arc<Server>>>,
    created: Instant,
}

impl Server {
    /// Starts supervising. No process starts while one of `predecessor` is left.
    pub async fn start(
        name: &str,
        definition: connections::Connector,
        surroundings: Surroundings,
        predecessor: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let stored = offers::load(&surroundings.services.store, name, &definition.fingerprint()).await;
        let known = match stored {
            Ok(Some(description)) => Some(session::offer(name, description, Vec::new()).await),
            _ => None,
        };
        let holds = definition.on_change == OnChange::Hold;
        let review = Review::load(&surroundings.services.store, name, holds).await;
        let redactor = Redactor::new(&definition.secrets);
        let (log, starts) = (Log::new(&surroundings.log_dir, name, redactor.clone()), surroundings.starts);
        let (known, warnings) = (Mutex::new(known), Mutex::default());
        let wanted = predecessor.as_ref().map(|old| old.setup.wanted.clone()).unwrap_or_default();
        let setup = Arc::new(Setup {
            name: name.to_owned(),
            definition,
            surroundings,
            log,
            redactor,
            review,
            wanted,
            known,
            warnings,
        });
        let shared =
            Instance::new(setup.clone(), None, if starts { Phase::Starting } else { Phase::Stopped });
        let (isolated, predecessor) = (Mutex::default(), Mutex::new(predecessor));
        let server = Arc::new(Self { setup, shared, isolated, predecessor, created: Instant::now() });
        if starts {
            let waiting = server.clone();
            let predecessor = Box::pin(async move {
                waiting.predecessor_stopped().await;
                waiting.predecessor.lock().take();
            });
            tokio::spawn(supervise(server.shared.clone(), predecessor));
        }
        server
    }

    pub fn definition(&self) -> &connections::Connector {
        &self.setup.definition
    }

    fn predecessor_stopped(&self) -> BoxFuture<'static, ()> {
        let predecessor = self.predecessor.lock().clone();
        Box::pin(async move {
            if let Some(predecessor) = predecessor {
                predecessor.stopped().await;
            }
        })
    }

    fn instances(&self) -> Vec<Arc<Instance>> {
        std::iter::once(self.shared.clone()).chain(self.isolated.lock().values().cloned()).collect()
    }

    fn existing_instance(&self, agent: &str) -> Option<Arc<Instance>> {
        match self.setup.definition.isolate {
            Isolate::None => Some(self.shared.clone()),
            Isolate::Agent => self.isolated.lock().get(agent).cloned(),
        }
    }

    fn instance(&self, agent: &str) -> Arc<Instance> {
        let is_over =
            !self.setup.surroundings.starts || matches!(*self.shared.order.borrow(), Order::Stop(_));
        if self.setup.definition.isolate == Isolate::None {
            return self.shared.clone();
        } else if is_over {
            return Instance::new(self.setup.clone(), None, Phase::Stopped);
        }
        let start = || {
            let instance = Instance::new(self.setup.clone(), Some(agent.to_owned()), Phase::Idle);
            tokio::spawn(supervise(instance.clone(), self.predecessor_stopped()));
            instance
        };
        self.isolated.lock().entry(agent.to_owned()).or_insert_with(start).clone()
    }

    /// The shared offer, and those that agents' own processes have come to make.
    fn offers(&self) -> Vec<Arc<Offer>> {
        let own: Vec<_> = self.isolated.lock().values().filter_map(|instance| instance.running()).collect();
        self.setup.known().into_iter().chain(own.iter().map(|session| session.offer())).collect()
    }

    /// Its tools that are new or changed since they were first seen or last accepted.
    pub async fn changes(&self) -> Result<Vec<ToolChange>, switchboard_store::Error> {
        let mut changes = indexmap::IndexMap::new();
        for offer in self.offers() {
            changes.extend(
                self.setup
                    .review
                    .changes(&offer)
                    .await?
                    .into_iter()
                    .map(|change| (change.id.clone(), change)),
            );
        }
        Ok(changes.into_values().collect())
    }

    pub async fn accept(&self, changes: &[ToolChange]) -> Result<(), switchboard_store::Error> {
        let ids = changes.iter().map(|change| change.id.as_str()).collect();
        for offer in self.offers() {
            self.setup.review.accept(&offer, &ids).await?;
        }
        self.setup.surroundings.services.changes.lists_may_differ();
        Ok(())
    }

    pub fn holds_back(&self, tool: &str) -> bool {
        self.setup.known().is_some_and(|offer| self.setup.review.bars(|| offer, tool))
    }

    /// Tells it to stop for good: at once, or once its running calls have ended.
    pub fn stop(&self, at_once: bool) {
        let order = Order::Stop(if at_once { Duration::ZERO } else { RESTART_GRACE });
        self.instances().iter().for_each(|instance| instance.command(order));
        self.predecessor.lock().iter().for_each(|predecessor| predecessor.stop(at_once));
    }

    /// Resolves when no process of it is left.
    pub async fn stopped(&self) {
        join_all(self.instances().iter().map(|instance| instance.stopped())).await;
    }

    /// Replaces its processes, and reads its offer anew. One that starts on demand is left idle.
    pub async fn restart(&self) -> Result<(), Failure> {
        let isolated: Vec<_> = std::mem::take(&mut *self.isolated.lock()).into_values().collect();
        isolated.iter().for_each(|instance| instance.command(Order::Stop(RESTART_GRACE)));
        join_all(isolated.iter().map(|instance| instance.stopped())).await;
        let (mut orders, mut phases) = (self.shared.order.subscribe(), self.shared.phase.subscribe());
        self.shared.command(Order::Restart);
        if self.setup.surroundings.starts {
            let _ = orders.wait_for(|order| *order != Order::Restart).await;
        }
        let _ = phases.wait_for(|phase| !matches!(phase, Phase::Starting)).await;
        let is_idle = matches!(*phases.borrow(), Phase::Idle);
        if is_idle { Ok(()) } else { self.shared.session().await.map(drop) }
    }
}

impl Connector for Server {
    fn offer(&self, agent: &str) -> Option<Arc<Offer>> {
        let offer = match self.existing_instance(agent).and_then(|instance| instance.running()) {
            Some(session) => session.offer(),
            None => self.setup.known().filter(|_| self.shared.history.lock().start_failure.is_none())?,
        };
        Some(self.setup.review.screen(offer))
    }

    fn call(self: Arc<Self>, permit: Permit, events: Events) -> BoxFuture<'static, Result<Answer, Failure>> {
        let instance = self.instance(&permit.agent().name);
        Box::pin(async move { instance.call(permit, events).await })
    }

    fn learning_for(&self) -> Option<Duration> {
        let is_first_start =
            self.setup.surroundings.starts && self.shared.history.lock().start_failure.is_none();
        (is_first_start && self.setup.known().is_none()).then(|| self.created.elapsed())
    }

    fn require_offer<'a>(&'a self, agent: &'a str) -> BoxFuture<'a, Result<Arc<Offer>, Failure>> {
        Box::pin(async move {
            match self.offer(agent) {
                Some(offer) => Ok(offer),
                // It is starting, or will: one whose offer is unknown does not idle.
                None => self.shared.session().await.map(|session| self.setup.review.screen(session.offer())),
            }
        })
    }

    fn freshen<'a>(&'a self, agent: &'a str, list: List) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let Some(session) = self.existing_instance(agent).and_then(|instance| instance.running()) {
                session.freshen(list).await;
            }
        })
    }

    fn roots(&self) -> Option<Bytes> {
        self.setup.roots()
    }

    fn shaping(&self) -> shape::Options {
        let definition = &self.setup.definition;
        shape::Options { sql_limit: definition.default_sql_limit, is_slack: definition.slack_shaping }
    }

    fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        self.setup.wanted.lock().retain(|owner, _| owner.as_deref().is_none_or(is_known));
        let mut isolated = self.isolated.lock();
        isolated
            .extract_if(.., |agent, _| !is_known(agent))
            .for_each(|(_, gone)| gone.command(Order::Stop(Duration::ZERO)));
    }

    fn status(&self) -> ConnectorStatus {
        let offer = self.setup.known();
        let warnings = offer.iter().flat_map(|offer| offer.warnings.iter().take(MAX_WARNINGS)).cloned();
        let mut status = ConnectorStatus {
            name: self.setup.name.clone(),
            tools: offer.as_ref().map_or(0, |offer| offer.tools.len() as u32),
            stderr: self.setup.log.tail(),
            warnings: warnings.chain(self.setup.warnings.lock().clone()).collect(),
            ..ConnectorStatus::default()
        };
        // Of several processes, the liveliest gives the state.
        let mut liveliest = (0, "idle");
        for instance in self.instances() {
            let history = instance.history.lock().clone();
            status.restarts += history.restarts;
            status.inflight += instance.usage.lock().calls;
            status
                .processes
                .extend(history.pid.map(|pid| ProcessStatus { pid, agent: instance.owner.clone() }));
            status.error = status.error.or(history.start_failure);
            liveliest = liveliest.max(match &*instance.phase.borrow() {
                Phase::Up(session) => {
                    status.since.get_or_insert_with(|| iso_time(session.since));
                    status.pid = status.pid.or(history.pid);
                    (3, "up")
                }
                Phase::Starting => (2, "starting"),
                Phase::Down { why, .. } => {
                    status.error = Some(why.clone());
                    (1, "down")
                }
                Phase::Idle | Phase::Stopped => (0, "idle"),
            });
        }
        status.state = liveliest.1.to_owned();
        status.up = status.state == "up";
        if status.state == "starting" && status.error.is_none() {
            status.error = Some("it has not answered the handshake yet".into());
        }
        crate::remote::complete_status(&self.setup, &mut status);
        status
    }
}
