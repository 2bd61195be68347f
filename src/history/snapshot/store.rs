//! One tree's series on disk. Snapshots outlive releases, so these names are permanent.
//!
//! | Name | Content |
//! |---|---|
//! | `TIME` | A launch's snapshot, such as `2025-01-31T23-59-59.123Z` |
//! | `TIME.checkpoint`, `TIME.backup` | A snapshot of one of the other kinds |
//! | `TIME.left-out` | A line for each entry that it lacks: the reason, a tab, and the quoted path |
//! | `.accepted` | Lines of such lists, added by the user: these caches draw no warning |
//! | `.record`, `.runs` | JSON about the snapshots and about the runs |
//! | `.ledger` | What is known about the files of the newest snapshot |
//! | `.partial*` | Work in progress. If its process was killed, the next one removes it. |
//! | `.lock` | Locked by the one process that is changing the series |
//! | `.watched` | Has a shared lock for each watched run that is going on |

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use serde::de::DeserializeOwned;

use super::content;
use super::directory::{self, DIRECTORY, Facts, Names};
use super::id::Stored;
use super::ledger::Ledger;
use super::omissions::Omissions;
use super::progress::{Meter, Progress};
use super::record::{RunEntry, SeriesRecord};
use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::host::unless_absent;
use crate::text::quote;

const PARTIAL_TREE: &CStr = c".partial";
const PARTIAL_LIST: &CStr = c".partial.left-out";
const PARTIAL_LINKS: &CStr = c".partial.links";
const PARTIAL_RECORD: &CStr = c".partial.record";
const PARTIAL_LEDGER: &CStr = c".partial.ledger";
pub(super) const ACCEPTED: &str = ".accepted";
const LEDGER: &CStr = c".ledger";
const RECORD: &CStr = c".record";
const RUNS: &CStr = c".runs";
const WATCHED: &CStr = c".watched";

/// A series that can be read.
pub(crate) struct Series {
    pub(crate) path: PathBuf,
    /// The device and inode of the series and of its store, by which a walk knows them if a mount
    /// shows them inside the tree.
    pub(crate) identities: [(u64, u64); 2],
    directory: OwnedFd,
}

impl Series {
    /// The series at `path`, if there is one.
    pub(crate) fn open(path: PathBuf) -> Result<Option<Self>> {
        let found = unless_absent(open_series(&path, false));
        let found = found.step(format_args!("read the snapshots in {}", quote(&path)))?;
        found.map(|found| Self::checked(path, found)).transpose()
    }

    pub(crate) fn create(path: PathBuf) -> Result<Self> {
        let found = open_series(&path, true).map_err(|cause| cannot_write(&path, cause))?;
        Self::checked(path, found)
    }

    /// Every series in a store that belongs to the caller or to the store's owner, in order.
    pub(crate) fn all(store: &Path) -> Result<impl Iterator<Item = Self>> {
        let entries = unless_absent(std::fs::read_dir(store).and_then(Iterator::collect));
        let entries: Option<Vec<std::fs::DirEntry>> =
            entries.step(format_args!("read the store {}", quote(store)))?;
        let mut paths: Vec<PathBuf> = entries.iter().flatten().map(|it| it.path()).collect();
        paths.retain(|path| path.join(".lock").exists());
        paths.sort_unstable();
        Ok(paths.into_iter().filter_map(|path| Self::open(path).ok()?))
    }

    fn checked(path: PathBuf, (directory, facts, store): (OwnedFd, Facts, Facts)) -> Result<Self> {
        // In a store that others can write, someone may have made the series first to read it later.
        if ![rustix::process::geteuid().as_raw(), store.owner.0].contains(&facts.owner.0) {
            return Err(error!(
                Path,
                "{} belongs to another user; keep snapshots in a directory of your own",
                quote(&path)
            ));
        }
        Ok(Self { path, identities: [facts.identity(), store.identity()], directory })
    }

