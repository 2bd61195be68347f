//! The course of an undo: compare, save the present state, and restore.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use super::catalog::{Catalog, SavedTree};
use super::compare::Scrutiny;
use super::reftable::RefUpdates;
use super::restore::{Restorer, Shortfall, create_top};
use super::survey::Survey;
use super::{Diff, History, RefChange};
use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::history::snapshot::Subject;
use crate::history::snapshot::confine::confined;
use crate::history::snapshot::id::{SnapshotKind, Stored};
use crate::history::snapshot::omissions::Reason;
use crate::history::snapshot::progress::Meter;
use crate::history::snapshot::store::Series;
use crate::history::snapshot::take::LockedSubject;
use crate::text::{printable, quote};

/// What an undo has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Undo {
    /// The differences that were taken back. Its `not_compared` lists the paths that were left alone.
    pub reverted: Diff,
    /// The refs that still differ, because they may be another work tree's work.
    pub refs_left_alone: Vec<RefChange>,
    /// The ID to undo to in order to reverse this undo. `None` if there was nothing to change.
    pub backup: Option<String>,
    /// Whether anything differed, if only one of git's internal files.
    pub(crate) is_needed: bool,
}

/// How an undo goes about its work.
#[derive(Clone, Copy)]
pub(crate) enum UndoMethod<'a> {
    DryRun,
    /// The function is told the backup's ID before anything is changed.
    WithBackup(&'a dyn Fn(&str)),
    WithoutBackup,
}

impl History {
    /// Makes the checkout equal to a snapshot: brings back what was deleted or changed, and removes
    /// what was added. It first takes a backup, and changes nothing if that fails. After an
    /// interruption it can be called again.
    ///
    /// `to` and `paths` are as for [`diff`](Self::diff). Without `paths`, it is refused while a
    /// watched run is going on. Where other work trees share the repository, their refs and files
    /// stay as they are. inbounds-undo(1) has the details.
    pub fn undo(&self, to: Option<&str>, paths: &[PathBuf]) -> Result<Undo> {
        self.undo_by(to, paths, UndoMethod::WithBackup(&|_| ()))
    }

    pub(crate) fn undo_by(
        &self,
        to: Option<&str>,
        paths: &[PathBuf],
        method: UndoMethod<'_>,
    ) -> Result<Undo> {
        let catalog = Catalog::read(self)?;
        let snapshot = catalog.choose(to)?;
        let subject = self.subject(&catalog.baseline(snapshot)?.trees);
        let meter = Meter::new("taking a backup", self.progress);
        if paths.is_empty() && !matches!(method, UndoMethod::DryRun) {
            catalog.await_last_checkpoint()?;
        }
        let (locked, scrutiny) = match method {
            UndoMethod::DryRun => (None, Scrutiny::ReadOnly),
            _ => (Some(subject.lock(&meter)?), Scrutiny::WidenModes),
        };
        if to.is_none() {
            self.require_one_run(&catalog, snapshot)?;
        }
        // Until the series was locked, the snapshot could be renamed or removed.
        let (id, catalog) = (snapshot.id.clone(), Catalog::read(self)?);
        let snapshot = catalog.choose(Some(&id))?;

        let mut survey = Survey::new(self, catalog.baseline(snapshot)?, paths, scrutiny)?;
        if locked.is_some() && paths.is_empty() {
            self.require_no_watched_run(&catalog, &survey)?;
        }
        let left_alone = survey.keep_own_differences()?;
        let mut undo = Undo {
            reverted: self.describe(&catalog, snapshot, &survey)?,
            refs_left_alone: Vec::new(),
            backup: None,
            is_needed: survey.comparisons.iter().any(|it| !it.differences.is_empty()),
        };
        undo.reverted.not_compared.extend(left_alone.iter().map(|path| self.relative(path)));
        let mut updates = RefUpdates::new();
        if let Some(repository) = survey.repository.as_ref().filter(|it| survey.covers(it)) {
            for (name, change) in &repository.changes {
                match repository.restores_ref(name) {
                    true => undo.reverted.refs.push(change.clone()),
                    false => undo.refs_left_alone.push(change.clone()),
                }
            }
            updates = repository.ref_updates();
            if repository.restores_ref("HEAD".as_ref()) {
                undo.reverted.warnings.extend(repository.shared_branch_warning());
            }
        }
        undo.is_needed |= !undo.reverted.is_empty() || !updates.is_empty();
        undo.reverted.warnings.extend(survey.changing());
        undo.reverted.warnings.extend(survey.lost_for_good());
        let Some(locked) = locked.filter(|_| undo.is_needed) else { return Ok(undo) };

        for (tree, comparison) in survey.trees.iter().zip(&survey.comparisons) {
            if tree.live == self.root || !comparison.differences.is_empty() {
                create_top(&tree.live).step(format_args!("make {}", quote(&tree.live)))?;
            }
        }
        let mut backups = Vec::new();
        if let UndoMethod::WithBackup(announce) = method {
            backups = self.back_up(&locked, &meter)?;
            announce(undo.backup.insert(backups[0].snapshot.id.clone()));
        }
        let Shortfall { kept, failures } = self.restore(&survey, &backups, &updates);
        let kept: BTreeSet<PathBuf> = kept.iter().map(|path| self.relative(path)).collect();
        undo.reverted.changes.retain(|change| !kept.contains(&change.path));
        undo.reverted.not_compared.extend(kept);
        self.unless_failed(undo, failures)
    }

