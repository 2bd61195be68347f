//! Overlays: a directory that looks as it is and takes writes, which stay in memory.
//!
//! In a user namespace the kernel makes no overlay of a directory with a host's mount beneath it,
//! since that would uncover what the mount hides. Such a directory is rebuilt in a tmpfs instead,
//! down to each mount, with an overlay for each directory that has no mount beneath it. The same
//! is done for a btrfs subvolume, which then gets an overlay of its own.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid,
};
use rustix::io::Errno;
use rustix::mount;
use rustix::path::Arg;

use super::btrfs;
use super::place::{self, put};
use super::stand_ins::{self, HANDLE, StandIns};
use super::sys::{Change, change_mount};
use crate::boundary::{Spec, Target};
use crate::error::{Error, ErrorKind, Result, Step};
use crate::paths::{same, within};
use crate::text::quote;

/// A larger file on the way to a host's mount is not copied, and stays read-only.
pub(crate) const LARGEST_COPY: i64 = 1 << 20;

const LISTING: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The paths beneath `path` that no overlay may span: the host's mounts, and btrfs subvolumes.
pub(super) fn borders(spec: &Spec, lower: &OwnedFd, path: &Path) -> Result<Vec<PathBuf>> {
    let subvolumes = btrfs::subvolumes(lower)
        .step(format_args!("look for btrfs subvolumes in {}", quote(path)))?;
    let mut borders: Vec<PathBuf> = subvolumes.iter().map(|rest| path.join(rest)).collect();
    // A deeper rule has a mount of its own.
    borders.retain(|border| spec.rule_for(border).is_some_and(|rule| same(&rule.path, path)));
    borders.extend(spec.host_mounts.iter().filter(|point| is_beneath(point, path)).cloned());
    Ok(borders)
}

fn is_beneath(inner: &Path, path: &Path) -> bool {
    within(inner, path) && !same(inner, path)
}

/// A detached overlay of the directory `lower`.
pub(super) fn mount(
    spec: &Spec,
    store: &mut StandIns,
    lower: &OwnedFd,
    path: &Path,
) -> Result<OwnedFd> {
    let action = format_args!("overlay {}", quote(path));
    let (upper, work) = (store.upper_layer(path)?, store.layer()?);
    require_attributes(&work, path)?;
    for rule in spec.rules_within(path) {
        if let (Target::InOverlay(_), Ok(rest)) = (&rule.target, rule.path.strip_prefix(path)) {
            copy_up_parents(lower, &upper, rest).step(action)?;
        }
    }
    copy_metadata(&upper, &fs::fstat(lower).step(action)?).step(action)?;
    let made = stand_ins::new_mount(c"overlay", |context| {
        // A descriptor's name holds no comma or colon, and leads where it did when we checked it.
        for (option, layer) in [(c"lowerdir", lower), (c"upperdir", &upper), (c"workdir", &work)] {
            mount::fsconfig_set_string(
                context,
                option,
                format!("/proc/self/fd/{}", layer.as_raw_fd()),
            )?;
        }
        mount::fsconfig_set_flag(context, c"userxattr")?;
        // With `xino`, inode numbers exceed 2^63, and Node takes neighbouring files for one.
        mount::fsconfig_set_string(context, c"xino", c"off")
    });
    made.map_err(|errno| {
        let why = match errno {
            Errno::NODEV => "this kernel has no overlay file system",
            Errno::PERM | Errno::ACCESS => {
                "its permissions, a container or a security module forbid it"
            }
            Errno::INVAL => {
                "its file system cannot lie beneath an overlay, it is an overlay of an overlay \
                 already, or something was just mounted in it"
            }
            _ => return Error::os(ErrorKind::Setup, &action, errno.into()),
        };
        unsupported(path, errno, why)
    })
}

/// Makes the host's directories on the way to `rest` in the upper layer, so that a mount point can
/// be made there. The kernel cannot copy one up if it has an ACL entry or a group that is not mapped.
fn copy_up_parents(lower: &OwnedFd, upper: &OwnedFd, rest: &Path) -> io::Result<()> {
    let (mut lower, mut upper) = (lower.try_clone()?, upper.try_clone()?);
    for name in rest.parent().into_iter().flatten() {
        let Ok(source) = fs::openat(&lower, name, HANDLE | OFlags::DIRECTORY, Mode::empty()) else {
            break;
        };
        match fs::mkdirat(&upper, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            failed => failed?,
        }
        (lower, upper) = (source, fs::openat(&upper, name, LISTING, Mode::empty())?);
        copy_metadata(&upper, &fs::fstat(&lower)?)?;
    }
    Ok(())
}

/// An overlay marks a recreated directory with an attribute. Where it cannot, it mounts all the
/// same, and the command gets `EIO` later.
fn require_attributes(directory: &OwnedFd, path: &Path) -> Result<()> {
    match fs::fsetxattr(directory, c"user.inbounds", b"", fs::XattrFlags::empty()) {
        Err(errno @ Errno::NOTSUP) => Err(unsupported(
            path,
            errno,
            "an overlay needs Linux 6.6 or later, with user attributes on tmpfs",
        )),
        probed => probed.step(format_args!("overlay {}", quote(path))),
    }
}

#[cold]
fn unsupported(path: &Path, errno: Errno, why: &str) -> Error {
    Error::os(ErrorKind::Unenforceable, &format_args!("overlay {}", quote(path)), errno.into())
        .and(format_args!("{why}, so use --scratch for the directories that need writes"))
}

