//! Notices on the user's desktop, by `notify-send`. A click opens the console at the right page.

use std::{
    path::PathBuf,
    process::{Output, Stdio},
    time::Duration,
};

use switchboard_config::env::Env;
use switchboard_process::{
    environment::{DESKTOP_VARIABLES, sibling},
    text::{clip, printable},
};
use tokio::{process::Command, sync::Semaphore, time::timeout};

/// `notify-send` says nothing once a notice shows. One that has not failed by now has shown.
const FAILS_WITHIN: Duration = Duration::from_secs(1);
const PLAIN_TIMEOUT: Duration = Duration::from_secs(10);
const CLICKABLE_FOR: Duration = Duration::from_secs(3600);
pub(super) const FIRST_PAGE: &str = "overview";
const OPEN: &str = "default";
/// Each notice that can be clicked keeps a process. Later ones only show.
static CLICKABLE: Semaphore = Semaphore::const_new(16);

#[derive(Clone, PartialEq)]
pub(super) struct Desktop {
    program: PathBuf,
    /// An env file may have them, where the core was started without.
    variables: Vec<(&'static str, String)>,
}

pub fn has_desktop(env: &Env) -> bool {
    env.get("DISPLAY").or(env.get("WAYLAND_DISPLAY")).is_some()
}

impl Desktop {
    pub(super) fn find(env: &Env) -> Result<Self, String> {
        let program = which::which_in("notify-send", env.get("PATH"), "/");
        let program =
            program.map_err(|_| "SB_NOTIFY=desktop needs notify-send, which is in libnotify's package")?;
        let variables =
            DESKTOP_VARIABLES.into_iter().filter_map(|name| Some((name, env.get(name)?.to_owned())));
        Ok(Self { program, variables: variables.collect() })
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(self.variables.clone()).stdin(Stdio::null());
        command
    }

    fn notify(&self, text: &str, flags: &[String]) -> impl Future<Output = Result<Output, String>> + use<> {
        // The body is markup, after its backslashes have been read as escapes.
        let body = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\\', "\\\\");
        let mut command = self.command(&self.program);
        command
            .arg("--app-name=Switchboard")
            .args(flags)
            .args(["--", "Switchboard", &body])
            .kill_on_drop(true);
        async move {
            let ended = command
                .output()
                .await
                .map_err(|error| format!("desktop: cannot run notify-send: {error}"))?;
            let said = printable(clip(String::from_utf8_lossy(&ended.stderr).trim(), 200));
            if ended.status.success() {
                Ok(ended)
            } else {
                Err(format!("desktop: notify-send failed: {said}"))
            }
        }
    }

    /// `page` is an address in the console, such as `inbox`.
    pub(super) async fn show(&self, text: &str, page: &str) -> Result<(), String> {
        if let Ok(slot) = CLICKABLE.try_acquire() {
            let (desktop, page) = (self.clone(), page.to_owned());
            let shown = self.notify(text, &[format!("--action={OPEN}=Open")]);
            let waiting = tokio::spawn(timeout(CLICKABLE_FOR, async move {
                let (_slot, ended) = (slot, shown.await?);
                if ended.stdout.trim_ascii() == OPEN.as_bytes() {
                    desktop.open(&page);
                }
                Ok::<_, String>(())
            }));
            // Before libnotify 0.8, an action is an error.
            if !matches!(timeout(FAILS_WITHIN, waiting).await, Ok(Ok(Ok(Err(_))))) {
                return Ok(());
            }
        }
        timeout(PLAIN_TIMEOUT, self.notify(text, &[]))
            .await
            .map_err(|_| "desktop: notify-send does not answer")?
            .map(drop)
    }

    fn open(&self, page: &str) {
        let started = sibling("sb").and_then(|sb| {
            let mut command = self.command(&sb);
            // A browser that it starts must not end with Switchboard's service.
            if std::env::var_os("INVOCATION_ID").is_some() && which::which("systemd-run").is_ok() {
                command = self.command("systemd-run");
                command.args(["--user", "--scope", "--quiet", "--collect"]).arg(sb);
            }
            command.args(["console", "--open", "--until-closed"]).arg(format!("--page={page}"));
            Ok(command.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?)
        });
        if let Err(error) = started {
            tracing::info!(event = "notify_failed", error = format!("cannot open the console: {error}"));
        }
    }
}
