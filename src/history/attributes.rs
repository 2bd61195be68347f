//! Reading and setting a file's owner, mode and extended attributes.

use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{self, Gid, Uid, XattrFlags};
use rustix::io::Errno;

use super::directory::{FileStatus, permissions};
use super::store::tree::{Attributes, Entry};
use crate::text::from_bytes;

/// Linux allows no longer list of names, and no longer value.
const LONGEST: usize = 64 << 10;

/// Linux keeps the ACL in this attribute.
const ACL: &str = "system.posix_acl_access";

/// What `call` writes into a buffer. Most answers are short, and those need no allocation.
fn answer_of(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> rustix::io::Result<Vec<u8>> {
    let with = |buffer: &mut [u8]| call(buffer).map(|length| buffer[..length].to_vec());
    match with(&mut [0; 512]) {
        Err(Errno::RANGE) => with(&mut vec![0; LONGEST]),
        answer => answer,
    }
}

fn names(file: BorrowedFd<'_>) -> io::Result<Vec<OsString>> {
    let list = match answer_of(|buffer| fs::flistxattr(file, buffer)) {
        Err(Errno::NOTSUP) => Vec::new(),
        list => list?,
    };
    Ok(list.split(|&byte| byte == 0).filter(|it| !it.is_empty()).map(from_bytes).collect())
}

pub(super) fn read(file: BorrowedFd<'_>) -> io::Result<Attributes> {
    let mut attributes = Vec::new();
    for name in names(file)? {
        match answer_of(|buffer| fs::fgetxattr(file, &name, buffer)) {
            Ok(value) => attributes.push((name, value)),
            // It has been removed meanwhile.
            Err(Errno::NODATA) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    attributes.sort_unstable();
    Ok(attributes)
}

/// Gives a file or a directory what an entry records. It must be writable by its owner so far, and
/// closed to everyone else. Without `with_privileges`, a file gets no set-ID bit and no capability.
pub(super) fn set(file: BorrowedFd<'_>, entry: &Entry, with_privileges: bool) -> io::Result<()> {
    let mut mode =
        if with_privileges || entry.kind().is_dir() { entry.mode } else { entry.mode & 0o1777 };
    let mut may_open_to_group = true;
    if let Some(owner) =
        entry.owner.filter(|it| FileStatus::of(file).is_ok_and(|now| now.owner != *it))
    {
        set_owner(owner, |user, group| fs::fchown(file, user, group))?;
        let (user, group) = FileStatus::of(file)?.owner;
        if user != owner.0 {
            mode &= !0o4000;
        }
        may_open_to_group = group == owner.1;
    }
    if let Some(wanted) = &entry.attributes {
        // A new file inherits an ACL from its directory.
        for name in names(file)?.iter().filter(|name| wanted.iter().all(|it| it.0 != **name)) {
            tolerate(name, fs::fremovexattr(file, name))?;
        }
        for (name, value) in wanted {
            if with_privileges || name != "security.capability" {
                let outcome = fs::fsetxattr(file, name, value, XattrFlags::empty());
                // Without its ACL, the mode would give the whole group what only some people had.
                may_open_to_group &= outcome.is_ok() || name != ACL;
                tolerate(name, outcome)?;
            }
        }
    }
    if !may_open_to_group {
        // The group gets no more than everyone else had.
        mode &= !0o2070 | (mode & 0o7) << 3;
    }
    Ok(fs::fchmod(file, permissions(mode))?)
}

/// Sets as much of an owner as the caller may. The content matters more than the rest.
pub(super) fn set_owner(
    (user, group): (u32, u32),
    change: impl Fn(Option<Uid>, Option<Gid>) -> rustix::io::Result<()>,
) -> io::Result<()> {
    let group = Some(Gid::from_raw_unchecked(group));
    match change(Some(Uid::from_raw_unchecked(user)), group).or_else(|_| change(None, group)) {
        Ok(()) | Err(Errno::PERM | Errno::INVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Some attributes belong to the system, and some file systems have none.
fn tolerate(name: &OsString, outcome: rustix::io::Result<()>) -> io::Result<()> {
    let is_users = name.as_encoded_bytes().starts_with(b"user.");
    match outcome {
        Err(Errno::NOTSUP) => Ok(()),
        Err(Errno::PERM | Errno::ACCESS | Errno::INVAL) if !is_users => Ok(()),
        outcome => Ok(outcome?),
    }
}
