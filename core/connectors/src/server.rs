//! One entry of `connections.yaml`, as a connector.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use switchboard_config::connections;
use switchboard_model::{
    catalog::{Catalog, Hints, List},
    connector::{Answer, Connector, ConnectorError},
    events::Events,
    identity::Caller,
    instance_key::InstanceKey,
    policy::Permit,
    time::iso_time,
};
use switchboard_proto::v1::{ConnectorStatus, ToolChange};

use crate::{
    context::Context,
    instance::{CallGuard, Command, Instance, Phase},
    isolated::Isolated,
    scope::{self, Scope},
    session::Session,
    staleness,
    state::{ConnectorState, MAX_WARNINGS},
    supervisor::{RESTART_GRACE, supervise},
};

const NEEDS_A_PROJECT: &str =
    "is offered only in a project, and this caller is in none that its agent may work in";

pub struct Server {
    state: Arc<ConnectorState>,
    /// The instance for all callers. Under `isolate: agent` it runs only to fetch the catalog. With a
    /// process for each workspace or session, it never runs.
    shared: Arc<Instance>,
    isolated: Mutex<Isolated>,
    /// The server of the same name that this one replaces, until it has stopped.
    predecessor: Mutex<Option<Arc<Server>>>,
}

impl Server {
    /// Starts supervising. No process starts until all of `predecessor`'s have ended.
    pub async fn start(
        name: &str,
        definition: connections::Connector,
        context: Context,
        predecessor: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let starts = context.starts;
        let previous = predecessor.as_ref().map(|old| &*old.state);
        let state = Arc::new(ConnectorState::load(name, definition, context, previous).await);
        let phase = match state.starts_when_listed() {
            _ if !starts => Phase::Stopped,
            true => Phase::Idle,
            false => Phase::Starting,
        };
        let shared = Instance::new(state.clone(), Scope::shared(&state.definition), phase);
        let (isolated, predecessor) = (Mutex::default(), Mutex::new(predecessor));
        let server = Arc::new(Self { state, shared, isolated, predecessor });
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

    pub fn settings(&self) -> &connections::Connector {
        &self.state.definition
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
        std::iter::once(self.shared.clone()).chain(self.isolated.lock().all().cloned()).collect()
    }

    /// Starts it if it is idle, and waits for the outcome. One that needs a workspace is not tried.
    pub async fn fails_to_start(&self) -> bool {
        !self.is_by_workspace() && self.state.context.starts && self.shared.catalog().await.is_err()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.instances().iter().filter_map(|instance| instance.history.lock().pid).collect()
    }

    fn is_by_workspace(&self) -> bool {
        self.state.definition.workspace.is_some()
    }

    fn existing_instance(&self, caller: &Caller) -> Option<Arc<Instance>> {
        match scope::owner_for(&self.state.definition, caller) {
            None => Some(self.shared.clone()),
            Some(owner) => self.isolated.lock().get(&owner),
        }
    }

    fn running(&self, caller: &Caller) -> Option<Arc<Session>> {
        self.existing_instance(caller)?.running()
    }

    /// The caller's instance. It counts as in use at once, so that it is not evicted.
    fn instance(&self, caller: &Caller) -> Result<CallGuard, ConnectorError> {
        let Some(owner) = scope::owner_for(&self.state.definition, caller) else {
            return self.shared.count_call();
        };
        if !self.state.context.starts || matches!(*self.shared.command.borrow(), Command::Stop(_)) {
            return Err(ConnectorError::NotSent(self.state.why_stopped().into()));
        }
        self.isolated.lock().open(&self.state, owner, caller, || self.predecessor_stopped())?.count_call()
    }

    /// The instance that can fetch the caller's catalog. It does not count as in use, so its process ends
    /// once that is done.
    fn catalog_source(&self, caller: &Caller) -> Result<Arc<Instance>, ConnectorError> {
        match self.is_by_workspace() {
            true => self.instance(caller).map(CallGuard::release),
            false => Ok(self.shared.clone()),
        }
    }

    /// The known catalogs and those of running isolated processes, with held tools included.
    pub fn unreviewed_catalogs(&self) -> Vec<Arc<Catalog>> {
        let own: Vec<_> = self.isolated.lock().all().filter_map(|instance| instance.running()).collect();
        self.state.all_known().into_iter().chain(own.iter().map(|session| session.catalog())).collect()
    }

    /// Its tools that are new or changed since they were first seen or last accepted.
    pub async fn changes(&self) -> Result<Vec<ToolChange>, switchboard_store::Error> {
        let mut changes = indexmap::IndexMap::new();
        for catalog in self.unreviewed_catalogs() {
            changes.extend(
                self.state
                    .review
                    .changes(&catalog)
                    .await?
                    .into_iter()
                    .map(|change| (change.id.clone(), change)),
            );
        }
        Ok(changes.into_values().collect())
    }

    pub async fn accept(&self, changes: &[ToolChange]) -> Result<(), switchboard_store::Error> {
        let ids = changes.iter().map(|change| change.id.as_str()).collect();
        for catalog in self.unreviewed_catalogs() {
            self.state.review.accept(&catalog, &ids).await?;
        }
        if !changes.is_empty() && self.changes().await?.is_empty() {
            self.state.change_notices.reset();
        }
        self.state.context.services.changes.lists_may_differ();
        Ok(())
    }

    /// Tells it to stop for good: at once, or once its running calls have ended.
    pub fn stop(&self, at_once: bool) {
        let command = Command::Stop(if at_once { Duration::ZERO } else { RESTART_GRACE });
        self.instances().iter().for_each(|instance| instance.send_command(command));
        self.predecessor.lock().iter().for_each(|predecessor| predecessor.stop(at_once));
    }

    /// Resolves when no process of it is left.
    pub async fn stopped(&self) {
        join_all(self.instances().iter().map(|instance| instance.stopped())).await;
    }

    /// Replaces its processes, and reads its catalog anew. One that starts on demand is left idle.
    pub async fn restart(&self) -> Result<(), ConnectorError> {
        let isolated: Vec<_> = std::mem::take(&mut *self.isolated.lock()).all().cloned().collect();
        isolated.iter().for_each(|instance| instance.send_command(Command::Stop(RESTART_GRACE)));
        join_all(isolated.iter().map(|instance| instance.stopped())).await;
        if self.is_by_workspace() {
            self.state.forget_catalogs();
            return Ok(());
        }
        let (mut commands, mut phases) = (self.shared.command.subscribe(), self.shared.phase.subscribe());
        self.shared.send_command(Command::Restart);
        if self.state.context.starts {
            let _ = commands.wait_for(|command| *command != Command::Restart).await;
        }
        let _ = phases.wait_for(|phase| !matches!(phase, Phase::Starting)).await;
        let is_idle = matches!(*phases.borrow(), Phase::Idle);
        if is_idle { Ok(()) } else { self.shared.session().await.map(drop) }
    }
}

impl Connector for Server {
    fn catalog(&self, caller: &Caller) -> Option<Arc<Catalog>> {
        let catalog = match self.running(caller) {
            Some(session) => session.catalog(),
            None => {
                self.last_catalog(caller).filter(|_| self.shared.history.lock().start_failure.is_none())?
            }
        };
        Some(self.state.review.without_held_tools(catalog))
    }

