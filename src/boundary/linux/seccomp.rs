//! System call filters: the built-in one, the caller's, and those that close gaps in Landlock.

use std::collections::BTreeMap;
use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use crate::boundary::{Spec, mount_table};
use crate::error::{Result, Step, error};

/// Since Linux 6.15, with the same number everywhere.
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// The manual lists these calls, and a test checks that the two lists agree.
const FORBIDDEN: &[c_long] = &[
    // Mounts
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_mount_setattr,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_open_by_handle_at,
    // The kernel's own code
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    // Keyrings, which outlive the command
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    // The state of the machine
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_syslog,
    libc::SYS_settimeofday,
    libc::SYS_clock_settime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_iopl,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ioperm,
    // A way to make calls that no filter sees
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];

/// x32 shares x86-64's architecture tag, and sets this bit in a call's number.
const X32: u32 = 0x4000_0000;

const TYPING: [u32; 2] = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];

/// The calls that open by flags in a register, and which argument holds them.
pub(crate) const OPENS: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
    (libc::SYS_openat, 2),
];

/// A call matches if one of its argument's `(index, mask, value)` tests holds, or if it has none.
/// Only an argument's low half is compared: the kernel ignores the rest of an `int`.
pub(crate) type Match = (c_long, Vec<(u8, u32, u32)>);

pub(super) fn load_requested(spec: &Spec) -> Result<()> {
    if spec.seccomp {
        let typing = TYPING.map(|request| (1, u32::MAX, request));
        let calls = FORBIDDEN.iter().map(|&call| (call, Vec::new()));
        deny(calls.chain([(libc::SYS_ioctl, typing.into())]), libc::EPERM)?;
    }
    spec.filters.iter().try_for_each(|bytes| {
        load(&decode(bytes)?).map_err(|error| error.and("check that it is valid classic BPF"))
    })
}

/// Below ABI 3 Landlock does not see truncation, so only a file open for writing may be cut.
pub(super) fn forbid_truncation() -> Result<()> {
    let (truncate, access) = (libc::O_TRUNC as u32, 3);
    // Access mode 3 opens for neither reading nor writing, and truncates all the same.
    let tests = |index: u8| [0, access].map(|mode| (index, truncate | access, truncate | mode));
    let calls = |opens: &[(c_long, u8)], truncates: &[c_long]| -> Vec<Match> {
        let opens = opens.iter().map(|&(call, index)| (call, tests(index).into()));
        opens.chain(truncates.iter().map(|&call| (call, Vec::new()))).collect()
    };
    // The 32-bit numbers of open and openat, and of truncate and truncate64.
    let in_32_bits = match std::env::consts::ARCH {
        "x86_64" => calls(&[(5, 1), (295, 2)], &[92, 193]),
        "aarch64" => calls(&[(5, 1), (322, 2)], &[92, 193]),
        _ => calls(OPENS, &[libc::SYS_truncate]),
    };
    deny_in_each_abi(&calls(OPENS, &[libc::SYS_truncate]), &in_32_bits, libc::EACCES)?;
    // These carry their flags in memory. Callers take ENOSYS as the cue to use the plain calls.
    let unreadable = calls(&[], &[libc::SYS_openat2, libc::SYS_io_uring_setup]);
    deny_in_each_abi(&unreadable, &unreadable, libc::ENOSYS)
}

/// Refuses the ioctls that put text into a terminal's input.
pub(super) fn forbid_typing() -> Result<()> {
    // A host that allows no filter can still be used, if its kernel refuses typing by itself.
    let Err(failure) = forbid_ioctls(&TYPING, u32::MAX, libc::EPERM) else { return Ok(()) };
    if std::fs::read("/proc/sys/dev/tty/legacy_tiocsti").is_ok_and(|value| value == b"0\n") {
        return Ok(());
    }
    Err(failure.and(
        "without one the command could type into your terminal, so set the sysctl \
         dev.tty.legacy_tiocsti to 0, or run it without a terminal",
    ))
}

/// Landlock does not see the ioctls that create, snapshot and delete a btrfs subvolume.
pub(super) fn forbid_subvolumes() -> Result<()> {
    // The low half of each request: btrfs's type 0x94, and the number of the operation.
    const REQUESTS: [u32; 6] = [0x9401, 0x940e, 0x940f, 0x9417, 0x9418, 0x943f];
    // A host that allows no filter can still be used, as long as it has no btrfs.
    let Err(failure) = forbid_ioctls(&REQUESTS, 0xffff, libc::EACCES) else { return Ok(()) };
    let table = mount_table::read().step("look for btrfs among the mounts")?;
    if mount_table::parse(&table).any(|mount| mount.file_system == b"btrfs") {
        return Err(
            failure.and("mode landlock needs one where btrfs is mounted, so use --mode full")
        );
    }
    Ok(())
}

