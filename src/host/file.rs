//! Opening a file that a confined command may have replaced. Only a regular file is ever opened,
//! because opening a FIFO wakes its writer and opening a device can act on hardware.

use std::fs::File;
use std::io::{self, Read};
#[cfg(unix)]
use std::os::fd::AsFd;
use std::path::Path;

#[cfg(unix)]
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};

use super::unless_absent;

/// What to do if the path's last name is a symlink.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LastLink {
    Follow,
    Refuse,
}

/// A regular file's content, or `None` if there is no regular file at `path`.
pub(crate) fn read(path: &Path, largest: u64) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = unless_absent(open(path, LastLink::Follow))?.flatten() else {
        return Ok(None);
    };
    let size = file.metadata()?.len();
    if size > largest {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// Opens a file for reading. `None` means that something else than a regular file is there.
pub(crate) fn open(path: &Path, link: LastLink) -> io::Result<Option<File>> {
    #[cfg(unix)]
    return open_at(fs::CWD, path, link);
    #[cfg(not(unix))]
    {
        let data = if link == LastLink::Follow { path.metadata() } else { path.symlink_metadata() };
        data?.is_file().then(|| File::open(path)).transpose()
    }
}

/// As `open`, for a path that starts at `directory`.
#[cfg(unix)]
pub(crate) fn open_at(
    directory: impl AsFd,
    path: &Path,
    link: LastLink,
) -> io::Result<Option<File>> {
    let flags = if link == LastLink::Follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
    if !is_regular(&fs::statat(&directory, path, flags)?) {
        return Ok(None);
    }
    Ok(open_examined(directory, path, link, OFlags::empty())?.map(|(file, _)| file))
}

/// As `open_at`, for a caller that has just seen a regular file at `path`. If that has been replaced
/// since, this neither blocks nor takes a terminal.
#[cfg(unix)]
pub(crate) fn open_examined(
    directory: impl AsFd,
    path: impl rustix::path::Arg,
    link: LastLink,
    more_flags: OFlags,
) -> io::Result<Option<(File, Stat)>> {
    let mut flags = more_flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    flags.set(OFlags::NOFOLLOW, link == LastLink::Refuse);
    let file = File::from(fs::openat(directory, path, flags, Mode::empty())?);
    let stat = fs::fstat(&file)?;
    Ok(is_regular(&stat).then_some((file, stat)))
}

#[cfg(unix)]
fn is_regular(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
}
