//! The Linux pipeline: one thread, one straight function, and no process left behind.

mod capabilities;
mod descriptors;
pub(crate) mod diagnosis;
pub(crate) mod landlock;
mod mounts;
mod namespaces;
mod place;
mod procfs;
pub(crate) mod rehearsal;
pub(crate) mod seccomp;
mod stand_ins;
pub(crate) mod sys;

use std::convert::Infallible;
use std::ffi::OsString;

use self::descriptors::Inherited;
use self::namespaces::IdMaps;
use self::procfs::Proc;
use super::unix::create;
use super::unix::exec::Exec;
use crate::error::{Result, Step, error};
use crate::event::{self, Status};
use crate::plan::Plan;
use crate::policy::{Isolation, Mode};

/// Refuses an isolation or a filter that the plan's mode or this kernel cannot enforce.
pub(crate) fn vet(plan: &Plan) -> Result<()> {
    for &what in &plan.isolate {
        let (name, mode) = (what.name(), plan.mode.name());
        let (in_mode, abi, release) = match what {
            Isolation::Network => (plan.mode.has_mounts(), 0, ""),
            Isolation::Signals => (plan.mode.has_landlock(), 6, "6.12"),
            Isolation::Sockets => (plan.mode.has_landlock(), 9, "7.1"),
        };
        if !in_mode {
            return Err(error!(
                Unenforceable,
                "mode {mode} cannot isolate {name}; use --mode full, or drop the isolation"
            ));
        }
        let here = sys::landlock_abi().unwrap_or(0);
        if here < abi {
            return Err(error!(
                Unenforceable,
                "isolating {name} needs Landlock ABI {abi} (Linux {release}), and this kernel has \
                 ABI {here}; use a newer kernel, or drop the isolation"
            ));
        }
    }
    plan.filters.iter().try_for_each(|bytes| seccomp::decode(bytes).map(drop))
}

/// The single layer to try where `full` is unavailable.
pub(crate) fn fallback() -> Option<Mode> {
    Some(if sys::landlock_abi().is_ok() { Mode::Landlock } else { Mode::Mounts })
}

/// Confines this process, which must have one thread, and becomes the command.
pub(crate) fn launch(plan: Plan, command: &[OsString], status: &Status) -> Result<Infallible> {
    launch_observed(plan, command, status, || Ok(()))
}

/// As `launch`, calling `observe` once the boundary stands and before any filter could forbid it.
pub(crate) fn launch_observed(
    mut plan: Plan,
    command: &[OsString],
    status: &Status,
    observe: impl FnOnce() -> Result<()>,
) -> Result<Infallible> {
    let command = Exec::new(command)?;
    vet(&plan)?;
    create::rule_paths(&mut plan)?;
    confine(&plan)?;
    create::temp(&mut plan);
    observe()?;
    // 7. The filters come last, so that they need not allow the steps before.
    seccomp::load_requested(&plan)?;
    status.send(|| event::starting(&plan))?;
    // 8. Signal dispositions, the mask, the umask and the limits are still the caller's.
    command.run()
}

/// Steps 1 to 6, numbered as in the manual.
fn confine(plan: &Plan) -> Result<()> {
    let proc = Proc::open(plan.mode)?;
    let inherited = Inherited::list(proc.as_ref(), plan)?;

    if let Some(proc) = proc.as_ref().filter(|_| plan.mode.has_mounts()) {
        let diagnose = diagnosis::namespaces;

        // 1. In a user namespace of our own we may mount, and the host sees none of it.
        let ids = IdMaps::of_caller(proc)?;
        namespaces::enter(proc, &ids, false).map_err(diagnose)?;

        // 2. Everything turns read-only, and then each rule is mounted over its path.
        let writable = mounts::freeze(plan).map_err(diagnose)?;
        inherited.reopen_covered_files()?;
        mounts::attach(plan, writable).map_err(diagnose)?;

        // 3. Mounts that come from a parent's namespace are locked, even against root.
        namespaces::enter(proc, &ids, true).map_err(diagnose)?;
        mounts::confirm()?;
        if plan.isolate.contains(&Isolation::Network) {
            namespaces::isolate_network()?;
        }

        // 4. The working directory and inherited descriptors still lead into the old mounts.
        inherited.reopen(plan)?;
    } else {
        // With no user namespace, root's capabilities are real, and some reach past Landlock.
        capabilities::reduce()?;
    }

    // 5. No set-user-ID program can regain what was given up.
    rustix::thread::set_no_new_privs(true).step("set no_new_privs")?;

    // 6. Landlock guards what read-only mounts do not, FIFOs and devices, and forbids mounting.
    if plan.mode.has_landlock() {
        let abi = sys::landlock_abi().map_err(|cause| diagnosis::landlock(cause, plan.mode))?;
        landlock::restrict(plan, abi, inherited.writable())?;
        if abi < 3 && !plan.mode.has_mounts() {
            seccomp::forbid_truncation()?;
        }
    }
    Ok(())
}
