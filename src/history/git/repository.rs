//! Which repositories there are, and which work tree of each is the run's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::history::directory::normalize;
use crate::history::state::State;
use crate::host::git::discovery::holder_of_linked;
use crate::host::git::layout::line;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Repository {
    /// The git directory with the objects and the refs.
    pub(crate) common: PathBuf,
    /// The git directory with the `HEAD` and the index of the run's work tree. `None` if the root
    /// is only a part of a work tree, or if the only work trees here are other people's.
    pub(crate) own: Option<PathBuf>,
    pub(crate) work_tree: Option<PathBuf>,
    /// It is the repository of the root itself, and no submodule or nested clone.
    pub(crate) is_roots: bool,
    /// Other work trees use it, or did in one of the states.
    pub(crate) is_shared: bool,
    /// Those of them that lie in the root.
    pub(crate) inner_work_trees: Vec<PathBuf>,
}

impl Repository {
    /// The repositories in the states' trees. The last state must be the latest.
    pub(crate) fn all(states: &[&State<'_>], root: &Path) -> Result<Vec<Self>> {
        let mut found: BTreeMap<PathBuf, Self> = BTreeMap::new();
        let new = |common: &Path| Self { common: common.to_owned(), ..Self::default() };
        // A `.git` that names the work tree itself leads to no git directory.
        let pairs = states.iter().flat_map(|state| &state.picture.work_trees);
        for (work_tree, own) in pairs.filter(|(it, own)| it.starts_with(root) && it != own) {
            let common = holder_of_linked(own).unwrap_or(own);
            if !states[0].covers(common) || !is_git_directory_in_any(states, common)? {
                continue;
            }
            let repository = found.entry(common.to_owned()).or_insert_with(|| new(common));
            if own != common && work_tree != root {
                repository.inner_work_trees.push(work_tree.clone());
            } else if repository.work_tree.is_none() || work_tree == root {
                repository.is_roots = work_tree == root;
                repository.work_tree = Some(work_tree.clone());
                repository.own = is_still_ours(states, own, work_tree)?.then(|| own.clone());
            }
        }
        let has_work_tree = states.iter().any(|it| it.picture.work_trees.contains_key(root));
        for top in states[0].picture.trees.keys() {
            let is_bare_root = top == root && !has_work_tree && has_git_files(states[0], top)?;
            if is_bare_root || !top.starts_with(root) {
                let repository = found.entry(top.clone()).or_insert_with(|| new(top));
                repository.is_roots |= !has_work_tree;
                if is_bare_root {
                    repository.own = Some(top.clone());
                }
            }
        }
        for repository in found.values_mut() {
            repository.inner_work_trees.sort_unstable();
            repository.inner_work_trees.dedup();
            repository.is_shared = repository.own.as_ref() != Some(&repository.common);
            for state in states {
                repository.is_shared |=
                    !state.entries_at(&repository.common.join("worktrees"))?.is_empty();
            }
        }
        Ok(found.into_values().collect())
    }

    /// Whether the named paths include the repository as a whole. As in git, `.` in the root means
    /// the files alone.
    pub(crate) fn is_among(&self, named: &[PathBuf]) -> bool {
        let dot_git = self.work_tree.as_ref().map(|it| it.join(".git"));
        let names_it = |path: &PathBuf| {
            *path == self.common
                || dot_git
                    .as_ref()
                    .is_some_and(|it| it == path || (!self.is_roots && it.starts_with(path)))
        };
        named.is_empty() || named.iter().any(names_it)
    }
}

/// Whether a directory has the three entries by which git knows a repository.
pub(super) fn has_git_files(state: &State<'_>, directory: &Path) -> Result<bool> {
    let entries = state.entries_at(directory)?;
    let kind = |name| {
        crate::history::store::tree::find(&entries, name)
            .map(|it| it.kind().is_dir() || it.kind().is_symlink())
    };
    Ok(kind("HEAD") == Some(false) && kind("objects") == Some(true) && kind("refs") == Some(true))
}

/// A `.git` file can name any directory, and that must not make its files pass for git's own.
fn is_git_directory_in_any(states: &[&State<'_>], directory: &Path) -> Result<bool> {
    let mut is_known = directory.ends_with(".git");
    for state in states {
        is_known = is_known || has_git_files(state, directory)?;
    }
    Ok(is_known)
}

/// After `git worktree remove`, git may give the record's name to another work tree.
fn is_still_ours(states: &[&State<'_>], own: &Path, work_tree: &Path) -> Result<bool> {
    let Some(latest) = states.last() else { return Ok(true) };
    let owner = line(&latest.read(&own.join("gitdir"))?).map(|it| normalize(&own.join(it)));
    Ok(owner.and_then(|it| it.canonicalize().ok()).is_none_or(|it| it == work_tree.join(".git")))
}
