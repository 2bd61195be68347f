//! Finding a checkout's series, and listing it.

use std::collections::HashSet;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::catalog::Catalog;
use super::cursor::normalize;
use super::layout::Layout;
use crate::error::{Result, Step, error};
use crate::history::snapshot::id::SnapshotKind;
use crate::history::snapshot::progress::Meter;
use crate::history::snapshot::store::Series;
use crate::history::snapshot::{Progress, series};
use crate::host::accounts::home_of_caller;
use crate::paths::anchor;
use crate::policy::OwnPresets;
use crate::policy::presets::Catalogue;
use crate::policy::variables::expand;
use crate::text::quote;

/// The snapshots of one checkout: what `inbounds diff`, `undo` and `snapshots` work on.
///
/// ```no_run
/// let history = inbounds::History::open("/var/lib/orchestrator/snapshots", "/srv/engine")?;
/// let diff = history.diff(None, &[])?;
/// if diff.changes.iter().any(|change| change.runs_later) {
///     history.undo(Some(&diff.since), &[])?;
/// }
/// # Ok::<(), inbounds::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct History {
    pub(super) store: PathBuf,
    pub(crate) root: PathBuf,
    pub(crate) progress: fn(Progress),
}

/// One saved state of a checkout and of its git directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The time at which it was taken, such as `2025-01-31T23-59-59.123Z`.
    pub id: String,
    /// Why it was taken.
    pub kind: SnapshotKind,
    /// The copy of the root. Never edit a file there: other snapshots share it.
    pub path: PathBuf,
    /// The name of the program that was starting or running, where that is on record.
    pub program: Option<String>,
    /// The number of files and symlinks outside git's directory, where that is on record.
    pub files: Option<u64>,
    /// The commit at `HEAD`.
    pub commit: Option<String>,
}

impl History {
    /// The snapshots of `root` in `store`, the directory that was given to
    /// [`Policy::snapshot`](crate::Policy::snapshot). The root may have been removed.
    pub fn open(store: impl AsRef<Path>, root: impl AsRef<Path>) -> Result<Self> {
        let (store, spelled) = (resolve(store.as_ref())?, absolute(root.as_ref())?);
        // A symlink that has taken the root's place must not lead to another checkout's series.
        let unfollowed = match spelled.parent().zip(spelled.file_name()) {
            Some((parent, name)) => resolve(parent)?.join(name),
            None => resolve(&spelled)?,
        };
        for root in [unfollowed, resolve(&spelled)?] {
            if has_snapshots(&store, &root)? {
                return Ok(Self { store, root, progress: |_| () });
            }
        }
        Err(no_snapshots(&store, &spelled))
    }

    /// The history of the nearest directory, at or above the working directory, that has one.
    pub(crate) fn nearest(store: &Path) -> Result<Self> {
        let (store, start) = (resolve(store)?, resolve(".".as_ref())?);
        for directory in start.ancestors().filter(|directory| !directory.ends_with(".git")) {
            if has_snapshots(&store, directory)? {
                return Ok(Self { store, root: directory.to_owned(), progress: |_| () });
            }
            if directory.join(".git").symlink_metadata().is_ok() {
                return Err(no_snapshots(&store, directory));
            }
        }
        Err(no_snapshots(&store, &start))
    }

    /// The snapshots, oldest first.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let catalog = Catalog::read(self)?;
        let mut snapshots = Vec::new();
        for stored in &catalog.snapshots {
            let run = catalog.runs.iter().rfind(|run| match stored.kind {
                SnapshotKind::Launch => run.snapshot == stored.id,
                SnapshotKind::Checkpoint => run.started <= stored.time(),
                SnapshotKind::Backup => false,
            });
            let baseline = catalog.baseline(stored).ok();
            snapshots.push(Snapshot {
                id: stored.id.clone(),
                kind: stored.kind,
                path: catalog.series.path.join(stored.name()),
                program: run.map(|run| run.program.clone()),
                files: catalog.record.notes.get(&stored.id).map(|note| note.files),
                commit: baseline.and_then(|baseline| Layout::saved_commit(&baseline.trees)),
            });
        }
        Ok(snapshots)
    }

    /// The start of a command line for this history, as typed in the working directory.
    pub(crate) fn command(&self, subcommand: &str) -> String {
        let mut line = format!("inbounds {subcommand}");
        if !Self::nearest(&self.store).is_ok_and(|nearest| nearest.root == self.root) {
            line += &format!(" --root {}", quote(&self.root));
        }
        if !find_store(None).is_ok_and(|usual| usual == self.store) {
            line += &format!(" --store {}", quote(&self.store));
        }
        line
    }

    /// A path that was typed in the working directory, as a path from the root.
    pub(crate) fn locate(&self, typed: &Path) -> Result<PathBuf> {
        let path = normalize(&absolute(typed)?);
        // Symlinks may lead to the root, but none beneath it is followed.
        let is_root = |above: &&Path| resolve(above).is_ok_and(|above| above == self.root);
        let top = path.ancestors().filter(is_root).last();
        Ok(self.relative(&match top.and_then(|top| path.strip_prefix(top).ok()) {
            Some(rest) => self.root.join(rest),
            None => path,
        }))
    }

    /// The way from the root to an absolute path, which starts with `..` for one outside it.
    pub(super) fn relative(&self, path: &Path) -> PathBuf {
        let shared = self.root.iter().zip(path).take_while(|(a, b)| a == b).count();
        let up = self.root.iter().skip(shared).map(|_| "..".as_ref());
        up.chain(path.iter().skip(shared)).collect()
    }
}

