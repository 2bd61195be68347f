//! The platforms. Each takes a `Plan` and either starts the command inside it or refuses.
//!
//! Each has the same four functions. `vet` refuses what it cannot enforce, `rehearse` tries a plan
//! without a command, `fallback` names the mode to try when `full` is unavailable, and `launch`
//! replaces this process with the command.

#[cfg(target_os = "linux")]
pub(crate) mod linux;
// Its profile and its decision to launch are portable, and are tested on Linux too.
#[cfg(any(target_os = "macos", all(test, target_os = "linux")))]
pub(crate) mod macos;
#[cfg(unix)]
pub(crate) mod unix;
#[cfg(any(test, not(any(target_os = "linux", target_os = "macos"))))]
mod windows;

#[cfg(target_os = "linux")]
pub(crate) use linux::{fallback, launch, rehearsal::rehearse, vet};
#[cfg(target_os = "macos")]
pub(crate) use macos::launch::{fallback, launch, rehearse};
#[cfg(target_os = "macos")]
pub(crate) use macos::vet;
#[cfg(unix)]
pub(crate) use unix::exec::run_unconfined;
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) use windows::{fallback, launch, rehearse, vet};
#[cfg(not(unix))]
pub(crate) use windows::{refusal, run_unconfined};
