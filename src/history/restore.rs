//! The steps of an undo that check the store and change the checkout.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode};

use super::apply::{Apply, Destination, LinkKey, link_key, timestamps};
use super::compare::{self, Relation, relation};
use super::confine::on_confined_threads;
use super::describe::is_in_git_directory;
use super::directory::{Directory, Time};
use super::git::ignored_among;
use super::progress::Meter;
use super::review::{Decision, Review};
use super::store::room::Needed;
use super::store::tree::{Entry, Reason};
use crate::error::{Result, Step};
use crate::host::git::layout;
use crate::text::quote;

/// Git is asked about this many restored files at a time.
const MOST_ASKED: usize = 20_000;

pub(super) struct Restoration<'a> {
    pub(super) review: &'a Review<'a>,
    pub(super) decision: &'a Decision<'a>,
}

impl Restoration<'_> {
    /// Shows each path that changes, with what is there now and what is to be there.
    fn walk(&self, visit: &mut compare::Visit<'_>) -> Result<()> {
        compare::walk_all(
            [&self.decision.choice.state, &self.review.states[2]],
            &mut |path, to, from| visit(path, from, to),
        )
    }

    /// Reads all that is to be restored, and the backup's copy of all that is to be replaced.
    pub(super) fn check_store(&self, has_backup: bool, meter: &Meter) -> Result<()> {
        let (mut restored, mut replaced) = (Vec::new(), Vec::new());
        self.walk(&mut |_, from, to| {
            let are_directories =
                from.and_then(Entry::tree).and(to.and_then(Entry::tree)).is_some();
            if !are_directories {
                restored.extend(to.cloned());
                replaced.extend(from.filter(|_| has_backup).cloned());
            }
            Ok(are_directories)
        })?;
        let (target, mut checked) = (&self.decision.choice.state, Needed::default());
        checked.check(target.objects, restored, meter).map_err(|error| target.named_in(error))?;
        checked
            .check(target.objects, replaced, meter)
            .map_err(|it| it.and("the backup needs it, and another undo saves it anew"))
    }

    pub(super) fn carry_out(&self, meter: &Meter) -> Result<()> {
        let (Decision { choice, plans }, now) = (self.decision, &self.review.states[2]);
        let (mut first_failure, keeps_time) = (Ok(()), |path: &Path| self.keeps_time(path));
        for (top, to) in &choice.state.picture.trees {
            let from = now.picture.trees.get(top).and_then(Option::as_ref);
            let Some(to) = to.as_ref().filter(|to| from != Some(to)) else { continue };
            create_top(top).step(format_args!("make {}", quote(top)))?;
            first_failure = first_failure.and(on_confined_threads(&[top], || {
                let mut apply = Apply::new(&choice.state, Destination::Checkout, meter);
                (apply.keeps_time, apply.linked) = (&keeps_time, self.names_that_stay()?.into());
                apply.run(top, from, to)
            }));
        }
        first_failure.map_err(|error| error.and("the other files were restored"))?;
        plans.iter().try_for_each(|plan| plan.finish(self.review.git))?;
        let writable: Vec<&Path> =
            self.review.git.private().into_iter().chain([&*self.review.history.root]).collect();
        on_confined_threads(&writable, || self.age_ignored_files())
    }

    /// A restored file gets the present time, so that build tools notice it. But git and package
    /// managers compare the times of their own files.
    fn keeps_time(&self, path: &Path) -> bool {
        self.review.repositories.iter().any(|it| is_in_git_directory(it, path, self.review.history))
            || self.decision.choice.notes.wholes.keys().any(|it| crate::paths::within(path, it))
    }

    /// For each restored file that had several names, one of those that is still as it was.
    fn names_that_stay(&self) -> Result<HashMap<LinkKey, PathBuf>> {
        let ([before, _, now], target) = (&self.review.states, &self.decision.choice.state);
        let (mut wanted, mut found) = (HashSet::new(), HashMap::new());
        self.walk(&mut |_, _, to| {
            wanted.extend(to.and_then(link_key));
            Ok(to.is_some())
        })?;
        for (top, entry) in before.picture.trees.iter().filter(|_| !wanted.is_empty()) {
            compare::walk(
                [before, before],
                &mut top.clone(),
                [entry.as_ref(), None],
                &mut |path, old, _| {
                    if let Some(key) = old.and_then(link_key).filter(|key| wanted.contains(key))
                        && let present = now.entry(path)?
                        && relation(old, present.as_ref()) == Relation::Same
                        && target.entry(path)? == present
                    {
                        found.insert(key, path.to_owned());
                    }
                    Ok(true)
                },
            )?;
        }
        Ok(found)
    }

    /// Gives the restored files that git ignores their saved times, so that a stale product stays
    /// stale. Beside a build cache that was left out they keep the present time, since the cache
    /// could then look fresh.
    fn age_ignored_files(&self) -> Result<()> {
        let (review, root) = (self.review, &self.review.history.root);
        let [before, _, now] = &review.states;
        let left_out = before.picture.left_out.iter().chain(&now.picture.left_out);
        let is_build_cache = |(path, why): &(&PathBuf, &Reason)| {
            **why == Reason::Cache && !path.as_os_str().as_encoded_bytes().ends_with(b"cache")
        };
        let beside_caches: Vec<&Path> =
            left_out.filter(is_build_cache).filter_map(|(path, _)| path.parent()).collect();
        let around = layout::work_tree_around(root);
        let mut waiting: BTreeMap<&Path, BTreeMap<PathBuf, Time>> = BTreeMap::new();
        let age = |work_tree: &Path, files: BTreeMap<PathBuf, Time>| -> Result<()> {
            let Some(own) = layout::git_directory(work_tree).filter(|_| review.git.is_installed())
            else {
                return Ok(());
            };
            for path in ignored_among(review.git, (work_tree, &own), files.keys())? {
                if let (Some(&time), Ok((parent, name))) =
                    (files.get(&path), Directory::holding(&path))
                {
                    // The file is back, which matters more than its time.
                    let _ =
                        fs::utimensat(parent, name, &timestamps(time), AtFlags::SYMLINK_NOFOLLOW);
                }
            }
            Ok(())
        };
        self.walk(&mut |path, _, to| {
            if self.keeps_time(path) || beside_caches.iter().any(|it| path.starts_with(it)) {
                return Ok(!path.starts_with(root) && root.starts_with(path));
            }
            let work_trees = before.picture.work_trees.keys().map(PathBuf::as_path);
            if let Some(file) =
                to.filter(|it| it.is_file() && !self.decision.choice.notes.merged.contains(path))
                && let Some(work_tree) = work_trees.rev().find(|it| path.starts_with(it)).or(around)
            {
                let files = waiting.entry(work_tree).or_default();
                files.insert(path.to_owned(), file.modified);
                if files.len() == MOST_ASKED {
                    age(work_tree, std::mem::take(files))?;
                }
            }
            Ok(to.is_some())
        })?;
        waiting.into_iter().try_for_each(|(work_tree, files)| age(work_tree, files))
    }
}

/// Makes a tree's top directory, and those above it, if they are missing.
fn create_top(top: &Path) -> io::Result<()> {
    if top.symlink_metadata().is_ok() {
        return Ok(());
    }
    top.parent().map(create_top).transpose()?;
    let (parent, name) = Directory::holding(top)?;
    Ok(fs::mkdirat(parent, name, Mode::from_raw_mode(0o777))?)
}
