//! What both sides of the core need to know of MCP.
//!
//! A *stateful* revision (2024-11-05 to 2025-11-25) begins with `initialize`. A *stateless* one
//! (2026-07-28) repeats the client's profile in every request.

mod client;
mod revision;
pub mod routing_headers;

pub use client::{Client, Level, MAX_WINDOW_BYTES};
pub use revision::Revision;

pub const UNSUPPORTED_VERSION: i64 = -32022;

/// The members of `capabilities.extensions` that are carried.
pub mod extension {
    pub const APPS: &str = "io.modelcontextprotocol/ui";
    pub const TASKS: &str = "io.modelcontextprotocol/tasks";
}

/// The methods of the tasks extension.
pub const TASK_METHODS: [&str; 3] = ["tasks/get", "tasks/update", "tasks/cancel"];

/// The keys that 2026-07-28 puts in `_meta`.
pub mod meta {
    pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS_TOKEN: &str = "progressToken";
}
