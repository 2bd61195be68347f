//! Moving through directories by descriptor, at any depth and through no symlink.

use std::collections::HashSet;
use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, mem};

use nix::sys::stat::{FchmodatFlags, fchmodat};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec};
use rustix::io::Errno;
use rustix::path::Arg;

pub(crate) const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// What `stat` says, in types that are the same on every platform.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Facts {
    pub(crate) kind: FileType,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    /// Without the file's type.
    pub(crate) mode: u32,
    pub(crate) owner: (u32, u32),
    pub(crate) size: u64,
    /// The room that it takes on the disk, in bytes.
    pub(crate) allocated: u64,
    pub(crate) links: u64,
    pub(crate) modified: Timespec,
    /// The time of the last change of any kind. Unlike `modified`, a program cannot set it.
    pub(crate) changed: Timespec,
}

impl Facts {
    pub(crate) fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::new(&fs::fstat(file)?))
    }

    pub(crate) fn at(directory: impl AsFd, name: impl Arg) -> io::Result<Self> {
        Ok(Self::new(&fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    pub(crate) fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    /// Whether the caller owns it, or is root.
    pub(crate) fn is_ours(&self) -> bool {
        [0, self.owner.0].contains(&rustix::process::geteuid().as_raw())
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    pub(crate) fn new(stat: &Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            device: stat.st_dev as u64,
            inode: stat.st_ino as u64,
            mode: stat.st_mode as u32 & 0o7777,
            owner: (stat.st_uid, stat.st_gid),
            size: stat.st_size as u64,
            allocated: stat.st_blocks as u64 * 512,
            links: stat.st_nlink as u64,
            modified: Timespec { tv_sec: stat.st_mtime as _, tv_nsec: stat.st_mtime_nsec as _ },
            changed: Timespec { tv_sec: stat.st_ctime as _, tv_nsec: stat.st_ctime_nsec as _ },
        }
    }
}

pub(crate) fn open(parent: impl AsFd, name: impl Arg) -> io::Result<OwnedFd> {
    Ok(fs::openat(parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?)
}

pub(crate) fn create(parent: BorrowedFd<'_>, name: impl Arg + Copy) -> io::Result<OwnedFd> {
    fs::mkdirat(parent, name, Mode::RWXU)?;
    open(parent, name)
}

/// Opens an absolute path, and fails if any part of it has become a symlink.
pub(crate) fn open_resolved(path: &Path) -> io::Result<OwnedFd> {
    open(locate(path)?, c".")
}

/// As `open_resolved`, for a directory that is not going to be listed. On Linux that needs no right
/// to read it.
pub(crate) fn locate(path: &Path) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    {
        let flags = DIRECTORY | OFlags::NOFOLLOW | OFlags::PATH;
        let top = fs::open("/", flags, Mode::empty())?;
        let step = |parent: OwnedFd, name| fs::openat(parent, name, flags, Mode::empty());
        Ok(path.iter().skip(1).try_fold(top, step)?)
    }
    #[cfg(not(target_os = "linux"))]
    {
        #[cfg(target_os = "macos")]
        const NO_SYMLINK: OFlags = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32);
        #[cfg(not(target_os = "macos"))]
        const NO_SYMLINK: OFlags = OFlags::NOFOLLOW;
        Ok(fs::open(path, DIRECTORY | NO_SYMLINK, Mode::empty())?)
    }
}

/// Sets the mode of an entry, and never that of what a symlink leads to.
pub(crate) fn set_mode(parent: BorrowedFd<'_>, name: &CStr, mode: u32) -> io::Result<()> {
    let mode = nix::sys::stat::Mode::from_bits_truncate(mode as _);
    Ok(fchmodat(parent, name, mode, FchmodatFlags::NoFollowSymlink)?)
}

/// Gives the owner `rights` to an entry of the caller's own that lacks them. True if it did.
pub(crate) fn widen_mode(parent: BorrowedFd<'_>, name: &CStr, facts: &Facts, rights: u32) -> bool {
    facts.mode & rights != rights
        && !rustix::process::geteuid().is_root()
        && set_mode(parent, name, facts.mode | rights).is_ok()
}

/// A directory whose mode has been widened. Dropping this puts the mode back.
pub(crate) struct WidenedMode {
    directory: OwnedFd,
    mode: u32,
}

impl Drop for WidenedMode {
    fn drop(&mut self) {
        let _ = fs::fchmod(&self.directory, Mode::from_raw_mode(self.mode as _));
    }
}

/// A directory that has just been opened.
pub(crate) struct OpenedDirectory {
    pub(crate) descriptor: OwnedFd,
    /// With the mode from before it was widened.
    pub(crate) facts: Facts,
    pub(crate) widened: Option<WidenedMode>,
}

impl OpenedDirectory {
    /// The owner's rights to list a directory and reach its entries.
    pub(crate) const TO_READ: u32 = 0o500;

    /// Opens a directory. If it is the caller's own and lacks `rights`, it gets them for the moment.
    pub(crate) fn at(
        parent: BorrowedFd<'_>,
        name: &CStr,
        seen: &Facts,
        rights: u32,
    ) -> io::Result<Self> {
        let is_widened = seen.kind == FileType::Directory && widen_mode(parent, name, seen, rights);
        let descriptor = open(parent, name)?;
        let (mut facts, mut widened) = (Facts::of(&descriptor)?, None);
        if is_widened {
            facts.mode = seen.mode;
            widened = Some(WidenedMode { directory: descriptor.try_clone()?, mode: seen.mode });
        }
        Ok(Self { descriptor, facts, widened })
    }

    /// As `at`, for a resolved path.
    pub(crate) fn top(path: &Path, rights: u32) -> io::Result<Self> {
        let parent = locate(path.parent().unwrap_or(path))?;
        let name = c_name(path.file_name().unwrap_or(".".as_ref()))?;
        Self::at(parent.as_fd(), &name, &Facts::at(&parent, &*name)?, rights)
    }
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(crate) fn c_name(name: &OsStr) -> io::Result<CString> {
    Ok(CString::new(name.as_bytes())?)
}

/// The names in a directory, packed into one buffer because there may be millions.
#[derive(Default)]
pub(crate) struct Names {
    /// Each name ends with a NUL.
    bytes: Vec<u8>,
    taken: usize,
}

impl Names {
    /// The descriptor must not have been read before.
    pub(crate) fn read(directory: impl AsFd) -> io::Result<Self> {
        Self::read_if(directory, |_| true)
    }

    /// As `read`, for the entries whose type `is_wanted` picks. A type can be `Unknown`.
    pub(crate) fn read_if(
        directory: impl AsFd,
        is_wanted: fn(FileType) -> bool,
    ) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let mut buffer = [mem::MaybeUninit::<u8>::uninit(); 1 << 15];
        #[cfg(target_os = "linux")]
        let mut entries = fs::RawDir::new(directory, &mut buffer);
        #[cfg(not(target_os = "linux"))]
        let mut entries = fs::Dir::read_from(directory)?;

        let mut names = Self::default();
        #[allow(clippy::while_let_on_iterator, reason = "RawDir is no iterator")]
        while let Some(entry) = entries.next() {
            let entry = entry?;
            match entry.file_name().to_bytes_with_nul() {
                b".\0" | b"..\0" => {}
                name if is_wanted(entry.file_type()) => names.bytes.extend_from_slice(name),
                _ => {}
            }
        }
        Ok(names)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.bytes.split(|&byte| byte == 0).any(|entry| entry == name.as_bytes())
    }

    /// Lists the directory again, and adds the names that it did not have before.
    pub(crate) fn add_new(&mut self, directory: BorrowedFd<'_>) -> io::Result<()> {
        let now = Self::read(open(directory, c".")?)?;
        let ends_a_name = |byte: &u8| *byte == 0;
        let known: HashSet<&[u8]> = self.bytes.split_inclusive(ends_a_name).collect();
        let new = now.bytes.split_inclusive(ends_a_name).filter(|name| !known.contains(name));
        let new: Vec<u8> = new.flatten().copied().collect();
        self.bytes.extend(new);
        Ok(())
    }

    pub(crate) fn peek(&self) -> Option<&CStr> {
        CStr::from_bytes_until_nul(&self.bytes[self.taken..]).ok()
    }

    /// All the names, in the order of their bytes.
    pub(crate) fn sorted(&self) -> Vec<&CStr> {
        let names = self.bytes.split_inclusive(|&byte| byte == 0);
        let mut names: Vec<&CStr> = names.flat_map(CStr::from_bytes_with_nul).collect();
        names.sort_unstable();
        names
    }

    pub(crate) fn take_next(&mut self) -> Option<&CStr> {
        let name = CStr::from_bytes_until_nul(&self.bytes[self.taken..]).ok()?;
        self.taken += name.count_bytes() + 1;
        Some(name)
    }
}

/// The directories from the top of a tree down to the current one. Only the nearest stay open, so
/// no depth runs out of descriptors.
pub(crate) struct Descent {
    here: OwnedFd,
    above: Vec<Above>,
}

enum Above {
    Open(OwnedFd),
    Closed { identity: (u64, u64) },
}

impl Descent {
    const MOST_OPEN: usize = 8;

    pub(crate) fn new(top: OwnedFd) -> Self {
        Self { here: top, above: Vec::new() }
    }

    pub(crate) fn here(&self) -> BorrowedFd<'_> {
        self.here.as_fd()
    }

    pub(crate) fn enter(&mut self, child: OwnedFd) -> io::Result<()> {
        self.above.push(Above::Open(mem::replace(&mut self.here, child)));
        if let Some(far) = self.above.iter_mut().nth_back(Self::MOST_OPEN)
            && let Above::Open(directory) = far
        {
            *far = Above::Closed { identity: Facts::of(directory)?.identity() };
        }
        Ok(())
    }

    /// Goes up, and returns the directory that was left. At the top it stays there.
    pub(crate) fn leave(&mut self) -> io::Result<OwnedFd> {
        let parent = match self.above.pop() {
            None => return self.here.try_clone(),
            Some(Above::Open(parent)) => parent,
            Some(Above::Closed { identity }) => {
                let parent = open(&self.here, c"..")?;
                if Facts::of(&parent)?.identity() != identity {
                    return Err(io::Error::other("it was moved while it was being read"));
                }
                parent
            }
        };
        Ok(mem::replace(&mut self.here, parent))
    }
}

