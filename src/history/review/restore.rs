//! The steps that change a tree. Nothing is removed or replaced unless the backup holds it, and each
//! step leaves a state from which another undo can go on.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::catalog::SavedTree;
use super::compare::{Difference, Shape};
use super::cursor::{Cursor, unless_missing};
use super::reftable::TABLE_LIST;
use crate::history::snapshot::content::{self, Copier};
use crate::history::snapshot::directory::{self, Facts, c_name};
use crate::history::snapshot::progress::Meter;

/// The owner's rights to list a directory and change its entries.
const TO_CHANGE: u32 = 0o700;

/// The start of the name under which each new file is written.
pub(super) const TEMPORARY_PREFIX: &str = ".inbounds-undo-";

/// What could not be done, by absolute path.
#[derive(Default)]
pub(super) struct Shortfall {
    /// Added entries that stay because the backup lacks them.
    pub(super) kept: Vec<PathBuf>,
    pub(super) failures: Vec<(PathBuf, io::Error)>,
}

pub(super) struct Restorer<'a> {
    tree: &'a SavedTree,
    pub(super) saved: Cursor,
    pub(super) live: Cursor,
    /// None if the user has asked for no backup.
    backup: Option<Cursor>,
    pub(super) temporary: CString,
    copier: Copier,
    meter: &'a Meter,
    shortfall: &'a mut Shortfall,
}

impl<'a> Restorer<'a> {
    pub(super) fn new(
        tree: &'a SavedTree,
        backup: Option<&SavedTree>,
        meter: &'a Meter,
        shortfall: &'a mut Shortfall,
    ) -> io::Result<Self> {
        Ok(Self {
            tree,
            saved: tree.cursor()?,
            live: Cursor::in_checkout(&tree.live, TO_CHANGE)?,
            backup: backup.map(SavedTree::cursor).transpose()?,
            temporary: CString::new(format!("{TEMPORARY_PREFIX}{}", std::process::id()))?,
            copier: Copier::new(),
            meter,
            shortfall,
        })
    }

    /// Takes back `differences`. `also` may write more, while the directories are still open to it.
    pub(super) fn restore(mut self, differences: &[Difference], also: impl FnOnce(&mut Self)) {
        // Removing comes first, so that a full disk has room for what is put back.
        for difference in differences.iter().rev().filter(|it| it.after.is_some()) {
            if difference.before.is_none()
                || difference.was_directory() != difference.is_directory()
            {
                self.attempt(&difference.path, |it| it.remove(difference));
            }
        }
        // These files tell another undo that a work tree or its record is whole, so they come last.
        let is_marker =
            |path: &Path| ["HEAD", ".git", TABLE_LIST].iter().any(|it| path.ends_with(it));
        for is_last in [false, true] {
            for difference in differences {
                if let Some(shape) = difference.before
                    && is_last == (!difference.was_directory() && is_marker(&difference.path))
                {
                    self.attempt(&difference.path, |it| {
                        it.put_back_with_parent(&difference.path, shape)
                    });
                }
            }
        }
        also(&mut self);
        // A directory's old mode may forbid changing it, so modes come last, from the bottom up.
        let mut top_mode = None;
        for difference in differences.iter().rev().filter(|it| it.was_directory()) {
            let (path, mode) = (&difference.path, difference.before.map_or(0, |it| it.mode));
            match path.parent() {
                Some(_) => self.attempt(path, |it| {
                    let (parent, name) = it.live.entry(path)?;
                    unless_missing(set_directory_mode(parent, &name, mode)).map(drop)
                }),
                None => top_mode = Some(mode),
            }
        }
        drop(self.live);
        if let Some(Err(cause)) = top_mode.map(|mode| set_top_mode(&self.tree.live, mode)) {
            self.shortfall.failures.push((self.tree.live.clone(), cause));
        }
    }

    pub(super) fn attempt(&mut self, path: &Path, step: impl FnOnce(&mut Self) -> io::Result<()>) {
        self.meter.count_entry();
        if let Err(cause) = step(self) {
            self.shortfall.failures.push((self.tree.live.join(path), cause));
        }
    }

