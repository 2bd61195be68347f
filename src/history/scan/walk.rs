//! One pass over the directories. Several threads share them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, FileType, StatVfsMountFlags};
use rustix::io::Errno;

use super::cache::{Cache, Known, fingerprint, has_settled};
use super::selection::{Rules, Tracked, has_cache_tag, is_kernel_interface};
use super::{Purpose, Scan, read_file};
use crate::error::{Error, ErrorKind, Result, error};
use crate::history::attributes;
use crate::history::confine::locked;
use crate::history::directory::{self, DEEPEST, Directory, FileStatus, Time};
use crate::history::state::entries_of;
use crate::history::store::objects::Hash;
use crate::history::store::snapshot::Picture;
use crate::history::store::tree::{self, Content, Entry, Reason};
use crate::history::wholes::{Whole, is_rewritten_by_tools};
use crate::host::git::layout::gitdir_line;
use crate::host::unless_absent;
use crate::text::{from_bytes, printable, quote};

/// A directory of dependencies with more new content than this is only listed.
const MOST_NEW_DEPENDENCIES: u64 = 2 << 30;

/// Git writes an object before anything names it, a pack before it removes the loose objects, and
/// `packed-refs` before it removes the loose refs. Reading them in the opposite order gives a whole
/// repository even while git is at work.
const LAST_IN_REPOSITORY: &[&str] = &["refs", "reftable", "packed-refs", "objects"];
const LAST_IN_OBJECTS: &[&str] = &["pack"];

/// The files in these directories of git's name each other, and git replaces them together.
const REPLACED_TOGETHER: [&str; 2] = ["pack", "reftable"];

/// What a pass has found.
#[derive(Default)]
pub(super) struct Found {
    pub(super) picture: Picture,
    pub(super) records: Vec<(u64, Known)>,
    /// The change time of each directory that has changed since the pass began, by its key.
    pub(super) recent: HashMap<u64, Time>,
    /// Those of them that the pass before had not seen in that state.
    pub(super) busy: Vec<PathBuf>,
    pub(super) has_lost_a_name: bool,
}

pub(super) struct Pass<'a> {
    scan: &'a Scan<'a>,
    cache: &'a Cache,
    recent_before: &'a HashMap<u64, Time>,
    began: Time,
    /// The device and inode of the store and of its objects.
    store: Vec<(u64, u64)>,
    tracked: Mutex<Tracked>,
}

/// What an entry inherits from the directories above it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    top: &'a Path,
    /// The fingerprint of the entry's path.
    key: u64,
    rules: Option<&'a Rules>,
    is_changeable: bool,
    /// Nothing in a git directory is a cache: a branch can be named `target/fix`.
    in_git_directory: bool,
    /// The length of the path of the nearest directory that has a `.git`.
    work_tree: Option<usize>,
    dependencies: Option<&'a Dependencies>,
    found: &'a Mutex<Found>,
}

struct Dependencies {
    is_only_listed: bool,
    /// The size of the files that had to be read, or would have to be.
    new_bytes: AtomicU64,
}

/// What became of one name in a directory.
enum Seen {
    /// It is a file that is as the cache's tree has it. The number is its fingerprint.
    Known(u64),
    /// A file that may still change unseen has no fingerprint.
    Read(Box<Entry>, Option<u64>),
    Vanished,
    Skipped,
}

/// Why an entry was not saved.
enum Stop {
    LeftOut(Reason),
    TooLarge,
    Unread(io::Error),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        Self::LeftOut(match Errno::from_io_error(&cause) {
            Some(Errno::ACCESS | Errno::PERM) => Reason::Unreadable,
            Some(Errno::NOENT) => Reason::Vanished,
            // Something of another type has taken its place, or another process holds a lease on it.
            Some(Errno::LOOP | Errno::NOTDIR | Errno::NXIO | Errno::INVAL | Errno::WOULDBLOCK) => {
                Reason::Changing
            }
            _ => return Self::Unread(cause),
        })
    }
}

type Walked<T> = std::result::Result<T, Stop>;

