//! Making a directory on disk equal to a tree.
//!
//! Nothing is removed or replaced unless it is still as the scan saw it. Each file gets its name in
//! one step, so an interruption leaves a state from which another attempt can go on.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, AtFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::attributes;
use super::compare::{by_name, has_same_attributes};
use super::confine::locked;
use super::directory::{self, Directory, FileStatus, Time};
use super::progress::Meter;
use super::state::State;
use super::store::content;
use super::store::tree::{Content, Entry};
use crate::error::{Error, ErrorKind, Result};
use crate::host::unless_absent;
use crate::text::{printable, quote};

/// The start of the name under which each new file is written.
const TEMPORARY: &str = ".inbounds-undo-";

/// After this many files and directories, the whole file system is flushed instead of each of them.
const MOST_FLUSHED_SINGLY: u64 = 32;

/// Git takes a directory for a repository or a work tree once it has these, so they come last.
const MARKERS: [&str; 3] = ["HEAD", ".git", "tables.list"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    Checkout,
    /// No file gets a set-ID bit or a capability.
    Export,
    /// A temporary directory for git to read. Only the content counts, and nothing is flushed.
    Private,
}

/// What the names of one file have in common.
pub(super) type LinkKey = (u64, Content, u32);

pub(super) fn link_key(entry: &Entry) -> Option<LinkKey> {
    Some((entry.links?, entry.content.clone(), entry.mode))
}

pub(super) struct Apply<'a> {
    /// It holds what is to be written.
    source: &'a State<'a>,
    destination: Destination,
    meter: &'a Meter,
    /// Whether the file at a path gets its saved time, and not the present one.
    pub(super) keeps_time: &'a (dyn Fn(&Path) -> bool + Sync),
    /// For each file with several names, one of its paths that is right already.
    pub(super) linked: Mutex<HashMap<LinkKey, PathBuf>>,
    written: AtomicU64,
    failures: Mutex<Vec<Error>>,
}

#[derive(Clone, Copy)]
enum Round {
    Remove,
    Put,
    PutMarkers,
}

/// Why one entry was not written.
enum Failure {
    OnDisk(io::Error),
    InStore(Error),
}

impl<E: Into<io::Error>> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self::OnDisk(cause.into())
    }
}

type Step = std::result::Result<(), Failure>;

pub(super) fn temporary_name() -> OsString {
    format!("{TEMPORARY}{}-{}", std::process::id(), rayon::current_thread_index().unwrap_or(0))
        .into()
}

/// Whether an attempt that was killed has left a file of this name behind.
pub(super) fn is_temporary(name: &OsStr) -> bool {
    let numbers = name.to_str().and_then(|name| name.strip_prefix(TEMPORARY)?.split_once('-'));
    numbers.is_some_and(|(process, thread)| {
        [process, thread].iter().all(|it| it.parse::<u32>().is_ok())
    })
}

pub(super) fn timestamps((seconds, nanoseconds): Time) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        last_modification: Timespec { tv_sec: seconds, tv_nsec: nanoseconds as _ },
    }
}

impl<'a> Apply<'a> {
    pub(super) fn new(source: &'a State<'a>, destination: Destination, meter: &'a Meter) -> Self {
        let (linked, written, failures) = Default::default();
        Self { source, destination, meter, keeps_time: &|_| true, linked, written, failures }
    }

    /// Turns the directory at `top`, which exists and holds `from`, into `to`. It goes on after a
    /// failure, and gives the first one.
    pub(super) fn run(&self, top: &Path, from: Option<&Entry>, to: &Entry) -> Result<()> {
        let whole = || -> Step {
            let (mut parent, name) = Directory::holding(top)?;
            self.directory(&mut parent, name, [from, Some(to)])?;
            if self.written.load(Relaxed) > MOST_FLUSHED_SINGLY {
                let top =
                    directory::open(&parent, name).or_else(|_| directory::open(&parent, "."))?;
                directory::flush_file_system(top)?;
            }
            Ok(())
        };
        self.note(whole(), || top.to_owned());
        let mut failures = std::mem::take(&mut *locked(&self.failures)).into_iter();
        match (failures.next(), failures.count()) {
            (None, _) => Ok(()),
            (Some(first), 0) => Err(first),
            (Some(first), more) => Err(first.and(format_args!("{more} more failed too"))),
        }
    }

