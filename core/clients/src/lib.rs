//! MCP clients' files: reading their servers, pointing them at Switchboard, and undoing that.
//!
//! The layers, from the bottom up, are `files`, `client`, `import` and `moving`.

pub mod client;
pub mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod import;
pub mod moving;
pub mod progress;
