//! The task that owns an instance: it starts it, watches it, stops it and starts it again.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, pending},
    stream,
};
use switchboard_config::connections::{Isolate, Start, Transport};
use switchboard_model::connector::ConnectorError::{Lost, NotSent, Rejected, TimedOut, ToolHeld};
use switchboard_process::text::clip;
use switchboard_proto::v1::{Message, ProcessStatus};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    backoff::Backoff,
    instance::{Instance, Order, Phase},
    liveness,
    os::Serving,
    peer::Peer,
    remote,
    router::Inbox,
    session::Session,
    start_timeout, stdio, subscription_sync,
};

/// How long running calls may take before a restart or a reload ends their process.
pub(crate) const RESTART_GRACE: Duration = Duration::from_secs(30);
/// Failures in a row before the operator is told.
const FAILURES_TO_REPORT: usize = 3;
/// Answers and cancellations on their way to a remote server, each in a request of its own.
const POSTS_AT_ONCE: usize = 16;

const MIN_LINGER_CHECK: Duration = Duration::from_millis(50);
const MAX_LINGER_CHECK: Duration = Duration::from_secs(5);

/// How one life of a process ended.
enum End {
    /// It was idle, or was started only to learn its catalog.
    Unneeded,
    Ordered,
    Failed {
        why: String,
        uptime: Option<Duration>,
    },
    /// It is a stateful server that cannot bear `server/discover`.
    DiedOfProbe,
}

struct Supervisor {
    instance: Arc<Instance>,
    backoff: Backoff,
    probes: bool,
}

/// Runs until the instance is told to stop. Nothing starts before `predecessor` has resolved.
pub(crate) async fn supervise(instance: Arc<Instance>, predecessor: BoxFuture<'static, ()>) {
    predecessor.await;
    let known = instance.setup.known(&instance.scope.catalog_key);
    let probes = known.is_none_or(|catalog| catalog.description.revision.is_stateless());
    let mut supervisor = Supervisor { instance: instance.clone(), backoff: Backoff::default(), probes };
    supervisor.run().await;
    instance.phase.send_replace(Phase::Stopped);
}

impl Supervisor {
    /// Whether the process runs with nobody calling it.
    fn is_eager(&self) -> bool {
        let definition = &self.instance.setup.definition;
        definition.start == Start::Eager
            && definition.isolate != Isolate::Agent
            && definition.workspace.is_none()
    }

    /// Whether it starts at once to learn a catalog that is not known.
    fn learns_offer(&self) -> bool {
        let Instance { scope, setup, .. } = &*self.instance;
        match scope.owner {
            Some(_) => setup.definition.workspace.is_some(),
            None => !setup.waits_for_a_list(),
        }
    }

    async fn run(&mut self) {
        let instance = self.instance.clone();
        let mut starts_now = self.is_eager()
            || self.learns_offer() && instance.setup.known(&instance.scope.catalog_key).is_none();
        loop {
            if !starts_now {
                self.idle().await;
            }
            let is_restart = instance.order.send_if_modified(|order| {
                *order == Order::Restart && std::mem::replace(order, Order::Run) == Order::Restart
            });
            if *instance.order.borrow() != Order::Run {
                return;
            }
            instance.history.lock().restarts += u32::from(is_restart);
            starts_now = match self.live().await {
                End::Unneeded => false,
                End::Ordered => true,
                End::DiedOfProbe => {
                    self.probes = false;
                    true
                }
                End::Failed { why, uptime } => self.back_off(why, uptime).await,
            };
        }
    }

    /// Resolves when a restart or a stop has been requested.
    async fn ordered(&self) {
        let _ = self.instance.order.subscribe().wait_for(|order| *order != Order::Run).await;
    }

    async fn idle(&self) {
        let demand = self.instance.demand.notified();
        if !self.instance.is_in_use() {
            self.instance.phase.send_replace(Phase::Idle);
            tokio::select! { () = demand => {}, _ = self.ordered() => {} }
        }
    }

