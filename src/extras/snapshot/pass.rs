//! One walk over the tree, in step with the previous snapshot. It either only compares the two and
//! stops at the first difference, or builds a new snapshot. Several threads share its directories.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{self, AtFlags, FileType, Mode, SeekFrom, StatVfsMountFlags, Timespec};
use rustix::io::Errno;

use super::content::{self, Copier};
use super::crew::{Crew, locked};
use super::directory::{
    self, Descent, Facts, Names, OpenedDirectory, OptionalDescent, WidenedMode, as_path,
};
use super::id::{self, SnapshotKind, Stored};
use super::ledger::{Digest, Ledger, PathHash};
use super::listing::Listing;
use super::omissions::{Omissions, Reason};
use super::progress::Meter;
use super::record::SnapshotNote;
use super::selection::{Caches, Inheritance, Rules, is_kernel_interface, is_repository};
use super::store::{self, LockedSeries, PartialSnapshot};
use crate::error::{Error, ErrorKind, Result, error};
use crate::text::{printable, quote};

/// The newest finished snapshot.
pub(super) struct Previous<'a> {
    pub(super) snapshot: &'a Stored,
    pub(super) top: OwnedFd,
    pub(super) ledger: Option<Ledger>,
}

/// What is to be saved, and where.
pub(super) struct PassInput<'a> {
    pub(super) tree: &'a Path,
    pub(super) rules: &'a Rules,
    pub(super) series: &'a LockedSeries,
    pub(super) previous: Option<&'a Previous<'a>>,
    /// A backup opens the modes of unreadable entries, and a checkpoint never fills the disk.
    pub(super) kind: SnapshotKind,
    pub(super) meter: &'a Meter,
}

/// What a pass has found.
pub(super) struct PassResult {
    pub(super) ledger: Ledger,
    /// Whether the pass had to check something that the previous ledger did not vouch for.
    pub(super) has_learnt: bool,
    pub(super) omissions: Omissions,
    pub(super) note: SnapshotNote,
    /// Each copied directory's change time when it was last listed.
    listed: HashMap<PathHash, Timespec>,
    /// The directories that changed during this walk, so that an entry may have been moved out.
    busy: HashSet<PathBuf>,
}

impl PassInput<'_> {
    /// Some result if the previous snapshot holds exactly what a new one would.
    pub(super) fn compare(&self) -> Option<PassResult> {
        let previous = self.previous.filter(|previous| self.series.has_list(previous.snapshot))?;
        let summary = previous.ledger.as_ref()?.summary;
        let pass = Pass::new(self, None);
        // A failure is met again by the pass that copies, which reports it.
        pass.walk().ok()?;
        Some(pass.finish()).filter(|found| found.ledger.summary == summary)
    }

    /// Builds the series' partial snapshot.
    ///
    /// An entry can move from a directory that is yet to be read into one that has been read. So if
    /// any directory changed meanwhile, further walks add what the copy lacks, until one finds that
    /// no directory has changed.
    pub(super) fn copy(&self) -> Result<PassResult> {
        const MOST_REPEATS: usize = 3;
        let partial = self.series.begin()?;
        let mut pass = Pass::new(self, Some(&partial));
        for _ in 0..=MOST_REPEATS {
            locked(&pass.found).busy.clear();
            pass.walk().map_err(|(path, stop)| self.failure(&path, stop))?;
            if locked(&pass.found).busy.is_empty() {
                break;
            }
            pass.is_repeat = true;
        }
        let mut found = pass.finish();
        // An entry can keep out of sight only by moving between two directories.
        if found.busy.len() > 1 {
            found.omissions.0.extend(found.busy.drain().map(|path| (path, Reason::Changing)));
            found.ledger.summary.left_out = 0;
        }
        Ok(found)
    }

    fn failure(&self, path: &Path, stop: Stop) -> Error {
        let (path, series) = (printable(&quote(path).to_string()), quote(&self.series.path));
        let cause = match stop {
            Stop::Failed(cause) => cause,
            Stop::Differs => return error!(Setup, "the snapshot of {path} ended early"),
            Stop::NearlyFull => {
                return error!(
                    Setup,
                    "the disk that holds {series} would be nearly full; remove old snapshots with \
                     inbounds prune, or make room"
                );
            }
            Stop::ExposesSnapshots => {
                return error!(
                    Path,
                    "a mount shows the snapshots at {path}, where the command could destroy them; \
                     add --hide {path}, or name another directory with --snapshot"
                );
            }
        };
        let remedy = match Errno::from_io_error(&cause) {
            Some(Errno::NOSPC | Errno::DQUOT | Errno::ROFS) => {
                return store::cannot_write(&self.series.path, cause);
            }
            Some(Errno::ACCESS) => "make it readable",
            _ => "try again, or --protect it so that it needs no saving",
        };
        Error::os(ErrorKind::Setup, &format_args!("save {path} in {series}"), cause).and(remedy)
    }

    /// The rights that a directory of the caller's own is given while it is read.
    fn rights(&self) -> u32 {
        if self.kind == SnapshotKind::Backup { OpenedDirectory::TO_READ } else { 0 }
    }
}