    pub(crate) fn store(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The finished snapshots, oldest first.
    pub(crate) fn snapshots(&self) -> Result<Vec<Stored>> {
        let mut names =
            self.reading(directory::open(&self.directory, c".").and_then(Names::read))?;
        let mut snapshots = Vec::new();
        while let Some(name) = names.take_next() {
            snapshots.extend(name.to_str().ok().and_then(Stored::named));
        }
        snapshots.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Ok(snapshots)
    }

    /// The top directory of a snapshot.
    pub(crate) fn top(&self, snapshot: &Stored) -> Result<OwnedFd> {
        self.reading(directory::open(&self.directory, snapshot.name()))
    }

    /// What a snapshot lacks. Without its list nobody can tell, so that is an error.
    pub(crate) fn omissions(&self, snapshot: &Stored) -> Result<Omissions> {
        let path = self.path.join(snapshot.list_name());
        let list = std::fs::read(&path).and_then(|list| Omissions::parse(&list));
        list.step(format_args!("read {}, which lists what the snapshot lacks", quote(&path)))
    }

    pub(super) fn has_list(&self, snapshot: &Stored) -> bool {
        Facts::at(&self.directory, snapshot.list_name())
            .is_ok_and(|facts| facts.kind == FileType::RegularFile)
    }

    /// The ledger, if it describes this snapshot.
    pub(crate) fn ledger(&self, snapshot: &Stored) -> Option<Ledger> {
        let (file, _) = content::open(self.directory.as_fd(), LEDGER).ok()?;
        Ledger::load(file, &snapshot.id).ok()
    }

    pub(crate) fn record(&self) -> Result<SeriesRecord> {
        self.read_json(RECORD)
    }

    pub(crate) fn runs(&self) -> Result<Vec<RunEntry>> {
        self.read_json(RUNS)
    }

    /// A file that is absent or damaged counts as empty, as in a series of version 0.1.0.
    fn read_json<T: DeserializeOwned + Default>(&self, name: &CStr) -> Result<T> {
        let mut bytes = Vec::new();
        let opened = content::open(self.directory.as_fd(), name);
        self.reading(unless_absent(opened.and_then(|(mut file, _)| file.read_to_end(&mut bytes))))?;
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    /// Where the store lies beneath `directory`, if that is a second name for one of its ancestors.
    pub(super) fn store_beneath(&self, directory: BorrowedFd<'_>) -> Option<&Path> {
        let store = self.store();
        let mut ways = store.ancestors().skip(1).filter_map(|above| store.strip_prefix(above).ok());
        ways.find(|&way| {
            Facts::at(directory, way).is_ok_and(|facts| self.identities.contains(&facts.identity()))
        })
    }

    /// Says that a watched run is going on, for as long as the descriptor is open.
    pub(super) fn mark_watched(&self) -> Result<OwnedFd> {
        let marker = self.writing(self.open_lock(WATCHED))?;
        self.writing(retry_on_intr(|| fs::flock(&marker, FlockOperation::LockShared)))?;
        Ok(marker)
    }

    /// Whether a watched run is going on.
    pub(crate) fn is_watched(&self) -> Result<bool> {
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = unless_absent(
            fs::openat(&self.directory, WATCHED, flags, Mode::empty()).map_err(io::Error::from),
        );
        let Some(marker) = self.reading(opened)? else { return Ok(false) };
        match fs::flock(&marker, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => Ok(true),
            outcome => self.reading(outcome.map(|()| false).map_err(io::Error::from)),
        }
    }

    /// Waits for the series' lock, and clears away what a killed process left.
    pub(crate) fn lock(self, meter: &Meter) -> Result<LockedSeries> {
        let lock = self.writing(self.open_lock(c".lock"))?;
        let mut has_reported = false;
        loop {
            match fs::flock(&lock, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => break,
                Err(Errno::WOULDBLOCK | Errno::INTR) => {}
                Err(errno) => return Err(cannot_write(&self.path, errno.into())),
            }
            has_reported = has_reported || meter.report_if_due(Progress::Waiting);
            thread::sleep(Duration::from_millis(10));
        }
        let series = LockedSeries { series: self, _lock: lock };
        series.discard_partial()?;
        Ok(series)
    }

    fn open_lock(&self, name: &CStr) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        fs::openat(&self.directory, name, flags, Mode::RUSR | Mode::WUSR)
    }

    fn reading<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.step(format_args!("read the snapshots in {}", quote(&self.path)))
    }

    pub(super) fn writing<T, E: Into<io::Error>>(
        &self,
        outcome: std::result::Result<T, E>,
    ) -> Result<T> {
        outcome.map_err(|cause| cannot_write(&self.path, cause.into()))
    }
}

/// A series that no other process is changing.
pub(crate) struct LockedSeries {
    series: Series,
    _lock: OwnedFd,
}

impl Deref for LockedSeries {
    type Target = Series;

    fn deref(&self) -> &Series {
        &self.series
    }
}

/// A snapshot that is being built.
pub(super) struct PartialSnapshot {
    pub(super) top: OwnedFd,
    /// A directory with one more name for the copy of each file that has several.
    pub(super) links: OwnedFd,
}

impl LockedSeries {
    pub(super) fn begin(&self) -> Result<PartialSnapshot> {
        let create = |name: &CStr| self.writing(directory::create(self.directory.as_fd(), name));
        Ok(PartialSnapshot { top: create(PARTIAL_TREE)?, links: create(PARTIAL_LINKS)? })
    }

