//! The task that owns an instance: it starts it, watches it, stops it and starts it again.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, pending},
    stream,
};
use switchboard_config::connections::{Isolate, Start, Transport};
use switchboard_model::{
    connector::ConnectorError::{Lost, NotSent, Rejected, TimedOut, ToolHeld},
    mcp::extension,
};
use switchboard_process::text::clip;
use switchboard_proto::v1::ConnectorFailure;
use switchboard_proto::v1::{Message, ProcessStatus};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    backoff::Backoff,
    handshake::Probe,
    instance::{Command, Instance, Phase},
    liveness,
    os::ServerProcesses,
    peer::Peer,
    remote,
    router::Router,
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

/// How one run of a process ended.
enum Exit {
    /// It was idle, or was started only to fetch its catalog.
    Unneeded,
    /// It was told to stop or to restart.
    Commanded,
    /// `uptime` is absent if it never came up.
    Failed { why: String, uptime: Option<Duration> },
    /// It is to be started again for another handshake.
    WrongHandshake,
}

struct Supervisor {
    instance: Arc<Instance>,
    backoff: Backoff,
    probe: Probe,
    /// Whether it has been started again for the sake of its tasks.
    has_sought_tasks: bool,
}

/// Runs until the instance is told to stop. Nothing starts before `predecessor` has resolved.
pub(crate) async fn supervise(instance: Arc<Instance>, predecessor: BoxFuture<'static, ()>) {
    predecessor.await;
    let known = instance.connector.known(&instance.scope.catalog_key);
    let probe = known.map_or(Probe::Briefly, |catalog| Probe::after(catalog.description.revision));
    let mut supervisor = Supervisor {
        instance: instance.clone(),
        backoff: Backoff::default(),
        probe,
        has_sought_tasks: false,
    };
    supervisor.run().await;
    instance.phase.send_replace(Phase::Stopped);
}

impl Supervisor {
    /// Whether the process runs with nobody calling it.
    fn is_eager(&self) -> bool {
        let definition = &self.instance.connector.definition;
        definition.start == Start::Eager
            && definition.isolate != Isolate::Agent
            && definition.workspace.is_none()
    }

    /// Whether it starts at once when its catalog is not known.
    fn starts_for_catalog(&self) -> bool {
        let Instance { scope, connector, .. } = &*self.instance;
        match scope.owner {
            Some(_) => connector.definition.workspace.is_some(),
            None => !connector.starts_when_listed(),
        }
    }

    async fn run(&mut self) {
        let instance = self.instance.clone();
        let mut starts_now = self.is_eager()
            || self.starts_for_catalog() && instance.connector.known(&instance.scope.catalog_key).is_none();
        loop {
            if !starts_now {
                self.idle().await;
            }
            let is_restart = instance.command.send_if_modified(|command| {
                *command == Command::Restart && std::mem::replace(command, Command::Run) == Command::Restart
            });
            if *instance.command.borrow() != Command::Run {
                return;
            }
            instance.history.lock().restarts += u32::from(is_restart);
            starts_now = match self.run_once().await {
                Exit::Unneeded => false,
                Exit::Commanded | Exit::WrongHandshake => true,
                Exit::Failed { why, uptime } => self.back_off(why, uptime).await,
            };
        }
    }

    /// Resolves when a restart or a stop has been requested.
    async fn commanded(&self) {
        let _ = self.instance.command.subscribe().wait_for(|command| *command != Command::Run).await;
    }

    async fn idle(&self) {
        let demand = self.instance.demand.notified();
        if !self.instance.is_in_use() {
            self.instance.phase.send_replace(Phase::Idle);
            tokio::select! { () = demand => {}, _ = self.commanded() => {} }
        }
    }

