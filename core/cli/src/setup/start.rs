//! The part of `sb setup` that makes Switchboard run, now and after a reboot.

use anyhow::{Result, ensure};
use serde::Serialize;
use switchboard_clients::{files::Folders, progress::spinner};
use switchboard_process::{home::Sockets, output::warn, run_lock::RunLock};
use switchboard_proto::admin::AdminApi;

use crate::{launch, launch_env::LaunchEnv, service};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Service {
    /// It is to be installed, or was by this run.
    New,
    Present,
    None,
}

#[derive(Serialize)]
pub struct Start {
    /// The names in `launch.env`. Its values may be secrets.
    variables: Vec<String>,
    service: Service,
    #[serde(skip)]
    launch: LaunchEnv,
    #[serde(skip)]
    is_running: bool,
    /// It runs in a terminal, or under a supervisor that is not ours to restart.
    #[serde(skip)]
    is_run_by_user: bool,
}

impl Start {
    pub async fn plan(wants_service: bool) -> Result<Self> {
        let (launch, run_dir) = (LaunchEnv::capture()?, Sockets::locate()?.dir);
        let (is_running, is_installed) = (AdminApi::find().await?.is_some(), service::is_installed());
        let is_run_by_user = RunLock::Foreground.holder(&run_dir).is_some()
            || is_running && !is_installed && RunLock::Background.holder(&run_dir).is_none();
        let service = if is_installed {
            Service::Present
        } else if wants_service && !is_run_by_user && service::is_available().await {
            Service::New
        } else {
            Service::None
        };
        Ok(Self { variables: launch.names(), service, launch, is_running, is_run_by_user })
    }

    pub fn changes_nothing(&self) -> bool {
        self.launch.is_saved() && self.service != Service::New
    }

    fn restarts(&self) -> bool {
        self.is_running && !self.is_run_by_user && !self.changes_nothing()
    }

    pub fn print_plan(&self, folders: &Folders) {
        if !self.launch.is_saved() {
            let (file, names) = (folders.show(&self.launch.path()), self.variables.join(", "));
            say!("+ {file} keeps {names} for every start");
        }
        if self.service == Service::New {
            say!("+ a systemd user service starts it at each login (--no-service leaves this out)");
        }
        if self.restarts() {
            say!("~ it restarts, and so do its servers");
        } else if self.is_running {
            say!("= it is running");
        } else {
            say!("+ it starts now, and whenever a client finds it down");
        }
    }

    pub async fn apply(&mut self) -> Result<()> {
        let restarts = self.restarts();
        self.launch.save()?;
        let working = spinner("Starting Switchboard");
        if restarts {
            launch::down::stop().await?;
        }
        if self.service == Service::New
            && let Err(error) = service::install_or_leave_nothing().await
        {
            self.service = Service::None;
            working
                .suspend(|| warn(&format!("there is no service, so clients start Switchboard: {error:#}")));
        }
        if AdminApi::find().await?.is_none() {
            let started = launch::start().await?;
            ensure!(
                started,
                "this home or its sockets belong to another user, or SB_RUN_DIR is not as in launch.env"
            );
        }
        Ok(())
    }
}
