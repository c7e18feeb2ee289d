//! The parts of a core, wired together.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use parking_lot::Mutex;
use switchboard_audit::{Audit, EventLog, notices::Notices};
use switchboard_config::{agents::Agents, connections::Connections, env::Env};
use switchboard_connectors::{Server, remote::Logins};
use switchboard_gateway::Gateway;
use switchboard_mcp::McpServer;
use switchboard_model::{
    Services,
    identity::{AgentRegistry, Caller, Credential, Origin, Via},
};
use switchboard_oauth::Authority;
use switchboard_secrets::Registration;
use switchboard_team::{Context, Team};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::layout::Layout;

pub struct Core {
    pub layout: Layout,
    pub gateway: Arc<Gateway>,
    pub mcp: Arc<McpServer>,
    pub events: EventLog,
    pub notices: Notices,
    pub team: Team,
    pub authority: Arc<Authority>,
    pub connector_context: switchboard_connectors::Context,
    pub process_env: Env,
    /// The variables in force: the process's over those of the env files.
    pub env: watch::Sender<Env>,
    pub loaded: Mutex<Loaded>,
    /// Held while a file is read and applied, or edited.
    pub configuring: tokio::sync::Mutex<()>,
    /// What to do, once a database that was lost or damaged has been copied.
    pub restore_advice: tokio::sync::Mutex<Option<String>>,
    pub edges: crate::edges::Edges,
    pub recent_calls: Mutex<switchboard_audit::usage::recent::RecentCalls>,
    pub joins: crate::joins::Joins,
    pub stopping: CancellationToken,
}

/// The last good version of each file, and what runs because of it.
#[derive(Default)]
pub struct Loaded {
    pub connections: Connections,
    pub agents: Agents,
    pub servers: IndexMap<String, Arc<Server>>,
    /// Removed, and maybe still stopping.
    pub retiring: IndexMap<String, Arc<Server>>,
    /// The text of each, to show how the file has come to differ.
    pub connections_text: String,
    pub agents_text: String,
    /// Why the latest reading of each file was refused.
    pub connections_error: Option<String>,
    pub agents_error: Option<String>,
    /// Keeps the credentials in `connections` out of every connector's output.
    pub hidden: Option<Registration>,
    pub settings_warnings: Vec<String>,
    pub edge_errors: Vec<String>,
    /// Why the `OTEL_*` variables were refused.
    pub trace_error: Option<String>,
}

impl Core {
    /// Opens the database and the logs. No file of `config/` is applied yet.
    pub async fn open(layout: Layout, process_env: Env, is_ephemeral: bool) -> Result<Arc<Self>> {
        layout.drop_unfinished_files();
        let home = layout.clone();
        let store = tokio::task::spawn_blocking(move || home.open_store()).await??;
        if is_ephemeral {
            // Its command has returned, and the file may be copied, before it stops.
            store.write_through().await?;
        }
        switchboard_migrate::import(&layout.for_migration(), &store).await?;
        let (events, notices) = (EventLog::install(&layout.logs, !is_ephemeral), Notices::default());
        let audit = Audit::open_dir(&layout.logs, notices.clone());
        let services = Services::load(store).await?;
        let connector_context = switchboard_connectors::Context {
            services: services.clone(),
            notices: notices.clone(),
            logins: Logins::load(&services, &notices).await?,
            log_dir: layout.logs.clone(),
            lock_dir: layout.process_locks(),
            inherited: process_env.inheritable(),
            starts: !is_ephemeral,
            keeps_catalogs: true,
        };
        let gateway = Gateway::load(services.clone(), audit.clone(), notices.clone()).await?;
        gateway.accounts.spool_in(&layout.data);
        let env = watch::Sender::new(layout.env.clone());
        let context = Context {
            services: services.clone(),
            notices: notices.clone(),
            env: env.subscribe(),
            bell: Default::default(),
            home: layout.home.clone(),
            config_dir: layout.config.clone(),
            data_dir: layout.data.clone(),
            is_ephemeral,
        };
        Ok(Arc::new(Self {
            team: Team::start(&context).await.map_err(anyhow::Error::from_boxed)?,
            authority: Authority::start(services, audit, notices.clone(), env.subscribe(), is_ephemeral)
                .await?,
            mcp: McpServer::load(gateway.clone()).await?,
            events,
            notices,
            gateway,
            env,
            loaded: Mutex::default(),
            configuring: Default::default(),
            restore_advice: Default::default(),
            edges: Default::default(),
            recent_calls: Mutex::default(),
            joins: Default::default(),
            stopping: CancellationToken::new(),
            layout,
            connector_context,
            process_env,
        }))
    }

    pub fn services(&self) -> &Services {
        &self.gateway.services
    }

    pub fn is_ephemeral(&self) -> bool {
        !self.connector_context.starts
    }

    pub fn setting(&self, name: &str) -> Option<String> {
        self.env.borrow().get(name).map(str::to_owned)
    }

    pub fn operator_name(&self) -> String {
        operator_name(&self.env.borrow()).to_owned()
    }

    pub fn operator(&self) -> Arc<Caller> {
        operator(&self.gateway.policy().registry)
    }

    /// Ends every connector's processes, and returns when none is left.
    pub async fn stop_connectors(&self) {
        let _no_reload = self.configuring.lock().await;
        let servers: Vec<_> = {
            let loaded = self.loaded.lock();
            loaded.servers.values().chain(loaded.retiring.values()).cloned().collect()
        };
        servers.iter().for_each(|server| server.stop(true));
        futures::future::join_all(servers.iter().map(|server| server.stopped())).await;
    }
}

pub fn operator_name(env: &Env) -> &str {
    env.get("SB_OPERATOR_NAME").unwrap_or("operator")
}

/// Whoever is on the admin socket, as the pipeline sees them.
pub fn operator(registry: &AgentRegistry) -> Arc<Caller> {
    Arc::new(Caller::new(registry.operator().clone(), Credential::Operator, Origin::local(Via::Admin)))
}