    fn note(&self, outcome: Step, path: impl FnOnce() -> PathBuf) {
        let Err(failure) = outcome else { return };
        locked(&self.failures).push(match failure {
            Failure::InStore(error) => self.source.named_in(error),
            Failure::OnDisk(cause) => {
                let action = format_args!("write {}", printable(&quote(&path()).to_string()));
                Error::os(ErrorKind::Setup, &action, cause)
            }
        });
    }

    /// Changes the entries of a directory, and then its own attributes.
    fn directory(
        &self,
        parent: &mut Directory,
        name: &OsStr,
        [from, to]: [Option<&Entry>; 2],
    ) -> Step {
        let list =
            |entry| super::state::entries_of(self.source.objects, entry).map_err(Failure::InStore);
        let listings = [list(from)?, list(to)?];
        let changes: Vec<(&OsStr, [Option<&Entry>; 2])> =
            by_name(&listings).filter(|(_, [from, to])| from != to).collect();
        let status = FileStatus::at(&*parent, name)?;
        let ((), inner) = parent.inside((name, &status), 0o700, |inner| {
            // Removing comes first. It makes room, and frees a name that differs only in case.
            for round in [Round::Remove, Round::Put, Round::PutMarkers] {
                let _ = inner.each(&changes, false, |inner, &(name, entries)| {
                    let outcome = match (round, MARKERS.iter().any(|it| name == *it)) {
                        (Round::Remove, _) => self.clear(inner, name, entries),
                        (Round::Put, false) | (Round::PutMarkers, true) => {
                            self.put(inner, name, entries)
                        }
                        _ => Ok(()),
                    };
                    self.note(outcome, || inner.path.join(name));
                    Ok::<(), ()>(())
                });
            }
        })??;
        let Some(to) = to.filter(|_| self.destination != Destination::Private) else {
            return Ok(());
        };
        if from.is_none_or(|from| from.tree().is_none() || !has_same_attributes(from, to)) {
            fs::fchmod(&inner, fs::Mode::RWXU)?;
            attributes::set(inner.as_fd(), to, self.destination == Destination::Checkout)?;
        }
        let is_directory = |entry: &Option<&Entry>| entry.and_then(Entry::tree).is_some();
        if changes.iter().any(|(_, entries)| !entries.iter().all(is_directory)) {
            self.flush(&inner)?;
        }
        Ok(())
    }

