//! The sandbox of the edge and of the embedding helper: no file, no new socket and no program.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod syscalls;

#[cfg(target_os = "linux")]
pub use linux::enter_sandbox;

/// Ways to weaken the sandbox: to see what an older kernel would give, or to run under a profiler.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct SandboxOptions {
    /// Use no Landlock feature newer than this ABI; 0 turns Landlock off
    #[arg(long, value_name = "ABI")]
    pub landlock_abi: Option<u8>,
    /// Leave system calls unfiltered, which turns the cage off
    #[arg(long)]
    pub no_seccomp: bool,
}

pub struct SandboxStatus {
    pub is_on: bool,
    /// What confines this process, and why anything is missing.
    pub description: String,
}

#[cfg(not(target_os = "linux"))]
pub fn enter_sandbox(_: SandboxOptions) -> SandboxStatus {
    SandboxStatus { is_on: false, description: "it needs Linux".into() }
}
