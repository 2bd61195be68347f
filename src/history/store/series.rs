//! One checkout's directory in the store, which is called its series, and how it is found.
//!
//! | Name | Content |
//! |---|---|
//! | `TIME`, `TIME.checkpoint`, `TIME.backup` | A snapshot |
//! | `run-N.discarded` | The same format, for what a run wrote outside its root |
//! | `.checkout` | The checkout's path, and the identity of its directory |
//! | `.log` | The runs |
//! | `.accepted` | Lines from snapshots, added by the user: these caches draw no warning |
//! | `.cache` | What is known about the files of one snapshot |
//! | `.lock` | Locked by the one process that is changing the series |
//! | `.partial` | That process's new objects. If it was killed, the next one removes them. |
//! | `.lock-repository`, `.partial-repository` | The same, for saving the repository alone |
//! | `.watched` | Has a shared lock for each watched run that is going on |

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::id::{self, SnapshotKind, SnapshotName};
use super::objects::Objects;
use super::snapshot::Picture;
use super::{cannot_write, open_lock, sealed};
use crate::error::{Result, Step, error};
use crate::history::directory::{self, FileStatus};
use crate::history::progress::{Meter, Progress};
use crate::host::unless_absent;
use crate::text::{Word, quote};

const CHECKOUT: &str = ".checkout";
const WATCHED: &str = ".watched";
const DISCARDED: &str = ".discarded";

#[derive(Clone, Debug)]
pub(crate) struct Series {
    pub(crate) path: PathBuf,
}

/// The checkout that a series saves.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkout {
    /// `None` if an early release wrote the series, and no command has run in the checkout since.
    pub(crate) root: Option<Word>,
    /// The directory's inode number, and its birth time in nanoseconds. The inode number alone is
    /// reused, so there is no identity where the file system has no birth times.
    identity: Option<(u64, u64)>,
}

impl Checkout {
    pub(crate) fn at(root: &Path) -> Self {
        let identity = root.symlink_metadata().ok().filter(|it| it.is_dir()).and_then(|data| {
            let born = data.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
            (!born.is_zero() && !is_in_overlay(root)).then(|| (data.ino(), born.as_nanos() as u64))
        });
        Self { root: Some(Word(root.into())), identity }
    }

    pub(crate) fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    fn is_other_directory_than(&self, other: &Self) -> bool {
        self.identity.zip(other.identity).is_some_and(|(one, other)| one != other)
    }

    /// Whether the directory is no longer at its path. It may have been removed or renamed.
    pub(crate) fn is_gone(&self) -> bool {
        self.root.as_ref().map(Word::as_path).is_some_and(|root| {
            root.symlink_metadata().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
                || self.is_other_directory_than(&Self::at(root))
        })
    }
}

/// An overlay, such as a container's, gives a directory a new birth time at the first write in it.
#[cfg(target_os = "linux")]
fn is_in_overlay(path: &Path) -> bool {
    rustix::fs::statfs(path)
        .is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC as rustix::fs::FsWord)
}

#[cfg(not(target_os = "linux"))]
fn is_in_overlay(_: &Path) -> bool {
    false
}

impl Series {
    /// Where the series of `root` is or will be. The name for a given root must never change.
    pub(crate) fn named_for(store: &Path, root: &Path) -> Self {
        const LONGEST_NAME: usize = 64;
        let last = |path: &Path| path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
        let name = match root.parent() {
            Some(parent) if root.ends_with(".git") => [last(parent), last(root)].concat(),
            _ => last(root),
        };
        // The name needs no quoting, is not hidden from `ls`, and cannot be taken for an option.
        let plain = |(index, &byte): (usize, &u8)| {
            let is_plain = byte.is_ascii_alphanumeric() || (index > 0 && b".-".contains(&byte));
            if is_plain { char::from(byte) } else { '_' }
        };
        let name: String = name.iter().take(LONGEST_NAME).enumerate().map(plain).collect();
        let name = format!("{name}-{:016x}", stable_hash(root.as_os_str().as_encoded_bytes()));
        // If another user has that name already, such as root with HOME kept, ours has our user ID.
        let user = rustix::process::geteuid().as_raw();
        let (first, second) = (store.join(&name), store.join(format!("{name}-{user}")));
        let is_taken = first.symlink_metadata().is_ok_and(|data| data.uid() != user);
        Self { path: if is_taken || second.exists() { second } else { first } }
    }

    /// The series of the directory at `root`. If the checkout has been renamed, its series follows.
    pub(crate) fn find(store: &Path, root: &Path) -> Result<Option<Self>> {
        let (series, is_found) = Self::search(store, root, false)?;
        Ok(is_found.then_some(series))
    }

    pub(crate) fn find_or_create(store: &Path, root: &Path) -> Result<Self> {
        Self::search(store, root, true).map(|(series, _)| series)
    }

