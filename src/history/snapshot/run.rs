//! What a launch and its watcher ask of the store.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::confine::confined;
use super::id::{self, SnapshotKind};
use super::progress::{Meter, Progress};
use super::record::{ProcessMark, RunEntry};
use super::store::{LockedSeries, Series};
use super::{Run, Subject, retention, series};
use crate::boundary::unix::child::in_child;
use crate::error::Result;
use crate::text::Word;

/// Takes the snapshot that `program` is about to start from, and gives its warnings too. The caller
/// must have one thread. `progress` is called about once a second, and not at all in the first.
pub(crate) fn launch(
    subject: Subject,
    program: &OsStr,
    progress: fn(Progress),
) -> Result<(Run, Vec<String>)> {
    let program = Path::new(program).file_name().unwrap_or(program).to_string_lossy().into_owned();
    let entry =
        RunEntry { program, process: ProcessMark::of(std::process::id()), ..RunEntry::default() };
    let (id, started, warnings) = in_child(|| {
        let meter = Meter::new("taking a snapshot", progress);
        let locked = subject.lock(&meter)?;
        confined(&locked.paths(), || {
            let taken = locked.take(SnapshotKind::Launch, &meter)?;
            let entry = RunEntry { snapshot: taken.snapshot.id.clone(), ..entry.clone() };
            Ok((taken.snapshot.id, add_run(&locked.root, entry)?, taken.warnings))
        })
    })?;
    let (store, root) = (subject.store.clone(), subject.root.clone());
    Ok((Run { store, root, id, started, subject }, warnings))
}

/// Records a run, and gives its start.
fn add_run(series: &LockedSeries, entry: RunEntry) -> Result<u64> {
    let (mut runs, snapshots) = (series.runs()?, series.snapshots()?);
    let started = runs.last().map_or(id::now(), |last| id::now().max(last.started + 1));
    for run in &mut runs {
        run.process.take_if(|process| !process.is_alive());
    }
    let overlapped = runs.iter().any(|run| run.process.is_some());
    // Of the runs that have ended, the last one from each snapshot is enough.
    let is_kept = |id: &String| snapshots.binary_search_by(|it| it.id.cmp(id)).is_ok();
    runs.retain(|run| {
        run.process.is_some() || (run.snapshot != entry.snapshot && is_kept(&run.snapshot))
    });
    runs.push(RunEntry { started, overlapped, ..entry });
    // An unchanged tree must need no room, and the snapshot works without the run's entry.
    let _ = series.save_runs(&runs);
    Ok(started)
}

impl Run {
    /// Says that a watched run is going on, until every copy of the descriptor has been closed.
    pub(crate) fn mark_watched(&self) -> Result<OwnedFd> {
        self.series()?.mark_watched()
    }

    /// Saves the root and its git directories, unless nothing has changed, and thins the series.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        let meter = Meter::new("", |_| ());
        let locked = self.subject.lock(&meter)?;
        confined(&locked.paths(), || {
            if locked.take(SnapshotKind::Checkpoint, &meter)?.is_new {
                // The checkpoint stands in any case, and the next one thins again.
                let _ = retention::thin(&locked);
            }
            Ok(())
        })
    }

    /// Keeps what the watcher found, for `inbounds diff` to show.
    pub(crate) fn record_findings(
        &self,
        discarded: &[PathBuf],
        displaced: &[PathBuf],
        warnings: &[String],
    ) -> Result<()> {
        let words = |paths: &[PathBuf]| paths.iter().map(|path| Word(path.into())).collect();
        let series = self.series()?.lock(&Meter::new("", |_| ()))?;
        let mut runs = series.runs()?;
        for run in runs.iter_mut().filter(|run| run.started == self.started) {
            (run.discarded, run.displaced) = (Some(words(discarded)), Some(words(displaced)));
            run.warnings = warnings.to_vec();
        }
        series.save_runs(&runs)
    }

    fn series(&self) -> Result<Series> {
        Series::create(series(&self.store, &self.root))
    }
}
