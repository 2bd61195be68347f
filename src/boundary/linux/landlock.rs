//! The Landlock ruleset: every right that changes something, granted only where the plan says.

use std::error::Error as _;
use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use landlock::{
    AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags,
};

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use super::mounts::PrivateMounts;
use super::nine_p::NineP;
use super::place::{self, Expected};
use super::procfs::Proc;
use super::sys;
use crate::boundary::{Access, Isolation, Kind, Spec};
use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::text::quote;

/// Below this ABI, Landlock does not see truncation.
pub(super) const ABI_WITH_TRUNCATION: u32 = 3;

/// The rights that change something, cut to the kernel's ABI. They are spelled out because the
/// crate's own list holds `IoctlDev`, and a read right here would stop every program from starting.
pub(crate) fn mutating_rights(abi: u32) -> BitFlags<AccessFs> {
    let mut rights = make_bitflags!(AccessFs::{
        WriteFile | RemoveDir | RemoveFile
            | MakeChar | MakeDir | MakeReg | MakeSock | MakeFifo | MakeBlock | MakeSym
    });
    rights.set(AccessFs::Refer, abi >= 2);
    rights.set(AccessFs::Truncate, abi >= ABI_WITH_TRUNCATION);
    rights
}

pub(super) fn restrict(
    spec: &Spec,
    abi: u32,
    private: &PrivateMounts<'_>,
    inherited: &[BorrowedFd<'_>],
) -> Result<()> {
    let (mut handled, mut scopes) = (mutating_rights(abi), BitFlags::<Scope>::EMPTY);
    let contents = handled & (AccessFs::WriteFile | AccessFs::Truncate);
    handled.set(AccessFs::ResolveUnix, spec.isolate.contains(&Isolation::Sockets));
    scopes.set(Scope::AbstractUnixSocket, spec.isolate.contains(&Isolation::Sockets));
    scopes.set(Scope::Signal, spec.isolate.contains(&Isolation::Signals));

    // The crate's default is to enforce what it can and say nothing.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset
        .handle_access(handled)
        .and_then(|ruleset| if scopes.is_empty() { Ok(ruleset) } else { ruleset.scope(scopes) })
        .and_then(Ruleset::create)
        .map_err(|cause| failure("create the Landlock ruleset", &cause))?;
    let mut allow = |descriptor: BorrowedFd<'_>, rights: BitFlags<AccessFs>, name: &dyn Display| {
        match (&mut ruleset).add_rule(PathBeneath::new(descriptor, rights)) {
            // A pipe, a socket or a memfd has no path, takes no rule, and needs none.
            Err(cause) if errno(&cause) != Some(libc::EBADFD) => {
                Err(failure(format_args!("add a Landlock rule for {name}"), &cause))
            }
            _ => Ok(()),
        }
    };

    let nine_p = NineP::default();
    for rule in spec.rules.iter().filter(|rule| rule.access.is_grant()) {
        let rights = match rule.target.kind() {
            Kind::Directory => handled,
            _ => handled & (contents | AccessFs::ResolveUnix),
        };
        let opened = place::open(&rule.path, (&rule.target).into())?;
        allow(opened.as_fd(), rights, &quote(&rule.path))?;
        if !spec.layers().has_mounts() {
            nine_p.keep_open(opened).step(format_args!("examine {}", quote(&rule.path)))?;
        }
    }
    for &(path, object) in private {
        // The right to connect would reach the host's sockets in what is mounted beneath an overlay.
        // The command needs no right for sockets of its own.
        let mut rights = handled;
        if spec.access_at(path) == Access::Overlay {
            rights.remove(AccessFs::ResolveUnix);
        }
        allow(place::open(path, Expected::Object(object))?.as_fd(), rights, &quote(path))?;
    }
    for device in &spec.devices {
        let opened = place::open(&device.path, Expected::Object(device.object))?;
        allow(opened.as_fd(), contents, &quote(&device.path))?;
    }
    // So that >/dev/stdout works.
    for &descriptor in inherited {
        allow(descriptor, contents, &format_args!("descriptor {}", descriptor.as_raw_fd()))?;
    }

    let status = ruleset.restrict_self().map_err(|cause| {
        let error = failure("apply Landlock", &cause);
        match error.errno {
            Some(libc::E2BIG) => {
                error.and("16 sandboxes are nested already, so run it from outside")
            }
            _ => error,
        }
    })?;
    if status.ruleset != RulesetStatus::FullyEnforced || !status.no_new_privs {
        return Err(error!(Unavailable, "Landlock is not fully enforced here; use --mode mounts"));
    }
    Ok(())
}