    /// Waits out the delay, and says whether to start again unasked.
    async fn back_off(&mut self, why: String, uptime: Option<Duration>) -> bool {
        let (instance, setup) = (&self.instance, &self.instance.setup);
        let delay = self.backoff.after_failure(uptime.unwrap_or_default());
        let is_known = remote::login_of(setup).is_some_and(|(login, _)| login.is_known_dead());
        if self.backoff.failures() == FAILURES_TO_REPORT && !is_known {
            let text = format!("Connector {} keeps failing: {why}. See `sb status`.", setup.name);
            setup.context.notices.send(text, None);
        }
        let until = Instant::now() + delay;
        instance.phase.send_replace(Phase::Down { why, until });
        tokio::select! {
            () = sleep_until(until) => instance.history.lock().restarts += 1,
            _ = self.ordered() => return true,
        }
        // One that failed to start is not listed, so no call would ever wake it.
        let is_woken_by_a_list = setup.waits_for_a_list() && setup.known("").is_none();
        self.is_eager() || instance.scope.owner.is_none() && uptime.is_none() && !is_woken_by_a_list
    }

    /// One life: from nothing, back to nothing.
    async fn live(&mut self) -> End {
        let (instance, setup) = (self.instance.clone(), self.instance.setup.clone());
        instance.phase.send_replace(Phase::Starting);
        instance.history.lock().last_start = Some(Instant::now());
        if let Some(why) = setup.definition.start_error.clone() {
            return self.failed_to_start(why);
        }
        let (inbox, posts) = Inbox::new(setup.clone(), instance.scope.clone());
        let limit = setup.definition.connect_timeout;
        let opening = async {
            match &instance.scope.definition.transport {
                Transport::Stdio(program) => stdio::open(program, inbox.clone()).await,
                Transport::Remote(server) => remote::open(server, inbox.clone()).await,
            }
        };
        let wire = tokio::select! {
            wire = start_timeout::within(limit, &inbox.keeper, opening) => wire,
            _ = self.ordered() => return End::Ordered,
        };
        let peer = match wire.unwrap_or_else(|| Err(format!("it did not start within {limit:?}"))) {
            Ok(wire) => Arc::new(Peer { inbox, wire }),
            Err(why) => return self.failed_to_start(why),
        };
        let pid = peer.wire.pid();
        instance.history.lock().pid = pid;
        let end = tokio::select! {
            end = self.serve(&peer) => end,
            never = send_posts(&peer, posts) => never,
        };
        // Callers fail at once after a failure, and otherwise wait for what comes next.
        instance.phase.send_replace(match &end {
            End::Failed { why, .. } => Phase::Down { why: why.clone(), until: Instant::now() },
            _ => Phase::Starting,
        });
        peer.inbox.close("it was stopped");
        peer.wire.close().await;
        instance.history.lock().pid = None;
        match &end {
            End::Failed { why, uptime: Some(_) } => {
                tracing::info!(event = "backend_exited", server = setup.name, pid, error = why)
            }
            End::Unneeded | End::Ordered => {
                tracing::info!(event = "backend_exited", server = setup.name, pid)
            }
            End::Failed { .. } | End::DiedOfProbe => {}
        }
        end
    }

    fn failed_to_start(&mut self, why: String) -> End {
        let why = clip(&self.instance.setup.redactor.text(why), 500).to_owned();
        tracing::info!(event = "start_failed", server = self.instance.setup.name, error = why);
        self.instance.history.lock().start_failure = Some(why.clone());
        self.instance.setup.context.services.changes.lists_may_differ();
        End::Failed { why, uptime: None }
    }

