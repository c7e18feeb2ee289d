//! What Linux's `/proc` says of a process. Other systems give no answer.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt, sync::LazyLock, time::Duration};

/// A part of `/proc/PID/stat`.
#[derive(Default)]
pub struct Stat {
    pub pid: u32,
    pub name: String,
    /// It has ended, and its parent has not collected it.
    pub is_zombie: bool,
    pub parent: u32,
    /// In clock ticks since boot.
    pub start_time: u64,
}

impl Stat {
    /// A shell, or another program that only runs a command.
    pub fn is_shell(&self) -> bool {
        ["sh", "bash", "dash", "zsh", "ksh", "fish", "ash", "env", "timeout"].contains(&self.name.as_str())
    }

    /// Includes the start time and the boot's id, since pids are reused.
    pub fn id(&self) -> String {
        static BOOT: LazyLock<String> = LazyLock::new(|| boot_id().unwrap_or_default());
        format!("{}:{}:{}", *BOOT, self.pid, self.start_time)
    }
}

/// The process with this [`Stat::id`], if it still runs.
pub fn find(id: &str) -> Option<Stat> {
    stat(id.split(':').nth(1)?.parse().ok()?).filter(|process| process.id() == id)
}

/// A process, then its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = Stat> {
    std::iter::successors(stat(pid), |child| stat(child.parent))
}

pub fn stat(pid: u32) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<&str> = rest.split_whitespace().collect();
    let (parent, start_time) = (fields.get(1)?.parse().ok()?, fields.get(19)?.parse().ok()?);
    Some(Stat { pid, name: name.to_owned(), is_zombie: fields[0] == "Z", parent, start_time })
}

/// How long a process has been running; `None` if there is none with this id.
pub fn age(pid: u32) -> Option<Duration> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Some(
        Duration::try_from_secs_f64(uptime - stat(pid)?.start_time as f64 / TICKS_PER_SECOND)
            .unwrap_or_default(),
    )
}

/// This process's parent, then that one's, and so on.
pub fn ancestors() -> impl Iterator<Item = Stat> {
    lineage(std::os::unix::process::parent_id())
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Which process is whose child, at one moment.
pub struct Tree(HashMap<u32, Vec<u32>>);

impl Tree {
    pub fn read() -> Self {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for process in all_pids().filter_map(stat) {
            children.entry(process.parent).or_default().push(process.pid);
        }
        Self(children)
    }

    /// Every process below `root`.
    pub fn descendants(&self, root: u32) -> Vec<u32> {
        let mut found = self.0.get(&root).cloned().unwrap_or_default();
        let mut next = 0;
        while let Some(pid) = found.get(next) {
            found.extend(self.0.get(pid).into_iter().flatten().filter(|child| **child != root));
            next += 1;
        }
        found
    }
}

/// The words that a process was started with.
pub fn arguments(pid: u32) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

pub fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

/// The UTF-8 variables of a process, if it is this user's.
pub fn environment(pid: u32) -> Option<Vec<(String, String)>> {
    let file = format!("/proc/{pid}/environ");
    let is_ours = fs::metadata(&file).ok()?.uid() == rustix::process::geteuid().as_raw();
    let bytes = fs::read(file).ok().filter(|_| is_ours)?;
    let pairs = bytes.split(|byte| *byte == 0).filter_map(|it| str::from_utf8(it).ok()?.split_once('='));
    Some(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}