    /// What a backup saves. It leaves out what the command could not change, as the snapshot did.
    fn subject(&self, trees: &[SavedTree]) -> Subject {
        let mut rules = Vec::new();
        for tree in trees {
            let left_out = tree.omissions.0.iter().filter(|(_, why)| **why == Reason::Unchangeable);
            rules.extend(left_out.map(|(path, _)| (tree.live.join(path), false)));
        }
        let git_directories = trees[1..].iter().map(|tree| tree.live.clone()).collect();
        Subject { store: self.store.clone(), root: self.root.clone(), git_directories, rules }
    }

    /// If two runs worked side by side, the state from which the later one started may be half-way
    /// through the earlier one.
    pub(super) fn require_one_run(&self, catalog: &Catalog<'_>, snapshot: &Stored) -> Result<()> {
        if catalog.runs.last().is_some_and(|run| run.overlapped && run.snapshot == snapshot.id) {
            return Err(error!(
                Usage,
                "the latest run in {} overlapped another, so choose a snapshot with --to; to see \
                 them, run: {}",
                quote(&self.root),
                self.command("snapshots")
            ));
        }
        Ok(())
    }

    /// An undo of the whole checkout would take away the work of a run that is still going on in
    /// it, in a directory of it, or in the checkout that it is a directory of.
    fn require_no_watched_run(&self, catalog: &Catalog<'_>, survey: &Survey) -> Result<()> {
        let inner = survey.repository.iter().flat_map(|it| &it.inner_work_trees);
        let inner: Vec<PathBuf> = inner.map(|(path, _)| self.root.join(path)).collect();
        let is_checkout = self.root.join(".git").exists();
        let overlaps = |other: &PathBuf| match other.starts_with(&self.root) {
            true => !inner.iter().any(|work_tree| other.starts_with(work_tree)),
            false => self.root.starts_with(other) && !is_checkout,
        };
        let others = Series::all(&self.store)?.filter(|it| it.is_watched().unwrap_or(false));
        let mut others = others.filter_map(|it| Some(it.record().ok()?.root?.as_path().to_owned()));
        let own = catalog.series.is_watched()?.then(|| self.root.clone());
        match own.or_else(|| others.find(overlaps)) {
            None => Ok(()),
            Some(root) => Err(error!(
                Usage,
                "a watched run is going on in {}; end it first, or name the paths to restore",
                quote(&root)
            )),
        }
    }

    fn back_up(&self, locked: &LockedSubject<'_>, meter: &Meter) -> Result<Vec<SavedTree>> {
        let taken = confined(&locked.paths(), || locked.take(SnapshotKind::Backup, meter));
        let baseline = taken.and_then(|taken| Catalog::read(self)?.baseline(&taken.snapshot));
        let remedy = "nothing was changed, and --no-backup undoes without a way back";
        Ok(baseline.map_err(|error| error.and(remedy))?.trees)
    }

    /// `backups` is empty if the user has asked for none.
    fn restore(&self, survey: &Survey, backups: &[SavedTree], updates: &RefUpdates) -> Shortfall {
        let (meter, mut shortfall) = (Meter::new("restoring", self.progress), Shortfall::default());
        for (index, (tree, comparison)) in survey.trees.iter().zip(&survey.comparisons).enumerate()
        {
            let repository = survey.repository.as_ref();
            let repository = repository.filter(|it| it.layout.tree == index && !updates.is_empty());
            let git_file = if index == 0 { survey.missing_git_file() } else { None };
            if comparison.differences.is_empty() && repository.is_none() && git_file.is_none() {
                continue;
            }
            let backup = backups.iter().find(|backup| backup.live == tree.live);
            let outcome = confined(&[&tree.live], || {
                if backup.is_none() && !backups.is_empty() {
                    return Err(io::Error::other("the backup lacks it"));
                }
                let restorer = Restorer::new(tree, backup, &meter, &mut shortfall)?;
                restorer.restore(&comparison.differences, |restorer| {
                    if let Some(repository) = repository {
                        restorer.rewind(repository, updates);
                    }
                    if let Some(content) = &git_file {
                        restorer.attempt(".git".as_ref(), |it| it.write(".git".as_ref(), content));
                    }
                });
                Ok(())
            });
            shortfall.failures.extend(outcome.err().map(|cause| (tree.live.clone(), cause)));
        }
        shortfall
    }

    fn unless_failed(&self, undo: Undo, failures: Vec<(PathBuf, io::Error)>) -> Result<Undo> {
        let count = failures.len();
        let Some((path, cause)) = failures.into_iter().next() else { return Ok(undo) };
        let mut what = printable(&quote(&path).to_string());
        if count > 1 {
            what += &format!(" (and {} more)", count - 1);
        }
        let error = Error::os(ErrorKind::Setup, &format_args!("restore {what}"), cause);
        let error = error.and("all else was restored, and undo can be run again");
        Err(match undo.backup {
            Some(id) => error.and(format_args!("the backup is {id}")),
            None => error,
        })
    }
}
