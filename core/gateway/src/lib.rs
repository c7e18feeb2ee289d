//! The part of the core that decides. Every call goes through [`pipeline`]; start reading there.

pub mod accounts;
pub mod approvals;
pub mod capture;
pub mod catalog;
pub mod explain;
mod gateway;
pub mod handles;
pub mod inbox;
pub mod listing;
mod output;
pub mod own;
pub mod pipeline;
mod rates;
pub mod shape;

pub use gateway::Gateway;
pub use output::Output;
