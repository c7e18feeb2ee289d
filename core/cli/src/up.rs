//! `sb up`: runs the core and the edge. It owns the listening sockets, so that while an edge is
//! being replaced, connections wait instead of being refused.

use std::{
    collections::HashMap,
    env,
    ffi::OsString,
    fs::File,
    io::Write,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use command_fds::{CommandFdExt, FdMapping};
use futures::future::OptionFuture;
use rustix::process::{Pid, Signal, kill_process};
use switchboard_process::{
    environment::sibling,
    home::{self, EDGE_VARIABLES, Listener},
    lifeline::{self, MANAGER_VARIABLES, ServiceManager},
    output::Output,
    run_lock::{self, RunLock},
};
use switchboard_proto::{
    admin::AdminApi,
    v1::{Empty, StatusResponse},
};
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::launch;

const POLL: Duration = Duration::from_millis(10);
/// A process that fails sooner than this after its start is not restarted at once.
const MIN_UPTIME: Duration = Duration::from_millis(250);
const CRASH_LOOP_PAUSE: Duration = Duration::from_secs(1);
/// Longer than the core needs for its calls and then its connectors.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// In the background a busy port is tried again for a while: a killed predecessor's edge may have it.
const PORT_RETRY: Duration = Duration::from_millis(250);
const PORT_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PASSED_FD: i32 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Run in the background, until `sb down`
    #[arg(long, short)]
    detach: bool,
    /// Be the supervisor that --detach leaves running
    #[arg(long, hide = true, conflicts_with = "detach")]
    background: bool,
}

/// The core or the edge.
struct Supervised {
    name: &'static str,
    program: PathBuf,
    /// Its whole environment.
    variables: Vec<(OsString, OsString)>,
    listeners: Vec<Listener>,
    /// In the background its standard output is dropped: the event log has the same lines.
    in_background: bool,
    /// With our end of its standard input, which closes if we die, and so stops it.
    running: Option<(Child, UnixStream)>,
    /// Predecessors that are finishing their calls.
    draining: JoinSet<()>,
    started: Instant,
    next_start: Instant,
}

impl Supervised {
    fn start(
        name: &'static str,
        variables: Vec<(OsString, OsString)>,
        listeners: Vec<Listener>,
        in_background: bool,
    ) -> Result<Self> {
        let (program, now) = (sibling(name)?, Instant::now());
        let mut part = Self {
            name,
            program,
            variables,
            listeners,
            in_background,
            running: None,
            draining: JoinSet::new(),
            started: now,
            next_start: now,
        };
        part.spawn()?;
        Ok(part)
    }

    fn spawn(&mut self) -> Result<()> {
        self.started = Instant::now();
        let (lifeline, theirs) = std::os::unix::net::UnixStream::pair()?;
        lifeline.set_nonblocking(true)?;
        let lifeline = UnixStream::from_std(lifeline)?;
        let mut command = Command::new(&self.program);
        // A group of its own, so that Ctrl-C reaches it once, through us.
        command.arg("--supervised").stdin(OwnedFd::from(theirs)).process_group(0);
        if self.in_background {
            command.stdout(Stdio::null());
        }
        let mapping = |(listener, child_fd): (&Listener, _)| {
            Ok(FdMapping { parent_fd: listener.socket.try_clone()?.into(), child_fd })
        };
        command
            .fd_mappings(self.listeners.iter().zip(FIRST_PASSED_FD..).map(mapping).collect::<Result<_>>()?)?;
        let names: Vec<_> = self.listeners.iter().map(|listener| listener.scheme.word()).collect();
        command.env_clear().envs(self.variables.clone()).env_remove("LISTEN_PID");
        command.env("LISTEN_FDS", names.len().to_string()).env("LISTEN_FDNAMES", names.join(":"));
        let child = command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        self.running = Some((child, lifeline));
        Ok(())
    }

    fn pid(&self) -> Option<u32> {
        self.running.as_ref()?.0.id()
    }

    fn signal(&self, signal: Signal) {
        let _ =
            self.pid().and_then(|pid| Pid::from_raw(pid.cast_signed())).map(|pid| kill_process(pid, signal));
    }

