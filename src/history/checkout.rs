//! Finding a checkout's series, its snapshots and its runs.

use std::env;
use std::path::{Path, PathBuf};

use super::directory::normalize;
use super::migrate;
use super::progress::Progress;
use super::store::id::SnapshotName;
use super::store::log::{Log, RunRecord};
use super::store::series::Series;
use crate::error::{Error, Result, Step, error};
use crate::host::accounts::home_of_caller;
use crate::paths::anchor;
use crate::policy::OwnPresets;
use crate::policy::presets::AvailablePresets;
use crate::policy::variables::expand;
use crate::text::{from_bytes, printable, quote};

/// The runs and snapshots of one checkout: what `inbounds diff`, `undo` and the other subcommands
/// work on.
///
/// ```no_run
/// let history = inbounds::History::open("/var/lib/orchestrator/snapshots", "/srv/engine")?;
/// let diff = history.diff(None, &[])?;
/// if let Some(run) = diff.run
///     && diff.changes.iter().any(|change| change.runs_later)
/// {
///     history.undo_run(run, &[], false)?;
/// }
/// # Ok::<(), inbounds::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct History {
    pub(super) store: PathBuf,
    pub(crate) root: PathBuf,
    pub(super) progress: fn(Progress),
}

/// What a subcommand is about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Which<'a> {
    LatestRun,
    Run(u64),
    /// An ID, or a prefix that only one has.
    Snapshot(&'a str),
}

impl History {
    /// The snapshots of `root` in `store`, the directory that was given to
    /// [`Policy::snapshot`](crate::Policy::snapshot). The root may have been removed.
    pub fn open(store: impl AsRef<Path>, root: impl AsRef<Path>) -> Result<Self> {
        Self::at(store.as_ref(), root.as_ref(), |_| ())
    }

    pub(crate) fn at(store: &Path, root: &Path, progress: fn(Progress)) -> Result<Self> {
        let (store, spelled) = (resolve(store)?, absolute(root)?);
        // A symlink that has taken the root's place must not lead to another checkout's series.
        let unfollowed = match spelled.parent().zip(spelled.file_name()) {
            Some((parent, name)) => resolve(parent)?.join(name),
            None => resolve(&spelled)?,
        };
        for root in [unfollowed, resolve(&spelled)?] {
            let history = Self { store: store.clone(), root, progress };
            if history.has_snapshots()? {
                return Ok(history);
            }
        }
        Err(no_snapshots(&store, &spelled))
    }

    /// Of the directories at and above the working directory, within its repository, the one with
    /// the latest run. If a snapshot is asked for, a directory that has it comes first.
    pub(crate) fn nearest(store: &Path, which: Which<'_>, progress: fn(Progress)) -> Result<Self> {
        let (store, start) = (resolve(store)?, resolve(".".as_ref())?);
        let (mut found, mut last) = (Vec::new(), start.as_path());
        for directory in start.ancestors().filter(|directory| !directory.ends_with(".git")) {
            let history = Self { store: store.clone(), root: directory.to_owned(), progress };
            if history.has_snapshots()? {
                found.push(history);
            }
            if directory.join(".git").symlink_metadata().is_ok() {
                last = directory;
                break;
            }
        }
        if found.len() > 1 {
            found.sort_by_cached_key(|history| {
                let has_it = matches!(which, Which::Snapshot(id) if history.snapshot(id).is_ok());
                (has_it, history.run(None).map(|(_, _, run)| run.started).ok())
            });
        }
        found.pop().ok_or_else(|| no_snapshots(&store, last))
    }

