//! The course of an undo: decide, check the store, save the present state, and restore.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::checkout::{History, Which};
use super::choose::Goal;
use super::confine::on_confined_threads;
use super::git::Git;
use super::outcome::Undo;
use super::progress::Meter;
use super::restore::Restoration;
use super::review::{Period, Review, scan_now};
use super::scan::Purpose;
use super::scan::cache::Cache;
use super::state::State;
use super::store::id::SnapshotKind;
use super::store::log::{Event, Log, UndoAttempt};
use super::store::objects::Objects;
use super::store::series::{Checkout, Series};
use super::take::Taking;
use crate::error::{Error, Result, error};
use crate::text::quote;

/// How an undo goes about its work.
#[derive(Clone, Copy)]
pub(crate) enum UndoMethod<'a> {
    DryRun,
    /// The function is told the backup's ID before anything is changed.
    WithBackup(&'a dyn Fn(&str)),
    WithoutBackup,
}

impl History {
    /// Takes back the latest run, and keeps what has been done since. With `to`, it makes the
    /// checkout equal to that snapshot instead, which also removes later work.
    ///
    /// It first takes a backup, and changes nothing if that fails. After an interruption it can be
    /// called again. `to` and `paths` are as for [`diff`](Self::diff). Without `paths`, it is refused
    /// while a watched run is going on. inbounds-undo(1) has the details.
    pub fn undo(&self, to: Option<&str>, paths: &[PathBuf]) -> Result<Undo> {
        self.undo_by(
            to.map_or(Which::LatestRun, Which::Snapshot),
            paths,
            false,
            UndoMethod::WithBackup(&|_| ()),
        )
    }

    /// As [`undo`](Self::undo), for the run with this number. With `force`, a path that later work
    /// has changed too goes back all the same.
    pub fn undo_run(&self, number: u64, paths: &[PathBuf], force: bool) -> Result<Undo> {
        self.undo_by(Which::Run(number), paths, force, UndoMethod::WithBackup(&|_| ()))
    }

    pub(crate) fn undo_by(
        &self,
        which: Which<'_>,
        paths: &[PathBuf],
        force: bool,
        method: UndoMethod<'_>,
    ) -> Result<Undo> {
        let is_dry_run = matches!(method, UndoMethod::DryRun);
        let (series, meter) = (self.period(which)?.series, Meter::new("comparing", self.progress));
        if paths.is_empty() && !is_dry_run {
            await_last_checkpoint(&series)?;
        }
        let without_backup = |error: Error| match super::store::is_out_of_room(&error) {
            true => error.and("nothing was changed, and --no-backup undoes without a way back"),
            false => error,
        };
        let taking = matches!(method, UndoMethod::WithBackup(_))
            .then(|| Taking::begin(&series, "", false, &meter));
        let taking = taking.transpose().map_err(without_backup)?;
        let _lock = matches!(method, UndoMethod::WithoutBackup)
            .then(|| series.lock(".lock", &meter))
            .transpose()?;
        let mut without_new_objects = Objects::open(&self.store)?;
        without_new_objects.sets_damage_aside = !is_dry_run;
        let objects = taking.as_ref().map_or(&without_new_objects, |taking| &taking.objects);
        // Until the series was locked, the snapshots could be renamed or removed.
        let period = self.period(which)?;
        self.require_known_run(&period, paths)?;
        let request =
            format!("{} {:?} {paths:?}", period.before.id, period.run.as_ref().map(|it| it.number));
        let first_attempt = period.log.unfinished_undo.clone().filter(|it| it.request == request);
        let model = State::new(objects, period.model(&self.root)?, Some(&period.before.id));
        let git = Git::new(model.picture.trees.keys());
        let mut writable: Vec<&Path> = git.private().into_iter().collect();
        if !is_dry_run {
            writable.extend([series.path.as_path(), &objects.path]);
        }

        let purpose = if is_dry_run { Purpose::Look } else { Purpose::Thorough };
        let scan = || scan_now(&model, &Cache::load(&series, objects).0, purpose, &meter);
        let (now, cache) = on_confined_threads(&writable, scan).map_err(without_backup)?;
        let review = on_confined_threads(&writable, || {
            Review::new(self, &git, &period, now.clone(), paths)
        })?;
        if paths.is_empty() && !is_dry_run {
            self.require_no_watched_run(&series, &review)?;
        }
        let (mut undo, decision, backup) = on_confined_threads(&writable, || {
            let decision = review.decide(Goal::Undo { force, resumes: first_attempt.is_some() })?;
            let undo = review.outcome(&period, &decision)?;
            if is_dry_run || !undo.is_needed {
                return Ok((undo, decision, None));
            }
            decision.plans.iter().try_for_each(|plan| plan.require_accepted(&git))?;
            Restoration { review: &review, decision: &decision }
                .check_store(taking.is_some(), &meter)
                .map_err(|it| it.and("nothing was changed"))?;
            let finish = |taking: &Taking| {
                taking.finish((&now.picture, &cache), &self.root, SnapshotKind::Backup)
            };
            Ok((undo, decision, taking.as_ref().map(finish).transpose().map_err(without_backup)?))
        })?;
        if is_dry_run || !undo.is_needed {
            return Ok(undo);
        }

        // Only the first attempt's backup has the state that the user left.
        let first_backup =
            first_attempt.and_then(|it| it.backup).filter(|id| series.has_snapshot(id));
        undo.backup = first_backup.or(backup.map(|name| name.id));
        let attempt = UndoAttempt { request, backup: undo.backup.clone() };
        self.restore(
            &Restoration { review: &review, decision: &decision },
            &period,
            attempt,
            method,
        )
        .map(|()| undo)
    }

