//! A connector's sandbox, as the kernel enforces it. Landlock decides on files, signals and tracing;
//! seccomp on sockets, and on what else a user's processes share.

use std::{
    error::Error,
    io,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command},
};

use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use rustix::{
    fs::{CWD, FileType, Mode, OFlags, ResolveFlags},
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities},
};
use seccompiler::BpfProgram;

use super::{modes, syscalls};

/// The first that keeps signals in. One to an unconfined Node server would open its debugger.
const NEEDED_ABI: ABI = ABI::V6;

/// `/proc` shows every process's arguments, and `/dev` has disks and terminals.
pub(crate) const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
pub(crate) const SYSTEM_READ: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/opt",
    "/snap",
    "/nix/store",
    "/etc",
    "/etc/resolv.conf",
    "/run/systemd/resolve",
    "/run/resolvconf",
    "/dev/random",
    "/dev/urandom",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/sys/vm",
    "/proc/uptime",
    "/proc/version",
    "/sys/devices/system/cpu",
    "/sys/kernel/mm/transparent_hugepage",
];
pub(crate) const SYSTEM_WRITE: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Debug, thiserror::Error)]
#[error(
    "a process can have one seccomp listener, and what started Switchboard has taken it, as WSL2 and some containers do"
)]
struct ListenerTakenError;

pub(crate) struct Confinement {
    files: RulesetCreated,
    calls: BpfProgram,
    writable: Vec<PathBuf>,
}

impl Confinement {
    /// A path that has gone, or has become a link since it was judged, is left out.
    pub(crate) fn new(rules: impl IntoIterator<Item = (PathBuf, Access)>, network: bool) -> Outcome<Self> {
        let (mut files, mut writable) = (landlock()?, Vec::new());
        for (path, access) in rules {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let Ok(file) = rustix::fs::openat2(CWD, &path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
            else {
                continue;
            };
            let mut rights = match access {
                Access::Read => AccessFs::from_read(NEEDED_ABI),
                Access::Write => AccessFs::from_all(NEEDED_ABI),
            };
            if FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) != FileType::Directory {
                rights &= AccessFs::from_file(NEEDED_ABI);
            }
            files = files.add_rule(PathBeneath::new(file, rights))?;
            writable.extend((access == Access::Write).then_some(path));
        }
        Ok(Self { files, calls: syscalls::filter(network)?, writable })
    }

    /// Starts a confined child, or none. This process must have one thread, and a runtime.
    pub(crate) fn spawn(mut self, command: &mut Command) -> io::Result<Child> {
        let (ours, theirs) = UnixStream::pair()?;
        let (writable, mut once) = (std::mem::take(&mut self.writable), Some(self));
        let enter = move || {
            close_others_on_exec()?;
            let listener = once.take().and_then(|confinement| confinement.enter().ok());
            modes::send_listener(&listener.ok_or_else(io::Error::last_os_error)?, &theirs)
        };
        // SAFETY: with no other thread at the fork, no lock is held, so even allocating is sound.
        let child = unsafe { command.pre_exec(enter) }.spawn()?;
        tokio::spawn(modes::serve(modes::receive_listener(&ours)?, writable));
        Ok(child)
    }

    /// Confines the calling thread, and whatever it starts. Gives the listener for its mode changes.
    fn enter(self) -> Outcome<OwnedFd> {
        let none = CapabilitySet::empty();
        if capabilities(None)?.permitted != none {
            set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        }
        // This also sets no_new_privs, so root does not get its capabilities back at the next exec.
        self.files.restrict_self()?;
        modes::listen(&self.calls).map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => ListenerTakenError.into(),
            _ => format!("seccomp failed: {error}").into(),
        })
    }
}

/// Whether this system can enforce a sandbox, as found by confining a thread that then ends.
pub fn check_confinement() -> Result<(), String> {
    let unsupported = |why: String| {
        format!("this system cannot enforce `sandbox`: {why}. Upgrade it, or take that key out")
    };
    landlock()
        .map_err(|_| unsupported("that needs Linux 6.12 or later, with Landlock switched on".into()))?;
    let trial = std::thread::Builder::new().spawn(|| Confinement::new([], false)?.enter());
    match trial.map(std::thread::JoinHandle::join) {
        Ok(Ok(Err(error))) if error.is::<ListenerTakenError>() => Err(format!(
            "this system cannot enforce `sandbox`: {error}. Run Switchboard outside that, or take that key out"
        )),
        Ok(Ok(outcome)) => outcome.map(drop).map_err(|error| unsupported(error.to_string())),
        _ => Err("its sandbox could not be tried".into()),
    }
}

fn landlock() -> Outcome<RulesetCreated> {
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    Ok(rules.handle_access(AccessFs::from_all(NEEDED_ABI))?.scope(Scope::from_all(NEEDED_ABI))?.create()?)
}

/// Landlock does not judge what is already open, such as a descriptor that the core's parent leaked.
fn close_others_on_exec() -> io::Result<()> {
    // SAFETY: it takes no pointer, and only sets a flag on each descriptor.
    let result = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
