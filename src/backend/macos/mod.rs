//! macOS: the plan as a Seatbelt profile for `sandbox-exec`, proved by canaries at each launch.

#[cfg(target_os = "macos")]
pub(crate) mod launch;
mod profile;
mod proof;
#[cfg(test)]
mod tests;

use crate::error::{Result, error};
use crate::plan::Plan;
use crate::policy::{Isolation, Mode};

/// Refuses, by name, an option that Seatbelt cannot enforce. The plan has refused `scratch`.
pub(crate) fn vet(plan: &Plan) -> Result<()> {
    let option = if plan.mode != Mode::Full {
        format!("--mode {}", plan.mode.name())
    } else if let Some(what) = plan.isolate.iter().find(|&&what| what != Isolation::Network) {
        format!("--isolate {}", what.name())
    } else if plan.seccomp {
        "--seccomp".to_owned()
    } else if !plan.filters.is_empty() {
        "--seccomp-fd".to_owned()
    } else {
        return Ok(());
    };
    Err(error!(Unenforceable, "macOS cannot enforce {option}; drop it, or use Linux"))
}
