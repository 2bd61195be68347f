//! One thread's way through a subtree, and which directories it enters.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{self, FileType, StatVfsMountFlags};

use super::shared::{Level, Pass, Subtree};
use super::{Saved, Stop, Unsaved, Walked, unread};
use crate::history::snapshot::content::Copier;
use crate::history::snapshot::crew::{Crew, locked};
use crate::history::snapshot::directory::{
    self, Descent, Facts, Names, OpenedDirectory, OptionalDescent, as_path,
};
use crate::history::snapshot::ledger::PathHash;
use crate::history::snapshot::listing::Listing;
use crate::history::snapshot::omissions::Reason;
use crate::history::snapshot::selection::{Inheritance, is_kernel_interface};

/// A subtree with its absolute path.
type PassJob<'a> = (Vec<u8>, Subtree<'a>);

impl Pass<'_> {
    /// Walks the whole tree once. A failure comes with the path at which it happened.
    pub(super) fn walk(&self) -> Result<(), (PathBuf, Stop)> {
        let tree = self.input.tree;
        let top = self.open_top().map_err(|stop| (tree.to_owned(), stop))?;
        Crew::run((tree.as_os_str().as_bytes().to_vec(), top), |(path, subtree), crew| {
            let Subtree { level, listing, original, previous, copy } = subtree;
            let mut walker = PassThread {
                pass: self,
                crew,
                path,
                path_hash: level.path_hash,
                original: Descent::new(original),
                previous: OptionalDescent::new(previous),
                copy: copy.map(Descent::new),
                copier: Copier::new(),
            };
            let mut levels = vec![(level, listing)];
            walker.walk(&mut levels).map_err(|stop| (as_path(&walker.path).to_owned(), stop))
        })
    }
}

/// One thread's walk through one subtree.
pub(super) struct PassThread<'a, 'p> {
    pub(super) pass: &'p Pass<'a>,
    crew: &'p Crew<PassJob<'a>>,
    /// The current entry's absolute path. It may be too long for a system call.
    path: Vec<u8>,
    pub(super) path_hash: PathHash,
    pub(super) original: Descent,
    pub(super) previous: OptionalDescent,
    pub(super) copy: Option<Descent>,
    pub(super) copier: Copier,
}