/// Does not take the kernel's word for it: an emulated call can report success and do nothing.
///
/// Nothing in `/proc` can be removed, so trying changes nothing. `/proc` answers `EPERM`, unless
/// Landlock has answered `EACCES` before it. That probe can be inconclusive, and an outer sandbox
/// can give the same answer, so the call must also refuse a bad argument.
pub(super) fn confirm(spec: &Spec, proc: Option<&Proc>) -> Result<()> {
    let is_granted = spec.rules_above("/proc/self".as_ref()).any(|rule| rule.access.is_writable());
    let gets_past_landlock = proc.filter(|_| !is_granted).is_some_and(|proc| {
        let remove = |name: String| fs::unlinkat(proc, name, AtFlags::empty());
        // An outer seccomp filter would give the same answer for a name that is not there.
        remove(format!("self/fd/{}", proc.as_fd().as_raw_fd())) == Err(Errno::PERM)
            && remove("self/fd/none".to_owned()) == Err(Errno::NOENT)
    });
    if !gets_past_landlock && sys::landlock_checks_its_arguments() {
        return Ok(());
    }
    Err(error!(
        Unavailable,
        "Landlock reported success and refuses nothing on this host; use --mode mounts"
    ))
}

/// The crate wraps the system's error several times over.
fn errno(cause: &RulesetError) -> Option<i32> {
    let mut chain = std::iter::successors(cause.source(), |&inner| inner.source());
    chain.find_map(|inner| inner.downcast_ref::<io::Error>()?.raw_os_error())
}

#[cold]
fn failure(action: impl Display, cause: &RulesetError) -> Error {
    let cause = errno(cause)
        .map_or_else(|| io::Error::other(cause.to_string()), io::Error::from_raw_os_error);
    Error::os(ErrorKind::Setup, &action, cause)
}

#[cfg(test)]
mod tests {
    use super::mutating_rights;

    // From include/uapi/linux/landlock.h, so that the crate's names are checked too.
    const EXECUTE: u64 = 1 << 0;
    const READ_FILE: u64 = 1 << 2;
    const READ_DIR: u64 = 1 << 3;
    const IOCTL_DEV: u64 = 1 << 15;
    const RESOLVE_UNIX: u64 = 1 << 16;
    const NOT_MUTATING: u64 = EXECUTE | READ_FILE | READ_DIR | IOCTL_DEV | RESOLVE_UNIX;

    /// Each ABI, with the bits that it defines.
    fn abis() -> impl Iterator<Item = (u32, u64)> {
        (1..).zip([13, 14, 15, 15, 16, 16, 16, 16, 17, 17, 17].map(|count| (1 << count) - 1))
    }

    #[test]
    fn the_mask_holds_no_read_execute_or_ioctl_right() {
        for (abi, _) in abis() {
            assert_eq!(mutating_rights(abi).bits() & NOT_MUTATING, 0, "ABI {abi}");
        }
    }

    #[test]
    fn the_mask_holds_no_bit_that_the_abi_lacks() {
        for (abi, defined) in abis() {
            assert_eq!(mutating_rights(abi).bits() & !defined, 0, "ABI {abi}");
        }
    }

    #[test]
    fn the_mask_holds_every_mutating_right_of_the_abi() {
        for (abi, defined) in abis() {
            assert_eq!(defined & !NOT_MUTATING & !mutating_rights(abi).bits(), 0, "ABI {abi}");
        }
    }
}