    /// Removes an entry that is not wanted, or that a rename could not replace.
    fn clear(&self, parent: &mut Directory, name: &OsStr, [from, to]: [Option<&Entry>; 2]) -> Step {
        let Some(from) =
            from.filter(|it| to.is_none_or(|to| to.kind().is_dir() != it.kind().is_dir()))
        else {
            return Ok(());
        };
        self.meter.count_entry();
        if !self.require_unchanged(parent, name, Some(from))? {
            return Ok(());
        }
        if from.kind().is_dir() {
            self.directory(parent, name, [Some(from), None])?;
        }
        let flags = if from.kind().is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match fs::unlinkat(&*parent, name, flags) {
            // What has come into a directory since the scan stays there.
            Ok(()) | Err(Errno::NOENT | Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether anything has this name. It fails unless the scan saw that, and could save it.
    fn require_unchanged(
        &self,
        parent: &Directory,
        name: &OsStr,
        seen: Option<&Entry>,
    ) -> io::Result<bool> {
        let Some(status) = unless_absent(FileStatus::at(parent, name))? else { return Ok(false) };
        let is_as_seen = seen.is_some_and(|seen| match seen.content {
            _ if seen.kind() != status.kind() => false,
            Content::File(_) | Content::Blocks(_) => {
                (seen.size, seen.modified) == (status.size, status.modified)
            }
            Content::Symlink(_) | Content::Directory(_) | Content::Mount(_) => true,
            // A socket, FIFO or device holds no data.
            Content::LeftOut(_) | Content::Listing(_) => {
                !seen.kind().is_dir() && !seen.kind().is_file()
            }
        });
        if is_as_seen || self.destination == Destination::Private {
            return Ok(true);
        }
        Err(io::Error::other("something that the backup lacks is in its place; move that away"))
    }

    fn put(&self, parent: &mut Directory, name: &OsStr, [from, to]: [Option<&Entry>; 2]) -> Step {
        let Some(to) = to else { return Ok(()) };
        self.meter.count_entry();
        match &to.content {
            Content::LeftOut(_) | Content::Listing(_) => Ok(()),
            Content::Directory(_) | Content::Mount(_) => {
                // Git may have made or removed one of its directories since the scan.
                let is_new = match fs::mkdirat(&*parent, name, fs::Mode::RWXU) {
                    Err(Errno::EXIST) => false,
                    made => made.map(|()| true)?,
                };
                self.directory(parent, name, [from.filter(|_| !is_new), Some(to)])
            }
            _ => {
                let temporary = temporary_name();
                let outcome = self.write_or_link(parent, (name, &temporary), from, to);
                if outcome.is_err() {
                    let _ = fs::unlinkat(&*parent, &temporary, AtFlags::empty());
                }
                outcome
            }
        }
    }

    fn write_or_link(
        &self,
        parent: &Directory,
        (name, temporary): (&OsStr, &OsStr),
        from: Option<&Entry>,
        to: &Entry,
    ) -> Step {
        let key = link_key(to).filter(|_| self.destination != Destination::Private);
        // The lock is held until this name exists, since the file's other names link to it.
        let mut linked = key.as_ref().map(|_| locked(&self.linked));
        let link = |other: &PathBuf| {
            let (above, other) = Directory::holding(other)?;
            io::Result::Ok(fs::linkat(above, other, parent, temporary, AtFlags::empty())?)
        };
        let other = key.as_ref().zip(linked.as_ref()).and_then(|(key, linked)| linked.get(key));
        if other.is_none_or(|other| link(other).is_err()) {
            self.write(parent, (name, temporary), to)?;
        }
        self.require_unchanged(parent, name, from)?;
        fs::renameat(parent, temporary, parent, name)?;
        if let Some((key, linked)) = key.zip(linked.as_mut()) {
            linked.entry(key).or_insert_with(|| parent.path.join(name));
        }
        Ok(())
    }

    fn write(
        &self,
        parent: &Directory,
        (name, temporary): (&OsStr, &OsStr),
        entry: &Entry,
    ) -> Step {
        let times = timestamps(entry.modified);
        let times = (self.keeps_time)(&parent.path.join(name)).then_some(&times);
        if let Content::Symlink(target) = &entry.content {
            if self.destination == Destination::Private {
                // Git must not be led out of the private directory.
                return Ok(directory::create_file(parent, temporary).map(drop)?);
            }
            let flags = AtFlags::SYMLINK_NOFOLLOW;
            fs::symlinkat(target, parent, temporary)?;
            let change = |user, group| fs::chownat(parent, temporary, user, group, flags);
            entry.owner.map(|owner| attributes::set_owner(owner, change)).transpose()?;
            return Ok(
                times.map_or(Ok(()), |times| fs::utimensat(parent, temporary, times, flags))?
            );
        }
        let file = directory::create_file(parent, temporary)?;
        let objects = self.source.objects;
        for (offset, hash) in content::pieces(objects, &entry.content).map_err(Failure::InStore)? {
            let piece = objects.read(&hash).map_err(Failure::InStore)?;
            self.meter.count_bytes(piece.len());
            file.write_all_at(&piece, offset)?;
        }
        if let Content::Blocks(_) = entry.content {
            file.set_len(entry.size)?;
        }
        if self.destination != Destination::Private {
            attributes::set(file.as_fd(), entry, self.destination == Destination::Checkout)?;
        }
        times.map(|times| fs::futimens(&file, times)).transpose()?;
        Ok(self.flush(&file)?)
    }

    fn flush(&self, file: impl AsFd) -> io::Result<()> {
        if self.destination == Destination::Private
            || self.written.fetch_add(1, Relaxed) >= MOST_FLUSHED_SINGLY
        {
            return Ok(());
        }
        directory::flush(file)
    }
}
