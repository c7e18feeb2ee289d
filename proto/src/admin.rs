//! The client of the admin API. It connects to the running core, or starts an ephemeral one.

use std::{
    io::ErrorKind,
    os::fd::OwnedFd,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use switchboard_process::{environment::sibling, home::Sockets, lifeline::EXIT_HOME_IN_USE};
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    process::{Child, Command},
};
use tonic::{Code, Status, transport::Channel};

use crate::{
    API_LEVEL, dial,
    v1::{self, Empty, setting::Change},
};

/// How long a core that holds the home may take to open its sockets.
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a core that listens may take to report its API level.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// The ephemeral core that this command started, and our end of its socket.
static EPHEMERAL: Mutex<Option<(Child, std::os::unix::net::UnixStream)>> = Mutex::new(None);

pub struct AdminApi {
    channel: Channel,
    /// False for an ephemeral core, which runs no connector.
    pub is_running: bool,
}

/// Defines a method that returns the client of each service. Answers may be of any size.
macro_rules! services {
    ($($method:ident: $module:ident::$client:ident,)*) => {$(
        pub fn $method(&self) -> v1::$module::$client<Channel> {
            v1::$module::$client::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
        }
    )*};
}

impl AdminApi {
    services! {
            admin: admin_client::AdminClient,
            arp: arp_client::ArpClient,
            backups: backups_client::BackupsClient,
            capture: capture_client::CaptureClient,
        console: console_client::ConsoleClient,
            doctor: doctor_client::DoctorClient,
            guard: guard_client::GuardClient,
    inbox: inbox_client::InboxClient,
            knowledge: knowledge_client::KnowledgeClient,
            logins: logins_client::LoginsClient,
            mail: mail_client::MailClient,
            oauth_admin: oauth_admin_client::OauthAdminClient,
            oversight: oversight_client::OversightClient,
            search: search_client::SearchClient,
            sessions: sessions_client::SessionsClient,
            setup: setup_client::SetupClient,
            tasks: tasks_client::TasksClient,
            upkeep: upkeep_client::UpkeepClient,
        usage: usage_client::UsageClient,
        }

    pub async fn status(&self) -> Result<v1::StatusResponse, Status> {
        Ok(self.admin().status(Empty {}).await?.into_inner())
    }

    pub async fn agents(&self) -> Result<Vec<v1::AgentInfo>, Status> {
        Ok(self.admin().list_agents(Empty {}).await?.into_inner().agents)
    }

    /// The running core, if there is one.
    pub async fn find() -> Result<Option<Self>> {
        let socket = Sockets::locate()?.admin;
        match dial::connect(&socket).await {
            Ok(channel) => Ok(Some(Self { channel, is_running: true })),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::Other
                ) =>
            {
                Ok(None)
            }
            Err(error) => bail!(
                "cannot reach the core at {}: {error}. Run this as the user that runs Switchboard.",
                socket.display()
            ),
        }
    }

    /// The running core, for commands that need one.
    pub async fn running() -> Result<Self> {
        let socket = Sockets::locate()?.admin;
        let core = Self::find().await?;
        let core = core.ok_or_else(|| {
            anyhow!(
                "Switchboard is not running: nothing listens on {}. Start it with `sb up`.",
                socket.display()
            )
        })?;
        core.check_level().await
    }

    /// After an upgrade, the core of the last release may still be running.
    async fn check_level(self) -> Result<Self> {
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.admin().level(Empty {})).await.map_err(|_| {
            anyhow!(
                "the core listens, but did not answer within {ANSWER_TIMEOUT:?}: it is stopped, stuck or still starting. \
                 If that lasts, end it with `kill -9`; its pid is in data/switchboard.pid in the home."
            )
        })?;
        let is_older = match answer {
            Ok(answer) => answer.get_ref().level < API_LEVEL,
            Err(status) => status.code() == Code::Unimplemented,
        };
        ensure!(
            !is_older,
            "the Switchboard that is running is older than this `sb`. Stop it with `sb down`, or restart its service, and try again."
        );
        Ok(self)
    }

    /// The running core, or else an ephemeral one for this command alone.
    pub async fn any() -> Result<Self> {
        stop_ephemeral().await;
        let began = Instant::now();
        loop {
            if let Some(core) = Self::find().await? {
                return core.check_level().await;
            } else if let Some(core) = Self::start_ephemeral().await? {
                return Ok(core);
            } else if began.elapsed() > START_TIMEOUT {
                let socket = Sockets::locate()?.admin;
                bail!(
                    "a core is using this home, but not at {}. Set SB_RUN_DIR as that core has it.",
                    socket.display()
                );
            }
        }
    }

    /// `None` if a real core has the home.
    async fn start_ephemeral() -> Result<Option<Self>> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let program = sibling("sb-core")?;
        let spawned = Command::new(&program)
            .arg("--ephemeral")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = spawned.with_context(|| format!("cannot run {}", program.display()))?;
        if child.stdout.take().context("no pipe to sb-core")?.read_u8().await.is_err() {
            let ended = child.wait_with_output().await?;
            if ended.status.code() == Some(EXIT_HOME_IN_USE.into()) {
                return Ok(None);
            }
            bail!("{}", exit_message(&ended));
        }
        ours.set_nonblocking(true)?;
        let channel = dial::over(UnixStream::from_std(ours.try_clone()?)?).await?;
        *EPHEMERAL.lock() = Some((child, ours));
        Ok(Some(Self { channel, is_running: false }))
    }
}

/// Why an `sb-core` failed.
pub fn exit_message(ended: &std::process::Output) -> String {
    String::from_utf8_lossy(&ended.stderr).trim().trim_start_matches("sb-core: ").to_owned()
}

/// Ends the ephemeral core, if there is one, and waits until it has released the home.
pub async fn stop_ephemeral() {
    let ephemeral = EPHEMERAL.lock().take();
    if let Some((mut child, socket)) = ephemeral {
        let _ = socket.shutdown(std::net::Shutdown::Both);
        let _ = child.wait().await;
    }
}

/// The core's error message, or what a broken connection means.
pub fn explain(status: &Status) -> String {
    match std::error::Error::source(status) {
        Some(_) => "the core stopped before it answered, or is stuck. See `sb status`.".to_owned(),
        None => status.message().to_owned(),
    }
}

/// Any error as users are shown it: a [`Status`] by [`explain`], and another with its causes.
pub fn explain_error(error: &anyhow::Error) -> String {
    error.downcast_ref().map_or_else(|| format!("{error:#}"), explain)
}

/// Sets what is at these keys of an agent's settings. Null removes it.
pub fn setting(keys: &[&str], value: serde_json::Value) -> v1::Setting {
    let keys = keys.iter().map(|key| (*key).to_owned()).collect();
    let change = if value.is_null() { Change::Unset(Empty {}) } else { Change::Value(value.into()) };
    v1::Setting { keys, change: Some(change), patterns: Vec::new() }
}
