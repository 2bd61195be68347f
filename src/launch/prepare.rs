//! The steps of a launch that write on the host: making the plan's paths, replacing hard links, and
//! taking the snapshot.

use std::ffi::OsStr;

use super::Prepared;
use super::snapshot::{self, Progress};
use crate::boundary::{self, Rule};
use crate::error::Result;
use crate::launch::warnings::out_of_sight;
use crate::plan::{Plan, Unenforced};
use crate::policy::Policy;

/// How a launch tells a person what it finds after its plan was resolved.
#[derive(Clone, Copy)]
pub(crate) struct Audience {
    pub(crate) warn: fn(&str),
    pub(crate) progress: fn(Progress),
}

impl Audience {
    /// Shows nothing. The warnings are still in the `contained` event.
    pub(crate) const SILENT: Self = Self { warn: |_| (), progress: |_| () };
}

/// Takes the steps that write on the host before `program` starts. The caller must have one thread.
///
/// With no `audience`, whatever would draw a warning stops the launch, since the caller would go on
/// believing that the plan holds and the work is saved.
pub(crate) fn prepare(
    plan: Plan,
    program: &OsStr,
    audience: Option<Audience>,
    policy: Option<&Policy>,
) -> Result<Prepared> {
    let already_printed = plan.warnings.len();
    let can_warn = audience.is_some();
    let Audience { warn, progress } = audience.unwrap_or(Audience::SILENT);
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut plan = create_paths(plan, can_warn)?;
    #[cfg(unix)]
    plan.warnings.extend(super::hard_links::replace(&plan, warn)?);
    let (mut plan, run) = snapshot::take(plan, program, policy, can_warn, progress)?;
    plan.warnings.extend(out_of_sight::of_program(&plan, program));
    plan.warnings.extend(out_of_sight::of_working_directory(&plan));
    plan.warnings[already_printed..].iter().for_each(|warning| warn(warning));
    Ok(Prepared { plan, snapshot: run.as_ref().map(snapshot::Run::path), run, warn })
}

pub(super) fn create_paths(mut plan: Plan, can_warn: bool) -> Result<Plan> {
    for creation in std::mem::take(&mut plan.creations) {
        let Some(failure) = boundary::create(&creation)? else { continue };
        if !can_warn {
            return Err(failure);
        }
        let lost;
        (plan, lost) = plan.without(|rule| rule.path == creation.path);
        for Rule { path, access, origin, .. } in lost {
            plan.warnings.push(format!(
                "{failure}, or the rule to {} it ({origin}) does not hold",
                access.name()
            ));
            plan.unenforced.push(Unenforced { path, access, origin, reason: failure.to_string() });
        }
    }
    Ok(plan)
}
