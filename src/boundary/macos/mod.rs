//! macOS: the plan as a Seatbelt profile for `sandbox-exec`, proved by canaries at each launch.

pub(crate) mod data_volume;
#[cfg(target_os = "macos")]
pub(crate) mod launch;
mod loader;
mod profile;
mod proof;
#[cfg(test)]
mod tests;

use std::path::Path;

use crate::boundary::{Isolation, Layers, Spec};
use crate::error::{Result, error};

/// Refuses, by name, an option that Seatbelt cannot enforce or a path that it would never match.
/// The planner has already refused the kinds of rule that Seatbelt lacks.
pub(crate) fn vet(spec: &Spec) -> Result<()> {
    for rule in &spec.rules {
        data_volume::check(Path::new("/"), &rule.path)?;
    }
    let option = if spec.layers() != Layers::Full {
        format!("--mode {}", spec.layers().mode().name())
    } else if let Some(what) = spec.isolate.iter().find(|&&what| what != Isolation::Network) {
        format!("--isolate {}", what.name())
    } else if spec.seccomp {
        "--seccomp".to_owned()
    } else if !spec.filters.is_empty() {
        "--seccomp-fd".to_owned()
    } else {
        return Ok(());
    };
    Err(error!(Unenforceable, "macOS cannot enforce {option}; drop it, or use Linux"))
}
