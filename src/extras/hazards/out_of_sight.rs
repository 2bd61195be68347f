//! A command or a symlink that leads into scratch space or a hidden directory. Inside the boundary
//! it is not found, or another program of that name runs in its place.

use std::collections::VecDeque;
use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::boundary::{Access, Kind, Rule};
use crate::extras::compat::after_policy;
use crate::host::walk::{look, walk};
use crate::paths::order;
use crate::plan::Plan;
use crate::text::quote;

/// After this many entries of one shown directory, no further subdirectory is searched for links.
const MOST_ENTRIES: usize = 200;

/// The warning for a program that the host has, and that the command's process cannot reach.
pub(crate) fn of_program(plan: &Plan, program: &OsStr) -> Option<String> {
    if !plan.rules().iter().any(|rule| rule.access.conceals() && !rule.is_default()) {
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

/// Warns of symlinks that lead back into the user's scratch space from a directory that is shown in
/// it. `named` has the paths of the user's own rules.
pub(super) fn of_links(plan: &Plan, named: &[PathBuf]) -> Option<String> {
    let is_users = |rule: &Rule| named.binary_search_by(|path| order(path, &rule.path)).is_ok();
    let is_users_scratch = |rule: &Rule| rule.access == Access::Scratch && is_users(rule);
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
    let mut broken: Vec<PathBuf> = shown.flat_map(|rule| links_in(plan, &rule.path)).collect();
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

/// The symlinks near the top of a directory, leaving out what has a rule of its own.
fn links_in(plan: &Plan, top: &Path) -> Vec<PathBuf> {
    let (mut links, mut seen): (Vec<PathBuf>, usize) = Default::default();
    let mut pending = VecDeque::from([top.to_owned()]);
    while seen < MOST_ENTRIES
        && let Some(directory) = pending.pop_front()
    {
        for entry in fs::read_dir(directory).into_iter().flatten().map_while(Result::ok) {
            seen += 1;
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            if kind.is_symlink() {
                links.push(path);
            } else if kind.is_dir() && plan.rule_for(&path).is_some_and(|rule| rule.path == top) {
                pending.push_back(path);
            }
        }
    }
    links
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
