//! One tree's series on disk. Snapshots outlive releases, so the first three names are permanent.
//!
//! | Name | Content |
//! |---|---|
//! | `TIME` | A finished snapshot, such as `2025-01-31T23-59-59.123Z`. The last by name is the newest. |
//! | `TIME.left-out` | A line for each entry that it lacks: the reason, a tab, and the quoted path |
//! | `.accepted` | Lines of such lists, added by the user: these caches draw no warning |
//! | `.partial*` | Work in progress. If its launch was killed, the next one removes it. |
//! | `.ledger` | What is known about the newest snapshot |
//! | `.lock` | Locked by the one launch that is using the series |

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{io, thread};

use rustix::fs::{self, FileType, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::content;
use super::directory::{self, DIRECTORY, Facts, Names};
use super::ledger::Ledger;
use super::progress::{Meter, Progress};
use crate::error::{Error, ErrorKind, Result, error};
use crate::text::quote;

const PARTIAL_TREE: &CStr = c".partial";
const PARTIAL_LIST: &CStr = c".partial.left-out";
const PARTIAL_LEDGER: &CStr = c".partial.ledger";
pub(super) const ACCEPTED: &str = ".accepted";
const LEDGER: &CStr = c".ledger";

/// A series that no other launch is using.
pub(super) struct Series {
    pub(super) path: PathBuf,
    /// The device and inode of the series and of its store, by which a pass knows them if a mount
    /// shows them inside the tree.
    pub(super) identities: [(u64, u64); 2],
    directory: OwnedFd,
    _lock: OwnedFd,
}

/// The newest finished snapshot.
pub(super) struct Previous {
    pub(super) name: String,
    pub(super) top: OwnedFd,
    pub(super) ledger: Option<Ledger>,
}

impl Series {
    /// Creates the series if need be, waits for its lock, and clears away what a killed launch left.
    pub(super) fn lock(store: &Path, path: PathBuf, meter: &mut Meter<'_>) -> Result<Self> {
        let failed = |cause: io::Error| cannot_write(&path, cause);
        let (directory, facts, store) = open_series(store, &path).map_err(failed)?;
        // In a store that others can write, someone may have made the series first to read it later.
        if ![rustix::process::geteuid().as_raw(), store.owner.0].contains(&facts.owner.0) {
            return Err(error!(
                Path,
                "{} belongs to another user; give --snapshot a directory of your own",
                quote(&path)
            ));
        }
        let lock = wait_for_lock(&directory, meter).map_err(failed)?;
        let series =
            Self { path, identities: [facts.identity(), store.identity()], directory, _lock: lock };
        series.discard_partial().map_err(|cause| cannot_write(&series.path, cause))?;
        Ok(series)
    }

    pub(super) fn latest(&self) -> Result<Option<Previous>> {
        let mut entries =
            Names::read(&self.directory).map_err(|cause| cannot_write(&self.path, cause))?;
        let mut names: Vec<String> = Vec::new();
        while let Some(name) = entries.take_next() {
            names.extend(name.to_str().map(str::to_owned));
        }
        names.sort_unstable();
        let open = |name: String| {
            time_of(&name)?;
            let top = directory::open(&self.directory, &name).ok()?;
            let ledger = content::open(self.directory.as_fd(), LEDGER)
                .and_then(|(file, _)| Ledger::load(file, &name));
            Some(Previous { name, top, ledger: ledger.ok() })
        };
        Ok(names.into_iter().rev().find_map(open))
    }

    /// Where the store lies beneath `directory`, if that is a second name for one of its ancestors.
    pub(super) fn store_beneath(&self, directory: BorrowedFd<'_>) -> Option<&Path> {
        let store = self.path.parent()?;
        let mut ways = store.ancestors().skip(1).filter_map(|above| store.strip_prefix(above).ok());
        ways.find(|&way| {
            Facts::at(directory, way).is_ok_and(|facts| self.identities.contains(&facts.identity()))
        })
    }

    pub(super) fn has_list(&self, snapshot: &str) -> bool {
        Facts::at(&self.directory, list_name(snapshot))
            .is_ok_and(|facts| facts.kind == FileType::RegularFile)
    }

    /// Makes the top directory and the list of a new snapshot.
    pub(super) fn begin(&self) -> io::Result<(OwnedFd, File)> {
        let series = self.directory.as_fd();
        Ok((directory::create(series, PARTIAL_TREE)?, content::create(series, PARTIAL_LIST)?))
    }

    /// Gives the new snapshot its name. In case the power fails, its data is on disk before that,
    /// and the name before the command starts.
    pub(super) fn finish(&self, name: &str) -> Result<()> {
        let series = &self.directory;
        flush(series)
            .and_then(|()| fs::renameat(series, PARTIAL_LIST, series, list_name(name)))
            .and_then(|()| fs::renameat(series, PARTIAL_TREE, series, name))
            // Some file systems cannot flush a directory, and answer EINVAL.
            .and_then(|()| {
                fs::fsync(series).or_else(|e| if e == Errno::INVAL { Ok(()) } else { Err(e) })
            })
            .map_err(|errno| cannot_write(&self.path, errno.into()))
    }

    /// A ledger that cannot be saved costs the next launch time and nothing else.
    pub(super) fn save_ledger(&self, snapshot: &str, ledger: Ledger) {
        let series = self.directory.as_fd();
        let saved = content::create(series, PARTIAL_LEDGER)
            .and_then(|file| ledger.save(file, snapshot))
            .and_then(|()| Ok(fs::renameat(series, PARTIAL_LEDGER, series, LEDGER)?));
        if saved.is_err() {
            let _ = self.discard_partial();
        }
    }

    pub(super) fn discard_partial(&self) -> io::Result<()> {
        let names = [PARTIAL_TREE, PARTIAL_LIST, PARTIAL_LEDGER];
        names.into_iter().try_for_each(|name| directory::remove(self.directory.as_fd(), name))
    }
}

/// The series' directory, its facts, and those of the store.
fn open_series(store: &Path, series: &Path) -> io::Result<(OwnedFd, Facts, Facts)> {
    let store = fs::open(store, DIRECTORY, Mode::empty())?;
    let name = series.file_name().unwrap_or_default();
    match fs::mkdirat(&store, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(errno) => return Err(errno.into()),
    }
    let series = directory::open(&store, name)?;
    let facts = Facts::of(&series)?;
    Ok((series, facts, Facts::of(&store)?))
}

fn wait_for_lock(series: &OwnedFd, meter: &mut Meter<'_>) -> io::Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let lock = fs::openat(series, c".lock", flags, Mode::RUSR | Mode::WUSR)?;
    // It polls only until the wait is long enough to be reported.
    while fs::flock(&lock, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK)
        && !meter.report_if_due(Progress::Waiting)
    {
        thread::sleep(Duration::from_millis(10));
    }
    retry_on_intr(|| fs::flock(&lock, FlockOperation::LockExclusive))?;
    Ok(lock)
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
        Some(Errno::NOSPC | Errno::DQUOT) => "remove old snapshots, or give --snapshot more room",
        _ => "give --snapshot another directory",
    };
    let action = format_args!("write a snapshot in {}", quote(series));
    Error::os(ErrorKind::Setup, &action, cause).and(remedy)
}

