//! Moving through directories by descriptor, at any depth and through no symlink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::stat::{FchmodatFlags, fchmodat};
use rayon::prelude::*;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::host::file::{self, LastLink};
use crate::text::from_bytes;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Down to this depth, directories stay open and threads share them. Beneath it, a parent is closed
/// while its child is open, so that no depth runs out of descriptors.
const SHALLOW: usize = 12;

/// The walks call themselves for each level, and a thread's stack has room for this many.
pub(super) const DEEPEST: usize = 10_000;

/// Seconds and nanoseconds since 1970.
pub(super) type Time = (i64, u32);

/// What `stat` says, in types that are the same on every platform.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileStatus {
    pub(super) device: u64,
    pub(super) inode: u64,
    /// With the file's type.
    pub(super) mode: u32,
    pub(super) owner: (u32, u32),
    pub(super) size: u64,
    pub(super) links: u64,
    pub(super) modified: Time,
    /// The time of the last change of any kind. Unlike `modified`, a program cannot set it.
    pub(super) changed: Time,
}

impl FileStatus {
    pub(super) fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::new(&fs::fstat(file)?))
    }

    pub(super) fn at(directory: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<Self> {
        Ok(Self::new(&fs::statat(directory, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)?))
    }

    pub(super) fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    pub(super) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    fn new(stat: &Stat) -> Self {
        Self {
            device: stat.st_dev as u64,
            inode: stat.st_ino as u64,
            mode: stat.st_mode as u32,
            owner: (stat.st_uid, stat.st_gid),
            size: stat.st_size as u64,
            links: stat.st_nlink as u64,
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as u32),
        }
    }
}