/// Why a pass ends before it has seen the whole tree.
enum Stop {
    /// The pass only compares, and has found a difference.
    Differs,
    /// The current entry is the snapshots' own directory, and the command could change it there.
    ExposesSnapshots,
    NearlyFull,
    Failed(io::Error),
}

impl<E: Into<io::Error>> From<E> for Stop {
    fn from(cause: E) -> Self {
        Self::Failed(cause.into())
    }
}

/// Why one entry was not saved.
enum Unsaved {
    LeftOut(Reason),
    Stopped(Stop),
}

impl<E: Into<Stop>> From<E> for Unsaved {
    fn from(cause: E) -> Self {
        Self::Stopped(cause.into())
    }
}

type Saved<T> = std::result::Result<T, Unsaved>;
type Walked<T> = std::result::Result<T, Stop>;

/// What a failure to read from the original tree means.
fn unread(cause: impl Into<io::Error>) -> Unsaved {
    let cause = cause.into();
    match Errno::from_io_error(&cause) {
        Some(Errno::ACCESS | Errno::PERM) => Unsaved::LeftOut(Reason::Unreadable),
        Some(Errno::NOENT) => Unsaved::LeftOut(Reason::Vanished),
        // Something of another type has taken its place, or another process holds a lease on it.
        Some(Errno::LOOP | Errno::NOTDIR | Errno::NXIO | Errno::INVAL | Errno::WOULDBLOCK) => {
            Unsaved::LeftOut(Reason::Changing)
        }
        _ => cause.into(),
    }
}

/// What the threads of a pass share.
struct Pass<'a> {
    input: &'a PassInput<'a>,
    /// None in a pass that only compares.
    partial: Option<&'a PartialSnapshot>,
    /// The tree has been copied, and this walk adds what the copy lacks.
    is_repeat: bool,
    /// When the pass began, in milliseconds since 1970.
    began: i64,
    caches: Mutex<Caches<'a>>,
    /// Held while a file with several names is copied, so that it is copied once.
    copying_linked: Mutex<()>,
    found: Mutex<PassResult>,
}

/// A directory that a thread is in or beneath.
struct Level<'a> {
    facts: Facts,
    scope: Inheritance<'a>,
    path_length: usize,
    path_hash: PathHash,
    /// The pass only compares, and this directory's copy is as it was left.
    is_intact: bool,
    /// An earlier walk of this pass has copied it.
    is_copied: bool,
    _widened: Option<WidenedMode>,
}

/// A directory that has been opened, and whose entries are yet to be saved.
struct Subtree<'a> {
    level: Level<'a>,
    listing: Listing,
    original: OwnedFd,
    previous: Option<OwnedFd>,
    copy: Option<OwnedFd>,
}

/// A subtree with its absolute path.
type PassJob<'a> = (Vec<u8>, Subtree<'a>);

