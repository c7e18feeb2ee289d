//! Other people's MCP servers, as connectors.
//!
//! A [`Server`] is one entry of `connections.yaml`. It has one `Instance`, or one for each agent,
//! workspace or session. An instance's supervisor keeps a `Session` alive, whose `Peer` sends requests
//! over a `Connection` (`stdio` or `remote`). The `Router` matches what comes back to its caller.

mod backoff;
mod cancelled;
mod catalogs;
mod context;
mod handshake;
mod http;
mod instance;
mod isolated;
mod liveness;
mod log;
mod notice_batch;
mod oauth;
mod os;
mod outgoing;
mod peer;
pub mod remote;
mod review;
mod router;
pub mod sandbox;
mod scope;
mod server;
mod session;
mod staleness;
mod start_timeout;
mod state;
mod stdio;
mod subscription_sync;
mod subscriptions;
mod supervisor;
mod tasks;
mod users;

pub use context::Context;
pub use log::log_path;
pub use os::tree_memory;
pub use review::{laid_out, unified_diff};
pub use server::Server;
#[cfg(any(test, fuzzing))]
pub use stdio::fuzzing;
pub use stdio::keeper;
