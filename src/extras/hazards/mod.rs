//! Warnings about harm that a sound boundary can still lead to. Nothing here enforces anything or
//! runs a program, so a look-up that fails only means that there is no warning.

mod hard_links;
mod hidden;
pub(crate) mod out_of_sight;
#[cfg(target_os = "linux")]
mod sharing;

use std::path::{Path, PathBuf};

use crate::plan::Plan;

/// One line for each hazard, with its cause and its remedy.
///
/// `named` has the resolved paths that the user's own rules name, redundant ones too. `thorough`
/// adds the checks that would slow an ordinary launch.
pub(crate) fn warnings(plan: &Plan, named: &[PathBuf], thorough: bool) -> Vec<String> {
    if !plan.is_contained() {
        return Vec::new();
    }
    let mut warnings = hidden::warnings(plan);
    warnings.extend(out_of_sight::of_links(plan, named));
    #[cfg(target_os = "linux")]
    warnings.extend(sharing::warnings(plan));
    if thorough {
        warnings.extend(hard_links::warnings(plan, named));
    }
    warnings
}

/// Whether a write at `path` reaches the host's own file.
fn reaches_host(plan: &Plan, path: &Path) -> bool {
    plan.verdict(path).rule().is_some_and(|rule| rule.access().is_grant())
}
