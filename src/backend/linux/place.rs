//! Working by descriptor: opening the very object that the plan resolved, copying it, mounting on it.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::plan::{Kind, Object};
use crate::text::quote;

/// Opens an absolute path.
pub(super) fn open(path: &Path, expected: Object) -> Result<OwnedFd> {
    open_beneath(fs::CWD, "".as_ref(), path, expected)
}

/// Opens `path` starting from `directory`, which stands for its ancestor `base`.
pub(super) fn open_beneath(
    directory: impl AsFd,
    base: &Path,
    path: &Path,
    expected: Object,
) -> Result<OwnedFd> {
    let rest = path.strip_prefix(base).unwrap_or(path);
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let action = format_args!("open {}", quote(path));
    let opened = match fs::openat2(directory, rest, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Err(changed(path)),
        Err(Errno::ACCESS) => {
            let error = Error::os(ErrorKind::Path, &action, Errno::ACCESS.into());
            return Err(error.and("check who may enter its parent directories"));
        }
        opened => opened.step(action)?,
    };
    let stat = fs::fstat(&opened).step(action)?;
    let is_expected = match (expected.id, expected.kind) {
        // An inode's number is used again once it is freed, so the number alone is not enough.
        _ if (FileType::from_raw_mode(stat.st_mode) == FileType::Symlink)
            != (expected.kind == Kind::Symlink) =>
        {
            false
        }
        (Some(id), _) => id == (stat.st_dev, stat.st_ino),
        (None, Kind::Directory) => FileType::from_raw_mode(stat.st_mode) == FileType::Directory,
        (None, _) => FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile,
    };
    if is_expected { Ok(opened) } else { Err(changed(path)) }
}

#[cold]
pub(super) fn changed(path: &Path) -> Error {
    error!(Path, "{} changed after the rules were resolved; try again", quote(path))
}

/// A detached copy of the mounts at and beneath `source`, as writable as they are now.
pub(super) fn clone(source: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    open_tree(source, c"", flags | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE)
        .step(format_args!("copy the mount for {}", quote(path)))
}

pub(super) fn put(mount: &OwnedFd, target: impl AsFd, path: &Path) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, c"", target, c"", flags).step(format_args!("mount over {}", quote(path)))
}
