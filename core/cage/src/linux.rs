//! Enters the sandbox. seccomp alone denies every forbidden operation. Landlock is a second layer, with
//! every restriction that the kernel supports.

use anyhow::{Result, bail, ensure};
use landlock::{ABI, Access, AccessFs, AccessNet, LandlockStatus, Ruleset, RulesetAttr, Scope};
use rustix::{
    process::{DumpableBehavior, set_dumpable_behavior},
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities},
};

use super::{SandboxOptions, SandboxStatus};

const NEWEST_ABI: ABI = ABI::V10;

/// Confines this thread and all that it starts. No other thread may exist yet.
pub fn enter_sandbox(options: SandboxOptions) -> SandboxStatus {
    let privileges = drop_privileges();
    let landlock = landlock(options.landlock_abi.map_or(NEWEST_ABI, |abi| i32::from(abi).into()));
    let seccomp = seccomp(options);
    let is_on = seccomp.is_ok();
    let mut layers = vec![
        seccomp.map_or_else(|why| format!("no seccomp: {why}"), |()| "seccomp".into()),
        landlock.map_or_else(|why| format!("no Landlock: {why}"), |abi| format!("Landlock ABI {abi}")),
    ];
    layers.extend(privileges.err().map(|why| format!("privileges were kept: {why}")));
    SandboxStatus { is_on, description: layers.join(", ") }
}

/// Bearer tokens and agents' texts pass through this memory, so it is closed to other processes too.
fn drop_privileges() -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let none = CapabilitySet::empty();
    // A systemd unit that grants no capabilities may also forbid `capset`.
    if capabilities(None)?.permitted != none {
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    }
    Ok(())
}

/// Handles every kind of access and allows none. Returns the ABI in force.
fn landlock(cap: ABI) -> Result<ABI> {
    ensure!(cap != ABI::Unsupported, "--landlock-abi 0");
    ensure!(std::fs::read_dir("/proc/self/task")?.count() == 1, "another thread is already running");
    let mut rules = Ruleset::default().handle_access(AccessFs::from_all(cap))?;
    if !AccessNet::from_all(cap).is_empty() {
        rules = rules.handle_access(AccessNet::from_all(cap))?;
    }
    if !Scope::from_all(cap).is_empty() {
        rules = rules.scope(Scope::from_all(cap))?;
    }
    match rules.create()?.restrict_self()?.landlock {
        LandlockStatus::Available { effective_abi, .. } => Ok(effective_abi.min(cap)),
        LandlockStatus::NotEnabled => bail!("the kernel was started without it"),
        LandlockStatus::NotImplemented => bail!("the kernel or the container does not offer it"),
    }
}

#[cfg(not(target_pointer_width = "64"))]
fn seccomp(_: SandboxOptions) -> Result<()> {
    bail!("it needs a 64-bit system")
}

#[cfg(target_pointer_width = "64")]
fn seccomp(options: SandboxOptions) -> Result<()> {
    ensure!(!options.no_seccomp, "--no-seccomp");
    Ok(seccompiler::apply_filter_all_threads(&super::syscalls::filter()?)?)
}