/// The named store, or else that of the preset `unattended`.
pub(crate) fn find_store(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(named) = named {
        return resolve(named);
    }
    // The user may have replaced the preset with one that names another store.
    let mut own = OwnPresets::of_caller();
    own.load(&["unattended".to_owned()], &[])?;
    let mut template = String::new();
    for catalogue in [Catalogue::new(&[])?, Catalogue::new(&[])?.with_own(&own)] {
        template = catalogue.get("unattended")?.section.snapshot.clone().unwrap_or(template);
    }
    let home = env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
    let home = home.or_else(|| home_of_caller().ok().flatten());
    let store = expand(&template, |name| env::var_os(name))
        .and_then(|path| Ok(anchor(&path, ".".as_ref(), home.as_deref())?));
    resolve(&store.map_err(|why| error!(Usage, "{why}, or name the store with --store"))?)
}

fn has_snapshots(store: &Path, root: &Path) -> Result<bool> {
    let found = Series::open(series(store, root))?;
    found.map_or(Ok(false), |series| Ok(!series.snapshots()?.is_empty()))
}

pub(super) fn no_snapshots(store: &Path, root: &Path) -> crate::Error {
    error!(
        Path,
        "there is no snapshot of {} in {}; if the launch had --snapshot DIR, add --store DIR; \
         for another checkout, add --root; to take a snapshot, launch with --preset unattended",
        quote(root),
        quote(store)
    )
}

/// An absolute path, even if the working directory has been removed.
fn absolute(path: &Path) -> Result<PathBuf> {
    if path.as_os_str().is_empty() {
        return Err(error!(Usage, "a path is empty; is a variable unset?"));
    }
    if path.is_absolute() {
        return Ok(path.to_owned());
    }
    let remembered = env::var_os("PWD").map(PathBuf::from).filter(|path| path.is_absolute());
    let directory = env::current_dir().or_else(|cause| remembered.ok_or(cause));
    Ok(directory.step("find the working directory")?.join(path).components().collect())
}

/// An absolute path with no symlink in the part of it that exists.
fn resolve(path: &Path) -> Result<PathBuf> {
    let path = absolute(path)?;
    let resolved = path
        .ancestors()
        .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    Ok(normalize(resolved.as_ref().unwrap_or(&path)))
}

/// One series of a store.
pub(crate) struct SeriesSummary {
    pub(crate) path: PathBuf,
    /// Version 0.1.0 did not record it.
    pub(crate) root: Option<PathBuf>,
    /// The ID, kind and path of each snapshot.
    pub(crate) snapshots: Vec<(String, SnapshotKind, PathBuf)>,
    pub(crate) bytes: u64,
}

pub(crate) fn summarize_store(store: &Path, progress: fn(Progress)) -> Result<Vec<SeriesSummary>> {
    let meter = Meter::new("measuring", progress);
    let summarize = |series: Series| {
        let snapshots = series.snapshots()?.into_iter();
        Ok(SeriesSummary {
            root: series.record()?.root.map(|root| root.0.into()),
            snapshots: snapshots
                .map(|it| (it.id.clone(), it.kind, series.path.join(it.name())))
                .collect(),
            bytes: size_on_disk(&series.path, &meter),
            path: series.path,
        })
    };
    Series::all(store)?.map(summarize).collect()
}

/// Each file counts once, however many snapshots share it. What cannot be read does not count.
fn size_on_disk(series: &Path, meter: &Meter) -> u64 {
    let (mut pending, mut seen, mut bytes) = (vec![series.to_owned()], HashSet::new(), 0);
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            meter.count_entry();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            } else if !seen.insert(entry.ino()) {
                continue;
            }
            bytes += entry.metadata().map_or(0, |data| data.blocks() * 512);
        }
    }
    bytes
}
