//! The event that says a command is about to start.

use std::path::Path;

use serde_json::{Value, json};

use crate::plan::{Plan, State, Unenforced};
use crate::text::with_path;

/// `contained`, or `uncontained` for a project that opted out. `late` is a default that
/// failed inside the boundary, with its warning.
pub(crate) fn starting(
    plan: &Plan,
    late: Option<&(Unenforced, String)>,
    snapshot: Option<&Path>,
) -> Value {
    let event = match &plan.state {
        State::OptedOut { policy, .. } => {
            with_path(json!({"event": "uncontained"}), "policy", policy)
        }
        State::Contained(_) => json!({
            "event": "contained",
            "mode": plan.mode().name(),
            "unenforced": unenforced(plan.unenforced.iter().chain(late.map(|(gap, _)| gap))),
            "warnings": plan.warnings.iter().chain(late.map(|(_, line)| line)).collect::<Vec<_>>(),
        }),
    };
    let event = snapshot.into_iter().fold(event, |event, path| with_path(event, "snapshot", path));
    with_path(event, "root", &plan.root)
}

pub(crate) fn unenforced<'a>(gaps: impl Iterator<Item = &'a Unenforced>) -> Value {
    let entries = gaps.map(|gap| {
        let entry = json!({"access": gap.access, "origin": gap.origin, "reason": gap.reason});
        with_path(entry, "path", &gap.path)
    });
    entries.collect()
}
