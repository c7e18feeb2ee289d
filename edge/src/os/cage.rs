//! Locking the cage. seccomp alone denies every forbidden act; Landlock is a second wall behind it,
//! as high as the kernel can build.

use anyhow::{Result, bail, ensure};
use landlock::{ABI, Access, AccessFs, AccessNet, LandlockStatus, Ruleset, RulesetAttr, Scope};
use rustix::{
    process::{DumpableBehavior, set_dumpable_behavior},
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities},
};

use super::{Bars, Cage};

const NEWEST_ABI: ABI = ABI::V10;

/// Confines this thread and all that it starts. There must be no other yet.
pub fn lock(bars: Bars) -> Cage {
    let privileges = drop_privileges();
    let landlock = landlock(bars.landlock_abi.map_or(NEWEST_ABI, |abi| i32::from(abi).into()));
    let seccomp = seccomp(bars);
    let is_on = seccomp.is_ok();
    let mut walls = vec![
        seccomp.map_or_else(|why| format!("no seccomp: {why}"), |()| "seccomp".into()),
        landlock.map_or_else(|why| format!("no Landlock: {why}"), |abi| format!("Landlock ABI {abi}")),
    ];
    walls.extend(privileges.err().map(|why| format!("privileges were kept: {why}")));
    Cage { is_on, description: walls.join(", ") }
}

/// Bearer tokens pass through this memory, so it is closed to other processes too.
fn drop_privileges() -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let none = CapabilitySet::empty();
    // A unit that grants none may forbid the very call.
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
fn seccomp(_: Bars) -> Result<()> {
    bail!("it needs a 64-bit system")
}

#[cfg(target_pointer_width = "64")]
fn seccomp(bars: Bars) -> Result<()> {
    ensure!(!bars.no_seccomp, "--no-seccomp");
    Ok(seccompiler::apply_filter_all_threads(&super::syscalls::filter()?)?)
}