/// Refuses each ioctl whose request, cut to `mask`, is one of `requests`.
fn forbid_ioctls(requests: &[u32], mask: u32, errno: i32) -> Result<()> {
    const IOCTL_32_BIT: c_long = if cfg!(target_arch = "riscv64") { 29 } else { 54 };
    let ioctl = |call| [(call, requests.iter().map(|&request| (1, mask, request)).collect())];
    deny_in_each_abi(&ioctl(libc::SYS_ioctl), &ioctl(IOCTL_32_BIT), errno)
}

/// A filter that lets 32-bit and x32 programs run, and checks their calls too. It is written out
/// because `seccompiler` cannot do that.
fn deny_in_each_abi(in_64_bits: &[Match], in_32_bits: &[Match], errno: i32) -> Result<()> {
    const IS_64_BIT: u32 = 0x8000_0000;
    // Offsets in `struct seccomp_data`.
    let (number, architecture, arguments) = (0, 4, 16);
    let read = |offset: u32| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let skip_unless =
        |value: u32, count: usize| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count as u8);
    let allow = || instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0);
    let check = |calls: &[Match]| {
        let mut program = vec![read(number)];
        for (call, tests) in calls {
            program.push(skip_unless(*call as u32, 4 * tests.len() + 1));
            for &(index, mask, value) in tests {
                let cut = instruction(BPF_ALU | BPF_AND | BPF_K, mask, 0, 0);
                let argument = read(arguments + 8 * u32::from(index));
                program.extend([argument, cut, skip_unless(value, 1), fail_with(errno)]);
            }
            program.push(if tests.is_empty() { fail_with(errno) } else { allow() });
        }
        [program, vec![allow()]].concat()
    };
    let in_x32 = in_64_bits.iter().map(|(call, tests)| {
        (X32 as c_long | if *call == libc::SYS_ioctl { 514 } else { *call }, tests.clone())
    });
    let (narrow, wide) =
        (check(in_32_bits), check(&[in_64_bits, &Vec::from_iter(in_x32)].concat()));
    let skip_narrow = instruction(BPF_JMP | BPF_JSET | BPF_K, IS_64_BIT, narrow.len() as u8, 0);
    load(&[vec![read(architecture), skip_narrow], narrow, wide].concat())
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

fn fail_with(errno: i32) -> sock_filter {
    instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0)
}

/// A 32-bit call kills the process, since its numbers mean other calls. Every x32 call is refused.
fn deny(calls: impl IntoIterator<Item = Match>, errno: i32) -> Result<()> {
    let mut program = vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JSET | BPF_K, X32, 0, 1),
        fail_with(libc::EPERM),
    ];
    program.extend(compile(calls, SeccompAction::Errno(errno as u32))?);
    load(&program)
}

/// A filter that takes `action` on the matching calls and allows the rest.
pub(crate) fn compile(
    calls: impl IntoIterator<Item = Match>,
    action: SeccompAction,
) -> Result<BpfProgram> {
    let rule = |(index, mask, value): (u8, u32, u32)| {
        let test = SeccompCmpOp::MaskedEq(mask.into());
        SeccompRule::new(vec![SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            test,
            value.into(),
        )?])
    };
    let build = || -> std::result::Result<BpfProgram, BackendError> {
        let mut rules: BTreeMap<c_long, Vec<SeccompRule>> = BTreeMap::new();
        for (call, tests) in calls {
            rules.insert(call, tests.into_iter().map(rule).collect::<std::result::Result<_, _>>()?);
        }
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(rules, SeccompAction::Allow, action, architecture)?.try_into()
    };
    build().map_err(|cause| error!(Unenforceable, "cannot build a seccomp filter: {cause}"))
}

/// bubblewrap's format: the kernel's own `struct sock_filter`, one after another.
pub(super) fn decode(bytes: &[u8]) -> Result<BpfProgram> {
    let (instructions, rest) = bytes.as_chunks::<8>();
    if !rest.is_empty() || !(1..=libc::BPF_MAXINSNS as usize).contains(&instructions.len()) {
        return Err(error!(
            Usage,
            "a seccomp filter is 1 to 4,096 instructions of 8 bytes each, and this is not; \
             give the output of seccomp_export_bpf(3)"
        ));
    }
    let instruction = |&[c0, c1, jt, jf, k0, k1, k2, k3]: &[u8; 8]| sock_filter {
        code: u16::from_ne_bytes([c0, c1]),
        jt,
        jf,
        k: u32::from_ne_bytes([k0, k1, k2, k3]),
    };
    Ok(instructions.iter().map(instruction).collect())
}

fn load(program: &[sock_filter]) -> Result<()> {
    // This comes first, since the filter itself may forbid any further question.
    if !super::sys::seccomp_checks_its_arguments() {
        return Err(error!(
            Unenforceable,
            "seccomp only claims to load filters on this host; do not rely on it here"
        ));
    }
    let loaded = seccompiler::apply_filter(program).map_err(|error| match error {
        seccompiler::Error::Prctl(cause) | seccompiler::Error::Seccomp(cause) => cause,
        other => io::Error::other(other.to_string()),
    });
    loaded.step("load a seccomp filter")
}
