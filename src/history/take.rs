//! Taking snapshots: before a run, during it and at its end.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkout::History;
use super::confine::on_confined_threads;
use super::migrate;
use super::progress::{Meter, Progress};
use super::scan::cache::Cache;
use super::scan::{Purpose, Scan};
use super::state::State;
use super::store::id::{self, SnapshotKind, SnapshotName};
use super::store::log::{Event, Findings, Log, ProcessMark, RunRecord};
use super::store::objects::Objects;
use super::store::series::Series;
use super::store::snapshot::Picture;
use super::store::{is_out_of_room, room};
use crate::boundary::unix::child::in_child;
use crate::error::{Result, describe};

/// What a snapshot saves, and where. All paths are resolved.
#[derive(Clone)]
pub(crate) struct Subject {
    /// It must exist.
    pub(crate) store: PathBuf,
    pub(crate) root: PathBuf,
    /// The root's git directories that lie outside it.
    pub(crate) git_directories: Vec<PathBuf>,
    /// The rules at or beneath those trees, with true where the command can change the host's files.
    pub(crate) rules: Vec<(PathBuf, bool)>,
}

impl Subject {
    /// The root, and the git directories that do not lie in each other.
    fn tops(&self) -> Vec<PathBuf> {
        let all = &self.git_directories;
        let outermost =
            all.iter().filter(|it| !all.iter().any(|other| *it != other && it.starts_with(other)));
        outermost.chain([&self.root]).cloned().collect()
    }
}

/// A series that no other process is changing, ready to take new objects.
pub(super) struct Taking {
    pub(super) series: Series,
    pub(super) objects: Objects,
    pub(super) cache: Cache,
    /// The snapshot that the cache describes, and the objects' generation when it was loaded.
    cached: (Option<String>, String),
    _lock: File,
}

impl Taking {
    /// `lane` is empty, unless this may go on beside another snapshot. With `leaves_room`, the
    /// snapshot fails before it has filled the disk.
    pub(super) fn begin(
        series: &Series,
        lane: &str,
        leaves_room: bool,
        meter: &Meter,
    ) -> Result<Self> {
        let lock = series.lock(&format!(".lock{lane}"), meter)?;
        let objects = Objects::receiving(
            series.store(),
            series.path.join(format!(".partial{lane}")),
            leaves_room,
        )?;
        let generation = objects.generation();
        let (cache, id) = Cache::load(series, &objects);
        Ok(Self { series: series.clone(), objects, cache, cached: (id, generation), _lock: lock })
    }

    /// The directories that taking a snapshot writes in.
    pub(super) fn paths(&self) -> [&Path; 2] {
        [&self.series.path, &self.objects.path]
    }

    /// Makes a scan's result a snapshot.
    pub(super) fn finish(
        &self,
        (picture, cache): (&Picture, &Cache),
        root: &Path,
        kind: SnapshotKind,
    ) -> Result<SnapshotName> {
        self.objects.publish()?;
        let name = self.series.add(picture, root, kind)?;
        let (cached_id, generation) = &self.cached;
        if !picture.summary.repository_only
            && (cached_id.as_ref() != Some(&name.id) || *cache != self.cache)
        {
            cache.save(&self.series, &name.id, generation);
        }
        Ok(name)
    }

    fn scan(
        &self,
        subject: &Subject,
        tops: &[PathBuf],
        purpose: Purpose,
        meter: &Meter,
    ) -> Result<(Picture, Cache)> {
        let previous = self.last_whole(&subject.root)?;
        Scan {
            objects: &self.objects,
            purpose,
            rules: &subject.rules,
            previous: previous.as_ref(),
            meter,
        }
        .run(tops, &self.cache)
    }

    /// The newest snapshot of the whole checkout that is not damaged.
    fn last_whole(&self, root: &Path) -> Result<Option<State<'_>>> {
        Ok(last_whole(&self.series, root, None)?
            .map(|(name, it)| State::new(&self.objects, it, Some(&name.id))))
    }
}