fn cannot_read(path: &Path, cause: io::Error) -> Error {
    let remedy = match cause.kind() {
        io::ErrorKind::PermissionDenied => "make it readable",
        _ => "try again, or --protect it so that it needs no saving",
    };
    let action = format_args!("read {}", printable(&quote(path).to_string()));
    Error::os(ErrorKind::Setup, &action, cause).and(remedy)
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        scan: &'a Scan<'a>,
        cache: &'a Cache,
        recent_before: &'a HashMap<u64, Time>,
    ) -> Self {
        let own = scan.objects.path.ancestors().take(2);
        let store =
            own.flat_map(|it| FileStatus::at(fs::CWD, it)).map(|it| it.identity()).collect();
        let began = super::now();
        Self { scan, cache, recent_before, began, store, tracked: Mutex::default() }
    }

    pub(super) fn run(self, tops: &[PathBuf]) -> Result<Found> {
        let found = Mutex::<Found>::default();
        for top in tops {
            let rules = Rules::new(top, self.scan.rules, tops);
            let has_git = |above: &&Path| above.join(".git").symlink_metadata().is_ok();
            let scope = Scope {
                top,
                // A copy of a checkout shares the cache of the copy before it.
                key: if self.scan.purpose == Purpose::OldCopy { 0 } else { fingerprint(top) },
                rules: Some(&rules),
                is_changeable: rules.is_changeable.unwrap_or(true),
                in_git_directory: top.ends_with(".git"),
                work_tree: top.ancestors().find(has_git).map(|above| above.as_os_str().len()),
                dependencies: None,
                found: &found,
            };
            let entry = self.top(top, scope)?;
            locked(&found).picture.trees.insert(top.clone(), entry);
        }
        Ok(std::mem::take(&mut locked(&found)))
    }

    fn top(&self, top: &Path, scope: Scope<'_>) -> Result<Option<Entry>> {
        let located = Directory::holding(top)
            .and_then(|(parent, name)| Ok((FileStatus::at(&parent, name)?, parent, name)));
        let located = unless_absent(located).map_err(|cause| cannot_read(top, cause))?;
        let Some((status, mut parent, name)) = located else { return Ok(None) };
        match self.directory(&mut parent, (name, &status), scope) {
            // A rename of the checkout must not change its snapshots.
            Ok(entry) => Ok(Some(Entry { name: "top".into(), ..entry })),
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Unread(cause)) => Err(cannot_read(top, cause)),
            Err(Stop::LeftOut(Reason::Unreadable)) => Err(cannot_read(top, Errno::ACCESS.into())),
            Err(_) => Err(cannot_read(top, Errno::NOTDIR.into())),
        }
    }

    fn entry(
        &self,
        parent: &mut Directory,
        name: &OsStr,
        above: Scope<'_>,
        known: &[u64],
    ) -> Walked<Seen> {
        self.scan.meter.count_entry();
        let rules = above.rules.and_then(|rules| rules.beneath.get(name));
        let is_changeable = rules.and_then(|it| it.is_changeable).unwrap_or(above.is_changeable);
        let is_only_listed = above.dependencies.is_some_and(|it| it.is_only_listed);
        if rules.is_some_and(|it| it.is_top)
            || is_our_temporary_directory(parent, name)
            || (is_only_listed && is_rewritten_by_tools(name))
        {
            return Ok(Seen::Skipped);
        }
        let mut mode = 0;
        let mut read = || {
            if !is_changeable && !rules.is_some_and(|rules| rules.leads_to_changeable) {
                return Err(Stop::LeftOut(Reason::Unchangeable));
            }
            let status = FileStatus::at(&*parent, name)?;
            mode = status.mode;
            let entry = match status.kind() {
                FileType::RegularFile => return self.file(parent, (name, status), above, known),
                FileType::Directory => {
                    let key = fingerprint((above.key, name));
                    let in_git_directory = above.in_git_directory || name == ".git";
                    let scope = Scope { key, rules, is_changeable, in_git_directory, ..above };
                    self.directory(parent, (name, &status), scope)?
                }
                FileType::Symlink => {
                    let target =
                        fs::readlinkat(&*parent, name, Vec::new()).map_err(io::Error::from)?;
                    Entry::new(name, Content::Symlink(from_bytes(target.as_bytes())), &status)
                }
                _ => return Err(Stop::LeftOut(Reason::Special)),
            };
            Ok(by_content(entry))
        };
        match read() {
            Err(Stop::LeftOut(Reason::Vanished)) => Ok(Seen::Vanished),
            Err(Stop::LeftOut(reason)) => {
                locked(above.found).picture.left_out.insert(parent.path.join(name), reason);
                Ok(by_content(Entry::bare(name, Content::LeftOut(reason), mode)))
            }
            Err(Stop::Unread(cause)) => Err(cannot_read(&parent.path.join(name), cause).into()),
            seen => seen,
        }
    }

    fn file(
        &self,
        parent: &Directory,
        (name, status): (&OsStr, FileStatus),
        scope: Scope<'_>,
        known: &[u64],
    ) -> Walked<Seen> {
        let is_old_copy = self.scan.purpose == Purpose::OldCopy;
        // A device's number can differ after a reboot. Removing one old copy changes the others,
        // since they are hard links.
        let mark = |status: FileStatus| match is_old_copy {
            true => fingerprint((name, status.inode, status.size, status.modified)),
            false => fingerprint((name, FileStatus { device: 0, ..status })),
        };
        let own_mark = mark(status);
        if known.binary_search(&own_mark).is_ok() {
            return Ok(Seen::Known(own_mark));
        }
        if let Some(Dependencies { is_only_listed, new_bytes }) = scope.dependencies {
            let total = new_bytes.fetch_add(status.size, Relaxed) + status.size;
            if *is_only_listed {
                let content = Content::File(Hash::from_bytes([0; 32]));
                return Ok(by_content(Entry { links: None, ..Entry::new(name, content, &status) }));
            } else if total > MOST_NEW_DEPENDENCIES {
                return Err(Stop::TooLarge);
            }
        }
        let is_widened = self.scan.purpose == Purpose::Thorough
            && directory::widen_mode(parent.as_fd(), name, &status, 0o400);
        let read = read_file(self.scan.objects, (parent.as_fd(), name), self.scan.meter);
        if is_widened {
            directory::set_mode(parent.as_fd(), name, status.mode)?;
        }
        let (mut entry, stable) = read??;
        if is_widened {
            entry.mode = status.mode;
        } else if stable.is_none() {
            locked(scope.found).picture.left_out.insert(parent.path.join(name), Reason::Changing);
        }
        let settled = stable.filter(|it| is_old_copy || has_settled(it.changed, self.began));
        Ok(Seen::Read(Box::new(entry), settled.map(mark)))
    }

    fn directory(
        &self,
        parent: &mut Directory,
        (name, status): (&OsStr, &FileStatus),
        scope: Scope<'_>,
    ) -> Walked<Entry> {
        if parent.depth >= DEEPEST {
            return Err(Stop::LeftOut(Reason::Unreadable));
        }
        let rights = if self.scan.purpose == Purpose::Thorough { 0o500 } else { 0 };
        let inside = parent.inside((name, status), rights, |directory| {
            let content = self.content(directory, status, scope)?;
            let attributes = Some(attributes::read(directory.as_fd())?);
            Ok(Entry { attributes, ..Entry::new(name, content, status) })
        });
        inside.map_err(|cause| cannot_read(&parent.path, cause))??.0
    }

    /// Decides what a directory is, and saves it accordingly.
    fn content(
        &self,
        directory: &mut Directory,
        status: &FileStatus,
        mut scope: Scope<'_>,
    ) -> Walked<Content> {
        let is_selective = directory.depth > 1 && self.scan.purpose != Purpose::OldCopy;
        let is_mount = is_selective && directory.is_mount();
        if self.store.contains(&status.identity()) || (is_mount && self.is_series(status)) {
            return Err(
                exposes_store(directory, "".as_ref()).unwrap_or(Stop::LeftOut(Reason::Special))
            );
        }
        if is_mount && !self.may_enter_mount(directory)? {
            return Err(Stop::LeftOut(Reason::Special));
        }
        let names = directory::names(&*directory)?;
        let holds =
            |name: &str| names.binary_search_by(|it| it.as_os_str().cmp(name.as_ref())).is_ok();
        let is_repository = holds("HEAD") && holds("objects") && holds("refs") && !holds(".git");
        scope.in_git_directory |= is_repository;
        let is_plain = !scope.in_git_directory && scope.dependencies.is_none();
        locked(scope.found).picture.summary.repositories +=
            u64::from(is_repository && scope.dependencies.is_none());
        let name = directory.path.file_name().unwrap_or_default();
        if holds(".git") && scope.dependencies.is_none() {
            scope.work_tree = Some(directory.path.as_os_str().len());
            let git = git_directory_of(directory).map(|git| (directory.path.clone(), git));
            locked(scope.found).picture.work_trees.extend(git);
        } else if is_selective
            && is_plain
            && !is_mount
            && Whole::of(name, holds) == Some(Whole::Dependencies)
        {
            return self.dependencies(directory, &names, scope);
        } else if is_selective
            && is_plain
            && holds("CACHEDIR.TAG")
            && self.is_cache(directory, scope)?
        {
            return Err(Stop::LeftOut(Reason::Cache));
        }

        let is_replaced_together =
            scope.in_git_directory && REPLACED_TOGETHER.iter().any(|it| name == *it);
        let last = match (is_repository, scope.in_git_directory && name == "objects") {
            (true, _) => LAST_IN_REPOSITORY,
            (_, true) => LAST_IN_OBJECTS,
            _ => &[],
        };
        let mut hash = self.tree(directory, &names, last, scope)?;
        let (mut listed, mut now) = (*status, FileStatus::of(&*directory)?);
        for _ in 0..4 {
            if is_replaced_together && now.changed != listed.changed {
                let names = directory::names(directory::open(&*directory, ".")?)?;
                hash = self.tree(directory, &names, last, scope)?;
                (listed, now) = (now, FileStatus::of(&*directory)?);
            }
        }
        if !scope.in_git_directory && now.changed.min(now.modified) >= self.began {
            let mut found = locked(scope.found);
            if self.recent_before.get(&scope.key) != Some(&now.modified) {
                found.busy.push(directory.path.clone());
            }
            found.recent.insert(scope.key, now.modified);
        }
        Ok(if is_mount { Content::Mount(hash) } else { Content::Directory(hash) })
    }

    /// Saves a directory's entries and its tree. The names in `last` come last, in that order.
    fn tree(
        &self,
        directory: &mut Directory,
        names: &[OsString],
        last: &[&str],
        scope: Scope<'_>,
    ) -> Walked<Hash> {
        let is_only_listed = scope.dependencies.is_some_and(|it| it.is_only_listed);
        let cached = self.cache.0.get(&scope.key).filter(|_| !is_only_listed);
        let known: &[u64] = cached.map_or(&[], |(_, marks)| marks);
        let mut names: Vec<&OsStr> = names.iter().map(OsString::as_os_str).collect();
        names.retain(|name| last.iter().all(|it| name != it));
        names.extend(last.iter().map(OsStr::new));
        let seen = directory
            .each(&names, !last.is_empty(), |it, name| self.entry(it, name, scope, known))?;

        let (mut marks, mut count, mut files, mut has_lost_a_name) = (Vec::new(), 0, 0, false);
        for seen in &seen {
            let (mark, is_file) = match seen {
                Seen::Known(mark) => (Some(*mark), true),
                Seen::Read(entry, mark) => (*mark, !entry.kind().is_dir() && !entry.is_left_out()),
                Seen::Vanished | Seen::Skipped => {
                    has_lost_a_name |= matches!(seen, Seen::Vanished) && !scope.in_git_directory;
                    continue;
                }
            };
            marks.extend(mark);
            (count, files) = (count + 1, files + u64::from(is_file));
        }
        let is_unchanged = marks.len() == count;
        // The number of entries counts too, since not every entry has a fingerprint.
        marks.push(fingerprint(count));
        marks.sort_unstable();
        let hash = match cached {
            Some((hash, _)) if is_unchanged && marks == known => *hash,
            _ => {
                let needs_old = seen.iter().any(|it| matches!(it, Seen::Known(_)));
                let old = cached
                    .filter(|_| needs_old)
                    .map(|it| Entry::bare("top".as_ref(), Content::Directory(it.0), 0));
                let old = entries_of(self.scan.objects, old.as_ref())?;
                let entry = |(name, seen): (&&OsStr, Seen)| match seen {
                    Seen::Known(_) => {
                        Some(tree::find(&old, name).cloned().ok_or(Stop::LeftOut(Reason::Changing)))
                    }
                    Seen::Read(entry, _) => Some(Ok(*entry)),
                    Seen::Vanished | Seen::Skipped => None,
                };
                let mut entries =
                    names.iter().zip(seen).filter_map(entry).collect::<Walked<Vec<Entry>>>()?;
                entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
                match self.scan.purpose {
                    _ if is_only_listed => blake3::hash(&tree::encode(&entries)),
                    Purpose::OldCopy => self.scan.objects.remember(tree::encode(&entries)),
                    _ => self.scan.objects.add_tree(tree::encode(&entries))?,
                }
            }
        };
        let mut found = locked(scope.found);
        found.records.push((scope.key, (hash, marks.into())));
        found.has_lost_a_name |= has_lost_a_name;
        if !scope.in_git_directory && scope.dependencies.is_none() {
            found.picture.summary.files += files;
        }
        Ok(hash)
    }

    /// Saves a directory of dependencies, unless that would take too much room.
    fn dependencies(
        &self,
        directory: &mut Directory,
        names: &[OsString],
        scope: Scope<'_>,
    ) -> Walked<Content> {
        // An attempt that is given up must leave no trace in the cache.
        let mut attempt = |is_only_listed: bool| {
            let (own, found) =
                (Dependencies { is_only_listed, new_bytes: 0.into() }, Mutex::<Found>::default());
            let hash = self.tree(
                directory,
                names,
                &[],
                Scope { dependencies: Some(&own), found: &found, ..scope },
            )?;
            Ok((hash, own.new_bytes.into_inner(), std::mem::take(&mut *locked(&found))))
        };
        if !self.cache.0.contains_key(&scope.key)
            && let (listing, bytes, _) = attempt(true)?
            && bytes > MOST_NEW_DEPENDENCIES
        {
            return Ok(Content::Listing(listing));
        }
        let (hash, _, inner) = match attempt(false) {
            Err(Stop::TooLarge) => {
                return attempt(true).map(|(listing, ..)| Content::Listing(listing));
            }
            saved => saved?,
        };
        let mut found = locked(scope.found);
        found.records.extend(inner.records);
        found.picture.left_out.extend(inner.picture.left_out);
        Ok(Content::Directory(hash))
    }

    fn is_series(&self, status: &FileStatus) -> bool {
        let store = self.scan.objects.path.parent().and_then(|it| std::fs::read_dir(it).ok());
        let mut all = store.into_iter().flatten().flatten();
        all.any(|it| {
            FileStatus::at(fs::CWD, it.path()).is_ok_and(|it| it.identity() == status.identity())
        })
    }

    fn previous_entry(&self, directory: &Directory) -> Result<Option<Entry>> {
        self.scan.previous.map_or(Ok(None), |previous| previous.entry(&directory.path))
    }

    fn may_enter_mount(&self, directory: &Directory) -> Result<bool> {
        let was_entered = || -> Result<bool> {
            Ok(self
                .previous_entry(directory)?
                .is_some_and(|it| matches!(it.content, Content::Mount(_))))
        };
        Ok(!is_kernel_interface(directory)
            && (self.scan.purpose == Purpose::Launch || was_entered()?))
    }

    /// Tells a cache from work. Wherever it is in doubt, the directory is work.
    fn is_cache(&self, directory: &Directory, scope: Scope<'_>) -> Walked<bool> {
        let holds_a_grant = scope.rules.is_some_and(|rules| rules.leads_to_changeable);
        let bytes = directory.path.as_os_str().as_encoded_bytes();
        let work_tree = scope.work_tree.map(|length| PathBuf::from(from_bytes(&bytes[..length])));
        // A confined command can plant a tag and empty git's index. It cannot edit the previous
        // snapshot, so a directory that was saved there goes on being saved.
        if !scope.is_changeable
            || holds_a_grant
            || !has_cache_tag(directory)
            || self
                .previous_entry(directory)
                .map_or(true, |it| it.is_some_and(|it| it.tree().is_some()))
            || locked(&self.tracked).may_hold(&directory.path, scope.top, work_tree.as_deref())
        {
            return Ok(false);
        }
        // A cache is not entered, but is a likely place for a mount of the store's disk.
        let store = self.scan.objects.path.parent().unwrap_or(scope.top);
        let mut ways = store.ancestors().skip(1).filter_map(|above| store.strip_prefix(above).ok());
        let is_store = |way: &&Path| {
            FileStatus::at(directory, way).is_ok_and(|it| self.store.contains(&it.identity()))
        };
        let is_open = |way: &&Path| {
            let is_above =
                |(path, _): &&(PathBuf, bool)| directory.path.join(way).starts_with(path);
            self.scan
                .rules
                .iter()
                .filter(is_above)
                .max()
                .is_none_or(|(_, is_changeable)| *is_changeable)
        };
        ways.find(is_store)
            .filter(is_open)
            .and_then(|way| exposes_store(directory, way))
            .map_or(Ok(true), Err)
    }
}