    fn catalogs(&self) -> Vec<Arc<Catalog>> {
        self.unreviewed_catalogs()
            .into_iter()
            .map(|catalog| self.state.review.without_held_tools(catalog))
            .collect()
    }

    fn hints(&self, tool: &str) -> Hints {
        let catalogs = self.unreviewed_catalogs();
        let declared =
            catalogs.iter().filter_map(|catalog| Some(catalog.tool(tool)?.hints)).reduce(Hints::and);
        let (own, corrections) =
            (self.state.review.hints(tool, declared), &self.state.definition.declarations);
        Hints {
            is_read_only: corrections.is_read_only(tool).unwrap_or(own.is_read_only),
            is_open_world: corrections.is_open_world(tool).or(own.is_open_world),
        }
    }

    fn withheld_from(&self, caller: &Caller) -> Option<&'static str> {
        let definition = &self.state.definition;
        match (&caller.workspace, &definition.projects) {
            (Some(workspace), Some(projects)) if !workspace.is_among(projects) => {
                Some("is not offered in this project")
            }
            // The operator sees everything from outside a project.
            (None, _) if caller.agent.is_operator => None,
            (None, Some(_)) => Some(NEEDS_A_PROJECT),
            (Some(workspace), _) if definition.needs_workspace() && !workspace.is_here() => {
                Some("works in a folder, and this caller's is on another machine")
            }
            _ if definition.needs_workspace() && scope::workspace_for(definition, caller).is_none() => {
                Some(NEEDS_A_PROJECT)
            }
            _ => None,
        }
    }

