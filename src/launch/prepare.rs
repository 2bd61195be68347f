//! The steps of a launch that write on the host: making the plan's paths, and taking the snapshot.

use std::path::{Path, PathBuf};

use super::Prepared;
use crate::boundary::{self, Rule, Spec};
use crate::error::{Result, error};
use crate::extras::snapshot::{self, Progress};
use crate::plan::{Plan, Snapshots, Unenforced};
use crate::text::Word;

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

/// Takes the steps that write on the host. With no `audience`, whatever would draw a warning stops
/// the launch, since the caller would go on believing that the plan holds and the work is saved.
pub(crate) fn prepare(mut plan: Plan, audience: Option<Audience>) -> Result<Prepared> {
    let already_printed = plan.warnings.len();
    for creation in std::mem::take(&mut plan.creations) {
        let Some(failure) = boundary::create(&creation)? else { continue };
        if audience.is_none() {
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
    let is_unheard = audience.is_none();
    let Audience { warn, progress } = audience.unwrap_or(Audience::SILENT);
    let mut snapshot = None;
    if let (Some(spec), Some(Snapshots { store, git_directories })) =
        (plan.spec(), &plan.extras.snapshot)
    {
        let mut warnings = Vec::new();
        for tree in git_directories.iter().map(Word::as_path).chain([plan.root()]) {
            let taken = take_snapshot(spec, &plan.named, store, tree, progress)?;
            warnings.extend(taken.warnings);
            snapshot = Some(taken.path);
        }
        if let Some(warning) = warnings.first().filter(|_| is_unheard) {
            return Err(error!(Path, "{warning}; to go on all the same, use Command::start"));
        }
        plan.warnings.extend(warnings);
    }
    plan.warnings[already_printed..].iter().for_each(|warning| warn(warning));
    Ok(Prepared { plan, snapshot, warn })
}

fn take_snapshot(
    spec: &Spec,
    named: &[PathBuf],
    store: &Path,
    tree: &Path,
    mut progress: fn(Progress),
) -> Result<snapshot::Taken> {
    let own = (tree, spec.access_at(tree).is_grant());
    let beneath = spec.rules_within(tree).iter().filter(|rule| rule.path != tree);
    let beneath = beneath.map(|rule| (rule.path(), rule.access.is_grant()));
    // A grant that changes no access is not among the rules, but shows that a cache holds work.
    let named = named.iter().map(|path| (path.as_path(), spec.access_at(path).is_grant()));
    let rules: Vec<(&Path, bool)> = [own].into_iter().chain(beneath).chain(named).collect();
    snapshot::take(store, tree, &rules, &mut progress)
}