    async fn serve(&mut self, peer: &Arc<Peer>) -> End {
        let (instance, setup) = (self.instance.clone(), self.instance.setup.clone());
        let options = setup.handshake_options(&instance.scope, self.probes);
        let (limit, opening) = (setup.definition.connect_timeout, Session::open(peer.clone(), &options));
        let opened = tokio::select! {
            opened = start_timeout::within(limit, &peer.inbox.keeper, opening) => opened,
            _ = self.ordered() => return End::Ordered,
        };
        let pid = peer.wire.pid();
        let probed = options.probes && options.pinned.is_none() && pid.is_some();
        let session = match opened {
            Some(Ok(session)) => Arc::new(session),
            Some(Err(Lost(_) | NotSent(_))) if probed => return End::DiedOfProbe,
            Some(Err(Lost(why) | NotSent(why))) => return self.failed_to_start(why),
            Some(Err(error @ Rejected(_))) => {
                return self.failed_to_start(format!("it refused the handshake: {}", error.cause()));
            }
            Some(Err(TimedOut(_) | ToolHeld)) | None => {
                // It may be the probe that it is stuck on.
                self.probes = false;
                return self.failed_to_start(format!("it did not answer the handshake within {limit:?}"));
            }
        };
        self.probes = session.catalog().description.revision.is_stateless();
        // Before any call can start a job.
        let serving = Serving::find(pid, peer.wire.input_pipe()).await;
        let (began, was_asked_for) = (Instant::now(), instance.is_in_use());
        instance.usage.lock().last_call = began;
        instance.history.lock().start_failure = None;
        instance.phase.send_replace(Phase::Up(session.clone()));
        instance.offered.send_replace(Some(session.catalog()));
        setup.learn(&instance.scope.catalog_key, session.catalog()).await;
        let ProcessStatus { agent, session: name, workspace, .. } = instance.scope.describe(0);
        tracing::info!(event = "backend_started", server = setup.name, pid, agent, session = name, workspace);

        let has_been_called =
            was_asked_for || instance.is_in_use() || instance.usage.lock().last_call > began;
        if !self.is_eager() && !has_been_called {
            return End::Unneeded;
        }
        tokio::select! {
            why = peer.inbox.closed() => End::Failed { why, uptime: Some(began.elapsed()) },
            why = liveness::hang(&instance, &session, &serving) => {
                self.report_hang(&why);
                peer.inbox.close(&why);
                End::Failed { why, uptime: Some(began.elapsed()) }
            }
            () = self.unneeded() => End::Unneeded,
            () = self.deserted() => End::Unneeded,
            () = self.wind_down(&session) => End::Ordered,
            never = session.keep_current() => never,
            never = subscription_sync::maintain(&instance.wanted, &session) => never,
        }
    }

    /// The notice goes once. A server that keeps hanging also keeps failing, which is reported too.
    fn report_hang(&self, why: &str) {
        let setup = &self.instance.setup;
        setup.log.note("restarting", why.as_bytes());
        if setup.warn("it stopped answering, and was restarted") {
            let text = format!("Connector {} is being restarted: {why}. See `sb status`.", setup.name);
            setup.context.notices.send(text, None);
        }
    }

    async fn unneeded(&self) {
        let Some(idle_stop) = self.instance.setup.definition.idle_stop else { return pending().await };
        loop {
            let last_call = self.instance.usage.lock().last_call;
            if self.instance.is_in_use() {
                sleep(idle_stop).await;
            } else if last_call.elapsed() < idle_stop {
                sleep_until(last_call + idle_stop).await;
            } else {
                return;
            }
        }
    }

    /// Resolves `linger` after the last session that used it has ended.
    async fn deserted(&self) {
        let instance = &self.instance;
        let Some(linger) = instance.setup.definition.linger.filter(|_| !self.is_eager()) else {
            return pending().await;
        };
        loop {
            sleep((linger / 4).clamp(MIN_LINGER_CHECK, MAX_LINGER_CHECK)).await;
            let is_deserted = instance.users.lock().gone_for().is_some_and(|gone| gone >= linger);
            if is_deserted && !instance.is_in_use() {
                return;
            }
        }
    }

    /// Waits for an order, and then for the calls that are at the server. A later stop can shorten the wait.
    async fn wind_down(&self, session: &Session) {
        self.ordered().await;
        self.instance.phase.send_replace(Phase::Starting);
        let (began, mut orders, mut quiet) =
            (Instant::now(), self.instance.order.subscribe(), pin!(session.quiet()));
        loop {
            let grace = match *orders.borrow_and_update() {
                Order::Stop(grace) => grace,
                Order::Run | Order::Restart => RESTART_GRACE,
            };
            tokio::select! {
                () = &mut quiet => return,
                () = sleep_until(began + grace) => return,
                _ = orders.changed() => {}
            }
        }
    }
}

async fn send_posts(peer: &Peer, mut posts: mpsc::Receiver<Message>) -> ! {
    // A server that cannot take one is failing its calls too, and they report it.
    let post = |message| peer.wire.post(message).map(drop);
    stream::poll_fn(|context| posts.poll_recv(context)).for_each_concurrent(POSTS_AT_ONCE, post).await;
    pending().await
}
