//! What an undo does and what it leaves, as it is told to the caller.

use std::path::{Path, PathBuf};

use super::choose::Choice;
use super::describe::FileChange;
use super::diff::Diff;
use super::git::RefChange;
use super::review::{Decision, Period, Review};
use super::store::tree::Reason;
use super::wholes::{Whole, is_jj};
use crate::error::Result;
use crate::text::{printable, quote};

/// What an undo has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Undo {
    /// The differences that were taken back. Its `not_compared` lists the paths that were left
    /// alone, and its `later` the work that stays.
    pub reverted: Diff,
    /// The paths that stay as they are, because later work has changed them too. Relative to the root.
    pub conflicts: Vec<PathBuf>,
    /// The same for refs.
    pub refs_in_conflict: Vec<RefChange>,
    /// The refs that still differ, because they may be another work tree's work or follow a remote.
    pub refs_left_alone: Vec<RefChange>,
    /// The ID to undo to in order to reverse this undo. `None` if there was nothing to change.
    pub backup: Option<String>,
    /// Whether anything differed, if only one of git's internal files.
    pub(crate) is_needed: bool,
    /// The files that kept their later lines, relative to the root.
    pub(crate) merged: Vec<PathBuf>,
}

impl Undo {
    /// Whether later work has kept some of the run's changes in place.
    pub fn has_conflicts(&self) -> bool {
        !self.conflicts.is_empty() || !self.refs_in_conflict.is_empty()
    }
}

impl Review<'_> {
    pub(super) fn outcome(&self, period: &Period, decision: &Decision<'_>) -> Result<Undo> {
        let ([before, _, now], Decision { choice, plans }) = (&self.states, decision);
        let relative = |path: &PathBuf| self.history.relative(path);
        let mut undo = Undo {
            reverted: Diff::new(self, period, self.describe([&choice.state, now])?, plans),
            conflicts: choice.notes.conflicts.iter().map(relative).collect(),
            refs_in_conflict: Vec::new(),
            refs_left_alone: Vec::new(),
            backup: None,
            is_needed: choice.state.picture.trees != now.picture.trees
                || plans.iter().any(|it| it.has_steps()),
            merged: choice.notes.merged.iter().map(relative).collect(),
        };
        let diff = &mut undo.reverted;
        for plan in plans {
            undo.conflicts.extend(plan.files_in_conflict.iter().map(relative));
            diff.not_compared.extend(plan.files_left_alone.iter().map(relative));
            if plan.repository.is_roots {
                undo.refs_in_conflict.extend(plan.conflicts.clone());
                undo.refs_left_alone.extend(plan.left_alone.clone());
                continue;
            }
            // The git directory of a submodule or a nested clone stands for its refs.
            if !plan.conflicts.is_empty() {
                undo.conflicts.push(relative(&plan.repository.common));
            }
            if !plan.left_alone.is_empty() {
                diff.not_compared.push(relative(&plan.repository.common));
            }
        }
        if period.after.is_some() && self.named.is_empty() {
            diff.later = self.describe([before, &choice.state])?.changes;
            diff.later.retain(|it| !diff.not_compared.contains(&it.path) && !is_jj(&it.path));
        }
        for (path, what) in self.shortfalls(choice, &diff.changes)? {
            diff.warnings.push(printable(&format!("{} {what}", quote(&relative(&path)))));
        }
        Ok(undo)
    }

    /// The paths that do not come back as they were, each with the end of a sentence about it.
    fn shortfalls(
        &self,
        Choice { state, notes }: &Choice<'_>,
        changes: &[FileChange],
    ) -> Result<Vec<(PathBuf, &'static str)>> {
        let ([before, after, now], mut found) = (&self.states, Vec::new());
        let is_restored = |path: &Path| {
            let mut changed = changes.iter().map(|it| self.history.root.join(&it.path));
            changed.any(|it| it == path || it.parent() == Some(path))
        };
        let is_gone = |path: &Path| -> Result<bool> {
            let is_named =
                self.named.is_empty() || self.named.iter().any(|it| path.starts_with(it));
            Ok(is_named && after.entry(path)?.or(now.entry(path)?).or(state.entry(path)?).is_none())
        };
        for (path, why) in &before.picture.left_out {
            let what = match why {
                Reason::Changing if is_restored(path) => {
                    "changed while it was saved, so its copy may be a mixture; check it"
                }
                Reason::Cache | Reason::Unreadable | Reason::Unchangeable if is_gone(path)? => {
                    "is gone, and the snapshot has no copy of it"
                }
                _ => continue,
            };
            found.push((path.clone(), what));
        }
        for (path, whole) in &notes.wholes {
            let what = match whole {
                Whole::Dependencies if notes.conflicts.contains(path) => {
                    "stays as it is, and may not fit the files that go back; install it again"
                }
                Whole::Repository if is_jj(path) && before.entry(path)?.is_some() => {
                    "only gets back what is missing; for the rest, use jj undo"
                }
                _ => continue,
            };
            found.push((path.clone(), what));
        }
        let what = "was too large to save, so it stays as it is; install it again";
        found.extend(notes.too_large.iter().map(|path| (path.clone(), what)));
        Ok(found)
    }
}
