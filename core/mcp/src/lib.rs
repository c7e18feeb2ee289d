//! What MCP means, for clients of every revision, and the REST adapter beside it. Transports live
//! elsewhere: a request arrives here as one exchange, in `exchange.rs`.

mod client_state;
mod context;
mod error;
mod exchange;
mod forward;
mod handshake;
mod listen;
mod lists;
mod parked;
mod questions;
mod replies;
mod rest;
mod rounds;
mod route;
mod seal;
mod serve;
mod tasks;
#[cfg(test)]
mod tests;
mod translate;

use std::sync::Arc;

pub use exchange::Authenticated;
pub use replies::{Replies, Unconfirmed};
use switchboard_gateway::Gateway;

/// What outlives a single request.
pub struct McpServer {
    gateway: Arc<Gateway>,
    parked: parked::Parked,
    questions: questions::Questions,
    seal: seal::Seal,
    clients: client_state::ClientStates,
}

impl McpServer {
    pub async fn load(gateway: Arc<Gateway>) -> Result<Arc<Self>, switchboard_store::Error> {
        let store = &gateway.services.store;
        Ok(Arc::new(Self {
            parked: Default::default(),
            questions: Default::default(),
            seal: seal::Seal::load(store).await?,
            clients: client_state::ClientStates::load(store).await?,
            gateway,
        }))
    }

    /// Forgets what has expired. For a timer.
    pub fn sweep(&self) {
        self.clients.sweep();
    }
}
