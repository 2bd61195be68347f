//! The write-class system calls, and what their arguments mean.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};

// Newer than some C libraries, with the same numbers everywhere.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

/// The calls that ask about access, and which argument says for what.
pub(super) const QUESTIONS: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, 1),
    (libc::SYS_faccessat, 2),
    (libc::SYS_faccessat2, 2),
];

/// A path, as a call gives it.
#[derive(Clone, Copy)]
pub(super) struct Name {
    pub(super) directory: i32,
    /// Where the text lies in the caller's memory.
    pub(super) address: u64,
    pub(super) follow: bool,
    /// Whether no text at all means the descriptor itself.
    pub(super) may_be_empty: bool,
}

pub(super) enum WriteCall {
    /// With its flags and its mode.
    Open(Name, i32, i32),
    /// `openat2`, with the address of its flags.
    OpenHow(Name, u64),
    /// With its mode.
    MakeDirectory(Name, i32),
    /// Makes another new entry. The word is the operation's name in reports.
    Make(&'static str, Name),
    Remove {
        name: Name,
        directory: bool,
    },
    Rename(Name, Name, u32),
    Link(Name, Name),
    Truncate(Name),
    Metadata(&'static str, Name),
    /// `access` with `W_OK`.
    Ask(Name),
    /// The address and length of a socket's address.
    Bind(u64, usize),
}

impl WriteCall {
    /// The paths that the call gives as text or by a descriptor.
    pub(super) fn names(&self) -> [Option<Name>; 2] {
        match *self {
            Self::Open(name, ..) | Self::OpenHow(name, _) | Self::MakeDirectory(name, _) => {
                [Some(name), None]
            }
            Self::Make(_, name) | Self::Metadata(_, name) | Self::Remove { name, .. } => {
                [Some(name), None]
            }
            Self::Truncate(name) | Self::Ask(name) => [Some(name), None],
            Self::Rename(from, to, _) | Self::Link(from, to) => [Some(from), Some(to)],
            Self::Bind(..) => [None, None],
        }
    }
}

pub(super) fn decode(number: c_long, arguments: [u64; 6]) -> Option<WriteCall> {
    let int = |index: usize| arguments[index] as i32;
    let name = |directory: i32, index: usize, follow: bool| Name {
        directory,
        address: arguments[index],
        follow,
        may_be_empty: false,
    };
    // An entry is the name itself, and a target is what the name leads to.
    let entry = |index: usize| name(AT_FDCWD, index, false);
    let target = |index: usize| name(AT_FDCWD, index, true);
    let entry_at = |index: usize| name(int(index), index + 1, false);
    let target_at = |flags: i32| Name {
        may_be_empty: flags & AT_EMPTY_PATH != 0,
        ..name(int(0), 1, flags & AT_SYMLINK_NOFOLLOW == 0)
    };
    let descriptor = Name { directory: int(0), address: 0, follow: false, may_be_empty: true };
    let times_at = |flags: i32| if arguments[1] == 0 { descriptor } else { target_at(flags) };

    Some(match number {
        libc::SYS_openat => WriteCall::Open(target_at(0), int(2), int(3)),
        libc::SYS_openat2 => WriteCall::OpenHow(target_at(0), arguments[2]),
        libc::SYS_mkdirat => WriteCall::MakeDirectory(entry_at(0), int(2)),
        libc::SYS_mknodat => WriteCall::Make("mknod", entry_at(0)),
        libc::SYS_symlinkat => WriteCall::Make("symlink", entry_at(1)),
        libc::SYS_unlinkat => {
            WriteCall::Remove { name: entry_at(0), directory: int(2) & libc::AT_REMOVEDIR != 0 }
        }
        SYS_RENAMEAT => WriteCall::Rename(entry_at(0), entry_at(2), 0),
        libc::SYS_renameat2 => WriteCall::Rename(entry_at(0), entry_at(2), arguments[4] as u32),
        libc::SYS_linkat => WriteCall::Link(
            Name { follow: int(4) & AT_SYMLINK_FOLLOW != 0, ..target_at(int(4)) },
            entry_at(2),
        ),
        libc::SYS_faccessat => WriteCall::Ask(target_at(0)),
        libc::SYS_faccessat2 => WriteCall::Ask(target_at(int(3))),
        libc::SYS_truncate => WriteCall::Truncate(target(0)),
        libc::SYS_bind => WriteCall::Bind(arguments[1], arguments[2] as u32 as usize),
        libc::SYS_fchmod => WriteCall::Metadata("chmod", descriptor),
        libc::SYS_fchmodat => WriteCall::Metadata("chmod", target_at(0)),
        SYS_FCHMODAT2 => WriteCall::Metadata("chmod", target_at(int(3))),
        libc::SYS_fchown => WriteCall::Metadata("chown", descriptor),
        libc::SYS_fchownat => WriteCall::Metadata("chown", target_at(int(4))),
        libc::SYS_utimensat => WriteCall::Metadata("utime", times_at(int(3))),
        libc::SYS_setxattr | libc::SYS_removexattr => WriteCall::Metadata("xattr", target(0)),
        libc::SYS_lsetxattr | libc::SYS_lremovexattr => WriteCall::Metadata("xattr", entry(0)),
        libc::SYS_fsetxattr | libc::SYS_fremovexattr => WriteCall::Metadata("xattr", descriptor),
        SYS_SETXATTRAT | SYS_REMOVEXATTRAT => WriteCall::Metadata("xattr", target_at(int(2))),
        SYS_FILE_SETATTR => WriteCall::Metadata("chattr", target_at(int(4))),
        #[cfg(target_arch = "x86_64")]
        number => match number {
            libc::SYS_open => WriteCall::Open(target(0), int(1), int(2)),
            libc::SYS_access => WriteCall::Ask(target(0)),
            libc::SYS_creat => {
                WriteCall::Open(target(0), libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, int(1))
            }
            libc::SYS_mkdir => WriteCall::MakeDirectory(entry(0), int(1)),
            libc::SYS_mknod => WriteCall::Make("mknod", entry(0)),
            libc::SYS_symlink => WriteCall::Make("symlink", entry(1)),
            libc::SYS_unlink => WriteCall::Remove { name: entry(0), directory: false },
            libc::SYS_rmdir => WriteCall::Remove { name: entry(0), directory: true },
            libc::SYS_rename => WriteCall::Rename(entry(0), entry(1), 0),
            libc::SYS_link => WriteCall::Link(entry(0), entry(1)),
            libc::SYS_chmod => WriteCall::Metadata("chmod", target(0)),
            libc::SYS_chown => WriteCall::Metadata("chown", target(0)),
            libc::SYS_lchown => WriteCall::Metadata("chown", entry(0)),
            libc::SYS_utime | libc::SYS_utimes => WriteCall::Metadata("utime", target(0)),
            libc::SYS_futimesat => WriteCall::Metadata("utime", times_at(0)),
            _ => return None,
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return None,
    })
}

/// The `libc` crate leaves it out for arm64, whose kernel has it.
#[cfg(target_arch = "x86_64")]
const SYS_RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(not(target_arch = "x86_64"))]
const SYS_RENAMEAT: c_long = 38;