    /// Gives the place of a root's series, and says whether the series is there now.
    fn search(store: &Path, root: &Path, creates: bool) -> Result<(Self, bool)> {
        // Of several commands at once, only one may move a series. The store may not exist yet.
        let _turn = lock_directory(store);
        let (home, checkout) = (Self::named_for(store, root), Checkout::at(root));
        if home.exists()?
            && !home.checkout()?.is_some_and(|it| it.is_other_directory_than(&checkout))
        {
            return Ok((home, true));
        }
        let has_moved_here = |series: &Self| {
            series.checkout().ok().flatten().is_some_and(|it| {
                it.identity == checkout.identity && (it.is_gone() || it == checkout)
            })
        };
        let others = if checkout.has_identity() { Self::all(store)? } else { Vec::new() };
        let moved = others.into_iter().find(has_moved_here);
        if moved.is_none() && !creates {
            return Ok((home, false));
        }
        // A process that frees objects would miss a series that is renamed while it looks.
        let _nothing_is_freed = Objects::open(store)?;
        // The series of a directory that was at this path earlier gets another name.
        let earlier = home.path.with_added_extension(format!("until-{}", id::id_at(id::now())));
        home.writing(unless_absent(std::fs::rename(&home.path, earlier)))?;
        match moved {
            Some(moved) => {
                // If we are killed between these steps, the next search finds it by its new path.
                moved.set_checkout(&checkout)?;
                home.writing(std::fs::rename(&moved.path, &home.path))?;
            }
            None => drop(create_own(&home.path)?),
        }
        Ok((home, true))
    }

    /// The series of the directories that were at `root` before the present one, oldest first.
    pub(crate) fn earlier(store: &Path, root: &Path) -> Result<Vec<Self>> {
        let (home, checkout) = (Self::named_for(store, root), Checkout::at(root));
        let mut all = Self::all(store)?;
        all.retain(|it| {
            it.path
                .as_os_str()
                .as_encoded_bytes()
                .starts_with(home.path.as_os_str().as_encoded_bytes())
                && it.checkout().ok().flatten().is_some_and(|known| {
                    it.path != home.path || known.is_other_directory_than(&checkout)
                })
        });
        all.sort_by_key(|it| it.path == home.path);
        Ok(all)
    }

    /// Every series of the caller's in a store, in order.
    pub(crate) fn all(store: &Path) -> Result<Vec<Self>> {
        let names = unless_absent(directory::open(CWD, store).and_then(directory::names));
        let names =
            names.step(format_args!("read the store {}", quote(store)))?.unwrap_or_default();
        let is_hash = |part: &str| part.len() == 16 && u64::from_str_radix(part, 16).is_ok();
        // A series that cannot be looked at must cause an error later, and not be passed over.
        let is_own = |path: &PathBuf| {
            FileStatus::at(CWD, path).map_or(true, |it| is_callers(&it) && it.kind().is_dir())
        };
        let names = names.iter().filter_map(|name| name.to_str());
        let names = names.filter(|name| name.split(['-', '.']).skip(1).any(is_hash));
        Ok(names.map(|it| store.join(it)).filter(is_own).map(|path| Self { path }).collect())
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        let opened = unless_absent(directory::open(CWD, &self.path));
        let opened = opened.step(format_args!("read the snapshots in {}", quote(&self.path)))?;
        opened.map(|it| require_own(&self.path, &it)).transpose().map(|it| it.is_some())
    }

