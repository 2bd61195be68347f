//! A `Spec`, and what enforces it. This folder imports no other.
//!
//! Each platform either starts the command inside the `Spec` or refuses, and all have the same
//! functions. `vet` refuses what cannot be enforced, and `rehearse` tries a `Spec` without a
//! command. `confine` puts the boundary up or proves it. `execute` reports that, and replaces this
//! process with the command.

pub(crate) mod canary;
mod creation;
mod enforcer;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
pub(crate) mod mount_table;
mod object;
mod rule;
mod spec;
mod terms;
// Its profile and its decision to launch are portable, and are tested on Linux too.
#[cfg(any(target_os = "macos", all(test, target_os = "linux")))]
pub(crate) mod macos;
#[cfg(unix)]
pub(crate) mod unix;
#[cfg(any(test, not(any(target_os = "linux", target_os = "macos"))))]
mod windows;

#[cfg(target_os = "linux")]
pub(crate) use linux::{confine, execute, rehearsal::rehearse, vet};
#[cfg(target_os = "macos")]
pub(crate) use macos::launch::{confine, execute, rehearse};
#[cfg(target_os = "macos")]
pub(crate) use macos::vet;
#[cfg(unix)]
pub(crate) use unix::{create::create, exec::run_unconfined, sys::set_variables};
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) use windows::{confine, execute, rehearse, vet};
#[cfg(not(unix))]
pub(crate) use windows::{create, refusal, run_unconfined, set_variables};

pub(crate) use self::creation::Creation;
pub(crate) use self::enforcer::{Enforcer, Layers, Obstacle, Platform};
pub(crate) use self::object::{Kind, Object, Place};
pub use self::rule::Rule;
pub(crate) use self::rule::Target;
#[cfg(unix)]
pub(crate) use self::spec::OwnCopy;
pub(crate) use self::spec::{AddedScript, OUR_SOURCE, Spec, access_under};
pub use self::terms::{Access, Isolation, Mode};

/// The kernel's Landlock ABI, or 0 if it has none.
pub(crate) fn landlock_abi() -> u32 {
    #[cfg(target_os = "linux")]
    return linux::sys::landlock_abi().unwrap_or(0);
    #[cfg(not(target_os = "linux"))]
    return 0;
}
