//! Resolving a policy in one mode, and choosing the mode for `auto`.

use super::run::require_linux;
use crate::boundary::{self, Enforcer, Layers, Mode, Platform};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::{self, Plan};
use crate::policy::Policy;
use crate::text::quote;

/// On this Landlock ABI no rename or link crosses directories, even inside the root.
pub(super) const ABI_WITHOUT_RENAMES: u32 = 1;

pub(crate) fn resolve_as(policy: &Policy, layers: Layers) -> Result<Plan> {
    let enforcer = Enforcer { platform: Platform::HOST, layers };
    let plan = plan::resolve(policy, enforcer, boundary::landlock_abi())?;
    if let Some(spec) = plan.spec().filter(|_| plan.is_contained()) {
        boundary::vet(spec)?;
    }
    // A time limit also applies to a project that opted out.
    if plan.is_contained() || plan.spec().is_none() {
        require_linux(Platform::HOST, &plan.options)?;
    }
    Ok(plan)
}

pub(super) fn choose_mode(policy: &Policy, rehearse: impl Fn(&Plan) -> Result<()>) -> Result<Plan> {
    let full = resolve_as(policy, Layers::Full)?;
    if !full.is_contained() || Platform::HOST != Platform::Linux {
        return Ok(full);
    }
    let settle_for = |mut plan: Plan, why: &str| {
        rehearse(&plan)?;
        plan.warnings.push(describe_gaps(&plan, why));
        Ok(plan)
    };
    // Only the host's refusal is a reason to enforce less. Any other failure stays one.
    let abi = boundary::landlock_abi();
    let trial = match abi {
        ABI_WITHOUT_RENAMES => {
            let why = "this kernel's Landlock (ABI 1) would break renames inside the root";
            settle_for(resolve_as(policy, Layers::Mounts)?, why)
        }
        _ => rehearse(&full).map(|()| full),
    };
    let refusal = match trial {
        Err(error) if error.kind() == ErrorKind::Unavailable => error,
        outcome => return outcome,
    };
    let plan = resolve_as(policy, if abi > 0 { Layers::Landlock } else { Layers::Mounts })
        .map_err(|error| without_mode_full(&error, &refusal))?;
    settle_for(plan, "full is unavailable (see --check)")
}

/// Why the weaker mode will not do, without its advice to use the mode that the host has refused.
fn without_mode_full(error: &Error, refusal: &Error) -> Error {
    let text = error.to_string();
    let cause = text.rsplit_once("; use --mode full").map_or(&*text, |(cause, _)| cause);
    Error::new(error.kind(), format!("{cause}; mode full is unavailable: {refusal}"))
}

fn describe_gaps(plan: &Plan, why: &str) -> String {
    const MOST_NAMED: usize = 3;
    let mut gaps = vec![String::from(match plan.mode() {
        Mode::Landlock => "modes, owners, times and attributes of what is not writable",
        _ => "writes to FIFOs and devices, wherever they lie",
    })];
    let named = plan.unenforced.iter().take(MOST_NAMED);
    gaps.extend(named.map(|gap| format!("{} {}", gap.access.name(), quote(&gap.path))));
    gaps.extend((plan.unenforced.len() > MOST_NAMED).then(|| "more (see --dry-run)".to_owned()));
    format!("using mode {}, as {why}; not enforced: {}", plan.mode().name(), gaps.join("; "))
}