    /// Gives the new snapshot its name. In case the power fails, its data is on disk before that,
    /// and the name before the command starts.
    pub(super) fn finish(
        &self,
        snapshot: &Stored,
        omissions: &Omissions,
        record: &SeriesRecord,
    ) -> Result<()> {
        let series = self.directory.as_fd();
        let steps = || -> io::Result<()> {
            directory::remove(series, PARTIAL_LINKS)?;
            content::create(series, PARTIAL_LIST)?.write_all(omissions.list().as_bytes())?;
            self.create_json(PARTIAL_RECORD, record)?;
            flush(&self.directory)?;
            fs::renameat(series, PARTIAL_RECORD, series, RECORD)?;
            fs::renameat(series, PARTIAL_LIST, series, snapshot.list_name())?;
            self.rename_durably(PARTIAL_TREE, snapshot)
        };
        self.writing(steps())
    }

    /// Gives a snapshot another kind, and so another name.
    pub(super) fn rename(&self, from: &Stored, to: &Stored) -> Result<()> {
        self.writing(self.rename_durably(from.name(), to))
    }

    fn rename_durably(&self, from: impl rustix::path::Arg, to: &Stored) -> io::Result<()> {
        fs::renameat(&self.directory, from, &self.directory, to.name())?;
        match fs::fsync(&self.directory) {
            // Some file systems cannot flush a directory.
            Ok(()) | Err(Errno::INVAL) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    pub(super) fn save_record(&self, record: &SeriesRecord) -> Result<()> {
        self.replace(RECORD, |partial| self.create_json(partial, record)?.sync_all())
    }

    pub(super) fn save_runs(&self, runs: &[RunEntry]) -> Result<()> {
        self.replace(RUNS, |partial| self.create_json(partial, &runs).map(drop))
    }

    /// A ledger that cannot be saved costs the next walk time and nothing else.
    pub(super) fn save_ledger(&self, snapshot: &Stored, ledger: Ledger) {
        let series = self.directory.as_fd();
        let write = |partial: &CStr| ledger.save(content::create(series, partial)?, &snapshot.id);
        let _ = self.replace(LEDGER, write);
    }

    /// Replaces one of the series' own files in one step.
    fn replace(&self, name: &CStr, write: impl FnOnce(&CStr) -> io::Result<()>) -> Result<()> {
        let series = &self.directory;
        let partial = if name == LEDGER { PARTIAL_LEDGER } else { PARTIAL_RECORD };
        let saved = write(partial).and_then(|()| Ok(fs::renameat(series, partial, series, name)?));
        if saved.is_err() {
            let _ = fs::unlinkat(series, partial, AtFlags::empty());
        }
        self.writing(saved)
    }

    fn create_json(&self, name: &CStr, value: &impl serde::Serialize) -> io::Result<File> {
        let mut file = content::create(self.directory.as_fd(), name)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        Ok(file)
    }

    /// Removes a snapshot. It loses its name first, so half of it is never taken for the whole.
    pub(crate) fn remove(&self, snapshot: &Stored) -> Result<()> {
        let series = self.directory.as_fd();
        let steps = || -> io::Result<()> {
            fs::renameat(series, snapshot.name(), series, PARTIAL_TREE)?;
            let list = fs::unlinkat(series, snapshot.list_name(), AtFlags::empty());
            unless_absent(list.map_err(io::Error::from))?;
            directory::remove(series, PARTIAL_TREE)
        };
        steps().step(format_args!("remove {}", quote(&self.path.join(snapshot.name()))))
    }

    pub(super) fn discard_partial(&self) -> Result<()> {
        let names = [PARTIAL_TREE, PARTIAL_LIST, PARTIAL_LINKS, PARTIAL_RECORD, PARTIAL_LEDGER];
        let remove = |name: &CStr| directory::remove(self.directory.as_fd(), name);
        self.writing(names.into_iter().try_for_each(remove))
    }
}

/// The series' directory, its facts, and those of the store.
fn open_series(series: &Path, create: bool) -> io::Result<(OwnedFd, Facts, Facts)> {
    let store = fs::open(series.parent().unwrap_or(series), DIRECTORY, Mode::empty())?;
    let name = series.file_name().unwrap_or_default();
    if create {
        match fs::mkdirat(&store, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    let series = directory::open(&store, name)?;
    let facts = Facts::of(&series)?;
    Ok((series, facts, Facts::of(&store)?))
}

/// One call for the whole file system is far quicker than one for each file.
#[cfg(target_os = "linux")]
fn flush(series: &OwnedFd) -> rustix::io::Result<()> {
    fs::syncfs(series)
}

#[cfg(not(target_os = "linux"))]
fn flush(series: &OwnedFd) -> rustix::io::Result<()> {
    fs::sync();
    fs::fsync(series)
}

pub(super) fn cannot_write(series: &Path, cause: io::Error) -> Error {
    let remedy = match Errno::from_io_error(&cause) {
        Some(Errno::NOSPC | Errno::DQUOT) => {
            "remove old snapshots with inbounds prune, or make room"
        }
        _ => "keep snapshots in another directory",
    };
    let action = format_args!("write a snapshot in {}", quote(series));
    Error::os(ErrorKind::Setup, &action, cause).and(remedy)
}
