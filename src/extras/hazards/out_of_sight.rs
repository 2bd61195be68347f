//! A command or a symlink that leads into scratch space or a hidden directory. Inside the boundary
//! it is not found, or another program of that name runs in its place.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::boundary::{Access, Kind, Rule};
use crate::extras::compat::after_policy;
use crate::host::walk::{look, walk};
use crate::plan::Plan;
use crate::text::quote;

/// The warning for a program that the host has, and that the command's process cannot reach.
pub(crate) fn of_program(plan: &Plan, program: &OsStr) -> Option<String> {
    if !plan.rules().iter().any(|rule| rule.access.conceals() && rule.origin != "default") {
        return None;
    }
    let path: PathBuf = if program.as_encoded_bytes().contains(&b'/') {
        program.into()
    } else {
        let directories = after_policy(plan, "PATH")?;
        env::split_paths(&directories)
            .map(|place| place.join(program))
            .find(|path| path.is_file())?
    };
    let path = std::path::absolute(path).ok()?;
    let rule = concealing_rule(plan, &path)?;
    Some(format!(
        "the command {0} is out of sight, as it is {rule}; add --protect {0}",
        quote(&path)
    ))
}

/// Warns of symlinks that lead back into scratch space from a directory that is shown in it. This
/// looks only at the entries of those directories, and not further down.
pub(super) fn of_links(plan: &Plan) -> Option<String> {
    let is_users_scratch = |rule: &Rule| {
        rule.access == Access::Scratch
            && (rule.origin == "flag" || rule.origin.starts_with("policy"))
    };
    let is_shown_directory = |rule: &&Rule| {
        !rule.access.conceals()
            && rule.target.kind() == Kind::Directory
            && rule.path != plan.root
            && rule
                .path
                .parent()
                .and_then(|parent| plan.rule_for(parent))
                .is_some_and(is_users_scratch)
    };
    let shown = plan.rules().iter().filter(is_shown_directory);
    let entries = shown.filter_map(|rule| fs::read_dir(&rule.path).ok()).flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let mut broken: Vec<PathBuf> = links.map(|entry| entry.path()).collect();
    broken.retain(|link| concealing_rule(plan, link).is_some_and(is_users_scratch));
    let link = quote(broken.iter().min()?);
    let others = match broken.len() - 1 {
        0 => String::new(),
        count => format!(" (and likewise for {count} more)"),
    };
    Some(format!(
        "the symlink {link} leads into scratch space, where its target is out of sight; add --protect {link}{others}"
    ))
}

/// The rule that covers some step on the way to a path that exists on the host.
fn concealing_rule<'a>(plan: &'a Plan, path: &Path) -> Option<&'a Rule> {
    let mut first: Option<&Rule> = None;
    let found = walk(path, true, &mut |step: &Path| {
        // The directories above a deeper rule are made again inside.
        if first.is_none() && plan.rule_within(step).is_none() {
            first = plan.rule_for(step).filter(|rule| rule.access.conceals());
        }
        look(step)
    });
    found.ok()?.object.and(first)
}