impl<'a> PassThread<'a, '_> {
    /// A loop with a stack of its own, so that no depth overflows the real one.
    fn walk(&mut self, levels: &mut Vec<(Level<'a>, Listing)>) -> Walked<()> {
        while let Some((level, listing)) = levels.last_mut() {
            if self.crew.has_failed() {
                break;
            }
            self.path.truncate(level.path_length);
            let Some(name) = listing.next(self.original.here())? else {
                self.leave(level, listing)?;
                levels.pop();
                continue;
            };
            self.path.push(b'/');
            self.path.extend_from_slice(name.to_bytes());
            self.path_hash = level.path_hash.join(name.to_bytes());
            self.pass.input.meter.count_entry();
            match self.save(name, level) {
                Ok(None) => {}
                // The order within a git directory matters, so one thread does all of it.
                Ok(Some(subtree)) if !level.scope.in_git_directory && self.crew.has_room() => {
                    self.crew.give((self.path.clone(), subtree));
                }
                Ok(Some(subtree)) => levels.push(self.enter(subtree)?),
                Err(Unsaved::LeftOut(reason)) => {
                    listing.has_lost_a_name |= reason == Reason::Vanished;
                    self.pass.leave_out(&self.path, reason);
                }
                Err(Unsaved::Stopped(stop)) => return Err(stop),
            }
        }
        Ok(())
    }

    /// Saves one entry of the current directory, or opens it if it is a directory.
    fn save(&mut self, name: &CStr, above: &Level<'a>) -> Saved<Option<Subtree<'a>>> {
        let scope = above.scope.of_entry(name.to_bytes());
        let scope = scope.ok_or(Unsaved::LeftOut(Reason::Unchangeable))?;
        let facts = Facts::at(self.original.here(), name).map_err(unread)?;
        let is_directory = facts.kind == FileType::Directory;
        if let Some(copy) = &self.copy
            && above.is_copied
            && let Ok(copied) = Facts::at(copy.here(), name)
        {
            if is_directory && copied.kind == facts.kind && !scope.in_git_directory {
                return self.open(name, &facts, scope, above, true);
            }
            return Ok(None);
        }
        let mut subtree = None;
        match facts.kind {
            FileType::Directory => subtree = self.open(name, &facts, scope, above, false)?,
            FileType::RegularFile => self.save_file(name, &facts, above)?,
            FileType::Symlink => self.save_symlink(name, &facts)?,
            _ => return Err(Unsaved::LeftOut(Reason::Special)),
        }
        let mut found = locked(&self.pass.found);
        found.ledger.summary.saved += 1;
        found.note.files += u64::from(!is_directory && !scope.in_git_directory);
        Ok(subtree)
    }

    fn open(
        &mut self,
        name: &CStr,
        seen: &Facts,
        scope: Inheritance<'a>,
        above: &Level<'a>,
        is_copied: bool,
    ) -> Saved<Option<Subtree<'a>>> {
        let input = self.pass.input;
        let opened = OpenedDirectory::at(self.original.here(), name, seen, input.rights());
        let opened = opened.map_err(unread)?;
        let original = opened.descriptor.as_fd();
        if input.series.identities.contains(&opened.facts.identity()) {
            return Err(if is_read_only(original)? {
                Unsaved::LeftOut(Reason::Special)
            } else {
                Stop::ExposesSnapshots.into()
            });
        }
        if opened.facts.device != above.facts.device && is_kernel_interface(original) {
            return Err(Unsaved::LeftOut(Reason::Special));
        }
        let names = Names::read(original).map_err(unread)?;
        let scope = scope.with_names(&self.path, &names);
        if is_copied && scope.in_git_directory {
            return Ok(None);
        }
        let previous = self.previous.here().and_then(|above| directory::open(above, name).ok());
        // A confined command can plant a tag and empty git's index. It cannot edit the previous
        // snapshot, so a directory that was saved there goes on being saved.
        if previous.is_none()
            && !is_copied
            && locked(&self.pass.caches).is_cache(&self.path, (original, &names), scope)
        {
            // A cache is not entered, but is a likely place for a mount of the store's disk.
            if let Some(way) = input.series.store_beneath(original)
                && way
                    .iter()
                    .try_fold(scope, |scope, name| scope.of_entry(name.as_bytes()))
                    .is_some()
                && !is_read_only(original)?
            {
                self.path.extend([b"/", way.as_os_str().as_bytes()].concat());
                return Err(Stop::ExposesSnapshots.into());
            }
            return Err(Unsaved::LeftOut(Reason::Cache));
        }

        let copy = match &self.copy {
            Some(above) if is_copied => Some((directory::open(above.here(), name)?, true)),
            Some(above) => Some((directory::create(above.here(), name)?, false)),
            None => None,
        };
        let place = (&self.path[..], self.path_hash, scope);
        Ok(Some(self.pass.begin(place, (opened, names), previous, copy)?))
    }

    fn enter(&mut self, subtree: Subtree<'a>) -> io::Result<(Level<'a>, Listing)> {
        self.original.enter(subtree.original)?;
        self.previous.enter(subtree.previous)?;
        if let Some((descent, copy)) = self.copy.as_mut().zip(subtree.copy) {
            descent.enter(copy)?;
        }
        Ok((subtree.level, subtree.listing))
    }

    /// The copy gets its mode and time only now, as it may be read-only and filling it moves its time.
    fn leave(&mut self, level: &Level<'a>, listing: &Listing) -> io::Result<()> {
        if listing.has_lost_a_name {
            self.pass.leave_out(&self.path, Reason::Changing);
        }
        if let Some(copy) = &mut self.copy {
            let copy = copy.leave()?;
            self.copier.set_attributes(&copy, &level.facts)?;
            let copy = Facts::of(&copy)?;
            let mut found = locked(&self.pass.found);
            found.ledger.add_directory(level.path_hash, &copy);
            found.listed.insert(level.path_hash, listing.changed);
            if listing.changed != level.facts.changed && !level.scope.in_git_directory {
                found.busy.insert(self.pass.relative(&self.path));
            }
        }
        self.original.leave()?;
        self.previous.leave()
    }
}

fn is_read_only(directory: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(fs::fstatvfs(directory)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}
