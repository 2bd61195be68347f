//! Copying and comparing one file: its bytes, its holes and its attributes.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, SeekFrom, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::directory::{self, Facts};
use super::progress::Meter;
use crate::host::file::{self, LastLink};

const CHUNK: usize = 1 << 17;

const SMALLEST_HOLE: u64 = 4096;

/// On macOS, `SEEK_DATA` from inside data skips to the next region of data.
const CAN_FIND_HOLES: bool = cfg!(target_os = "linux");

/// Without this, each file that is read has to be written to disk again. Only an owner may ask for it.
#[cfg(target_os = "linux")]
const KEEP_ACCESS_TIME: OFlags = OFlags::NOATIME;
#[cfg(not(target_os = "linux"))]
const KEEP_ACCESS_TIME: OFlags = OFlags::empty();

/// Opens a regular file. If something else has taken its place, that fails with `ELOOP`.
pub(crate) fn open(directory: BorrowedFd<'_>, name: &CStr) -> io::Result<(File, Facts)> {
    let open = |flags| file::open_examined(directory, name, LastLink::Refuse, flags);
    let opened = match open(KEEP_ACCESS_TIME) {
        Err(cause) if Errno::from_io_error(&cause) == Some(Errno::PERM) => open(OFlags::empty()),
        opened => opened,
    };
    let (file, stat) = opened?.ok_or(Errno::LOOP)?;
    Ok((file, Facts::new(&stat)))
}

/// As `open`, but a file of the caller's own is made readable for the moment.
pub(crate) fn open_own(
    directory: BorrowedFd<'_>,
    name: &CStr,
    facts: &Facts,
) -> io::Result<(File, Facts)> {
    if !directory::widen_mode(directory, name, facts, 0o400) {
        return open(directory, name);
    }
    let opened = open(directory, name);
    directory::set_mode(directory, name, facts.mode)?;
    let (file, _) = opened?;
    Facts::of(&file).map(|facts| (file, facts))
}

