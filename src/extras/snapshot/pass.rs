//! One walk over the tree, in step with the previous snapshot. It either only compares the two and
//! stops at the first difference, or builds a new snapshot.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, StatVfsMountFlags, Timespec};
use rustix::io::Errno;

use super::content::{self, Copier};
use super::directory::{self, Facts, Names, Trail};
use super::ledger::{Digest, Ledger, PathHash};
use super::omissions::{Omissions, Reason};
use super::progress::Meter;
use super::selection::{Caches, Inheritance, Rules, is_kernel_interface};
use super::store::{self, Previous, Series};
use crate::error::{Error, ErrorKind, Result, error};
use crate::text::{printable, quote};

/// What is to be saved, and where.
pub(super) struct PassInput<'a> {
    pub(super) tree: &'a Path,
    pub(super) rules: &'a Rules,
    pub(super) series: &'a Series,
    pub(super) previous: Option<&'a Previous>,
}

/// The result of a whole pass.
pub(super) struct PassResult {
    pub(super) ledger: Ledger,
    /// Whether the pass had to check something that the previous ledger did not vouch for.
    pub(super) has_learnt: bool,
    pub(super) warnings: Vec<String>,
}

impl PassInput<'_> {
    /// Some outcome if the previous snapshot holds exactly what a new one would.
    pub(super) fn compare(&self, meter: &mut Meter<'_>) -> Option<PassResult> {
        let previous = self.previous.filter(|previous| self.series.has_list(&previous.name))?;
        let summary = previous.ledger.as_ref()?.summary;
        // A failure is met again by the pass that copies, which reports it.
        let outcome = self.run(None, &previous.name, meter).ok().flatten()?;
        (outcome.ledger.summary == summary).then_some(outcome)
    }

    /// Builds the series' partial snapshot, which is to be called `name`.
    pub(super) fn copy(&self, name: &str, meter: &mut Meter<'_>) -> Result<PassResult> {
        let partial =
            self.series.begin().map_err(|cause| store::cannot_write(&self.series.path, cause))?;
        let outcome = self.run(Some(partial), name, meter)?;
        outcome.ok_or_else(|| error!(Setup, "the snapshot of {} ended early", quote(self.tree)))
    }

    /// Without `partial` the pass only compares, and gives `None` at the first difference.
    fn run(
        &self,
        partial: Option<(OwnedFd, File)>,
        name: &str,
        meter: &mut Meter<'_>,
    ) -> Result<Option<PassResult>> {
        let (copy, list) = partial.unzip();
        let top = directory::open_resolved(self.tree).map_err(|e| self.failure(self.tree, e))?;
        let previous = self.previous.and_then(|previous| previous.top.try_clone().ok());
        let mut pass = Pass {
            job: self,
            meter,
            path: self.tree.as_os_str().as_bytes().to_vec(),
            path_hash: PathHash::default(),
            original: Trail::new(top),
            levels_not_in_previous: usize::from(previous.is_none()),
            previous: previous.map(Trail::new),
            copy: copy.map(Trail::new),
            copier: Copier::new(),
            caches: Caches::new(self.tree),
            omissions: Omissions::new(list, self.series.path.join(store::ACCEPTED)),
            ledger: Ledger::new(),
            has_learnt: false,
        };
        match pass.walk() {
            Ok(()) => {}
            Err(Stop::Differs) => return Ok(None),
            Err(Stop::ExposesSnapshots) => {
                let path = printable(&quote(as_path(&pass.path)).to_string());
                return Err(error!(
                    Path,
                    "a mount shows the snapshots at {path}, where the command could destroy them; \
                     add --hide {path}, or name another directory with --snapshot"
                ));
            }
            Err(Stop::Failed(cause)) => return Err(self.failure(as_path(&pass.path), cause)),
        }

        let Pass { omissions, mut ledger, has_learnt, .. } = pass;
        ledger.summary.left_out = omissions.digest;
        let warnings = omissions
            .finish(&self.series.path.join(store::list_name(name)))
            .map_err(|cause| store::cannot_write(&self.series.path, cause))?;
        Ok(Some(PassResult { ledger, has_learnt, warnings }))
    }

    fn failure(&self, path: &Path, cause: io::Error) -> Error {
        let remedy = match Errno::from_io_error(&cause) {
            Some(Errno::NOSPC | Errno::DQUOT | Errno::ROFS) => {
                return store::cannot_write(&self.series.path, cause);
            }
            Some(Errno::ACCESS) => "make it readable",
            _ => "try again, or --protect it so that it needs no saving",
        };
        let (path, series) = (printable(&quote(path).to_string()), quote(&self.series.path));
        Error::os(ErrorKind::Setup, &format_args!("save {path} in {series}"), cause).and(remedy)
    }
}

