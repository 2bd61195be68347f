//! Finding btrfs subvolumes. Each one numbers its files from the same start, and only its device
//! number tells them apart. An overlay gives all its files one device number, so `cmp` would take two
//! files from different subvolumes for one.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::sys::{BtrfsQuery, ask_btrfs};

/// The subvolumes beneath a directory that we can reach, relative to it.
pub(super) fn subvolumes(top: &OwnedFd) -> io::Result<Vec<PathBuf>> {
    if fs::fstatfs(top)?.f_type != libc::BTRFS_SUPER_MAGIC as fs::FsWord {
        return Ok(Vec::new());
    }
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(path) = pending.pop() {
        let (flags, name) = (OFlags::DIRECTORY | OFlags::CLOEXEC, Path::new(".").join(&path));
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        match fs::openat2(top, name, flags, Mode::empty(), resolve) {
            // The command cannot list it either, it was just removed, or a mount covers it.
            Err(Errno::ACCESS | Errno::NOENT | Errno::XDEV) => {}
            directory => {
                pending.extend(children(&directory?)?.iter().map(|child| path.join(child)));
                if !path.as_os_str().is_empty() {
                    found.push(path);
                }
            }
        }
    }
    Ok(found)
}

/// The subvolumes beneath `directory` that have no other subvolume on their way.
fn children(directory: &OwnedFd) -> io::Result<Vec<PathBuf>> {
    // `btrfs_ioctl_get_subvol_rootref_args`: where to go on, 255 pairs of numbers, and their count.
    let (mut list, mut found) = ([0; 4096], Vec::new());
    loop {
        let has_more = match ask_btrfs(directory, BtrfsQuery::ListChildren, &mut list) {
            Err(cause) if cause.raw_os_error() == Some(libc::EOVERFLOW) => true,
            listed => listed.map(|()| false)?,
        };
        for pair in list[8..].chunks(16).take(list[4088].into()) {
            let (subvolume, parent) = pair.split_at(8);
            found.extend(locate(directory, subvolume, parent)?);
        }
        if !has_more {
            return Ok(found);
        }
    }
}

/// A subvolume's path from `directory`. `None` means that it is elsewhere, or out of our reach.
fn locate(directory: &OwnedFd, subvolume: &[u8], parent: &[u8]) -> io::Result<Option<PathBuf>> {
    // `btrfs_ioctl_ino_lookup_user_args`: the two numbers, the name, and the parent's path.
    let mut query = [0; 4096];
    query[..16].copy_from_slice(&[parent, subvolume].concat());
    match ask_btrfs(directory, BtrfsQuery::FindPath, &mut query) {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EACCES | libc::ENOENT)) => {
            return Ok(None);
        }
        answered => answered?,
    }
    let text = |start: usize| CStr::from_bytes_until_nul(&query[start..]).unwrap_or_default();
    Ok(Some([272, 16].iter().map(|&start| OsStr::from_bytes(text(start).to_bytes())).collect()))
}