    /// Waits for the backoff delay, and says whether to restart without waiting for a call.
    async fn back_off(&mut self, why: String, uptime: Option<Duration>) -> bool {
        let (instance, connector) = (&self.instance, &self.instance.connector);
        let delay = self.backoff.after_failure(uptime.unwrap_or_default());
        let is_known = remote::login_of(connector).is_some_and(|(login, _)| login.is_known_dead());
        if self.backoff.failures() == FAILURES_TO_REPORT && !is_known {
            let text = format!("Connector {} keeps failing: {why}. See `sb status`.", connector.name);
            connector.context.notices.send_about("connectors", text, None);
        }
        instance.history.lock().last_failure =
            Some(ConnectorFailure { at: jiff::Timestamp::now().into(), reason: why.clone() });
        let until = Instant::now() + delay;
        instance.phase.send_replace(Phase::Down { why, until });
        tokio::select! {
            () = sleep_until(until) => instance.history.lock().restarts += 1,
            _ = self.commanded() => return true,
        }
        // A connector that failed to start is not listed, so no call would ever start it again.
        let is_woken_by_a_list = connector.starts_when_listed() && connector.known("").is_none();
        self.is_eager() || instance.scope.owner.is_none() && uptime.is_none() && !is_woken_by_a_list
    }

    /// Starts the process or connection, serves until it must end, and closes it.
    async fn run_once(&mut self) -> Exit {
        let (instance, connector) = (self.instance.clone(), self.instance.connector.clone());
        instance.phase.send_replace(Phase::Starting);
        instance.history.lock().last_start = Some(Instant::now());
        if let Some(why) = connector.definition.start_error.clone() {
            return self.failed_to_start(why);
        }
        let (router, posts) = Router::new(connector.clone(), instance.scope.clone());
        let limit = connector.definition.connect_timeout;
        let opening = async {
            match &instance.scope.definition.transport {
                Transport::Stdio(program) => stdio::open(program, router.clone()).await,
                Transport::Remote(server) => remote::open(server, router.clone()).await,
            }
        };
        let connection = tokio::select! {
            connection = start_timeout::within(limit, &router.keeper, opening) => connection,
            _ = self.commanded() => return Exit::Commanded,
        };
        let peer = match connection.unwrap_or_else(|| Err(format!("it did not start within {limit:?}"))) {
            Ok(connection) => Arc::new(Peer { router, connection }),
            Err(why) => return self.failed_to_start(why),
        };
        let pid = peer.connection.pid();
        instance.history.lock().pid = pid;
        let exit = tokio::select! {
            exit = self.serve(&peer) => exit,
            never = send_posts(&peer, posts) => never,
        };
        // Callers fail at once after a failure, and otherwise wait for what comes next.
        instance.phase.send_replace(match &exit {
            Exit::Failed { why, .. } => Phase::Down { why: why.clone(), until: Instant::now() },
            _ => Phase::Starting,
        });
        peer.router.close("it was stopped");
        peer.connection.close().await;
        instance.history.lock().pid = None;
        let error = match &exit {
            Exit::Failed { why, uptime: Some(_) } => Some(why),
            Exit::Unneeded | Exit::Commanded => None,
            Exit::Failed { .. } | Exit::WrongHandshake => return exit,
        };
        tracing::info!(event = "backend_exited", server = connector.name, pid, error);
        exit
    }

    fn failed_to_start(&mut self, why: String) -> Exit {
        let why = clip(&self.instance.connector.redactor.text(why), 500).to_owned();
        tracing::info!(event = "start_failed", server = self.instance.connector.name, error = why);
        self.instance.history.lock().start_failure = Some(why.clone());
        self.instance.connector.context.services.changes.lists_may_differ();
        Exit::Failed { why, uptime: None }
    }

