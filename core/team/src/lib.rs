//! The built-in connectors: one task list, mailbox, memory, directory and set of notes for all
//! agents, and their requests to each other.

/// An [`Error`](switchboard_model::Error) with this code and a formatted text.
macro_rules! error {
    ($code:ident, $($text:tt)+) => {
        switchboard_model::Error::new(switchboard_model::ErrorCode::$code, format_args!($($text)+))
    };
}

pub mod agents;
mod arguments;
pub mod builtin;
pub mod check_in;
pub mod export;
pub mod files;
#[cfg(test)]
mod fixtures;
mod hint;
pub mod lookup;
mod loose;
mod marks;
pub mod memory;
pub mod namesakes;
pub mod notes;
mod receipts;
pub mod refresh;
mod scope;
mod search;
pub mod secrets;
pub mod talk;
pub mod tasks;
pub mod wake;

use std::{path::PathBuf, sync::Arc};

use jiff::tz::TimeZone;
use switchboard_audit::notices::Notices;
use switchboard_config::env::Env;
use switchboard_model::{Services, connectors::ByName, identity::Agent, policy::Policy, sessions::Sessions};
use switchboard_search::meaning::Meaning;
use switchboard_store::Store;
use tokio::sync::watch;

/// What every built-in is given.
#[derive(Clone)]
pub struct Context {
    pub services: Services,
    pub notices: Notices,
    /// The variables in force. It changes at each reload.
    pub env: watch::Receiver<Env>,
    pub bell: wake::Bell,
    pub home: PathBuf,
    pub config_dir: PathBuf,
    pub data_dir: PathBuf,
    /// In an ephemeral core, which serves one command and runs no timer.
    pub is_ephemeral: bool,
}

impl Context {
    pub fn store(&self) -> &Store {
        &self.services.store
    }

    pub fn sessions(&self) -> &Sessions {
        &self.services.sessions
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.services.policy()
    }

    pub(crate) fn meaning(&self) -> &Meaning {
        &self.services.meaning
    }

    /// Somebody's own connector may have a built-in's name.
    pub(crate) fn is_built_in(&self, connector: &str) -> bool {
        self.services.connectors.get(connector).is_ok_and(|found| found.is_built_in())
    }

    /// Whether the agent may be told unasked what one of these tools would show. A delegated grant
    /// may be limited to certain arguments, so it does not count.
    pub(crate) fn holds_built_in(&self, agent: &Agent, connector: &str, tools: &[&str]) -> bool {
        self.is_built_in(connector) && tools.iter().any(|tool| self.policy().holds(agent, connector, tool))
    }

    pub(crate) fn zone(&self) -> TimeZone {
        let named = self.setting("SB_TZ").and_then(|name| TimeZone::get(&name).ok());
        named.unwrap_or_else(TimeZone::system)
    }

    pub fn setting(&self, name: &str) -> Option<String> {
        self.env.borrow().get(name).map(str::to_owned)
    }
}

/// Why a built-in cannot start.
pub type StartError = Box<dyn std::error::Error + Send + Sync>;

pub struct Team {
    pub agents: Arc<agents::Requests>,
    pub tasks: Arc<tasks::Tasks>,
    pub lookup: Arc<lookup::Lookup>,
    pub memory: Arc<memory::Memory>,
    pub notes: Arc<notes::Notes>,
    pub talk: Arc<talk::Talk>,
    pub connectors: ByName,
    pub context: Context,
}

impl Team {
    pub async fn start(context: &Context) -> Result<Self, StartError> {
        receipts::Receipts::new(context.store()).recover().await?;
        search::start(context).await;
        let agents = agents::Requests::start(context.clone()).await?;
        let tasks = tasks::Tasks::start(context.clone()).await?;
        let lookup = lookup::Lookup::start(context.clone()).await?;
        let memory = memory::Memory::start(context.clone()).await?;
        let notes = notes::Notes::start(context.clone()).await?;
        let talk = talk::Talk::start(context.clone()).await?;

        let connectors = ByName::from_iter([
            builtin::connector(agents.clone(), context),
            builtin::connector(tasks.clone(), context),
            builtin::connector(lookup.clone(), context),
            builtin::connector(memory.clone(), context),
            builtin::connector(notes.clone(), context),
            builtin::connector(talk.clone(), context),
        ]);
        Ok(Self { agents, tasks, lookup, memory, notes, talk, connectors, context: context.clone() })
    }
}
