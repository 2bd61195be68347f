//! The repository's other work trees, where a rule covers or grants them.
//!
//! Git deletes the `HEAD` and index of a work tree that it cannot see, in `git worktree prune` and
//! sometimes in a plain commit. In an overlay, a work tree would keep its commits and lose its files.

use std::path::{Path, PathBuf};

use super::collector::{Collector, Restriction};
use super::git::RegisteredTree;
use crate::boundary::{Isolation, Kind};
use crate::host::git::discovery::holder_of_linked;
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
    isolate: &[Isolation],
) {
    // The sockets of a directory that is shown in scratch space cannot be isolated.
    let read_only_where =
        if isolate.contains(&Isolation::Sockets) { Scope::OVERLAID } else { Scope::DISCARDED };
    let covers: Vec<&Candidate> = others.iter().filter(|c| c.claim.access.covers()).collect();
    let marker = Restriction::protect(&Origin::Default, Need::Wanted, Scope::CONCEALED);
    for tree in trees {
        // A work tree that no rule covers is not looked at, as its file system may not answer.
        let above = || covers.iter().filter(|cover| within(&tree.path, &cover.path));
        if above().next().is_none() {
            continue;
        }
        // A run can write the record, so the record alone must not bring anything into sight.
        let Some(named) = git_directory_of(out, &tree.path, &marker) else { continue };
        let dot_git = tree.path.join(".git");
        // After the repository has been moved, only the last name is still right.
        if holder_of_linked(&named).is_some()
            && named.file_name() == tree.git_directory.file_name()
            && above().any(|cover| cover.claim.access.conceals())
            && out.site.resolver.optional(&dot_git, &[Kind::File]).is_some()
        {
            out.add_if_present(&dot_git, &marker);
        }
        // Protecting a work tree that holds the home directory would take the overlay away.
        if let Some(origin) = throwaway
            && same(&named, &tree.git_directory)
            && above().any(|cover| cover.claim.origin == *origin && !same(&cover.path, &tree.path))
            && !out.site.holds_home(&tree.path)
        {
            out.add_if_present(
                &tree.path,
                &Restriction::protect(origin, Need::Wanted, read_only_where),
            );
        }
    }
}

/// A bare repository can hold its work trees. The grant of the `git` preset is not meant for those.
pub(super) fn protect_in_git_directory(
    out: &mut Collector<'_>,
    trees: &[RegisteredTree],
    preset: &Origin,
) {
    let rule = Restriction::protect(preset, Need::Wanted, Scope::GRANTED);
    for RegisteredTree { path, git_directory } in trees {
        let grants = || out.grants.iter().filter(|grant| within(path, &grant.path));
        let is_presets =
            |grant: &Candidate| grant.claim.origin == *preset && within(git_directory, &grant.path);
        if grants().next().is_some() && grants().all(is_presets) && !within(git_directory, path) {
            out.add_if_present(path, &rule);
        }
    }
}

/// The directory that the `.git` of a work tree is or names, resolved. It need not exist.
fn git_directory_of(out: &mut Collector<'_>, tree: &Path, rule: &Restriction) -> Option<PathBuf> {
    let found = out.find(&tree.join(".git"), rule)?;
    if found.object?.kind == Kind::Directory {
        return Some(found.path);
    }
    let named = out.or_fail(layout::named_by(&found.path, tree), &found.path, rule)??;
    // The old place of a moved repository can be closed to us, which is no fault of this rule.
    Some(out.site.resolver.find(&named).map_or(named, |found| found.path))
}
