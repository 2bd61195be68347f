//! A tracked file that the command cannot see looks emptied or deleted to git, and `git commit -a`
//! records that.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::boundary::{Access, Rule};
use crate::host::git::{index, layout};
use crate::plan::Plan;
use crate::text::quote;

const MOST_WARNINGS: usize = 3;

pub(super) fn warnings(plan: &Plan) -> Vec<String> {
    let mut lost: BTreeMap<&Path, (Access, bool)> = BTreeMap::new();
    for (work_tree, git_directory) in repositories(plan) {
        if plan.verdict(git_directory.join("index")).is_granted() {
            lost.extend(lost_in(plan, work_tree, &git_directory));
        }
    }
    let described = lost.iter().map(|(path, &(access, is_file))| warning(path, access, is_file));
    let mut warnings: Vec<String> = described.take(MOST_WARNINGS).collect();
    if let Some(last) = warnings.last_mut().filter(|_| lost.len() > MOST_WARNINGS) {
        *last += &format!(" (and likewise for {} more)", lost.len() - MOST_WARNINGS);
    }
    warnings
}

fn covers(rule: &Rule) -> bool {
    rule.access.conceals() && !rule.is_default()
}

/// The work trees that hold a covered path, with their git directories. Only those in a grant or
/// around the root are looked for, so that rules elsewhere cost no system call.
fn repositories(plan: &Plan) -> Vec<(&Path, PathBuf)> {
    let grants = plan.rules().iter().filter(|rule| rule.access().is_grant());
    let grants: BTreeSet<&Path> = grants.map(Rule::path).collect();
    let parents = plan.rules().iter().filter(|rule| covers(rule));
    let parents: BTreeSet<&Path> = parents.filter_map(|rule| rule.path().parent()).collect();

    let mut candidates: BTreeSet<&Path> = parents.into_iter().flat_map(Path::ancestors).collect();
    candidates.retain(|directory| {
        plan.root().starts_with(directory) || directory.ancestors().any(|it| grants.contains(it))
    });
    candidates.into_iter().filter_map(|tree| Some((tree, layout::git_directory(tree)?))).collect()
}

/// The paths of the rules that cover a tracked file, each with its access, and true if the path is
/// that file and not a directory above it.
fn lost_in<'a>(
    plan: &'a Plan,
    work_tree: &Path,
    git_directory: &Path,
) -> BTreeMap<&'a Path, (Access, bool)> {
    let relative = |rule: &'a Rule| {
        Some((rule.path().strip_prefix(work_tree).ok()?.as_os_str().as_encoded_bytes(), rule))
    };
    let rules: HashMap<&[u8], &Rule> = plan.rules().iter().filter_map(relative).collect();
    // An index can hold a million paths. Most of their prefixes have a length that no rule has.
    let lengths: BTreeSet<usize> = rules.keys().map(|path| path.len()).collect();

    let mut lost = BTreeMap::new();
    let _ = index::each(git_directory, &mut |entry| {
        let ends_a_name = |length: &&usize| entry.path.get(**length).is_none_or(|&it| it == b'/');
        let mut prefixes = lengths.range(..=entry.path.len()).rev().filter(ends_a_name);
        let deepest = prefixes.find_map(|&length| rules.get_key_value(&entry.path[..length]));
        // git takes an empty submodule for one that is not checked out, and records nothing.
        if let Some((&path, &rule)) = deepest
            && covers(rule)
            && !entry.is_skipped
            && !(entry.is_directory && path == entry.path)
        {
            lost.insert(rule.path(), (rule.access(), path == entry.path));
        }
    });
    lost
}

fn warning(path: &Path, access: Access, is_file: bool) -> String {
    let state = if access == Access::Hide { "hidden" } else { "scratch space" };
    let (what, remedy) = match path.parent().zip(path.file_name()) {
        Some((parent, name)) if is_file => {
            let (parent, name) = (quote(parent), quote(name));
            ("it", format!("git -C {parent} update-index --skip-worktree -- {name}"))
        }
        _ => {
            let git = format!("git -C {}", quote(path));
            let mark = "update-index --skip-worktree -z --stdin";
            ("files in it", format!("{git} ls-files -z | {git} {mark}"))
        }
    };
    format!(
        "{} is {state} and git tracks {what}, so git commit -a would record the loss; \
         first run: {remedy}",
        quote(path)
    )
}
