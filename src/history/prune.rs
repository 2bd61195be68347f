//! Removing snapshots, and finding out first what that would lose.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::checkout::History;
use super::compare;
use super::confine::on_confined_threads;
use super::git::{Git, Refs, Repository, View};
use super::migrate;
use super::progress::{Meter, Progress};
use super::review::{scan_now, state_of};
use super::scan::Purpose;
use super::scan::cache::Cache;
use super::state::State;
use super::store::id::{SnapshotKind, SnapshotName};
use super::store::log::{Event, Log, RunRecord};
use super::store::objects::Objects;
use super::store::room::{self, Needed};
use super::store::series::Series;
use super::store::snapshot::Picture;
use super::store::tree::{Content, Entry};
use super::wholes::Whole;
use crate::error::{Result, Step, error};
use crate::host::unless_absent;
use crate::text::quote;

/// The snapshots that are to be removed.
pub(crate) struct Pruning {
    store: PathBuf,
    removals: Vec<Removal>,
    progress: fn(Progress),
}

struct Removal {
    series: Series,
    root: Option<PathBuf>,
    /// The oldest snapshots, which go, and the others.
    going: Vec<SnapshotName>,
    staying: Vec<SnapshotName>,
    /// The record of runs when the snapshots were chosen.
    log: Log,
}

impl Pruning {
    /// In one checkout, what is older than the newest `keep` launches.
    pub(crate) fn older(history: &History, mut keep: usize) -> Result<Self> {
        // A root without a `.git` may be the git directory of other checkouts.
        if !history.root.join(".git").exists() {
            convert(&Series::all(&history.store)?, history.progress)?;
        }
        let mut all = history.all_series()?;
        all.reverse();
        Self::choose(&history.store, all, history.progress, |_, names| {
            let going = count_older(names, keep);
            keep = keep
                .saturating_sub(names.iter().filter(|it| it.kind == SnapshotKind::Launch).count());
            Ok(going)
        })
    }

    /// The same in every series.
    pub(crate) fn older_everywhere(
        store: &Path,
        keep: usize,
        progress: fn(Progress),
    ) -> Result<Self> {
        Self::choose(store, Series::all(store)?, progress, |_, names| Ok(count_older(names, keep)))
    }

    /// Every series whose checkout is no longer at its path.
    pub(crate) fn orphans(store: &Path, progress: fn(Progress)) -> Result<Self> {
        Self::choose(store, Series::all(store)?, progress, |series, names| {
            Ok(if series.checkout()?.is_some_and(|it| it.is_gone()) { names.len() } else { 0 })
        })
    }

    /// `count` says how many of a series' oldest snapshots go.
    fn choose(
        store: &Path,
        all: Vec<Series>,
        progress: fn(Progress),
        mut count: impl FnMut(&Series, &[SnapshotName]) -> Result<usize>,
    ) -> Result<Self> {
        convert(&all, progress)?;
        let mut removals = Vec::new();
        for series in all {
            let (mut going, log) = (series.snapshots()?, Log::read(&series.path)?);
            let in_use = first_in_use(&series, &log, u64::MAX);
            let count = count(&series, &going)?
                .min(going.partition_point(|it| in_use.is_none_or(|id| it.id < *id)));
            let (staying, root) =
                (going.split_off(count), series.checkout()?.and_then(|it| Some(it.root?.0.into())));
            // A first launch that was killed leaves a series with nothing but unfinished objects.
            let is_unfinished =
                staying.is_empty() && root.is_some() && series.path.join(".partial").exists();
            if !going.is_empty() || is_unfinished {
                removals.push(Removal { series, root, going, staying, log });
            }
        }
        Ok(Self { store: store.to_owned(), removals, progress })
    }

    /// For each series, its root where that is known, and the paths of the snapshots that go.
    pub(crate) fn by_series(&self) -> impl Iterator<Item = (Option<&Path>, Vec<PathBuf>)> {
        let removals = self.removals.iter().filter(|it| !it.going.is_empty());
        removals.map(|it| (it.root.as_deref(), it.snapshots().collect()))
    }

