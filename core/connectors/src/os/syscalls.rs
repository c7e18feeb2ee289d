//! The system calls that a confined connector may not make.

use std::collections::BTreeMap;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen as Width, SeccompCmpOp as Op, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

const WITH_ANY_ARGUMENTS: &[c_long] = &[
    // It makes sockets where no filter sees.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Other processes' memory and descriptors.
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    libc::SYS_perf_event_open,
    libc::SYS_bpf,
    // The user's keyrings.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // System V objects, which have numbers and no paths.
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
];
/// The keeper decides on these.
const MODE_CHANGES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
];
/// An access list is a mode by another name. Programs do without, as on a file system that has none.
const ATTRIBUTE_CHANGES: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];
/// `fchmodat2`, on every architecture. Above it are new ways to do the same things, which libc can
/// do without, and the second number that each call has on x86-64.
const FIRST_UNREVIEWED: c_long = 452;
const SOCKET_TYPE_MASK: u64 = 0xf;
const DENIED: u32 = libc::EPERM.cast_unsigned();

pub(super) fn filter(network: bool) -> Result<BpfProgram, BackendError> {
    let compare = |index, op, value: c_int| SeccompCondition::new(index, Width::Dword, op, value as u64);
    let mut families = vec![libc::AF_NETLINK];
    families.extend([libc::AF_INET, libc::AF_INET6].into_iter().filter(|_| network));
    let is_of_type = |kind| compare(1, Op::MaskedEq(SOCKET_TYPE_MASK), kind);
    let conditional = [
        // Above all, no Unix socket: before Linux 7.1, Landlock lets one connect to any path.
        (
            libc::SYS_socket,
            families.into_iter().map(|family| compare(0, Op::Ne, family)).collect::<Result<_, _>>()?,
        ),
        // Resolvers and runtimes ask for the machine's addresses.
        (
            libc::SYS_socket,
            vec![compare(0, Op::Eq, libc::AF_NETLINK)?, compare(2, Op::Ne, libc::NETLINK_ROUTE)?],
        ),
        // Node and Python need stream pairs. One of a datagram pair could be aimed at any path.
        (libc::SYS_socketpair, vec![compare(0, Op::Ne, libc::AF_UNIX)?]),
        (libc::SYS_socketpair, vec![is_of_type(libc::SOCK_DGRAM)?]),
        (libc::SYS_socketpair, vec![is_of_type(libc::SOCK_RAW)?]),
        // Lowering another process's limits would end it as surely as a signal.
        (
            libc::SYS_prlimit64,
            vec![compare(0, Op::Ne, 0)?, SeccompCondition::new(2, Width::Qword, Op::Ne, 0)?],
        ),
    ];
    let mut rules: BTreeMap<_, _> = WITH_ANY_ARGUMENTS.iter().map(|call| (*call, Vec::new())).collect();
    for (call, conditions) in conditional {
        rules.entry(call).or_default().push(SeccompRule::new(conditions)?);
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    let listed = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(DENIED), architecture)?;
    Ok(special_cases().into_iter().chain(BpfProgram::try_from(listed)?).collect())
}

/// The calls that get another answer than the list's, which can give only one.
fn special_cases() -> Vec<sock_filter> {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let when = |test, call: c_long, action| {
        [
            step(libc::BPF_JMP | test | libc::BPF_K, call as u32, 1),
            step(libc::BPF_RET | libc::BPF_K, action, 0),
        ]
    };
    let fail = |errno: c_int| libc::SECCOMP_RET_ERRNO | errno.cast_unsigned();
    let mut program = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    program.extend(when(libc::BPF_JGE, FIRST_UNREVIEWED, fail(libc::ENOSYS)));
    program.extend(
        MODE_CHANGES.iter().flat_map(|call| when(libc::BPF_JEQ, *call, libc::SECCOMP_RET_USER_NOTIF)),
    );
    program
        .extend(ATTRIBUTE_CHANGES.iter().flat_map(|call| when(libc::BPF_JEQ, *call, fail(libc::EOPNOTSUPP))));
    program
}
