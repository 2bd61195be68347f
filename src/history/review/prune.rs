//! Removing snapshots, and finding out first what that would lose.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::History;
use super::catalog::SavedTree;
use super::compare::{Comparison, Scrutiny};
use super::cursor::Cursor;
use super::recovery::replaced_repository;
use crate::error::{Result, Step};
use crate::history::snapshot::confine::confined;
use crate::history::snapshot::id::{SnapshotKind, Stored};
use crate::history::snapshot::progress::Meter;
use crate::history::snapshot::store::Series;
use crate::history::snapshot::{Progress, retention, series};
use crate::text::quote;

/// The snapshots that are to be removed.
pub(crate) struct Pruning {
    store: PathBuf,
    /// By the path of their series.
    removals: BTreeMap<PathBuf, Removal>,
    progress: fn(Progress),
}

#[derive(Default)]
struct Removal {
    /// The tree that the series saves, where that is known.
    root: Option<PathBuf>,
    snapshots: Vec<Stored>,
    /// The series is a git directory's, so other series may need its snapshots.
    is_git: bool,
}

impl Pruning {
    /// In one checkout's series, what is older than the newest `keep` launches.
    pub(crate) fn older(history: &History, keep: usize) -> Result<Self> {
        let own = Series::open(series(&history.store, &history.root))?;
        let mut pruning =
            Self::choose(&history.store, own, history.progress, |_, all| Ok(older(all, keep)))?;
        for removal in pruning.removals.values_mut().filter(|removal| !removal.is_git) {
            removal.root = Some(history.root.clone());
        }
        Ok(pruning)
    }

    /// The same in every series.
    pub(crate) fn older_everywhere(
        store: &Path,
        keep: usize,
        progress: fn(Progress),
    ) -> Result<Self> {
        Self::choose(store, Series::all(store)?, progress, |_, all| Ok(older(all, keep)))
    }