/// Why a pass ends before it has seen the whole tree.
enum Stop {
    /// The pass only compares, and has found a difference.
    Differs,
    /// The current entry is the snapshots' own directory, and the command could change it there.
    ExposesSnapshots,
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

/// A directory that the pass is in or beneath.
struct OpenDirectory<'a> {
    facts: Facts,
    scope: Inheritance<'a>,
    path_length: usize,
    path_hash: PathHash,
    /// The pass only compares, and this directory's copy is as it was left.
    is_intact: bool,
    listing: Listing,
}

/// The last time that a directory's names were read.
struct Listing {
    number: u8,
    /// The directory's change time just before.
    changed: Timespec,
    /// One of the names was gone when its turn came.
    has_lost_a_name: bool,
}

struct Pass<'a, 'm> {
    job: &'a PassInput<'a>,
    meter: &'a mut Meter<'m>,
    /// The current entry's absolute path. It may be too long for a system call.
    path: Vec<u8>,
    path_hash: PathHash,
    original: Trail,
    previous: Option<Trail>,
    /// How far the pass is beneath the deepest directory that the previous snapshot has too.
    levels_not_in_previous: usize,
    /// None in a pass that only compares.
    copy: Option<Trail>,
    copier: Copier,
    caches: Caches<'a>,
    omissions: Omissions,
    ledger: Ledger,
    has_learnt: bool,
}

