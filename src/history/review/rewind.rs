//! Giving single refs their old values, in a repository whose other refs must stay as they are.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::fs::{self, AtFlags, Mode, OFlags};

use super::refs::{Refs, file_content};
use super::reftable::{REFTABLE, RefUpdates, Reftable, TABLE_LIST};
use super::repository::RepositoryState;
use super::restore::{Restorer, replace};
use crate::history::snapshot::content::Copier;
use crate::history::snapshot::directory::{self, Facts};

const LIST_LOCK: &CStr = c"tables.list.lock";

impl Restorer<'_> {
    /// Makes the updates that restoring the repository's missing files has not already made.
    pub(super) fn rewind(&mut self, repository: &RepositoryState, updates: &RefUpdates) {
        let common = &repository.layout.common;
        if Reftable::read(&mut self.live, common).is_ok_and(|stack| stack.is_some()) {
            let list = common.join(REFTABLE).join(TABLE_LIST);
            return self.attempt(&list, |it| it.add_table(repository, updates));
        }
        let Refs(now) = repository.layout.refs(&mut self.live).unwrap_or_default();
        for (name, value) in updates {
            if let Some(value) = value.as_ref().filter(|&value| now.get(name) != Some(value)) {
                self.attempt(&common.join(name), |it| it.write_loose_ref(common, name, value));
            }
        }
    }

    /// A loose ref overrides a packed one.
    fn write_loose_ref(&mut self, common: &Path, name: &Path, value: &[u8]) -> io::Result<()> {
        let owner = Facts::of(self.live.directory(common)?)?;
        let mut path = common.to_owned();
        for part in name.parent().unwrap_or(name) {
            path.push(part);
            if !self.live.has(&path)? {
                let (parent, name) = self.live.entry(&path)?;
                fs::mkdirat(parent, &name, Mode::from_raw_mode(0o777))?;
                let made = directory::open(parent, &*name)?;
                Copier::new().set_owner(&owner, |user, group| fs::fchown(&made, user, group))?;
            }
        }
        let path = common.join(name);
        // Git leaves an empty directory behind when the last ref in it is deleted.
        let (parent, name) = self.live.entry(&path)?;
        let _ = fs::unlinkat(parent, &name, AtFlags::REMOVEDIR);
        if let Some(facts) = self.live.facts(&path)?
            && !self.can_spare(&path, &facts)?
        {
            return Err(has_moved());
        }
        self.write(&path, &file_content(value))
    }

    /// Writes a file of which the snapshot has no copy.
    pub(super) fn write(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let ((parent, name), temporary) = (self.live.entry(path)?, &self.temporary);
        replace(parent, temporary, &name, || create(parent, temporary)?.write_all(content))
    }

    /// Puts one more table on the stack, under the lock that git takes for that.
    fn add_table(&mut self, repository: &RepositoryState, updates: &RefUpdates) -> io::Result<()> {
        let common = &repository.layout.common;
        let directory = self.live.directory(&common.join(REFTABLE))?.try_clone_to_owned()?;
        let mut lock = take_lock(directory.as_fd())?;
        let mut add = || {
            let stack =
                Reftable::read(&mut self.live, common)?.ok_or(io::ErrorKind::InvalidData)?;
            let mut updates = updates.clone();
            updates.retain(|name, value| stack.refs.get(name) != value.as_ref());
            if updates.is_empty() {
                return Ok(fs::unlinkat(&directory, LIST_LOCK, AtFlags::empty())?);
            }
            let is_as_compared = |name: &Path| stack.refs.get(name) == repository.after.0.get(name);
            if !updates.keys().all(|name| !name.starts_with("refs/heads") || is_as_compared(name)) {
                return Err(has_moved());
            }
            let saved = Reftable::read(&mut self.saved, common)?.unwrap_or_default();
            let (name, table) =
                stack.next_table(&updates, &saved).ok_or(io::ErrorKind::FileTooLarge)?;
            self.write(&common.join(REFTABLE).join(&name), &table)?;
            lock.write_all(&[&stack.list, name.as_bytes(), b"\n"].concat())?;
            Ok(fs::renameat(&directory, LIST_LOCK, &directory, TABLE_LIST)?)
        };
        add().inspect_err(|_| _ = fs::unlinkat(&directory, LIST_LOCK, AtFlags::empty()))
    }
}

fn has_moved() -> io::Error {
    io::Error::other("a ref has moved since the backup was taken")
}

/// Git holds the lock for milliseconds, unless it was killed.
fn take_lock(directory: BorrowedFd<'_>) -> io::Result<File> {
    for _ in 0..100 {
        match create(directory, LIST_LOCK) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
    Err(io::Error::other("it is locked; if no git is running, remove tables.list.lock beside it"))
}

/// Makes a file with the mode that git would give it, and with its directory's owner.
fn create(parent: BorrowedFd<'_>, name: &CStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = fs::openat(parent, name, flags, Mode::from_raw_mode(0o666))?;
    Copier::new().set_owner(&Facts::of(parent)?, |user, group| fs::fchown(&file, user, group))?;
    Ok(file.into())
}
