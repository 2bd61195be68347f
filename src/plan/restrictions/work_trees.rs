//! The repository's other work trees, where a rule covers them.
//!
//! Git deletes the `HEAD` and index of a work tree that it cannot see, in `git worktree prune` and
//! sometimes in a plain commit. In an overlay, a work tree would keep its commits and lose its files.

use super::collector::{Collector, Restriction};
use super::git::RegisteredTree;
use crate::boundary::{Access, Kind};
use crate::host::git::layout;
use crate::paths::{same, within};
use crate::plan::candidate::{Candidate, Scope};
use crate::policy::{Need, Origin};

/// Shows each work tree's `.git` file. Under `throwaway`, the whole work tree stays read-only.
pub(super) fn add(
    out: &mut Collector<'_>,
    others: &[Candidate],
    trees: &[RegisteredTree],
    throwaway: Option<&Origin>,
) {
    let covers: Vec<&Candidate> = others.iter().filter(|c| c.claim.access.covers()).collect();
    let marker = Restriction::protect(&Origin::Default, Need::Wanted, Scope::CONCEALED);
    for tree in trees {
        let dot_git = tree.path.join(".git");
        // A work tree that no rule covers is not looked at, as its file system may not answer.
        let above = || covers.iter().filter(|cover| within(&tree.path, &cover.path));
        if above().next().is_none() || points_back(out, tree, &marker) != Some(true) {
            continue;
        }
        let is_linked = !same(&dot_git, &tree.git_directory);
        if is_linked && above().any(|cover| cover.claim.access != Access::Overlay) {
            out.add_if_present(&dot_git, &marker);
        }
        // Protecting a work tree that holds the home directory would take the overlay away.
        if let Some(origin) = throwaway
            && above().any(|cover| cover.claim.origin == *origin && !same(&cover.path, &tree.path))
            && !out.site.holds_home(&tree.path)
        {
            out.add_if_present(
                &tree.path,
                &Restriction::protect(origin, Need::Wanted, Scope::DISCARDED),
            );
        }
    }
}

/// A run can write the record, so the record alone must not bring a directory into sight.
fn points_back(out: &mut Collector<'_>, tree: &RegisteredTree, rule: &Restriction) -> Option<bool> {
    let mut found = out.find(&tree.path.join(".git"), rule)?;
    if found.object?.kind != Kind::Directory {
        let named = out.or_fail(layout::named_by(&found.path, &tree.path), &found.path, rule)??;
        found = out.find(&named, rule)?;
    }
    Some(same(&found.path, &tree.git_directory))
}