/// A descent in a tree that may lack the current directory, or may not exist at all.
pub(crate) struct OptionalDescent {
    descent: Option<Descent>,
    /// How far the walk is beneath the deepest directory that the tree has.
    levels_missing: usize,
}

impl OptionalDescent {
    pub(crate) fn new(top: Option<OwnedFd>) -> Self {
        Self { levels_missing: usize::from(top.is_none()), descent: top.map(Descent::new) }
    }

    pub(crate) fn here(&self) -> Option<BorrowedFd<'_>> {
        if self.levels_missing == 0 { self.descent.as_ref().map(Descent::here) } else { None }
    }

    pub(crate) fn enter(&mut self, child: Option<OwnedFd>) -> io::Result<()> {
        match self.descent.as_mut().zip(child) {
            Some((descent, child)) => descent.enter(child)?,
            None => self.levels_missing += 1,
        }
        Ok(())
    }

    pub(crate) fn leave(&mut self) -> io::Result<()> {
        match &mut self.descent {
            Some(descent) if self.levels_missing == 0 && descent.above.is_empty() => {}
            Some(descent) if self.levels_missing == 0 => drop(descent.leave()?),
            _ => self.levels_missing -= 1,
        }
        Ok(())
    }
}

/// Removes an entry of our own with all that is beneath it, read-only directories too.
pub(crate) fn remove(parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
    let mut descent = Descent::new(parent.try_clone_to_owned()?);
    let mut names = Names { bytes: name.to_bytes_with_nul().to_vec(), taken: 0 };
    // For each directory that is being emptied: its name, and the rest of its parent's names.
    let mut pending: Vec<(Box<CStr>, Names)> = Vec::new();
    loop {
        let Some(name) = names.take_next() else {
            let Some((emptied, rest)) = pending.pop() else { return Ok(()) };
            descent.leave()?;
            fs::unlinkat(descent.here(), &*emptied, AtFlags::REMOVEDIR)?;
            names = rest;
            continue;
        };
        match open(descent.here(), name) {
            Ok(child) => {
                // If the mode cannot be changed and matters, the removal itself says so.
                let _ = fs::fchmod(&child, Mode::RWXU);
                pending.push((name.into(), mem::replace(&mut names, Names::read(&child)?)));
                descent.enter(child)?;
            }
            Err(cause) => match Errno::from_io_error(&cause) {
                Some(Errno::NOENT) => {}
                Some(Errno::NOTDIR | Errno::LOOP) => {
                    fs::unlinkat(descent.here(), name, AtFlags::empty())?;
                }
                _ => return Err(cause),
            },
        }
    }
}