    /// What only the snapshots that go still have: files that are now absent or empty, git
    /// directories that have lost a commit, and work that a run wrote outside its root.
    pub(crate) fn last_copies(&self) -> Result<Vec<PathBuf>> {
        let (objects, meter) =
            (Objects::open(&self.store)?, Meter::new("comparing", self.progress));
        let git = Git::new(self.removals.iter().flat_map(|it| &it.root));
        let going = self.removals.iter().flat_map(|it| it.snapshots().chain(it.discarded()));
        let going: HashSet<PathBuf> = going.collect();
        on_confined_threads(git.private().as_slice(), || {
            let staying = Needed::by_store(&objects, |file| going.contains(file), &meter)?;
            let mut found = BTreeSet::new();
            for removal in self.removals.iter().filter(|it| !it.going.is_empty()) {
                found.extend(removal.last_copies((&objects, &git), &staying, &meter)?);
            }
            Ok(found.into_iter().collect())
        })
    }

    /// Removes the snapshots and each series that has none left, and frees their room.
    pub(crate) fn carry_out(self) -> Result<()> {
        let meter = Meter::new("removing snapshots", self.progress);
        if !self.store.exists() {
            return Ok(());
        }
        on_confined_threads(&[&self.store], || {
            self.removals.iter().try_for_each(|removal| removal.carry_out(&meter))?;
            room::free(&self.store, true, &meter)
        })
    }
}

/// A series in the first format needs the snapshots of its git directory until it is converted.
fn convert(all: &[Series], progress: fn(Progress)) -> Result<()> {
    all.iter().try_for_each(|series| migrate::bring_up_to_date(series, None, progress))
}

/// How many snapshots came before the newest `keep` launches.
fn count_older(names: &[SnapshotName], keep: usize) -> usize {
    let launches = names.iter().enumerate().rev().filter(|(_, it)| it.kind == SnapshotKind::Launch);
    launches.take(keep).last().map_or(if keep == 0 { names.len() } else { 0 }, |(index, _)| index)
}

/// The ID of the oldest snapshot that a run needs which is going on, or has a number above `last`.
fn first_in_use<'a>(series: &Series, log: &'a Log, last: u64) -> Option<&'a String> {
    let is_watched = series.is_watched();
    let is_saving = |number: u64| is_watched && number == log.last_number;
    log.runs
        .iter()
        .find(|run| run.number > last || run.is_going_on() || is_saving(run.number))
        .map(|run| &run.before)
}

impl Removal {
    /// The runs that started from the snapshots that go.
    fn runs(&self) -> impl Iterator<Item = &RunRecord> {
        self.log
            .runs
            .iter()
            .filter(|run| self.going.last().is_some_and(|last| run.before <= last.id))
    }

    /// The files of the snapshots that go.
    fn snapshots(&self) -> impl Iterator<Item = PathBuf> {
        self.going.iter().map(|name| self.series.file_of(name))
    }

    /// The files that name what their runs wrote elsewhere.
    fn discarded(&self) -> impl Iterator<Item = PathBuf> {
        self.runs().map(|run| self.series.discarded_by(run.number))
    }

    fn carry_out(&self, meter: &Meter) -> Result<()> {
        let series = &self.series;
        let _lock = series.lock(".lock", meter)?;
        // A launch may have come to need a snapshot while the user was asked.
        let log = Log::read(&series.path)?;
        if first_in_use(series, &log, self.log.last_number)
            .is_some_and(|id| self.going.iter().any(|it| it.id >= *id))
        {
            return Err(error!(
                Usage,
                "a run has started from one of the snapshots in {}; try again",
                quote(&series.path)
            ));
        }
        let remove = |file: PathBuf| {
            let removed = unless_absent(std::fs::remove_file(&file));
            removed.map(drop).step(format_args!("remove {}", quote(&file)))
        };
        let forget_runs = || {
            let before = self.going.last().map(|last| last.id.clone()).unwrap_or_default();
            Log::append(&series.path, &Event::Pruned { before })
        };
        // In this order, a kill leaves no run without its snapshot, and no file that nothing names.
        self.discarded().try_for_each(remove)?;
        let forgotten = forget_runs();
        self.snapshots().try_for_each(remove)?;
        if series.snapshots()?.is_empty() {
            return std::fs::remove_dir_all(&series.path)
                .step(format_args!("remove {}", quote(&series.path)));
        }
        // A full disk has room for the event by now.
        series.writing(forgotten.or_else(|_| forget_runs()))?;
        // A damaged record stays as it is, so that the damage is not forgotten. A watcher adds to
        // the record without the lock.
        let log = Log::read(&series.path)?;
        if !series.is_watched()
            && log.unfinished_undo.is_none()
            && log
                .runs
                .first()
                .is_some_and(|run| log.damaged_up_to.is_none_or(|last| run.number > last))
        {
            let _ = Log::write(&series.path, log.runs);
        }
        series.writing(std::fs::File::open(&series.path).and_then(super::directory::flush))
    }

