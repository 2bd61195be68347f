//! From a policy to a running command, in three steps: `resolve` chooses the mode and gives a plan,
//! `prepare` writes on the host, and `start` confines this process and runs the command.

pub(crate) mod check;
pub(crate) mod command;
pub(crate) mod environment;
pub(crate) mod event;
#[cfg(unix)]
pub(crate) mod hard_links;
pub(crate) mod helper;
mod mode;
mod prepare;
#[cfg(all(target_os = "linux", feature = "complete"))]
pub(crate) mod resident;
pub(crate) mod run;
#[cfg_attr(not(all(unix, feature = "complete")), path = "no_snapshot.rs")]
mod snapshot;
mod start;
mod warnings;

pub(crate) use self::mode::resolve_as;
use self::mode::{ABI_WITHOUT_RENAMES, choose_mode};
pub(crate) use self::prepare::{Audience, prepare};
pub(crate) use self::run::run;
pub(crate) use self::start::Prepared;
use crate::boundary::{self, Layers};
use crate::error::Result;
use crate::plan::Plan;
use crate::policy::Policy;

/// Resolves a policy for this host. For `auto`, `rehearse` says whether a plan works here.
pub(crate) fn resolve(policy: &Policy, rehearse: impl Fn(&Plan) -> Result<()>) -> Result<Plan> {
    let mut plan = match Layers::of(policy.mode) {
        Some(layers) => resolve_as(policy, layers)?,
        None => choose_mode(policy, rehearse)?,
    };
    let has_landlock = plan.spec().is_some_and(|spec| spec.layers().has_landlock());
    if has_landlock && boundary::landlock_abi() == ABI_WITHOUT_RENAMES {
        plan.warnings.push(
            "on this kernel's Landlock (ABI 1) no rename or link crosses directories, which breaks \
             cargo and git mv; use --mode mounts, or Linux 5.19 or later"
                .to_owned(),
        );
    }
    plan.warnings.extend(warnings::find(&plan));
    Ok(plan)
}