pub(crate) fn create(directory: BorrowedFd<'_>, name: &CStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

pub(crate) struct Copier {
    /// Only root can give a copy the owner of its original.
    keeps_owners: bool,
    /// Empty until a file is read.
    buffer: Vec<u8>,
}

impl Copier {
    pub(crate) fn new() -> Self {
        Self { keeps_owners: rustix::process::geteuid().is_root(), buffer: Vec::new() }
    }

    /// Copies the first `facts.size` bytes, so a file that keeps growing cannot hold up the launch.
    pub(crate) fn copy(
        &mut self,
        (source, facts): (&File, &Facts),
        (directory, name): (BorrowedFd<'_>, &CStr),
        meter: &Meter,
    ) -> io::Result<File> {
        // A clone takes the original's flags, and some of those would forbid changing its mode.
        #[cfg(target_os = "macos")]
        if fs::fstat(source)?.st_flags == 0
            && fs::fclonefileat(source, directory, name, fs::CloneFlags::NOOWNERCOPY).is_ok()
        {
            return Ok(open(directory, name)?.0);
        }
        let copy = create(directory, name)?;
        #[cfg(target_os = "linux")]
        if fs::ioctl_ficlone(&copy, source).is_ok() {
            return Ok(copy);
        }
        self.buffer.resize(2 * CHUNK, 0);
        let may_have_holes = CAN_FIND_HOLES && facts.size > SMALLEST_HOLE;
        let (mut offset, mut hole) = (0, if may_have_holes { 0 } else { facts.size });
        while offset < facts.size {
            if offset == hole {
                let Some(data) = next_data(source, offset, facts.size) else { break };
                let found = fs::seek(source, SeekFrom::Hole(data)).ok().filter(|&end| end > data);
                (offset, hole) = (data, found.unwrap_or(u64::MAX).min(facts.size));
            }
            let wanted = (hole - offset).min(CHUNK as u64) as usize;
            let length = source.read_at(&mut self.buffer[..wanted], offset)?;
            if length == 0 {
                break;
            }
            copy.write_all_at(&self.buffer[..length], offset)?;
            meter.count_bytes(length);
            offset += length as u64;
        }
        if offset < facts.size {
            copy.set_len(facts.size)?;
        }
        Ok(copy)
    }

    /// Whether two files of one size hold the same bytes. False if either cannot be read.
    pub(crate) fn are_equal(&mut self, files: [&File; 2], size: u64, meter: &Meter) -> bool {
        self.buffer.resize(2 * CHUNK, 0);
        let (first, second) = self.buffer.split_at_mut(CHUNK);
        let mut offset: u64 = 0;
        while let Some(data) = files.iter().filter_map(|file| next_data(file, offset, size)).min() {
            let length = (size - data).min(CHUNK as u64) as usize;
            let (first, second) = (&mut first[..length], &mut second[..length]);
            let read = files[0].read_exact_at(first, data);
            let read = read.and_then(|()| files[1].read_exact_at(second, data));
            meter.count_bytes(length);
            if read.is_err() || first != second {
                return false;
            }
            offset = data + length as u64;
        }
        true
    }

    /// Whether `copy` has the type, mode and owner that a new copy of `original` would get.
    pub(crate) fn has_attributes(&self, copy: &Facts, original: &Facts) -> bool {
        copy.kind == original.kind
            && (copy.kind == FileType::Symlink || copy.mode == self.mode_for(original))
            && (copy.owner == original.owner || !self.keeps_owners)
    }

    pub(crate) fn set_attributes(&self, copy: impl AsFd, original: &Facts) -> io::Result<()> {
        fs::fchmod(&copy, Mode::from_raw_mode(self.mode_for(original) as _))?;
        fs::futimens(&copy, &times(original))?;
        self.set_owner(original, |user, group| fs::fchown(&copy, user, group))
    }

    pub(crate) fn copy_symlink(
        &self,
        (target, original): (&CStr, &Facts),
        (directory, name): (BorrowedFd<'_>, &CStr),
    ) -> io::Result<()> {
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        fs::symlinkat(target, directory, name)?;
        fs::utimensat(directory, name, &times(original), flags)?;
        self.set_owner(original, |user, group| fs::chownat(directory, name, user, group, flags))
    }

    pub(crate) fn set_owner(
        &self,
        original: &Facts,
        change: impl FnOnce(Option<Uid>, Option<Gid>) -> rustix::io::Result<()>,
    ) -> io::Result<()> {
        if !self.keeps_owners {
            return Ok(());
        }
        let (user, group) = original.owner;
        match change(Some(Uid::from_raw_unchecked(user)), Some(Gid::from_raw_unchecked(group))) {
            // In a container, root may lack the capability or the id. The content matters more.
            Err(Errno::PERM | Errno::INVAL) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// A file loses its set-id bits. What we could read only through the group's or others' rights
    /// must stay readable once it is ours.
    pub(crate) fn mode_for(&self, original: &Facts) -> u32 {
        let is_directory = original.kind == FileType::Directory;
        let (kept, readable) = if is_directory { (0o7777, 0o500) } else { (0o777, 0o400) };
        original.mode & kept | if self.keeps_owners { 0 } else { readable }
    }
}

/// The first offset in `from..size` that is not in a hole.
fn next_data(file: &File, from: u64, size: u64) -> Option<u64> {
    // A file of one block is not worth the question.
    if from >= size || size <= SMALLEST_HOLE || !CAN_FIND_HOLES {
        return (from < size).then_some(from);
    }
    match fs::seek(file, SeekFrom::Data(from)) {
        Err(Errno::NXIO) => None,
        // A file system that cannot tell has no holes.
        found => Some(found.unwrap_or(from).max(from)).filter(|&data| data < size),
    }
}

fn times(original: &Facts) -> Timestamps {
    let unchanged = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT };
    Timestamps { last_access: unchanged, last_modification: original.modified }
}