/// The newest snapshot of the whole checkout that is not damaged, and is older than the ID `before`.
pub(super) fn last_whole(
    series: &Series,
    root: &Path,
    before: Option<&str>,
) -> Result<Option<(SnapshotName, Picture)>> {
    let names =
        series.snapshots()?.into_iter().rev().filter(|it| before.is_none_or(|id| *it.id < *id));
    let mut pictures = names
        .filter_map(|name| Picture::read(&series.file_of(&name), root).ok().map(|it| (name, it)));
    Ok(pictures.find(|(_, picture)| !picture.summary.repository_only))
}

/// A run that is about to start or is going on, as the store knows it.
#[derive(Clone)]
pub(crate) struct ActiveRun {
    pub(crate) subject: Subject,
    pub(super) series: Series,
    pub(crate) number: u64,
    started: u64,
    /// The ID of the snapshot that the command starts from.
    pub(crate) before: String,
    /// The size of what that snapshot added to the store.
    pub(crate) added_bytes: u64,
    /// Once the process is confined, it can write the log only through this. `execve` closes it.
    log: Option<Arc<File>>,
}

/// Takes the snapshot that `program` is about to start from, and gives its warnings too. The caller
/// must have one thread. `progress` is called about once a second, and not at all in the first.
pub(crate) fn launch(
    subject: Subject,
    program: &OsStr,
    watched: bool,
    progress: fn(Progress),
) -> Result<(ActiveRun, Vec<String>)> {
    let program =
        Some(Path::new(program).file_name().unwrap_or(program).to_string_lossy().into_owned());
    let record = RunRecord {
        program,
        watched,
        process: ProcessMark::of(std::process::id()),
        ..RunRecord::default()
    };
    let (record, added_bytes, warnings): (RunRecord, u64, Vec<String>) = in_child(|| {
        let (meter, root) = (Meter::new("taking a snapshot", progress), &subject.root);
        let series = Series::find_or_create(&subject.store, root)?;
        migrate::bring_up_to_date(&series, Some(root), progress)?;
        let taking = Taking::begin(&series, "", false, &meter)?;
        on_confined_threads(&taking.paths(), || {
            let (picture, cache) =
                taking.scan(&subject, &subject.tops(), Purpose::Launch, &meter)?;
            let name = taking.finish((&picture, &cache), root, SnapshotKind::Launch)?;
            let mut warnings =
                picture.warnings(root, &series.file_of(&name), &series.path.join(".accepted"));
            let record = RunRecord { before: name.id, ..record.clone() };
            Ok((add_run(&series, record, &mut warnings)?, taking.objects.added_bytes(), warnings))
        })
    })?;
    let series = Series::named_for(&subject.store, &subject.root);
    let log = Log::open_to_append(&series.path).ok().map(Arc::new);
    let RunRecord { number, started, before, .. } = record;
    Ok((ActiveRun { subject, series, number, started, before, added_bytes, log }, warnings))
}

fn add_run(
    series: &Series,
    mut record: RunRecord,
    warnings: &mut Vec<String>,
) -> Result<RunRecord> {
    /// A run that is still going on after this many later launches is not noticed.
    const MOST_ASKED: usize = 200;
    let log = Log::read(&series.path)?;
    record.number = log.last_number + 1;
    record.started = log.runs.last().map_or(id::now(), |last| id::now().max(last.started + 1));
    let going_on = log.runs.iter().rev().take(MOST_ASKED).filter(|run| run.is_going_on());
    record.overlaps = going_on.map(|run| run.started).collect();
    // An unchanged checkout must need no room, and the snapshot works without the record.
    if let Err(cause) = Log::append(&series.path, &Event::Launched(record.clone())) {
        warnings.push(format!(
            "cannot record this run: {}; to take it back, use inbounds undo --to {}",
            describe(&cause),
            record.before
        ));
    }
    Ok(record)
}

impl ActiveRun {
    /// The file of the snapshot that the command starts from.
    pub(crate) fn path(&self) -> PathBuf {
        self.series.path.join(&self.before)
    }

    /// A command that never started is no run.
    pub(crate) fn forget(&self) {
        let _ = self.log.as_ref().map(|log| Event::NeverStarted(self.started).append_to(log));
    }

