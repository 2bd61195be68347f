//! A command or a symlink that leads into scratch space or a hidden directory. Inside the boundary
//! it is not found, or another program of that name runs in its place. And a working directory
//! whose writes are discarded.

use std::collections::VecDeque;
use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::boundary::{Access, Kind, Place, Rule};
use crate::host::{Found, look, walk};
use crate::launch::environment::after_policy;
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
        env::split_paths(&directories).map(|it| it.join(program)).find(|path| path.is_file())?
    };
    let path = std::path::absolute(path).ok()?;
    let Concealed { rule, to_show } = Concealed::on_way_to(plan, &path)?;
    Some(format!(
        "the command {} is out of sight, as it is {rule}; add --protect {}",
        quote(&path),
        quote(&to_show)
    ))
}

/// A job that cron starts in the home directory writes its result there, and the result is lost.
pub(crate) fn of_working_directory(plan: &Plan) -> Option<String> {
    let directory = env::current_dir().ok().filter(|path| !path.starts_with(&plan.root))?;
    let rule = plan.rule_for(&directory)?;
    let is_saved = plan.options.watch
        && plan.options.snapshot.is_some()
        && (rule.access == Access::Overlay || rule.path == Path::new("/tmp"));
    (rule.access.is_writable() && !rule.access.is_grant() && !is_saved).then(|| {
        format!(
            "what is written in the working directory, {}, will be lost, as it is {rule}; first \
             run: cd {}",
            quote(&directory),
            quote(&plan.root)
        )
    })
}

/// Warns of symlinks that lead back into the user's scratch space from a directory that is shown in
/// it.
pub(super) fn of_links(plan: &Plan) -> Option<String> {
    let is_users =
        |rule: &Rule| plan.named.binary_search_by(|path| order(path, &rule.path)).is_ok();
    let is_users_scratch = |rule: &Rule| rule.access == Access::Scratch && is_users(rule);
    let is_shown_directory = |rule: &&Rule| {
        let outer = || plan.rule_for(rule.path.parent()?);
        !rule.access.conceals()
            && rule.target.kind() == Kind::Directory
            && rule.path != plan.root
            && outer().is_some_and(is_users_scratch)
    };
    let shown = plan.rules().iter().filter(is_shown_directory);
    let mut broken: Vec<(PathBuf, PathBuf)> = Vec::new();
    for link in shown.flat_map(|rule| links_in(plan, &rule.path)) {
        if let Some(Concealed { rule, to_show }) = Concealed::on_way_to(plan, &link)
            && is_users_scratch(rule)
        {
            broken.push((link, to_show));
        }
    }
    let (link, to_show) = broken.iter().min()?;
    let (link, to_show) = (quote(link), quote(to_show));
    let others = match broken.len() - 1 {
        0 => String::new(),
        count => format!(" (and likewise for {count} more)"),
    };
    Some(format!(
        "the symlink {link} leads into scratch space, where its target is out of sight; add --protect {to_show}{others}"
    ))
}

/// The symlinks near the top of a directory, leaving out the root and what is concealed.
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
            } else if kind.is_dir() && path != plan.root && concealing_rule(plan, &path).is_none() {
                pending.push_back(path);
            }
        }
    }
    links
}

fn concealing_rule<'a>(plan: &'a Plan, path: &Path) -> Option<&'a Rule> {
    plan.rule_for(path).filter(|rule| rule.access.conceals())
}

/// Why the command cannot reach a path that exists on the host.
struct Concealed<'a> {
    /// The rule that covers the first missing step on the way.
    rule: &'a Rule,
    /// What `--protect` must name to bring that step into sight.
    to_show: PathBuf,
}

impl<'a> Concealed<'a> {
    fn on_way_to(plan: &'a Plan, path: &Path) -> Option<Self> {
        let mut first: Option<(&Rule, PathBuf)> = None;
        let found = walk(path, true, &mut |step: &Path| {
            // The directories above a deeper rule are made again inside.
            if first.is_none() && plan.rule_within(step).is_none() {
                first = concealing_rule(plan, step).map(|rule| (rule, step.to_owned()));
            }
            look(step)
        });
        let (Found { path: target, object, links, .. }, spec) = (found.ok()?, plan.spec()?);
        let (rule, step) = object.and(first)?;
        // A rule uncovers nothing through a symlink that a run could have made.
        let is_in_grant =
            |link: &Place| spec.rules_above(&link.path).any(|rule| rule.access.is_grant());
        let to_show = if !links.iter().any(is_in_grant) {
            path.to_owned()
        } else if links.iter().any(|link| link.path == step) {
            step
        } else {
            target
        };
        Some(Self { rule, to_show })
    }
}
