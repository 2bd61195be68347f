//! The variables that a launch sets and removes. They are worked out at each launch, because they
//! depend on that command's own environment.

use std::env;
use std::ffi::{OsStr, OsString};

use super::Temp;
use crate::boundary::{Access, Platform, Rule, Spec};
use crate::host::git::layout;
use crate::plan::{Plan, Setting};
use crate::policy::variables::ROOT_VARIABLE;

const TMPDIR: &str = "TMPDIR";

/// What `git -c` passes on to the programs that it starts.
const GIT_SETTINGS: &str = "GIT_CONFIG_PARAMETERS";

/// A variable as the policy leaves it.
pub(crate) fn after_policy(plan: &Plan, name: &str) -> Option<OsString> {
    match plan.options.variables.iter().find(|setting| setting.name.0 == name) {
        Some(setting) => value_of(setting, &or_tmp(env::var_os(TMPDIR))),
        None if has_removed_prefix(plan, name.as_ref()) => None,
        None => env::var_os(name),
    }
}

fn has_removed_prefix(plan: &Plan, name: &OsStr) -> bool {
    let prefixes = &plan.options.removed_prefixes;
    prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn or_tmp(directory: Option<OsString>) -> OsString {
    directory.filter(|path| !path.is_empty()).unwrap_or("/tmp".into())
}

fn value_of(setting: &Setting, temp: &OsStr) -> Option<OsString> {
    let pieces = setting.pieces.as_ref()?.iter().map(|piece| piece.0.as_os_str());
    Some(pieces.collect::<Vec<&OsStr>>().join(temp))
}

pub(crate) fn temp_for(plan: &Plan, spec: &Spec) -> Temp {
    Temp::new(plan, spec, |name| after_policy(plan, name))
}

/// Each variable to set, or with `None` to remove. A later one replaces an earlier one.
pub(crate) fn variables(
    plan: &Plan,
    spec: &Spec,
    temp: &Temp,
) -> Vec<(OsString, Option<OsString>)> {
    let ours =
        temp.variables.iter().find(|(name, _)| *name == TMPDIR).map(|(_, path)| path.clone());
    let directory = or_tmp(ours.or_else(|| after_policy(plan, TMPDIR)));
    let value = |setting: &Setting| match setting.name.0 == TMPDIR {
        true => after_policy(plan, TMPDIR),
        false => value_of(setting, &directory),
    };
    let mut all: Vec<(OsString, Option<OsString>)> = Vec::new();
    if !plan.options.removed_prefixes.is_empty() {
        let removed = env::vars_os().filter(|(name, _)| has_removed_prefix(plan, name));
        all.extend(removed.map(|(name, _)| (name, None)));
    }
    all.extend(
        plan.options.variables.iter().map(|setting| (setting.name.0.clone(), value(setting))),
    );
    all.extend(temp.variables.iter().map(|(name, value)| (name.into(), Some(value.clone()))));

    let has_namespace = spec.enforcer.platform == Platform::Linux && spec.layers().has_mounts();
    for (switch, is_needed) in [
        // fakeroot expects EPERM from a real chown, and gets EINVAL for an id that is not mapped.
        ("FAKEROOTDONTTRYCHOWN", has_namespace && !is_root()),
        // An overlay is a file system of its own, and git would look no further for its repository.
        (
            "GIT_DISCOVERY_ACROSS_FILESYSTEM",
            spec.rules_within(&spec.root).iter().any(is_overlaid_work),
        ),
    ] {
        if is_needed && plan.options.variables.iter().all(|setting| setting.name.0 != switch) {
            all.push((switch.into(), Some("1".into())));
        }
    }
    // A monitor that git starts here would watch our stand-in, outlive the command, and tell
    // unconfined git that nothing has changed in the real directory.
    if has_namespace && (covers_part_of_work_tree(spec) || covers_another_work_tree(spec)) {
        let mut settings = after_policy(plan, GIT_SETTINGS).unwrap_or_default();
        settings.push(if settings.is_empty() { "'core.fsmonitor='" } else { " 'core.fsmonitor='" });
        all.push((GIT_SETTINGS.into(), Some(settings)));
    }
    all.push((ROOT_VARIABLE.into(), Some(spec.root.clone().into())));
    all
}

/// Whether a rule is an overlay, and not the one on a git directory's hooks.
fn is_overlaid_work(rule: &Rule) -> bool {
    rule.access == Access::Overlay && !is_hooks(rule)
}

fn is_hooks(rule: &Rule) -> bool {
    rule.path.ends_with("hooks") && rule.path.with_file_name("HEAD").is_file()
}

/// Whether a part of the root's work tree looks different inside the boundary.
fn covers_part_of_work_tree(spec: &Spec) -> bool {
    let is_cover = |rule: &Rule| rule.access.covers() && !rule.is_default();
    if !spec.rules.iter().any(is_cover) {
        return false;
    }
    let top = layout::work_tree_around(&spec.root).unwrap_or(&spec.root);
    spec.rules_within(top).iter().any(|rule| is_cover(rule) && !is_hooks(rule))
}

/// Whether the `.git` of a work tree is shown in scratch space or in a hidden directory.
fn covers_another_work_tree(spec: &Spec) -> bool {
    let dot_gits =
        spec.rules.iter().filter(|rule| rule.is_default() && rule.path.ends_with(".git"));
    dot_gits.filter_map(|rule| rule.path.parent()).any(|tree| spec.access_at(tree).conceals())
}

fn is_root() -> bool {
    #[cfg(unix)]
    return rustix::process::geteuid().is_root();
    #[cfg(not(unix))]
    return false;
}
