//! Saving one file or symlink: by a link to an equal copy, or by a new copy.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags};

use super::directories::PassThread;
use super::shared::Level;
use super::{Saved, Stop, Unsaved, unread};
use crate::history::snapshot::content;
use crate::history::snapshot::crew::locked;
use crate::history::snapshot::directory::Facts;
use crate::history::snapshot::id::SnapshotKind;
use crate::history::snapshot::ledger::Digest;
use crate::history::snapshot::omissions::Reason;

/// Finding a file's other names costs two more links. For a file smaller than this that is worth it
/// only if it has to be copied, so a small file's new name may get a copy of its own.
const SMALLEST_WORTH_SHARING: u64 = 64 << 10;

impl<'a> PassThread<'a, '_> {
    pub(super) fn save_file(&mut self, name: &CStr, facts: &Facts, above: &Level<'a>) -> Saved<()> {
        self.pass.note_mode(self.path_hash, facts, &self.copier);
        let known = self.pass.known().and_then(|known| known.copy_of(self.path_hash, facts));
        // Not looking at each copy halves the time for an unchanged tree. An edit made in place
        // in the last snapshot then goes unseen, but only until the next one is built.
        if let Some(known) = known.filter(|_| above.is_intact) {
            self.vouch(facts, known);
            return Ok(());
        }
        if let Some(known) = known
            && let Some(old) = self.previous_facts(name)
            && Digest::of(&old) == known
            && old.identity() != facts.identity()
            && self.keep_previous(name)
        {
            self.vouch(facts, known);
            return Ok(());
        }

        locked(&self.pass.found).has_learnt = true;
        if !self.pass.may_read(facts)
            && self.previous_facts(name).is_some_and(|old| self.looks_equal(facts, &old))
        {
            return Ok(());
        }
        let opened = match self.pass.input.kind {
            SnapshotKind::Backup => content::open_own(self.original.here(), name, facts),
            _ => content::open(self.original.here(), name),
        };
        let (file, facts) = opened.map_err(unread)?;
        let is_small = facts.size < SMALLEST_WORTH_SHARING;
        if is_small && self.keep_if_equal(name, (&file, &facts)) {
            return Ok(());
        }
        let _turn = self.pass.turn_to_copy(&facts);
        if let Some(copy) = self.link_to_other_name(name, &facts) {
            self.vouch(&facts, Digest::of(&copy));
            return Ok(());
        }
        if is_small || !self.keep_if_equal(name, (&file, &facts)) {
            self.copy_file(name, &file, facts)?;
        }
        if let Some((links, link, here)) = self.shared_link(&facts) {
            // If this fails, the other names get copies of their own.
            let _ = fs::linkat(here, name, links, link, AtFlags::empty());
        }
        Ok(())
    }

    /// Notes that the current file equals its copy.
    fn vouch(&self, original: &Facts, copy: Digest) {
        locked(&self.pass.found).ledger.add_file(self.path_hash, original, copy);
    }

    /// Links to the copy that another name of the same file has, if there is one.
    fn link_to_other_name(&self, name: &CStr, original: &Facts) -> Option<Facts> {
        let (links, link, here) = self.shared_link(original)?;
        let copy = Facts::at(links, &link).ok()?;
        fs::linkat(links, link, here, name, AtFlags::empty()).ok().map(|()| copy)
    }

    /// For a file with several names: where its copy has a spare one, and the current copy directory.
    fn shared_link(&self, original: &Facts) -> Option<(BorrowedFd<'_>, String, BorrowedFd<'_>)> {
        let Facts { device, inode, links: 2.., changed, .. } = original else { return None };
        let link = format!("{device}-{inode}-{}-{}", changed.tv_sec, changed.tv_nsec);
        Some((self.pass.partial?.links.as_fd(), link, self.copy.as_ref()?.here()))
    }

    /// If a restore has linked the original to its old copy, that copy is no longer safe.
    fn looks_equal(&self, original: &Facts, old: &Facts) -> bool {
        (old.size, old.modified) == (original.size, original.modified)
            && old.identity() != original.identity()
            && self.copier.has_attributes(old, original)
    }

    /// Links to the previous copy if that has the same content, and says whether it did.
    fn keep_if_equal(&mut self, name: &CStr, (file, facts): (&File, &Facts)) -> bool {
        let opened = self.previous.here().and_then(|directory| content::open(directory, name).ok());
        let Some((copy, old)) = opened else { return false };
        let is_kept = self.looks_equal(facts, &old)
            && self.copier.are_equal([file, &copy], facts.size, self.pass.input.meter)
            && self.keep_previous(name);
        if is_kept {
            self.vouch(facts, Digest::of(&old));
        }
        is_kept
    }

    /// Links to the previous copy. False if that cannot be done, as when it has too many links.
    fn keep_previous(&self, name: &CStr) -> bool {
        let Some(copy) = &self.copy else { return true };
        self.previous
            .here()
            .is_some_and(|from| fs::linkat(from, name, copy.here(), name, AtFlags::empty()).is_ok())
    }

    /// A file that changes while it is read gets a second try. That copy is kept in any case.
    fn copy_file(&mut self, name: &CStr, file: &File, mut facts: Facts) -> Saved<()> {
        let directory = self.copy.as_ref().ok_or(Stop::Differs)?.here();
        for is_retry in [false, true] {
            if is_retry {
                fs::unlinkat(directory, name, AtFlags::empty())?;
            }
            self.pass.keep_room(directory, facts.allocated)?;
            let copy =
                self.copier.copy((file, &facts), (directory, name), self.pass.input.meter)?;
            self.copier.set_attributes(&copy, &facts)?;
            let after = Facts::of(file)?;
            if (Digest::of(&after), after.changed) == (Digest::of(&facts), facts.changed) {
                self.vouch(&facts, Digest::of(&Facts::of(&copy)?));
                return Ok(());
            }
            facts = after;
        }
        Err(Unsaved::LeftOut(Reason::Changing))
    }

    pub(super) fn save_symlink(&mut self, name: &CStr, facts: &Facts) -> Saved<()> {
        let read = |directory: BorrowedFd<'_>| fs::readlinkat(directory, name, Vec::new());
        let target = read(self.original.here()).map_err(unread)?;
        if let Some(copy) = &self.copy {
            return Ok(self.copier.copy_symlink((&target, facts), (copy.here(), name))?);
        }
        let old = self.previous_facts(name);
        let is_same = old.is_some_and(|old| self.copier.has_attributes(&old, facts))
            && self.previous.here().map(read) == Some(Ok(target));
        if is_same { Ok(()) } else { Err(Stop::Differs.into()) }
    }

    fn previous_facts(&self, name: &CStr) -> Option<Facts> {
        Facts::at(self.previous.here()?, name).ok()
    }
}
