//! The system calls that a sandboxed process may make: enough to use the sockets that it has, memory,
//! clocks and threads of its own.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::{c_int, c_long};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen as Width, SeccompCmpOp as Op, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// The kernel remembers that these are always allowed, and does not run the filter for them.
const WITH_ANY_ARGUMENTS: &[c_long] = &[
    // Descriptors that it has, and connections that come to it.
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_accept4,
    libc::SYS_shutdown,
    libc::SYS_close,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    // Memory.
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // Threads.
    libc::SYS_futex,
    libc::SYS_rseq,
    libc::SYS_set_robust_list,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_getcpu,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_exit,
    libc::SYS_exit_group,
    // Signals sent to it.
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_restart_syscall,
    // Clocks and randomness.
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_gettimeofday,
    libc::SYS_nanosleep,
    libc::SYS_getrandom,
];

pub fn filter() -> Result<BpfProgram> {
    let is = |index, value: c_int| SeccompCondition::new(index, Width::Dword, Op::Eq, value as u64);
    let bits = |index, mask: c_int, value: c_int| {
        SeccompCondition::new(index, Width::Dword, Op::MaskedEq(mask as u64), value as u64)
    };
    let conditional = [
        // No new code.
        (
            libc::SYS_mmap,
            vec![bits(2, libc::PROT_EXEC, 0)?, bits(3, libc::MAP_ANONYMOUS, libc::MAP_ANONYMOUS)?],
        ),
        (libc::SYS_mprotect, vec![bits(2, libc::PROT_EXEC, 0)?]),
        // Threads, but no processes.
        (libc::SYS_clone, vec![bits(0, libc::CLONE_THREAD, libc::CLONE_THREAD)?]),
        (libc::SYS_prctl, vec![is(0, libc::PR_SET_NAME)?]),
        // For `abort`.
        (libc::SYS_tgkill, vec![is(0, std::process::id().cast_signed())?]),
        // With an address this would reach any datagram socket, or connect by TCP Fast Open. A filter
        // cannot see the address of `sendmsg`, so that one is not allowed at all.
        (libc::SYS_sendto, vec![SeccompCondition::new(4, Width::Qword, Op::Eq, 0)?]),
        (libc::SYS_setsockopt, vec![is(1, libc::IPPROTO_TCP)?, is(2, libc::TCP_NODELAY)?]),
        (libc::SYS_setsockopt, vec![is(1, libc::IPPROTO_TCP)?, is(2, libc::TCP_USER_TIMEOUT)?]),
        // Other ioctl and fcntl commands can inject terminal input, or signal a process.
        (libc::SYS_ioctl, vec![is(1, libc::FIONBIO as c_int)?]),
        (libc::SYS_fcntl, vec![is(1, libc::F_DUPFD_CLOEXEC)?]),
        (libc::SYS_fcntl, vec![is(1, libc::F_GETFD)?]),
        (libc::SYS_fcntl, vec![is(1, libc::F_GETFL)?]),
    ];
    let mut rules: BTreeMap<_, _> = WITH_ANY_ARGUMENTS.iter().map(|call| (*call, Vec::new())).collect();
    for (call, conditions) in conditional {
        rules.entry(call).or_default().push(SeccompRule::new(conditions)?);
    }
    // On ENOSYS a library falls back, as libc does from `clone3`, whose flags no filter can see.
    let denied = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
    Ok(SeccompFilter::new(rules, denied, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?
        .try_into()?)
}