    async fn exit(&mut self) -> Option<ExitStatus> {
        let status = self.running.as_mut()?.0.wait().await.ok();
        self.running = None;
        status
    }

    /// Starts it again whenever it ends. Safe to cancel.
    async fn keep_alive(&mut self) -> ! {
        loop {
            if self.running.is_none() {
                sleep_until(self.next_start).await;
                if let Err(error) = self.spawn() {
                    log_error(&format!("{error:#}"));
                }
            }
            if let Some((_, lifeline)) = &mut self.running
                && lifeline.read_u8().await.is_ok()
            {
                self.retire();
                continue;
            }
            let status = self.exit().await;
            if let Some(status) = status {
                log_error(&format!("{} ended ({status}); starting it again", self.name));
            }
            let failed_at_once = status.is_none_or(|status| status.code().is_some_and(|code| code != 0))
                && self.started.elapsed() < CRASH_LOOP_PAUSE;
            self.next_start = self.started + if failed_at_once { CRASH_LOOP_PAUSE } else { MIN_UPTIME };
        }
    }

    /// It has said that it accepts no more, so its successor need not wait for its last calls.
    fn retire(&mut self) {
        log_error(&format!("{} is stopping; starting another", self.name));
        while self.draining.try_join_next().is_some() {}
        if let Some((mut child, _)) = self.running.take() {
            self.draining.spawn(async move {
                if timeout(STOP_TIMEOUT, child.wait()).await.is_err() {
                    let _ = child.kill().await;
                }
            });
        }
        self.next_start = self.started + MIN_UPTIME;
    }

    async fn stop(&mut self) {
        self.signal(Signal::TERM);
        if timeout(STOP_TIMEOUT, self.exit()).await.is_err() {
            self.signal(Signal::KILL);
            self.exit().await;
        }
        while self.draining.join_next().await.is_some() {}
    }
}

/// A closed terminal must not take the supervisor down, so errors are ignored.
fn log_error(text: &str) {
    let _ = writeln!(std::io::stderr(), "sb: {text}");
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    if args.detach {
        return launch::background::run(output).await;
    }
    let mut stop_requested = std::pin::pin!(lifeline::stop_requested(false)?);
    let mut hangup = signal(SignalKind::hangup())?;
    let run_dir = home::Sockets::locate()?.dir;
    let _lock = tokio::select! {
        lock = lock_home(&run_dir, args.background) => lock?,
        _ = &mut stop_requested => return Ok(()),
    };
    // Only the supervisor may notify systemd, so the core does not get these variables.
    let variables = env::vars_os().filter(|(name, _)| !MANAGER_VARIABLES.iter().any(|ours| name == ours));
    let saved = crate::launch_env::trace_variables().unwrap_or_default();
    let variables = saved.into_iter().map(|(name, value)| (name.into(), value.into())).chain(variables);
    let mut core = Supervised::start("sb-core", variables.collect(), Vec::new(), args.background)?;
    let started = tokio::select! {
        started = finish_start(&mut core) => started.map(Some),
        _ = &mut stop_requested => Ok(None),
    };
    let (mut edge, settings) = match started {
        Ok(Some(started)) => started,
        outcome => {
            core.stop().await;
            return outcome.map(drop);
        }
    };
    let manager = ServiceManager::connect();
    manager.ready();
    tokio::spawn(switchboard_process::memory::release_start_up_soon());
    let ready_at = Instant::now();
    loop {
        let awaits_port = edge.is_none() && ready_at.elapsed() < PORT_TIMEOUT;
        tokio::select! {
            _ = &mut stop_requested => break,
            _ = hangup.recv() => core.signal(Signal::HUP),
            never = core.keep_alive() => never,
            Some(never) = OptionFuture::from(edge.as_mut().map(Supervised::keep_alive)) => never,
            () = sleep(PORT_RETRY), if awaits_port => edge = start_edge(&settings, true).ok(),
        }
    }
    manager.stopping();
    edge.iter_mut().for_each(|edge| edge.listeners.clear());
    tokio::join!(OptionFuture::from(edge.as_mut().map(Supervised::stop)), core.stop());
    Ok(())
}

