//! The calls that are particular to Linux.

/// No core file is written, and only root can trace this process or read its memory or environment.
pub fn forbid_dumps() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
    {
        eprintln!("sb-core: its memory could not be closed to other processes: {error}");
    }
}