/// Some modes give the command a temporary directory in the root or in its `.git`. A second user's
/// has the user ID appended.
fn is_our_temporary_directory(parent: &Directory, name: &OsStr) -> bool {
    let start = match parent.depth {
        1 | 2 if parent.path.ends_with(".git") => "inbounds-tmp",
        1 => ".inbounds-tmp",
        _ => return false,
    };
    let rest = name.as_encoded_bytes().strip_prefix(start.as_bytes());
    rest.is_some_and(|rest| matches!(rest, [] | [b'-', b'0'..=b'9', ..]))
}

/// An entry whose fingerprint is of the entry itself, and not of a status on disk.
fn by_content(entry: Entry) -> Seen {
    let mark = fingerprint(&entry);
    Seen::Read(Box::new(entry), Some(mark))
}

/// The refusal for a store that shows at `way` beneath a directory, unless it is read-only there.
fn exposes_store(directory: &Directory, way: &Path) -> Option<Stop> {
    if fs::fstatvfs(directory).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY)) {
        return None;
    }
    let path =
        printable(&quote(&directory.path.iter().chain(way).collect::<PathBuf>()).to_string());
    Some(Stop::Failed(error!(
        Path,
        "a mount shows the snapshots at {path}, where the command could destroy them; \
         add --hide {path}, or name another directory with --snapshot"
    )))
}

/// The git directory that a work tree's `.git` is or names.
fn git_directory_of(work_tree: &Directory) -> Option<PathBuf> {
    let status = FileStatus::at(work_tree, ".git").ok()?;
    let mut content = Vec::new();
    let named = match status.kind() {
        FileType::Directory => ".git".into(),
        FileType::Symlink => {
            from_bytes(fs::readlinkat(work_tree, ".git", content).ok()?.as_bytes()).into()
        }
        FileType::RegularFile => {
            let (file, _) = directory::open_file(work_tree, ".git".as_ref()).ok()?;
            file.take(8192).read_to_end(&mut content).ok()?;
            gitdir_line(&content)?
        }
        _ => return None,
    };
    Some(directory::normalize(&work_tree.path.join(named)))
}