/// The open directory that a walk has reached.
#[derive(Clone)]
pub(super) struct Directory {
    descriptor: Arc<OwnedFd>,
    /// For messages and decisions only. It may be too long for a system call.
    pub(super) path: PathBuf,
    pub(super) depth: usize,
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Directory {
    /// The directory that holds an absolute path, and the path's last name. No symlink is followed.
    /// On Linux this needs no right to list a directory, and the result cannot be listed.
    pub(super) fn holding(path: &Path) -> io::Result<(Self, &OsStr)> {
        #[cfg(target_os = "linux")]
        const FLAGS: OFlags = DIRECTORY.union(OFlags::PATH);
        #[cfg(not(target_os = "linux"))]
        const FLAGS: OFlags = DIRECTORY;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let top = fs::open("/", FLAGS, Mode::empty())?;
        let step = |above: OwnedFd, name| fs::openat(above, name, FLAGS, Mode::empty());
        let descriptor = Arc::new(parent.iter().skip(1).try_fold(top, step)?);
        Ok((Self { descriptor, path: parent.to_owned(), depth: 0 }, name))
    }

    /// Does `work` in a directory of this one. If that is the caller's own and lacks the owner's
    /// `rights`, it has them for the moment. Gives the directory too.
    ///
    /// The inner error says that the directory could not be opened. The outer one says that the way
    /// back was lost, after which `self` is of no use.
    pub(super) fn inside<T>(
        &mut self,
        (name, status): (&OsStr, &FileStatus),
        rights: u32,
        work: impl FnOnce(&mut Self) -> T,
    ) -> io::Result<io::Result<(T, OwnedFd)>> {
        let is_widened = widen_mode(self.as_fd(), name, status, rights);
        let child = match open(&*self, name) {
            Ok(child) => Arc::new(child),
            Err(cause) => return Ok(Err(cause)),
        };
        let identity = (self.depth >= SHALLOW).then(|| FileStatus::of(&*self)).transpose()?;
        let mut parent = Some(std::mem::replace(&mut self.descriptor, child));
        parent.take_if(|_| identity.is_some());
        self.path.push(name);
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        self.path.pop();

        let parent = match parent {
            Some(parent) => parent,
            None => Arc::new(open(&*self, "..")?),
        };
        if let Some(before) = identity
            && FileStatus::of(&parent)?.identity() != before.identity()
        {
            return Err(io::Error::other("a directory in it was moved meanwhile"));
        }
        let child = std::mem::replace(&mut self.descriptor, parent);
        let child = Arc::try_unwrap(child).or_else(|shared| shared.try_clone())?;
        if is_widened {
            fs::fchmod(&child, permissions(status.mode))?;
        }
        Ok(Ok((outcome, child)))
    }

    /// Does `work` for each item, on several threads unless the order of the items matters.
    pub(super) fn each<I: Sync, T: Send, E: Send>(
        &mut self,
        items: &[I],
        is_in_order: bool,
        work: impl Fn(&mut Self, &I) -> Result<T, E> + Send + Sync,
    ) -> Result<Vec<T>, E> {
        if is_in_order || self.depth >= SHALLOW {
            return items.iter().map(|item| work(self, item)).collect();
        }
        // Files are too quick to be worth sharing out one by one, unless there are few of them.
        let batch = (items.len() / 8).clamp(1, 16);
        items.par_iter().with_min_len(batch).map_with(self.clone(), work).collect()
    }

    /// Whether something is mounted here, even a directory of the parent's own file system.
    pub(super) fn is_mount(&self) -> bool {
        #[cfg(target_os = "linux")]
        if let Ok(status) = fs::statx(self, c"", AtFlags::EMPTY_PATH, fs::StatxFlags::empty()) {
            return status.stx_attributes.contains(fs::StatxAttributes::MOUNT_ROOT);
        }
        let devices = [".", ".."].map(|name| FileStatus::at(self, name).ok().map(|it| it.device));
        devices[0] != devices[1]
    }
}

pub(super) fn open(parent: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<OwnedFd> {
    Ok(fs::openat(parent, name.as_ref(), DIRECTORY, Mode::empty())?)
}

/// The names in a directory, in the order of their bytes. The descriptor must not have been read.
pub(super) fn names(directory: impl AsFd) -> io::Result<Vec<OsString>> {
    #[cfg(target_os = "linux")]
    let mut buffer: Vec<u8> = Vec::with_capacity(1 << 15);
    #[cfg(target_os = "linux")]
    let mut entries = fs::RawDir::new(directory, buffer.spare_capacity_mut());
    #[cfg(not(target_os = "linux"))]
    let mut entries = fs::Dir::read_from(directory)?;

    let mut names = Vec::new();
    #[allow(clippy::while_let_on_iterator, reason = "RawDir is no iterator")]
    while let Some(entry) = entries.next() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(from_bytes(name)),
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Opens a regular file. If something else has taken its place, that fails with `ELOOP`.
pub(super) fn open_file(parent: impl AsFd, name: &OsStr) -> io::Result<(File, FileStatus)> {
    /// Without this, each file that is read has to be written to disk again.
    #[cfg(target_os = "linux")]
    const KEEP_ACCESS_TIME: OFlags = OFlags::NOATIME;
    #[cfg(not(target_os = "linux"))]
    const KEEP_ACCESS_TIME: OFlags = OFlags::empty();
    let open = |flags| file::open_examined(&parent, name, LastLink::Refuse, flags);
    let opened = match open(KEEP_ACCESS_TIME) {
        // Only the owner may ask for that.
        Err(cause) if Errno::from_io_error(&cause) == Some(Errno::PERM) => open(OFlags::empty()),
        opened => opened,
    };
    let (file, stat) = opened?.ok_or(Errno::LOOP)?;
    Ok((file, FileStatus::new(&stat)))
}

/// Opens the regular file at an absolute path, through no symlink.
pub(super) fn open_file_at(path: &Path) -> io::Result<File> {
    let (parent, name) = Directory::holding(path)?;
    Ok(file::open_at(parent, name.as_ref(), LastLink::Refuse)?.ok_or(Errno::LOOP)?)
}

/// Creates a file that only its owner can open.
pub(super) fn create_file(parent: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name.as_ref(), flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Creates a directory that only its owner can open, unless the name is taken.
pub(super) fn create(parent: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<()> {
    match fs::mkdirat(parent, name.as_ref(), Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Puts a file or a directory on disk. Some file systems cannot do that for a directory.
pub(super) fn flush(file: impl AsFd) -> io::Result<()> {
    match fs::fsync(file) {
        Ok(()) | Err(Errno::INVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Puts the whole file system on disk. For many files, that is far quicker than `flush` for each.
/// But it also waits for what other programs have written.
pub(super) fn flush_file_system(directory: impl AsFd) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(fs::syncfs(directory)?);
    #[cfg(not(target_os = "linux"))]
    {
        fs::sync();
        flush(directory)
    }
}

pub(super) fn permissions(mode: u32) -> Mode {
    Mode::from_raw_mode((mode & 0o7777) as _)
}

/// Sets the mode of an entry, and never that of what a symlink leads to.
pub(super) fn set_mode(parent: BorrowedFd<'_>, name: &OsStr, mode: u32) -> io::Result<()> {
    let mode = nix::sys::stat::Mode::from_bits_truncate(mode as _);
    Ok(fchmodat(parent, name, mode, FchmodatFlags::NoFollowSymlink)?)
}

/// Gives the owner `rights` to an entry of the caller's own that lacks them. True if it did.
pub(super) fn widen_mode(
    parent: BorrowedFd<'_>,
    name: &OsStr,
    status: &FileStatus,
    rights: u32,
) -> bool {
    status.mode & rights != rights
        && !rustix::process::geteuid().is_root()
        && set_mode(parent, name, status.mode | rights).is_ok()
}

/// Removes a path of our own with all that is beneath it, read-only directories too.
pub(super) fn remove_all(path: &Path) -> io::Result<()> {
    fn remove(parent: &mut Directory, name: &OsStr) -> io::Result<()> {
        let Some(status) = crate::host::unless_absent(FileStatus::at(&*parent, name))? else {
            return Ok(());
        };
        if status.kind() != FileType::Directory {
            return Ok(fs::unlinkat(parent, name, AtFlags::empty())?);
        }
        let empty =
            |inner: &mut Directory| names(&*inner)?.iter().try_for_each(|name| remove(inner, name));
        parent.inside((name, &status), 0o700, empty)??.0?;
        Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }
    let (mut parent, name) = Directory::holding(path)?;
    remove(&mut parent, name)
}

/// Takes `.` and `..` out of an absolute path, without looking at the disk.
pub(super) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for name in path.components() {
        match name.as_os_str().as_bytes() {
            b".." => drop(normal.pop()),
            b"." => {}
            _ => normal.push(name),
        }
    }
    normal
}
