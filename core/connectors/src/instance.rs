//! One process of a connector, or one connection to it, as callers see it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use switchboard_model::{
    catalog::Catalog,
    connector::{Answer, ConnectorError},
    events::Events,
    policy::Permit,
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};

use crate::{
    scope::Scope, session::Session, state::ConnectorState, subscriptions::Subscriptions, users::Users,
};

/// Calls that may be running or waiting at one process.
const MAX_CALLS: u32 = 4096;

#[derive(Clone)]
pub(crate) enum Phase {
    /// Not running, until somebody needs it.
    Idle,
    /// Starting, or stopping before a restart.
    Starting,
    /// Ready for calls.
    Up(Arc<Session>),
    /// Waiting to try again.
    Down { why: String, until: Instant },
    /// Permanently.
    Stopped,
}

/// What the operator or a reload wants of the supervisor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Command {
    Run,
    Restart,
    /// After giving running calls this long.
    Stop(Duration),
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub calls: u32,
    pub last_call: Instant,
}

/// What `sb status` shows in addition to the phase.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub restarts: u32,
    pub last_start: Option<Instant>,
    pub pid: Option<u32>,
    /// Why its last start failed, until one succeeds.
    pub start_failure: Option<String>,
    /// Set while it runs and does not answer.
    pub silence: Option<String>,
    pub last_failure: Option<switchboard_proto::v1::ConnectorFailure>,
}

pub(crate) struct Instance {
    pub connector: Arc<ConnectorState>,
    pub scope: Arc<Scope>,
    pub users: Mutex<Users>,
    pub phase: watch::Sender<Phase>,
    pub command: watch::Sender<Command>,
    pub demand: Notify,
    /// The catalog from its latest process's handshake.
    pub handshake_catalog: watch::Sender<Option<Arc<Catalog>>>,
    pub usage: Mutex<Usage>,
    pub history: Mutex<History>,
    pub subscriptions: Subscriptions,
}

impl Instance {
    pub(crate) fn new(connector: Arc<ConnectorState>, scope: Scope, phase: Phase) -> Arc<Self> {
        let subscriptions = connector.subscriptions.lock().entry(scope.owner.clone()).or_default().clone();
        Arc::new(Self {
            connector,
            scope: Arc::new(scope),
            users: Mutex::default(),
            phase: watch::Sender::new(phase),
            command: watch::Sender::new(Command::Run),
            demand: Notify::new(),
            handshake_catalog: watch::Sender::new(None),
            usage: Mutex::new(Usage { calls: 0, last_call: Instant::now() }),
            history: Mutex::default(),
            subscriptions,
        })
    }

    pub(crate) fn running(&self) -> Option<Arc<Session>> {
        match &*self.phase.borrow() {
            Phase::Up(session) => Some(session.clone()),
            _ => None,
        }
    }

    /// The session, starting it if it is idle. While it waits to restart, this fails at once.
    pub(crate) async fn session(&self) -> Result<Arc<Session>, ConnectorError> {
        if let Some(session) = self.running() {
            return Ok(session);
        }
        let mut phase = self.phase.subscribe();
        loop {
            match &*phase.borrow_and_update() {
                Phase::Up(session) => return Ok(session.clone()),
                Phase::Down { why, until } => {
                    let wait = until.saturating_duration_since(Instant::now()).as_secs() + 1;
                    let why = format!("it is down ({why}) and will be tried again within {wait} s");
                    return Err(ConnectorError::NotSent(why));
                }
                Phase::Stopped => return Err(ConnectorError::NotSent(self.connector.why_stopped().into())),
                Phase::Idle => self.demand.notify_waiters(),
                Phase::Starting => {}
            }
            let _ = phase.changed().await;
        }
    }