    /// Changes the checkout, and keeps a record from which an interrupted attempt can go on.
    fn restore(
        &self,
        restoration: &Restoration<'_>,
        Period { series, run, after, .. }: &Period,
        attempt: UndoAttempt,
        method: UndoMethod<'_>,
    ) -> Result<()> {
        let (review, backup) = (restoration.review, attempt.backup.clone());
        // The undo works without its record, and a full disk must not stop it.
        let note = |event: Event| drop(Log::append(&series.path, &event));
        note(Event::UndoBegan(attempt));
        if let (UndoMethod::WithBackup(announce), Some(backup)) = (method, &backup) {
            announce(backup);
        }
        restoration.carry_out(&Meter::new("restoring", self.progress)).map_err(|error| {
            let error = error.and("undo can be run again");
            backup.iter().fold(error, |error, id| error.and(format_args!("the backup is {id}")))
        })?;
        let was_removed = review.states[2].entry(&self.root)?.is_none();
        if was_removed && series.path == Series::named_for(&self.store, &self.root).path {
            series.set_checkout(&Checkout::at(&self.root))?;
        }
        // What is done from now on is later work, also for a run that was taken to last until now.
        if let (Some(run), None, Some(backup)) = (run, after, backup)
            && review.named.is_empty()
        {
            note(Event::Saved { run: run.started, after: backup });
        }
        note(Event::UndoEnded);
        Ok(())
    }

    /// Fails unless the run's changes can be told from other work.
    fn require_known_run(&self, period: &Period, paths: &[PathBuf]) -> Result<()> {
        let Some(run) = &period.run else { return Ok(()) };
        let why = if run.watched && run.after.is_none() && !period.is_going_on() {
            "has no snapshot from its end, so undo cannot tell its changes from later work"
        } else if period.log.has_overlap(run) && paths.is_empty() && !period.series.is_watched() {
            "overlapped another, so undo cannot tell their changes apart"
        } else if self.root.symlink_metadata().is_err() {
            "was in a directory that has been removed"
        } else {
            return Ok(());
        };
        let (number, command) = (run.number, self.command("undo"));
        Err(error!(
            Usage,
            "run {number} {why}; to go back to the state before it, run: {command} --to {}",
            run.before
        ))
    }

    /// An undo of the whole checkout would take away the work of a run that is still going on in
    /// it, in a directory of it, or in the checkout that it is a directory of.
    fn require_no_watched_run(&self, own: &Series, review: &Review<'_>) -> Result<()> {
        let is_checkout = self.root.join(".git").exists();
        let overlaps = |other: &PathBuf| match other.starts_with(&self.root) {
            true => !review.others.iter().any(|work_tree| other.starts_with(work_tree)),
            false => self.root.starts_with(other) && !is_checkout,
        };
        let watched = Series::all(&self.store)?.into_iter().filter(Series::is_watched);
        let mut roots = watched.filter_map(|it| Some(PathBuf::from(it.checkout().ok()??.root?.0)));
        match own.is_watched().then(|| self.root.clone()).or_else(|| roots.find(overlaps)) {
            None => Ok(()),
            Some(root) => Err(error!(
                Usage,
                "a watched run is going on in {}; end it first, or name the paths to restore",
                quote(&root)
            )),
        }
    }
}

/// The watcher of a run that was killed takes its last checkpoint after the launch has ended. The
/// wait has a limit, since a run in another PID namespace also looks as if it had ended.
fn await_last_checkpoint(series: &Series) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(30);
    while series.is_watched()
        && Instant::now() < end
        && !Log::read(&series.path)?.runs.iter().any(|it| it.is_going_on())
    {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