    /// A directory is removed only if it is empty. It is not if something in it was left alone.
    fn remove(&mut self, difference: &Difference) -> io::Result<()> {
        let path = &difference.path;
        let Some(facts) = self.live.facts(path)? else { return Ok(()) };
        let is_directory = facts.kind == FileType::Directory;
        if !is_directory && !self.can_spare(path, &facts)? {
            self.shortfall.kept.push(self.tree.live.join(path));
            return Ok(());
        }
        let (parent, name) = self.live.entry(path)?;
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match fs::unlinkat(parent, name, flags) {
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOENT) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Whether nothing is lost if this entry of the tree goes: the backup has it as it is now.
    pub(super) fn can_spare(&mut self, path: &Path, live: &Facts) -> io::Result<bool> {
        let Some(backup) = &mut self.backup else { return Ok(live.kind != FileType::Directory) };
        let copy =
            backup.facts(path)?.filter(|copy| (copy.kind, copy.size) == (live.kind, live.size));
        Ok(match (live.kind, copy) {
            (FileType::RegularFile, Some(copy)) if copy.modified == live.modified => true,
            // The store's file system may keep times less exactly.
            (FileType::RegularFile, Some(_)) => (self.live.open(path)?.zip(backup.open(path)?))
                .is_some_and(|((file, _), (copy, _))| {
                    self.copier.are_equal([&file, &copy], live.size, self.meter)
                }),
            (FileType::Symlink, Some(_)) => backup.read_link(path)? == self.live.read_link(path)?,
            (FileType::RegularFile | FileType::Symlink | FileType::Directory, _) => false,
            // A socket, FIFO or device holds no data. It goes only where something is put back.
            _ => true,
        })
    }

    /// In another work tree, `git gc` may remove an empty directory of objects at any moment.
    fn put_back_with_parent(&mut self, path: &Path, shape: Shape) -> io::Result<()> {
        match self.put_back(path, shape) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            outcome => return outcome,
        }
        let above = path.parent().ok_or(Errno::NOENT)?;
        if !self.live.has(above)? {
            let Facts { kind, mode, .. } = self.saved.facts(above)?.ok_or(Errno::NOENT)?;
            self.put_back(above, Shape { kind, mode })?;
            let (parent, name) = self.live.entry(above)?;
            set_directory_mode(parent, &name, mode)?;
        }
        self.put_back(path, shape)
    }

    /// A file comes back as a new copy with the present time, so that build tools notice it and
    /// other links to the file that it replaces are unharmed.
    fn put_back(&mut self, path: &Path, shape: Shape) -> io::Result<()> {
        let in_the_way = self.live.facts(path)?;
        if let Some(facts) = in_the_way {
            if (shape.kind, facts.kind) == (FileType::Directory, FileType::Directory) {
                return Ok(());
            }
            if !self.can_spare(path, &facts)? {
                return Err(io::Error::other(
                    "something that the backup lacks is in its place; move that away",
                ));
            }
        }
        let (from, name) = self.saved.entry(path)?;
        let (parent, _) = self.live.entry(path)?;
        let (copier, temporary) = (&mut self.copier, &*self.temporary);
        if shape.kind == FileType::Directory {
            let made = directory::create(parent, &*name)?;
            return copier.set_owner(&Facts::at(from, &*name)?, |user, group| {
                fs::fchown(&made, user, group)
            });
        }
        replace(parent, temporary, &name, || {
            if shape.kind == FileType::Symlink {
                fs::symlinkat(fs::readlinkat(from, &name, Vec::new())?, parent, temporary)?;
                return copier.set_owner(&Facts::at(from, &*name)?, |user, group| {
                    fs::chownat(parent, temporary, user, group, AtFlags::SYMLINK_NOFOLLOW)
                });
            }
            let (source, facts) = content::open(from, &name)?;
            let copy = copier.copy((&source, &facts), (parent, temporary), self.meter)?;
            // A clone on macOS comes with the time of its source.
            #[cfg(target_os = "macos")]
            copy.set_modified(std::time::SystemTime::now())?;
            copier.set_owner(&facts, |user, group| fs::fchown(&copy, user, group))?;
            Ok(fs::fchmod(&copy, Mode::from_raw_mode(shape.mode as _))?)
        })
    }
}

/// Lets `write` make `temporary`, and then gives that the entry's name in one step.
pub(super) fn replace(
    parent: BorrowedFd<'_>,
    temporary: &CStr,
    name: &CStr,
    write: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let outcome = write().and_then(|()| Ok(fs::renameat(parent, temporary, parent, name)?));
    if outcome.is_err() {
        let _ = fs::unlinkat(parent, temporary, AtFlags::empty());
    }
    outcome
}

fn set_directory_mode(parent: BorrowedFd<'_>, name: &CStr, mode: u32) -> io::Result<()> {
    match directory::open(parent, name) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            directory::set_mode(parent, name, mode)
        }
        opened => Ok(fs::fchmod(opened?, Mode::from_raw_mode(mode as _))?),
    }
}

fn set_top_mode(tree: &Path, mode: u32) -> io::Result<()> {
    let (parent, name) = tree.parent().zip(tree.file_name()).ok_or(Errno::INVAL)?;
    set_directory_mode(directory::locate(parent)?.as_fd(), &c_name(name)?, mode)
}

/// Makes a tree's top directory, and those above it, if they are missing.
pub(super) fn create_top(tree: &Path) -> io::Result<()> {
    let (Err(cause), Some(parent), Some(name)) =
        (directory::locate(tree), tree.parent(), tree.file_name())
    else {
        return Ok(());
    };
    if cause.kind() != io::ErrorKind::NotFound {
        return Err(cause);
    }
    create_top(parent)?;
    Ok(fs::mkdirat(directory::locate(parent)?, name, Mode::from_raw_mode(0o777))?)
}
