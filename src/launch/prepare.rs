//! The steps of a launch that write on the host: making the plan's paths, replacing hard links, and
//! taking the snapshot.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::{Prepared, resolve_as};
use crate::boundary::{self, Rule, Spec};
use crate::error::{Result, error};
use crate::history::snapshot::{self, Progress, Subject};
use crate::launch::warnings::out_of_sight;
use crate::plan::{Plan, Snapshots, Unenforced};
use crate::policy::Policy;
use crate::text::quote;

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
/// believing that the plan holds and the work is saved. A snapshot can take minutes, so the plan's
/// `policy`, where it is at hand, is resolved again afterwards.
pub(crate) fn prepare(
    plan: Plan,
    program: &OsStr,
    audience: Option<Audience>,
    policy: Option<&Policy>,
) -> Result<Prepared> {
    let already_printed = plan.warnings.len();
    let can_warn = audience.is_some();
    let Audience { warn, progress } = audience.unwrap_or(Audience::SILENT);
    let mut plan = create_paths(plan, can_warn)?;
    #[cfg(unix)]
    plan.warnings.extend(super::hard_links::replace(&plan, warn)?);
    let mut run = None;
    if let (Some(spec), Some(snapshots)) = (plan.spec(), &plan.options.snapshot) {
        let layers = spec.layers();
        let subject = subject(&plan, spec, snapshots);
        let (launched, warnings) = snapshot::launch(subject, program, progress)?;
        if !can_warn && let Some(warning) = warnings.first() {
            return Err(error!(Path, "{warning}; to go on all the same, use Command::start"));
        }
        plan.warnings.extend(warnings);
        let launched = run.insert(launched);
        if let Some(policy) = policy {
            plan = replace(plan, create_paths(resolve_as(policy, layers)?, can_warn)?)?;
            launched.set_rules(plan.spec().map_or(Vec::new(), |spec| rules(&plan, spec)));
        }
    }
    plan.warnings.extend(out_of_sight::of_program(&plan, program));
    plan.warnings.extend(out_of_sight::of_working_directory(&plan));
    plan.warnings[already_printed..].iter().for_each(|warning| warn(warning));
    Ok(Prepared { plan, snapshot: run.as_ref().map(snapshot::Run::path), run, warn })
}

fn create_paths(mut plan: Plan, can_warn: bool) -> Result<Plan> {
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