impl<'a> Pass<'a> {
    fn new(input: &'a PassInput<'a>, partial: Option<&'a PartialSnapshot>) -> Self {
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
            copying_linked: Mutex::new(()),
            found: Mutex::new(found),
        }
    }

    fn walk(&self) -> std::result::Result<(), (PathBuf, Stop)> {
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

    fn open_top(&self) -> Walked<Subtree<'a>> {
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
    fn begin(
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
            None => tv_sec.saturating_mul(1000) + (tv_nsec / 1_000_000) as i64 >= self.began - tick,
        }
    }

    /// Stops a checkpoint that would take the disk's last twentieth, or its last GiB if that is less.
    fn keep_room(&self, copy: BorrowedFd<'_>, wanted: u64) -> Walked<()> {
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

    fn note_mode(&self, path_hash: PathHash, facts: &Facts, copier: &Copier) {
        if copier.mode_for(facts) != facts.mode && facts.is_ours() {
            locked(&self.found).note.modes.insert(path_hash.0, facts.mode);
        }
    }

    fn leave_out(&self, path: &[u8], reason: Reason) {
        locked(&self.found).omissions.0.insert(self.relative(path), reason);
    }

    fn relative(&self, path: &[u8]) -> PathBuf {
        as_path(path).strip_prefix(self.input.tree).unwrap_or(as_path(path)).to_owned()
    }

    fn known(&self) -> Option<&'a Ledger> {
        self.input.previous?.ledger.as_ref()
    }

    fn finish(self) -> PassResult {
        let mut found = self.found.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        let modes = found.note.modes.iter().map(|(&hash, &mode)| PathHash(hash).with_mode(mode));
        found.ledger.summary.left_out = modes.fold(found.omissions.digest(), u64::wrapping_add);
        found
    }
}

/// One thread's walk through one subtree.
struct PassThread<'a, 'p> {
    pass: &'p Pass<'a>,
    crew: &'p Crew<PassJob<'a>>,
    /// The current entry's absolute path. It may be too long for a system call.
    path: Vec<u8>,
    path_hash: PathHash,
    original: Descent,
    previous: OptionalDescent,
    copy: Option<Descent>,
    copier: Copier,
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

    fn save_file(&mut self, name: &CStr, facts: &Facts, above: &Level<'a>) -> Saved<()> {
        self.pass.note_mode(self.path_hash, facts, &self.copier);
        let known = self.pass.known().and_then(|known| known.copy_of(self.path_hash, facts));
        // Not looking at each copy halves the time for an unchanged tree. An edit made in place
        // in the last snapshot then goes unseen, but only until the next one is built.
        if let Some(known) = known.filter(|_| above.is_intact) {
            self.vouch(name, facts, known);
            return Ok(());
        }
        // If a restore has linked the original to its old copy, that copy is no longer safe.
        let old = self
            .previous_facts(name)
            .filter(|old| old.kind == FileType::RegularFile && old.identity() != facts.identity());
        if let Some(known) = known
            && old.as_ref().map(Digest::of) == Some(known)
            && self.keep_previous(name)
        {
            self.vouch(name, facts, known);
            return Ok(());
        }

        locked(&self.pass.found).has_learnt = true;
        let opened = match self.pass.input.kind {
            SnapshotKind::Backup => content::open_own(self.original.here(), name, facts),
            _ => content::open(self.original.here(), name),
        };
        let (file, facts) = opened.map_err(unread)?;
        let _turn = (facts.links > 1).then(|| locked(&self.pass.copying_linked));
        let copy = match (self.link_to_other_name(name, &facts), old) {
            (Some(copy), _) => copy,
            (None, Some(old))
                if self.equals_previous(name, (&file, &facts), &old)
                    && self.keep_previous(name) =>
            {
                old
            }
            _ => return self.copy_file(name, &file, facts),
        };
        self.vouch(name, &facts, Digest::of(&copy));
        Ok(())
    }

    /// Notes that the current file equals its copy, which the file's other names can then share.
    fn vouch(&self, name: &CStr, original: &Facts, copy: Digest) {
        locked(&self.pass.found).ledger.add_file(self.path_hash, original, copy);
        if let Some((links, link, here)) = self.shared_link(original) {
            // If this fails, the other names get copies of their own.
            let _ = fs::linkat(here, name, links, link, AtFlags::empty());
        }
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

    fn equals_previous(
        &mut self,
        name: &CStr,
        (file, facts): (&File, &Facts),
        old: &Facts,
    ) -> bool {
        let meter = self.pass.input.meter;
        (old.size, old.modified) == (facts.size, facts.modified)
            && self.copier.has_attributes(old, facts)
            && (self.previous.here())
                .and_then(|directory| content::open(directory, name).ok())
                .is_some_and(|(old, _)| self.copier.are_equal([file, &old], facts.size, meter))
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
                self.vouch(name, &facts, Digest::of(&Facts::of(&copy)?));
                return Ok(());
            }
            facts = after;
        }
        Err(Unsaved::LeftOut(Reason::Changing))
    }

    fn save_symlink(&mut self, name: &CStr, facts: &Facts) -> Saved<()> {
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

fn is_read_only(directory: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(fs::fstatvfs(directory)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}
