//! Saving a root together with its git directories, under one ID.

use std::path::{Path, PathBuf};

use super::id::{SnapshotKind, Stored};
use super::pass::{PassInput, PassResult, Previous};
use super::progress::Meter;
use super::record::{GitSnapshot, SnapshotNote};
use super::selection::Rules;
use super::store::{ACCEPTED, LockedSeries, Series};
use super::{Subject, series};
use crate::error::Result;
use crate::text::Word;

/// A finished snapshot.
pub(crate) struct Taken {
    pub(crate) snapshot: Stored,
    /// False if an earlier snapshot holds the same state.
    pub(crate) is_new: bool,
    pub(crate) warnings: Vec<String>,
    repositories: u64,
}

/// The series of a root and of its git directories, which no other process is changing. While they
/// are all locked, nobody can remove a git directory's snapshot before the root's record names it.
pub(crate) struct LockedSubject<'a> {
    subject: &'a Subject,
    pub(crate) root: LockedSeries,
    pub(crate) git: Vec<(&'a Path, LockedSeries)>,
}

impl Subject {
    /// Every process locks its root's series first and then the others in order, so no two wait for
    /// each other.
    pub(crate) fn lock(&self, meter: &Meter) -> Result<LockedSubject<'_>> {
        let lock = |tree: &Path| Series::create(series(&self.store, tree))?.lock(meter);
        let root = lock(&self.root)?;
        let mut trees: Vec<&Path> = self.git_directories.iter().map(PathBuf::as_path).collect();
        trees.sort_unstable();
        trees.dedup();
        let git = trees.into_iter().map(|tree| Ok((tree, lock(tree)?))).collect::<Result<_>>()?;
        Ok(LockedSubject { subject: self, root, git })
    }
}

impl LockedSubject<'_> {
    /// The directories of all the series.
    pub(crate) fn paths(&self) -> Vec<&Path> {
        let all = self.git.iter().map(|(_, series)| series).chain([&self.root]);
        all.map(|series| series.path.as_path()).collect()
    }

    pub(crate) fn take(&self, kind: SnapshotKind, meter: &Meter) -> Result<Taken> {
        let (mut note, mut warnings) = (SnapshotNote::default(), Vec::new());
        for (tree, series) in &self.git {
            // If the git directory has been removed, the root's files still deserve saving.
            if tree.try_exists().is_ok_and(|exists| !exists) {
                continue;
            }
            let taken = self.take_tree(tree, series, kind, SnapshotNote::default(), meter)?;
            note.git.push(GitSnapshot { directory: tree.into(), id: taken.snapshot.id });
            note.repositories += taken.repositories;
            warnings.extend(taken.warnings);
        }
        let mut taken = self.take_tree(&self.subject.root, &self.root, kind, note, meter)?;
        taken.warnings.splice(..0, warnings);
        Ok(taken)
    }

    /// `outside` is the part of the snapshot's note that describes other trees.
    fn take_tree(
        &self,
        tree: &Path,
        series: &LockedSeries,
        kind: SnapshotKind,
        outside: SnapshotNote,
        meter: &Meter,
    ) -> Result<Taken> {
        let (snapshots, mut record) = (series.snapshots()?, series.record()?);
        record.root = Some(Word(tree.into()));
        record.notes.retain(|id, _| snapshots.binary_search_by(|it| it.id.cmp(id)).is_ok());
        let previous = snapshots.last().and_then(|snapshot| {
            Some(Previous {
                snapshot,
                top: series.top(snapshot).ok()?,
                ledger: series.ledger(snapshot),
            })
        });
        let rules = Rules::new(tree, &self.subject.rules);
        let input =
            PassInput { tree, rules: &rules, series, previous: previous.as_ref(), kind, meter };
        let note_for = |found: &PassResult| SnapshotNote {
            repositories: found.note.repositories + outside.repositories,
            git: outside.git.clone(),
            ..found.note.clone()
        };

        // An ID names the state of the git directories too, so a commit alone makes a new one.
        // An undo to a backup moves one more branch, so a launch's snapshot cannot stand for one.
        let is_backup = kind == SnapshotKind::Backup && tree == self.subject.root;
        let last = snapshots.last().filter(|it| !(is_backup && it.kind == SnapshotKind::Launch));
        let unchanged = last.and_then(|last| {
            let git = record.notes.get(&last.id).map_or(&[][..], |note| &note.git);
            if git == outside.git { Some((last, input.compare()?)) } else { None }
        });
        let is_new = unchanged.is_none();
        let (snapshot, found) = if let Some((last, found)) = unchanged {
            if !record.notes.contains_key(&last.id) {
                record.notes.insert(last.id.clone(), note_for(&found));
                // An unchanged tree must need no room, and a snapshot works without its note.
                let _ = series.save_record(&record);
            }
            (reuse(series, last, kind)?, found)
        } else {
            let snapshot = Stored::after(snapshots.last(), kind);
            let made = input.copy().and_then(|found| {
                record.notes.insert(snapshot.id.clone(), note_for(&found));
                series.finish(&snapshot, &found.omissions, &record).map(|()| found)
            });
            // If this fails too, the next launch tries again and reports why.
            (snapshot, made.inspect_err(|_| drop(series.discard_partial()))?)
        };

        let (list, accepted) = (series.path.join(snapshot.list_name()), series.path.join(ACCEPTED));
        let warnings = found.omissions.warnings(tree, &list, &accepted);
        if is_new || found.has_learnt {
            series.save_ledger(&snapshot, found.ledger);
        }
        Ok(Taken { snapshot, is_new, warnings, repositories: found.note.repositories })
    }
}

/// Lets the last snapshot stand for a new one. It takes the new one's kind if that is kept longer.
fn reuse(series: &LockedSeries, last: &Stored, kind: SnapshotKind) -> Result<Stored> {
    if kind == last.kind || kind == SnapshotKind::Checkpoint || last.kind == SnapshotKind::Launch {
        return Ok(last.clone());
    }
    let renamed = Stored { id: last.id.clone(), kind };
    series.rename(last, &renamed).map(|()| renamed)
}
