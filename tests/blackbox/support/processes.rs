use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// A live process's name and parent. A zombie is not alive.
fn stat(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    (fields.next()? != "Z").then_some((name.to_owned(), fields.next()?.parse().ok()?))
}

pub fn is_alive(pid: u32) -> bool {
    stat(pid).is_some()
}

fn children(parent: u32) -> impl Iterator<Item = (u32, String)> {
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter_map(move |pid| stat(pid).filter(|stat| stat.1 == parent).map(|(name, _)| (pid, name)))
}

pub fn children_named(parent: u32, name: &str) -> Vec<u32> {
    children(parent).filter(|child| child.1 == name).map(|(pid, _)| pid).collect()
}

pub fn descendants(root: u32) -> Vec<u32> {
    children(root).flat_map(|(pid, _)| std::iter::once(pid).chain(descendants(pid))).collect()
}

pub fn kill(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal);
}
