//! The snapshot that a launch takes before its command starts.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::prepare::create_paths;
use super::resolve_as;
use crate::boundary::Spec;
use crate::error::{Result, error};
use crate::history::{self, Subject};
pub(super) use crate::history::{ActiveRun as Run, Progress};
use crate::plan::{Plan, Snapshots};
use crate::policy::Policy;
use crate::text::quote;

/// Takes the plan's snapshot, if it has one. That can take minutes, so the plan's `policy`, where
/// it is at hand, is resolved again afterwards.
pub(super) fn take(
    mut plan: Plan,
    program: &OsStr,
    policy: Option<&Policy>,
    can_warn: bool,
    progress: fn(Progress),
) -> Result<(Plan, Option<Run>)> {
    let (Some(spec), Some(snapshots)) = (plan.spec(), &plan.options.snapshot) else {
        return Ok((plan, None));
    };
    let layers = spec.layers();
    let subject = subject(&plan, spec, snapshots);
    let (mut run, warnings) = history::launch(subject, program, plan.options.watch, progress)?;
    let go_on = || {
        if !can_warn && let Some(warning) = warnings.first() {
            return Err(error!(Path, "{warning}; to go on all the same, use Command::start"));
        }
        plan.warnings.extend(warnings);
        let Some(policy) = policy else { return Ok(plan) };
        replace(plan, create_paths(resolve_as(policy, layers)?, can_warn)?)
    };
    let plan = go_on().inspect_err(|_| run.forget())?;
    run.subject.rules = plan.spec().map_or(Vec::new(), |spec| rules(&plan, spec));
    Ok((plan, Some(run)))
}

/// The fresh plan, with the warnings of both. It must be about the trees that were saved.
fn replace(stale: Plan, mut fresh: Plan) -> Result<Plan> {
    if (&fresh.root, &fresh.options.snapshot) != (&stale.root, &stale.options.snapshot) {
        return Err(error!(
            Path,
            "{}, its git directory or the store was replaced during the snapshot; try again",
            quote(&stale.root)
        ));
    }
    fresh.warnings.retain(|warning| !stale.warnings.contains(warning));
    fresh.warnings.splice(..0, stale.warnings);
    Ok(fresh)
}

fn subject(plan: &Plan, spec: &Spec, snapshots: &Snapshots) -> Subject {
    Subject {
        store: snapshots.store.clone(),
        root: plan.root.clone(),
        git_directories: snapshots.git_directories.iter().map(|it| it.as_path().into()).collect(),
        rules: rules(plan, spec),
    }
}

/// The paths where access changes, with true where the command can change the host's files.
fn rules(plan: &Plan, spec: &Spec) -> Vec<(PathBuf, bool)> {
    // A grant that changes no access is not among the rules, but shows that a cache holds work.
    let paths = spec.rules.iter().map(|rule| &rule.path).chain(&plan.named).chain([&plan.root]);
    paths.map(|path| (path.clone(), spec.access_at(path).is_grant())).collect()
}