/// Fills the attached tmpfs `copy` so that it looks like `lower`, which has `borders` beneath it.
pub(super) fn rebuild(
    spec: &Spec,
    borders: &[PathBuf],
    store: &mut StandIns,
    copy: &OwnedFd,
    lower: &OwnedFd,
    path: &Path,
) -> Result<()> {
    require_attributes(&store.layer()?, path)?;
    let opened = fs::openat(lower, c".", LISTING, Mode::empty());
    Skeleton { spec, borders, store }.fill(
        copy,
        opened.step(format_args!("list {}", quote(path)))?,
        path,
    )
}

struct Skeleton<'a> {
    spec: &'a Spec,
    borders: &'a [PathBuf],
    store: &'a mut StandIns,
}

impl Skeleton<'_> {
    fn fill(&mut self, copy: &OwnedFd, lower: OwnedFd, path: &Path) -> Result<()> {
        let action = format_args!("rebuild {} for its overlay", quote(path));
        let copy = fs::openat(copy, c".", LISTING, Mode::empty()).step(action)?;
        for entry in Dir::read_from(&lower).step(action)? {
            let entry = entry.step(action)?;
            let name = entry.file_name();
            let inner = path.join(OsStr::from_bytes(name.to_bytes()));
            // A path with a rule gets its mount, and its mount point, from that rule.
            let has_rule = self.spec.rule_for(&inner).is_some_and(|rule| same(&rule.path, &inner));
            if name == c"." || name == c".." || has_rule {
                continue;
            }
            let is_mount = self.spec.host_mounts.iter().any(|point| same(point, &inner));
            if is_mount || !self.reproduce(&copy, &lower, name, &inner)? {
                show_read_only(&copy, &lower, name, entry.file_type(), &inner)?;
            }
        }
        copy_metadata(&copy, &fs::fstat(lower).step(action)?).step(action)
    }

    /// Gives `copy` a writable version of one entry. False means that it is too large, or that we
    /// may not read it.
    fn reproduce(
        &mut self,
        copy: &OwnedFd,
        lower: &OwnedFd,
        name: &CStr,
        path: &Path,
    ) -> Result<bool> {
        let action = format_args!("rebuild {} for its overlay", quote(path));
        let stat = match fs::statat(lower, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(true),
            stat => stat.step(action)?,
        };
        let kind = FileType::from_raw_mode(stat.st_mode);
        match kind {
            FileType::Symlink => {
                let target = fs::readlinkat(lower, name, Vec::new());
                return target
                    .and_then(|to| fs::symlinkat(to, copy, name))
                    .step(action)
                    .map(|()| true);
            }
            FileType::RegularFile if stat.st_size > LARGEST_COPY => return Ok(false),
            FileType::RegularFile | FileType::Directory => {}
            // Through an overlay too, a socket, a FIFO or a device leads nowhere.
            _ => return Ok(true),
        }
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let source = match fs::openat(lower, name, flags, Mode::empty()) {
            Err(Errno::ACCESS) => return Ok(false),
            source => source.step(action)?,
        };
        if kind == FileType::RegularFile {
            return copy_file(source, copy, name, &stat).step(action).map(|()| true);
        }
        fs::mkdirat(copy, name, Mode::RWXU).step(action)?;
        let point = fs::openat(copy, name, HANDLE, Mode::empty()).step(action)?;
        match self.borders.iter().any(|border| is_beneath(border, path)) {
            true => self.fill(&point, source, path)?,
            false => put(&mount(self.spec, self.store, &source, path)?, point, path)?,
        }
        Ok(true)
    }
}

pub(crate) fn copy_file(
    source: OwnedFd,
    directory: &OwnedFd,
    name: impl Arg,
    stat: &Stat,
) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut copy = File::from(fs::openat(directory, name, flags, Mode::empty())?);
    io::copy(&mut File::from(source).take(LARGEST_COPY as u64), &mut copy)?;
    Ok(copy_metadata(&copy.into(), stat)?)
}

/// Mounts the host's own entry in `copy`. `lower` is read-only already.
fn show_read_only(
    copy: &OwnedFd,
    lower: &OwnedFd,
    name: &CStr,
    kind: FileType,
    path: &Path,
) -> Result<()> {
    let action = format_args!("show {} beneath its overlay", quote(path));
    let source = fs::openat(lower, name, HANDLE, Mode::empty()).step(action)?;
    // A dead mount gives no status, so its type is taken from the listing.
    let kind = fs::fstat(&source).map_or(kind, |stat| FileType::from_raw_mode(stat.st_mode));
    match kind {
        FileType::Directory | FileType::Unknown => fs::mkdirat(copy, name, Mode::RWXU),
        _ => fs::mknodat(copy, name, FileType::RegularFile, Mode::empty(), 0),
    }
    .step(action)?;
    let mount = place::clone(source, path)?;
    close_devices(&mount, path)?;
    put(&mount, fs::openat(copy, name, HANDLE, Mode::empty()).step(action)?, path)
}

/// Landlock's grant of an overlay covers what is mounted beneath it, so the mount itself must refuse.
pub(super) fn close_devices(mount: &OwnedFd, path: &Path) -> Result<()> {
    change_mount(mount, c"", Change::NoDevicesTree)
        .step(format_args!("close the devices in {}", quote(path)))
}

fn copy_metadata(to: &OwnedFd, stat: &Stat) -> rustix::io::Result<()> {
    // An owner that this namespace does not map cannot be given, and the copy stays ours.
    match fs::fchown(to, Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid))) {
        Ok(()) | Err(Errno::INVAL | Errno::PERM) => {}
        failed => failed?,
    }
    fs::fchmod(to, Mode::from_raw_mode(stat.st_mode))?;
    let times = Timestamps {
        last_access: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
    };
    fs::futimens(to, &times)
}