pub(super) fn list_name(snapshot: &str) -> String {
    format!("{snapshot}.left-out")
}

/// The present time as a name. It sorts after the last one even if the clock has been set back.
pub(super) fn next_name(previous: Option<&Previous>) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    let last = previous.and_then(|previous| time_of(&previous.name));
    name_at(last.map_or(now, |last| now.max(last + 1)))
}

/// Milliseconds since 1970 as a name, in UTC. It has no colon, which rsync and scp would misread.
fn name_at(time: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(time.min(LAST_TIME));
    humantime::format_rfc3339_millis(time).to_string().replace(':', "-")
}

/// The last millisecond of the year 9999, after which names would not sort as times do.
const LAST_TIME: u64 = 253_402_300_799_999;

/// The time that `name_at` turns into this name.
fn time_of(name: &str) -> Option<u64> {
    let (day, clock) = name.split_once('T')?;
    let time = humantime::parse_rfc3339(&format!("{day}T{}", clock.replace('-', ":"))).ok()?;
    let time = time.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64;
    (name_at(time) == name).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_times_in_utc() {
        for (time, name) in [
            (0, "1970-01-01T00-00-00.000Z"),
            (951_868_799_999, "2000-02-29T23-59-59.999Z"),
            (1_767_225_599_007, "2025-12-31T23-59-59.007Z"),
            (4_107_542_400_000, "2100-03-01T00-00-00.000Z"),
        ] {
            assert_eq!((name_at(time).as_str(), time_of(name)), (name, Some(time)));
        }
        for name in ["", "Z", "2025-02-30T00-00-00.000Z", "2025-01-01T00-00-00.000Z.left-out"] {
            assert_eq!(time_of(name), None);
        }
    }
}