    /// Every series whose recorded root is gone.
    pub(crate) fn orphans(store: &Path, progress: fn(Progress)) -> Result<Self> {
        Self::choose(store, Series::all(store)?, progress, |root, all| {
            let found = root.map(Path::symlink_metadata);
            let is_gone = found
                .is_some_and(|it| it.is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound));
            Ok(if is_gone { all } else { Vec::new() })
        })
    }

    fn choose(
        store: &Path,
        candidates: impl IntoIterator<Item = Series>,
        progress: fn(Progress),
        pick: impl Fn(Option<&Path>, Vec<Stored>) -> Result<Vec<Stored>>,
    ) -> Result<Self> {
        let mut pruning = Self { store: store.to_owned(), removals: BTreeMap::new(), progress };
        let mut git_directories = BTreeSet::new();
        for series in candidates {
            let (all, record) = (series.snapshots()?, series.record()?);
            let is_git = all.iter().any(|it| {
                ["HEAD", "objects"]
                    .iter()
                    .all(|name| series.path.join(it.name()).join(name).exists())
            });
            let root = record.root.as_ref().map(|root| root.as_path().to_owned());
            let mut snapshots = pick(root.as_deref(), all)?;
            if let Some(run) = series.runs()?.iter().find(|run| run.is_going_on()) {
                snapshots.retain(|it| it.id < run.snapshot);
            }
            let notes = snapshots.iter().filter_map(|it| record.notes.get(&it.id));
            git_directories.extend(notes.flat_map(|note| &note.git).map(|it| it.directory.clone()));
            pruning.removals.insert(series.path, Removal { root, snapshots, is_git });
        }
        // A git directory's snapshots go with the last work tree's snapshot that needs them.
        for directory in git_directories {
            let Some(git) = Series::open(series(store, &directory))? else { continue };
            let (mut all, is_also_a_root) = (git.snapshots()?, !git.runs()?.is_empty());
            all.pop();
            let removal = pruning.removals.entry(git.path).or_default();
            (removal.root, removal.is_git) = (Some(directory), true);
            if !is_also_a_root && removal.snapshots.len() < all.len() {
                removal.snapshots = all;
            }
        }
        let git_series =
            pruning.removals.iter().filter(|(_, it)| it.is_git && !it.snapshots.is_empty());
        for path in git_series.map(|(path, _)| path.clone()).collect::<Vec<PathBuf>>() {
            let Some(git) = Series::open(path.clone())? else { continue };
            let needed =
                retention::needed(&git, &|series, snapshot| pruning.has(series, snapshot))?;
            pruning
                .removals
                .entry(path)
                .or_default()
                .snapshots
                .retain(|it| !needed.contains(&it.id));
        }
        pruning.removals.retain(|_, removal| !removal.snapshots.is_empty());
        Ok(pruning)
    }

    fn has(&self, series: &Series, snapshot: &Stored) -> bool {
        self.removals.get(&series.path).is_some_and(|it| it.snapshots.contains(snapshot))
    }

    /// For each series, its root where that is known, and the paths of the snapshots that go.
    pub(crate) fn by_series(&self) -> impl Iterator<Item = (Option<&Path>, Vec<PathBuf>)> {
        self.removals.iter().map(|(path, removal)| {
            (
                removal.root.as_deref(),
                removal.snapshots.iter().map(|it| path.join(it.name())).collect(),
            )
        })
    }

    /// The repositories, and the files outside git's directories, that neither the checkout nor a
    /// snapshot that stays has.
    pub(crate) fn last_copies(&self) -> Result<Vec<PathBuf>> {
        let (meter, mut found) = (Meter::new("comparing", self.progress), Vec::new());
        for (path, removal) in &self.removals {
            let Some(series) = Series::open(path.clone())? else { continue };
            let (mut kept, record) = (series.snapshots()?, series.record()?);
            kept.retain(|it| !removal.snapshots.contains(it));
            // Where the root is not on record, the newest snapshot stands for it.
            let newest = kept.last().map(|it| path.join(it.name()));
            let Some(root) = removal.root.clone().or(newest) else { continue };
            let open = |snapshot: &Stored| match Series::open(path.clone())? {
                Some(series) => SavedTree::open(series, snapshot, &root, &record).map(Some),
                None => Ok(None),
            };
            // Each missing entry, with its type and the path to tell the user.
            let (mut missing, mut replaced) = (BTreeMap::new(), None);
            for snapshot in &removal.snapshots {
                let Some(tree) = open(snapshot)? else { continue };
                missing.extend(missing_in_checkout(&Comparison::of(
                    &tree,
                    Scrutiny::Names,
                    &meter,
                )?));
                replaced = replaced.or_else(|| replaced_repository(&[tree]));
            }
            for snapshot in kept.iter().rev() {
                let Some(tree) = open(snapshot)? else { continue };
                let mut cursor = Cursor::in_snapshot(series.top(snapshot)?);
                missing.retain(|entry, (kind, _)| {
                    !cursor.facts(entry).is_ok_and(|it| it.is_some_and(|it| it.kind == *kind))
                });
                replaced = replaced.filter(|_| replaced_repository(&[tree]).is_none());
            }
            let names = missing.values().map(|(_, name)| root.iter().chain(name).collect());
            found.extend(names.chain(replaced).collect::<BTreeSet<PathBuf>>());
        }
        Ok(found)
    }

    /// Removes the snapshots, and each series that has none left.
    pub(crate) fn carry_out(self) -> Result<()> {
        let meter = Meter::new("removing snapshots", self.progress);
        let (git, roots): (Vec<_>, Vec<_>) =
            self.removals.into_iter().partition(|(_, it)| it.is_git);
        for (path, mut removal) in roots.into_iter().chain(git) {
            let Some(series) = Series::open(path)? else { continue };
            let series = series.lock(&meter)?;
            // A launch may have renamed a snapshot, or come to need it, while the user was asked.
            let present = series.snapshots()?;
            removal.snapshots.retain(|it| present.contains(it));
            if removal.is_git {
                let needed = retention::needed(&series, &|_, _| false)?;
                removal.snapshots.retain(|it| !needed.contains(&it.id));
            }
            confined(&[&self.store], || {
                for snapshot in &removal.snapshots {
                    series.remove(snapshot)?;
                    meter.count_bytes(0);
                }
                if removal.snapshots.len() < present.len() {
                    return Ok(());
                }
                std::fs::remove_dir_all(&series.path)
                    .step(format_args!("remove {}", quote(&series.path)))
            })?;
        }
        Ok(())
    }
}

/// The snapshots that came before the newest `keep` launches.
fn older(mut snapshots: Vec<Stored>, keep: usize) -> Vec<Stored> {
    let launches =
        snapshots.iter().enumerate().rev().filter(|(_, it)| it.kind == SnapshotKind::Launch);
    let oldest_kept = launches.take(keep).last().map_or(0, |(index, _)| index);
    snapshots.truncate(oldest_kept);
    snapshots
}

/// The files that the checkout lacks, each with itself, and the essential parts of repositories
/// that it lacks, each with its git directory.
fn missing_in_checkout(
    comparison: &Comparison,
) -> impl Iterator<Item = (PathBuf, (FileType, PathBuf))> {
    let kind = |shape: Option<super::compare::Shape>| shape.map(|it| it.kind);
    let gone = comparison
        .differences
        .iter()
        .filter(move |it| it.before.is_some() && kind(it.before) != kind(it.after));
    gone.filter_map(|difference| {
        let (path, kind) = (&difference.path, difference.before?.kind);
        match comparison.git_directory_of(path) {
            Some(git) if ["HEAD", "objects"].iter().any(|name| *path == git.join(name)) => {
                Some((path.clone(), (kind, git.to_owned())))
            }
            None if !difference.was_directory() => Some((path.clone(), (kind, path.clone()))),
            _ => None,
        }
    })
}
