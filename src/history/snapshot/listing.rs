//! The order in which one directory's entries are saved, while other processes may be changing it.

use std::ffi::CStr;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::Timespec;

use super::directory::{Facts, Names};
use super::selection::is_repository;

/// Git writes an object before anything names it, a pack before it removes the loose objects, and
/// `packed-refs` before it removes the loose refs. Reading them in the opposite order gives a whole
/// repository even while git is at work.
const LAST_IN_REPOSITORY: &[&CStr] = &[c"refs", c"reftable", c"packed-refs", c"objects"];
const LAST_IN_OBJECTS: &[&CStr] = &[c"pack"];

const MOST_LISTINGS: u8 = 4;

pub(super) struct Listing {
    names: Names,
    /// The names that come after all the others, in this order, and that have not had their turn.
    last: &'static [&'static CStr],
    is_among_last: bool,
    /// How often the directory has been listed.
    count: u8,
    /// The directory's change time just before it was last listed.
    pub(super) changed: Timespec,
    /// Since then, one of the names was gone when its turn came.
    pub(super) has_lost_a_name: bool,
}

impl Listing {
    pub(super) fn new(names: Names, facts: &Facts, path: &[u8], in_git_directory: bool) -> Self {
        let last = match in_git_directory {
            true if is_repository(&names) => LAST_IN_REPOSITORY,
            true if path.ends_with(b"/objects") => LAST_IN_OBJECTS,
            _ => &[],
        };
        let changed = facts.changed;
        Self { names, last, is_among_last: false, count: 1, changed, has_lost_a_name: false }
    }

    /// The next name to save. If the directory has changed by the end of its list, its new names
    /// follow: an entry that was renamed meanwhile would otherwise be saved under neither name.
    pub(super) fn next(&mut self, directory: BorrowedFd<'_>) -> io::Result<Option<&CStr>> {
        while !self.is_among_last {
            match self.names.peek() {
                Some(name) if self.last.contains(&name) => drop(self.names.take_next()),
                Some(_) => return Ok(self.names.take_next()),
                None => self.is_among_last = !self.list_again(directory)?,
            }
        }
        while let Some(&name) = self.last.split_off_first() {
            if !Facts::at(directory, name).is_err_and(|it| it.kind() == io::ErrorKind::NotFound) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Adds the directory's new names if it has changed, and says whether it did.
    fn list_again(&mut self, directory: BorrowedFd<'_>) -> io::Result<bool> {
        let changed = Facts::of(directory)?.changed;
        let is_stale = changed != self.changed || self.has_lost_a_name;
        if !is_stale || self.count == MOST_LISTINGS || self.names.add_new(directory).is_err() {
            return Ok(false);
        }
        (self.count, self.changed, self.has_lost_a_name) = (self.count + 1, changed, false);
        Ok(true)
    }
}
