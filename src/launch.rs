//! From a policy to a running command: choosing the mode, and handing the plan to the platform.

use std::convert::Infallible;
use std::ffi::OsString;

use crate::backend;
use crate::error::{ErrorKind, Result};
use crate::event::{self, Status};
use crate::plan::{self, Plan, Platform};
use crate::policy::{Mode, Policy};
use crate::text::quote;

/// Resolves a policy for this host. For `auto`, `rehearse` says whether a plan works here.
pub(crate) fn resolve(policy: &Policy, rehearse: impl Fn(&Plan) -> Result<()>) -> Result<Plan> {
    if policy.mode != Mode::Auto {
        return resolve_as(policy, policy.mode);
    }
    let full = resolve_as(policy, Mode::Full)?;
    let Some(mode) = backend::fallback().filter(|_| full.is_contained()) else { return Ok(full) };
    // Only the host's refusal is a reason to enforce less. Any other failure stays one.
    let refusal = match rehearse(&full) {
        Err(error) if error.kind() == ErrorKind::Unavailable => error,
        outcome => return outcome.map(|()| full),
    };
    let mut plan = resolve_as(policy, mode)
        .map_err(|error| error.and(format_args!("mode full is unavailable: {refusal}")))?;
    rehearse(&plan)?;
    plan.warnings.push(downgrade(&plan));
    Ok(plan)
}

pub(crate) fn resolve_as(policy: &Policy, mode: Mode) -> Result<Plan> {
    let plan = plan::resolve(policy, Platform::HOST, mode)?;
    if plan.is_contained() {
        backend::vet(&plan)?;
    }
    Ok(plan)
}

fn downgrade(plan: &Plan) -> String {
    const MOST_NAMED: usize = 3;
    let mut gaps = vec![String::from(match plan.mode {
        Mode::Landlock => "modes, owners, times and attributes outside the root",
        _ => "writes to FIFOs and devices outside the root",
    })];
    let named = plan.unenforced.iter().take(MOST_NAMED);
    gaps.extend(named.map(|gap| format!("{} {}", gap.access.name(), quote(&gap.path))));
    gaps.extend((plan.unenforced.len() > MOST_NAMED).then(|| "more (see --dry-run)".to_owned()));
    let mode = plan.mode.name();
    format!(
        "using mode {mode}, as full is unavailable (see --check); not enforced: {}",
        gaps.join("; ")
    )
}

/// Replaces this process, which must have one thread, with the command.
pub(crate) fn run(plan: Plan, command: &[OsString], status: &Status) -> Result<Infallible> {
    if plan.opt_out.is_none() {
        return backend::launch(plan, command, status);
    }
    status.send(|| event::starting(&plan))?;
    backend::run_unconfined(command)
}
