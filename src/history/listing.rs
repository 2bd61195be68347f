//! Listing a checkout's runs and snapshots, and the room that a store takes.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rayon::prelude::*;

use super::checkout::History;
use super::confine::on_confined_threads;
use super::describe::Describer;
use super::git::{Git, Refs, Repository, View};
use super::migrate;
use super::progress::{Meter, Progress};
use super::review::{ends_of, scan_now};
use super::scan::Purpose;
use super::scan::cache::Cache;
use super::state::State;
use super::store::id::{SnapshotKind, SnapshotName};
use super::store::log::{Log, RunRecord};
use super::store::objects::Objects;
use super::store::room::Needed;
use super::store::series::Series;
use super::store::snapshot::Picture;
use crate::error::Result;

/// One saved state of a checkout and of its git directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The time at which it was taken, such as `2025-01-31T23-59-59.123Z`.
    pub id: String,
    /// Why it was taken.
    pub kind: SnapshotKind,
    /// Its file in the store. [`History::export`] gives the files that it saved.
    pub path: PathBuf,
    /// The name of the program that was starting or running, where that is on record.
    pub program: Option<String>,
    /// The number of files and symlinks, apart from git's own and those of dependencies. `None` if
    /// there was only time to save the repository.
    pub files: Option<u64>,
    /// The commit at `HEAD`.
    pub commit: Option<String>,
}

/// One command that was started with a snapshot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The checkout's first run is 1. A run's number never changes.
    pub number: u64,
    /// The name of its program, where that is on record.
    pub program: Option<String>,
    /// When it started.
    pub started: SystemTime,
    /// How long it took, if inbounds stayed until it ended.
    pub length: Option<Duration>,
    /// Its exit status likewise, or 128 plus the signal that ended it.
    pub status: Option<u8>,
    /// The ID of the snapshot from before it.
    pub before: String,
    /// The ID of the snapshot from its end, if there is one.
    pub after: Option<String>,
    /// How many files it changed, counted as [`Diff::changes`](crate::Diff::changes) does.
    pub files: u64,
    /// How many commits it added to the branches.
    pub commits: u64,
    /// How many refs it moved, added or deleted.
    pub refs: u64,
}

