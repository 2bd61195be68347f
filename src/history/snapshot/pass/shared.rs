//! What the threads of a pass share, and what they note about each directory.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{self, FileType, Mode, SeekFrom, Timespec};

use super::{PassInput, PassResult, Stop, Walked};
use crate::history::snapshot::content::Copier;
use crate::history::snapshot::crew::locked;
use crate::history::snapshot::directory::{Facts, Names, OpenedDirectory, WidenedMode, as_path};
use crate::history::snapshot::id::{self, SnapshotKind};
use crate::history::snapshot::ledger::{Ledger, PathHash};
use crate::history::snapshot::listing::Listing;
use crate::history::snapshot::omissions::{Omissions, Reason};
use crate::history::snapshot::record::SnapshotNote;
use crate::history::snapshot::selection::{Caches, Inheritance, is_repository};
use crate::history::snapshot::store::PartialSnapshot;

/// What the threads of a pass share.
pub(super) struct Pass<'a> {
    pub(super) input: &'a PassInput<'a>,
    /// None in a pass that only compares.
    pub(super) partial: Option<&'a PartialSnapshot>,
    /// The tree has been copied, and this walk adds what the copy lacks.
    pub(super) is_repeat: bool,
    /// When the pass began, in milliseconds since 1970.
    began: i64,
    pub(super) caches: Mutex<Caches<'a>>,
    /// One is held while a file with several names is copied, so that it is copied once.
    copying_linked: [Mutex<()>; 16],
    /// In a pass that only compares: how much more it may read. Below 0, it has skipped a file.
    pub(super) allowance: AtomicI64,
    pub(super) found: Mutex<PassResult>,
}

/// A directory that a thread is in or beneath.
pub(super) struct Level<'a> {
    pub(super) facts: Facts,
    pub(super) scope: Inheritance<'a>,
    pub(super) path_length: usize,
    pub(super) path_hash: PathHash,
    /// The pass only compares, and this directory's copy is as it was left.
    pub(super) is_intact: bool,
    /// An earlier walk of this pass has copied it.
    pub(super) is_copied: bool,
    _widened: Option<WidenedMode>,
}