    fn last_copies(
        &self,
        (objects, git): (&Objects, &Git),
        staying: &Needed,
        meter: &Meter,
    ) -> Result<Vec<PathBuf>> {
        let root = self.root.as_ref().unwrap_or(&self.series.path);
        let picture = |name: &SnapshotName| Picture::read(&self.series.file_of(name), root);
        let mut all = self.going.iter().chain(&self.staying).rev().flat_map(picture);
        let model = State::new(
            objects,
            all.find(|it| !it.summary.repository_only).unwrap_or_default(),
            Some("that is newest"),
        );
        // Where the root is not on record, the newest snapshot stands for it.
        let now = match &self.root {
            Some(_) => {
                scan_now(&model, &Cache::load(&self.series, objects).0, Purpose::Look, meter)?.0
            }
            None if self.staying.is_empty() => State::new(objects, Picture::default(), None),
            None => model.clone(),
        };
        let state = |name: &SnapshotName| state_of(picture(name)?, &name.id, &now);
        let (mut lost, mut repositories) = (BTreeMap::new(), BTreeMap::new());
        let mut later = now.clone();
        for name in self.going.iter().rev() {
            let earlier = state(name)?;
            for repository in Repository::all(&[&earlier], root)? {
                repositories.entry(repository.common.clone()).or_insert(repository);
            }
            if !earlier.picture.summary.repository_only {
                add_lost_files(
                    [&earlier, &later],
                    &|path| repositories.contains_key(path),
                    &mut lost,
                )?;
                later = earlier;
            }
        }
        lost.retain(|_, content| !staying.has(content));
        for state in self.staying.iter().map(state).chain([Ok(now.clone())]) {
            let state = state?;
            lost.retain(|path, _| {
                !state.entry(path).is_ok_and(|it| it.is_some_and(|it| it.is_file() && it.size > 0))
            });
        }
        let mut found: Vec<PathBuf> = lost.into_keys().collect();
        for repository in repositories.values() {
            let mut view = View::new(git, repository);
            for name in &self.going {
                let state = state(name)?;
                let is_last_copy = view
                    .lost_objects([&state, &now])?
                    .iter()
                    .any(|(_, it)| !staying.has(&it.content));
                // Without git, nobody can tell whether the objects have only been packed.
                if is_last_copy
                    && (!git.is_installed()
                        || Refs::of(&mut view, &state)?
                            .map_or(Ok(true), |it| Refs::lacks_any(&view, it.objects()))?)
                {
                    found.push(repository.common.clone());
                    break;
                }
            }
        }
        let runs = self.runs().filter(|run| self.series.discarded_by(run.number).exists());
        let work = runs
            .flat_map(|run| &run.findings)
            .flat_map(|it| &it.work)
            .map(|it| it.as_path().to_owned());
        Ok(found.into_iter().chain(work.filter(|path| path.symlink_metadata().is_err())).collect())
    }
}

/// Adds the files that one state has, and that are absent or empty in the next. Dependencies can be
/// installed again, and git's files are judged by their commits.
fn add_lost_files(
    states: [&State<'_>; 2],
    is_git_directory: &dyn Fn(&Path) -> bool,
    lost: &mut BTreeMap<PathBuf, Content>,
) -> Result<()> {
    for (top, entry) in &states[0].picture.trees {
        let next = states[1].picture.trees.get(top).and_then(Option::as_ref);
        compare::walk(states, &mut top.clone(), [entry.as_ref(), next], &mut |path, old, new| {
            let has_content = |it: &Entry| it.is_file() && it.size > 0;
            if let Some(old) = old.filter(|old| has_content(old) && !new.is_some_and(has_content)) {
                lost.entry(path.to_owned()).or_insert_with(|| old.content.clone());
            }
            let is_dependencies = Whole::in_any(path, &[old], &[states[0].entries(old)?])
                == Some(Whole::Dependencies);
            Ok(old.is_some()
                && !is_git_directory(path)
                && (!is_dependencies || path == top)
                && !path.ends_with("__pycache__"))
        })?;
    }
    Ok(())
}