/// Becomes this home's supervisor, for as long as the returned file is open.
async fn lock_home(run_dir: &Path, in_background: bool) -> Result<Option<File>> {
    if in_background {
        // Out of reach of the signals for the terminal or the client that started us.
        rustix::process::setsid().context("cannot detach")?;
        let lock = RunLock::Background.try_acquire(run_dir)?;
        return lock.map(Some).context("Switchboard is already running in the background");
    }
    let began = Instant::now();
    loop {
        match RunLock::Foreground.try_acquire(run_dir) {
            Ok(None) => {}
            // Without the lock it runs all the same, and the core reports a folder that it cannot use.
            lock => {
                run_lock::take_over(run_dir).await;
                return Ok(lock.ok().flatten());
            }
        }
        // The other `sb up` either serves, or is about to start or to end.
        const HINT: &str = "Stop it with `sb down`, or set SB_HOME to another home.";
        if let Some(core) = AdminApi::find().await?
            && let Ok(status) = core.status().await
        {
            bail!("Switchboard is already running (core pid {}). {HINT}", status.pid);
        }
        ensure!(began.elapsed() < 2 * STOP_TIMEOUT, "another `sb up` is using {}. {HINT}", run_dir.display());
        sleep(POLL).await;
    }
}

/// Waits for our core, asks it for the edge's settings (an env file may have some), and starts the
/// edge. In the background a failure costs only the edge, which `sb stdio` does not need.
async fn finish_start(core: &mut Supervised) -> Result<(Option<Supervised>, HashMap<String, String>)> {
    let pid = core.pid();
    let (ready, status) = tokio::select! {
        ready = until_ready(pid) => ready?,
        _ = core.exit() => bail!("the core did not start"),
    };
    let settings = ready.admin().settings(Empty {}).await?.into_inner().variables;
    let edge = match start_edge(&settings, core.in_background) {
        Err(error) if core.in_background => {
            log_error(&format!("running without HTTP: {error:#}"));
            None
        }
        edge => Some(edge?),
    };
    let listeners = edge.iter().flat_map(|edge| &edge.listeners);
    let urls = listeners.map(|listener| Ok(listener.url()? + "/mcp")).collect::<Result<Vec<_>>>()?;
    // In the background, this tells `sb up --detach` that it serves.
    let _ = std::io::stdout().write_all(welcome(&urls, &status).as_bytes());
    Ok((edge, settings))
}

fn start_edge(settings: &HashMap<String, String>, in_background: bool) -> Result<Supervised> {
    let listeners = Listener::bind_all(|name| settings.get(name).cloned()).map_err(|why| anyhow!(why))?;
    let variables = env::vars_os().filter(|(name, _)| EDGE_VARIABLES.iter().any(|known| name == known));
    let run_dir = ("SB_RUN_DIR".into(), home::Sockets::locate()?.dir.into());
    Supervised::start("sb-edge", variables.chain([run_dir]).collect(), listeners, in_background)
}

async fn until_ready(pid: Option<u32>) -> Result<(AdminApi, StatusResponse)> {
    loop {
        if let Some(core) = AdminApi::find().await?
            && let Ok(status) = core.status().await
            && Some(status.pid) == pid
        {
            return Ok((core, status));
        }
        sleep(POLL).await;
    }
}

fn welcome(urls: &[String], status: &StatusResponse) -> String {
    let mut steps = Vec::new();
    if status.connectors.iter().all(|connector| connector.builtin) {
        steps.push("bring servers in with `sb setup`, `sb import` or `sb connect add`".to_owned());
    }
    steps.push(match status.agents {
        0 => "make a key with `sb agent add NAME --grant '*'`".to_owned(),
        _ => "`sb status` shows the connectors, and `sb snippet AGENT` a client's configuration".to_owned(),
    });
    let (urls, steps) = (urls.join(" and "), steps.join(";\n  then "));
    format!("Switchboard is up at {urls}\nNext, in another terminal: {steps}.\n")
}