impl History {
    /// The snapshots, oldest first.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let (objects, git) = (Objects::open(&self.store)?, Git::new([&self.root]));
        let mut all = Vec::new();
        for series in self.all_series()? {
            let (log, names) = (Log::read(&series.path)?, series.snapshots()?);
            let rows = on_confined_threads(git.private().as_slice(), || {
                let shares =
                    names.par_chunks(names.len().div_ceil(rayon::current_num_threads()).max(1));
                shares
                    .map(|names| self.rows(&series, &log, names, (&objects, &git)))
                    .collect::<Result<Vec<Vec<Snapshot>>>>()
            })?;
            all.extend(rows.into_iter().flatten());
        }
        Ok(all)
    }

    fn rows(
        &self,
        series: &Series,
        log: &Log,
        names: &[SnapshotName],
        (objects, git): (&Objects, &Git),
    ) -> Result<Vec<Snapshot>> {
        // One view serves snapshot after snapshot, so that only the refs that differ are written.
        let (mut view, mut rows): (Option<View<'_>>, _) = (None, Vec::new());
        for name in names {
            let path = series.file_of(name);
            let state = State::new(objects, Picture::read(&path, &self.root)?, Some(&name.id));
            let repository = Repository::all(&[&state], &self.root)?
                .into_iter()
                .find(|it| it.is_roots && git.is_installed());
            if view.as_ref().map(|it| &it.repository) != repository.as_ref() {
                view = repository.map(|it| View::new(git, &it));
            }
            let count = match name.kind {
                SnapshotKind::Launch => log.runs.partition_point(|run| run.before <= name.id),
                SnapshotKind::Checkpoint => log.runs.partition_point(|run| run.before < name.id),
                SnapshotKind::Backup => 0,
            };
            let run = log.runs[..count]
                .last()
                .filter(|run| name.kind != SnapshotKind::Launch || run.before == name.id);
            let summary = state.picture.summary;
            rows.push(Snapshot {
                id: name.id.clone(),
                kind: name.kind,
                path,
                program: run.and_then(|run| run.program.clone()),
                files: (!summary.repository_only).then_some(summary.files),
                commit: view
                    .as_mut()
                    .map(|view| Refs::commit_in(view, &state))
                    .transpose()?
                    .flatten(),
            });
        }
        Ok(rows)
    }

    /// The runs, oldest first.
    pub fn runs(&self) -> Result<Vec<Run>> {
        self.with_runs(|records, run| records.par_iter().map(run).collect())
    }

    /// If the run with this number changed nothing, the last one before it that did.
    pub(crate) fn last_with_changes(&self, number: u64) -> Result<Option<u64>> {
        const MOST_SEARCHED: usize = 100;
        self.with_runs(|records, run| {
            for record in records.iter().rev().filter(|it| it.number <= number).take(MOST_SEARCHED)
            {
                if run(record).is_ok_and(|run| run.files + run.refs > 0) {
                    return Ok(Some(record.number));
                }
            }
            Ok(None)
        })
    }

    /// Gives `work` the records of the runs, and a function that finds out what one of them changed.
    fn with_runs<T: Send + Default>(
        &self,
        work: impl Fn(&[RunRecord], &(dyn Fn(&RunRecord) -> Result<Run> + Sync)) -> Result<T> + Sync,
    ) -> Result<T> {
        let Some((series, log)) = self.log()? else { return Ok(T::default()) };
        let (objects, git, names) =
            (Objects::open(&self.store)?, Git::new([&self.root]), series.snapshots()?);
        let state = |name: &SnapshotName| {
            Ok(State::new(
                &objects,
                Picture::read(&series.file_of(name), &self.root)?,
                Some(&name.id),
            ))
        };
        let run = |record: &RunRecord| {
            let (before, after) = ends_of(record, &log, &names, &series)?;
            let before = state(&before)?;
            let after = match after {
                Some(after) => state(&after)?,
                None => {
                    scan_now(
                        &before,
                        &Cache::load(&series, &objects).0,
                        Purpose::Look,
                        &Meter::silent(),
                    )?
                    .0
                }
            };
            self.sum_up(record, [&before, &after], &git)
        };
        on_confined_threads(git.private().as_slice(), || work(&log.runs, &run))
    }

    fn sum_up(&self, record: &RunRecord, states: [&State<'_>; 2], git: &Git) -> Result<Run> {
        let mut run = Run {
            number: record.number,
            program: record.program.clone(),
            started: UNIX_EPOCH + Duration::from_millis(record.started),
            length: record
                .exit
                .map(|(_, at)| Duration::from_millis(at.saturating_sub(record.started))),
            status: record.exit.map(|(status, _)| status),
            before: record.before.clone(),
            after: record.after.clone(),
            files: 0,
            commits: 0,
            refs: 0,
        };
        if states[0].picture.trees != states[1].picture.trees {
            let repositories = Repository::all(&states, &self.root)?;
            run.files = Describer::new(self, states, &repositories).run()?.changes.len() as u64;
            if let Some(repository) =
                repositories.iter().find(|it| it.is_roots && git.is_installed())
            {
                (run.refs, run.commits) =
                    Refs::count_changes(&mut View::new(git, repository), states)?;
            }
        }
        Ok(run)
    }
}

/// One series of a store.
pub(crate) struct SeriesSummary {
    pub(crate) path: PathBuf,
    /// `None` if an early release did not record it.
    pub(crate) root: Option<PathBuf>,
    /// The ID, kind and path of each snapshot.
    pub(crate) snapshots: Vec<(String, SnapshotKind, PathBuf)>,
    /// What it shares with other series counts for each of them.
    pub(crate) bytes: u64,
}

/// Every series of the caller's in a store, and the room that they take together.
pub(crate) fn summarize_store(
    store: &Path,
    progress: fn(Progress),
) -> Result<(Vec<SeriesSummary>, u64)> {
    let (meter, mut total, mut summaries) =
        (Meter::new("measuring", progress), Needed::counting(), Vec::new());
    for series in Series::all(store)? {
        migrate::bring_up_to_date(&series, None, progress)?;
        let (objects, mut own) = (Objects::open(store)?, Needed::counting());
        for file in series.files_with_trees()? {
            [&mut own, &mut total]
                .into_iter()
                .try_for_each(|it| it.add_snapshot(&objects, &file, &meter))?;
        }
        let snapshots =
            series.snapshots()?.into_iter().map(|it| (it.id.clone(), it.kind, series.file_of(&it)));
        summaries.push(SeriesSummary {
            root: series.checkout()?.and_then(|it| it.root).map(|root| root.0.into()),
            snapshots: snapshots.collect(),
            bytes: own.bytes.unwrap_or(0),
            path: series.path,
        });
    }
    Ok((summaries, total.bytes.unwrap_or(0)))
}
