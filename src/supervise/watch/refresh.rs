//! Showing the host's later changes in the overlays.
//!
//! An overlay remembers what each name led to, and the kernel forgets all unused names when the
//! overlay is reconfigured. Nothing can watch a whole home directory, so that is done by the clock.
//! The files' contents stay cached, and a name is looked up again in microseconds.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::mount::{self, FsPickFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::lookup;
use super::view::CommandView;
use crate::boundary::linux::overlay::{LARGEST_COPY, copy_file};
use crate::boundary::{Access, Spec};
use crate::error::{Result, Step};
use crate::supervise::EndOfRun;
use crate::text::quote;

/// The manual promises two seconds.
const INTERVAL: Duration = Duration::from_millis(1500);

/// How long the directories that the command has written in stay open after its last write.
const KEEP_OPEN: Duration = Duration::from_secs(10);

/// Refreshes the overlays until the run ends. This process joins the command's namespaces for good.
pub(super) fn until(end: &EndOfRun, spec: &Spec, view: &CommandView) -> Result<()> {
    let _ = rustix::thread::set_name(c"ib-overlays");
    let Some(stand_ins) = &view.stand_ins else { return Ok(()) };
    let mut rebuilt = rebuilt_directories(spec, view);
    // A short run is spared the rest.
    if end.comes_within(INTERVAL) {
        return Ok(());
    }
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // The old ones are closed after the new ones are open, and other work needs descriptors too.
    let most_open = limit.maximum.map_or(usize::MAX, |limit| limit as usize / 3);
    view.namespaces.join()?;
    let mut overlays = Vec::new();
    for (upper, path) in view.overlays() {
        overlays.extend(Overlay::open(view, upper, &path)?);
    }

    let (mut room, mut last_write) = (None, Instant::now());
    let mut _kept_open = Vec::new();
    loop {
        let began = Instant::now();
        let layers = fs::fstatfs(stand_ins).step("examine the overlays")?;
        let before = room.replace((layers.f_ffree, layers.f_bfree));
        if before.is_none_or(|(free_files, _)| free_files != layers.f_ffree) {
            let written = overlays.iter().flat_map(Overlay::written_directories);
            _kept_open = written.take(most_open).collect();
        }
        if before != room {
            last_write = began;
        } else if last_write.elapsed() > KEEP_OPEN {
            _kept_open.clear();
        }
        for overlay in &overlays {
            mount::fsconfig_reconfigure(&overlay.settings).step("refresh an overlay")?;
        }
        rebuilt.iter_mut().for_each(|directory| directory.copy_changes(spec));
        if end.comes_within(INTERVAL.saturating_sub(began.elapsed()).max(INTERVAL / 2)) {
            return Ok(());
        }
    }
}

struct Overlay {
    top: OwnedFd,
    upper: OwnedFd,
    settings: OwnedFd,
}

impl Overlay {
    /// `None` means that the host has replaced its path, or that the command has closed the way.
    fn open(view: &CommandView, upper: OwnedFd, path: &Path) -> Result<Option<Self>> {
        let is_overlay = |top: &OwnedFd| has_type(top, libc::OVERLAYFS_SUPER_MAGIC);
        let Some(top) = view.open(path).ok().filter(is_overlay) else { return Ok(None) };
        let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
        let settings = mount::fspick(&top, c"", flags)
            .step(format_args!("open the overlay at {} with fspick", quote(path)))?;
        Ok(Some(Self { top, upper, settings }))
    }

    /// Opens the directories that the command has made or written in. A directory that the overlay
    /// has forgotten comes back with another inode number, and tar would then fail with "Directory
    /// renamed before its status could be extracted". An open directory is not forgotten.
    fn written_directories(&self) -> impl Iterator<Item = OwnedFd> {
        directories(&self.upper).into_iter().flat_map(|path| lookup::open(&self.top, &path))
    }
}

fn has_type(handle: &OwnedFd, magic: libc::c_long) -> bool {
    fs::fstatfs(handle).is_ok_and(|system| system.f_type == magic)
}

/// `top` and the directories beneath it, relative to it. A mount is listed, and is not entered.
fn directories(top: &OwnedFd) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::from(".")]);
    while let Some(path) = pending.pop() {
        let entries = lookup::entries(top, &path).into_iter();
        let inner = entries.filter(|(_, kind)| *kind == FileType::Directory);
        pending.extend(inner.map(|(name, _)| path.join(name)));
        found.push(path);
    }
    found
}

/// A directory with a mount beneath it. It has no overlay, and holds copies of the host's files.
struct RebuiltDirectory {
    path: PathBuf,
    host: OwnedFd,
    copy: OwnedFd,
    /// The version of each of the host's files that was copied.
    copied: BTreeMap<OsString, Version>,
}

/// A file's size and time of modification, which a copy has too.
type Version = (i64, i64, u64);

fn rebuilt_directories(spec: &Spec, view: &CommandView) -> Vec<RebuiltDirectory> {
    let mut found = Vec::new();
    for rule in spec.rules.iter().filter(|rule| rule.access == Access::Overlay) {
        let is_rebuilt = |top: &OwnedFd| has_type(top, libc::TMPFS_MAGIC);
        let Some(top) = view.open(&rule.path).ok().filter(is_rebuilt) else { continue };
        for rest in directories(&top) {
            let path: PathBuf = rule.path.join(&rest).components().collect();
            let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
            let copy =
                fs::openat2(&top, &rest, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
            if let (Ok(host), Ok(copy)) = (lookup::open(fs::CWD, &path), copy) {
                found.push(RebuiltDirectory { copied: versions(&host), path, host, copy });
            }
        }
    }
    found
}

impl RebuiltDirectory {
    /// Repeats what the host has done to its files, except to those that the command has changed.
    fn copy_changes(&mut self, spec: &Spec) {
        let before = std::mem::replace(&mut self.copied, versions(&self.host));
        let removed = before.keys().filter(|name| !self.copied.contains_key(*name));
        for name in self.copied.keys().chain(removed) {
            let is_untouched =
                || status(&self.copy, name).as_ref().map(version).as_ref() == before.get(name);
            if self.copied.get(name) != before.get(name)
                && spec.rules_within(&self.path.join(name)).is_empty()
                && is_untouched()
            {
                let _ = fs::unlinkat(&self.copy, name, AtFlags::empty());
                // A file that was removed, or that cannot be read, has no copy.
                let _ = self.copy_again(name);
            }
        }
    }

    fn copy_again(&self, name: &OsStr) -> std::io::Result<()> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let source = fs::openat(&self.host, name, flags, Mode::empty())?;
        let status = fs::fstat(&source)?;
        copy_file(source, &self.copy, name, &status)
    }
}

/// The files in a directory that are small enough to be copied.
fn versions(directory: &OwnedFd) -> BTreeMap<OsString, Version> {
    let mut files = BTreeMap::new();
    for (name, kind) in lookup::entries(directory, ".".as_ref()) {
        if kind == FileType::RegularFile
            && let Some(status) = status(directory, &name).filter(|it| it.st_size <= LARGEST_COPY)
        {
            files.insert(name, version(&status));
        }
    }
    files
}

fn status(directory: &OwnedFd, name: &OsStr) -> Option<Stat> {
    fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()
}

fn version(status: &Stat) -> Version {
    (status.st_size, status.st_mtime, status.st_mtime_nsec)
}
