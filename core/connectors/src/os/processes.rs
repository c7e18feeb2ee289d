//! Finding processes in `/proc`, measuring them and signalling them.

use std::{collections::HashMap, fs, path::Path, str::FromStr};

use rustix::process::{Pid, Signal};
use switchboard_process::procfs::Tree;

/// Every process below `root`.
pub(crate) fn descendants(root: u32) -> Vec<u32> {
    Tree::read().descendants(root)
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    // An error means that it has gone.
    let _ = to_pid(pid).map(|pid| rustix::process::kill_process(pid, signal));
}

pub(crate) fn kill_group(leader: u32) {
    let _ = to_pid(leader).map(|pid| rustix::process::kill_process_group(pid, Signal::KILL));
}

fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}

/// For each of `roots`, the proportional set size in bytes of it and its descendants. Blocks.
pub fn tree_memory(roots: &[u32]) -> HashMap<u32, u64> {
    let pss = |pid: u32| {
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    let tree = Tree::read();
    let total =
        |root: u32| tree.descendants(root).into_iter().chain([root]).filter_map(pss).sum::<u64>() << 10;
    roots.iter().map(|&root| (root, total(root))).collect()
}

/// Counted from the state, which follows the name. The name, in parentheses, may hold anything.
pub(super) fn stat_field<T: FromStr>(pid: u32, index: usize) -> Option<T> {
    stat_fields(Path::new(&format!("/proc/{pid}"))).get(index)?.parse().ok()
}

/// From the state on. The name before it may hold anything.
pub(super) fn stat_fields(dir: &Path) -> Vec<String> {
    let stat = fs::read(dir.join("stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(')').unwrap_or_default().1.split_whitespace().map(str::to_owned).collect()
}