    pub(crate) fn is_forgotten(&self) -> bool {
        Log::read(&self.series.path)
            .is_ok_and(|log| log.runs.iter().all(|run| run.started != self.started))
    }

    pub(crate) fn history(&self) -> History {
        History {
            store: self.subject.store.clone(),
            root: self.subject.root.clone(),
            progress: |_| (),
        }
    }

    pub(crate) fn note_exit(&self, status: u8) {
        let _ = Log::append(
            &self.series.path,
            &Event::Exited { run: self.started, status, at: id::now() },
        );
    }

    /// Keeps what the watcher found, for `inbounds diff` to show.
    pub(crate) fn note_findings(&self, findings: Findings) -> Result<()> {
        self.series
            .writing(Log::append(&self.series.path, &Event::Found { run: self.started, findings }))
    }

    /// Says that a watched run is going on, until every copy of the descriptor has been closed.
    pub(crate) fn mark_watched(&self) -> Result<File> {
        self.series.mark_watched()
    }

    /// Saves the checkout, unless nothing has changed. Gives the size of what that added.
    pub(crate) fn checkpoint(&self, is_end: bool) -> Result<u64> {
        let purpose = if is_end { Purpose::Thorough } else { Purpose::Look };
        let added = self.making_room("", |taking| {
            let (picture, cache) =
                taking.scan(&self.subject, &self.subject.tops(), purpose, &Meter::silent())?;
            let after =
                taking.finish((&picture, &cache), &self.subject.root, SnapshotKind::Checkpoint)?.id;
            if is_end {
                self.series.writing(Log::append(
                    &self.series.path,
                    &Event::Saved { run: self.started, after },
                ))?;
            }
            Ok(())
        })?;
        // The checkpoint stands in any case, and the next one thins again.
        let _ = self.thin(false);
        Ok(added)
    }

    /// Saves only the git directories. This need not wait for a checkpoint that is being taken.
    pub(crate) fn save_repository(&self) -> Result<u64> {
        let (root, mut tops) = (&self.subject.root, self.subject.tops());
        tops.pop();
        tops.extend(
            Some(root.join(".git")).filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_dir())),
        );
        if tops.is_empty() {
            return Ok(0);
        }
        let mut subject = self.subject.clone();
        // A root that lies inside its git directory is no part of that.
        subject
            .rules
            .retain(|(path, _)| !path.starts_with(root) || path.starts_with(root.join(".git")));
        subject.rules.push((root.clone(), false));
        self.making_room("-repository", |taking| {
            let (mut picture, cache) =
                taking.scan(&subject, &tops, Purpose::Look, &Meter::silent())?;
            picture.summary.repository_only = true;
            picture.work_trees =
                taking.last_whole(root)?.map(|it| it.picture.work_trees).unwrap_or_default();
            taking.finish((&picture, &cache), root, SnapshotKind::Checkpoint).map(drop)
        })
    }

    /// Calls `save`, and gives the size of what it added. When the disk is nearly full, old
    /// checkpoints go before the new one is given up.
    pub(super) fn making_room(
        &self,
        lane: &str,
        mut save: impl FnMut(&Taking) -> Result<()> + Send,
    ) -> Result<u64> {
        loop {
            let saved =
                Taking::begin(&self.series, lane, true, &Meter::silent()).and_then(|taking| {
                    on_confined_threads(&taking.paths(), || save(&taking))
                        .map(|()| taking.objects.added_bytes())
                });
            match saved {
                Err(error) if is_out_of_room(&error) && self.thin(true).unwrap_or(false) => {}
                saved => return saved,
            }
        }
    }

    /// Removes checkpoints and frees their room, if there are too many or room is needed.
    fn thin(&self, needs_room: bool) -> Result<bool> {
        let lock = self.series.lock(".lock", &Meter::silent())?;
        let has_thinned = room::thin(&self.series, needs_room)?;
        drop(lock);
        if has_thinned {
            self.free_room(needs_room)?;
        }
        Ok(has_thinned)
    }

    pub(super) fn free_room(&self, may_wait: bool) -> Result<()> {
        on_confined_threads(&[&self.subject.store], || {
            room::free(&self.subject.store, may_wait, &Meter::silent())
        })
    }
}
