//! The changes to a repository's refs, in words.

use std::path::{Path, PathBuf};

use super::Planner;
use crate::error::Result;
use crate::history::choose::{Goal, Three, Verdict};
use crate::history::git::program::split;
use crate::history::git::ref_choice::RefChoice;
use crate::history::git::refs::{RefName, Refs, STASH, is_state};
use crate::history::store::tree::Reason;
use crate::text::{from_bytes, printable, quote};

/// Git counts the new commits of this many refs at most.
const MOST_COUNTED: usize = 30;

impl Planner<'_> {
    pub(super) fn describe(
        &mut self,
        [before, after, now]: Three<&Refs>,
        choice: &RefChoice,
    ) -> Result<()> {
        let is_shown = |name: &&RefName| !is_state(name) && !name.starts_with("refs/jj");
        let moved = choice.target.differing(now);
        for (index, name) in before.differing(after).iter().filter(is_shown).enumerate() {
            let mut change =
                before.change(after, name, (index < MOST_COUNTED).then_some(&self.view))?;
            let is_left_alone = choice.left_alone.contains(name);
            if self.goal == Goal::Remaining && is_left_alone {
                change.detail += "; undo leaves it alone";
            }
            if is_left_alone && moved.contains(name) {
                // What the run dropped from the stash comes back all the same.
                self.plan.left_alone.push(before.change(&choice.target, name, None)?);
            } else if is_left_alone {
                self.plan.left_alone.push(change.clone());
            } else if choice.conflicts.contains(name) {
                self.plan.conflicts.push(change.clone());
            }
            if moved.contains(name)
                || (self.goal == Goal::Remaining
                    && (is_left_alone || choice.conflicts.contains(name)))
            {
                self.warn_of_protected_paths([before, after], name)?;
                self.plan.changes.push(change);
            }
        }
        let is_later = |name: &&RefName| match *name == STASH {
            true => {
                now.stash.iter().any(|it| !after.stash.contains(it) && !before.stash.contains(it))
            }
            false => now.get(name) != before.get(name),
        };
        for (index, name) in
            after.differing(now).iter().filter(is_shown).filter(is_later).enumerate()
        {
            // Later work may have started from the state that an undo left.
            let is_on_top = Verdict::of([before, after, now].map(|it| it.get(name)))
                == Verdict::Untouched
                || choice.conflicts.contains(name);
            let view = (index < MOST_COUNTED && is_on_top).then_some(&self.view);
            self.plan.later.push(after.change(now, name, view)?);
        }
        Ok(())
    }

    /// Git can commit a stale copy of a file that it could not replace.
    fn warn_of_protected_paths(&mut self, [before, after]: [&Refs; 2], name: &Path) -> Result<()> {
        let Some(work_tree) = &self.plan.repository.work_tree else { return Ok(()) };
        let left_out =
            self.states[0].picture.left_out.iter().filter(|(_, why)| **why == Reason::Unchangeable);
        let inside = left_out.filter_map(|(path, _)| path.strip_prefix(work_tree).ok());
        let protected: Vec<&Path> = inside.filter(|it| !it.starts_with(".git")).collect();
        let is_local = name.starts_with("refs/heads") || name == "HEAD";
        let commits = before.object(name).or(before.commit()).zip(after.object(name));
        let Some((old, new)) =
            commits.filter(|_| is_local && !protected.is_empty() && self.goal == Goal::Remaining)
        else {
            return Ok(());
        };
        let changed = self
            .view
            .call(["diff-tree", "-r", "-z", "--name-only", old, new])
            .answer()?
            .unwrap_or_default();
        let mut changed = split(&changed, 0).map(|it| PathBuf::from(from_bytes(it)));
        if let Some(path) = changed.find(|it| protected.iter().any(|above| it.starts_with(above))) {
            self.plan.warnings.push(printable(&format!(
                "the run's commits on {} change {}, which was protected or hidden; git may have committed a stale or empty copy, so check them",
                quote(name.strip_prefix("refs/heads").unwrap_or(name)),
                quote(&path)
            )));
        }
        Ok(())
    }
}