    fn folder_for<'a>(&self, caller: &'a Caller) -> Option<&'a Path> {
        scope::workspace_for(&self.state.definition, caller).map(|workspace| &*workspace.folder)
    }

    fn call(
        self: Arc<Self>,
        permit: Permit,
        events: Events,
    ) -> BoxFuture<'static, Result<Answer, ConnectorError>> {
        let guard = self.instance(&permit.call().caller);
        Box::pin(async move { guard?.instance.call(permit, events).await })
    }

    /// While a changed connector waits for its predecessor's calls, the predecessor's catalog is listed.
    fn last_catalog(&self, caller: &Caller) -> Option<Arc<Catalog>> {
        if caller.workspace.is_none() && self.state.definition.needs_workspace() {
            return self.state.all_known().pop();
        }
        let known = self.state.known(&scope::catalog_key(&self.state.definition, caller));
        known.or_else(|| {
            let old = self.predecessor.lock().clone();
            old.filter(|old| !old.is_by_workspace() && !self.is_by_workspace())?.last_catalog(caller)
        })
    }

    fn learn(&self, caller: &Caller) -> Option<Duration> {
        let is_known = self.state.known(&scope::catalog_key(&self.state.definition, caller)).is_some();
        let catalog_source =
            (self.state.context.starts && !is_known).then(|| self.catalog_source(caller))?.ok()?;
        catalog_source.demand.notify_waiters();
        let history = catalog_source.history.lock();
        let elapsed = history.last_start.map(|began| began.elapsed()).unwrap_or_default();
        history.start_failure.is_none().then_some(elapsed)
    }

    fn require_catalog<'a>(
        &'a self,
        caller: &'a Caller,
    ) -> BoxFuture<'a, Result<Arc<Catalog>, ConnectorError>> {
        Box::pin(async move {
            let known = self.catalog(caller);
            let is_running = self.running(caller).is_some();
            if let Some(catalog) = known.clone()
                && (is_running || !staleness::may_be_stale(&self.state, caller).await)
            {
                return Ok(catalog);
            }
            let fetched = async { self.catalog_source(caller)?.catalog().await }.await;
            fetched
                .map(|catalog| self.state.review.without_held_tools(catalog))
                .or_else(|error| known.ok_or(error))
        })
    }

    fn freshen<'a>(&'a self, caller: &'a Caller, list: List) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let Some(session) = self.running(caller) {
                session.freshen(list).await;
            }
        })
    }

    fn roots(&self, caller: &Caller) -> Option<Bytes> {
        self.existing_instance(caller).unwrap_or_else(|| self.shared.clone()).scope.roots()
    }

    fn definition(&self) -> Option<&connections::Connector> {
        Some(&self.state.definition)
    }

    fn changed_tools(&self) -> BoxFuture<'_, Result<Vec<ToolChange>, switchboard_store::Error>> {
        Box::pin(self.changes())
    }

    fn accept_tools<'a>(
        &'a self,
        changes: &'a [ToolChange],
    ) -> BoxFuture<'a, Result<(), switchboard_store::Error>> {
        Box::pin(self.accept(changes))
    }

    fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        let is_gone = |owner: &InstanceKey| owner.agent().is_some_and(|agent| !is_known(agent));
        self.state.subscriptions.lock().retain(|owner, _| !owner.as_ref().is_some_and(is_gone));
        self.isolated.lock().remove(&self.state, |owner, _| is_gone(owner));
    }

    fn status(&self) -> ConnectorStatus {
        let catalog = self.state.all_known().into_iter().max_by_key(|catalog| catalog.tools.len());
        let warnings = catalog.iter().flat_map(|catalog| catalog.warnings.iter().take(MAX_WARNINGS)).cloned();
        let mut status = ConnectorStatus {
            name: self.state.name.clone(),
            tools: catalog.as_ref().map_or(0, |catalog| catalog.tools.len() as u32),
            stderr: self.state.log.tail(),
            withheld: catalog
                .iter()
                .flat_map(|catalog| catalog.withheld.iter().take(MAX_WARNINGS))
                .cloned()
                .collect(),
            warnings: warnings.chain(self.state.warnings.lock().clone()).collect(),
            ..ConnectorStatus::default()
        };
        // Of several processes, the liveliest gives the state.
        let mut liveliest = (0, "idle");
        for instance in self.instances() {
            let failure = instance.history.lock().start_failure.clone();
            if let (Some(why), Some(workspace)) = (failure, &instance.scope.workspace) {
                // A server for every folder, such as Git's, cannot work in each.
                let text =
                    instance.scope.is_wanted().then(|| format!("in {}: {why}", workspace.folder.display()));
                match catalog {
                    Some(_) => status.failures.extend(text),
                    None => status.error = status.error.or(text),
                }
                continue;
            }
            let history = instance.history.lock().clone();
            status.restarts += history.restarts;
            status.last_failure = [status.last_failure.take(), history.last_failure.clone()]
                .into_iter()
                .flatten()
                .max_by_key(|failure| failure.at.get());
            status.inflight += instance.usage.lock().calls;
            status.processes.extend(history.pid.map(|pid| instance.scope.describe(pid)));
            status.error = status.error.or(history.start_failure);
            liveliest = liveliest.max(match &*instance.phase.borrow() {
                Phase::Up(session) => {
                    status.since.get_or_insert_with(|| iso_time(session.since));
                    status.pid = status.pid.or(history.pid);
                    match history.silence {
                        Some(why) => {
                            status.error = Some(why);
                            (3, "unresponsive")
                        }
                        None => (4, "up"),
                    }
                }
                Phase::Starting => (2, "starting"),
                Phase::Down { why, .. } => {
                    status.error = Some(why.clone());
                    (1, "down")
                }
                Phase::Idle | Phase::Stopped => (0, "idle"),
            });
        }
        // This is known without a try, which one that starts on demand may never have had.
        if let Some(why) = &self.state.definition.start_error {
            (status.error, liveliest.1) = (Some(why.clone()), "down");
        }
        status.state = liveliest.1.to_owned();
        status.up = status.state == "up";
        if status.state == "starting" && status.error.is_none() {
            status.error = Some("it has not answered the handshake yet".into());
        }
        crate::remote::complete_status(&self.state, &mut status);
        status
    }
}
