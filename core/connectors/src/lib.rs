//! Other people's MCP servers, as connectors.
//!
//! A [`Server`] is one entry of `connections.yaml`. It has one instance, or one for each agent,
//! workspace or session; an instance keeps a session alive; a session talks to a peer over a wire.

mod batch;
mod cancelled;
mod catalogs;
mod inbox;
mod instance;
mod isolated;
mod liveness;
mod log;
mod os;
mod peer;
pub mod remote;
mod restart;
mod review;
pub mod sandbox;
mod scope;
mod server;
mod session;
mod setup;
mod staleness;
mod start_timeout;
mod stdio;
mod subscriptions;
mod supervisor;
mod upstream;
mod users;

use std::path::PathBuf;

pub use os::{process_age, tree_memory};
pub use server::Server;
#[cfg(any(test, fuzzing))]
pub use stdio::fuzzing;
pub use stdio::keeper;
use switchboard_audit::notices::Notices;
use switchboard_config::env::Env;
use switchboard_model::Services;

/// What every connector of one core shares.
#[derive(Clone)]
pub struct Context {
    pub services: Services,
    pub notices: Notices,
    pub logins: remote::Logins,
    /// Where `<connector>.stderr.log` goes.
    pub log_dir: PathBuf,
    /// Where each running process has a lock file.
    pub lock_dir: PathBuf,
    /// The variables that a child inherits.
    pub inherited: Env,
    /// False in a short-lived core, which starts nothing and lists what is stored.
    pub starts: bool,
}
