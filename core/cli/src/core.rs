//! Reaching the core's admin services: those of the core that runs, or of a short-lived one.

use std::{
    io::ErrorKind,
    os::fd::OwnedFd,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use switchboard_process::{home::Sockets, lifeline::EXIT_HOME_IN_USE};
use switchboard_proto::{
    API_LEVEL, dial,
    v1::{Empty, admin_client::AdminClient, oversight_client::OversightClient},
};
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    process::{Child, Command},
};
use tonic::{Code, Status, transport::Channel};

/// How long a core that holds the home may take to open its sockets.
const START_WAIT: Duration = Duration::from_secs(15);
/// How long a core that listens may take over the simplest of questions.
const ANSWER_WAIT: Duration = Duration::from_secs(10);

/// The short-lived core that this command started, and our end of its socket.
static BRIEF: Mutex<Option<(Child, std::os::unix::net::UnixStream)>> = Mutex::new(None);

pub type Admin = AdminClient<Channel>;

pub struct Core {
    pub channel: Channel,
    /// False for a short-lived core, which runs no connector.
    pub is_running: bool,
}

impl Core {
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

    /// The running core, for commands that mean nothing without one.
    pub async fn running() -> Result<Self> {
        let socket = Sockets::locate()?.admin;
        let core = Self::find().await?;
        let core = core.ok_or_else(|| {
            anyhow!(
                "Switchboard is not running: nothing listens on {}. Start it with `sb up`.",
                socket.display()
            )
        })?;
        core.current().await
    }

    /// After an upgrade, the core of the last release may still be running.
    async fn current(self) -> Result<Self> {
        let answer = tokio::time::timeout(ANSWER_WAIT, self.admin().level(Empty {})).await.map_err(|_| {
            anyhow!(
                "the core listens, but did not answer within {ANSWER_WAIT:?}: it is stopped, stuck or still starting. \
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

    /// The running core, or else a short-lived one for this command alone.
    pub async fn any() -> Result<Self> {
        dismiss_brief().await;
        let began = Instant::now();
        loop {
            if let Some(core) = Self::find().await? {
                return core.current().await;
            } else if let Some(core) = Self::start_brief().await? {
                return Ok(core);
            } else if began.elapsed() > START_WAIT {
                let socket = Sockets::locate()?.admin;
                bail!(
                    "a core is using this home, but not at {}. Set SB_RUN_DIR as that core has it.",
                    socket.display()
                );
            }
        }
    }

    /// `None` if a real core has the home.
    async fn start_brief() -> Result<Option<Self>> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let program = sibling("sb-core")?;
        let spawned = Command::new(&program)
            .arg("--brief")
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
            bail!("{}", last_words(&ended));
        }
        ours.set_nonblocking(true)?;
        let channel = dial::over(UnixStream::from_std(ours.try_clone()?)?).await?;
        *BRIEF.lock() = Some((child, ours));
        Ok(Some(Self { channel, is_running: false }))
    }

    pub fn admin(&self) -> Admin {
        AdminClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn oversight(&self) -> OversightClient<Channel> {
        OversightClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }
}

/// Why an `sb-core` failed.
pub fn last_words(ended: &std::process::Output) -> String {
    String::from_utf8_lossy(&ended.stderr).trim().trim_start_matches("sb-core: ").to_owned()
}

/// Ends the short-lived core, if there is one, and waits until it has let go of the home.
pub async fn dismiss_brief() {
    let brief = BRIEF.lock().take();
    if let Some((mut child, socket)) = brief {
        let _ = socket.shutdown(std::net::Shutdown::Both);
        let _ = child.wait().await;
    }
}

/// One of the programs that are installed beside this one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe().context("cannot find where sb is installed")?.with_file_name(name))
}

/// The core's own words, or what a broken connection means.
pub fn explain(status: &Status) -> String {
    match std::error::Error::source(status) {
        Some(_) => "the core stopped before it answered, or is stuck. See `sb status`.".to_owned(),
        None => status.message().to_owned(),
    }
}
