//! Which differences an undo takes back, and what it warns of.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use super::compare::Difference;
use super::layout::used_outside;
use super::repository::RepositoryState;
use super::restore::TEMPORARY_PREFIX;
use super::survey::Survey;
use crate::error::{Result, Step};
use crate::history::snapshot::omissions::Reason;
use crate::text::{printable, quote};

impl Survey {
    /// Drops the differences that an undo must not take back. Gives the absolute paths, among them,
    /// that the user would miss.
    pub(super) fn keep_own_differences(&mut self) -> Result<BTreeSet<PathBuf>> {
        let (mut left_alone, mut in_use) = (BTreeSet::new(), Vec::new());
        for index in 0..self.trees.len() {
            in_use.extend(self.repositories_in_use(index)?);
        }
        // It is safe to put an object back into any repository.
        let user_of = |survey: &Self, tree: usize, difference: &Difference| {
            let path = survey.trees[tree].live.join(&difference.path);
            in_use.iter().find(|git| {
                let is_lost_object =
                    path.starts_with(git.join("objects")) && difference.after.is_none();
                path.starts_with(git) && !is_lost_object
            })
        };
        for (index, (tree, comparison)) in self.trees.iter().zip(&self.comparisons).enumerate() {
            for difference in
                comparison.differences.iter().filter(|it| self.is_named(index, &it.path))
            {
                left_alone.extend(user_of(self, index, difference).cloned());
                // The one can name a program to run, and the other cuts the history short.
                let matters =
                    ["config.worktree", "shallow"].iter().any(|it| difference.path.ends_with(it));
                if matters && !self.restores(index, difference) {
                    left_alone.insert(tree.live.join(&difference.path));
                }
            }
        }
        self.retain(|survey, tree, difference| {
            survey.restores(tree, difference) && user_of(survey, tree, difference).is_none()
        });
        Ok(left_alone)
    }

    /// The git directories of submodules and nested repositories that hold the commits of a work
    /// tree outside the root, as absolute paths. One that the user has named does not count.
    fn repositories_in_use(&self, index: usize) -> Result<Vec<PathBuf>> {
        let (root, tree) = (&self.trees[0].live, &self.trees[index].live);
        let layout = self.repository.as_ref().map(|it| &it.layout).filter(|it| it.tree == index);
        let mut candidates = self.comparisons[index].git_directories.clone();
        candidates.extend(layout.and_then(|it| it.own.clone()));
        let found = match used_outside(root, tree, &candidates, self.scrutiny.rights()) {
            // What cannot be read has no differences either.
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Vec::new(),
            found => found.step(format_args!("read the repositories in {}", quote(tree)))?,
        };
        let others = found.iter().filter(|&git| layout.is_none_or(|it| it.common != *git));
        let is_named = |git: &PathBuf| self.named.iter().any(|path| path.starts_with(git));
        Ok(others.map(|git| tree.join(git)).filter(|git| !is_named(git)).collect())
    }

    /// Whether an undo takes back this difference.
    fn restores(&self, tree: usize, difference: &Difference) -> bool {
        let path = &difference.path;
        let git_directory = self.comparisons[tree].git_directory_of(path);
        // A lock file that came back would stop git, with no process there to remove it.
        let is_lock =
            path.extension().is_some_and(|end| end == "lock") && !difference.was_directory();
        if git_directory.is_some() && is_lock && difference.before.is_some() {
            return false;
        }
        if difference.before.is_none() {
            // An undo that was killed has left this behind.
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            if name.starts_with(TEMPORARY_PREFIX.as_bytes()) {
                return true;
            }
            if self.comparisons[tree].has_passed_over_part_of(path) {
                return false;
            }
        }
        if !self.is_named(tree, path) {
            // A named path needs the directories above it.
            return self.leads_to_named(tree, path)
                && difference.was_directory()
                && !difference.is_directory();
        }
        match &self.repository {
            Some(repository) if repository.layout.tree == tree => {
                let is_named_itself = self.named.contains(&self.trees[tree].live.join(path));
                repository.restores(difference) || (is_named_itself && !difference.is_directory())
            }
            _ => tree == 0,
        }
    }

    /// Whether the repository as a whole is among the named paths.
    pub(super) fn covers(&self, repository: &RepositoryState) -> bool {
        self.is_named(repository.layout.tree, &repository.layout.common)
    }

    /// The content of the root's `.git` file, if that has to be written anew.
    pub(super) fn missing_git_file(&self) -> Option<Vec<u8>> {
        let layout = &self.repository.as_ref()?.layout;
        if !layout.lacks_git_file || !self.named.is_empty() {
            return None;
        }
        let own = self.trees[layout.tree].live.join(layout.own.as_ref()?);
        Some([b"gitdir: ", own.as_os_str().as_encoded_bytes(), b"\n"].concat())
    }

    /// A warning for each restored path that was saved while it was being changed.
    pub(super) fn changing(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (tree, comparison) in self.trees.iter().zip(&self.comparisons) {
            for (path, _) in tree.omissions.0.iter().filter(|(_, why)| **why == Reason::Changing) {
                let is_touched =
                    |it: &Difference| it.path == *path || it.path.parent() == Some(path);
                if comparison.differences.iter().any(is_touched) {
                    let path = printable(&quote(&tree.live.join(path)).to_string());
                    warnings.push(format!(
                        "{path} changed while it was saved, so its copy may be a mixture; check it"
                    ));
                }
            }
        }
        warnings
    }

    /// A warning for each path that the snapshot left out, and that is gone now.
    pub(super) fn lost_for_good(&self) -> impl Iterator<Item = String> {
        self.not_compared().filter_map(|(tree, path)| {
            let tree = &self.trees[tree];
            tree.omissions.0.get(path).filter(|&&why| why != Reason::Special)?;
            let path = tree.live.join(path);
            path.symlink_metadata().err().filter(|it| it.kind() == io::ErrorKind::NotFound)?;
            let path = printable(&quote(&path).to_string());
            Some(format!("{path} is gone, and the snapshot has no copy of it"))
        })
    }
}
