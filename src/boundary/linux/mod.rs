//! The Linux pipeline: one thread and one straight function.

mod added_script;
mod btrfs;
mod capabilities;
pub(crate) mod descriptors;
pub(crate) mod diagnosis;
pub(crate) mod landlock;
mod mounts;
mod namespaces;
mod nine_p;
pub(crate) mod overlay;
mod place;
mod procfs;
pub(crate) mod rehearsal;
pub(crate) mod repair;
pub(crate) mod seccomp;
mod stand_ins;
pub(crate) mod sys;

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::fd::OwnedFd;

use serde_json::Value;

use self::descriptors::Inherited;
use self::mounts::PrivateMounts;
use self::namespaces::IdMaps;
use self::procfs::Proc;
use super::unix::exec::Exec;
use crate::boundary::{Isolation, Obstacle, Spec};
use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::status::Status;

/// Refuses an isolation or a filter that the mode or this kernel cannot enforce.
pub(crate) fn vet(spec: &Spec) -> Result<()> {
    for &what in &spec.isolate {
        if let Some(Obstacle { cause, remedy }) =
            spec.enforcer.obstacle_to(what, super::landlock_abi())
        {
            return Err(error!(Unenforceable, "{cause}; {remedy}"));
        }
    }
    spec.filters.iter().try_for_each(|bytes| seccomp::decode(bytes).map(drop))
}

/// Confines this process, which must have one thread.
pub(crate) fn confine(spec: &Spec) -> Result<()> {
    confine_keeping_stand_ins(spec).map(drop)
}

/// As `confine`, and gives the tmpfs that takes the overlays' writes, if there is one. The steps
/// are numbered as in the manual.
pub(crate) fn confine_keeping_stand_ins(spec: &Spec) -> Result<Option<OwnedFd>> {
    vet(spec)?;
    let layers = spec.layers();
    let proc = Proc::open(layers)?;
    let inherited = Inherited::list(proc.as_ref(), spec)?;
    let has_terminal = descriptors::has_terminal();

    let (mut private, mut stand_ins) = (PrivateMounts::new(), None);
    // For root, the child that held the nested namespace. It is the last one in the first mount
    // namespace, whose teardown is slow, so we wait for its exit only when this function returns.
    let _second_child: Option<sys::Child>;
    if let Some(proc) = proc.as_ref().filter(|_| layers.has_mounts()) {
        let diagnose = |error| diagnosis::namespaces(error, spec);
        // 1. In a user namespace of our own we may mount, and the host sees none of it.
        let ids = IdMaps::of_caller(proc)?;
        let first_child = namespaces::enter(proc, &ids, false).map_err(diagnose)?;

        // 2. Everything turns read-only, and then each rule is mounted over its path.
        let writable = mounts::freeze(spec).map_err(|error| diagnose_mounts(error, spec))?;
        inherited.reopen_covered_files()?;
        (private, stand_ins) =
            mounts::attach(spec, writable).map_err(|error| diagnose_mounts(error, spec))?;

        // 3. Mounts that come from a parent's namespace are locked, even against root.
        drop(first_child);
        _second_child = namespaces::enter(proc, &ids, true).map_err(diagnose)?;
        mounts::confirm()?;
        if spec.isolate.contains(&Isolation::Network) {
            namespaces::isolate_network()?;
        }

        // 4. The working directory and inherited descriptors still lead into the old mounts.
        inherited.reopen(spec)?;
    } else {
        // With no user namespace, root's capabilities are real, and some reach past Landlock.
        capabilities::reduce()?;
    }

    // 5. No set-user-ID program can regain what was given up.
    rustix::thread::set_no_new_privs(true).step("set no_new_privs")?;
    if !rustix::thread::no_new_privs().step("set no_new_privs")? {
        return Err(error!(
            Setup,
            "no_new_privs did not take effect on this host; do not rely on it"
        ));
    }

    // What the command typed into the terminal, the user's shell would run.
    if has_terminal {
        seccomp::forbid_typing()?;
    }

    // 6. Landlock guards what read-only mounts do not, FIFOs and devices, and forbids mounting.
    if layers.has_landlock() {
        let abi = sys::landlock_abi().map_err(|cause| diagnose_landlock(cause, spec))?;
        landlock::restrict(spec, abi, &private, inherited.writable())?;
        landlock::confirm(spec, proc.as_ref())?;
        if !layers.has_mounts() {
            seccomp::forbid_subvolumes()?;
            if abi < landlock::ABI_WITH_TRUNCATION {
                seccomp::forbid_truncation()?;
            }
        }
    }
    Ok(stand_ins)
}

/// Sends `event` and becomes the command. Call it after `confine`.
pub(crate) fn execute(
    spec: &Spec,
    command: &[OsString],
    status: &Status,
    event: &dyn Fn() -> Value,
) -> Result<Infallible> {
    let command = Exec::new(command)?;
    // 7. The filters come last, so that they need not allow the steps before.
    seccomp::load_requested(spec)?;
    status.send(event)?;
    // 8. Signal dispositions, the mask, the umask and the limits are still the caller's.
    command.run()
}

/// `auto` enforces less where a layer is unavailable, so only a refusal by the host may count
/// as unavailable.
/// The limit on mounts does not count, because an earlier run can create so many protected paths
/// that a launch reaches it.
#[cold]
fn diagnose_mounts(error: Error, spec: &Spec) -> Error {
    match error.errno {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => diagnosis::namespaces(error, spec),
        Some(libc::ENOSPC) => error.and("raise the sysctl fs.mount-max, or use fewer rules"),
        _ => error,
    }
}

/// As `diagnose_mounts`, for the question whether there is Landlock.
#[cold]
fn diagnose_landlock(cause: std::io::Error, spec: &Spec) -> Error {
    match cause.raw_os_error() {
        Some(libc::ENOSYS | libc::EOPNOTSUPP | libc::EPERM | libc::EACCES) => {
            diagnosis::landlock(cause, spec.layers())
        }
        _ => Error::os(ErrorKind::Setup, &"use Landlock", cause),
    }
}
