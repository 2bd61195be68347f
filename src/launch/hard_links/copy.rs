//! Replacing hard links with copies. Each copy is made beside its link and renamed over it, so the
//! environment works at every moment, also if the launch is killed. No symlink is followed.

use std::ffi::OsStr;
use std::fs::{File, FileTimes, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, Mode, OFlags, XattrFlags};

use super::id;
use crate::host::file::{self, LastLink};
use crate::text::quote;

/// How the name of a copy starts until the copy is complete.
pub(super) const UNFINISHED: &str = ".inbounds-copy-";

const BETWEEN_REPORTS: Duration = Duration::from_secs(3);

/// Linux's limit for one extended attribute, and for the list of a file's attributes.
const LARGEST_ATTRIBUTE: usize = 64 << 10;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Opens an environment, and waits for any other launch that is working on it.
pub(super) fn lock(environment: &Path) -> io::Result<File> {
    let top = File::from(fs::open(environment, DIRECTORY, Mode::empty())?);
    // Where a directory cannot be locked, two launches can only make each other fail.
    let _ = top.lock();
    Ok(top)
}

/// `top` is the open `environment`, and the paths lie beneath it.
pub(super) fn replace_all(
    top: &File,
    environment: &Path,
    files: &[&(PathBuf, Metadata)],
    leftovers: &[PathBuf],
    say: fn(&str),
) -> io::Result<()> {
    let open_parent = |path: &Path| {
        let parent = path.parent().and_then(|parent| parent.strip_prefix(environment).ok());
        open_directory(top, parent.unwrap_or(path))
    };
    for path in leftovers {
        let name = path.file_name().unwrap_or_default();
        let _ = fs::unlinkat(open_parent(path)?, name, AtFlags::empty());
    }
    let room = fs::fstatvfs(top)?;
    let needed: u64 = files.iter().map(|(_, data)| data.size()).sum();
    let has_room = room.f_blocks == 0 || needed < room.f_bavail.saturating_mul(room.f_frsize);

    let (mut done, mut reported) = (0, Instant::now());
    for siblings in files.chunk_by(|a, b| a.0.parent() == b.0.parent()) {
        let directory = open_parent(&siblings[0].0)?;
        for (path, data) in siblings {
            let name = path.file_name().unwrap_or_default();
            keeping_time(&directory, || replace(&directory, name, data, has_room))?;
            done += 1;
            if reported.elapsed() > BETWEEN_REPORTS {
                say(&format!("copying {}: {done} of {} files", quote(environment), files.len()));
                reported = Instant::now();
            }
        }
    }
    Ok(())
}

pub(super) fn open_directory(top: &File, relative: &Path) -> io::Result<File> {
    let open = |parent: File, name| Ok(fs::openat(parent, name, DIRECTORY, Mode::empty())?.into());
    relative.iter().try_fold(top.try_clone()?, open)
}

pub(super) fn create(directory: &File, name: &str, mode: u16) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, Mode::from_raw_mode(mode as _))?.into())
}

/// Changes the entries of a directory, and puts its modification time back.
pub(super) fn keeping_time(
    directory: &File,
    change: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let before = directory.metadata()?.modified()?;
    let outcome = change();
    // Only the owner may do this.
    let _ = directory.set_modified(before);
    outcome
}

pub(super) fn changed_meanwhile() -> io::Error {
    io::Error::other("another program is changing it; try again")
}

/// `seen` is what the walk found at `name`. Without room for all the copies, only a clone will do.
fn replace(directory: &File, name: &OsStr, seen: &Metadata, has_room: bool) -> io::Result<()> {
    let open = || {
        let opened = file::open_examined(directory, name, LastLink::Refuse, OFlags::empty())?;
        let (source, _) = opened.ok_or_else(changed_meanwhile)?;
        let state = |data: &Metadata| (id(data), data.size(), data.modified().ok());
        if state(&source.metadata()?) == state(seen) {
            Ok(source)
        } else {
            Err(changed_meanwhile())
        }
    };
    let (mut source, temporary) = (open()?, format!("{UNFINISHED}{}", std::process::id()));
    let mut copy = create(directory, &temporary, 0o600)?;
    let mut finish = || {
        #[cfg(target_os = "linux")]
        let is_cloned = fs::ioctl_ficlone(&copy, &source).is_ok();
        #[cfg(not(target_os = "linux"))]
        let is_cloned = false;
        if !is_cloned && !has_room {
            return Err(rustix::io::Errno::NOSPC.into());
        } else if !is_cloned {
            io::copy(&mut source, &mut copy)?;
        }
        fchown(&copy, Some(seen.uid()), Some(seen.gid()))?;
        copy_attributes(&source, &copy)?;
        copy.set_permissions(seen.permissions())?;
        copy.set_times(
            FileTimes::new().set_accessed(seen.accessed()?).set_modified(seen.modified()?),
        )?;
        // An edit or an install during the copy must not be lost.
        open()?;
        Ok(fs::renameat(directory, &temporary, directory, name)?)
    };
    finish().inspect_err(|_| {
        let _ = fs::unlinkat(directory, &temporary, AtFlags::empty());
    })
}

fn copy_attributes(source: &File, copy: &File) -> io::Result<()> {
    // The new file can have inherited an ACL from its directory.
    let _ = fs::fremovexattr(copy, "system.posix_acl_access");
    let mut names = vec![0; LARGEST_ATTRIBUTE];
    let length = match fs::flistxattr(source, &mut names) {
        Err(rustix::io::Errno::NOTSUP) => 0,
        length => length?,
    };
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let mut value = vec![0; LARGEST_ATTRIBUTE];
        let length = fs::fgetxattr(source, name, &mut value)?;
        match fs::fsetxattr(copy, name, &value[..length], XattrFlags::empty()) {
            // The system gives a new file its security label, and may not let us change it.
            Err(_) if name.starts_with(b"security.") => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
