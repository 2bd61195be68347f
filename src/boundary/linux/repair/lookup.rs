//! Looking paths up without following a symlink, in any of their components.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::Result;

use crate::text::from_bytes;

/// A handle for what is at `path`, even if that is a symlink.
pub(crate) fn open(from: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub(crate) fn status(from: impl AsFd, path: &Path) -> Result<Statx> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
    fs::statx(open(from, path)?, c"", AtFlags::EMPTY_PATH, wanted)
}

/// The status of an absolute path as the host has it, and not as the command sees it.
pub(crate) fn on_host(path: &Path) -> Option<Statx> {
    status(fs::CWD, path).ok()
}

/// The entries of a directory beneath `top`. There are none if a symlink or a mount is on the way.
pub(crate) fn entries(top: &OwnedFd, directory: &Path) -> Vec<(OsString, FileType)> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let listing = fs::openat2(top, directory, flags, Mode::empty(), resolve).and_then(Dir::new);
    let all = listing.into_iter().flatten().map_while(Result::ok);
    let all = all.map(|entry| (from_bytes(entry.file_name().to_bytes()), entry.file_type()));
    all.filter(|(name, _)| name != "." && name != "..").collect()
}

pub(crate) fn file_type(status: &Statx) -> FileType {
    FileType::from_raw_mode(status.stx_mode.into())
}

/// The time of the last change to the content, in seconds and nanoseconds.
pub(crate) fn modified(status: &Statx) -> (i64, u32) {
    (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec)
}

/// Device, inode and time of birth. A freed inode's number is often the next to be used.
pub(crate) type FileIdentity = ((u32, u32), u64, (i64, u32));

pub(crate) fn identity(status: &Statx) -> FileIdentity {
    let birth = (status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    ((status.stx_dev_major, status.stx_dev_minor), status.stx_ino, birth)
}
