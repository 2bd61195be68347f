//! Working by descriptor: opening the very object that the plan resolved, copying it, mounting on it.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::boundary::{Kind, Object, Target};
use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::text::quote;

const CLONE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE);

/// What must be found at a path.
#[derive(Clone, Copy)]
pub(super) enum Expected {
    Object(Object),
    /// Anything of this kind, where planning could not know the object.
    Kind(Kind),
}

impl From<&Target> for Expected {
    fn from(target: &Target) -> Self {
        match target {
            Target::Existing(object) => Self::Object(*object),
            Target::ToCreate(_) | Target::InOverlay(_) => Self::Kind(target.kind()),
        }
    }
}

/// Opens an absolute path.
pub(super) fn open(path: &Path, expected: Expected) -> Result<OwnedFd> {
    open_from(fs::CWD, path.as_os_str(), path, expected)
}

/// A path that has been checked, and a descriptor for it in one particular mount.
pub(super) struct Base<'a> {
    pub(super) path: &'a Path,
    pub(super) descriptor: OwnedFd,
}

impl Base<'_> {
    /// The part of a path beneath this one.
    pub(super) fn rest<'p>(&self, path: &'p Path) -> &'p OsStr {
        let rest =
            path.as_os_str().as_bytes().get(self.path.as_os_str().len()..).unwrap_or_default();
        OsStr::from_bytes(rest.strip_prefix(b"/").unwrap_or(rest))
    }

    pub(super) fn open(&self, path: &Path, expected: Expected) -> Result<OwnedFd> {
        let rest = self.rest(path);
        if rest.is_empty() {
            return self.descriptor.try_clone().step(format_args!("open {}", quote(path)));
        }
        open_from(&self.descriptor, rest, path, expected)
    }

    /// As `clone`, for a path at or beneath this one.
    pub(super) fn clone_of(&self, path: &Path, expected: Expected) -> Result<OwnedFd> {
        let rest = self.rest(path);
        if rest.is_empty() || rest.as_bytes().contains(&b'/') {
            return clone(self.open(path, expected)?, path);
        }
        // A single name cannot pass through a symlink, so it need not be opened first.
        let flags = CLONE | OpenTreeFlags::AT_SYMLINK_NOFOLLOW | OpenTreeFlags::AT_NO_AUTOMOUNT;
        let action = format_args!("copy the mount for {}", quote(path));
        verify(open_tree(&self.descriptor, rest, flags), &action, path, expected)
    }
}

fn open_from(
    directory: impl AsFd,
    rest: &OsStr,
    path: &Path,
    expected: Expected,
) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = fs::openat2(directory, rest, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    verify(opened, &format_args!("open {}", quote(path)), path, expected)
}

fn verify(
    opened: rustix::io::Result<OwnedFd>,
    action: &dyn Display,
    path: &Path,
    expected: Expected,
) -> Result<OwnedFd> {
    let opened = match opened {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Err(changed(path)),
        Err(Errno::ACCESS) => {
            let error = Error::os(ErrorKind::Path, action, Errno::ACCESS.into());
            return Err(error.and("check who may enter its parent directories"));
        }
        opened => opened.step(action)?,
    };
    let is_expected = match (identify(&opened, path)?, expected) {
        (found, Expected::Object(object)) => found == object,
        (found, Expected::Kind(kind)) => found.kind == kind,
    };
    if is_expected { Ok(opened) } else { Err(changed(path)) }
}

/// An inode's number is used again once it is freed, so its kind is part of the answer.
pub(super) fn identify(opened: &OwnedFd, path: &Path) -> Result<Object> {
    let stat = fs::fstat(opened).step(format_args!("examine {}", quote(path)))?;
    let kind = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Kind::Directory,
        FileType::RegularFile => Kind::File,
        FileType::Symlink => Kind::Symlink,
        FileType::Fifo => Kind::Fifo,
        FileType::Socket => Kind::Socket,
        _ => Kind::Device,
    };
    Ok(Object { kind, id: (stat.st_dev, stat.st_ino) })
}

#[cold]
pub(super) fn changed(path: &Path) -> Error {
    error!(Path, "{} changed after the rules were resolved; try again", quote(path))
}

/// Keeps a failure that one path's permissions caused from being taken for the host's refusal.
#[cold]
pub(super) fn blame_path(error: Error) -> Error {
    match error.errno {
        Some(libc::EACCES) => error.with_kind(ErrorKind::Path).and("check who owns its parent"),
        _ => error,
    }
}

/// A detached copy of the mounts at and beneath `source`, as writable as they are now.
pub(super) fn clone(source: impl AsFd, path: &Path) -> Result<OwnedFd> {
    open_tree(source, c"", CLONE | OpenTreeFlags::AT_EMPTY_PATH)
        .step(format_args!("copy the mount for {}", quote(path)))
}

pub(super) fn put(mount: &OwnedFd, target: impl AsFd, path: &Path) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, c"", target, c"", flags).step(format_args!("mount over {}", quote(path)))
}