    /// Its catalog, starting it if it is idle. A process that nobody calls may be up too briefly for
    /// [`Self::session`] to see it, and would be started again and again.
    pub(crate) async fn catalog(&self) -> Result<Arc<Catalog>, ConnectorError> {
        let mut handshake_catalog = self.handshake_catalog.subscribe();
        let next = async {
            handshake_catalog.changed().await.ok().and_then(|()| handshake_catalog.borrow().clone())
        };
        tokio::select! {
            biased;
            Some(catalog) = next => Ok(catalog),
            session = self.session() => session.map(|session| session.catalog()),
        }
    }

    /// The caller must hold a [`CallGuard`].
    pub(crate) async fn call(&self, permit: Permit, events: Events) -> Result<Answer, ConnectorError> {
        if self.connector.definition.linger.is_some() {
            self.users.lock().add(&permit.call().caller);
        }
        let limit = self.connector.definition.timeout;
        let (deadline, mut is_sent) = (Instant::now() + limit, false);
        let call = async {
            loop {
                let session = self.session().await?;
                if permit.call().method == "resources/subscribe" {
                    let uri = permit.call().params.string("uri").unwrap_or_default();
                    let subscribing =
                        Box::pin(self.subscriptions.subscribe(uri, session.confirmed.subscribe()));
                    let subscription = Some(subscribing.await?);
                    let answer = Answer::new("{}".into(), session.catalog().description.revision);
                    return Ok(Answer { subscription, ..answer });
                }
                let _turn = session.take_turn(&permit.call().caller.agent.name).await;
                // While it waited its turn, the process may have been replaced.
                if self.running().is_some_and(|current| Arc::ptr_eq(&current, &session)) {
                    is_sent = true;
                    return session.call(&permit, events, deadline).await;
                }
            }
        };
        match timeout_at(deadline, call).await {
            Ok(outcome) => outcome,
            Err(_) if is_sent => Err(ConnectorError::TimedOut(limit)),
            Err(_) => Err(ConnectorError::NotSent(format!(
                "timed out after {limit:?}, waiting for it to start or to be free"
            ))),
        }
    }

    pub(crate) fn count_call(self: &Arc<Self>) -> Result<CallGuard, ConnectorError> {
        let mut usage = self.usage.lock();
        if usage.calls >= MAX_CALLS {
            let why = format!("it already has {MAX_CALLS} calls running or waiting");
            return Err(ConnectorError::NotSent(why));
        }
        usage.calls += 1;
        Ok(CallGuard { instance: self.clone(), is_call: true })
    }

    pub(crate) fn is_in_use(&self) -> bool {
        let has_tasks = self.running().is_some_and(|session| session.tasks.need_the_process());
        has_tasks || self.usage.lock().calls > 0 || !self.subscriptions.is_empty()
    }

    /// Whether it has a process, or is about to.
    pub(crate) fn is_active(&self) -> bool {
        self.is_in_use() || !matches!(*self.phase.borrow(), Phase::Idle)
    }

    /// Whether it can be stopped without losing state that an open session may need.
    pub(crate) fn is_evictable(&self) -> bool {
        let is_starting = matches!(*self.phase.borrow(), Phase::Starting);
        !is_starting && !self.is_in_use() && !self.users.lock().has_open_session()
    }

    /// Only another stop can replace a stop.
    pub(crate) fn send_command(&self, command: Command) {
        self.command.send_modify(|current| {
            if !matches!(*current, Command::Stop(_)) || matches!(command, Command::Stop(_)) {
                *current = command;
            }
        });
    }

    pub(crate) async fn stopped(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| matches!(phase, Phase::Stopped)).await;
    }
}

/// Counts as one call to an instance until it is dropped.
pub(crate) struct CallGuard {
    pub instance: Arc<Instance>,
    is_call: bool,
}

impl CallGuard {
    /// Ends the count without updating the time of the last call.
    pub(crate) fn release(mut self) -> Arc<Instance> {
        self.is_call = false;
        self.instance.clone()
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        let mut usage = self.instance.usage.lock();
        usage.calls -= 1;
        if self.is_call {
            usage.last_call = Instant::now();
        }
    }
}