impl<'a> Pass<'a, '_> {
    /// A loop with a stack of its own, so that no depth overflows the real one.
    fn walk(&mut self) -> std::result::Result<(), Stop> {
        let (facts, names) = (Facts::of(self.original.here())?, Names::read(self.original.here())?);
        let scope =
            Inheritance::of_tree(self.job.tree, self.job.rules).with_names(&self.path, &names);
        let old = self.previous_directory().map(Facts::of).transpose()?;
        let mut levels = vec![(self.new_level(facts, scope, old)?, names)];

        while let Some((level, names)) = levels.last_mut() {
            self.path.truncate(level.path_length);
            let Some(name) = names.take_next() else {
                if !self.list_again(&mut level.listing, names)? {
                    self.leave(level)?;
                    levels.pop();
                }
                continue;
            };
            self.path.push(b'/');
            self.path.extend_from_slice(name.to_bytes());
            self.path_hash = level.path_hash.join(name.to_bytes());
            self.meter.count_entry();
            match self.save(name, level) {
                Ok(entered) => {
                    self.ledger.summary.saved += 1;
                    levels.extend(entered);
                }
                Err(Unsaved::LeftOut(reason)) => {
                    level.listing.has_lost_a_name |= reason == Reason::Vanished;
                    self.omissions.add(reason, self.job.tree, as_path(&self.path))?;
                }
                Err(Unsaved::Stopped(stop)) => return Err(stop),
            }
        }
        Ok(())
    }

    /// Adds the current directory's new names if it has changed since it was listed, and says
    /// whether it did. An entry that was renamed meanwhile would be saved under neither name.
    fn list_again(&mut self, listing: &mut Listing, names: &mut Names) -> io::Result<bool> {
        const MOST_LISTINGS: u8 = 4;
        let changed = Facts::of(self.original.here())?.changed;
        if changed == listing.changed && !listing.has_lost_a_name {
            return Ok(false);
        }
        if listing.number < MOST_LISTINGS && names.add_new(self.original.here()).is_ok() {
            *listing = Listing { number: listing.number + 1, changed, has_lost_a_name: false };
            return Ok(true);
        }
        if listing.has_lost_a_name {
            self.omissions.add(Reason::Changing, self.job.tree, as_path(&self.path))?;
        }
        Ok(false)
    }

    /// Saves one entry of the current directory, or enters it if it is a directory.
    fn save(
        &mut self,
        name: &CStr,
        above: &OpenDirectory<'a>,
    ) -> Saved<Option<(OpenDirectory<'a>, Names)>> {
        let scope = above.scope.of_entry(name.to_bytes());
        let scope = scope.ok_or(Unsaved::LeftOut(Reason::Unchangeable))?;
        let facts = Facts::at(self.original.here(), name).map_err(unread)?;
        match facts.kind {
            FileType::Directory => self.enter(name, scope, above).map(Some),
            FileType::RegularFile => self.save_file(name, &facts, above).map(|()| None),
            FileType::Symlink => self.save_symlink(name, &facts).map(|()| None),
            _ => Err(Unsaved::LeftOut(Reason::Special)),
        }
    }

    fn enter(
        &mut self,
        name: &CStr,
        scope: Inheritance<'a>,
        above: &OpenDirectory<'a>,
    ) -> Saved<(OpenDirectory<'a>, Names)> {
        let original = directory::open(self.original.here(), name).map_err(unread)?;
        let facts = Facts::of(&original)?;
        if self.job.series.identities.contains(&facts.identity()) {
            return Err(if is_read_only(original.as_fd())? {
                Unsaved::LeftOut(Reason::Special)
            } else {
                Stop::ExposesSnapshots.into()
            });
        }
        if facts.device != above.facts.device && is_kernel_interface(original.as_fd()) {
            return Err(Unsaved::LeftOut(Reason::Special));
        }
        let names = Names::read(&original).map_err(unread)?;
        let scope = scope.with_names(&self.path, &names);
        let previous =
            self.previous_directory().and_then(|above| directory::open(above, name).ok());
        // A confined command can plant a tag and empty git's index. It cannot edit the previous
        // snapshot, so a directory that was saved there goes on being saved.
        if previous.is_none() && self.caches.is_cache(&self.path, (original.as_fd(), &names), scope)
        {
            // A cache is not entered, but is a likely place for a mount of the store's disk.
            if let Some(way) = self.job.series.store_beneath(original.as_fd())
                && way
                    .iter()
                    .try_fold(scope, |scope, name| scope.of_entry(name.as_bytes()))
                    .is_some()
                && !is_read_only(original.as_fd())?
            {
                self.path.extend([b"/", way.as_os_str().as_bytes()].concat());
                return Err(Stop::ExposesSnapshots.into());
            }
            return Err(Unsaved::LeftOut(Reason::Cache));
        }

        let level = self.new_level(facts, scope, previous.as_ref().map(Facts::of).transpose()?)?;
        self.original.enter(original)?;
        match self.previous.as_mut().zip(previous) {
            Some((trail, previous)) => trail.enter(previous)?,
            None => self.levels_not_in_previous += 1,
        }
        if let Some(copy) = &mut self.copy {
            copy.enter(directory::create(copy.here(), name)?)?;
        }
        Ok((level, names))
    }

    /// Begins the current entry, a directory, whose copy in the previous snapshot is `old`.
    fn new_level(
        &mut self,
        facts: Facts,
        scope: Inheritance<'a>,
        old: Option<Facts>,
    ) -> std::result::Result<OpenDirectory<'a>, Stop> {
        let (path_hash, mut is_intact) = (self.path_hash, false);
        if self.copy.is_none() {
            // A directory's time alone is no difference: a lock file that came and went moves it.
            let old =
                old.filter(|old| self.copier.has_attributes(old, &facts)).ok_or(Stop::Differs)?;
            is_intact =
                self.previous_ledger().is_some_and(|known| known.is_intact(path_hash, &old));
            self.has_learnt |= !is_intact;
            self.ledger.add_directory(path_hash, &old);
        }
        let listing = Listing { number: 1, changed: facts.changed, has_lost_a_name: false };
        Ok(OpenDirectory {
            facts,
            scope,
            path_length: self.path.len(),
            path_hash,
            is_intact,
            listing,
        })
    }

    /// The copy gets its mode and time only now, as it may be read-only and filling it moves its time.
    fn leave(&mut self, level: &OpenDirectory<'a>) -> io::Result<()> {
        self.original.leave()?;
        match &mut self.previous {
            Some(trail) if self.levels_not_in_previous == 0 => drop(trail.leave()?),
            _ => self.levels_not_in_previous -= 1,
        }
        if let Some(copy) = self.copy.as_mut().map(Trail::leave).transpose()? {
            self.copier.set_attributes(&copy, &level.facts)?;
            self.ledger.add_directory(level.path_hash, &Facts::of(&copy)?);
        }
        Ok(())
    }

    fn save_file(&mut self, name: &CStr, facts: &Facts, above: &OpenDirectory<'a>) -> Saved<()> {
        let known = self.previous_ledger().and_then(|known| known.copy_of(self.path_hash, facts));
        // Not looking at each copy halves the time for an unchanged tree. An edit made in place
        // in the last snapshot then goes unseen, but only until the next one is built.
        if let Some(known) = known.filter(|_| above.is_intact) {
            self.ledger.add_file(self.path_hash, facts, known);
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
            self.ledger.add_file(self.path_hash, facts, known);
            return Ok(());
        }

        self.has_learnt = true;
        let (file, facts) = content::open(self.original.here(), name).map_err(unread)?;
        if let Some(old) = old
            && self.equals_previous(name, (&file, &facts), &old)
            && self.keep_previous(name)
        {
            self.ledger.add_file(self.path_hash, &facts, Digest::of(&old));
            return Ok(());
        }
        self.copy_file(name, &file, facts)
    }

    fn equals_previous(
        &mut self,
        name: &CStr,
        (file, facts): (&File, &Facts),
        old: &Facts,
    ) -> bool {
        (old.size, old.modified) == (facts.size, facts.modified)
            && self.copier.has_attributes(old, facts)
            && (self.previous_directory())
                .and_then(|directory| content::open(directory, name).ok())
                .is_some_and(|(old, _)| self.copier.are_equal([file, &old], facts.size, self.meter))
    }

    /// Links to the previous copy. False if that cannot be done, as when it has too many links.
    fn keep_previous(&self, name: &CStr) -> bool {
        let Some(copy) = &self.copy else { return true };
        self.previous_directory()
            .is_some_and(|from| fs::linkat(from, name, copy.here(), name, AtFlags::empty()).is_ok())
    }

    /// A file that changes while it is read gets a second try. That copy is kept in any case.
    fn copy_file(&mut self, name: &CStr, file: &File, mut facts: Facts) -> Saved<()> {
        let directory = self.copy.as_ref().ok_or(Stop::Differs)?.here();
        for is_retry in [false, true] {
            if is_retry {
                fs::unlinkat(directory, name, AtFlags::empty())?;
            }
            let copy = self.copier.copy((file, &facts), (directory, name), self.meter)?;
            self.copier.set_attributes(&copy, &facts)?;
            let after = Facts::of(file)?;
            if after == facts {
                self.ledger.add_file(self.path_hash, &facts, Digest::of(&Facts::of(&copy)?));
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
            && self.previous_directory().map(read) == Some(Ok(target));
        if is_same { Ok(()) } else { Err(Stop::Differs.into()) }
    }

    /// The current directory's counterpart in the previous snapshot.
    fn previous_directory(&self) -> Option<BorrowedFd<'_>> {
        self.previous.as_ref().filter(|_| self.levels_not_in_previous == 0).map(Trail::here)
    }

    fn previous_ledger(&self) -> Option<&'a Ledger> {
        self.job.previous?.ledger.as_ref()
    }

    fn previous_facts(&self, name: &CStr) -> Option<Facts> {
        Facts::at(self.previous_directory()?, name).ok()
    }
}

fn is_read_only(directory: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(fs::fstatvfs(directory)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
