//! Warnings about harm that a sound boundary can still lead to. Nothing here enforces anything or
//! runs a program, so a look-up that fails only means that there is no warning.

mod hidden;
pub(crate) mod out_of_sight;
#[cfg(target_os = "linux")]
mod sharing;

use crate::plan::Plan;

/// One line for each hazard, with its cause and its remedy.
pub(crate) fn find(plan: &Plan) -> Vec<String> {
    if !plan.is_contained() {
        return Vec::new();
    }
    let mut warnings = hidden::warnings(plan);
    warnings.extend(out_of_sight::of_links(plan));
    #[cfg(target_os = "linux")]
    warnings.extend(sharing::warnings(plan));
    warnings
}
