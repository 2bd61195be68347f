//! One walk over the tree, in step with the previous snapshot. It either only compares the two and
//! stops at the first difference, or builds a new snapshot. Several threads share its directories.
//!
//! | Module | Job |
//! |---|---|
//! | `shared` | What the threads share, and what they note about each directory |
//! | `directories` | One thread's way through a subtree, and which directories it enters |
//! | `files` | Saving one file or symlink: by a link to an equal copy, or by a new copy |

mod directories;
mod files;
mod shared;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::Timespec;
use rustix::io::Errno;

use self::shared::Pass;
use super::crew::locked;
use super::directory::OpenedDirectory;
use super::id::{SnapshotKind, Stored};
use super::ledger::{Ledger, PathHash};
use super::omissions::{Omissions, Reason};
use super::progress::Meter;
use super::record::SnapshotNote;
use super::selection::Rules;
use super::store::{self, LockedSeries};
use crate::error::{Error, ErrorKind, Result, error};
use crate::text::{printable, quote};

/// The newest finished snapshot.
pub(super) struct Previous<'a> {
    pub(super) snapshot: &'a Stored,
    pub(super) top: OwnedFd,
    pub(super) ledger: Option<Ledger>,
}

/// What is to be saved, and where.
pub(super) struct PassInput<'a> {
    pub(super) tree: &'a Path,
    pub(super) rules: &'a Rules,
    pub(super) series: &'a LockedSeries,
    pub(super) previous: Option<&'a Previous<'a>>,
    /// A backup opens the modes of unreadable entries, and a checkpoint never fills the disk.
    pub(super) kind: SnapshotKind,
    pub(super) meter: &'a Meter,
}

/// What a pass has found.
pub(super) struct PassResult {
    pub(super) ledger: Ledger,
    /// Whether the pass had to check something that the previous ledger did not vouch for.
    pub(super) has_learnt: bool,
    pub(super) omissions: Omissions,
    pub(super) note: SnapshotNote,
    /// Each copied directory's change time when it was last listed.
    listed: HashMap<PathHash, Timespec>,
    /// The directories that changed during this walk, so that an entry may have been moved out.
    busy: HashSet<PathBuf>,
}

impl PassInput<'_> {
    /// Some result if the previous snapshot holds exactly what a new one would.
    ///
    /// Where many files have to be read, as after `chmod -R`, it first looks for a difference that
    /// shows without reading. The pass that copies would have to read them all again.
    pub(super) fn compare(&self) -> Option<PassResult> {
        const FIRST_ALLOWANCE: i64 = 2000;
        let previous = self.previous.filter(|previous| self.series.has_list(previous.snapshot))?;
        let summary = previous.ledger.as_ref()?.summary;
        for allowance in [FIRST_ALLOWANCE, i64::MAX] {
            let mut pass = Pass::new(self, None);
            *pass.allowance.get_mut() = allowance;
            // A failure is met again by the pass that copies, which reports it.
            pass.walk().ok()?;
            let has_read_all = *pass.allowance.get_mut() >= 0;
            let found = Some(pass.finish()).filter(|found| found.ledger.summary == summary)?;
            if has_read_all {
                return Some(found);
            }
        }
        None
    }

    /// Builds the series' partial snapshot.
    ///
    /// An entry can move from a directory that is yet to be read into one that has been read. So if
    /// any directory changed meanwhile, further walks add what the copy lacks, until one finds that
    /// no directory has changed.
    pub(super) fn copy(&self) -> Result<PassResult> {
        const MOST_REPEATS: usize = 3;
        let partial = self.series.begin()?;
        let mut pass = Pass::new(self, Some(&partial));
        for _ in 0..=MOST_REPEATS {
            locked(&pass.found).busy.clear();
            pass.walk().map_err(|(path, stop)| self.failure(&path, stop))?;
            if locked(&pass.found).busy.is_empty() {
                break;
            }
            pass.is_repeat = true;
        }
        let mut found = pass.finish();
        // An entry can keep out of sight only by moving between two directories.
        if found.busy.len() > 1 {
            found.omissions.0.extend(found.busy.drain().map(|path| (path, Reason::Changing)));
            found.ledger.summary.left_out = 0;
        }
        Ok(found)
    }

    fn failure(&self, path: &Path, stop: Stop) -> Error {
        let (path, series) = (printable(&quote(path).to_string()), quote(&self.series.path));
        let cause = match stop {
            Stop::Failed(cause) => cause,
            Stop::Differs => return error!(Setup, "the snapshot of {path} ended early"),
            Stop::NearlyFull => {
                return error!(
                    Setup,
                    "the disk that holds {series} would be nearly full; remove old snapshots with \
                     inbounds prune, or make room"
                );
            }
            Stop::ExposesSnapshots => {
                return error!(
                    Path,
                    "a mount shows the snapshots at {path}, where the command could destroy them; \
                     add --hide {path}, or name another directory with --snapshot"
                );
            }
        };
        let remedy = match Errno::from_io_error(&cause) {
            Some(Errno::NOSPC | Errno::DQUOT | Errno::ROFS) => {
                return store::cannot_write(&self.series.path, cause);
            }
            Some(Errno::ACCESS) => "make it readable",
            _ => "try again, or --protect it so that it needs no saving",
        };
        Error::os(ErrorKind::Setup, &format_args!("save {path} in {series}"), cause).and(remedy)
    }

    /// The rights that a directory of the caller's own is given while it is read.
    fn rights(&self) -> u32 {
        if self.kind == SnapshotKind::Backup { OpenedDirectory::TO_READ } else { 0 }
    }
}

/// Why a pass ends before it has seen the whole tree.
enum Stop {
    /// The pass only compares, and has found a difference.
    Differs,
    /// The current entry is the snapshots' own directory, and the command could change it there.
    ExposesSnapshots,
    NearlyFull,
    Failed(io::Error),
}

impl<E: Into<io::Error>> From<E> for Stop {
    fn from(cause: E) -> Self {
        Self::Failed(cause.into())
    }
}

type Walked<T> = std::result::Result<T, Stop>;

/// Why one entry was not saved.
enum Unsaved {
    LeftOut(Reason),
    Stopped(Stop),
}

impl<E: Into<Stop>> From<E> for Unsaved {
    fn from(cause: E) -> Self {
        Self::Stopped(cause.into())
    }
}

type Saved<T> = std::result::Result<T, Unsaved>;

/// What a failure to read from the original tree means.
fn unread(cause: impl Into<io::Error>) -> Unsaved {
    let cause = cause.into();
    match Errno::from_io_error(&cause) {
        Some(Errno::ACCESS | Errno::PERM) => Unsaved::LeftOut(Reason::Unreadable),
        Some(Errno::NOENT) => Unsaved::LeftOut(Reason::Vanished),
        // Something of another type has taken its place, or another process holds a lease on it.
        Some(Errno::LOOP | Errno::NOTDIR | Errno::NXIO | Errno::INVAL | Errno::WOULDBLOCK) => {
            Unsaved::LeftOut(Reason::Changing)
        }
        _ => cause.into(),
    }
}
