//! A core's life: start, reload on SIGHUP, stop.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, Permissions},
    io::Write,
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, future::OptionFuture};
use switchboard_audit::traces::Traces;
use switchboard_config::env::Env;
use switchboard_process::{lifeline, lifeline::ServiceManager, run_lock, socket::Socket};
use switchboard_proto::limits::DRAIN;
use tokio::{
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{interval, timeout},
};

use crate::{
    core::Core,
    database, grpc,
    grpc::Listener,
    layout::Layout,
    lock::{HomeLock, Role},
    upkeep,
};

const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How long after the last call has been ended its reply may take to leave.
const LAST_REPLIES: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub async fn serve(supervised: bool) -> Result<()> {
    let mut stop_requested = std::pin::pin!(lifeline::stop_requested(supervised)?);
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut inherited, manager) = (inherited_sockets()?, ServiceManager::connect());
    raise_file_limit();
    let env = Env::of_process();
    let layout = Layout::prepare(&env)?;
    // `sb up` has done this for the core that it supervises.
    let starting = if supervised { None } else { run_lock::take_over(&layout.sockets.dir).await };
    let mut lock = HomeLock::acquire(&layout.data, Role::Serving).await?;
    let core = Core::open(layout, env, false).await?;
    core.start_traces();
    let sockets = &core.layout.sockets;
    let listeners = [
        (Listener::Agents, &sockets.core),
        (Listener::Edge, &sockets.edge),
        (Listener::Admin, &sockets.admin),
    ];
    let mut bound = Vec::new();
    for (listener_kind, path) in listeners {
        bound.push(match inherited.remove(path.file_name().unwrap_or_default()) {
            Some(listener) => (listener_kind, (listener, None)),
            None => (listener_kind, bind(path).await.map(|(listener, file)| (listener, Some(file)))?),
        });
    }
    if let Some(name) = inherited.keys().next() {
        bail!("it was passed the socket {name:?}, and serves only core.sock, edge.sock and admin.sock");
    }
    core.load().await?;
    if let Err(error) = lock.publish_pid(&core.layout.data) {
        tracing::info!(event = "config_warning", error = format!("switchboard.pid was not written: {error}"));
    }

    let (mut servers, mut socket_files) = (JoinSet::new(), Vec::new());
    for (listener_kind, (listener, file)) in bound {
        servers.spawn(grpc::serve(core.clone(), listener_kind, connections(listener)));
        socket_files.push(file);
    }
    switchboard_migrate::report(&core.layout.for_migration(), &core.services().store, &core.notices).await?;
    tokio::spawn(upkeep::run(core.clone()));
    tokio::spawn(crate::search::follow_tools(core.clone()));
    tokio::spawn(database::watch(core.clone()));
    tokio::spawn(switchboard_process::memory::give_back());
    drop(starting);
    manager.ready();
    let mut expiries = std::pin::pin!(core.services().access.watch_expiries());
    let mut sweeps = interval(SWEEP_EVERY);
    let cause = loop {
        tokio::select! {
            cause = &mut stop_requested => break cause,
            _ = hangup.recv() => drop(tokio::spawn(reload(core.clone()))),
            _ = sweeps.tick() => { core.gateway.sweep(); core.mcp.sweep();
                core.recent_calls.try_lock().into_iter().for_each(|mut calls| calls.sweep()); }
            never = &mut expiries => never,
        }
    };

    manager.stopping();
    lock.declare(Role::Stopping);
    tracing::info!(event = "shutdown", signal = cause);
    drop(socket_files);
    core.stopping.cancel();
    let _ = tokio::join!(
        core.services().access.in_flight.drain(DRAIN),
        timeout(DRAIN + LAST_REPLIES, servers.join_all())
    );
    core.stop_connectors().await;
    core.services().marks.settle().await;
    let _ = timeout(LAST_REPLIES, core.notices.settle()).await;
    OptionFuture::from(core.gateway.audit.traces().map(Traces::shut_down)).await;
    core.close_database().await;
    core.gateway.audit.sweep();
    core.events.flush();
    Ok(())
}

async fn reload(core: Arc<Core>) {
    let record = core.gateway.audit.administered(&core.operator(), "SIGHUP", "");
    let is_whole = core.reload().await.errors.is_empty();
    record.done((!is_whole).then_some("part of the configuration was refused"));
}

/// Serves the one connection that is standard input, and says on standard output when it is ready.
pub async fn ephemeral() -> Result<()> {
    let stop_requested = lifeline::stop_requested(false)?;
    let env = Env::of_process();
    let layout = Layout::prepare(&env)?;
    let _lock = HomeLock::acquire(&layout.data, Role::Ephemeral).await?;
    let core = Core::open(layout, env, true).await?;
    core.load().await?;

    let socket = std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let connection = UnixStream::from_std(socket)?;
    std::io::stdout().write_all(b"\n")?;
    let served = grpc::serve_until_closed(core.clone(), connection);
    tokio::select! { _ = stop_requested => {}, outcome = served => outcome? }
    // An edit that has begun is finished.
    let _configuring = core.configuring.lock().await;
    core.close_database().await;
    core.notices.settle().await;
    Ok(())
}

/// Each connector takes several descriptors, and so does each client.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const ENOUGH: u64 = 16_384;
    let limit = getrlimit(Resource::Nofile);
    let current = limit.current.map(|current| current.max(ENOUGH).min(limit.maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}

/// The sockets that systemd has opened for us, each with its own group, by file name.
fn inherited_sockets() -> Result<HashMap<OsString, UnixListener>> {
    let (mut passed, mut sockets) = (listenfd::ListenFd::from_env(), HashMap::new());
    for index in 0..passed.len() {
        let Some(listener) = passed.take_unix_listener(index)? else { continue };
        let name =
            listener.local_addr()?.as_pathname().and_then(Path::file_name).unwrap_or_default().to_owned();
        listener.set_nonblocking(true)?;
        sockets.insert(name, UnixListener::from_std(listener)?);
    }
    Ok(sockets)
}

/// Removes its socket's file when dropped.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

async fn bind(path: &Path) -> Result<(UnixListener, SocketFile)> {
    let shown = path.display();
    ensure!(
        UnixStream::connect(path).await.is_err(),
        "another core is listening on {shown}. Give each home its own SB_RUN_DIR."
    );
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)
        .with_context(|| format!("cannot listen on {shown}; set SB_RUN_DIR to another folder"))?;
    let file = SocketFile(path.to_owned());
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    Ok((listener, file))
}

/// Running out of descriptors is waited out, not fatal.
fn connections(listener: UnixListener) -> impl futures::Stream<Item = Socket> {
    futures::stream::unfold(listener, async |listener| {
        loop {
            match Socket::accept(&listener).await {
                Ok(socket) => return Some((socket, listener)),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    })
    .fuse()
}