/// A directory that has been opened, and whose entries are yet to be saved.
pub(super) struct Subtree<'a> {
    pub(super) level: Level<'a>,
    pub(super) listing: Listing,
    pub(super) original: OwnedFd,
    pub(super) previous: Option<OwnedFd>,
    pub(super) copy: Option<OwnedFd>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(input: &'a PassInput<'a>, partial: Option<&'a PartialSnapshot>) -> Self {
        let found = PassResult {
            ledger: Ledger::new(),
            has_learnt: false,
            omissions: Omissions::default(),
            note: SnapshotNote::default(),
            listed: HashMap::new(),
            busy: HashSet::new(),
        };
        Self {
            input,
            partial,
            is_repeat: false,
            began: id::now() as i64,
            caches: Mutex::new(Caches::new(input.tree)),
            copying_linked: Default::default(),
            allowance: AtomicI64::new(i64::MAX),
            found: Mutex::new(found),
        }
    }

    pub(super) fn open_top(&self) -> Walked<Subtree<'a>> {
        let PassInput { tree, rules, previous, .. } = *self.input;
        let path = tree.as_os_str().as_bytes();
        let opened = OpenedDirectory::top(tree, self.input.rights())?;
        let names = Names::read(&opened.descriptor)?;
        let scope = Inheritance::of_tree(tree, rules).with_names(path, &names);
        let previous = previous.map(|previous| previous.top.try_clone()).transpose()?;
        let copy = self.partial.map(|partial| partial.top.try_clone()).transpose()?;
        let place = (path, PathHash::default(), scope);
        self.begin(place, (opened, names), previous, copy.map(|copy| (copy, self.is_repeat)))
    }

    /// Begins a directory. `copy` comes with true if an earlier walk has filled it.
    pub(super) fn begin(
        &self,
        (path, path_hash, scope): (&[u8], PathHash, Inheritance<'a>),
        (opened, mut names): (OpenedDirectory, Names),
        previous: Option<OwnedFd>,
        copy: Option<(OwnedFd, bool)>,
    ) -> Walked<Subtree<'a>> {
        let OpenedDirectory { descriptor: original, facts, widened } = opened;
        let (copy, is_copied) = copy.map_or((None, false), |(copy, is_old)| (Some(copy), is_old));
        let mut is_intact = false;
        if let Some(copy) = &copy {
            self.keep_room(copy.as_fd(), 0)?;
            if is_copied {
                fs::fchmod(copy, Mode::RWXU)?;
            }
            if !scope.in_git_directory && self.is_busy(path_hash, &facts, widened.is_some()) {
                locked(&self.found).busy.insert(self.relative(path));
            } else if is_copied {
                // Only its subdirectories can hold something new.
                let may_be_directory =
                    |kind| matches!(kind, FileType::Directory | FileType::Unknown);
                fs::seek(&original, SeekFrom::Start(0))?;
                names = Names::read_if(&original, may_be_directory)?;
            }
        } else {
            // A directory's time alone is no difference: a lock file that came and went moves it.
            let old = previous.as_ref().map(Facts::of).transpose()?;
            let old = old.filter(|old| Copier::new().has_attributes(old, &facts));
            let old = old.ok_or(Stop::Differs)?;
            is_intact = self.known().is_some_and(|known| known.is_intact(path_hash, &old));
            let mut found = locked(&self.found);
            found.has_learnt |= !is_intact;
            found.ledger.add_directory(path_hash, &old);
        }
        if !is_copied && is_repository(&names) {
            locked(&self.found).note.repositories += 1;
        }
        self.note_mode(path_hash, &facts, &Copier::new());
        let listing = Listing::new(names, &facts, path, scope.in_git_directory);
        let path_length = path.len();
        let level =
            Level { facts, scope, path_length, path_hash, is_intact, is_copied, _widened: widened };
        Ok(Subtree { level, listing, original, previous, copy })
    }

    /// Whether a directory has changed since it was last listed or, failing that, since the pass began.
    fn is_busy(&self, path_hash: PathHash, facts: &Facts, is_widened: bool) -> bool {
        // A file system's clock lags by one tick, and on some a tick is two seconds.
        let Timespec { tv_sec, tv_nsec } = facts.changed;
        let tick = if tv_nsec == 0 { 2000 } else { 20 };
        match locked(&self.found).listed.get(&path_hash) {
            // Widening its mode has moved its change time.
            _ if is_widened => false,
            Some(listed) => *listed != facts.changed,
            None => tv_sec.saturating_mul(1000) + tv_nsec / 1_000_000 >= self.began - tick,
        }
    }

    /// Stops a checkpoint that would take the disk's last twentieth, or its last GiB if that is less.
    pub(super) fn keep_room(&self, copy: BorrowedFd<'_>, wanted: u64) -> Walked<()> {
        if self.input.kind != SnapshotKind::Checkpoint {
            return Ok(());
        }
        let disk = fs::fstatvfs(copy)?;
        let reserve = (disk.f_blocks.saturating_mul(disk.f_frsize) / 20).min(1 << 30);
        let lacks_bytes = disk.f_bavail.saturating_mul(disk.f_frsize) < reserve + wanted;
        let lacks_inodes = disk.f_favail < (disk.f_files / 20).min(100_000);
        // A file system that cannot tell says that it has no blocks at all.
        if (lacks_bytes && disk.f_blocks > 0) || lacks_inodes {
            Err(Stop::NearlyFull)
        } else {
            Ok(())
        }
    }

    /// Takes a file off the allowance, and says whether there was enough. Opening a file costs about
    /// as much as reading 64 KiB.
    pub(super) fn may_read(&self, facts: &Facts) -> bool {
        let cost = 1 + (facts.allocated >> 16) as i64;
        self.allowance.fetch_sub(cost, Ordering::Relaxed) >= cost
    }

    pub(super) fn turn_to_copy(&self, facts: &Facts) -> Option<MutexGuard<'_, ()>> {
        let turn = &self.copying_linked[facts.inode as usize % self.copying_linked.len()];
        (facts.links > 1).then(|| locked(turn))
    }

    pub(super) fn note_mode(&self, path_hash: PathHash, facts: &Facts, copier: &Copier) {
        if copier.mode_for(facts) != facts.mode && facts.is_ours() {
            locked(&self.found).note.modes.insert(path_hash.0, facts.mode);
        }
    }

    pub(super) fn leave_out(&self, path: &[u8], reason: Reason) {
        locked(&self.found).omissions.0.insert(self.relative(path), reason);
    }

    pub(super) fn relative(&self, path: &[u8]) -> PathBuf {
        as_path(path).strip_prefix(self.input.tree).unwrap_or(as_path(path)).to_owned()
    }

    pub(super) fn known(&self) -> Option<&'a Ledger> {
        self.input.previous?.ledger.as_ref()
    }

    pub(super) fn finish(self) -> PassResult {
        let mut found = self.found.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        let modes = found.note.modes.iter().map(|(&hash, &mode)| PathHash(hash).with_mode(mode));
        found.ledger.summary.left_out = modes.fold(found.omissions.digest(), u64::wrapping_add);
        found
    }
}
