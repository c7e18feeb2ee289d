//! What all the programs need of their process: its home, its locks, its signals and its terminal.

pub mod embedding;
pub mod environment;
pub mod files;
pub mod git;
pub mod home;
pub mod lane_run;
pub mod lifeline;
pub mod memory;
mod os;
pub mod output;
pub mod procfs;
pub mod public_path;
pub mod random;
pub mod run_lock;
pub mod socket;
pub mod text;