    async fn serve(&mut self, peer: &Arc<Peer>) -> Exit {
        let (instance, connector) = (self.instance.clone(), self.instance.connector.clone());

        let (limit, opening) =
            (connector.definition.connect_timeout, Session::open(peer.clone(), self.probe));
        let opened = tokio::select! {
            opened = start_timeout::within(limit, &peer.router.keeper, opening) => opened,
            _ = self.commanded() => return Exit::Commanded,
        };
        let pid = peer.connection.pid();
        let is_detected = connector.pinned_revision().is_none() && pid.is_some();
        let session = match opened {
            Some(Ok(session)) => Arc::new(session),
            // A stateful server may exit on receiving `server/discover`.
            Some(Err(Lost(_) | NotSent(_))) if is_detected && self.probe != Probe::Never => {
                self.probe = Probe::Never;
                return Exit::WrongHandshake;
            }
            Some(Err(Lost(why) | NotSent(why))) => return self.failed_to_start(why),
            Some(Err(error @ Rejected(_))) => {
                return self.failed_to_start(format!("it refused the handshake: {}", error.cause()));
            }
            Some(Err(TimedOut(_) | ToolHeld)) | None => {
                // It may be stuck on `server/discover`, so the next start leaves that out.
                self.probe = Probe::Never;
                return self.failed_to_start(format!("it did not answer the handshake within {limit:?}"));
            }
        };
        let description = &session.catalog().description;
        self.probe = Probe::after(description.revision);
        // A server of both kinds is taken for stateful if it starts slowly, and then runs no task.
        let lacks_tasks = self.probe == Probe::Never && description.has_extension(extension::TASKS);
        if is_detected && lacks_tasks && !std::mem::replace(&mut self.has_sought_tasks, true) {
            self.probe = Probe::Patiently;
            return Exit::WrongHandshake;
        }
        // This must come before any call, whose child processes could be mistaken for the server's own.
        let server_processes = ServerProcesses::find(pid, peer.connection.input_pipe()).await;
        let (began, was_in_use) = (Instant::now(), instance.is_in_use());
        instance.usage.lock().last_call = began;
        instance.history.lock().start_failure = None;
        instance.phase.send_replace(Phase::Up(session.clone()));
        instance.handshake_catalog.send_replace(Some(session.catalog()));
        connector.record_catalog(&instance.scope.catalog_key, session.catalog()).await;
        let (server, ProcessStatus { agent, session: name, workspace, .. }) =
            (&connector.name, instance.scope.describe(0));
        tracing::info!(event = "backend_started", server, pid, agent, session = name, workspace);

        let has_been_called = was_in_use || instance.is_in_use() || instance.usage.lock().last_call > began;
        if !self.is_eager() && !has_been_called {
            return Exit::Unneeded;
        }
        tokio::select! {
            why = peer.router.closed() => Exit::Failed { why, uptime: Some(began.elapsed()) },
            why = liveness::hang(&instance, &session, &server_processes) => {
                self.report_hang(&why);
                peer.router.close(&why);
                Exit::Failed { why, uptime: Some(began.elapsed()) }
            }
            () = self.idle_expired() => Exit::Unneeded,
            () = self.linger_expired() => Exit::Unneeded,
            () = self.drain(&session) => Exit::Commanded,
            never = session.keep_current() => never,
            never = subscription_sync::maintain(&instance.subscriptions, &session) => never,
        }
    }

    /// Only the first hang sends a notice. Repeated hangs are reported as repeated failures.
    fn report_hang(&self, why: &str) {
        let connector = &self.instance.connector;
        connector.log.note("restarting", why.as_bytes());
        if connector.warn("it stopped answering, and was restarted") {
            let text = format!("Connector {} is being restarted: {why}. See `sb status`.", connector.name);
            connector.context.notices.send_about("connectors", text, None);
        }
    }

    async fn idle_expired(&self) {
        let Some(idle_stop) = self.instance.connector.definition.idle_stop else { return pending().await };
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
    async fn linger_expired(&self) {
        let instance = &self.instance;
        let Some(linger) = instance.connector.definition.linger.filter(|_| !self.is_eager()) else {
            return pending().await;
        };
        loop {
            sleep((linger / 4).clamp(MIN_LINGER_CHECK, MAX_LINGER_CHECK)).await;
            let has_expired = instance.users.lock().gone_for().is_some_and(|gone| gone >= linger);
            if has_expired && !instance.is_in_use() {
                return;
            }
        }
    }

    /// Waits for a stop or a restart, and then for running calls to finish. A later stop can shorten the
    /// wait.
    async fn drain(&self, session: &Session) {
        self.commanded().await;
        self.instance.phase.send_replace(Phase::Starting);
        let (began, mut commands) = (Instant::now(), self.instance.command.subscribe());
        let mut calls_finished = pin!(session.calls_finished());
        loop {
            let grace = match *commands.borrow_and_update() {
                Command::Stop(grace) => grace,
                Command::Run | Command::Restart => RESTART_GRACE,
            };
            tokio::select! {
                () = &mut calls_finished => return,
                () = sleep_until(began + grace) => return,
                _ = commands.changed() => {}
            }
        }
    }
}

async fn send_posts(peer: &Peer, mut posts: mpsc::Receiver<Message>) -> ! {
    // Errors are ignored: a server that refuses these is failing its calls too, and those report it.
    let post = |message| peer.connection.post(message).map(drop);
    stream::poll_fn(|context| posts.poll_recv(context)).for_each_concurrent(POSTS_AT_ONCE, post).await;
    pending().await
}
