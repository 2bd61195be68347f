//! Noticing changes on the way to the rules' paths, with inotify.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::lookup;
use crate::boundary::linux::descriptors::close_in_background;

/// How often every rule is looked at where inotify cannot be used.
const WITHOUT_INOTIFY: Duration = Duration::from_secs(1);

/// The host's directories in which a restriction's path, or a directory above one, is an entry.
pub(super) struct WatchedDirectories {
    inotify: Option<OwnedFd>,
    /// The paths that have led to each watched directory.
    paths: BTreeMap<i32, BTreeSet<PathBuf>>,
    /// False once a directory could not be watched, as when the user has no watches left.
    is_complete: bool,
    /// When every rule was last looked at for that reason.
    last_full_look: Instant,
}

impl WatchedDirectories {
    pub(super) fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let (is_complete, last_full_look) = (inotify.is_some(), Instant::now());
        Self { inotify, paths: BTreeMap::new(), is_complete, last_full_look }
    }

    pub(super) fn add_above<'a>(&mut self, rules: impl Iterator<Item = &'a Path>) {
        let Some(inotify) = &self.inotify else { return };
        let events =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        // A directory comes before those in it, so it reports any that appear meanwhile.
        let above: BTreeSet<&Path> = rules.flat_map(|path| path.ancestors().skip(1)).collect();
        for path in above {
            let watched = lookup::open(fs::CWD, path).and_then(|directory| {
                let checked = format!("/proc/self/fd/{}", directory.as_raw_fd());
                inotify::add_watch(inotify, checked, events)
            });
            match watched {
                Ok(watch) => drop(self.paths.entry(watch).or_default().insert(path.to_owned())),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                Err(_) => self.is_complete = false,
            }
        }
    }

    /// Waits for a change or until `end` turns readable. Gives the paths that may have changed.
    pub(super) fn wait(&mut self, end: BorrowedFd<'_>) -> BTreeSet<PathBuf> {
        let sources = [Some(end), self.inotify.as_ref().map(AsFd::as_fd)];
        let mut sources: Vec<PollFd<'_>> =
            sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let time_left = WITHOUT_INOTIFY.saturating_sub(self.last_full_look.elapsed());
        let limit = Timespec::try_from(time_left).ok().filter(|_| !self.is_complete);
        let _ = poll(&mut sources, limit.as_ref());
        let mut changed = BTreeSet::new();
        if !self.is_complete && self.last_full_look.elapsed() >= WITHOUT_INOTIFY {
            self.last_full_look = Instant::now();
            changed.insert(PathBuf::from("/"));
        }
        let Some(inotify) = &self.inotify else { return changed };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                changed.insert(PathBuf::from("/"));
            } else if event.events().contains(ReadFlags::IGNORED) {
                self.paths.remove(&event.wd());
            } else if let (Some(paths), Some(name)) =
                (self.paths.get(&event.wd()), event.file_name())
            {
                changed
                    .extend(paths.iter().map(|path| path.join(OsStr::from_bytes(name.to_bytes()))));
            }
            // One read a round, so that a stream of changes cannot hold up a repair.
            if events.is_buffer_empty() {
                break;
            }
        }
        changed
    }
}

impl Drop for WatchedDirectories {
    fn drop(&mut self) {
        let _ = self.inotify.take().map(close_in_background);
    }
}
