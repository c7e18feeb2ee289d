//! The hook between a session's turns: it says that the session is idle, waits for a nudge from the
//! core, and starts a turn with it in the way that its client has.

use std::{
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use switchboard_process::{
    home::{Sockets, variable},
    procfs::{self, Stat},
};
use switchboard_proto::{
    ErrorCode, dial,
    json::Object,
    link::Reply,
    v1::{AwaitWakeRequest, Caller, HookEvent, LocalFacts, gateway_client::GatewayClient},
};
use tokio::time::{sleep, timeout};
use tonic::{Code, Request};

use crate::{location, upstream::Edge};

const RETRY: Duration = Duration::from_secs(1);
/// With which Claude Code's `asyncRewake` hook starts a turn.
const EXIT_REWAKE: i32 = 2;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    Codex,
}

pub struct Idle {
    pub key: String,
    pub edge: Option<Edge>,
    pub local: LocalFacts,
    pub is_start: bool,
}

impl Idle {
    /// Without a `client` that somebody attends, it only reports.
    pub async fn run(
        self,
        client: Option<Client>,
        key_file: Option<&Path>,
        time_limit: Duration,
    ) -> Result<()> {
        let Some(window) = location::up_to_client()
            .pop()
            .filter(|_| matches!(self.local.event(), HookEvent::Idle | HookEvent::End))
        else {
            return Ok(());
        };
        // `claude -p` would not end while a hook waits.
        if client == Some(Client::ClaudeCode)
            && self.local.event() == HookEvent::Idle
            && variable("CLAUDE_CODE_SESSION_ATTENDED").as_deref() == Some("1")
        {
            if let Some(nudge) = self.wait(&window).await {
                eprintln!("{nudge}");
                std::process::exit(EXIT_REWAKE);
            }
            return Ok(());
        }
        let _ = timeout(time_limit, self.ask(false)).await;
        let is_headless = procfs::arguments(window.pid).iter().any(|word| word == "exec");
        if client == Some(Client::Codex)
            && !is_headless
            && !self.local.thread.is_empty()
            && self.local.event() == HookEvent::Idle
        {
            self.detach(&window, key_file)?;
        }
        Ok(())
    }

    /// Codex waits for its hooks, so another process does the waiting.
    fn detach(&self, window: &Stat, key_file: Option<&Path>) -> Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["check-in", "--wake", "codex", "--window", &window.pid.to_string()]);
        command.arg(format!("--session={}", self.local.thread));
        command.args(self.edge.iter().map(|edge| format!("--url={}", edge.url)));
        if let Some(file) = key_file {
            command.arg("--key-file").arg(std::path::absolute(file)?);
        }
        command.current_dir(&self.local.folder).process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(drop)
            .context("cannot wait for news")
    }

    /// Outlasts restarts of the core, but not the window. `None` if the session is not to be woken.
    async fn wait(mut self, window: &Stat) -> Option<String> {
        let is_open = || {
            procfs::stat(window.pid).is_some_and(|now| now.start_time == window.start_time && !now.is_zombie)
        };
        while is_open() {
            match self.ask(true).await {
                Ok(nudge) => return nudge,
                Err(error) => match error.downcast_ref::<tonic::Status>().map(tonic::Status::code) {
                    Some(Code::Unauthenticated | Code::Unimplemented) => return None,
                    // It was heard, and a turn may have begun since.
                    Some(_) => (self.is_start, self.local.event) = (false, HookEvent::Other.into()),
                    None => {}
                },
            }
            sleep(RETRY).await;
        }
        None
    }

    async fn ask(&self, can_wake: bool) -> Result<Option<String>> {
        if let Some(edge) = &self.edge {
            let caller =
                Caller { credential: self.key.clone(), local: Some(self.local.clone()), ..Caller::default() };
            return match edge.await_wake(caller, can_wake, self.is_start).next().await {
                Reply::Final { message, .. } => Ok(Object::parse(&message.body)?.string("text")),
                Reply::Refused(refusal) => Err(ErrorCode::parse(&refusal.code)
                    .unwrap_or(ErrorCode::Busy)
                    .status(&refusal.text)
                    .into()),
                Reply::Broken(error) if !error.may_have_run() => Err(error.into()),
                _ => Err(ErrorCode::CoreStopped.status("the wait was cut short").into()),
            };
        }
        let mut gateway = GatewayClient::new(dial::connect(&Sockets::locate()?.core).await?);
        let mut request = Request::new(AwaitWakeRequest {
            local: Some(self.local.clone()),
            can_wake,
            from_now: self.is_start,
        });
        request.metadata_mut().insert("authorization", format!("Bearer {}", self.key).parse()?);
        Ok(gateway.await_wake(request).await?.into_inner().text)
    }
}

/// The detached half of Codex's hook.
pub async fn wait_for_codex(key: &str, edge: Option<Edge>, window: u32, thread: &str) -> Result<()> {
    let process = || procfs::stat(window).context("Codex has ended");
    let local = location::of_hook_below(vec![process()?], location::current_folder(), thread);
    let Some(nudge) = Idle { key: key.to_owned(), edge, local, is_start: false }.wait(&process()?).await
    else {
        return Ok(());
    };
    if is_watched(window) {
        let mut queue = Command::new(format!("/proc/{window}/exe"));
        let status = queue.arg0("codex").args(["queue", "--thread", thread, "--message", &nudge]).status()?;
        ensure!(status.success(), "`codex queue` failed");
    }
    Ok(())
}

/// Codex's daemon keeps a conversation for a minute after its terminal has closed, and would run the turn unseen.
fn is_watched(codex: u32) -> bool {
    let here = std::env::current_dir().unwrap_or_default();
    let is_terminal = |process: Stat| {
        let has =
            |words: &[&str]| procfs::arguments(process.pid).iter().any(|word| words.contains(&word.as_str()));
        let is_here =
            || std::fs::read_link(format!("/proc/{}/cwd", process.pid)).is_ok_and(|folder| folder == here);
        process.name.starts_with("codex")
            && !has(&["app-server", "exec", "queue"])
            && (is_here() || has(&["-C", "--cd", "resume"]))
    };
    !procfs::arguments(codex).iter().any(|word| word == "--managed-daemon")
        || procfs::all_pids().filter_map(procfs::stat).any(is_terminal)
}