    fn has_snapshots(&self) -> Result<bool> {
        for series in self.all_series()? {
            if !series.snapshots()?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The series of the directory that is at the root now, or was last.
    fn own_series(&self) -> Result<Option<Series>> {
        let series = Series::find(&self.store, &self.root)?;
        series
            .iter()
            .try_for_each(|it| migrate::bring_up_to_date(it, Some(&self.root), self.progress))?;
        Ok(series)
    }

    /// The series of every directory that has been at the root, oldest first.
    pub(super) fn all_series(&self) -> Result<Vec<Series>> {
        let own = self.own_series()?;
        Ok(Series::earlier(&self.store, &self.root)?.into_iter().chain(own).collect())
    }

    /// The snapshot whose ID starts with `prefix`.
    pub(super) fn snapshot(&self, prefix: &str) -> Result<(Series, SnapshotName)> {
        let refuse = |why: String| {
            error!(Usage, "{why}; to see the snapshots, run: {}", self.command("snapshots"))
        };
        if prefix.is_empty() {
            return Err(refuse("the ID is empty".to_owned()));
        }
        let mut matches = Vec::new();
        for series in self.all_series()? {
            let names =
                series.snapshots()?.into_iter().filter(|it| it.file_name().starts_with(prefix));
            matches.extend(names.map(|name| (series.clone(), name)));
        }
        let prefix = printable(&quote(prefix).to_string());
        match (matches.pop(), matches.len()) {
            (Some(found), 0) => Ok(found),
            (Some(_), more) => Err(refuse(format!("{} IDs start with {prefix}", more + 1))),
            (None, _) => Err(refuse(format!("no snapshot has an ID that starts with {prefix}"))),
        }
    }

    /// The series of the present directory, with its record of runs.
    pub(super) fn log(&self) -> Result<Option<(Series, Log)>> {
        self.own_series()?
            .map(|series| Log::read(&series.path).map(|log| (series, log)))
            .transpose()
    }

    /// The run with this number, or else the latest.
    pub(super) fn run(&self, number: Option<u64>) -> Result<(Series, Log, RunRecord)> {
        let by_snapshot = |why: String| {
            error!(
                Usage,
                "{why}; name a snapshot instead, with --since or --to, and to see them, run: {}",
                self.command("snapshots")
            )
        };
        let root = quote(&self.root);
        let Some((series, log)) = self.log()? else {
            return Err(by_snapshot(format!(
                "the runs in {root} were in another directory at that path"
            )));
        };
        let run = log.runs.iter().rfind(|run| number.is_none_or(|it| it == run.number)).cloned();
        if log.damaged_up_to.is_some_and(|last| run.as_ref().is_none_or(|run| run.number <= last)) {
            let path = series.path.join(super::store::log::LOG);
            return Err(by_snapshot(format!("the record of runs, {}, is damaged", quote(&path))));
        }
        match (run, number) {
            (Some(run), _) => Ok((series, log, run)),
            (None, None) => Err(by_snapshot(format!("no run in {root} is on record"))),
            (None, Some(number)) => Err(error!(
                Usage,
                "there is no run {number}; to see the runs, run: {}",
                self.command("runs")
            )),
        }
    }

    /// The start of a command line for this history, as typed in the working directory.
    pub(crate) fn command(&self, subcommand: &str) -> String {
        let mut line = format!("inbounds {subcommand}");
        if !self.is_nearest() {
            line += &format!(" --root {}", quote(&self.root));
        }
        if !find_store(None).is_ok_and(|usual| usual == self.store) {
            line += &format!(" --store {}", quote(&self.store));
        }
        line
    }

    /// Whether this is the only checkout with snapshots at or above the working directory.
    fn is_nearest(&self) -> bool {
        let Ok(start) = resolve(".".as_ref()) else { return false };
        for directory in start.ancestors() {
            if (directory == self.root) != Series::named_for(&self.store, directory).path.exists() {
                return false;
            }
            if directory.join(".git").symlink_metadata().is_ok() {
                return directory.ancestors().skip(1).all(|above| above != self.root)
                    && start.starts_with(&self.root);
            }
        }
        start.starts_with(&self.root)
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
        if let Some(rest) = path
            .as_os_str()
            .as_encoded_bytes()
            .strip_prefix(self.root.as_os_str().as_encoded_bytes())
            && let [b'/', rest @ ..] = rest
        {
            return from_bytes(rest).into();
        }
        let shared = self.root.iter().zip(path).take_while(|(a, b)| a == b).count();
        let up = self.root.iter().skip(shared).map(|_| "..".as_ref());
        let way: PathBuf = up.chain(path.iter().skip(shared)).collect();
        if way.as_os_str().is_empty() { ".".into() } else { way }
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
    for available in [AvailablePresets::new(&[])?, AvailablePresets::new(&[])?.with_own(&own)] {
        template = available.get("unattended")?.section.snapshot.clone().unwrap_or(template);
    }
    let home = env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
    let home = home.or_else(|| home_of_caller().ok().flatten());
    let store = expand(&template, |name| env::var_os(name))
        .and_then(|path| Ok(anchor(&path, ".".as_ref(), home.as_deref())?));
    resolve(&store.map_err(|why| error!(Usage, "{why}, or name the store with --store"))?)
}

fn no_snapshots(store: &Path, root: &Path) -> Error {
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
pub(super) fn resolve(path: &Path) -> Result<PathBuf> {
    let path = absolute(path)?;
    let resolved = path
        .ancestors()
        .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    Ok(normalize(resolved.as_ref().unwrap_or(&path)))
}