    pub(crate) fn store(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// `None` for a series that is new, or that an earlier release wrote.
    pub(crate) fn checkout(&self) -> Result<Option<Checkout>> {
        sealed::read(&self.path.join(CHECKOUT), |body| serde_json::from_slice(body).ok())
    }

    pub(crate) fn set_checkout(&self, checkout: &Checkout) -> Result<()> {
        let bytes = sealed::seal(&serde_json::to_vec(checkout).unwrap_or_default(), '\n');
        self.writing(sealed::replace(&self.path.join(CHECKOUT), &bytes, true))
    }

    pub(crate) fn file_names(&self) -> Result<Vec<String>> {
        let names = directory::open(CWD, &self.path).and_then(directory::names);
        let names = names.step(format_args!("read the snapshots in {}", quote(&self.path)))?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    /// The snapshots, oldest first.
    pub(crate) fn snapshots(&self) -> Result<Vec<SnapshotName>> {
        Ok(self.file_names()?.iter().filter_map(|name| SnapshotName::named(name)).collect())
    }

    pub(crate) fn has_snapshot(&self, id: &str) -> bool {
        let named = |kind| self.file_of(&SnapshotName { id: id.to_owned(), kind });
        SnapshotKind::ALL.into_iter().any(|kind| named(kind).is_file())
    }

    pub(crate) fn file_of(&self, snapshot: &SnapshotName) -> PathBuf {
        self.path.join(snapshot.file_name())
    }

    /// The file that names what a run wrote outside its root.
    pub(crate) fn discarded_by(&self, run: u64) -> PathBuf {
        self.path.join(format!("run-{run}{DISCARDED}"))
    }

    /// Every file that names trees. A series that has been removed meanwhile has none.
    pub(crate) fn files_with_trees(&self) -> Result<Vec<PathBuf>> {
        let mut names = match self.file_names() {
            Err(error) if error.errno == Some(libc::ENOENT) => Vec::new(),
            names => names?,
        };
        names.retain(|name| name.ends_with(DISCARDED) || SnapshotName::named(name).is_some());
        Ok(names.iter().map(|name| self.path.join(name)).collect())
    }

    /// Adds a snapshot whose objects are on disk. If the last one holds the same state, that stands
    /// for the new one, and takes its kind if that kind is kept longer.
    pub(crate) fn add(
        &self,
        picture: &Picture,
        root: &Path,
        kind: SnapshotKind,
    ) -> Result<SnapshotName> {
        let directory = self.writing(lock_directory(&self.path))?;
        let (last, bytes) = (self.snapshots()?.pop(), picture.encode(root));
        let same =
            last.as_ref().filter(|it| std::fs::read(self.file_of(it)).is_ok_and(|it| it == bytes));
        let name = match same {
            Some(last)
                if [kind, SnapshotKind::Launch].contains(&last.kind)
                    || kind == SnapshotKind::Checkpoint =>
            {
                return Ok(last.clone());
            }
            Some(last) => {
                let name = SnapshotName { id: last.id.clone(), kind };
                self.writing(std::fs::rename(self.file_of(last), self.file_of(&name)))?;
                name
            }
            None => {
                let name = SnapshotName::after(last.as_ref(), kind);
                self.writing(sealed::replace(&self.file_of(&name), &bytes, true))?;
                name
            }
        };
        self.writing(directory::flush(directory)).map(|()| name)
    }

    /// Waits until no other process has the lock with this name.
    pub(crate) fn lock(&self, name: &str, meter: &Meter) -> Result<File> {
        let (mut has_reported, mut pause) = (false, Duration::from_micros(200));
        loop {
            // The process that has the lock may remove the series, and the lock with it.
            let lock = self.writing(open_lock(&self.path.join(name)))?;
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(cause)) => return Err(cannot_write(&self.path, cause)),
            }
            has_reported = has_reported || meter.report_if_due(Progress::Waiting);
            std::thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(10));
        }
    }

    /// Says that a watched run is going on, for as long as the file is open.
    pub(crate) fn mark_watched(&self) -> Result<File> {
        self.writing(
            open_lock(&self.path.join(WATCHED)).and_then(|it| it.lock_shared().map(|()| it)),
        )
    }

    /// Whether a watched run is going on.
    pub(crate) fn is_watched(&self) -> bool {
        let marker = File::options().write(true).open(self.path.join(WATCHED));
        marker.is_ok_and(|it| matches!(it.try_lock(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn writing<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|cause| cannot_write(&self.path, cause))
    }
}

/// Keeps other processes from choosing a name in a directory, for as long as the file is open. Some
/// network file systems cannot lock a directory, and there the names are not guarded.
fn lock_directory(path: &Path) -> io::Result<File> {
    File::open(path).inspect(|directory| drop(directory.lock()))
}

/// Opens a directory in the store, and creates it if it is absent.
pub(super) fn create_own(path: &Path) -> Result<OwnedFd> {
    let opened = directory::create(CWD, path).and_then(|()| directory::open(CWD, path));
    let directory = opened.map_err(|cause| cannot_write(path, cause))?;
    require_own(path, &directory).map(|()| directory)
}

fn is_callers(status: &FileStatus) -> bool {
    status.owner.0 == rustix::process::geteuid().as_raw()
}

/// In a store that others can write, someone may have made our directory first to read it later.
fn require_own(path: &Path, directory: &OwnedFd) -> Result<()> {
    if FileStatus::of(directory).is_ok_and(|status| is_callers(&status)) {
        return Ok(());
    }
    Err(error!(
        Path,
        "{} belongs to another user; keep snapshots in a directory of your own",
        quote(path)
    ))
}

/// 64-bit FNV-1a. The standard library's hash may change from one release to the next.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_series_never_changes() {
        let long = format!("/{}", "n".repeat(255));
        for (tree, name) in [
            ("/home/ada/engine", "engine-e220555d9882a051"),
            ("/home/ada/engine/.git", "engine.git-d9dce7893d1ea8e4"),
            ("/srv/.a b\né-1.0", "_a_b___-1.0-ee4fffc5fdfad023"),
            (&long, &format!("{}-22ef3f261555d164", "n".repeat(64))),
        ] {
            let series = Series::named_for("/absent".as_ref(), tree.as_ref());
            assert_eq!(series.path, Path::new("/absent").join(name));
        }
    }
}
