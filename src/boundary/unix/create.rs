//! Making what a plan lists. Its paths are resolved, so a symlink on the way was put there since,
//! perhaps by another confined command, and none is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::boundary::Creation;
use crate::error::{Error, ErrorKind, Result, error};
use crate::text::quote;

const NEW_FILE: OFlags = OFlags::WRONLY
    .union(OFlags::CREATE)
    .union(OFlags::EXCL)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// Opens a directory in order to look inside, on Linux without needing to read it.
const SEARCH: OFlags = {
    let flags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
    #[cfg(target_os = "linux")]
    let flags = flags.union(OFlags::PATH);
    flags
};

/// Makes a path unless it is there. A failure that need not stop the launch comes back as `Some`.
pub(crate) fn create(creation: &Creation) -> Result<Option<Error>> {
    let (Err(cause), path) = (make(creation), quote(&creation.path)) else { return Ok(None) };
    if matches!(Errno::from_io_error(&cause), Some(Errno::NOTDIR | Errno::LOOP)) {
        return Err(error!(Path, "{path} changed after the rules were resolved; try again"));
    }
    let failure = Error::os(ErrorKind::Path, &format_args!("create {path}"), cause)
        .and("check its parent directory");
    if creation.is_optional { Ok(Some(failure)) } else { Err(failure) }
}

fn make(creation: &Creation) -> io::Result<()> {
    let (Some(parent), Some(name)) = (creation.path.parent(), creation.path.file_name()) else {
        return Ok(());
    };
    let parent = directory(parent, creation)?;
    let mode = Mode::from_bits_truncate(fs::RawMode::from(creation.mode));
    let Some(text) = &creation.content else {
        return subdirectory(&parent, name, mode, creation).map(drop);
    };
    match fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => {}
        found => return Ok(found.map(drop)?),
    }
    let fill = |file: OwnedFd| -> io::Result<File> {
        set_mode_and_owner(&file, &parent, mode, creation)?;
        let mut file = File::from(file);
        file.write_all(text.as_bytes()).map(|()| file)
    };
    match publish(&parent, name, fill) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

/// Gives a new file its name only once it is whole, so that neither a full disk nor a kill leaves
/// half of it, which every later launch would take for the user's own.
fn publish(
    parent: &OwnedFd,
    name: &OsStr,
    fill: impl Fn(OwnedFd) -> io::Result<File>,
) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if let Ok(unnamed) =
        fs::openat(parent, ".", OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR)
    {
        let file = fill(unnamed)?;
        let link = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
        if fs::linkat(fs::CWD, link, parent, name, AtFlags::SYMLINK_FOLLOW).is_ok() {
            return Ok(());
        }
    }
    // Without unnamed files, a kill can leave this one behind. No launch reads it.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    let draft = format!(".inbounds-draft-{}-{now}", std::process::id());
    let named = fill(fs::openat(parent, &draft, NEW_FILE, Mode::RUSR)?).and_then(|_| {
        match fs::linkat(parent, &draft, parent, name, AtFlags::empty()) {
            Err(Errno::PERM | Errno::NOTSUP) => fs::renameat(parent, &draft, parent, name),
            linked => linked,
        }
        .map_err(io::Error::from)
    });
    let _ = fs::unlinkat(parent, &draft, AtFlags::empty());
    named
}

/// Opens a directory, making it and its parents as needed.
fn directory(path: &Path, creation: &Creation) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    if let Ok(existing) =
        fs::openat2(fs::CWD, path, SEARCH, Mode::empty(), fs::ResolveFlags::NO_SYMLINKS)
    {
        return Ok(existing);
    }
    let mut current = fs::open("/", SEARCH, Mode::empty())?;
    for name in path.iter().skip(1) {
        current = match fs::openat(&current, name, SEARCH, Mode::empty()) {
            Err(Errno::NOENT) => subdirectory(&current, name, Mode::RWXU, creation)?,
            opened => opened?,
        };
    }
    Ok(current)
}

/// Opens a directory in `parent`, making it unless it is there.
fn subdirectory(
    parent: &OwnedFd,
    name: &OsStr,
    mode: Mode,
    creation: &Creation,
) -> io::Result<OwnedFd> {
    match fs::mkdirat(parent, name, mode) {
        Err(Errno::EXIST) => return Ok(fs::openat(parent, name, SEARCH, Mode::empty())?),
        made => made?,
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let made = fs::openat(parent, name, flags, Mode::empty())?;
    set_mode_and_owner(&made, parent, mode, creation).map(|()| made)
}

/// Undoes the umask, and keeps an inherited set-group-ID bit. Some file systems have no owners or
/// modes, and the umask can only have narrowed the mode, so failing to set either stops nothing.
fn set_mode_and_owner(
    made: impl AsFd,
    parent: &OwnedFd,
    mode: Mode,
    creation: &Creation,
) -> io::Result<()> {
    let current = Mode::from_raw_mode(fs::fstat(&made)?.st_mode);
    let wanted = mode | (current & Mode::SGID);
    if current != wanted {
        let _ = fs::fchmod(&made, wanted);
    }
    if creation.is_owned_like_parent && rustix::process::geteuid().is_root() {
        let stat = fs::fstat(parent)?;
        let _ =
            fs::fchown(made, Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
    }
    Ok(())
}
