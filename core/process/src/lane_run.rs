//! How a hook or an `sb stdio` learns that it runs under an unattended worker of a lane. There it
//! must not act with the user's own key.

use std::path::PathBuf;

use crate::{home::variable, procfs};

/// Names the file with the run's key. The file is absent if the run has none.
pub const KEY_FILE: &str = "SB_LANE_RUN";
/// Set if the client's `sb stdio` entries are to use that key too, and not only its hooks.
pub const FOR_SERVERS: &str = "SB_LANE_SERVERS";

/// Who a runner without a key is. No name that `sb agent add` writes has a colon.
pub const RUNNER: &str = "lane:runner";

/// The arguments of the `sb` that is the parent of a run.
pub const SUPERVISOR: [&str; 2] = ["lanes", "worker"];

pub fn is_supervisor(process: &procfs::Stat) -> bool {
    procfs::arguments(process.pid).get(1..=SUPERVISOR.len()).is_some_and(|words| words == SUPERVISOR)
}

/// Some clients hand few variables on, so the ancestors' are looked at too.
fn inherited(name: &str) -> Option<String> {
    let of = |process: procfs::Stat| {
        procfs::environment(process.pid)?.into_iter().find(|(known, _)| known == name)
    };
    variable(name).or_else(|| procfs::ancestors().find_map(of).map(|(_, value)| value))
}

pub fn key_file() -> Option<PathBuf> {
    inherited(KEY_FILE).map(PathBuf::from)
}

pub fn is_for_servers() -> bool {
    inherited(FOR_SERVERS).is_some()
}
